//! All that can happen next to a tree in a proof.

use std::sync::Arc;

use super::relevance::Relevance;
use super::tree::Tree;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::schema::Schema;
use crate::machine::data::unknown::domain::{self, Range};
use crate::machine::data::unknown::{self, ANY, ANY_DELAY};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::acceptable::has_handler;
use crate::machine::definition::source::{DECIDE, Source};
use crate::machine::state::change::Change;
use crate::machine::state::chat::OpenCall;
use crate::machine::state::path::Path;
use crate::machine::state::prompt::{Answer, AnswerCall, Fault, Prompt, ToolKind};
use crate::machine::state::protocol::{BuiltIn, CallResult, Child, Input, Message, Reply, Start, event, type_of};
use crate::machine::state::queue::ChildActivity;
use crate::machine::state::snapshot::{Id, Job, Origin, Outcome, Owner, Phase, Snapshot, Timer};
use crate::machine::step::jobs::approval::{APPROVE, REJECT};
use crate::machine::step::jobs::call::{Call, Target};
use crate::machine::step::{self, abstraction};
use crate::verify::world::Run;

pub struct Move {
    run: Path,
    /// The agent, the call or the child that it concerns, for people.
    subject: Str,
    kind: Kind,
}

enum Kind {
    Start,
    Continue,
    TakeMessage,
    EndCall(Id),
    Event(Str),
    Timer(Millis, Id),
    Cancel,
    /// A chat asks its model while a call is still open, for a message or for the result of another call.
    WakeChat(Id),
    /// From an agent that a chat's model has called, in any of the calls that are not followed.
    ToolEvent(Str),
    /// Of a child that is not run.
    EndChild(Child),
    /// From a child that is not run, or from another item of its `forEach`. The flag tells emitted from sent.
    ChildEvent(Child, Str, bool),
    /// Another item of this child's `forEach` fails, which stops this one.
    OtherItemFails(Child),
    /// An item waits, and another starts in its slot.
    ItemIdles(Child),
}

pub fn possible(tree: &Tree, relevance: &Relevance<'_>) -> Vec<Move> {
    let mut moves = Vec::new();
    for (path, run) in &tree.runs {
        let (agent, snapshot) = (run.agent(), &run.snapshot);
        let mut add = |subject: &Str, kind| moves.push(Move { run: path.clone(), subject: subject.clone(), kind });
        let (has_begun, has_more) = (!snapshot.context.is_null(), step::has_more(agent, snapshot));
        if has_more {
            add(&agent.name, Kind::Continue);
        } else if tree.inboxes.contains_key(path) {
            add(&agent.name, Kind::TakeMessage);
        } else if !has_begun {
            add(&agent.name, Kind::Start);
        }
        if !has_begun || snapshot.end.is_some() {
            continue;
        }
        if !has_more {
            // A call that an unwinding has just stopped may have finished all the same.
            let is_late = |job: &Job| job.progress.phase == Phase::New && snapshot.is_unwinding();
            for (&id, job) in snapshot.jobs.iter().filter(|(_, job)| job.progress.phase == Phase::Call || is_late(job))
            {
                add(&job.name, Kind::EndCall(id));
            }
            for (&id, job) in
                snapshot.jobs.iter().filter(|(_, job)| job.progress.chat.as_ref().is_some_and(|chat| chat.is_idle))
            {
                add(&job.name, Kind::WakeChat(id));
            }
            for tool in chat_tools(run) {
                for kind in relevance.sent_by(tool, &run.definition) {
                    add(tool, Kind::ToolEvent(kind.clone()));
                }
            }
            for kind in events(run, relevance) {
                add(&agent.name, Kind::Event(kind));
            }
            for (due, id) in timers(snapshot) {
                add(&agent.name, Kind::Timer(due, id));
            }
            for (name, kind) in of_children(tree, run, relevance) {
                add(&name, kind);
            }
        }
        if !snapshot.is_unwinding() {
            add(&agent.name, Kind::Cancel);
        }
    }
    moves
}

