//! Finding, in a stopped run's journal, the point from which a retry or a fork goes on.
//!
//! It is the run as it stood when it stopped, or just before the step that took it into a failed final state. Work that
//! failed is marked to start again. A result that had come is kept, so that no call which succeeded is made twice.

use super::codec::Blocks;
use super::reader::{JournalReader, PAGE};
use super::records::Record;
use super::trimmed::too_old;
use crate::error::Error;
use crate::machine::data::failure::code;
use crate::machine::data::value::Str;
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::graph::Graph;
use crate::machine::state::change::Change;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{CallResult, Message, Reply, UndoState, type_of};
use crate::machine::state::snapshot::{End, Id, Outcome, Owner, Phase, Progress, Snapshot};
use crate::machine::step::unwinding;

/// The types of the inputs that are no events.
const NOT_EVENTS: [&str; 11] =
    ["start", "timer", "continue", "cancel", "crash", "retry", "fork", "upgrade", "queued", "admitted", "activity"];

pub struct ResumePoint {
    pub snapshot: Snapshot,
    /// The jobs that had failed.
    pub failed: Vec<Id>,
    /// Whether the run had stopped in a final state.
    reached: bool,
    /// Nodes that failed as they began, and so have no work to put back.
    restarts: Vec<Str>,
}

/// Reads one run's journal.
pub struct Resumer<'a> {
    pub journal: &'a JournalReader,
    pub path: &'a Path,
    pub agent: &'a Agent,
    /// Whether the run goes on under another version, which may route a node's output differently.
    pub is_moving: bool,
}

impl Resumer<'_> {
    /// `stopped` is the run after `step`, at which it had failed or been cancelled.
    pub async fn find(&self, stopped: &Snapshot, step: u64) -> Result<ResumePoint, Error> {
        match stopped.undo_state() {
            Some(UndoState::Undone) => {
                let why = "its finished work has been undone, so it cannot go on from there: start a new run";
                Err(Error::Conflict(why.to_owned()))
            }
            Some(UndoState::Failed) => {
                let mut point =
                    ResumePoint { snapshot: stopped.clone(), failed: Vec::new(), reached: false, restarts: Vec::new() };
                if let Some(job) = point.snapshot.end.take().and_then(|end| end.job) {
                    point.mark_failed(job);
                }
                Ok(point)
            }
            None | Some(UndoState::Pending) => self.before_the_stop(stopped, step).await,
        }
    }

    /// Refuses to fork a snapshot that counts on finished work which the run has since undone, or is undoing.
    pub async fn check_still_done(&self, then: &Snapshot) -> Result<(), Error> {
        if then.undos.is_empty() || self.before(u64::MAX).await?.unwinding.is_none() {
            return Ok(());
        }
        let advice = match self.first_step_with_undo().await?.and_then(|step| step.checked_sub(1)) {
            Some(step) => format!("fork step {step}, which does that work again"),
            None => "start a new run".to_owned(),
        };
        Err(Error::Conflict(format!(
            "the fork would count on finished work that the run has since undone, or is undoing: {advice}"
        )))
    }

    async fn first_step_with_undo(&self) -> Result<Option<u64>, Error> {
        let base = self.journal.base(self.path).await?.at;
        if !base.snapshot.undos.is_empty() {
            return Ok(None);
        }
        let (mut blocks, mut from) = (Blocks::default(), base.steps);
        loop {
            let records = self.journal.records(self.path, from, PAGE, &mut blocks).await?;
            let found = records
                .iter()
                .position(|(record, _)| record.changes.iter().any(|change| matches!(change, Change::Undo(_, Some(_)))));
            if found.is_some() || records.len() < PAGE {
                return Ok(found.map(|position| from + position as u64));
            }
            from += PAGE as u64;
        }
    }

    async fn before_the_stop(&self, stopped: &Snapshot, last: u64) -> Result<ResumePoint, Error> {
        let is_the_stop = |record: &Record| match stopped.unwinding {
            Some(_) => record.notes.iter().any(|note| type_of(note) == unwinding::BEGAN),
            None => record.ends,
        };
        let lost = || Error::Conflict("its history does not show where it stopped: fork an earlier step".to_owned());
        let (step, record) = self.latest(last, is_the_stop).await?.ok_or_else(lost)?;
        // An unwinding begins by taking the end back.
        let changes = record.changes.split(|change| matches!(change, Change::End(None))).next().unwrap_or_default();
        let mut snapshot = self.before(step).await?;
        let earlier = match changes.first() {
            Some(Change::Restore(restored)) => Snapshot::clone(restored),
            _ => snapshot.clone(),
        };
        for change in changes {
            snapshot.apply(change.clone());
        }
        let end = snapshot.end.take().ok_or_else(lost)?;
        let reached = end.reached && matches!(end.outcome, Outcome::Failed(_));
        if reached {
            if earlier.end.is_some() {
                return Err(lost());
            }
            snapshot = Snapshot { origin: snapshot.origin, replay: snapshot.replay, ..earlier };
        }
        // An unwinding that found nothing to undo has seen these children end.
        snapshot.stopping.clear();
        if snapshot.replay.is_empty() {
            let lost_input = input_of(&record, &end, &snapshot);
            snapshot.replay.extend(lost_input);
        }
        let mut point = ResumePoint { snapshot, failed: Vec::new(), reached, restarts: Vec::new() };
        if let Some(job) = end.job
            && !(type_of(&record.input) == "done" && point.snapshot.names.iter().any(|&(_, child)| child == job))
            && !point.snapshot.replay.iter().any(|input| input.result_of() == Some(job))
        {
            point.mark_failed(job);
        }
        if let Body::Graph(graph) = &self.agent.body {
            self.take_back_nodes(graph, &mut point, step).await?;
        }
        Ok(point)
    }

    /// Takes back the results of the nodes that stopped the run, and puts their work back as it stood before them.
    async fn take_back_nodes(&self, graph: &Graph, point: &mut ResumePoint, last: u64) -> Result<(), Error> {
        for (name, result) in point.snapshot.results.clone() {
            // A migration may be about to rename it.
            let node = graph.nodes.get_index_of(&name);
            let is_routed = node.map_or(result.error.is_none(), |node| graph.targets(node, &result).is_some());
            if is_routed && !(point.reached && result.error.is_some()) {
                continue;
            }
            let gives_result = |change: &Change| matches!(change, Change::Result(node, Some(_)) if *node == name);
            let found = self.latest(last, |record| record.changes.iter().any(gives_result)).await?;
            // A call that succeeded is not made again. Another version gets its output, and may find a signal in it.
            let has_succeeded = result.error.is_none()
                && node.is_some_and(|node| graph.nodes[node].invoke.is_some())
                && found.as_ref().is_none_or(|(_, record)| type_of(&record.input) != "answer");
            if has_succeeded && (!self.is_moving || found.is_none()) {
                continue;
            }
            let Some((step, record)) = found.filter(|(_, record)| !record.entered.contains(&name)) else {
                point.restarts.push(name);
                continue;
            };
            point.snapshot.apply(Change::Result(name.clone(), None));
            copy_work(&name, &self.before(step).await?, &mut point.snapshot);
            let ended = record.changes.iter().find_map(|change| match change {
                Change::Job(id, None) => Some(*id),
                _ => None,
            });
            match ended {
                Some(job) if has_succeeded => point.snapshot.replay.extend(output_of(&record, job, &point.snapshot)),
                Some(job) => point.mark_failed(job),
                None => {}
            }
        }
        Ok(())
    }

    /// Finds the latest step, from `last` down, whose record passes the test.
    async fn latest(&self, last: u64, test: impl Fn(&Record) -> bool) -> Result<Option<(u64, Record)>, Error> {
        let (first, mut blocks) = (self.journal.first_step(self.path).await?, Blocks::default());
        for step in (first..=last).rev() {
            let record = self.journal.record(self.path, step, &mut blocks).await?;
            if test(&record) {
                return Ok(Some((step, record)));
            }
        }
        if first > 0 { Err(too_old(first)) } else { Ok(None) }
    }

    async fn before(&self, step: u64) -> Result<Snapshot, Error> {
        Ok(self.journal.replay(self.path, step).await?.at.snapshot)
    }
}

