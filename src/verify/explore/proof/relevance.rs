//! What can affect one check: which calls, which children, and which data.

use std::collections::{BTreeSet, HashMap};

use super::Detail;
use crate::lint::{self, named_sources};
use crate::machine::data::unknown::{self, ANY, Symbols};
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::action::Action;
use crate::machine::definition::agent::{Agent, Body, Invoke};
use crate::machine::definition::chart::{Chart, Transition};
use crate::machine::definition::check::{Check, Test, callees, calls_of, counts, family, public_name};
use crate::machine::definition::expression::Scope;
use crate::machine::definition::program::Binding;
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::{Source, has_undo};
use crate::machine::step::abstraction::event_types;
use crate::machine::step::action::SELF;
use crate::verify::explore::influence::Influence;
use crate::verify::world::Setting;

/// What the goal can see of some work and of all that it starts.
#[derive(Clone, Default)]
pub struct Effects {
    /// Whether one of its calls or states may meet the goal.
    pub may_meet: bool,
    /// The names under `done` that it may add to.
    pub counted: BTreeSet<Str>,
    pub has_undo: bool,
}

impl Effects {
    pub fn are_none(&self) -> bool {
        !self.may_meet && self.counted.is_empty() && !self.has_undo
    }

    fn add(&mut self, other: &Self) {
        self.may_meet |= other.may_meet;
        self.counted.extend(other.counted.iter().cloned());
        self.has_undo |= other.has_undo;
    }
}

pub struct AgentFacts {
    /// Of its runs, apart from their own start and end.
    pub effects: Effects,
    /// Of a call that it makes, by `src`.
    pub calls: HashMap<Str, Effects>,
    /// The names that it calls, and whose own start may meet the goal.
    pub seen_calls: BTreeSet<Str>,
    pub event_types: Vec<Str>,
    /// The types of the events that it may send to its parent. `None` if they are not all written out.
    sent_to_parent: Option<Vec<Str>>,
}

pub struct Relevance<'a> {
    pub setting: &'a Setting,
    pub check: &'a Check,
    pub influence: Influence,
    pub detail: Detail,
    /// Counts above this one are not told apart.
    pub greatest_count: u64,
    /// Whether anything is ever tried again, so that it matters if a failure is permanent.
    pub has_retries: bool,
    /// The root first.
    pub agents: Map<AgentFacts>,
}

impl<'a> Relevance<'a> {
    /// The error says what in the agents a proof cannot cover.
    pub fn new(setting: &'a Setting, check: &'a Check, influence: Influence, detail: Detail) -> Result<Self, String> {
        let numbers =
            check.goal.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok());
        let greatest_count = numbers.filter(|&number| number <= 20).fold(0, u64::max) + 1;
        let mut relevance =
            Self { setting, check, influence, detail, greatest_count, has_retries: false, agents: Map::default() };
        for definition in family(&setting.root, &setting.registry) {
            check_covered(&definition.agent)?;
            check_chat_receivers(&definition, setting)?;
            if definition.agent.invokes.iter().any(|invoke| invoke.releases_slots) {
                relevance.detail.longest_list = 0;
            }
            relevance.has_retries |= relevance.retries_in(&definition);
            let facts = relevance.facts_of(&definition);
            if relevance.agents.insert(definition.agent.name.clone(), facts).is_some() {
                return Err(format!("two agents of the tree are called `{}`; rename one", definition.agent.name));
            }
        }
        Ok(relevance)
    }

    fn retries_in(&self, definition: &Definition) -> bool {
        let mut invokes = lint::invokes(&definition.agent);
        let tools = definition.program.tools.values().chain(self.setting.registry.tools.values());
        let mut tools = tools.flat_map(|tool| [tool].into_iter().chain(tool.members.values()));
        invokes.any(|invoke| invoke.retry.is_some()) || tools.any(|tool| tool.retry.is_some())
    }

    fn facts_of(&self, definition: &Definition) -> AgentFacts {
        let agent = &definition.agent;
        let of_call = |src: &Str| {
            let mut effects = Effects::default();
            for src in calls_of(agent, src) {
                effects.add(&self.of_one_call(definition, src));
                if let Some(Source::Agent(program, agent)) = Source::find(src, definition, &self.setting.registry) {
                    effects.add(&self.of_agent(&Definition { program: program.clone(), agent: agent.clone() }));
                }
            }
            effects
        };
        AgentFacts {
            effects: self.of_agent(definition),
            calls: callees(agent).iter().map(|callee| (callee.src.clone(), of_call(callee.src))).collect(),
            seen_calls: callees(agent)
                .iter()
                .map(|callee| callee.src)
                .filter(|src| self.may_meet(src))
                .cloned()
                .collect(),
            event_types: event_types(agent),
            sent_to_parent: sent_to_parent(agent),
        }
    }

    fn of_agent(&self, definition: &Definition) -> Effects {
        let mut effects = Effects { has_undo: has_undo(definition, &self.setting.registry), ..Effects::default() };
        for member in family(definition, &self.setting.registry) {
            effects.may_meet |= matches!(&self.check.test, Test::Enters(name, _) if *name == member.agent.name);
            for callee in callees(&member.agent) {
                effects.add(&self.of_one_call(&member, callee.src));
            }
        }
        effects
    }

    fn of_one_call(&self, definition: &Definition, src: &Str) -> Effects {
        let ids =
            callees(&definition.agent).into_iter().filter(|callee| callee.src == src).filter_map(|callee| callee.id);
        let names: Vec<Str> = ids.chain([public_name(src).into()]).collect();
        let is_counted = |counted: &&Str| {
            names.iter().any(|name| counts(counted, name) || counts(name, counted))
                || lint::invokes(&definition.agent).any(|invoke| invoke.src == *src && may_be_named(invoke, counted))
        };
        Effects {
            may_meet: self.names_for(definition, src).iter().any(|name| self.may_meet(name)),
            counted: self.check.counted.iter().filter(is_counted).cloned().collect(),
            has_undo: false,
        }
    }

    /// Lists the types of the events that a call of `src` may send to the run that makes it.
    pub fn sent_by(&self, src: &str, caller: &Definition) -> &[Str] {
        let Some(Source::Agent(_, callee)) = Source::find(src, caller, &self.setting.registry) else { return &[] };
        self.agents[&callee.name].sent_to_parent.as_ref().unwrap_or(&self.agents[&caller.agent.name].event_types)
    }

    /// Lists the names by which a model may call `src`. For an MCP server, one stands for each kind of its tools.
    pub fn names_for(&self, definition: &Definition, src: &Str) -> Vec<Str> {
        let Some(server) = definition.program.tools.get(src).filter(|tool| matches!(tool.binding, Binding::Mcp(_)))
        else {
            return vec![src.clone()];
        };
        let (named, are_all_named) = named_sources(&self.check.goal);
        let other = if are_all_named { "any other" } else { ANY };
        let members =
            server.members.keys().map(Str::as_str).chain([other]).map(|member| format!("{src}.{member}").into());
        members.chain(named.into_iter().filter(|name| counts(src, name))).chain([src.clone()]).collect()
    }

    /// Tests whether any call of `src`, at any moment, can meet the goal.
    fn may_meet(&self, src: &str) -> bool {
        let Test::Calls(condition) = &self.check.test else { return false };
        let (any, id, state) = (unknown::any(), Str::default(), [Str::from(ANY)]);
        let call = Value::map([("src", public_name(src).into()), ("input", any.clone()), ("approved", any.clone())]);
        let scope = Scope {
            call: Some(&call),
            done: Some(&any),
            position: Some((0, &state)),
            ..Scope::new(&any, &any, &id, 0)
        };
        let ways = unknown::each_way(&Symbols::default(), 0, || condition.is_met(&scope).unwrap_or(true));
        !ways.is_ok_and(|ways| ways.iter().all(|(holds, _)| !holds))
    }
}

