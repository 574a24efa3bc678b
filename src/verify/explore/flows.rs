//! Where each agent's values come from, and which of its expressions decide what happens next.

use super::{counter, pattern};
use crate::lint;
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::action::{Action, Ending, Fields, Guard, Site};
use crate::machine::definition::agent::{Body, Invoke};
use crate::machine::definition::chart::is_wildcard;
use crate::machine::definition::chart::{Chart, Kind, ROOT, State, Transition};
use crate::machine::definition::expression::Expr;
use crate::machine::definition::graph::Graph;
use crate::machine::definition::reducer::Reducer;
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::Source;
use crate::machine::step::action::{PARENT, SELF};
use crate::verify::world::Setting;

/// A value that expressions can read. With `None` it stands for all of its kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Context,
    Input,
    Output,
    /// By type.
    Event(Option<Str>),
    /// What an invocation gives.
    Result(Option<Site>),
    /// What the world answers to a call, by its `src`.
    Reply(Str),
    /// What a call or a child is given, by its `src`.
    Arguments(Str),
    /// Under any `forEach`.
    Item,
    Error,
    /// `now`, `step`, `run` or `messages`, which no script sets.
    Ambient,
}

/// What `event` and `output` hold where an expression stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Trigger {
    Any,
    Event(Str),
    Result(Site),
    /// Inside a tool, where `input` is the call's.
    Call(Str),
}

/// As the last key of a part: only how long a list or a text is.
pub const LENGTH: &str = "length";

/// The `Result` of a compound state, which its final states give.
const COMPLETION: Site = Site::MAX;

#[derive(Clone)]
pub struct Reading {
    pub agent: Str,
    pub trigger: Trigger,
    pub expr: Expr,
}

pub enum Origin {
    Expr(Reading),
    /// Of this agent.
    Slot(Str, Slot),
}

/// What becomes of a value on its way into a slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Transfer {
    /// Each part stays where it was.
    Copied,
    /// It is added to a list, or its items are.
    Appended,
    /// It is one item of a list whose length is decided elsewhere.
    Listed,
    /// A fixed amount is added to a number.
    Counted,
    Mixed,
}

pub struct Flow {
    /// `None` is any agent.
    pub agent: Option<Str>,
    pub slot: Slot,
    /// The field of the slot that it writes, unless it writes all.
    pub field: Option<Str>,
    pub origin: Origin,
    pub transfer: Transfer,
}

#[derive(Default)]
pub struct Flows {
    /// The root and every agent that it can start.
    pub agents: Map<Definition>,
    pub flows: Vec<Flow>,
    /// Each with the part of its value that decides, and values that are worth trying for it.
    pub deciders: Vec<(Reading, Option<&'static str>, Vec<Value>)>,
    /// Fields of a call's input whose values its schema may refuse: the agent, the `src`, the field, and values to try.
    pub checked: Vec<(Str, Str, Str, Vec<Value>)>,
    /// All that an agent or its models may call: the agent, and the `src`.
    pub callees: Vec<(Str, Str)>,
    /// Whether some of it is Rust code, which may read anything.
    pub is_opaque: bool,
    /// The types of the events that a child hands to an agent, by that agent.
    pub from_children: Vec<(Option<Str>, Str)>,
    /// The types of the events that children get from their parents and siblings.
    pub to_children: Vec<Str>,
}

impl Flows {
    pub fn of(setting: &Setting) -> Self {
        let mut flows = Self::default();
        flows.agents.insert(setting.root.agent.name.clone(), setting.root.clone());
        let mut next = 0;
        while let Some((_, definition)) = flows.agents.get_index(next) {
            Reader { definition: &definition.clone(), setting, found: &mut flows }.agent();
            next += 1;
        }
        flows
    }
}

struct Reader<'a> {
    definition: &'a Definition,
    setting: &'a Setting,
    found: &'a mut Flows,
}

/// The `type` of an event, where it is written out.
fn type_in(event: &Expr) -> Option<Str> {
    lint::fixed_text(event, "type").cloned()
}

