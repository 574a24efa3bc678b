//! What a run's actor asks of its tree, and hands to it.

use ractor::{ActorId, ActorRef};
use tokio::sync::oneshot;

use super::{Condition, Next, Phase, RunFacts, StepEffect, TakenStep, TreeState};
use crate::error::Error;
use crate::journal::audit::AuditRecord;
use crate::journal::records::Checkpoint;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::value::Value;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{Input, Message};
use crate::machine::state::snapshot::Outcome;
use crate::runtime::command::{Answer, Command};
use crate::runtime::tree::action::Action;
use crate::runtime::tree::awake::{Activity, AwakeRun, Crashes, Rest};
use crate::runtime::tree::batch::AfterCommit;
use crate::runtime::tree::inbox::{Envelope, Payload};
use crate::runtime::tree::scheduler::{self, Choice, Queued, Situation};

/// A pause or a cancel waits behind at most this many inputs.
const STOP_WAITS_FOR: usize = 16;

impl TreeState {
    pub fn attach_actor(&mut self, path: &Path, actor: ActorRef<()>) {
        let Some(run) = self.runs.get_mut(path) else { return self.outbox.push(Action::StopActor(actor)) };
        run.actor = Some(actor.clone());
        self.outbox.push(Action::NotifyActor(actor));
    }

    /// Finds the run that an actor serves, and counts the panics since its last step.
    pub fn find_actor(&self, id: ActorId) -> Option<(Path, u32)> {
        let serves = |run: &AwakeRun| run.actor.as_ref().is_some_and(|actor| actor.get_id() == id);
        self.runs.iter().find(|(_, run)| serves(run)).map(|(path, run)| (path.clone(), run.crashes.count))
    }

    /// Replaces an actor that has panicked. The new one takes the same input again.
    pub fn restart_actor(&mut self, path: &Path, panic: String) {
        let Some(run) = self.runs.get_mut(path) else { return };
        run.crashes = Crashes { count: run.crashes.count + 1, last_message: panic };
        run.inbox.rewind();
        run.actor = None;
        if run.activity == Activity::Running {
            self.outbox.push(Action::StartActor(path.clone()));
        }
    }

    pub fn has_stored_state(&self, path: &Path) -> bool {
        self.runs.get(path).is_some_and(|run| !run.is_new)
    }

    /// Takes in the stored inbox of a run that has just been loaded.
    pub fn loaded(&mut self, path: &Path, inbox: Vec<(u64, Message)>) {
        if let Some(run) = self.runs.get_mut(path) {
            run.has_calls_to_start = true;
            run.inbox.add_stored(inbox);
            run.last_batch = self.batches.latest();
        }
    }

    /// Notes that a run cannot be read. Its current input stays in the store.
    pub fn quarantine(&mut self, path: &Path, reason: Error) {
        self.block(path, &reason);
        if let Some(run) = self.runs.get_mut(path) {
            run.inbox.finish();
        }
    }

    fn block(&mut self, path: &Path, reason: &Error) {
        if !self.blocked.contains_key(path) {
            self.blocked.insert(path.clone(), reason.clone());
            self.outbox.push(Action::Blocked);
        }
    }

    /// Says whether the run has yet to start, and a cancel from its parent waits for it already.
    pub fn is_cancelled_before_start(&self, path: &Path) -> bool {
        self.runs.get(path).is_some_and(|run| run.inbox.is_starting() && run.inbox.has_cancel_message())
    }

    /// Postpones the run's current input if its descendants are still taking steps, or it has yet to hear from them.
    pub fn postpone_until_settled(&mut self, path: &Path) -> bool {
        let is_stepping = |(other, run): (&Path, &AwakeRun)| {
            matches!(run.activity, Activity::Ready | Activity::Running) && other != path && other.is_within(path)
        };
        let has_stepping = self.runs.iter().any(is_stepping);
        let Some(run) = self.runs.get_mut(path).filter(|run| has_stepping || run.inbox.has_message()) else {
            return false;
        };
        run.inbox.postpone();
        true
    }

    /// Gives something that ends when the run has a pause or a cancel to take.
    pub fn watch_for_stop(&mut self, path: &Path) -> oneshot::Receiver<()> {
        let (watcher, stopped) = oneshot::channel();
        if let Some(run) = self.runs.get_mut(path)
            && !run.inbox.has_stop()
        {
            run.stop_watcher = Some(watcher);
        }
        stopped
    }