/// Lists the tools of the chats that are at work. Their calls are the run's own children, unlike those of a tool loop.
fn chat_tools(run: &Run) -> impl Iterator<Item = &Str> {
    let chats = run.snapshot.jobs.values().filter(|job| job.progress.chat.is_some());
    chats.filter_map(|job| run.definition.agent.requests.get(&job.src)).flat_map(|request| &request.tools)
}

/// An event that would be deferred is left out, since it does nothing that it could not do by coming later.
fn events(run: &Run, relevance: &Relevance<'_>) -> Vec<Str> {
    let (agent, snapshot) = (run.agent(), &run.snapshot);
    match run.built_in {
        _ if snapshot.is_unwinding() => Vec::new(),
        Some(_) => step::accepts(agent, snapshot).into_iter().map(|event| event.kind).collect(),
        None => {
            let types = relevance.agents[&agent.name].event_types.iter();
            types.filter(|kind| has_handler(agent, snapshot, kind)).cloned().collect()
        }
    }
}

/// Lists the timers that can be a run's next. The clock stands at 0, so each is kept under its delay.
fn timers(run: &Snapshot) -> Vec<(Millis, Id)> {
    // A child's timeout stands still while the child waits in a queue, and a provider may ask for a longer wait.
    let known =
        || run.timers.iter().filter(|((delay, _), timer)| *delay != ANY_DELAY && !matches!(timer, Timer::Job(_)));
    let is_later = |&(delay, id): &(Millis, Id), timer: &Timer| {
        known().take_while(|(key, _)| **key < (delay, id)).any(|((_, other_id), other)| {
            *other_id < id || matches!((timer, other), (Timer::After(one, ..), Timer::After(same, ..)) if one == same)
        })
    };
    run.timers.iter().filter(|(key, timer)| key.0 == ANY_DELAY || !is_later(key, timer)).map(|(key, _)| *key).collect()
}

fn of_children(tree: &Tree, run: &Run, relevance: &Relevance<'_>) -> Vec<(Str, Kind)> {
    let (agent, snapshot, mut found) = (run.agent(), &run.snapshot, Vec::new());
    for (path, work) in &snapshot.stopping {
        let child = tree.stubs.get(path).map(|&job| Child {
            job,
            path: path.clone(),
            undo: None,
            scripted: Default::default(),
        });
        found.extend(child.map(|child| (work.name.clone(), Kind::EndChild(child))));
    }
    for (&id, job) in &snapshot.jobs {
        let Phase::Child(ordinal) = job.progress.phase else { continue };
        let child = Child { job: id, path: run.path.child(ordinal), undo: None, scripted: Default::default() };
        let invocation = if let Owner::Item(id, _) = &job.owner { snapshot.invocations.get(id) } else { None };
        let (is_stub, is_one_of_many) =
            (tree.stubs.contains_key(&child.path), invocation.is_some_and(abstraction::is_open_ended));
        if !is_stub && !is_one_of_many {
            continue;
        }
        let ending = if is_stub { Kind::EndChild(child.clone()) } else { Kind::OtherItemFails(child.clone()) };
        let invoke = agent.site_of(invocation.map_or(&job.owner, |each| &each.owner)).map(|site| &agent.invokes[site]);
        // Where failures are settled, one stops no other item.
        let stops_nothing = !is_stub && invoke.is_some_and(|invoke| invoke.settle);
        let mut kinds = Vec::from_iter((!stops_nothing).then_some(ending));
        for routed in invoke.into_iter().flat_map(|invoke| invoke.route.keys()) {
            let all = || relevance.agents.values().flat_map(|facts| &facts.event_types).cloned().collect();
            let types: Vec<Str> = if routed == "*" { all() } else { vec![routed.clone()] };
            kinds.extend(types.into_iter().map(|kind| Kind::ChildEvent(child.clone(), kind, true)));
        }
        if run.built_in.is_none() {
            let types = relevance.sent_by(&job.src, &run.definition).iter();
            kinds.extend(types.map(|kind| Kind::ChildEvent(child.clone(), kind.clone(), false)));
        }
        if is_one_of_many
            && kinds.iter().any(|kind| matches!(kind, Kind::ChildEvent(..)))
            && invoke.is_some_and(|invoke| invoke.retry.is_some())
        {
            unknown::doubt(
                "any number of children may send events while one waits for its retry; retry inside the child",
            );
        }
        kinds.extend(invoke.is_some_and(|invoke| invoke.releases_slots).then_some(Kind::ItemIdles(child)));
        found.extend(kinds.into_iter().map(|kind| (job.name.clone(), kind)));
    }
    found
}

