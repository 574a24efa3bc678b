//! The store as one process sees it, whether that is the primary or a client.

use std::sync::Arc;

use async_trait::async_trait;
use serde_bytes::ByteBuf;
use tokio_util::task::TaskTracker;

use super::link::{Call, Link, Response, SentCommit, receipt_key};
use super::member::Member;
use super::primary::Primary;
use crate::store::local::Location;
use crate::store::{Commit, Compacted, Entries, Forwarded, Peers, Scan, Store, StoreError, Verdict, keys};

pub(in crate::store) struct SharedStore {
    member: Arc<Member>,
    task: TaskTracker,
    /// Numbers a client's commits, which go one at a time because it has one receipt.
    serial: tokio::sync::Mutex<u64>,
}

enum Role<'a> {
    Primary(&'a Primary),
    Client(Arc<Link>),
}

/// The primary's reply to a call, or the primary itself if that is this process.
enum Reached<'a> {
    Here(&'a Primary),
    Reply(Response),
}

impl SharedStore {
    pub async fn open(location: Location) -> Result<Self, StoreError> {
        let member = Arc::new(Member::new(location));
        let store = Self { member, task: TaskTracker::new(), serial: tokio::sync::Mutex::new(0) };
        store.task.spawn(store.member.clone().run());
        store.task.close();
        store.role().await?;
        Ok(store)
    }

    /// Waits out a change of primary.
    async fn role(&self) -> Result<Role<'_>, StoreError> {
        let mut changes = None;
        loop {
            if let Some(primary) = self.member.primary.get() {
                return Ok(Role::Primary(primary));
            }
            let Some(changes) = &mut changes else {
                changes = Some(self.member.link.subscribe());
                continue;
            };
            let link = self.member.link.borrow().clone()?;
            if let Some(link) = link.filter(|link| !link.has_ended()) {
                return Ok(Role::Client(link));
            }
            let _ = changes.changed().await;
        }
    }

    /// Makes a call that may be repeated, until some primary has answered it.
    async fn reach(&self, call: impl Fn() -> Call) -> Result<Reached<'_>, StoreError> {
        loop {
            let link = match self.role().await? {
                Role::Primary(primary) => return Ok(Reached::Here(primary)),
                Role::Client(link) => link,
            };
            if let Some(reply) = link.call(&call()).await {
                return Ok(Reached::Reply(reply));
            }
        }
    }

    fn failure(&self, reply: Response) -> StoreError {
        match reply {
            Response::Failed(message) => StoreError::new(message),
            Response::Error(kind, message) => StoreError::of(kind, message),
            _ => self.member.location.error("the process that has it open gave an answer of the wrong kind"),
        }
    }

    /// Commits as a client, or as the primary that this client becomes meanwhile.
    async fn commit_as_client(&self, commits: Vec<Commit>) -> Result<Vec<bool>, StoreError> {
        let mut serial = self.serial.lock().await;
        *serial += 1;
        let call = Call::Commit { serial: *serial, commits: commits.into_iter().map(SentCommit::from).collect() };
        loop {
            match self.role().await? {
                Role::Client(link) => match link.call(&call).await {
                    Some(Response::Committed(outcome)) => return Ok(outcome),
                    Some(other) => return Err(self.failure(other)),
                    None => {}
                },
                Role::Primary(primary) => {
                    let Call::Commit { commits, .. } = call else { unreachable!("made above") };
                    return primary.commit(self.member.id, commits.into_iter().map(Commit::from).collect(), None).await;
                }
            }
            if let Some(receipt) = self.get(&receipt_key(self.member.id)).await? {
                let (last, outcome): (u64, _) = rmp_serde::from_slice(&receipt)
                    .map_err(|error| self.member.location.error(format!("a commit's receipt is damaged: {error}")))?;
                if last == *serial {
                    return Ok(outcome);
                }
            }
        }
    }
}

