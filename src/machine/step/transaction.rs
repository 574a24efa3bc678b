//! One step in the making: the snapshot, what has been done to it, and how to take that back.

use std::cell::OnceCell;
use std::collections::VecDeque;

use super::abstraction;
use super::env::Env;
use super::facts::Judging;
use super::machine::Machine;
use super::reply_positions;
use crate::machine::data::caller::sign;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::schema::{self, Schema};
use crate::machine::data::unknown;
use crate::machine::data::value::{MAX_DEPTH, Map, Str, Value};
use crate::machine::definition::action::{Ending, Guard, Site};
use crate::machine::definition::agent::{Agent, Invoke};
use crate::machine::definition::expression::{Expr, Fuel, Scope, unregistered};
use crate::machine::definition::reducer::Reducer;
use crate::machine::definition::source::has_undo;
use crate::machine::state::change::{Change, Inverse};
use crate::machine::state::diff;
use crate::machine::state::protocol::{Child, Effect, Message, Step, event, is_reserved, type_of};
use crate::machine::state::snapshot::{Counters, End, Id, Origin, Outcome, Owner, Snapshot, Timer};

/// `Err` fails the run, and discards the step's other changes.
pub type Fallible<T = ()> = Result<T, Failure>;

/// How many transitions one step may take before it counts as never settling.
const MAX_MICROSTEPS: u32 = 10_000;

/// A context of fewer bytes is checked whole.
const SMALL_CONTEXT: usize = 1024;

/// Most steps make no more changes than this.
const USUAL_CHANGES: usize = 8;

/// Something that the machine has yet to react to, within this step.
pub enum Pending {
    Raised(Value),
    /// The final result of an invocation or a spawn.
    Settled(Settled),
    /// A state has been entered by this event, and its invocations have yet to start.
    Entered(usize, Value),
    /// A compound or parallel state is complete.
    Done(usize, Value),
}

pub struct Settled {
    pub owner: Owner,
    pub name: Str,
    pub result: Result<Value, Failure>,
    /// The turns that a request added.
    pub messages: Option<Value>,
}

impl Settled {
    /// As `onDone` and `onError` see it.
    pub fn event(&self) -> Value {
        let event = match &self.result {
            Ok(output) => result_event(self.name.clone(), ("done", "output", output.clone())),
            Err(failure) => result_event(self.name.clone(), ("error", "error", failure.to_value())),
        };
        match &self.messages {
            Some(messages) => event.with("messages", messages.clone()),
            None => event,
        }
    }
}

/// The `type` of a result's event, and the key and the value of its payload.
pub type Payload = (&'static str, &'static str, Value);

pub fn result_event(from: Str, (kind, key, value): Payload) -> Value {
    Value::object([("type", Value::word(kind)), ("from", Value::Text(from)), (key, value)])
}

pub struct StepTransaction<'a> {
    pub env: &'a Env<'a>,
    pub agent: &'a Agent,
    pub machine: &'a dyn Machine,
    pub out: Step,
    pub queue: VecDeque<Pending>,
    /// Recorded once, when the step is over.
    pub counters: Counters,
    /// The job whose result this step takes.
    pub job: Option<Id>,
    /// The event or the result that this step takes.
    pub input: Option<Message>,
    /// Who sent the start or the event that the machine is reacting to.
    pub caller: Option<Value>,
    /// The text so far of the replies that the event may cut short, by the ids of their calls.
    pub drafts: Vec<(Str, Str)>,
    /// Whether a failure from here on would leave the input's effect in place.
    pub is_input_applied: bool,
    /// The first job that has failed for good in this step.
    pub job_failure: Option<(Id, Failure)>,
    /// How many children this step has started.
    pub children_started: u64,
    pub fuel: Fuel,
    pub judging: Judging,
    snapshot: &'a mut Snapshot,
    inverses: Vec<Inverse>,
    may_unwind: OnceCell<bool>,
    kept: Mark,
    microsteps: u32,
    context_changed: bool,
}

/// How far a step had come.
#[derive(Clone, Copy, Default)]
struct Mark {
    changes: usize,
    effects: usize,
    emitted: usize,
    entered: usize,
}

