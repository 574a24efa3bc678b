//! Waits for news of a run, and fits the text of its models' replies in between its stored steps.
//!
//! Deltas come from this coordinator and from the tree's owner, and may repeat, overlap or be late. What comes out for
//! each reply is its text in order, once, and before the step that takes the reply.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::error::Error;
use crate::journal::records::Record;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::{Str, Value};
use crate::machine::state::path::Path;
use crate::machine::state::protocol::type_of;
use crate::runtime::backlog::{Backlog, Taken};
use crate::runtime::drafts::{self, Audience};
use crate::runtime::engine::Engine;
use crate::runtime::signals::{Delta, Draft, Signal};

/// How many ends of calls are remembered, to know a late delta by.
const REMEMBERED_ENDS: usize = 256;

/// Text that a listener has not had yet.
pub struct Piece {
    pub draft: Arc<Draft>,
    pub text: String,
    pub at: Millis,
    /// The reply begins again, and what the listener has of it is void.
    pub restarts: bool,
}

/// What has been given out of a reply that no step has accepted.
struct Given {
    draft: Arc<Draft>,
    text: String,
}

/// A step that has ended a call.
struct CallEnd {
    run: Path,
    /// `None` for all the run's calls.
    name: Option<Str>,
    step: u64,
    at: Millis,
    /// The call is not one that may be tried again.
    is_final: bool,
}

pub struct Listener {
    engine: Arc<Engine>,
    audience: Audience,
    commits: watch::Receiver<()>,
    local: Arc<Backlog<Delta>>,
    /// The lock is never taken. It lets a listener be borrowed across an `await`.
    remote: Mutex<BoxStream<'static, Vec<Delta>>>,
    last_read: Instant,
    unsent: Vec<Delta>,
    /// By the run and the name of the call.
    given: HashMap<(Path, Str), Given>,
    ends: VecDeque<CallEnd>,
    /// When the listener came back, if it may have text from an earlier connection.
    resumed_at: Option<Millis>,
    _signal: Arc<Signal>,
}

impl Listener {
    pub fn new(engine: Arc<Engine>, audience: Audience) -> Self {
        let signal = engine.signals.follow(audience.run.uid());
        Self {
            commits: signal.commits.subscribe(),
            local: signal.deltas(),
            remote: Mutex::new(drafts::from_owner(engine.clone(), audience.clone())),
            last_read: Instant::now(),
            unsent: Vec::new(),
            given: HashMap::default(),
            ends: VecDeque::new(),
            resumed_at: None,
            engine,
            audience,
            _signal: signal,
        }
    }

    /// Begins with the text so far of the replies that are being written.
    pub fn join(&mut self, is_resuming: bool) {
        self.unsent.extend(self.audience.text_so_far(&self.engine));
        self.resumed_at = is_resuming.then(|| self.engine.now());
    }

    /// Notes that the store is about to be read.
    pub fn begin_read(&mut self) {
        self.commits.mark_unchanged();
        self.last_read = Instant::now();
    }

    /// Waits for news. Gives more text of replies that are known already, or nothing if the store is to be read.
    pub async fn wait(&mut self) -> Result<Vec<Piece>, Error> {
        let engine = self.engine.clone();
        loop {
            let longest = engine.poll_interval(self.audience.run.uid()).saturating_sub(self.last_read.elapsed());
            tokio::select! {
                biased;
                news = engine.wait_for_signal(&mut self.commits, longest) => return news.map(|()| Vec::new()),
                taken = self.local.next() => {
                    if !self.take_in(taken) {
                        continue;
                    }
                }
                Some(deltas) = self.remote.get_mut().next() => self.unsent.extend(deltas),
            }
            // A new reply comes after the step that asked for it, which may not have been read yet.
            let is_known = |delta: &Delta| {
                self.given.get(&key_of(&delta.draft)).is_some_and(|given| given.draft.id == delta.draft.id)
            };
            return Ok(if self.unsent.iter().all(is_known) { self.take(|_| true) } else { Vec::new() });
        }
    }

    /// Takes in the deltas that have come. Call it after reading steps, so that none of those overtakes its deltas.
    pub fn receive(&mut self) {
        self.take_in(self.local.take());
    }

    /// Returns false if none of the deltas is for this listener.
    fn take_in(&mut self, Taken { has_gap, items }: Taken<Delta>) -> bool {
        let before = self.unsent.len();
        if has_gap {
            self.unsent.extend(self.audience.text_so_far(&self.engine));
        }
        self.unsent.extend(items.into_iter().filter(|delta| self.audience.hears(&delta.draft)));
        self.unsent.len() > before
    }

    /// Gives the text that comes after all the stored steps.
    pub fn after_steps(&mut self) -> Vec<Piece> {
        self.take(|_| true)
    }

