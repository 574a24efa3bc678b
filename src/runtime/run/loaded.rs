//! A run in memory: its snapshot, its agent, and what each of its steps comes to.

use std::sync::Arc;
use std::time::Instant;

use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::warnings;
use crate::error::Error;
use crate::journal::codec;
use crate::journal::questions::Questions;
use crate::journal::reader::Replayed;
use crate::journal::records::{Checkpoint, Ended, Ending, Record, RunMetadata};
use crate::journal::writes::{EncodedMessage, Listing, RunWriter};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::expression::Scope;
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{AgentRef, CallResult, Effect, Input, Message, Refusal, Step};
use crate::machine::state::snapshot::{Id, Origin, Snapshot};
use crate::machine::step;
use crate::machine::step::env::Env;
use crate::machine::step::facts::Checking;
use crate::machine::step::jobs::call::{Call, Target};
use crate::machine::step::jobs::chat;
use crate::machine::step::jobs::shared_limits::in_force;
use crate::runtime::command::Breakpoint;
use crate::runtime::host::CallRequest;
use crate::runtime::limits::permit::KeyedLimit;
use crate::runtime::pace::AgentPace;
use crate::runtime::shared::Shared;
use crate::runtime::spans;
use crate::runtime::tree::action::{CallWork, PendingCall};
use crate::runtime::tree::batch::ObservedStep;
use crate::runtime::tree::checks::TreeChecks;
use crate::runtime::tree::handle::{Rules, Tree};
use crate::runtime::tree::state::{Condition, RunFacts, StepEffect, TakenStep, TreeState};

/// What a step may know besides its own run.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub shared: &'a Shared,
    pub rules: &'a Rules,
    pub now: Millis,
    /// How many runs the tree has started. They are counted only if it has a limit on them.
    runs: u64,
    checking: Checking<'a>,
}

impl<'a> Surroundings<'a> {
    pub fn of(tree: &'a Tree) -> Result<Self, Error> {
        let rules = tree.rules()?;
        let runs = rules.limits.runs.and_then(|_| tree.read(TreeState::run_count)).unwrap_or(1);
        Ok(Self { shared: &tree.shared, rules, now: tree.shared.now(), runs, checking: Checking::default() })
    }

    fn env(self, definition: &'a Definition, head: &'a RunMetadata, path: &'a Path) -> Env<'a> {
        Env {
            definition,
            built_in: head.agent.built_in,
            registry: &self.shared.catalog.registry,
            script: self.rules.script.as_deref(),
            limits: &self.rules.limits,
            tree: &self.rules.tree,
            id: &head.id,
            path,
            now: self.now,
            runs: self.runs,
            checking: self.checking,
        }
    }

    #[must_use]
    pub fn judged_by(self, checks: &'a TreeChecks, path: &Path) -> Self {
        Self { checking: checks.for_step(path.is_root()), ..self }
    }

    /// Finds an agent that this process can run.
    pub async fn runnable(self, agent: &AgentRef) -> Result<Definition, Error> {
        self.shared.catalog.runnable(agent, self.rules.script.as_deref()).await
    }
}

pub struct LoadedRun {
    pub path: Path,
    pub head: RunMetadata,
    pub definition: Definition,
    /// Why this process can do nothing with the run but cancel or upgrade it.
    pub blocked: Option<Error>,
    pub snapshot: Snapshot,
    pub pace: AgentPace,
    /// When it took its latest step.
    updated: Millis,
    writer: RunWriter,
    span: Span,
}

impl LoadedRun {
    /// Makes a run that has taken no step yet.
    pub fn new(shared: &Shared, path: Path, head: RunMetadata, definition: Definition) -> Self {
        let (writer, span) = (RunWriter::new(path.clone()), spans::run(&path, &head));
        let (pace, updated) = (shared.pacing.of_agent(&head.agent.name), head.created);
        Self { path, head, definition, blocked: None, snapshot: Snapshot::default(), pace, updated, writer, span }
    }

