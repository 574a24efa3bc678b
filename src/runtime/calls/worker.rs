//! A worker's call at its tree's owner: it waits for a worker, is handed out, and is watched until its result is in.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::error::Error;
use crate::journal::{codec, scans};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::definition::program::{Binding, Tool};
use crate::machine::definition::source::Source;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Phase;
use crate::machine::step::jobs::job::timed_out;
use crate::runtime::error::TreeError;
use crate::runtime::host::CallRequest;
use crate::runtime::pool::call_id::CallId;
use crate::runtime::pool::handout::Handout;
use crate::runtime::pool::matching::{Seat, Stage, Ticket};
use crate::runtime::pool::queue::Queue;
use crate::runtime::pool::roster::Worker;
use crate::runtime::shared::{Shared, duration_of};
use crate::runtime::tree::handle::Tree;

/// How long a call waits in memory while the workers here are busy. Parked, it can go to those of any coordinator.
const PARK_AFTER: Duration = Duration::from_secs(2);

/// How a call ends if no worker reports it. A result goes straight to the run, and the call's task is cancelled.
pub enum Unreported {
    Failed(Failure),
    /// Its run is paused, or the coordinator is stopping.
    Withheld,
    /// No worker has taken it.
    Parked(Arc<Queue>),
}

/// Gives the queue of a call that is a worker's to make.
pub fn queue_of(shared: &Shared, request @ CallRequest { call, .. }: &CallRequest) -> Option<Arc<Queue>> {
    // With a cue, the script has its reply.
    let tool = request.tool(&shared.catalog.registry).filter(|_| call.cue.is_none())?;
    let Binding::Worker(group) = &tool.binding else { return None };
    Some(shared.workers.queues.of_tool(group, &call.src, tool))
}

/// Has a worker make the call.
pub async fn make(
    tree: &Arc<Tree>,
    run: &Path,
    request: &CallRequest,
    queue: Arc<Queue>,
) -> Result<Unreported, TreeError> {
    let (shared, call) = (&tree.shared, &request.call);
    let id = CallId { run: run.clone(), job: call.job, turn: call.turn };
    let has_started = call.at_most_once && scans::has_started(&shared.journal, id.as_try()).await?;
    let ticket = shared.workers.pool.enter(id, queue.clone(), request.cancelled.clone(), has_started);
    let mut watched =
        WatchedCall { tree, request, queue, ticket, worker: None, queued_at: Instant::now(), taken_at: None };
    let ended = shared.stopping.run_until_cancelled(watched.watch()).await;
    ended.unwrap_or(Ok(Unreported::Withheld))
}

struct WatchedCall<'a> {
    tree: &'a Arc<Tree>,
    request: &'a CallRequest,
    queue: Arc<Queue>,
    ticket: Ticket<'a>,
    /// The last one that was known to have it.
    worker: Option<Arc<Worker>>,
    queued_at: Instant,
    taken_at: Option<Instant>,
}

/// What a call has to do next.
enum Next {
    WaitForWorker,
    WaitForPoll,
    HandOut(Seat, Arc<Worker>),
    /// A worker has it, and was last heard from at this time.
    Watch(Instant),
    /// Its worker has left, or has fallen silent.
    GiveUpOnWorker {
        is_silent: bool,
    },
    WaitForEnd,
}