    /// Gives something that is told the run's outcome once that is durable, unless the run leaves memory first.
    ///
    /// `None` if memory does not show that the run has yet to end.
    pub fn watch_for_end(&mut self, path: &Path) -> Option<oneshot::Receiver<Outcome>> {
        let run = self.runs.get_mut(path).filter(|run| run.is_going)?;
        let (watcher, told) = oneshot::channel();
        // Only before the list would grow, so that many watchers of one run do not each pay for all the others.
        if run.end_watchers.len() == run.end_watchers.capacity() {
            run.end_watchers.retain(|watcher| !watcher.is_closed());
        }
        run.end_watchers.push(watcher);
        Some(told)
    }

    /// Answers the run's readers with its state, or with nothing if it has none to show.
    pub fn show(&mut self, path: &Path, state: impl Fn() -> Option<Checkpoint>) {
        let Some(run) = self.runs.get_mut(path) else { return };
        let is_durable = self.batches.is_durable(run.last_batch);
        for reader in std::mem::take(&mut run.readers) {
            let Some(state) = state() else { return };
            let show = AfterCommit::Show(reader, Box::new(state));
            if is_durable { self.release(show) } else { self.after_commit(show) }
        }
    }

    pub fn current_caller(&self, path: &Path) -> Option<Value> {
        self.runs.get(path)?.inbox.current_caller()
    }

    /// Gives the failure that the run must end with, if its current input has caused too many panics.
    pub fn poison(&self, path: &Path) -> Option<Failure> {
        self.runs.get(path)?.poison()
    }

    /// Picks what the run's actor does next. After [`Next::Rest`] it must wait to be notified.
    pub fn next_input(&mut self, path: &Path, facts: &RunFacts<'_>, now: Millis) -> Next {
        if self.runs.get(path).is_some_and(|run| !run.readers.is_empty()) {
            return Next::Show;
        }
        if self.batches.is_full() {
            return Next::WaitForCommit;
        }
        let is_held = match facts.condition {
            Condition::Going => self.stopping.is_cancelled() || self.is_paused(path),
            Condition::Over => false,
            Condition::Blocked(reason) => {
                self.block(path, reason);
                true
            }
            Condition::Broken => true,
        };
        let (may_call, is_cancelled) = (!self.holds_calls(path), self.is_cancelled(path));
        let Some(run) = self.runs.get_mut(path) else { return Next::Rest };
        if self.batches.is_durable(run.last_batch) {
            run.recent_keys.clear();
        }
        if std::mem::take(&mut run.needs_recheck) || (!is_held && run.inbox.has_held()) {
            run.inbox.release_held();
            run.has_calls_to_start = true;
        }
        if is_held {
            run.inbox.set_aside();
        }
        // What is ahead of a stop is taken first, unless that could take long.
        let is_far = self.was_last_step_slow || run.inbox.len() > STOP_WAITS_FOR;
        if run.inbox.has_stop() && (facts.has_more || (is_far && !run.has_promoted_stop)) {
            run.has_promoted_stop = true;
            // A parent's messages keep their order, unless the cancel came from outside.
            if is_cancelled || run.inbox.has_stop_command() {
                run.inbox.promote_stop(facts.has_more);
            }
        }
        let choice = scheduler::choose(Situation {
            first: run.inbox.first().map(Queued::of),
            is_held,
            has_more: facts.has_more,
            due: facts.due,
            now: if let Phase::Opening(horizon) = self.phase { horizon.min(now) } else { now },
            has_calls_to_start: run.has_calls_to_start && may_call,
        });
        match choice {
            Choice::Continue => Next::Step(Input::Continue),
            Choice::FireTimer => Next::Step(Input::Timer),
            Choice::TakeFirst | Choice::StoreResult => match run.inbox.begin() {
                Some(Payload::CallResult(reply, usage)) if is_held => Next::StoreResult(reply, usage),
                Some(payload) => Next::Take(payload),
                None => unreachable!("the scheduler takes only what is there"),
            },
            Choice::StartCalls => {
                run.has_calls_to_start = false;
                Next::StartCalls
            }
            Choice::Rest => {
                let is_over = matches!(facts.condition, Condition::Over | Condition::Broken);
                let free = Rest { is_over, stays_awake: facts.stays_awake, due: facts.due };
                self.stop_running(path, if is_held { Rest { is_over, ..Rest::default() } } else { free });
                Next::Rest
            }
        }
    }

