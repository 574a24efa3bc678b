//! The state of a run's actor: loading the run, taking one step, and handing that to the tree.

use std::sync::Arc;

use super::loaded::{LoadedRun, Surroundings};
use crate::error::Error;
use crate::journal::records::RunMetadata;
use crate::journal::scans::{self, StoredRun};
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Str, Value};
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{Input, Message, Refusal, type_of};
use crate::machine::step::unwinding;
use crate::runtime::command::Answer;
use crate::runtime::error::TreeError;
use crate::runtime::tree::checks::TreeChecks;
use crate::runtime::tree::handle::Tree;
use crate::runtime::tree::state::{Condition, Next, RunFacts, TakenStep, TreeState};

enum LoadState {
    /// The store has not been asked yet.
    Unloaded,
    /// The run does not exist, or not yet.
    Absent,
    Loaded(Box<LoadedRun>),
    /// The run could not be read, for this reason.
    Broken(Error),
}

pub struct Runner {
    pub tree: Arc<Tree>,
    pub path: Path,
    state: LoadState,
    /// Set when the current input has caused too many panics. The next step then fails the run.
    poison: Option<Failure>,
    pub expects_slow_step: bool,
    /// Who sent the current input.
    pub caller: Option<Value>,
}

impl Runner {
    pub fn new(tree: Arc<Tree>, path: Path) -> Self {
        Self { tree, path, state: LoadState::Unloaded, poison: None, expects_slow_step: false, caller: None }
    }

    /// Says, the first time only, whether the store has anything of the run to load.
    pub fn needs_loading(&mut self) -> bool {
        if !matches!(self.state, LoadState::Unloaded) {
            return false;
        }
        self.state = LoadState::Absent;
        self.tree.read(|state| state.has_stored_state(&self.path))
    }

    /// Says why the run could not be loaded, if it could not.
    pub fn broken_reason(&self) -> Option<&Error> {
        if let LoadState::Broken(reason) = &self.state { Some(reason) } else { None }
    }

    /// Puts a run in place of one that could not be loaded.
    pub fn replace(&mut self, run: LoadedRun) {
        self.state = LoadState::Loaded(Box::new(run));
    }

    pub fn caller_name(&self) -> Option<Str> {
        Some(self.caller.as_ref()?.field("name").to_text())
    }

    /// Has the next step fail the run, in place of taking its input.
    pub fn fail_with(&mut self, failure: Failure) {
        self.poison = Some(failure);
    }

    pub fn is_poisoned(&self) -> bool {
        self.poison.is_some()
    }

    pub fn run(&self) -> Option<&LoadedRun> {
        match &self.state {
            LoadState::Loaded(run) => Some(run),
            _ => None,
        }
    }

    /// Gives the run, or the reason why there is none.
    pub fn existing(&mut self) -> Result<&mut LoadedRun, Error> {
        match &mut self.state {
            LoadState::Loaded(run) => Ok(run),
            LoadState::Broken(reason) => Err(reason.clone()),
            LoadState::Unloaded | LoadState::Absent => Err(Error::pruned()),
        }
    }

    /// Reads the run and its inbox from the store.
    pub async fn load(&mut self) -> Result<(), Error> {
        let (tree, path) = (&self.tree, &self.path);
        if let Some(damage) = tree.rules().ok().and_then(|rules| rules.damage.clone()) {
            return Err(damage);
        }
        let StoredRun { head, mut replayed, inbox } = scans::load_run(&tree.shared.journal, path).await?;
        let blocks = std::mem::take(&mut replayed.blocks);
        let mut unlisted = None;
        if let Some(head) = head {
            let mut run = LoadedRun::restore(Surroundings::of(tree)?, path.clone(), head, replayed).await?;
            run.blocked = run.blocked.or_else(|| self.lacking_checks());
            if let Some(listing) = run.parked_listing()
                && !scans::is_listed_as_parked(&tree.shared.journal, path).await?
            {
                unlisted = Some(listing);
            }
            self.state = LoadState::Loaded(Box::new(run));
        }
        tree.update(|state| {
            state.writer().know_blocks(&blocks);
            if let Some(listing) = unlisted {
                state.writer().park_format_1_run(path, listing);
            }
            state.loaded(path, inbox);
        });
        Ok(())
    }

    /// Says why a child may not go on here, if this process cannot judge it by its root's checks.
    fn lacking_checks(&self) -> Option<Error> {
        self.tree.read(|state| match state.checks() {
            TreeChecks::Lacking(reason) if !self.path.is_root() => Some(reason.clone()),
            _ => None,
        })
    }

    /// Makes a run that has taken no step yet.
    pub async fn begin(&mut self, head: RunMetadata) -> Result<(), Error> {
        self.lacking_checks().map_or(Ok(()), Err)?;
        let around = Surroundings::of(&self.tree)?;
        let (catalog, definition) = (&around.shared.catalog, around.runnable(&head.agent).await?);
        catalog.keep(&definition.program.hash, &definition.program.source).await?;
        if self.path.is_root()
            && let Some(script) = &around.rules.script
        {
            catalog.keep_script(script).await?;
        }
        self.state = LoadState::Loaded(Box::new(LoadedRun::new(around.shared, self.path.clone(), head, definition)));
        Ok(())
    }