fn sent_to_parent(agent: &Agent) -> Option<Vec<Str>> {
    let mut types = BTreeSet::new();
    for action in lint::actions(agent) {
        match action {
            Action::Send { to, event, .. } if to.constant().and_then(Value::as_str) != Some(SELF) => {
                types.insert(lint::fixed_text(event, "type")?.clone());
            }
            Action::Named { .. } | Action::Closure(_) => return None,
            _ => {}
        }
    }
    Some(types.into_iter().collect())
}

/// Tests whether an `id` that is computed may give a name that `done.COUNTED` counts.
fn may_be_named(invoke: &Invoke, counted: &str) -> bool {
    let Some(id) = invoke.id.as_ref().filter(|id| id.constant().is_none()) else { return false };
    let written = id.source().and_then(Value::as_str).unwrap_or_default();
    let start = written.split("{{").next().unwrap_or_default().trim_start();
    counted.starts_with(start) || counts(counted, start)
}

/// A proof follows one call of a chat at a time, and so never has the one that is called `TOOL[1]`.
fn check_chat_receivers(definition: &Definition, setting: &Setting) -> Result<(), String> {
    let agent = &definition.agent;
    let chats = agent.invokes.iter().filter_map(|invoke| agent.requests.get(&invoke.src));
    let mut tools = chats.filter(|request| request.chat.is_some()).flat_map(|request| &request.tools);
    let is_agent = |tool: &&Str| matches!(Source::find(tool, definition, &setting.registry), Some(Source::Agent(..)));
    let Some(tool) = tools.find(is_agent) else { return Ok(()) };
    let may_send = lint::actions(agent).any(|action| match action {
        Action::Send { to, .. } => to.constant().is_none_or(|name| name.to_text().ends_with(']')),
        _ => false,
    });
    let mut routed = agent.invokes.iter().flat_map(|invoke| invoke.route.values().flatten());
    if may_send || routed.any(|name| name.ends_with(']')) {
        return Err(format!("an event may go to any of a chat's calls of `{tool}`; invoke that agent from a state"));
    }
    Ok(())
}

fn check_covered(agent: &Agent) -> Result<(), String> {
    if agent.invokes.iter().any(|invoke| invoke.report.is_some() || !invoke.relays.is_empty()) {
        return Err(format!(
            "Rust code in `{}` turns what its children say into any event; invoke them instead",
            agent.name
        ));
    }
    // Such a transition is taken until it changes nothing, and of unknown values nobody can tell when that is.
    let stays = |chart: &Chart, source: usize, always: &Transition| {
        !always.actions.is_empty() && always.targets.iter().all(|&target| chart.lineage(target).any(|id| id == source))
    };
    if let Body::Chart(chart) = &agent.body {
        for (id, state) in chart.states.iter().enumerate() {
            if state.always.iter().any(|always| stays(chart, id, always)) {
                return Err(format!(
                    "an `always` of `{}` acts without leaving it; lead it to another state",
                    state.path
                ));
            }
        }
    }
    Ok(())
}