impl<'a> StepTransaction<'a> {
    pub fn new(env: &'a Env<'a>, machine: &'a dyn Machine, snapshot: &'a mut Snapshot) -> Self {
        Self {
            env,
            agent: env.agent(),
            machine,
            out: Step { changes: Vec::with_capacity(USUAL_CHANGES), ..Step::default() },
            queue: VecDeque::new(),
            counters: snapshot.counters,
            job: None,
            snapshot,
            input: None,
            caller: None,
            drafts: Vec::new(),
            is_input_applied: false,
            job_failure: None,
            children_started: 0,
            fuel: Fuel::default(),
            judging: Judging::default(),
            inverses: Vec::with_capacity(USUAL_CHANGES),
            may_unwind: OnceCell::new(),
            kept: Mark::default(),
            microsteps: 0,
            context_changed: false,
        }
    }

    pub fn run(&self) -> &Snapshot {
        self.snapshot
    }

    pub fn change(&mut self, change: Change) {
        self.inverses.push(self.snapshot.apply(change.clone()));
        self.out.changes.push(change);
    }

    /// Makes what has been done so far stay, even if the step goes on to fail the run.
    pub fn keep(&mut self) {
        self.is_input_applied = true;
        let Step { changes, effects, emitted, entered, .. } = &self.out;
        self.kept =
            Mark { changes: changes.len(), effects: effects.len(), emitted: emitted.len(), entered: entered.len() };
    }

    pub fn discard(&mut self) {
        for inverse in self.inverses.drain(self.kept.changes..).rev() {
            self.snapshot.revert(inverse);
        }
        self.out.changes.truncate(self.kept.changes);
        self.out.effects.truncate(self.kept.effects);
        self.out.emitted.truncate(self.kept.emitted);
        self.out.entered.truncate(self.kept.entered);
        self.out.notes.retain(|note| !matches!(type_of(note), "tool.started" | "model.started" | "approval.requested"));
        self.queue.clear();
        self.context_changed = false;
        // Cleaning up after the failure must not fail for the same want of fuel.
        self.fuel = Fuel::default();
    }

    pub fn finish(&mut self) -> Step {
        if self.counters != self.snapshot.counters {
            self.snapshot.counters = self.counters;
            self.out.changes.push(Change::Counters(self.counters));
        }
        std::mem::take(&mut self.out)
    }

    /// Moves a built-in agent, which has one state at a time.
    pub fn enter(&mut self, state: &str) {
        self.out.entered.push(state.into());
        self.change(Change::State(vec![state.into()]));
    }

    pub fn next_id(&mut self) -> Id {
        self.counters.id += 1;
        self.counters.id
    }

    /// An outside event or a timer starts the count of steps and model calls again.
    pub fn refresh_limits(&mut self) {
        (self.counters.steps, self.counters.model_calls) = (0, 0);
    }

    pub fn count_microstep(&mut self) -> Fallible {
        self.microsteps += 1;
        if self.microsteps > MAX_MICROSTEPS {
            let why = format!("one step took more than its limit of {MAX_MICROSTEPS} transitions without settling");
            return Err(Failure::new(code::LIMIT_EXCEEDED, why));
        }
        Ok(())
    }

    /// Tests whether the run or a descendant can ever have something to undo.
    pub fn may_unwind(&self) -> bool {
        *self.may_unwind.get_or_init(|| has_undo(self.env.definition, self.env.registry))
    }

    pub fn scope<'s>(&'s self, event: Option<&'s Value>) -> Scope<'s> {
        Scope {
            event,
            caller: self.caller.as_ref(),
            fuel: Some(&self.fuel),
            ..self.env.scope(&self.snapshot.context, &self.snapshot.origin.input, self.env.now)
        }
    }