impl ResumePoint {
    pub fn into_snapshot(mut self) -> Snapshot {
        for node in self.restarts {
            self.snapshot.apply(Change::Result(node, None));
        }
        self.snapshot
    }

    /// Has a job start again. A child is retried where it stands instead, and so keeps its own finished work.
    fn mark_failed(&mut self, id: Id) {
        let Some(job) = self.snapshot.jobs.get(&id) else { return };
        self.failed.push(id);
        if !matches!(job.progress.phase, Phase::Child(_)) {
            let progress = Progress { phase: Phase::New, ..job.progress.clone() };
            self.snapshot.apply(Change::Progress(id, Box::new(progress)));
        }
    }
}

/// Copies a node's invocation, finished items and jobs. Their timers are gone, so a job that was waiting starts at once.
fn copy_work(node: &Str, from: &Snapshot, to: &mut Snapshot) {
    let owns = |owner: &Owner| matches!(owner, Owner::State(state, _) if state == node);
    let mut jobs: Vec<_> = from.invoked.iter().filter(|(state, _)| state == node).map(|&(_, job)| job).collect();
    for (&id, invocation) in from.invocations.iter().filter(|(_, invocation)| owns(&invocation.owner)) {
        to.apply(Change::Invocation(id, Some(Box::new(invocation.clone()))));
        to.items.extend(from.items.range((id, 0)..(id + 1, 0)).map(|(&key, output)| (key, output.clone())));
        jobs.extend(&invocation.running);
    }
    for id in jobs {
        let Some(mut job) = from.jobs.get(&id).cloned() else { continue };
        if job.progress.phase == Phase::Backoff {
            job.progress.phase = Phase::New;
        }
        to.apply(Change::Job(id, Some(job.into())));
    }
}

/// Reads the input of a failed step from its record. Format 1 kept it nowhere else.
fn input_of(record: &Record, end: &End, snapshot: &Snapshot) -> Option<Message> {
    let Outcome::Failed(failure) = &end.outcome else { return None };
    if let Some(job) = end.job {
        return output_of(record, job, snapshot).filter(|_| failure.code() != code::TOO_LARGE);
    }
    let is_applied = !matches!(record.changes.first(), Some(Change::End(_))) || end.reached;
    let is_event = !NOT_EVENTS.contains(&type_of(&record.input));
    (is_event && !is_applied && code::MISTAKES.contains(&failure.code())).then(|| Message::Event(record.input.clone()))
}

/// Makes again the reply that a step took, if it was the output of this job's call.
fn output_of(record: &Record, id: Id, snapshot: &Snapshot) -> Option<Message> {
    let job = snapshot.jobs.get(&id).filter(|job| job.progress.phase == Phase::Call)?;
    if type_of(&record.input) != "done" {
        return None;
    }
    let result = CallResult::Output(record.input.field("output").clone());
    Some(Message::Reply(Box::new(Reply { job: id, turn: job.progress.turn, result })))
}