    /// Sets the run aside if `result` says that it cannot be read, so that the rest of its tree goes on.
    pub fn quarantine_on_error(&mut self, result: Result<(), Error>) -> Result<(), TreeError> {
        match result {
            Ok(()) => {}
            Err(error @ Error::Unavailable(_)) => return Err(error.into()),
            Err(error) => {
                tracing::error!(run = %self.path, %error, "a run cannot go on");
                self.tree.update(|state| state.quarantine(&self.path, error.clone()));
                self.state = LoadState::Broken(error);
            }
        }
        Ok(())
    }

    /// Asks the tree what to do next.
    pub fn next(&mut self) -> Next {
        let without_run = |condition| RunFacts { condition, has_more: false, due: None, stays_awake: false };
        let facts = match &self.state {
            LoadState::Loaded(run) => run.facts(&self.tree.shared),
            LoadState::Broken(_) => without_run(Condition::Broken),
            LoadState::Unloaded | LoadState::Absent => without_run(Condition::Over),
        };
        let (path, now) = (&self.path, self.tree.shared.now());
        self.tree.update(|state| {
            self.poison = state.poison(path);
            self.expects_slow_step = state.was_last_step_slow();
            let next = state.next_input(path, &facts, now);
            self.caller = state.current_caller(path);
            next
        })
    }

    /// Takes one step, and finishes the current input in the same commit. `also` adds to that commit.
    ///
    /// The inner error is the machine's refusal, after which the current input is not finished.
    pub fn advance(
        &mut self,
        input: Input,
        usage: Usage,
        also: impl FnOnce(&mut TreeState),
    ) -> Result<Result<(), Refusal>, Error> {
        let (tree, poison) = (self.tree.clone(), self.poison.take());
        let (around, caller, by) = (Surroundings::of(&tree)?, self.caller.clone(), self.caller_name());
        let run = self.existing()?;
        let (breakpoint, has_cancel, checks) = tree.read(|state| {
            (state.breakpoint(&run.path), state.is_cancelled_before_start(&run.path), state.checks().clone())
        });
        let around = around.judged_by(&checks, &run.path);
        let (stepped, was_slow) = run.pace.clone().measure(|| -> Result<_, Refusal> {
            let step = match (poison, input) {
                (Some(poison), Input::Message(Message::Start(start))) if !run.has_ended() => {
                    run.end_unstarted(around, start.origin, Input::Fail(poison))?
                }
                (Some(poison), _) if !run.has_ended() => run.step(around, Input::Fail(poison))?,
                // It would start children of its own before its cancel came, and a tree could grow for ever that way.
                (_, Input::Message(Message::Start(start)))
                    if has_cancel && !run.has_ended() && run.may_start_agents(around.shared) =>
                {
                    run.end_unstarted(around, start.origin, Input::Message(Message::Cancel))?
                }
                (_, input) => run.step(around, input.sent_by(caller))?,
            };
            let pauses = !run.has_ended() && breakpoint.is_some_and(|at| run.is_at(&at, &step, around.now));
            let begins_to_unwind = step.notes.iter().any(|note| type_of(note) == unwinding::BEGAN);
            let judged = checks.after(run.path.is_root().then_some(&run.definition.agent), &run.snapshot, &step);
            Ok((run.prepare(around, step, usage, by), pauses, begins_to_unwind, judged))
        });
        let (taken, pauses, begins_to_unwind, judged) = match stepped {
            Ok(stepped) => stepped,
            Err(refusal) => return Ok(Err(refusal)),
        };
        #[cfg(test)]
        if let Some(on_step) = &tree.shared.settings.on_step {
            on_step(&run.path, run.agent(), &run.snapshot);
        }
        tree.update(|state| {
            // As an end does, an unwinding lifts the pause.
            if begins_to_unwind {
                state.resume(&run.path);
            } else if pauses {
                state.pause(&run.path);
            }
            also(state);
            if let Some(judged) = judged {
                if let Some(done) = &judged.done {
                    state.writer().set_successes(done);
                }
                state.set_checks(judged.checks);
            }
            state.record_step(&run.path, TakenStep { was_slow, ..taken });
        });
        Ok(Ok(()))
    }

    /// Takes a step whose input nobody waits for an answer to. An input that comes too late is dropped.
    pub fn advance_or_drop(&mut self, input: Input, usage: Usage) -> Result<(), Error> {
        if self.run().is_none() || self.advance(input, usage, |_| ())?.is_err() {
            self.finish(Ok(Answer::Unchanged));
        }
        Ok(())
    }

    /// Finishes the current input without taking a step. Does nothing if `advance` already did.
    pub fn finish(&self, answer: Result<Answer, Error>) {
        self.tree.update(|state| state.finish_input(&self.path, answer));
    }
}