    /// Adds a step to the next commit, and finishes the run's current input in the same commit.
    pub fn record_step(&mut self, path: &Path, step: TakenStep) {
        // First, because the step may start the same job's next try.
        let input = self.close_input(path);
        for queue in step.encoded.joined_queues() {
            self.batches.next.after.push(AfterCommit::Perform(Box::new(Action::LookAtQueue(queue.clone()))));
        }
        self.batches.writer.step(step.encoded);
        self.blocked.remove(path);
        self.was_last_step_slow = step.was_slow;
        self.batches.next.steps += 1;
        self.batches.next.observed.extend(step.observed);
        if step.ends_run {
            self.batches.next.ends_a_run = true;
            self.breakpoints.remove(path);
            self.lift_pauses(|paused| paused == path);
        }
        for effect in step.effects {
            match effect {
                StepEffect::Call(call) => self.add_call(call),
                StepEffect::Abort(job) => {
                    if let Some(call) = self.remove_call(path, job, None) {
                        self.outbox.push(Action::CancelCall(call.cancel));
                    }
                }
                StepEffect::Send(to, message) => self.enqueue_at(&to, message, step.at),
                StepEffect::ReleaseSlot(queue) => {
                    let release = Action::ReleaseSlot { queue, run: path.clone() };
                    self.batches.next.after.push(AfterCommit::Perform(Box::new(release)));
                }
            }
        }
        if let Some(run) = self.runs.get_mut(path) {
            run.is_new = false;
            run.is_going = step.outcome.is_none();
            if let Some(outcome) = step.outcome {
                let tell = |watcher| AfterCommit::Perform(Box::new(Action::TellOutcome(watcher, outcome.clone())));
                self.batches.next.after.extend(run.end_watchers.drain(..).map(tell));
            }
        }
        let is_event = matches!(&input, Some(Envelope { payload: Payload::Command(Command::Deliver { .. }), .. }));
        let answer = if is_event { Answer::Taken(step.number) } else { Answer::Applied };
        self.acknowledge(path, input, Ok(answer), Some(step.number));
    }

    /// Finishes the run's current input without a step. Does nothing if `record_step` already did.
    pub fn finish_input(&mut self, path: &Path, answer: Result<Answer, Error>) {
        let input = self.close_input(path);
        self.acknowledge(path, input, answer, None);
    }

    /// Removes the current input from the run's inbox, and gives it.
    fn close_input(&mut self, path: &Path) -> Option<Envelope> {
        let envelope = self.runs.get_mut(path)?.inbox.finish()?;
        match &envelope.payload {
            Payload::Message(number, message) => {
                self.batches.writer.dequeue(path, *number);
                // A result that a pause has held may follow the message that starts its call again.
                if let Message::Reply(reply) = message
                    && let Some(call) = self.remove_call(path, reply.job, Some(reply.turn))
                {
                    self.outbox.push(Action::CancelCall(call.cancel));
                }
            }
            Payload::CallResult(reply, usage) => {
                // A result that comes from outside may find the call's own task still waiting for one.
                if let Some(call) = self.remove_call(path, reply.job, Some(reply.turn))
                    && envelope.reply_to.is_some()
                {
                    self.outbox.push(Action::CancelCall(call.cancel));
                }
                self.batches.writer.add_usage(path, *usage);
            }
            Payload::NoRoom { job, turn, .. } => drop(self.remove_call(path, *job, Some(*turn))),
            Payload::Command(_) => {}
        }
        Some(envelope)
    }

    /// Answers once all that is written so far is durable. Even a refusal waits for the steps that caused it.
    ///
    /// A command that was taken gets its audit entry here, in the commit of its effect.
    fn acknowledge(&mut self, path: &Path, input: Option<Envelope>, answer: Result<Answer, Error>, step: Option<u64>) {
        if let (Some(Envelope { payload: Payload::Command(command), sender: Some(sender), arrived, .. }), Ok(answer)) =
            (&input, &answer)
            && let Some(draft) = sender.draft_for(command, *arrived)
        {
            self.batches.writer.audit(&AuditRecord { step, result: answer.result().into(), ..draft });
        }
        if let Some(reply_to) = input.and_then(|input| input.reply_to) {
            self.after_commit(AfterCommit::Answer(reply_to, answer));
        }
        if let Some(run) = self.runs.get_mut(path) {
            run.crashes.count = 0;
            run.last_batch = self.batches.latest();
        }
    }

    /// Says whether the run has taken an event with this dedup key in a commit that may not be durable yet.
    pub fn has_recent_key(&self, path: &Path, key: &str) -> bool {
        self.runs.get(path).is_some_and(|run| run.recent_keys.contains(key))
    }

    pub fn spend_dedup_key(&mut self, path: &Path, key: String) {
        self.batches.writer.spend_dedup_key(path, &key);
        if let Some(run) = self.runs.get_mut(path) {
            run.recent_keys.insert(key);
        }
    }
}