fn json_of(schema: Option<&Schema>) -> Value {
    schema.map(|schema| schema.json().clone()).unwrap_or_default()
}

/// Makes an input, for which null is as good as an empty object.
fn any_input(schema: Option<&Schema>) -> Value {
    let json = json_of(schema);
    let null = (!json.field("required").is_true()).then_some(Range::Exactly(Value::Null));
    unknown::among(unknown::distinct(domain::of_schema(&json).into_iter().chain(null)))
}

fn any_payload(schema: Option<&Schema>) -> Value {
    let json = Some(json_of(schema)).filter(|json| json.get("$ref").is_none()).unwrap_or_default();
    unknown::opened(unknown::among(vec![Range::Object(json)]))
}

fn any_failure(relevance: &Relevance<'_>) -> Failure {
    unknown::failure(ANY, relevance.has_retries && unknown::either_way())
}

impl Move {
    /// Says whether the move meets the goal. `None` if it turns out to be impossible.
    pub fn make(&self, tree: &mut Tree, relevance: &Relevance<'_>) -> Option<bool> {
        let (path, run) = (&self.run, tree.runs[&self.run].clone());
        let (agent, snapshot) = (run.agent(), &run.snapshot);
        let message = match &self.kind {
            Kind::Start => {
                let origin = Origin { input: any_input(agent.schemas.input.as_ref()), parent: None };
                Message::Start(Box::new(Start { agent: run.definition.reference(), name: None, origin }))
            }
            Kind::Continue => return self.step(tree, relevance, Input::Continue),
            Kind::TakeMessage => match tree.inboxes.get_mut(path)?.pop_front()? {
                Message::Ended(child, Outcome::Failed(failure)) if unknown::is_open(&failure.to_value()) => {
                    Message::Ended(child, Outcome::Failed(any_failure(relevance)))
                }
                other => other,
            },
            Kind::EndCall(job) => {
                let (turn, result) = (snapshot.jobs[job].progress.turn, any_result(&run, *job, relevance)?);
                Message::Reply(Box::new(Reply { job: *job, turn, result }))
            }
            Kind::Event(kind) => {
                let is_met = tree.step(relevance, path, Input::Event(any_event(&run, kind, relevance)))?;
                let is_deferred = tree.runs[path].snapshot.deferred.len() > snapshot.deferred.len();
                return (!is_deferred).then_some(is_met);
            }
            Kind::Timer(delay, id) => {
                let timer = snapshot.timers[&(*delay, *id)].clone();
                if let Timer::Send { event, .. } = &timer {
                    may_drop(&run, event);
                }
                let overdue = &mut Arc::make_mut(tree.runs.get_mut(path)?).snapshot;
                overdue.apply(Change::Timer(*delay, *id, None));
                overdue.apply(Change::Timer(-1, *id, Some(timer)));
                return self.step(tree, relevance, Input::Timer);
            }
            Kind::Cancel => Message::Cancel,
            Kind::WakeChat(job) => {
                let waking = &mut Arc::make_mut(tree.runs.get_mut(path)?).snapshot;
                let calls = &mut waking.jobs.get_mut(job)?.progress.chat.as_mut()?.calls;
                for call in calls.iter_mut() {
                    call.is_detached = true;
                }
                // No job has the id 0, so this call has ended.
                calls.push(OpenCall { job: 0, ..calls.first()?.clone() });
                return self.step(tree, relevance, Input::Continue);
            }
            Kind::ToolEvent(kind) => {
                Message::Event(any_payload(None).with("type", kind.clone()).with("from", unknown::any()))
            }
            Kind::EndChild(child) => {
                tree.stubs.remove(&child.path);
                let src = snapshot.jobs.get(&child.job).map(|job| &job.src);
                let schema = match src.and_then(|src| Source::find(src, &run.definition, &relevance.setting.registry)) {
                    Some(Source::Agent(_, callee)) => json_of(callee.schemas.output.as_ref()),
                    _ => Value::Null,
                };
                let fails = unknown::either_way();
                let outcome = if fails {
                    Outcome::Failed(any_failure(relevance))
                } else {
                    Outcome::Done(unknown::fitting(&schema))
                };
                Message::Ended(child.clone(), outcome)
            }
            Kind::ChildEvent(child, kind, is_emitted) => {
                let event = any_payload(None).with("type", kind.clone());
                if *is_emitted { Message::Emitted(child.clone(), event) } else { Message::Sent(child.clone(), event) }
            }
            Kind::ItemIdles(child) => {
                // Its own course is followed where no other item starts.
                tree.runs.retain(|path, _| !path.is_within(&child.path));
                Message::Activity(child.clone(), ChildActivity::Idle)
            }
            Kind::OtherItemFails(child) => {
                tree.send(relevance, &run, child.path.clone(), Message::Cancel);
                Message::Ended(child.clone(), Outcome::Failed(unknown::failure(ANY, true)))
            }
        };
        if let Message::Event(event) | Message::Sent(_, event) | Message::Emitted(_, event) = &message {
            may_drop(&run, event);
        }
        self.step(tree, relevance, Input::Message(message))
    }