fn triggers(state: &State) -> impl Iterator<Item = (Trigger, &Vec<Transition>)> {
    let on = state
        .on
        .iter()
        .map(|(kind, all)| (if is_wildcard(kind) { Trigger::Any } else { Trigger::Event(kind.clone()) }, all));
    let results = state
        .invoke
        .iter()
        .flat_map(|invoke| [&invoke.on_done, &invoke.on_error].map(|all| (Trigger::Result(invoke.site), all)));
    let others = state.after.iter().map(|(_, all)| all).chain([&state.always]).map(|all| (Trigger::Any, all));
    on.chain(results).chain([(Trigger::Result(COMPLETION), &state.on_done)]).chain(others)
}

impl<'a> Reader<'a> {
    fn name(&self) -> Str {
        self.definition.agent.name.clone()
    }

    fn source(&self, src: &'a str) -> Option<Source<'a>> {
        Source::find(src, self.definition, &self.setting.registry)
    }

    fn reading(&self, trigger: &Trigger, expr: &Expr) -> Reading {
        Reading { agent: self.name(), trigger: trigger.clone(), expr: expr.clone() }
    }

    fn decides<'e>(&mut self, trigger: &Trigger, exprs: impl IntoIterator<Item = &'e Expr>) {
        for expr in exprs {
            self.found.deciders.push((self.reading(trigger, expr), None, Vec::new()));
        }
    }

    fn flow(&mut self, agent: Option<Str>, slot: Slot, origin: Origin) -> &mut Flow {
        self.found.flows.push_mut(Flow { agent, slot, field: None, origin, transfer: Transfer::Copied })
    }

    fn write(&mut self, slot: Slot, trigger: &Trigger, expr: &Expr) -> &mut Flow {
        self.flow(Some(self.name()), slot, Origin::Expr(self.reading(trigger, expr)))
    }

    fn agent(&mut self) {
        let agent = &self.definition.agent;
        self.write(Slot::Context, &Trigger::Any, &agent.context);
        match &agent.body {
            Body::Chart(chart) => self.chart(chart),
            Body::Graph(graph) => self.graph(graph),
            Body::ToolLoop | Body::Approval => {}
        }
        for (site, invoke) in agent.invokes.iter().enumerate() {
            self.invoke(site, invoke);
        }
    }

    fn chart(&mut self, chart: &Chart) {
        // What can lead to each state.
        let mut causes = vec![Vec::new(); chart.states.len()];
        for state in &chart.states {
            self.actions(&Trigger::Any, state.entry.iter().chain(&state.exit));
            self.decides(&Trigger::Any, state.after.iter().map(|(delay, _)| delay));
            for &first in state.initial.iter() {
                causes[first].push(Trigger::Any);
            }
            for (trigger, transitions) in triggers(state) {
                for transition in transitions {
                    self.transition(&trigger, transition);
                    for &target in transition.targets.iter() {
                        causes[target].push(trigger.clone());
                    }
                }
            }
        }
        for (state, causes) in chart.states.iter().zip(causes) {
            match state.parent {
                Some(ROOT) if chart.states[ROOT].kind == Kind::Compound => {
                    for trigger in causes.iter() {
                        self.ending(Slot::Output, trigger, &state.ending);
                    }
                }
                None | Some(ROOT) => self.ending(Slot::Output, &Trigger::Any, &state.ending),
                Some(_) => self.ending(Slot::Result(Some(COMPLETION)), &Trigger::Any, &state.ending),
            }
        }
    }

    fn transition(&mut self, trigger: &Trigger, transition: &Transition) {
        match &transition.guard {
            Some(Guard::Expr(expr)) => self.decides(trigger, [expr]),
            Some(Guard::Named { name, .. }) => match self.setting.script.guards.get(name) {
                Some(stand_in) => self.decides(trigger, [stand_in]),
                None => self.found.is_opaque = true,
            },
            None => {}
        }
        self.actions(trigger, &transition.actions);
    }

