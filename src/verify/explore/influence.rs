//! The cone of influence: the values that a guard, a signal or the like reads, and all that flows into them.
//!
//! The search tries other values only for these, and takes two states as one if they differ in nothing else. So the
//! analysis may name too much, and never too little.

use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use regex::Regex;

use super::counter;
use super::flows::{Flows, LENGTH, Origin, Reading, Slot, Transfer, Trigger};
use crate::lint::named_sources;
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::check::Check;
use crate::machine::state::protocol::{CHILD_DONE, CHILD_FAILED};

/// A value that is copied into itself would give ever longer paths. Past this depth all of a part counts.
const DEEPEST: usize = 6;

/// A context schema with one of these turns a field's value into a failure.
const BOUNDS: [&str; 4] = ["maximum", "exclusiveMaximum", "maxItems", "maxLength"];

static MEASURED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*\|\s*length\b").expect("the pattern is fixed"));

pub type Keys = Vec<Str>;

/// The parts of one value that influence a decision, each with the constants that it is compared to.
pub type Parts = IndexMap<Keys, IndexSet<Value>>;

#[derive(Default)]
pub struct Influence {
    pub flows: Flows,
    /// Whether a goal reads the input of calls.
    pub watches_calls: bool,
    /// The names of calls that goals read.
    pub named_calls: Vec<Str>,
    slots: Map<IndexMap<Slot, Parts, foldhash::fast::RandomState>>,
    /// By agent and context field: above this number, no decision tells its values apart.
    ceilings: Map<Map<f64>>,
    /// The same for the names under `done`.
    count_ceilings: Map<f64>,
    open: Vec<(Str, Slot, Keys)>,
}

impl Slot {
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Event(a), Self::Event(b)) => a.is_none() || b.is_none() || a == b,
            (Self::Result(a), Self::Result(b)) => a.is_none() || b.is_none() || a == b,
            _ => self == other,
        }
    }
}

impl Influence {
    /// `goals` are those of the root, which is the first of the agents.
    pub fn new(flows: Flows, goals: &[Check]) -> Self {
        let named = goals.iter().flat_map(|goal| named_sources(&goal.goal).0.into_iter().chain(goal.counted.clone()));
        let mut influence = Self { named_calls: named.collect(), ..Self::default() };
        for goal in goals {
            for name in &goal.counted {
                let ceiling = counter::compared_with(&format!("({})", goal.goal), "done", name);
                let known = influence.count_ceilings.entry(name.clone()).or_default();
                *known = known.max(ceiling.unwrap_or(f64::INFINITY));
            }
        }
        for goal in goals.iter().filter_map(Check::condition) {
            let reading =
                Reading { agent: flows.agents[0].agent.name.clone(), trigger: Trigger::Any, expr: goal.clone() };
            influence.trace(&flows, &reading, &[], &IndexSet::new());
            let reads = goal.reads().unwrap_or_default();
            if reads.iter().any(|path| &**path == "call" || path.starts_with("call.input")) {
                influence.watches_calls = true;
                for (agent, src) in &flows.callees {
                    let reading =
                        Reading { agent: agent.clone(), trigger: Trigger::Call(src.clone()), expr: goal.clone() };
                    influence.trace(&flows, &reading, &[], &IndexSet::new());
                }
            }
        }
        for (reading, part, candidates) in &flows.deciders {
            let part: Keys = part.iter().map(|&key| key.into()).collect();
            influence.trace(&flows, reading, &part, &candidates.iter().cloned().collect());
        }
        for (agent, src, field, candidates) in &flows.checked {
            let (slot, candidates) = (Slot::Arguments(src.clone()), candidates.iter().cloned().collect());
            influence.mark(agent, slot, std::slice::from_ref(field), &candidates);
        }
        for (name, definition) in &flows.agents {
            let schema = definition.agent.schemas.context.as_ref();
            for (field, rule) in
                schema.and_then(|schema| schema.json().field("properties").as_map()).into_iter().flatten()
            {
                let bounds: IndexSet<_> = BOUNDS.iter().filter_map(|key| rule.get(key).cloned()).collect();
                if !bounds.is_empty() {
                    influence.mark(name, Slot::Context, std::slice::from_ref(field), &bounds);
                }
            }
            if flows.is_opaque {
                influence.mark_all(name);
            }
        }
        while let Some((agent, slot, keys)) = influence.open.pop() {
            influence.spread(&flows, &agent, &slot, &keys);
        }
        for (name, definition) in &flows.agents {
            let mut histories = definition.agent.requests.values().filter_map(|request| request.chat.as_ref());
            let read = || influence.of(name, &Slot::Context).into_iter().flat_map(Parts::keys);
            if histories.any(|chat| read().any(|keys| keys.first().is_none_or(|field| *field == chat.history))) {
                influence.mark(name, Slot::Ambient, &["messages".into()], &IndexSet::new());
            }
        }
        Self { flows, ..influence }
    }

    /// The parts that have influence in exactly this slot.
    pub fn of(&self, agent: &str, slot: &Slot) -> Option<&Parts> {
        self.slots.get(agent)?.get(slot)
    }

