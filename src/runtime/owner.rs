//! Putting a question to the coordinator that owns a tree.
//!
//! Unlike a command, a question goes to no run's actor, and its response may carry data. It is safe to repeat.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use super::error::TreeError;
use super::shared::Shared;
use super::wire;
use crate::error::Error;
use crate::machine::state::path::Path;
use crate::store::Forwarded;

/// How long a request looks for the owner of its tree. Longer than a dead owner's lease.
const OWNER_SEARCH: Duration = Duration::from_secs(30);
const MAX_RETRY_WAIT: Duration = Duration::from_millis(500);
/// Tells a forwarded question from a command. MessagePack never uses this byte.
const MARK: u8 = 0xC1;

/// What a question is about. Its number follows the mark.
#[derive(Clone, Copy)]
pub enum Topic {
    Worker = 0,
    /// A listener wants more text.
    Drafts = 1,
    /// A call that the owner has passed on has written more text.
    Deltas = 2,
}

impl Topic {
    pub fn of(forwarded: &Forwarded) -> Option<Self> {
        [Self::Worker, Self::Drafts, Self::Deltas]
            .into_iter()
            .find(|topic| forwarded.request.starts_with(&[MARK, *topic as u8]))
    }
}

/// A response, or an error's code and message.
type Response<R> = Result<R, (String, String)>;

/// Asks another coordinator that owns the run's tree. `None` if there is none, or it went away.
pub async fn ask<R: DeserializeOwned>(
    shared: &Shared,
    run: &Path,
    topic: Topic,
    question: &impl Serialize,
) -> Result<Option<R>, Error> {
    let Some(peers) = shared.journal.store.peers() else { return Ok(None) };
    let request = [vec![MARK, topic as u8], wire::encode(question)].concat();
    let Some(bytes) = peers.forward(run.uid(), request).await? else { return Ok(None) };
    let response: Response<R> =
        wire::decode(&bytes).map_err(|why| Error::Unavailable(format!("the owner's answer: {why}")))?;
    response.map(Some).map_err(|(code, message)| Error::from_code(&code, message))
}

/// Has `respond` answer another coordinator's question.
pub async fn serve<Q, R, F>(shared: &Shared, Forwarded { request, mut answer }: Forwarded, respond: impl FnOnce(Q) -> F)
where
    Q: DeserializeOwned,
    R: Serialize,
    F: Future<Output = Result<R, TreeError>>,
{
    let responded = match wire::decode(&request[2..]).map(respond) {
        Ok(responded) => tokio::select! {
            biased;
            responded = responded => responded,
            () = answer.closed() => return,
        },
        Err(why) => Err(Error::Unavailable(format!("the run's owner cannot read the request: {why}")).into()),
    };
    let response: Response<R> = match responded {
        Ok(response) => Ok(response),
        Err(TreeError::Error(error)) if !shared.stopping.is_cancelled() => {
            Err((error.code().to_owned(), error.to_string()))
        }
        // With no answer, the sender looks for the owner again.
        Err(_) => return,
    };
    drop(answer.send(wire::encode(&response)));
}

/// The time that is left to find a tree's owner.
pub struct Search {
    deadline: Instant,
    wait: Duration,
}

fn no_answer() -> Error {
    Error::Unavailable("the coordinator that owns the run did not answer; the outcome is unknown".to_owned())
}

impl Search {
    pub fn begin() -> Self {
        Self { deadline: Instant::now() + OWNER_SEARCH, wait: Duration::ZERO }
    }

    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        timeout_at(self.deadline, work).await.map_err(|_| no_answer())
    }

    /// Waits before the next try, or fails if the time is up.
    pub async fn pause(&mut self) -> Result<(), Error> {
        if !self.wait.is_zero() {
            sleep(self.wait).await;
        }
        self.wait = (self.wait * 2 + Duration::from_millis(2)).min(MAX_RETRY_WAIT);
        if Instant::now() < self.deadline { Ok(()) } else { Err(no_answer()) }
    }
}
