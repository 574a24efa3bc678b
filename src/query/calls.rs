//! The calls of a run and its descendants. Nothing is stored for them: they are worked out from each run's history.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Serialize;

use super::call_details::{self, FoundCall, Replay, Versions};
use super::listing::{DEFAULT_LIMIT, is_key_part};
use crate::error::Error;
use crate::journal::records::{Record, RunMetadata};
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{call_id, type_of};
use crate::machine::state::snapshot::{Id, Job, Snapshot};
use crate::runtime::engine::Engine;
use crate::view::{CallKind, CallStatus, CallView, timestamp};

/// Which calls [`Run::calls`](crate::Run::calls) gives. By default: the run's own first 100, without details.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CallFilter {
    children: bool,
    step: Option<u64>,
    details: bool,
    after: Option<String>,
    limit: Option<usize>,
}

impl CallFilter {
    /// Those of its descendants too, run by run.
    pub fn children(self) -> Self {
        Self { children: true, ..self }
    }

    /// Only those that this step of the run started or ended. It cannot be combined with `children`.
    pub fn step(self, step: u64) -> Self {
        Self { step: Some(step), ..self }
    }

    /// Adds each call's input and output, and a model's request and reply.
    pub fn details(self) -> Self {
        Self { details: true, ..self }
    }

    /// Goes on from the [`Calls::next`] of an earlier page.
    pub fn after(self, cursor: impl Into<String>) -> Self {
        Self { after: Some(cursor.into()), ..self }
    }

    /// At most this many calls.
    pub fn limit(self, calls: usize) -> Self {
        Self { limit: Some(calls.max(1)), ..self }
    }
}

/// Part of a list of calls.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Calls {
    /// The calls. Those of one run are in the order in which they started.
    pub items: Vec<CallView>,
    /// For [`CallFilter::after`], if there are more.
    pub next: Option<String>,
}

/// Lists a page of the calls of the run at `path`. A cursor is a run's path and how many of its calls to skip.
pub fn list<'a>(engine: &'a Engine, path: &'a Path, filter: &'a CallFilter) -> BoxFuture<'a, Result<Calls, Error>> {
    Box::pin(async move {
        if filter.children && filter.step.is_some() {
            return Err(Error::InvalidInput(
                "a step belongs to one run, so `step` cannot go with `children`".to_owned(),
            ));
        }
        let (first, mut skip) = match &filter.after {
            Some(cursor) => read_cursor(cursor, path)?,
            None => (path.clone(), 0),
        };
        let journal = &engine.journal;
        let mut runs = stream::iter([Ok((first.clone(), journal.head_again(&first).await))]).boxed();
        if filter.children {
            let after = if first == *path { None } else { Some(&first) };
            let is_below = |(run, _): &(Path, _)| ready(run != path && run.is_within(path));
            runs = runs.chain(journal.descendants(&path.root(), after).try_filter(is_below)).boxed();
        }
        let mut page = Calls::default();
        while let Some((run, head)) = runs.try_next().await? {
            let (head, room) = (head?, filter.limit.unwrap_or(DEFAULT_LIMIT) - page.items.len());
            let (mut found, versions) = find(engine, &run, &head, filter, skip.saturating_add(room)).await?;
            found.drain(..skip.min(found.len()));
            if found.len() > room {
                found.truncate(room);
                page.next = Some(format!("{run}-{}", skip + room));
            }
            if filter.details {
                call_details::add(engine, &run, &head, &versions, &mut found).await?;
            }
            page.items.extend(found.into_iter().map(|call| call.view));
            if page.next.is_some() {
                break;
            }
            skip = 0;
        }
        Ok(page)
    })
}

fn read_cursor(cursor: &str, within: &Path) -> Result<(Path, usize), Error> {
    if let Some((run, skip)) = cursor.split_once('-')
        && let Ok(skip) = skip.parse()
        && is_key_part(run)
        && Path::new(run).is_within(within)
    {
        return Ok((Path::new(run), skip));
    }
    Err(Error::InvalidInput("that is not a cursor of this list".to_owned()))
}

/// Finds a run's calls that match the filter: the first `wanted` of them to their ends, and one more if there is one.
async fn find(
    engine: &Engine,
    path: &Path,
    head: &RunMetadata,
    filter: &CallFilter,
    wanted: usize,
) -> Result<(Vec<FoundCall>, Versions), Error> {
    let definition = call_details::definition(engine, &head.agent).await?;
    let kind_of =
        |src: &str| match definition.as_ref().and_then(|known| Source::find(src, known, &engine.catalog.registry)) {
            Some(Source::Echo) => None,
            Some(Source::Decide | Source::Request(_)) => Some(CallKind::Model),
            Some(Source::Tool(..)) => Some(CallKind::Tool),
            _ => Some(CallKind::Task),
        };
    let mut tracker = Tracker { run: &head.id, calls: Vec::new(), open: BTreeMap::new() };
    let (mut replay, mut versions) = (Replay::new(&engine.journal, path), Versions::default());
    while let Some((step, record)) = replay.next().await? {
        versions.note(step, &record);
        tracker.take(step, &record, &replay.snapshot, kind_of);
        // Details need every later change of version.
        let has_enough = tracker.calls.len() > wanted && tracker.open.values().all(|&position| position >= wanted);
        if has_enough && !filter.details && filter.step.is_none() {
            break;
        }
    }
    let mut calls = tracker.calls;
    if let Some(step) = filter.step {
        calls.retain(|call| call.view.start_step == step || call.view.end_step == Some(step));
    }
    Ok((calls, versions))
}