    /// Makes a run that stands in for a damaged one. It is enough to end that with.
    pub fn stand_in(shared: &Shared, path: Path, head: RunMetadata, snapshot: Snapshot, writer: RunWriter) -> Self {
        let definition = placeholder(&head.agent);
        Self { snapshot, writer, ..Self::new(shared, path, head, definition) }
    }

    /// Takes up a stored run. It is blocked if this process lacks something that it needs.
    pub async fn restore(
        around: Surroundings<'_>,
        path: Path,
        head: RunMetadata,
        stored: Replayed,
    ) -> Result<Self, Error> {
        let (definition, blocked) = match around.runnable(&head.agent).await {
            Ok(definition) => (definition, None),
            Err(lack @ Error::Conflict(_)) => (placeholder(&head.agent), Some(lack)),
            Err(error) => return Err(error),
        };
        let listing = blocked.is_none().then(|| listing(&path, agent_of(&head, &definition), &stored.at.snapshot));
        let (writer, span) = (RunWriter::resume(path.clone(), &head, &stored, listing), spans::run(&path, &head));
        let (pace, updated) = (around.shared.pacing.of_agent(&head.agent.name), stored.at.at);
        Ok(Self { path, head, definition, blocked, snapshot: stored.at.snapshot, pace, updated, writer, span })
    }

    pub fn agent(&self) -> &Agent {
        agent_of(&self.head, &self.definition)
    }

    pub fn env<'a>(&'a self, around: Surroundings<'a>) -> Env<'a> {
        around.env(&self.definition, &self.head, &self.path)
    }

    /// Says whether the run's agent invokes or spawns any agent.
    pub fn may_start_agents(&self, shared: &Shared) -> bool {
        let find = |src| Source::find(src, &self.definition, &shared.catalog.registry);
        self.agent().invokes.iter().any(|invoke| matches!(find(&invoke.src), Some(Source::Agent(..))))
    }

    pub fn questions(&self) -> &Questions {
        self.writer.questions()
    }

    /// Gives the number of the run's latest step.
    pub fn last_step(&self) -> u64 {
        self.writer.steps().saturating_sub(1)
    }

    pub fn has_ended(&self) -> bool {
        self.snapshot.end.is_some()
    }

    pub fn ending(&self) -> Option<Ending> {
        self.head.ended.map(|ended| ended.how)
    }

    /// Fails with the reason if the run is blocked.
    pub fn check_unblocked(&self) -> Result<(), Error> {
        self.blocked.clone().map_or(Ok(()), Err)
    }

