//! Following a run. Events are read from the journal by cursor, so a slow follower loses none and slows no run.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::{Value as Json, json};

use super::built_in::events_of;
use super::listener::{Listener, Piece};
use crate::error::Error;
use crate::journal::codec::Blocks;
use crate::journal::reader::JournalReader;
use crate::journal::records::Record;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::runtime::drafts::Audience;
use crate::runtime::engine::Engine;
use crate::view::{Frame, timestamp};

/// How many steps a follower reads at once.
const STEPS: usize = 64;

/// Which events [`Run::events`](crate::Run::events) gives. By default: the run's own, from its start.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Follow {
    after: Option<String>,
    children: bool,
    stored: bool,
    brief: bool,
}

impl Follow {
    /// Only those after the frame with this id, or after this [cursor](crate::Run::cursor).
    pub fn after(self, id: impl Into<String>) -> Self {
        Self { after: Some(id.into()), ..self }
    }

    /// Those of its descendants too, in the order in which they were committed.
    pub fn children(self) -> Self {
        Self { children: true, ..self }
    }

    /// Leaves out `step.ended`, `tool.started`, and `tool.ended` with no error, which are most of a run's events. The
    /// others keep their ids.
    pub fn brief(self) -> Self {
        Self { brief: true, ..self }
    }

    /// Only those that are stored by now: the stream ends where it would wait.
    pub fn stored(self) -> Self {
        Self { stored: true, ..self }
    }
}

/// The next step of the followed run, and the next entry of its tree's log.
#[derive(Clone, Copy, Default)]
struct Cursor {
    own: u64,
    logged: u64,
}

/// What a follower remembers of a run whose events it gives.
struct Known {
    id: Str,
    name: Str,
    /// After the last step that was read.
    state: Option<Vec<Str>>,
}

struct Follower {
    engine: Arc<Engine>,
    path: Path,
    children: bool,
    stored: bool,
    brief: bool,
    cursor: Cursor,
    /// Events of the step at the cursor that were given earlier.
    skip: usize,
    /// The run's own steps from the cursor on, which have been read and wait for children's steps that come first.
    ahead: VecDeque<Record>,
    ready: VecDeque<Frame>,
    known: HashMap<Path, Known>,
    listener: Listener,
    /// The store had no more steps when it was last read.
    is_caught_up: bool,
}

/// Names the present point in a run's events.
pub async fn present_cursor(journal: &JournalReader, path: &Path) -> Result<String, Error> {
    let own = journal.step_count(path).await?;
    Ok(format!("{own}-{}", journal.log_length(path.uid()).await?))
}

/// Reads a frame's id or a cursor. Also gives how many events of the step there have been given.
fn parse_cursor(id: &str) -> Option<(Cursor, usize)> {
    let numbers: Vec<u32> = id.split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let (own, logged, skip) = match numbers[..] {
        [own, logged] => (own, logged, 0),
        [own, logged, index] => (own, logged, index as usize + 1),
        _ => return None,
    };
    Some((Cursor { own: own.into(), logged: logged.into() }, skip))
}

pub fn follow(engine: Arc<Engine>, path: Path, options: Follow) -> BoxStream<'static, Result<Frame, Error>> {
    let Follow { after, children, stored, brief } = options;
    let Some((cursor, skip)) = after.as_deref().map_or(Some((Cursor::default(), 0)), parse_cursor) else {
        return stream::iter([Err(Error::InvalidInput("that is not the id of an event".to_owned()))]).boxed();
    };
    let mut listener = Listener::new(engine.clone(), Audience { run: path.clone(), children });
    if !stored {
        listener.join(after.is_some());
    }
    let follower = Follower {
        engine,
        path,
        children,
        stored,
        brief,
        cursor,
        skip,
        ahead: VecDeque::new(),
        ready: VecDeque::new(),
        known: HashMap::default(),
        listener,
        is_caught_up: false,
    };
    stream::try_unfold(follower, |mut follower| async { Ok(follower.next().await?.map(|frame| (frame, follower))) })
        .boxed()
}