#[async_trait]
impl Store for SharedStore {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        match self.reach(|| Call::Get(key.into())).await? {
            Reached::Here(primary) => primary.local.get(key).await,
            Reached::Reply(Response::Value(value)) => Ok(value.map(ByteBuf::into_vec)),
            Reached::Reply(other) => Err(self.failure(other)),
        }
    }

    async fn scan(&self, scan: Scan<'_>) -> Result<Entries, StoreError> {
        let Scan { prefix, after, limit, reverse } = scan;
        match self.reach(|| Call::Scan { prefix: prefix.into(), after: after.map(Into::into), limit, reverse }).await? {
            Reached::Here(primary) => primary.local.scan(scan).await,
            Reached::Reply(Response::Entries(found)) => {
                Ok(found.into_iter().map(|(key, value)| (key, value.into_vec())).collect())
            }
            Reached::Reply(other) => Err(self.failure(other)),
        }
    }

    async fn commit(&self, commits: Vec<Commit>) -> Result<Vec<Verdict>, StoreError> {
        keys::check(&commits)?;
        let outcome = match self.member.primary.get() {
            Some(primary) => primary.commit(self.member.id, commits, None).await?,
            None => self.commit_as_client(commits).await?,
        };
        Ok(outcome.into_iter().map(Verdict::of).collect())
    }

    async fn ready(&self) -> Result<(), StoreError> {
        match self.reach(|| Call::Ready).await? {
            Reached::Here(primary) => primary.local.ready(),
            Reached::Reply(Response::Granted(_)) => Ok(()),
            Reached::Reply(other) => Err(self.failure(other)),
        }
    }

    async fn compact(&self) -> Result<Compacted, StoreError> {
        match self.reach(|| Call::Compact).await? {
            Reached::Here(primary) => primary.local.compact().await,
            Reached::Reply(Response::Compacted(compacted)) => Ok(compacted),
            Reached::Reply(other) => Err(self.failure(other)),
        }
    }

    async fn close(&self) {
        self.member.inbox.close().await;
        self.member.closing.cancel();
        self.task.wait().await;
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }
}

#[async_trait]
impl Peers for SharedStore {
    async fn serve_all(&self, _agents: &str) -> Result<(), StoreError> {
        self.member.claims.lock().serves_all = true;
        if let Reached::Here(primary) = self.reach(|| Call::ServeAll).await? {
            primary.serve_all(self.member.id);
        }
        Ok(())
    }

    async fn acquire(&self, tree: &str, _fresh: bool) -> Result<bool, StoreError> {
        loop {
            let link = match self.role().await? {
                Role::Primary(primary) => return Ok(primary.acquire(self.member.id, tree).await),
                Role::Client(link) => link,
            };
            match link.call(&Call::Acquire(tree.into())).await {
                Some(Response::Granted(true)) => {
                    self.member.claims.lock().trees.insert(tree.into());
                    // If the primary has just gone, the next may have been told of the claims without this one.
                    if !link.has_ended() {
                        return Ok(true);
                    }
                }
                Some(Response::Granted(false)) => {
                    self.member.claims.lock().trees.remove(tree);
                    return Ok(false);
                }
                Some(other) => return Err(self.failure(other)),
                None => {}
            }
        }
    }

    async fn holds(&self, tree: &str) -> Result<bool, StoreError> {
        Ok(match self.role().await? {
            Role::Primary(primary) => primary.is_owner(self.member.id, tree),
            Role::Client(_) => self.member.claims.lock().trees.contains(tree),
        })
    }

    async fn release(&self, tree: &str) {
        self.member.claims.lock().trees.remove(tree);
        if let Ok(Reached::Here(primary)) = self.reach(|| Call::Release(tree.into())).await {
            primary.release(self.member.id, tree);
        }
    }

    async fn forward(&self, tree: &str, request: Vec<u8>) -> Result<Option<Vec<u8>>, StoreError> {
        match self.role().await? {
            Role::Primary(primary) => Ok(primary.forward(self.member.id, tree.into(), request).await),
            Role::Client(link) => {
                match link.call(&Call::Forward { tree: tree.into(), request: request.into() }).await {
                    Some(Response::Value(answer)) => Ok(answer.map(ByteBuf::into_vec)),
                    Some(other) => Err(self.failure(other)),
                    None => Ok(None),
                }
            }
        }
    }

    async fn next_request(&self) -> Option<Forwarded> {
        self.member.inbox.next().await
    }
}

impl Drop for SharedStore {
    fn drop(&mut self) {
        self.member.closing.cancel();
        if let Some(primary) = self.member.primary.get() {
            primary.shut();
        }
    }
}