    pub fn passes(&self, guard: Option<&Guard>, event: &Value) -> Fallible<bool> {
        let Some(guard) = guard else { return Ok(true) };
        let scope = self.scope(Some(event));
        match guard {
            Guard::Expr(expr) => expr.holds(&scope),
            Guard::Named { name, params, .. } => match self.env.script.and_then(|script| script.guards.get(name)) {
                Some(stand_in) => stand_in.holds(&scope),
                None if unknown::is_proving() => Ok(unknown::either_way()),
                None => {
                    let guard = self.env.registry.guards.get(name).ok_or_else(|| unregistered("guard", name))?;
                    guard(&scope, &optional(params.as_ref(), &scope)?)
                }
            },
        }
    }

    pub fn assign(&mut self, field: Str, value: Option<Value>) -> Fallible {
        if unknown::is_text_unknown(&field) {
            let fields: Vec<_> = self.snapshot.context.as_map().into_iter().flat_map(Map::keys).cloned().collect();
            for field in fields.into_iter().chain([field]) {
                self.change(Change::Set(field, unknown::any()));
            }
            return Ok(());
        }
        let current = self.snapshot.context.get(&field);
        match (value, current) {
            (Some(value), _) => self.write(&field, diff::replacement(&field, current, value)),
            (None, Some(_)) => self.write(&field, vec![Change::Unset(field.clone())]),
            (None, None) => Ok(()),
        }
    }

    pub fn patch(&mut self, field: Str, update: Value) -> Fallible {
        let reducer = self.agent.reducers.get(&field).unwrap_or(&Reducer::Last);
        if unknown::is_text_unknown(&field) {
            return self.assign(field, None);
        }
        if unknown::is_proving()
            && let Some(value) = abstraction::reduced(reducer, &self.snapshot.context, &field, &update)
        {
            return self.assign(field, Some(value));
        }
        let changes = reducer.reduce(&self.env.registry.reducers, &field, self.snapshot.context.get(&field), update)?;
        self.write(&field, changes)
    }

    fn write(&mut self, field: &str, changes: Vec<Change>) -> Fallible {
        const BYTES_FOR_ONE_FUEL: usize = 64;
        for change in changes {
            let (depth, written) = match &change {
                Change::Set(_, value) => (0, value.clone()),
                Change::Append(_, items) => (0, items.clone().into()),
                Change::Merge(_, entries) => (0, entries.clone().into()),
                Change::SetAt(keys, value) => (keys.len() - 1, value.clone()),
                Change::AppendAt(keys, items) => (keys.len() - 1, items.clone().into()),
                _ => (0, Value::Null),
            };
            let is_too_deep = depth > 0 && written.is_deeper_than(MAX_DEPTH.saturating_sub(depth));
            let too_deep = || is_too_deep.then(|| format!("nests deeper than the limit of {MAX_DEPTH} levels"));
            if let Some(why) = written.excess().or_else(too_deep) {
                return Err(Failure::new(code::TOO_LARGE, format_args!("the value written to `{field}` {why}")));
            }
            let spent = self.fuel.spend((written.weight() / BYTES_FOR_ONE_FUEL) as u64);
            spent.map_err(|why| Failure::new(code::LIMIT_EXCEEDED, why))?;
            self.context_changed = true;
            self.change(change);
        }
        Ok(())
    }

    pub fn begin_context(&mut self, context: Value) -> Fallible {
        let context =
            if unknown::is(&context) || unknown::is_open(&context) { unknown::opened(unknown::any()) } else { context };
        if context.is_deeper_than(MAX_DEPTH + 1) {
            let why = format!("the first context nests deeper than the limit of {MAX_DEPTH} levels");
            return Err(Failure::new(code::TOO_LARGE, why));
        }
        for (field, value) in context.as_map().into_iter().flatten() {
            self.change(Change::Set(field.clone(), value.clone()));
        }
        self.context_changed = true;
        self.check_context()
    }