    /// Gives the run as its latest step left it.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            steps: self.writer.steps(),
            at: self.updated,
            snapshot: self.snapshot.clone(),
            questions: self.questions().clone(),
        }
    }

    /// Gives the run's index entries, if it has a parked call and this process can work them out.
    pub fn parked_listing(&self) -> Option<Listing> {
        (self.blocked.is_none() && self.snapshot.is_parked()).then(|| listing(&self.path, self.agent(), &self.snapshot))
    }

    pub fn facts(&self, shared: &Shared) -> RunFacts<'_> {
        let condition = match &self.blocked {
            _ if self.has_ended() => Condition::Over,
            Some(reason) => Condition::Blocked(reason),
            None => Condition::Going,
        };
        RunFacts {
            condition,
            has_more: step::has_more(self.agent(), &self.snapshot),
            due: self.snapshot.next_due(),
            // With no recovery, no sweep fires the timers of a tree that has closed.
            stays_awake: !shared.settings.recover && self.snapshot.is_parked(),
        }
    }

    /// Puts the run under another version of its agent. Its next step stores that.
    pub fn switch_agent(&mut self, agent: AgentRef, definition: Definition) {
        self.head.agent = agent;
        self.definition = definition;
        self.blocked = None;
    }

    pub fn step(&mut self, around: Surroundings<'_>, input: Input) -> Result<Step, Refusal> {
        let _step = tracing::debug_span!(parent: &self.span, "step", step = self.writer.steps()).entered();
        let (started, input) = (Instant::now(), self.with_drafts(around.shared, input));
        let step = step::step(&around.env(&self.definition, &self.head, &self.path), &mut self.snapshot, input)?;
        warnings::log_step(&self.head, &self.snapshot.state, &step, started.elapsed());
        Ok(step)
    }

    /// Gives an event what the run's chats have streamed so far, which no step has stored.
    fn with_drafts(&self, shared: &Shared, input: Input) -> Input {
        let is_event = matches!(input, Input::Event(_) | Input::From(..) | Input::Message(Message::Event(_)));
        if !is_event || !chat::is_replying(&self.snapshot) {
            return input;
        }
        let own = shared.signals.drafts(self.path.uid()).into_iter().filter(|delta| delta.draft.run == self.path);
        Input::DuringReplies(
            own.map(|delta| (delta.draft.call_id.clone(), delta.text.into())).collect(),
            Box::new(input),
        )
    }

    /// Takes, as the run's first step, an input that ends it. Nothing of its agent runs, and its parent is told.
    pub fn end_unstarted(&mut self, around: Surroundings<'_>, origin: Origin, input: Input) -> Result<Step, Refusal> {
        let begin = Change::Begin(origin, Map::default().into());
        self.snapshot.apply(begin.clone());
        let mut step = self.step(around, input)?;
        step.changes.insert(0, begin);
        Ok(step)
    }

    /// Says whether the run is to pause after `step`, which it has just taken.
    pub fn is_at(&self, breakpoint: &Breakpoint, step: &Step, now: Millis) -> bool {
        let (number, Snapshot { context, state, origin, .. }) = (self.writer.steps(), &self.snapshot);
        match breakpoint {
            Breakpoint::State(name) => step.entered.contains(name),
            Breakpoint::Closure(holds) => holds(number, state, context),
            Breakpoint::Condition(_, None) => false,
            Breakpoint::Condition(_, Some(condition)) => {
                let scope = Scope::new(context, &origin.input, &self.head.id, now);
                // Pausing on an error shows it at once, where going on would run past the place.
                condition.holds(&Scope { position: Some((number, state)), ..scope }).unwrap_or_else(|error| {
                    tracing::warn!(%error, "the run pauses");
                    true
                })
            }
        }
    }

    /// Makes the step that the run has just taken ready for its tree. This is costly, so it is done outside the lock.
    pub fn prepare(&mut self, around: Surroundings<'_>, step: Step, usage: Usage, by: Option<Str>) -> TakenStep {
        self.updated = around.now;
        let number = self.writer.steps();
        around.shared.counters.started.add(u64::from(number == 0));
        let ends_run = self.note_end(around, &step);
        let listing = listing(&self.path, self.agent(), &self.snapshot);
        let Snapshot { invoked, invocations, state, .. } = &self.snapshot;
        let mut record = Record {
            at: around.now,
            input: step.input,
            changes: step.changes,
            state: state.clone(),
            entered: step.entered,
            emitted: step.emitted,
            notes: step.notes,
            barriers: step.barriers,
            usage,
            waits: !self.has_ended()
                && !self.snapshot.is_unwinding()
                && !listing.is_active
                && !listing.is_parked
                && invoked.is_empty()
                && invocations.is_empty(),
            ends: ends_run,
            previous_agent: None,
            by,
        };
        let agent = agent_of(&self.head, &self.definition);
        let encoded = self.writer.encode(&mut record, &self.snapshot, &self.head, agent, listing);
        let effects = step.effects.into_iter().filter_map(|effect| match effect {
            Effect::Call(job) => self.pending_call(around, job).map(StepEffect::Call),
            Effect::Abort(job) => Some(StepEffect::Abort(job)),
            Effect::Send(to, message) => Some(StepEffect::Send(to, EncodedMessage::new(message))),
        });
        let slot = if ends_run { self.slot(around, &self.snapshot.origin.input).and_then(Result::ok) } else { None };
        let effects = effects.chain(slot.map(|limit| StepEffect::ReleaseSlot(limit.queue)));
        let is_observed = around.shared.settings.watcher.is_some();
        let observed = is_observed.then(|| ObservedStep { run_id: self.head.id.clone(), step: number, record });
        let (effects, outcome) = (effects.collect(), self.snapshot.end.as_ref().map(|end| end.outcome.clone()));
        TakenStep { number, at: around.now, was_slow: false, encoded, effects, ends_run, outcome, observed }
    }

    /// Gives the `concurrency` of its agent that the run counts toward, if it is started with this input.
    pub fn slot(&self, around: Surroundings<'_>, input: &Value) -> Option<Result<KeyedLimit, Failure>> {
        let agent = in_force(&self.definition, &around.shared.catalog.registry).agent_for(self.head.agent.built_in);
        KeyedLimit::of_run(agent, &self.head.id, input, &around.rules.tree)
    }

    /// Brings the head's `ended` up to date. Returns true if `step` is the one that ended the run.
    fn note_end(&mut self, around: Surroundings<'_>, step: &Step) -> bool {
        let is_retry = matches!(step.changes.first(), Some(Change::Restore(_)));
        if is_retry || !self.has_ended() {
            self.head.ended = None;
        }
        let (Some(end), None) = (&self.snapshot.end, self.head.ended) else { return false };
        let how = Ending::of(&end.outcome);
        self.head.ended = Some(Ended { how, step: self.writer.steps(), at: around.now });
        around.shared.counters.ended[how as usize].add(1);
        spans::end_run(&self.span, &end.outcome);
        true
    }

    /// Works out a job's call. `None` if the job has none to make.
    pub fn pending_call(&self, around: Surroundings<'_>, job: Id) -> Option<Box<PendingCall>> {
        if self.snapshot.queued.contains(&job) {
            return None;
        }
        let call = Call::of(&self.env(around), &self.snapshot, job)?;
        let turn = self.snapshot.jobs.get(&job)?.progress.turn;
        let cancel = CancellationToken::new();
        let work = match call {
            Err(failure) => CallWork::Ready(failure.into()),
            Ok(Call { target: Target::Echo, cue: None, input, .. }) => CallWork::Ready(CallResult::Output(input)),
            Ok(call) => {
                let span = spans::call(&self.span, &self.path, &call, &self.definition.program);
                let is_task = matches!(call.target, Target::Task);
                let request = CallRequest {
                    context: if is_task { self.snapshot.context.clone() } else { Value::Null },
                    call,
                    agent: self.head.agent.clone(),
                    program: self.definition.program.clone(),
                    idempotency_key: idempotency_key(&self.path, job),
                    step: self.last_step(),
                    cancelled: cancel.clone(),
                };
                CallWork::Request(Box::new(request), span)
            }
        };
        Some(Box::new(PendingCall { run: self.path.clone(), job, turn, cancel, work }))
    }
}

