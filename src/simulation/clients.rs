//! The users: what they ask for at random, and what they have been told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::world::World;
use crate::coordinator::{Coordinator, Delivery, Fork, Launch, Run};
use crate::error::Error;
use crate::machine::data::quota::Priority;

const MAX_FORKS: usize = 2;

/// What the users of one root run know of it.
#[derive(Debug, Default)]
pub struct Client {
    pub is_fork: bool,
    /// Whether its start was acknowledged.
    pub is_started: bool,
    /// Whether a cancel was asked for, and whether it was acknowledged.
    pub cancel: Option<bool>,
    /// Events that were acknowledged and not merely held by a pause.
    pub taken: BTreeSet<String>,
    pub is_upgraded: bool,
    may_be_paused: bool,
}

pub struct Clients {
    world: Arc<World>,
    pub by_id: BTreeMap<String, Client>,
    events_sent: u64,
}

impl Clients {
    pub fn new(world: Arc<World>) -> Self {
        let by_id = (0..=world.roll(2)).map(|number| (format!("root{number}"), Client::default())).collect();
        Self { world, by_id, events_sent: 0 }
    }

    /// Starts or finds a client's run. `None` for a fork that was never made, or has been pruned.
    pub async fn find(&mut self, id: &str, coordinator: &Coordinator) -> Result<Option<Run>, Error> {
        let client = self.by_id.get_mut(id).unwrap();
        let (run, was_missing) = if client.is_fork {
            match coordinator.run(id).await {
                Err(Error::NotFound(_)) => (None, true),
                found => (Some(found?), false),
            }
        } else {
            let launched = coordinator.launch(Launch::entry().id(id).priority(self.world.pick(&Priority::ALL))).await?;
            (Some(launched.run), launched.created)
        };
        if self.world.history.lock().pruned_ids.remove(id) {
            *client = Client { is_fork: client.is_fork, ..Client::default() };
        }
        assert!(!(was_missing && client.is_started), "the acknowledged start of {id} was lost");
        client.is_started = self.world.journal().find(id).await?.is_some();
        assert!(
            client.is_started || run.is_none() || self.world.history.lock().counts.contains_key("a tree is pruned")
        );
        Ok(run)
    }

    /// Does one thing, through `coordinator`. What is sent twice goes through `other` too.
    pub async fn act(&mut self, coordinator: &Coordinator, other: &Coordinator) -> Result<(), Error> {
        let world = self.world.clone();
        let id = self.by_id.keys().nth(world.roll(self.by_id.len() as u64) as usize).unwrap().clone();
        let Some(run) = self.find(&id, coordinator).await? else { return Ok(()) };
        let forks = self.by_id.values().filter(|client| client.is_fork).count();
        let client = self.by_id.get_mut(&id).unwrap();
        let has_undos = !world.agents.undos(usize::MAX).is_empty();
        let action = if has_undos && world.roll(6) == 0 { 0 } else { world.roll(60) };
        world.trace(format_args!("action {action} on {id}"));
        match action {
            0..=1 => {
                client.cancel.get_or_insert(false);
                run.cancel().await?;
                client.cancel = Some(true);
            }
            2..=4 => {
                client.may_be_paused = true;
                run.pause().await?;
            }
            5..=10 => run.resume(None).await?,
            11..=13 => {
                let children = run.view().await?.children;
                if let Some(child) = children.get(world.roll(3) as usize) {
                    coordinator.run(&child.id).await?.pause().await?;
                }
            }
            14..=23 => send_where_accepted(coordinator, &run, "GO").await?,
            24..=26 => send_where_accepted(coordinator, &run, "FLIP").await?,
            27..=32 => {
                run.retry().await?;
                world.note("a run is retried");
            }
            33..=35 => {
                run.upgrade(&world.upgraded).await?;
                client.is_upgraded = true;
                world.note("a run is upgraded");
            }
            36..=37 if forks < MAX_FORKS => {
                // A fork of a run that was being cancelled may be cancelled from its start.
                let cancel = client.cancel.map(|_| false);
                let fork = Client { is_fork: true, may_be_paused: true, cancel, ..Client::default() };
                let (id, step) = (format!("fork{forks}"), world.roll(run.view().await?.step + 1));
                let fork = self.by_id.entry(id.clone()).or_insert(fork);
                run.fork(Fork::at(step).id(id)).await?;
                fork.is_started = true;
                world.note("a run is forked");
            }
            38..=39 => drop(coordinator.prune(Duration::ZERO).await?),
            40..=49 => {
                // With no key, so that only the runtime can tell its own repeats.
                self.events_sent += 1;
                let name = format!("once {}", self.events_sent);
                run.send(json!({"type": "ADD", "n": name})).await?;
                client.acknowledge(name);
            }
            _ => {
                // Few names, so that many are repeats; and each is sent twice at once.
                let name = format!("{id} {}", world.roll(6));
                let delivery = || Delivery::new(json!({"type": "ADD", "n": name})).key(&name);
                let again = other.run(&id).await?;
                let (first, second) = tokio::join!(biased; run.deliver(delivery()), again.deliver(delivery()));
                first.or(second)?;
                client.acknowledge(name);
            }
        }
        Ok(())
    }
}

impl Client {
    fn acknowledge(&mut self, event: String) {
        if !self.may_be_paused {
            self.taken.insert(event);
        }
    }
}

/// Sends an event to each run of a tree that would take it.
pub async fn send_where_accepted(coordinator: &Coordinator, root: &Run, kind: &str) -> Result<(), Error> {
    for accept in root.view().await?.accepts.iter().filter(|accept| accept.kind == kind) {
        coordinator.run(&accept.run).await?.send(json!({"type": kind})).await?;
    }
    Ok(())
}