    pub fn check_context(&mut self) -> Fallible {
        abstraction::may_fail()?;
        if !std::mem::take(&mut self.context_changed) {
            return Ok(());
        }
        let (Some(schema), context) = (&self.agent.schemas.context, &self.snapshot.context) else { return Ok(()) };
        let needs_whole = |change: &Change| matches!(change, Change::Begin(..) | Change::Restore(_) | Change::Unset(_));
        let checked = if context.is_lighter_than(SMALL_CONTEXT) || self.out.changes.iter().any(needs_whole) {
            schema.check(context)
        } else {
            // A chat writes its history unchecked, so that may have changed in any step.
            let histories = self.agent.requests.values().filter_map(|request| Some(&request.chat.as_ref()?.history));
            schema.check_changed(context, self.out.changes.iter().filter_map(Change::field).chain(histories))
        };
        checked.map_err(|why| Failure::new(code::INVALID_CONTEXT, format_args!("the context breaks its schema: {why}")))
    }

    pub fn emit(&mut self, event: Value) -> Fallible {
        let routes = self.snapshot.origin.parent.iter().flat_map(|parent| &parent.routes);
        if has_unknown_type(&event) && routes.clone().next().is_none() {
            return Ok(());
        }
        check_made_event(&self.agent.schemas.emitted, &event)?;
        if routes.into_iter().any(|route| &**route == "*" || &**route == type_of(&event)) {
            self.tell_parent(|child| Message::Emitted(child, event.clone()));
        }
        self.out.emitted.push(event);
        Ok(())
    }

    pub fn tell_parent(&mut self, message: impl FnOnce(Child) -> Message) -> bool {
        let Some((parent, to)) = self.snapshot.origin.parent.as_ref().zip(self.env.path.parent()) else { return false };
        let (undo, scripted) = (self.snapshot.undo_state(), reply_positions::to_share(self));
        let child = Child { job: parent.job, path: self.env.path.clone(), undo, scripted };
        self.out.effects.push(Effect::Send(to, message(child)));
        true
    }

    pub fn warn(&mut self, message: String) {
        self.out.notes.push(event("warning").with("message", message));
    }

    pub fn log(&mut self, message: Str) {
        self.out.notes.push(event("log").with("message", message));
    }

    pub fn set_timer(&mut self, delay: Millis, timer: Timer) -> (Millis, Id) {
        let key = (self.env.now + delay.max(0), self.next_id());
        self.change(Change::Timer(key.0, key.1, Some(timer)));
        key
    }