    /// An input that comes too late is dropped, and that is a move too.
    fn step(&self, tree: &mut Tree, relevance: &Relevance<'_>, input: Input) -> Option<bool> {
        let is_met = tree.step(relevance, &self.run, input).unwrap_or(false);
        if !tree.runs[&self.run].snapshot.deferred.is_empty() {
            unknown::doubt("an event from within the tree can be deferred; take it in every state instead");
        }
        Some(is_met)
    }

    /// Says what happens, unless it is only the tree going about its work.
    pub fn describe(&self) -> Option<String> {
        let subject = self.subject.replace(ANY, "any");
        Some(match &self.kind {
            Kind::Continue | Kind::TakeMessage | Kind::WakeChat(_) => return None,
            Kind::Start => "the run starts".to_owned(),
            Kind::EndCall(_) | Kind::EndChild(_) => format!("`{subject}` succeeds or fails"),
            Kind::Event(kind) => format!("`{subject}` is sent `{}`", kind.replace(ANY, "*")),
            Kind::Timer(..) => format!("a timer of `{subject}` fires"),
            Kind::Cancel => format!("`{subject}` is cancelled"),
            Kind::ChildEvent(_, kind, _) | Kind::ToolEvent(kind) => {
                format!("`{subject}` sends `{}`", kind.replace(ANY, "*"))
            }
            Kind::ItemIdles(_) => format!("`{subject}` gives its slot back"),
            Kind::OtherItemFails(_) => format!("`{subject}` fails"),
        })
    }
}

/// An event from within the tree is dropped if it breaks the receiver's schema.
fn may_drop(receiver: &Run, event: &Value) {
    if unknown::is_within(event)
        && receiver.agent().schemas.events.contains_key(type_of(event))
        && unknown::either_way()
    {
        unknown::break_schemas();
    }
}

