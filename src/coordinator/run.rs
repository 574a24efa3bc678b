//! A handle to one run.

use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde_json::Value as Json;

use super::upgrade::definition_in;
use super::{
    Coordinator, Delivered, Delivery, Follow, Fork, Frame, RunView, StepView, Until, Upgrade, check_id, recovery,
};
use crate::error::Error;
use crate::journal::reader::JournalReader;
use crate::journal::records::Checkpoint;
use crate::journal::resume::Resumer;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::registry::Definition;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::AgentRef;
use crate::machine::state::snapshot::{ForkSource, Outcome};
use crate::manifest::Manifest;
use crate::query::calls::{self, CallFilter, Calls};
use crate::query::{events, history, reading};
use crate::runtime::command::{Answer, Command, Creation, Request, StartFrom};
use crate::runtime::{routing, waiting};

/// A run, awake or not, here or at another coordinator. Every change returns once it is durable.
#[derive(Clone)]
pub struct Run {
    pub(crate) coordinator: Coordinator,
    pub(crate) path: Path,
    id: Str,
}

impl Run {
    pub(crate) fn new(coordinator: Coordinator, path: Path, id: Str) -> Self {
        Self { coordinator, path, id }
    }

    fn journal(&self) -> &JournalReader {
        &self.coordinator.engine().journal
    }

    /// Has the run take a command, and adds a refusal to the audit log.
    pub(crate) async fn submit(&self, command: Command) -> Result<Answer, Error> {
        let sender = self.coordinator.sender(&self.id);
        let draft = sender.and_then(|sender| sender.draft_for(&command, self.coordinator.engine().now()));
        self.coordinator.audit_refusal(draft, self.route(command)).await
    }