    fn actions<'t>(&mut self, trigger: &Trigger, actions: impl IntoIterator<Item = &'t Action>) {
        for action in actions {
            match action {
                Action::Assign(fields) => self.fields(trigger, fields, false),
                Action::Patch(fields) => self.fields(trigger, fields, true),
                Action::Emit(event) => self.event(None, trigger, event),
                Action::Raise(event) => self.event(Some(self.name()), trigger, event),
                Action::Send { to, event, delay, id } => {
                    self.decides(trigger, [to].into_iter().chain(delay).chain(id));
                    self.event(None, trigger, event);
                    match to.constant().and_then(Value::as_str) {
                        Some(SELF) => {}
                        Some(PARENT) => self.found.from_children.extend(type_in(event).map(|kind| (None, kind))),
                        _ => self.found.to_children.extend(type_in(event)),
                    }
                }
                Action::Cancel(name) | Action::Stop(name) => self.decides(trigger, [name]),
                Action::Spawn(_) | Action::Log(_) => {}
                Action::Named { .. } | Action::Closure(_) => self.found.is_opaque = true,
            }
        }
    }

    fn event(&mut self, receiver: Option<Str>, trigger: &Trigger, event: &Expr) {
        self.found.deciders.push((self.reading(trigger, event), Some("type"), Vec::new()));
        self.flow(receiver, Slot::Event(type_in(event)), Origin::Expr(self.reading(trigger, event)));
    }

    fn fields(&mut self, trigger: &Trigger, fields: &Fields, is_patch: bool) {
        let Fields::Each(fields) = fields else { return self.found.is_opaque = true };
        for (field, expr) in fields {
            let transfer = match self.definition.agent.reducers.get(field).filter(|_| is_patch) {
                None | Some(Reducer::Last) if counter::counts_up(field, expr, false) => Transfer::Counted,
                Some(Reducer::Sum) if counter::counts_up(field, expr, true) => Transfer::Counted,
                None | Some(Reducer::Last) => Transfer::Copied,
                Some(Reducer::Append) => Transfer::Appended,
                Some(_) => Transfer::Mixed,
            };
            let flow = self.write(Slot::Context, trigger, expr);
            (flow.field, flow.transfer) = (Some(field.clone()), transfer);
        }
    }

    fn ending(&mut self, slot: Slot, trigger: &Trigger, ending: &Ending) {
        if let Some(output) = &ending.output {
            self.write(slot, trigger, output);
        }
        if let Some(error) = &ending.error {
            self.flow(None, Slot::Error, Origin::Expr(self.reading(trigger, error)));
        }
    }

    fn graph(&mut self, graph: &Graph) {
        for node in graph.nodes.values() {
            let can_pick = |site: &Site| match self.source(&self.definition.agent.invokes[*site].src) {
                Some(Source::Request(request)) => request.allowed_events.is_some(),
                other => matches!(other, Some(Source::Decide)),
            };
            let mut triggers: Vec<_> = node.invoke.map(Trigger::Result).into_iter().collect();
            if node.wait || node.invoke.as_ref().is_some_and(can_pick) {
                triggers.extend(
                    node.on.keys().map(|kind| if &**kind == "*" { Trigger::Any } else { Trigger::Event(kind.clone()) }),
                );
            }
            if triggers.is_empty() {
                triggers.push(Trigger::Any);
            }
            for trigger in &triggers {
                for fields in node.assign.iter() {
                    self.fields(trigger, fields, false);
                }
                for fields in node.patch.iter().chain(&node.patch_on_fail) {
                    self.fields(trigger, fields, true);
                }
                for event in node.emit.iter() {
                    self.event(None, trigger, event);
                }
                self.decides(trigger, node.after.iter().map(|(delay, _)| delay).chain(&node.digest));
                if let Some(signal) = &node.signal {
                    // A signal that is only looked up has no constants of its own, and its edges name them.
                    let is_lookup = signal.source().is_some_and(|text| !text.to_text().contains(['\'', '"']));
                    let edges = node.on.keys().filter(|_| is_lookup).map(|edge| edge.clone().into());
                    self.found.deciders.push((self.reading(trigger, signal), None, edges.collect()));
                }
            }
            if let Some(ending) = &node.ending {
                self.ending(Slot::Output, &Trigger::Any, ending);
                if ending.output.is_none() {
                    self.flow(Some(self.name()), Slot::Output, Origin::Slot(self.name(), Slot::Context));
                }
            }
        }
    }

    fn invoke(&mut self, site: Site, invoke: &'a Invoke) {
        self.decides(&Trigger::Any, invoke.id.iter().chain(&invoke.timeout).chain(&invoke.retry_when));
        if let Some(undo) = &invoke.undo {
            let (trigger, arguments) = (Trigger::Result(site), Slot::Arguments(undo.src.clone()));
            self.decides(&trigger, undo.timeout.iter().chain(&undo.retry_when));
            let origin = match &undo.input {
                Some(input) => Origin::Expr(self.reading(&trigger, input)),
                None => Origin::Slot(self.name(), Slot::Result(Some(site))),
            };
            self.flow(Some(self.name()), arguments, origin);
            self.callee(&undo.src);
            self.checked_input(&undo.src);
        }
        if let Some(list) = &invoke.for_each {
            self.found.deciders.push((self.reading(&Trigger::Any, list), Some(LENGTH), Vec::new()));
            self.write(Slot::Item, &Trigger::Any, list).transfer = Transfer::Mixed;
        }
        self.found.is_opaque |= invoke.report.is_some() || !invoke.relays.is_empty();
        for (kind, to) in invoke.route.iter().flat_map(|(kind, receivers)| receivers.iter().map(move |to| (kind, to))) {
            match &**to {
                SELF => self.found.from_children.push((Some(self.name()), kind.clone())),
                _ => self.found.to_children.push(kind.clone()),
            }
        }
        let input = invoke.input.as_ref().map(|input| self.reading(&Trigger::Any, input));
        let item = invoke.for_each.as_ref().map(|_| Origin::Slot(self.name(), Slot::Item));
        let arguments = input.clone().map(Origin::Expr).or(item);
        let origin = match self.source(&invoke.src) {
            Some(Source::Echo) => Some(Origin::Slot(self.name(), Slot::Arguments(invoke.src.clone()))),
            Some(Source::Agent(_, child)) => Some(Origin::Slot(child.name.clone(), Slot::Output)),
            Some(Source::Decide) => {
                self.found.deciders.extend(input.map(|input| (input, Some("allowedEvents"), Vec::new())));
                None
            }
            _ => Some(Origin::Slot(self.name(), Slot::Reply(invoke.src.clone()))),
        };
        if let Some(origin) = origin {
            self.flow(Some(self.name()), Slot::Result(Some(site)), origin).transfer =
                if invoke.for_each.is_some() { Transfer::Listed } else { Transfer::Copied };
        }
        self.callee(&invoke.src);
        self.checked_input(&invoke.src);
        if let Some(arguments) = arguments {
            self.flow(Some(self.name()), Slot::Arguments(invoke.src.clone()), arguments);
        }
        if let Some(Source::Request(request)) = self.source(&invoke.src) {
            for tool in request.tools.iter() {
                self.callee(tool);
            }
        }
    }

    fn checked_input(&mut self, src: &'a Str) {
        let Some(schema) = self.source(src).and_then(|source| source.signature().input) else { return };
        for (field, rule) in schema.json().field("properties").as_map().into_iter().flatten() {
            let matching = rule.field("pattern").as_str().map(|text| pattern::example(text).unwrap_or_default().into());
            let bounds = ["const", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
            let listed = rule.field("enum").as_list().unwrap_or_default();
            let named = bounds.into_iter().filter_map(|key| rule.get(key)).chain(listed).cloned();
            let candidates: Vec<Value> = named.chain(matching).collect();
            if !candidates.is_empty() {
                self.found.checked.push((self.name(), src.clone(), field.clone(), candidates));
            }
        }
    }

    /// An agent reads its arguments as `input`.
    fn callee(&mut self, src: &'a Str) {
        self.found.callees.push((self.name(), src.clone()));
        if let Some(Source::Agent(program, agent)) = self.source(src) {
            let child = Definition { program: program.clone(), agent: agent.clone() };
            self.found.agents.entry(agent.name.clone()).or_insert(child);
            self.flow(Some(agent.name.clone()), Slot::Input, Origin::Slot(self.name(), Slot::Arguments(src.clone())));
        }
        let bound = self.source(src).map(|source| source.signature().bind).unwrap_or_default();
        self.decides(&Trigger::Call(src.clone()), bound.values());
        if let Some(Source::Tool(tool, ..)) = self.source(src) {
            for tool in [tool].into_iter().chain(tool.members.values()) {
                self.decides(&Trigger::Call(src.clone()), tool.approval.iter().chain(&tool.retry_when));
            }
        }
    }
}