    /// Gives the text that comes before a step.
    pub fn before_step(&mut self, run: &Path, step: u64, record: &Record) -> Vec<Piece> {
        let (ended, reads_loops) = (ended_calls(record), self.audience.children);
        let is_loop_of_run = |draft: &Draft| !reads_loops && draft.run.parent().as_ref() == Some(run);
        let mut pieces = self.take(|Delta { draft, at, .. }| {
            if is_loop_of_run(draft) {
                // Only time orders the steps of two runs.
                *at < record.at || (*at == record.at && ended.contains(&draft.name))
            } else {
                draft.run == *run && draft.step < step
            }
        });
        let (result, is_accepted) = (record.input.field("from").as_text(), accepts_reply(record));
        let is_over = |Given { draft, .. }: &Given| {
            let is_later =
                if is_loop_of_run(draft) { draft.since <= record.at } else { draft.run == *run && draft.step < step };
            // A reply that has failed stays, so that the next try is known as a restart.
            is_later && (record.ends || (ended.contains(&draft.name) && (is_accepted || result != Some(&draft.name))))
        };
        for (_, Given { draft, text }) in self.given.extract_if(|_, given| is_over(given)) {
            // The step may have overtaken the last deltas from another coordinator.
            if result == Some(&draft.name)
                && let Some(rest) = reply_text(&record.input).strip_prefix(&text).filter(|rest| !rest.is_empty())
            {
                pieces.push(Piece { draft, text: rest.to_owned(), at: record.at, restarts: false });
            }
        }
        let names = ended.into_iter().map(Some).chain(record.ends.then_some(None));
        self.ends.extend(names.map(|name| CallEnd {
            run: run.clone(),
            name,
            step,
            at: record.at,
            is_final: is_accepted || result.is_none(),
        }));
        self.ends.drain(..self.ends.len().saturating_sub(REMEMBERED_ENDS));
        pieces
    }

    fn take(&mut self, which: impl Fn(&Delta) -> bool) -> Vec<Piece> {
        let deltas: Vec<_> = self.unsent.extract_if(.., |delta| which(delta)).collect();
        deltas.into_iter().filter_map(|delta| self.unheard(delta)).collect()
    }

    /// Cuts from a delta what has been given already. `None` if that is all of it, or it is late or follows a gap.
    fn unheard(&mut self, Delta { draft, offset, text, at }: Delta) -> Option<Piece> {
        let mut ends = self.ends.iter().filter(|end| end.name.as_ref().is_none_or(|name| *name == draft.name));
        let is_late = |end: &CallEnd| {
            (end.run == draft.run && draft.step < end.step)
                || (draft.is_in_loop && at < end.at && draft.run.parent().as_ref() == Some(&end.run))
        };
        if ends.clone().any(is_late) {
            return None;
        }
        let restarts = match self.given.get_mut(&key_of(&draft)) {
            Some(given) if given.draft.id == draft.id => {
                let new = text.get(given.text.len().checked_sub(offset)?..).filter(|new| !new.is_empty())?;
                given.text.push_str(new);
                return Some(Piece { text: new.to_owned(), draft, at, restarts: false });
            }
            Some(given) if draft.step < given.draft.step => return None,
            // Each round of a tool loop is a job of its own.
            Some(given) => given.draft.job == draft.job,
            None => {
                self.resumed_at.is_some_and(|resumed| draft.since <= resumed)
                    && !ends.any(|end| end.run == draft.run && end.is_final)
            }
        };
        if offset > 0 {
            return None;
        }
        self.given.insert(key_of(&draft), Given { draft: draft.clone(), text: text.clone() });
        Some(Piece { draft, text, at, restarts })
    }
}

fn key_of(draft: &Draft) -> (Path, Str) {
    (draft.run.clone(), draft.name.clone())
}

/// Names the calls whose result a step takes, or that it aborts.
pub fn ended_calls(record: &Record) -> Vec<Str> {
    let is_result = matches!(type_of(&record.input), "done" | "answer" | "error");
    let aborted = record.notes.iter().filter(|note| type_of(note) == "model.aborted").map(|note| note.field("name"));
    is_result
        .then(|| record.input.field("from"))
        .into_iter()
        .chain(aborted)
        .filter_map(Value::as_text)
        .cloned()
        .collect()
}

/// Says whether a step takes a reply as it is, rather than a failure or one that the model must write again.
pub fn accepts_reply(record: &Record) -> bool {
    let has = |kind: &str| record.notes.iter().any(|note| type_of(note) == kind);
    let is_repaired = has("decision.rejected") || (has("warning") && has("model.started"));
    matches!(type_of(&record.input), "done" | "answer") && !is_repaired
}

/// Reads the text of the reply that a step takes.
fn reply_text(input: &Value) -> String {
    text_of(input.get("answer").unwrap_or(input.field("output")))
}

/// Reads the text in the content of a message.
pub fn text_of(content: &Value) -> String {
    let parts = content.as_list().unwrap_or_default().iter().filter(|part| type_of(part) == "text");
    content.as_str().into_iter().chain(parts.filter_map(|part| part.field("text").as_str())).collect()
}