impl WatchedCall<'_> {
    async fn watch(&mut self) -> Result<Unreported, TreeError> {
        let (shared, call) = (&self.tree.shared, &self.request.call);
        let patience = shared.settings.worker_timeout;
        loop {
            let until = match self.next(patience) {
                Next::WaitForWorker => {
                    let until = self.queued_at + PARK_AFTER;
                    if until <= Instant::now() || !shared.workers.roster.serves(&self.queue, patience) {
                        // So that a coordinator with another manifest knows which workers fit the queue.
                        shared.catalog.keep(&self.queue.name, &codec::plain(&self.queue.demand)).await?;
                        // A poll may have come meanwhile.
                        if matches!(self.ticket.with_stage(|stage| matches!(stage, Stage::Queued)), Some(true)) {
                            // A short command serves no workers, and would otherwise wait without a word.
                            if !shared.settings.recover {
                                tracing::warn!(
                                    "`{}` waits for {}, at a server on this store",
                                    call.name,
                                    self.queue.reason()
                                );
                            }
                            return Ok(Unreported::Parked(self.queue.clone()));
                        }
                        continue;
                    }
                    Some(until)
                }
                Next::HandOut(..) if self.tree.read(|state| state.holds_calls(&self.ticket.id.run)) => {
                    self.ticket.with_stage(|stage| *stage = Stage::Abandoned);
                    return Ok(Unreported::Withheld);
                }
                Next::HandOut(seat, worker) => {
                    self.hand_out(seat, worker).await?;
                    continue;
                }
                Next::Watch(heard) => {
                    let deadline = *self.taken_at.get_or_insert_with(Instant::now) + duration_of(self.timeout());
                    if deadline <= Instant::now() {
                        self.ticket.with_stage(|stage| *stage = Stage::Abandoned);
                        if let Some(worker) = self.worker.take() {
                            worker.cancel(self.ticket.id.clone());
                        }
                        return Ok(Unreported::Failed(timed_out(&call.name, self.timeout())));
                    }
                    Some(deadline.min(heard + patience))
                }
                Next::GiveUpOnWorker { .. } if call.at_most_once => {
                    let why = format!("the worker that had `{}` is gone, and it is called at most once", call.name);
                    return Ok(Unreported::Failed(Failure::new(code::INTERRUPTED, why)));
                }
                Next::GiveUpOnWorker { is_silent } => {
                    if is_silent && let Some(failure) = self.count_lost_worker() {
                        return Ok(Unreported::Failed(failure));
                    }
                    self.offer_again();
                    continue;
                }
                Next::WaitForPoll | Next::WaitForEnd => None,
            };
            tokio::select! {
                biased;
                () = self.ticket.changed() => {}
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
            }
        }
    }

    fn next(&mut self, patience: Duration) -> Next {
        let holder = &mut self.worker;
        let next = self.ticket.with_stage(|stage| match stage {
            Stage::Queued => Next::WaitForWorker,
            Stage::Reserved => Next::WaitForPoll,
            Stage::Seated(_, worker) => {
                let held = Stage::Held(Some(worker.clone()), Instant::now());
                let Stage::Seated(seat, worker) = std::mem::replace(stage, held) else { unreachable!("matched above") };
                Next::HandOut(seat, worker)
            }
            Stage::Held(worker, heard) if heard.elapsed() < patience => {
                holder.clone_from(worker);
                Next::Watch(*heard)
            }
            Stage::Held(..) | Stage::Abandoned => {
                let is_silent = matches!(std::mem::replace(stage, Stage::Abandoned), Stage::Held(..));
                Next::GiveUpOnWorker { is_silent }
            }
            Stage::Reported => Next::WaitForEnd,
        });
        next.unwrap_or(Next::WaitForEnd)
    }

    /// Gives the call's failure once it has lost so many workers that it may be what kills them.
    fn count_lost_worker(&self) -> Option<Failure> {
        let (shared, call) = (&self.tree.shared, &self.request.call);
        let lost = shared.workers.losses.add(&self.ticket.id);
        let name = self.worker.as_ref().map_or("", |worker| &*worker.record.name);
        tracing::warn!(run = %call.run_id, worker = name, "a worker has fallen silent while it had a call of `{}`", call.src);
        if lost < shared.settings.max_lost_workers {
            return None;
        }
        shared.workers.losses.forget(&self.ticket.id);
        let why =
            format!("{lost} workers in turn fell silent while they had `{}`, so it may be what kills them", call.name);
        Some(Failure::new(code::INTERRUPTED, why))
    }

    fn timeout(&self) -> Millis {
        self.request.call.timeout.unwrap_or(Tool::TIMEOUT)
    }

    async fn hand_out(&mut self, seat: Seat, worker: Arc<Worker>) -> Result<(), TreeError> {
        let (CallRequest { call, agent, idempotency_key, .. }, id) = (self.request, &self.ticket.id);
        if call.at_most_once {
            self.tree.update(|state| state.writer().mark_started(id.as_try()));
            self.tree.barrier().await?;
        }
        let handout = Handout {
            id: id.clone(),
            tool: call.src.clone(),
            input: call.input.clone(),
            idempotency_key: idempotency_key.clone(),
            attempt: call.attempt,
            run_id: call.run_id.clone(),
            agent: agent.name.clone(),
            tree: call.tree.clone(),
            timeout: self.timeout(),
        };
        if seat.send(handout).is_ok() {
            self.tree.shared.workers.pool.hear(&worker, [id], false);
            self.worker = Some(worker);
            return Ok(());
        }
        if call.at_most_once {
            self.tree.update(|state| state.writer().unmark_started(id.as_try()));
            self.tree.barrier().await?;
        }
        self.offer_again();
        Ok(())
    }

    fn offer_again(&mut self) {
        (self.queued_at, self.taken_at, self.worker) = (Instant::now(), None, None);
        self.ticket.requeue();
    }
}

impl Drop for WatchedCall<'_> {
    /// Tells the worker to stop if the run has moved on. The task also ends when its tree merely passes to another owner.
    fn drop(&mut self) {
        let holder =
            self.ticket.with_stage(|stage| if let Stage::Held(worker, _) = stage { worker.clone() } else { None });
        let Some(worker) = holder.flatten() else { return };
        let (tree, id) = (self.tree.clone(), self.ticket.id.clone());
        self.tree.shared.spawn(async move {
            let shared = &tree.shared;
            if tree.barrier().await.is_ok() && matches!(standing(shared, &id).await, Ok(Standing::Over)) {
                shared.workers.pool.forget_claim(&id);
                worker.cancel(id);
            }
        });
    }
}

/// What the store says of a call.
#[derive(PartialEq)]
pub enum Standing {
    /// Its run waits for it.
    Wanted,
    Over,
    /// It is a model's or another tool's, and no worker may answer for it.
    Foreign,
}

/// Reads from the store whether a worker's result for a call is awaited.
pub async fn standing(shared: &Shared, call: &CallId) -> Result<Standing, Error> {
    let Some(head) = shared.journal.head(&call.run).await?.filter(|head| head.ended.is_none()) else {
        return Ok(Standing::Over);
    };
    let run = shared.journal.replay(&call.run, u64::MAX).await?.at.snapshot;
    let Some(job) = run.jobs.get(&call.job) else { return Ok(Standing::Over) };
    let is_workers = match shared.catalog.definition(&head.agent).await {
        Ok(definition) => matches!(
            Source::find(&job.src, &definition, &shared.catalog.registry),
            Some(Source::Tool(tool, ..)) if matches!(tool.binding, Binding::Worker(_))
        ),
        // This process lacks the run's Rust agent. The result is kept for one that has it.
        Err(Error::Conflict(_)) => true,
        Err(error) => return Err(error),
    };
    Ok(match (is_workers, job.progress.phase == Phase::Call && job.progress.turn == call.turn) {
        (false, _) => Standing::Foreign,
        (true, true) => Standing::Wanted,
        (true, false) => Standing::Over,
    })
}