/// Follows which calls a run has in flight from step to step.
struct Tracker<'a> {
    run: &'a Str,
    calls: Vec<FoundCall>,
    /// The position in `calls` of each job's call in flight.
    open: BTreeMap<Id, usize>,
}

impl Tracker<'_> {
    fn take(&mut self, step: u64, record: &Record, after: &Snapshot, kind_of: impl Fn(&str) -> Option<CallKind>) {
        let in_flight =
            |id: &Id| if after.end.is_none() && after.calls.contains(id) { after.jobs.get(id) } else { None };
        let touched = self.touched_jobs(record, after);
        let mut ended = Vec::new();
        for id in &touched {
            let Some(&position) = self.open.get(id) else { continue };
            if in_flight(id).is_none_or(|job| job.progress.turn != self.calls[position].view.attempt) {
                self.open.remove(id);
                ended.push(position);
            }
        }
        let answered = self.answered(&ended, record, after);
        for position in ended {
            finish(&mut self.calls[position].view, step, record, Some(position) == answered);
        }
        for id in touched {
            if !self.open.contains_key(&id)
                && let Some(job) = in_flight(&id)
                && let Some(kind) = kind_of(&job.src)
            {
                self.open.insert(id, self.calls.len());
                self.calls.push(FoundCall { job: id, view: begin(self.run, id, job, kind, step, record) });
            }
        }
    }

    /// Lists the jobs whose call the step may have started or ended.
    fn touched_jobs(&self, record: &Record, after: &Snapshot) -> BTreeSet<Id> {
        let mut touched = BTreeSet::new();
        for change in &record.changes {
            match change {
                Change::Job(id, _) | Change::Progress(id, _) => touched.extend([*id]),
                Change::End(_) | Change::Restore(_) => touched.extend(self.open.keys().chain(&after.calls)),
                _ => {}
            }
        }
        touched
    }

    /// Picks, among the calls that a step ended, the one whose result it took. Its input names that only by name.
    fn answered(&self, ended: &[usize], record: &Record, after: &Snapshot) -> Option<usize> {
        if !matches!(type_of(&record.input), "answer" | "done" | "error") {
            return None;
        }
        let from = record.input.field("from").as_str()?;
        let namesakes = ended.iter().copied().filter(|&position| self.calls[position].view.name == from);
        namesakes.max_by_key(|&position| {
            let FoundCall { job, view } = &self.calls[position];
            let ended_the_run = after.end.as_ref().is_some_and(|end| end.job == Some(*job));
            let has_note = |kind| note(record, kind, &view.id).is_some();
            (has_note("tool.ended"), ended_the_run, !has_note("model.aborted"))
        })
    }
}

fn note<'r>(record: &'r Record, kind: &str, call: &str) -> Option<&'r Value> {
    record.notes.iter().find(|note| type_of(note) == kind && note.field("callId").as_str() == Some(call))
}

fn begin(run: &str, id: Id, job: &Job, kind: CallKind, step: u64, record: &Record) -> CallView {
    let id = call_id(id, job.progress.turn).to_string();
    let asked = note(record, "model.started", &id);
    let kind = if asked.is_some() { CallKind::Model } else { kind };
    let model = match asked {
        _ if kind == CallKind::Model && job.progress.cue.is_some() => Some("script"),
        Some(note) => note.get("providerModel").unwrap_or(note.field("model")).as_str(),
        None => None,
    };
    CallView {
        run: run.to_owned(),
        id,
        name: job.call_name().to_string(),
        kind,
        undo: job.name.starts_with("undo:"),
        attempt: job.progress.turn,
        start_step: step,
        end_step: None,
        started_at: timestamp(record.at),
        ended_at: None,
        status: CallStatus::Running,
        model: model.map(str::to_owned),
        usage: Usage::default(),
        error: None,
        input: None,
        output: None,
        request: None,
        reply: None,
    }
}

fn finish(call: &mut CallView, step: u64, record: &Record, is_answered: bool) {
    call.end_step = Some(step);
    call.ended_at = Some(timestamp(record.at));
    if !is_answered {
        call.status = CallStatus::Aborted;
        return;
    }
    // An output that breaks its schema arrives as `done`, and only the note has the error.
    let error = note(record, "tool.ended", &call.id).unwrap_or(&record.input).get("error");
    call.error = error.map(Failure::from_value);
    call.status = if error.is_some() { CallStatus::Failed } else { CallStatus::Done };
    call.usage = record.usage;
}