impl Follower {
    async fn next(&mut self) -> Result<Option<Frame>, Error> {
        let mut has_ended = self.stored;
        while self.ready.is_empty() {
            if self.is_caught_up {
                let pieces = self.listener.wait().await?;
                self.is_caught_up = !pieces.is_empty();
                self.add_deltas(pieces).await?;
                continue;
            }
            self.listener.begin_read();
            match self.read().await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error @ (Error::Damaged(_) | Error::NotFound(_))) => {
                    if !self.skip_trimmed().await? {
                        return Err(error);
                    }
                    continue;
                }
                Err(error) => return Err(error),
            }
            let pieces = self.listener.after_steps();
            self.add_deltas(pieces).await?;
            if has_ended || !self.ready.is_empty() {
                break;
            }
            // Its last step may have come since the read above, so the journal is read once more.
            has_ended = self.engine.journal.head_again(&self.path).await?.ended.is_some();
            self.is_caught_up = !has_ended;
        }
        Ok(self.ready.pop_front())
    }

    /// Moves the cursor past what has been trimmed, and says so in a frame. Returns false if it is past that already.
    async fn skip_trimmed(&mut self) -> Result<bool, Error> {
        let (journal, path) = (self.engine.journal.clone(), self.path.clone());
        let first = journal.first_step(&path).await?;
        let logged = if self.children { journal.log_start(path.uid()).await? } else { 0 };
        if self.cursor.own >= first && self.cursor.logged >= logged {
            return Ok(false);
        }
        self.cursor = Cursor { own: self.cursor.own.max(first), logged: self.cursor.logged.max(logged) };
        self.skip = 0;
        self.ahead.clear();
        self.known.clear();
        let event = json!({"type": "history.trimmed", "step": first});
        let frame = self.frame(&path, first, self.engine.now(), event).await?;
        self.ready.push_back(frame);
        Ok(true)
    }

    /// Turns the next stored steps into frames. Returns false if there were none.
    async fn read(&mut self) -> Result<bool, Error> {
        let (journal, path, before) = (self.engine.journal.clone(), self.path.clone(), self.cursor);
        let mut blocks = Blocks::default();
        // The root's steps are read first, so that every child's step before them is in the log by the time that is read.
        let reads_journal = path.is_root() || !self.children;
        if reads_journal && self.ahead.is_empty() {
            let records = journal.records(&path, before.own, STEPS, &mut blocks).await?;
            self.ahead.extend(records.into_iter().map(|(record, _)| record));
        }
        let log = if self.children { journal.log(path.uid(), before.logged, STEPS).await? } else { Vec::new() };
        self.listener.receive();
        for entry in &log {
            while path.is_root() && self.cursor.own < entry.roots {
                let Some(record) = self.ahead.pop_front() else { return self.check_progress(before).await };
                self.add(&path, self.cursor.own, &record).await?;
            }
            if entry.run.is_within(&path) {
                self.add(&entry.run, entry.step, &journal.record(&entry.run, entry.step, &mut blocks).await?).await?;
            }
            self.cursor.logged += 1;
        }
        // A full page of the log may be followed by children's steps that come before these.
        if log.len() < STEPS {
            while let Some(record) = self.ahead.pop_front() {
                self.add(&path, self.cursor.own, &record).await?;
            }
        }
        Ok(self.cursor.own != before.own || self.cursor.logged != before.logged)
    }

    /// Fails if the log names a step of the root that is missing, rather than just too new to have been read.
    async fn check_progress(&self, before: Cursor) -> Result<bool, Error> {
        if self.cursor.own == before.own {
            self.engine.journal.record(&self.path, before.own, &mut Blocks::default()).await?;
        }
        Ok(true)
    }

    async fn add(&mut self, run: &Path, step: u64, record: &Record) -> Result<(), Error> {
        let pieces = self.listener.before_step(run, step, record);
        self.add_deltas(pieces).await?;
        let before = match (self.know(run).await?.state.replace(record.state.clone()), step.checked_sub(1)) {
            (Some(state), _) => state,
            (None, Some(previous)) => self.engine.journal.record(run, previous, &mut Blocks::default()).await?.state,
            (None, None) => Vec::new(),
        };
        let Cursor { own, logged } = self.cursor;
        let events = events_of(step, record, &before);
        for (index, event) in events.iter().enumerate().skip(std::mem::take(&mut self.skip)) {
            if self.brief && event.is_routine() {
                continue;
            }
            let frame = self.frame(run, step, record.at, event.to_json(step)).await?;
            let id = Some(format!("{own}-{logged}-{index}"));
            self.ready.push_back(Frame { id, built_in: event.is_built_in(), ..frame });
        }
        self.cursor.own += u64::from(*run == self.path);
        if record.ends {
            self.known.remove(run);
        }
        Ok(())
    }

    async fn add_deltas(&mut self, pieces: Vec<Piece>) -> Result<(), Error> {
        for Piece { draft, text, at, restarts } in pieces {
            let mut delta = json!({"type": "model.delta", "callId": draft.call_id, "name": draft.name, "text": text});
            if restarts {
                delta["restart"] = true.into();
            }
            let frame = self.frame(&draft.run, draft.step, at, delta).await?;
            self.ready.push_back(frame);
            // No step of such a run is read, so nothing else would forget it.
            if !self.children && draft.run != self.path {
                self.known.retain(|run, _| *run == self.path || *run == draft.run);
            }
        }
        Ok(())
    }

    async fn frame(&mut self, run: &Path, step: u64, at: Millis, event: Json) -> Result<Frame, Error> {
        let Known { id, name, .. } = self.know(run).await?;
        Ok(Frame {
            id: None,
            run: id.to_string(),
            name: name.to_string(),
            step,
            at: timestamp(at),
            event,
            built_in: true,
        })
    }

    async fn know(&mut self, run: &Path) -> Result<&mut Known, Error> {
        Ok(match self.known.entry(run.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let head = self.engine.journal.head_again(run).await?;
                unknown.insert(Known { name: head.name.unwrap_or(head.agent.name), id: head.id, state: None })
            }
        })
    }
}