    /// Sets the timers of a state's or a node's `after`.
    pub fn set_deadlines<'e>(
        &mut self,
        state: &Str,
        delays: impl Iterator<Item = &'e Expr>,
        event: &Value,
    ) -> Fallible {
        for (position, delay) in delays.enumerate() {
            let delay = delay.duration(&self.scope(Some(event)))?;
            self.set_timer(delay, Timer::After(state.clone(), position, delay > 0));
        }
        Ok(())
    }

    pub fn withdraw_timers(&mut self, tag: &Str) {
        if self.snapshot.timer_tags.is_empty() {
            return;
        }
        let tagged =
            self.snapshot.timer_tags.range((tag.clone(), Millis::MIN, 0)..=(tag.clone(), Millis::MAX, Id::MAX));
        for (due, id) in tagged.map(|&(_, due, id)| (due, id)).collect::<Vec<_>>() {
            self.change(Change::Timer(due, id, None));
        }
    }

    /// Ends the run as a final state or node says. `fallback` is the output if it names none.
    pub fn reach(&mut self, ending: &Ending, event: &Value, fallback: Value) -> Fallible {
        self.check_context()?;
        let scope = self.scope(Some(event));
        let outcome = match (&ending.error, &ending.output) {
            (Some(error), _) => Outcome::Failed(Failure::from_value(&bounded("the error", error.value(&scope)?)?)),
            (None, output) => {
                let output = output.as_ref().map_or(Ok(fallback), |output| output.value(&scope))?;
                let output = bounded("the output", output)?;
                schema::check(self.agent.schemas.output.as_ref(), &output).map_err(|why| {
                    Failure::new(code::INVALID_OUTPUT, format_args!("the output breaks its schema: {why}"))
                })?;
                Outcome::Done(output)
            }
        };
        self.end(outcome, true);
        Ok(())
    }

    /// Stops the machine. What follows from that, for its work and its parent, comes once the interpreter has returned.
    pub fn end(&mut self, outcome: Outcome, reached: bool) {
        let end = End { outcome, job: self.job, reached, cancel_from: None, forced: false };
        self.change(Change::End(Some(Box::new(end))));
        self.queue.clear();
    }

    pub fn offer_or_defer(&mut self, event: &Value) -> Fallible<bool> {
        let machine = self.machine;
        if machine.offer(self, event)? {
            return Ok(true);
        }
        let deferred = machine.defers(self.run(), type_of(event));
        if deferred {
            self.change(Change::Defer(self.run().deferred.len(), sign(event, self.caller.as_ref())));
        }
        Ok(deferred)
    }

    pub fn begin(&mut self, origin: Origin) -> Fallible {
        self.out.input = event("start").with("input", origin.input.clone());
        let positions = origin.parent.as_ref().map(|parent| parent.scripted.clone()).unwrap_or_default();
        self.change(Change::Begin(origin, Map::default().into()));
        reply_positions::catch_up(self, &positions);
        self.keep();
        self.begin_context(self.agent.context.value(&self.scope(None))?)?;
        self.machine.start(self)
    }

    pub fn name_of(&self, site: Site, scope: &Scope<'_>) -> Fallible<Str> {
        let invoke = &self.agent.invokes[site];
        invoke.id.as_ref().map_or(Ok(invoke.src.clone()), |id| Ok(unknown::name(id.value(scope)?)))
    }

    pub fn timeout_of(&self, site: Site, scope: &Scope<'_>) -> Fallible<Option<Millis>> {
        self.agent.invokes[site].timeout.as_ref().map(|timeout| timeout.duration(scope)).transpose()
    }

    pub fn site_of(&self, owner: &Owner) -> Option<Site> {
        match owner {
            Owner::Item(id, _) => self.agent.site_of(&self.run().invocations.get(id)?.owner),
            _ => self.agent.site_of(owner),
        }
    }

    /// Finds the invocation that a job does. For the job of an undo, that is the `undo` itself.
    pub fn invoke_of(&self, owner: &Owner) -> Option<&'a Invoke> {
        if let Owner::Undo(id) = owner {
            let undo = self.run().undos.get(id)?;
            return self.invoke_of(undo.site.as_ref()?)?.undo.as_deref().filter(|invoke| invoke.src == undo.src);
        }
        self.agent.invokes.get(self.site_of(owner)?)
    }
}

pub fn optional(expr: Option<&Expr>, scope: &Scope<'_>) -> Fallible<Value> {
    expr.map_or(Ok(Value::Null), |expr| expr.value(scope))
}

pub fn bounded(what: &str, value: Value) -> Fallible<Value> {
    match value.excess() {
        None => Ok(value),
        Some(why) => Err(Failure::new(code::TOO_LARGE, format_args!("{what} {why}"))),
    }
}

/// A list's items, nothing for null, and any other value alone.
pub fn each(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::List(items) => std::sync::Arc::unwrap_or_clone(items),
        other => vec![other],
    }
}

/// Says why `event` is no event, or breaks its schema.
pub fn check_event(schemas: &Map<Schema>, event: &Value) -> Result<(), String> {
    let kind = type_of(event);
    if kind.is_empty() {
        return Err("an event must be an object with a `type` that is text".to_owned());
    }
    let Some(schema) = schemas.get(kind) else { return Ok(()) };
    schema.check(&event.without("type")).map_err(|why| format!("the event `{kind}` breaks its schema: {why}"))
}

fn has_unknown_type(event: &Value) -> bool {
    unknown::is(event) || unknown::is(event.field("type")) || (unknown::is_open(event) && event.get("type").is_none())
}

pub fn check_made_event(schemas: &Map<Schema>, event: &Value) -> Fallible {
    if has_unknown_type(event) {
        unknown::doubt("an event is raised, sent or routed whose `type` is unknown; write the type out");
    }
    bounded("an event", event.clone())?;
    if is_reserved(type_of(event)) {
        return Err(Failure::new(code::INVALID_EVENT, format_args!("the type `{}` is reserved", type_of(event))));
    }
    check_event(schemas, event).map_err(|why| Failure::new(code::INVALID_EVENT, why))
}