    /// Has the run take a command, for a method that logs its own refusals.
    pub(super) fn route(&self, command: Command) -> BoxFuture<'_, Result<Answer, Error>> {
        Box::pin(async move {
            let request = Request { run: self.path.clone(), command, sender: self.coordinator.sender(&self.id) };
            routing::submit(self.coordinator.engine(), request).await.map_err(|error| self.with_id(error))
        })
    }

    /// Waits for what comes before a command, and adds to the audit log if that refuses the `action` already.
    pub(super) async fn audited<T>(
        &self,
        action: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.coordinator.audit_refusal(self.coordinator.draft(action, Some(&self.id)), work).await
    }

    /// Adds the run's id to an error about a damaged record, whose key does not tell a user whose it is.
    fn with_id(&self, error: Error) -> Error {
        match error {
            Error::Damaged(why) => Error::Damaged(format!("the run `{}`: {why}", self.id)),
            other => other,
        }
    }

    /// The machine that this run keeps.
    pub(crate) async fn definition(&self) -> Result<Definition, Error> {
        let head = self.journal().head_again(&self.path).await?;
        self.coordinator.engine().catalog.definition(&head.agent).await
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Delivers an event: an object with its `type` beside its payload.
    pub async fn send(&self, event: Json) -> Result<(), Error> {
        self.deliver(Delivery::new(event)).await?;
        Ok(())
    }

    /// Delivers an event, with a dedup key or a condition on the step.
    pub async fn deliver(&self, delivery: Delivery) -> Result<Delivered, Error> {
        let Delivery { event, key, step, question } = delivery;
        if let Some(why) = event.excess() {
            return self.audited("send", async { Err(Error::TooLarge(format!("the event {why}"))) }).await;
        }
        // It comes of a variable that is not set, and every later event would be taken for a repeat.
        if key.as_deref() == Some("") {
            return self
                .audited("send", async { Err(Error::InvalidInput("the event's key is empty".to_owned())) })
                .await;
        }
        let answer = self.submit(Command::Deliver { event, key, step, question }).await?;
        let step = if let Answer::Taken(step) = answer { Some(step) } else { None };
        Ok(Delivered { duplicate: answer == Answer::Duplicate, step })
    }

    /// The run as it stands.
    pub async fn view(&self) -> Result<RunView, Error> {
        let head = self.journal().head_again(&self.path).await?;
        reading::view(self.coordinator.engine(), &self.path, head, None).await.map_err(|error| self.with_id(error))
    }

    /// The run as an earlier step left it. Its `usage` and the status of its children are today's.
    pub async fn view_at(&self, step: u64) -> Result<RunView, Error> {
        let (head, then) = (self.journal().head_again(&self.path).await?, self.at(step).await?);
        reading::view(self.coordinator.engine(), &self.path, head, Some(then)).await
    }

    fn at(&self, step: u64) -> BoxFuture<'_, Result<Checkpoint, Error>> {
        Box::pin(async move {
            let then = self
                .journal()
                .replay(&self.path, step.saturating_add(1))
                .await
                .map_err(|error| self.with_id(error))?
                .at;
            if then.steps <= step {
                let last = then.steps.saturating_sub(1);
                return Err(Error::NotFound(format!("the run `{}` has no step {step}; its last is {last}", self.id)));
            }
            Ok(then)
        })
    }

    /// At most `limit` steps, from the first or from the one after `after`.
    pub async fn history(&self, after: Option<u64>, limit: usize) -> Result<Vec<StepView>, Error> {
        history::steps(self.journal(), &self.path, &self.id, after, limit).await.map_err(|error| self.with_id(error))
    }

    /// Lists the tries of its model, tool and task calls. This reads through its whole history.
    pub async fn calls(&self, filter: CallFilter) -> Result<Calls, Error> {
        calls::list(self.coordinator.engine(), &self.path, &filter).await.map_err(|error| self.with_id(error))
    }

    /// The run's events, its own and the built-in ones, with no gap or repeat. The stream ends when the run has.
    pub fn events(&self, follow: Follow) -> BoxStream<'static, Result<Frame, Error>> {
        let frames = events::follow(self.coordinator.engine().clone(), self.path.clone(), follow);
        // The stream holds the coordinator, which would stop with its last handle.
        let coordinator = self.coordinator.clone();
        frames.inspect(move |_| _ = coordinator.engine()).boxed()
    }

    /// The present point in its events, for [`Follow::after`].
    pub async fn cursor(&self) -> Result<String, Error> {
        events::present_cursor(self.journal(), &self.path).await
    }

    /// The root of its tree, which may be this run.
    pub async fn root(&self) -> Result<Run, Error> {
        let root = self.path.root();
        let id = self.journal().head_again(&root).await?.id;
        Ok(Self::new(self.coordinator.clone(), root, id))
    }

    /// Drives the run's whole tree until it ends, is paused, or has nothing in flight and no timer due within `wait`.
    pub async fn settle(&self, wait: Duration) -> Result<(), Error> {
        self.settle_tree(wait).await.map_err(|error| self.with_id(error))
    }

    fn settle_tree(&self, wait: Duration) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async move { waiting::settle(self.coordinator.engine(), &self.path.root(), wait).await })
    }

    /// Waits for the run to end.
    ///
    /// # Errors
    /// [`Error::Failed`] if it fails or is cancelled.
    pub async fn output(&self) -> Result<Json, Error> {
        self.outcome().await.map(|output| output.to_json())
    }

    pub(crate) async fn outcome(&self) -> Result<Value, Error> {
        match waiting::outcome(self.coordinator.engine(), &self.path).await.map_err(|error| self.with_id(error))? {
            Outcome::Done(output) => Ok(output),
            Outcome::Failed(failure) => Err(failure.into()),
            Outcome::Cancelled => Err(Failure::new(code::CANCELLED, "the run was cancelled").into()),
        }
    }

    /// Pauses the run and its descendants. Results of calls in flight are stored; events and timers are held.
    pub async fn pause(&self) -> Result<(), Error> {
        self.submit(Command::Pause).await?;
        Ok(())
    }

    /// Lifts the pauses of the run and its descendants, and may set the point of the next one.
    pub async fn resume(&self, until: Option<Until>) -> Result<(), Error> {
        let until = match until {
            Some(until) => Some(until.within(&self.definition().await?.agent)?),
            None => None,
        };
        self.submit(Command::Resume(until)).await?;
        Ok(())
    }

    /// Cancels the run and its descendants, and stops their calls. A run with an `undo` goes on until it has unwound.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.submit(Command::Cancel).await?;
        Ok(())
    }

    /// Cancels the run and its descendants at once, even if they are unwinding, and undoes nothing more.
    pub async fn force_cancel(&self) -> Result<(), Error> {
        self.submit(Command::ForceCancel).await?;
        Ok(())
    }

    /// Takes a failed root run up again at the work that failed. Finished nodes, items and children are kept.
    pub async fn retry(&self) -> Result<(), Error> {
        self.submit(Command::Retry).await?;
        Ok(())
    }

    /// Retries a failed root run under the agent of the same name in `manifest`, and so its unfinished children.
    ///
    /// # Errors
    /// [`Error::Conflict`] says what does not fit, and nothing has changed.
    pub async fn retry_with(&self, manifest: &Manifest) -> Result<(), Error> {
        self.submit(Command::RetryWith(self.audited("retry", Box::pin(self.counterpart(manifest))).await?)).await?;
        Ok(())
    }

    /// Moves a waiting or paused run to the agent of the same name in `manifest`, as one step.
    ///
    /// # Errors
    /// [`Error::Conflict`] names the state or field that does not fit, and nothing has changed.
    pub async fn upgrade(&self, manifest: &Manifest) -> Result<(), Error> {
        self.upgrade_with(&Upgrade::to(manifest)).await
    }

    /// Stores a manifest, and finds the agent in it that has this run's name.
    async fn counterpart(&self, manifest: &Manifest) -> Result<AgentRef, Error> {
        let head = self.journal().head_again(&self.path).await?;
        let new = definition_in(manifest, &head.agent.name)?;
        self.coordinator.engine().catalog.keep(&new.program.hash, &new.program.source).await?;
        Ok(new.reference())
    }

    /// Makes a new, paused root run from an earlier step. Calls and children that were unfinished then start afresh.
    pub async fn fork(&self, fork: Fork) -> Result<Run, Error> {
        self.audited("fork", self.create_fork(fork)).await
    }

    fn create_fork(&self, fork: Fork) -> BoxFuture<'_, Result<Run, Error>> {
        Box::pin(async move {
            let Fork { step, id, set, is_typed } = fork;
            let taken = |id: &str| Error::Conflict(format!("a run with the id `{id}` exists"));
            if let Some(id) = &id {
                check_id(id)?;
                self.coordinator.refuse_scheduled_id(Some(id)).await?;
                if self.journal().find(id).await?.is_some() {
                    return Err(taken(id));
                }
            }
            let (agent, terms) = (
                self.journal().head_again(&self.path).await?.agent,
                self.journal().head_again(&self.path.root()).await?.terms,
            );
            let (then, definition) = (self.at(step).await?.snapshot, self.definition().await?);
            let resumer = Resumer {
                journal: self.journal(),
                path: &self.path,
                agent: definition.agent_for(agent.built_in),
                is_moving: false,
            };
            let (agent, snapshot) = self.fit_for_fork(step, recovery::fork_point(resumer, then, step).await?).await?;
            let mut snapshot = Box::new(snapshot);
            snapshot.forked_from = Some(ForkSource { run: self.id.clone(), step });
            let set = set.unwrap_or_else(|| Map::default().into());
            let set = recovery::checked_fields(&definition.agent, &snapshot.context, &set, is_typed)?;
            let (path, head) = self.coordinator.new_root(id, agent, terms);
            let run = Self::new(self.coordinator.clone(), path, head.id.clone());
            let creation = Creation { head, from: StartFrom::Fork { snapshot, set }, until: None };
            match run.route(Command::Create(Box::new(creation))).await? {
                Answer::IdTaken => Err(taken(&run.id)),
                _ => Ok(run),
            }
        })
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Run").field(&self.id).finish()
    }
}