fn agent_of<'a>(head: &RunMetadata, definition: &'a Definition) -> &'a Agent {
    definition.agent_for(head.agent.built_in)
}

/// Makes a stand-in for an agent that this process lacks. It is enough to cancel a run with.
fn placeholder(agent: &AgentRef) -> Definition {
    let agent = Arc::new(Agent::new(agent.name.clone(), agent.version.clone(), Body::ToolLoop));
    Definition { program: Arc::default(), agent }
}

fn listing(path: &Path, agent: &Agent, snapshot: &Snapshot) -> Listing {
    let is_parked = snapshot.is_parked();
    let is_calling = snapshot.end.is_none() && snapshot.calls.len() > snapshot.queued.len();
    let is_only_parked = is_parked && !is_calling && !step::has_more(agent, snapshot);
    let is_active = step::is_busy(agent, snapshot) && !is_only_parked;
    let is_going_child = !path.is_root() && snapshot.end.is_none();
    Listing {
        is_active,
        is_parked,
        takes_events: is_going_child && !step::accepts(agent, snapshot).is_empty(),
        due: if is_active { None } else { snapshot.next_due() },
    }
}

fn idempotency_key(run: &Path, job: Id) -> String {
    codec::hex_hash([run.as_str().as_bytes(), &job.to_be_bytes()].concat(), 32)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call in flight during an upgrade is made again by the new version, and must have the same key.
    #[test]
    fn an_idempotency_key_is_that_of_the_first_release() {
        let hash = blake3::hash(b"0f.a1\0\0\0\0\0\0\0\x07").to_hex();
        assert_eq!(idempotency_key(&Path::new("0f.a1"), 7), hash[..32]);
    }
}