fn any_event(run: &Run, kind: &Str, relevance: &Relevance<'_>) -> Value {
    match (run.built_in, kind.as_str()) {
        (Some(BuiltIn::Approval), REJECT) => event(REJECT).with("reason", unknown::any()),
        (Some(BuiltIn::Approval), APPROVE) if unknown::either_way() => event(APPROVE)
            .with("input", any_arguments(run, &run.snapshot.origin.input.field("tool").to_text(), relevance)),
        _ => any_payload(run.agent().schemas.events.get(kind)).with("type", kind.clone()),
    }
}

fn any_arguments(run: &Run, tool: &str, relevance: &Relevance<'_>) -> Value {
    let source = Source::find(tool, &run.definition, &relevance.setting.registry);
    any_input(source.and_then(|source| source.signature().input).as_ref())
}

fn any_result(run: &Run, id: Id, relevance: &Relevance<'_>) -> Option<CallResult> {
    let (job, env) = (&run.snapshot.jobs[&id], relevance.setting.env(run, 0));
    let source = env.source(&job.src);
    let output = || unknown::fitting(&json_of(source.and_then(|source| source.signature().output).as_ref()));
    let call = match Call::of(&env, &run.snapshot, id) {
        None => return Some(CallResult::Output(output())),
        Some(Err(failure)) => return Some(failure.into()),
        Some(Ok(call)) => call,
    };
    Some(match &call.target {
        Target::Echo => CallResult::Output(call.input),
        _ if unknown::either_way() => CallResult::Fault(any_fault(run, &call, relevance)),
        Target::Model(prompt) => {
            let answer = Answer { text: ANY.into(), output: output(), ..Answer::default() };
            let calls = any_call(run, job, prompt, relevance)?;
            CallResult::Answer(Answer { calls, ..answer })
        }
        _ => CallResult::Output(output()),
    })
}

fn any_fault(run: &Run, call: &Call, relevance: &Relevance<'_>) -> Fault {
    match call.target {
        // It stands for every way in which a model is asked again: a provider's fault, a fallback and a repair.
        Target::Model(_)
            if relevance.agents[&run.definition.agent.name].seen_calls.contains(&call.src) && unknown::either_way() =>
        {
            Fault { failure: unknown::failure(ANY, false), retry_after: Some(0) }
        }
        // The one failure after which such a call is tried again.
        _ if call.at_most_once && unknown::either_way() => unknown::failure(code::TOOL_FAILED, false).into(),
        _ => any_failure(relevance).into(),
    }
}

/// Gives what a model may call in one turn: nothing, an event, or a tool that the goal can see.
///
/// A model's calls do not affect each other, so it is enough to follow each alone.
fn any_call(run: &Run, job: &Job, prompt: &Prompt, relevance: &Relevance<'_>) -> Option<Vec<AnswerCall>> {
    let (may_answer, follows_one) =
        (job.src != DECIDE, job.progress.chat.as_ref().is_some_and(|chat| !chat.calls.is_empty()));
    let effects = &relevance.agents[&run.definition.agent.name].calls;
    let tells_of_turns =
        run.built_in.is_some() && run.snapshot.origin.parent.as_ref().is_some_and(|parent| !parent.routes.is_empty());
    let mut offers = Vec::new();
    for offer in &prompt.offers {
        if offer.kind == ToolKind::Event {
            offers.push((offer.name.clone(), true));
        } else if !follows_one && (tells_of_turns || effects.get(&offer.name).is_none_or(|effects| effects.may_meet)) {
            offers.extend(relevance.names_for(&run.definition, &offer.name).into_iter().map(|name| (name, false)));
        }
    }
    let Some((name, is_event)) = offers.get(unknown::choose(offers.len() + usize::from(may_answer))) else {
        return may_answer.then(Vec::new);
    };
    let input = match is_event {
        true => any_payload(run.definition.agent.schemas.events.get(name)),
        false => any_arguments(run, name, relevance),
    };
    Some(vec![AnswerCall { id: "call".into(), name: name.clone(), input, options: Value::Null }])
}