    /// Also those that have influence in every slot of its kind.
    pub fn parts(&self, agent: &str, slot: &Slot) -> Parts {
        let mut parts = Parts::new();
        for (_, some) in self.slots.get(agent).into_iter().flatten().filter(|(other, _)| other.overlaps(slot)) {
            some.iter().for_each(|(keys, candidates)| {
                parts.entry(keys.clone()).or_default().extend(candidates.iter().cloned())
            });
        }
        parts
    }

    pub fn influences(&self, agent: &str, slot: &Slot) -> bool {
        self.slots.get(agent).is_some_and(|slots| slots.keys().any(|other| other.overlaps(slot)))
    }

    /// Lists what has influence in this slot of any agent.
    pub fn anywhere(&self, slot: &Slot) -> impl Iterator<Item = (&Keys, &IndexSet<Value>)> {
        self.slots.values().filter_map(move |slots| slots.get(slot)).flatten()
    }

    /// Whether this part of the context is a counter that has passed all that it is compared with.
    pub fn is_past_ceiling(&self, agent: &str, context: &Value, keys: &[Str]) -> bool {
        let [field] = keys else { return false };
        let count = context.field(field).as_number().and_then(|number| number.as_f64());
        count.is_some_and(|count| count > self.ceilings[agent][field])
    }

    /// Gives the count of `done.NAME`, unless it has passed all that the goals compare it with.
    pub fn exact_count(&self, name: &str, count: u64) -> Option<u64> {
        self.count_ceilings.get(name).is_none_or(|ceiling| count as f64 <= *ceiling).then_some(count)
    }

    fn mark(&mut self, agent: &Str, slot: Slot, keys: &[Str], candidates: &IndexSet<Value>) {
        self.mark_up_to(f64::INFINITY, agent, slot, keys, candidates);
    }

    fn mark_up_to(&mut self, ceiling: f64, agent: &Str, slot: Slot, keys: &[Str], candidates: &IndexSet<Value>) {
        if let (Slot::Context, Some(field)) = (&slot, keys.first()) {
            let known = self.ceilings.entry(agent.clone()).or_default().entry(field.clone()).or_insert(ceiling);
            *known = known.max(ceiling);
        }
        let keys = keys[..keys.len().min(DEEPEST)].to_vec();
        let parts = self.slots.entry(agent.clone()).or_default().entry(slot.clone()).or_default();
        let before = parts.get(&keys).map(IndexSet::len);
        let known = parts.entry(keys.clone()).or_default();
        known.extend(candidates.iter().cloned());
        if before != Some(known.len()) {
            self.open.push((agent.clone(), slot, keys));
        }
    }

    fn mark_all(&mut self, agent: &Str) {
        for slot in [Slot::Context, Slot::Input, Slot::Event(None), Slot::Result(None), Slot::Item, Slot::Error] {
            self.mark(agent, slot, &[], &IndexSet::new());
        }
        self.mark(agent, Slot::Ambient, &["rust".into()], &IndexSet::new());
    }

    /// Marks all that flows into a part that has influence.
    fn spread(&mut self, flows: &Flows, agent: &Str, slot: &Slot, keys: &[Str]) {
        let candidates = self.slots[agent][slot][keys].clone();
        for flow in flows
            .flows
            .iter()
            .filter(|flow| flow.agent.as_ref().is_none_or(|to| to == agent) && flow.slot.overlaps(slot))
        {
            let rest = match (&flow.field, keys) {
                (Some(field), [first, ..]) if field != first => continue,
                (Some(_), [_, rest @ ..]) => rest,
                _ => keys,
            };
            let is_length = matches!(rest, [key] if &**key == LENGTH);
            let rest = match flow.transfer {
                Transfer::Copied => rest,
                Transfer::Counted => continue,
                Transfer::Listed if is_length => continue,
                Transfer::Appended if is_length => rest,
                _ => {
                    // A reducer reads all that its field holds.
                    if let Some(field) = &flow.field {
                        self.mark(agent, slot.clone(), std::slice::from_ref(field), &IndexSet::new());
                    }
                    &[]
                }
            };
            match &flow.origin {
                Origin::Expr(reading) => self.trace(flows, reading, rest, &candidates),
                Origin::Slot(agent, slot) => self.mark(agent, slot.clone(), rest, &candidates),
            }
        }
    }

