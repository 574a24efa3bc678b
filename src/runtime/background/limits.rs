//! The tasks that serve rates and concurrency limits: one for each limit that is in use on this node.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::supervisor::restart_on_panic;
use crate::error::Error;
use crate::journal::queues::{self, Waiter};
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::runtime::command::{Answer, Command, Request};
use crate::runtime::engine::Engine;
use crate::runtime::limits::keeper::{HEARTBEAT, Keeper, Surroundings};
use crate::runtime::limits::limiter::{Mail, QUEUE_PREFIX};
use crate::runtime::limits::rules::{Claim, Notice, Room};
use crate::runtime::routing;
use crate::runtime::shared::duration_of;

/// Every so many sweeps, the store is searched for queues that this node does not know of.
const DISCOVER_EVERY: u32 = 4;
/// How long a limit that nothing uses keeps its task.
const LINGER: Duration = Duration::from_secs(2);
/// How often a coordinator that drives only its own trees looks for room. No other node makes room for it.
const POLL: Duration = Duration::from_millis(200);
const RETRY_WAIT: Duration = Duration::from_millis(500);

/// Starts a task for each limit that comes into use, for ever.
pub async fn start_tasks(engine: Arc<Engine>) {
    loop {
        for (queue, has_mail) in engine.limiter.next_new().await {
            let own = engine.clone();
            engine.spawn(async move { restart_on_panic("limit", || serve(&own, &queue, &has_mail)).await });
        }
    }
}

/// Finds the queues that this node has not been told of, for ever: after a restart, a commit whose reply was lost, or a
/// step at a node that may die.
pub async fn discover(engine: Arc<Engine>) {
    let (recovers, mut is_first) = (engine.settings.recover, true);
    loop {
        // A command that only reads has no call to serve.
        if recovers || !engine.trees.all().is_empty() {
            match queues::names(&engine.journal, QUEUE_PREFIX).await {
                Ok(names) => {
                    for queue in &names {
                        engine.limiter.look_at(queue);
                    }
                    if std::mem::take(&mut is_first) {
                        engine.spawn(requeue_outdated(engine.clone(), names));
                    }
                }
                Err(error) => tracing::warn!(%error, "a search for queued calls failed, and is tried again"),
            }
        }
        sleep(engine.settings.sweep_every * if recovers { DISCOVER_EVERY } else { 1 }).await;
    }
}

/// Has the calls and runs ask again that wait under a limit which this process has raised, changed or dropped.
async fn requeue_outdated(engine: Arc<Engine>, names: Vec<Str>) {
    for queue in names {
        let mut waiters = queues::waiters(&engine.journal, &queue, None);
        while let Some(Ok(Waiter { run, job, entry, .. })) = waiters.next().await {
            if !drives(&engine, &run) {
                continue;
            }
            // Those behind a call that is up to date are taken to be so too, and stay asleep.
            if let Ok(Answer::Unchanged) =
                routing::submit(&engine, Request::new(run, Command::Requeue { job, entry })).await
            {
                break;
            }
        }
    }
}

/// Says whether this coordinator may have the run take a step that nobody has asked for.
fn drives(engine: &Engine, run: &Path) -> bool {
    engine.settings.recover || engine.trees.contains(run.uid())
}

async fn serve(engine: &Arc<Engine>, queue: &Str, has_mail: &Notify) {
    let drives = |run: &Path| drives(engine, run);
    let around = Surroundings { journal: &engine.journal, clock: &*engine.settings.clock, drives: &drives };
    let (mut keeper, mut unwritten) = (Keeper::new(queue.clone()), Vec::new());
    // The first mail has come before this task.
    drop(timeout(Duration::ZERO, has_mail.notified()).await);
    loop {
        let Mail { notices, requests } = engine.limiter.take_mail(queue);
        unwritten.extend(notices);
        let mail = Mail { notices: std::mem::take(&mut unwritten), requests };
        let round = match keeper.round(&around, &mail).await {
            Ok(round) => round,
            Err(error) => {
                tracing::warn!(%error, "a limit could not be read or written, and is tried again");
                for (_, reply) in mail.requests {
                    drop(reply.send(Err(error.clone())));
                }
                unwritten = mail.notices;
                sleep(RETRY_WAIT).await;
                continue;
            }
        };
        engine.limiter.note_written(mail.notices.len());
        engine.limiter.set_throttled(queue, round.is_throttled);
        for ((_, reply), refusal) in mail.requests.into_iter().zip(round.refusals) {
            drop(reply.send(Ok(refusal)));
        }
        for waiter in round.reserved {
            engine.spawn(admit(engine.clone(), queue.clone(), waiter));
        }
        let longest = if engine.settings.recover { HEARTBEAT } else { POLL };
        let wait = match round.next {
            Some(Room::Now) => continue,
            Some(Room::At(time)) => duration_of(time - engine.now()).min(longest),
            Some(Room::Unknown) => longest,
            None if keeper.has_calls() => HEARTBEAT,
            None => LINGER,
        };
        let is_unused = round.next.is_none() && !keeper.has_calls();
        if timeout(wait, has_mail.notified()).await.is_err() && is_unused && engine.limiter.retire(queue) {
            return;
        }
    }
}

/// Tells a run that its turn has come, and frees what was reserved if the run will not take it.
async fn admit(engine: Arc<Engine>, queue: Str, waiter: Waiter) {
    let command = Command::Admit { job: waiter.job, entry: waiter.entry.clone() };
    match routing::submit(&engine, Request::new(waiter.run.clone(), command)).await {
        Ok(Answer::Applied) => return,
        Ok(_) => {}
        Err(Error::NotFound(_)) if queues::discard(&engine.journal, &waiter.entry).await.is_ok() => {}
        // It is still in the queue, and is not to be tried again at once.
        Err(_) => sleep(RETRY_WAIT).await,
    }
    engine.limiter.tell(&queue, Notice::Withdraw(Claim { run: waiter.run, job: waiter.job, ticket: 0 }));
}