    /// Marks what the part at `keys` of an expression's value is made from.
    fn trace(&mut self, flows: &Flows, reading: &Reading, mut keys: &[Str], candidates: &IndexSet<Value>) {
        let Some((mut source, reads)) = reading.expr.source().zip(reading.expr.reads()) else {
            return self.mark_all(&reading.agent);
        };
        while let (Value::Map(map), [key, rest @ ..]) = (source, keys) {
            let Some(part) = map.get(key) else { return };
            (source, keys) = (part, rest);
        }
        let (text, is_length) = (source.to_text(), matches!(keys, [key] if &**key == LENGTH));
        if is_length && source.as_list().is_some() {
            return;
        }
        let inner = text.trim().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).map(str::trim);
        // The length of `list + [item]` depends on nothing but that of the list.
        let grown = inner.filter(|_| is_length).and_then(|inner| inner.strip_suffix(']')?.split_once(" + ["));
        let inner = grown.filter(|(_, items)| !items.contains(']')).map(|(list, _)| list).or(inner);
        if let Some(path) = reads.iter().find(|path| Some(&***path) == inner) {
            let path: Keys = path.split('.').map(Str::from).chain(keys.iter().cloned()).collect();
            return self.read(reading, &path, candidates);
        }
        let is_here = |path: &&Str| path.split('.').all(|key| text.contains(key) || !key.is_ascii());
        let split = |path: &Str| {
            let is_measured =
                text.contains(&**path) && text.split(&**path).skip(1).all(|after| MEASURED.is_match(after));
            path.split('.').chain(is_measured.then_some(LENGTH)).map(Str::from).collect()
        };
        let paths: Vec<Keys> = reads.iter().filter(is_here).map(split).collect();
        // A field that it is compared to most often still holds its first value.
        let first = flows.agents[&reading.agent].agent.context.source().cloned().unwrap_or_default();
        let fields = paths.iter().filter(|path| &*path[0] == "context").filter_map(|path| first.get(path.get(1)?));
        let mut candidates = candidates.clone();
        candidates
            .extend(constants(source).into_iter().chain(fields.filter(|value| value.as_number().is_some()).cloned()));
        for path in &paths {
            let ceiling = match path.as_slice() {
                [root, field] if &**root == "context" => counter::compared_with(&text, root, field),
                _ => None,
            };
            match ceiling {
                Some(ceiling) => self.mark_up_to(ceiling, &reading.agent, Slot::Context, &path[1..], &candidates),
                None => self.read(reading, path, &candidates),
            }
        }
    }

    fn read(&mut self, reading: &Reading, path: &[Str], candidates: &IndexSet<Value>) {
        let mut mark = |slot: Slot, keys: &[Str]| self.mark(&reading.agent, slot, keys, candidates);
        let (root, keys) = (&*path[0], &path[1..]);
        let (event, result) = match &reading.trigger {
            Trigger::Result(site) => (None, Some(Slot::Result(Some(*site)))),
            Trigger::Event(kind) => {
                let is_report = [CHILD_DONE, CHILD_FAILED].contains(&&**kind);
                (Some(Slot::Event(Some(kind.clone()))), is_report.then_some(Slot::Result(None)))
            }
            Trigger::Any | Trigger::Call(_) => (Some(Slot::Event(None)), Some(Slot::Result(None))),
        };
        match (root, &reading.trigger) {
            ("context", _) => mark(Slot::Context, keys),
            ("input", Trigger::Call(src)) => mark(Slot::Arguments(src.clone()), keys),
            ("call", Trigger::Call(src)) if keys.first().is_none_or(|key| &**key == "input") => {
                mark(Slot::Arguments(src.clone()), keys.get(1..).unwrap_or_default());
            }
            ("input", _) => mark(Slot::Input, keys),
            ("error", _) => mark(Slot::Error, keys),
            ("now" | "step" | "run", _) => mark(Slot::Ambient, &path[..1]),
            // Where a model picks an event for a node, that event is the node's output.
            ("output", trigger) => {
                let slot = if matches!(trigger, Trigger::Event(_)) { event } else { result };
                if let Some(slot) = slot {
                    mark(slot, keys);
                }
            }
            ("event", _) => {
                if let Some(slot) = event {
                    mark(slot, keys);
                }
                match (keys.split_first().map(|(first, rest)| (&**first, rest)), result) {
                    (Some(("messages", _)), _) => mark(Slot::Ambient, &keys[..1]),
                    (Some(("error", rest)), Some(_)) => mark(Slot::Error, rest),
                    (Some(("output", rest)), Some(result)) => {
                        match rest.first().map(|key| &**key) {
                            Some("result") => mark(result.clone(), &rest[1..]),
                            Some("messages") => mark(Slot::Ambient, &rest[..1]),
                            _ => {}
                        }
                        mark(result, rest);
                    }
                    (None, Some(result)) => {
                        mark(result, &[]);
                        mark(Slot::Error, &[]);
                    }
                    _ => {}
                }
            }
            ("item", _) => mark(Slot::Item, keys),
            _ => {}
        }
    }
}

/// The numbers and the quoted texts in an expression.
fn constants(source: &Value) -> Vec<Value> {
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"'([^']*)'|"([^"]*)"|[\w.]*[A-Za-z_][\w.]*|(-?\d+(?:\.\d+)?)"#).expect("the pattern is fixed")
    });
    match source {
        Value::Text(text) if text.contains("{{") => (LITERAL.captures_iter(text))
            .filter_map(|found| match found.get(1).or(found.get(2)) {
                Some(quoted) => Some(quoted.as_str().into()),
                None => found.get(3)?.as_str().parse().ok().map(Value::Number),
            })
            .collect(),
        Value::List(items) => items.iter().flat_map(constants).collect(),
        Value::Map(map) => map.values().flat_map(constants).collect(),
        _ => Vec::new(),
    }
}
