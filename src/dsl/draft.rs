//! What a chart and a graph share while they are being defined, and the checks on it.

use std::any::TypeId;
use std::fmt::Display;
use std::panic::Location;

use super::agent::{Agent, Data, Names, Patch};
use super::codec;
use super::shape::{self, Shape};
use super::suspects::{self, Usage};
use crate::diagnostic::code::BAD_DEFINITION;
use crate::diagnostic::{Finding, nearest};
use crate::effects::flow::Concurrency;
use crate::effects::task::TaskFn;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::labels::check_name;
use crate::machine::data::limits::Limits;
use crate::machine::data::value::{Map, Str, Value};
use crate::machine::definition::action::Ending;
use crate::machine::definition::agent::{self as core, Body, Signature};
use crate::machine::definition::chart::Remark;
use crate::machine::definition::check::Check;
use crate::machine::definition::expression::{Expr, Place};
use crate::machine::definition::reducer::Reducer;
use crate::manifest::parse_check;

/// A finished [`Chart`](super::Chart) or [`Graph`](super::Graph), which [`Builder::agent`](crate::Builder::agent) takes.
pub struct Blueprint {
    pub(crate) agent: core::Agent,
    pub(crate) limits: Limits,
    /// Its nodes and inline tasks, as `agent::name`.
    pub(crate) tasks: Map<(Signature, TaskFn)>,
    /// The name and the version of each Rust agent that it starts.
    pub(crate) children: Vec<(Str, Str)>,
    pub(crate) usages: Vec<Usage>,
    pub(crate) mistakes: Vec<Finding>,
}

pub struct Draft {
    pub blueprint: Blueprint,
    context: Shape,
    context_type: TypeId,
    /// Checked at the end, when all the reducers are known.
    patches: Vec<(Place, Shape)>,
    /// Until the agent is finished, a target is an index into this list of names.
    targets: Vec<(Place, String)>,
    /// The name, the goal and whether it is wanted. They are read at the end, when all the states are known.
    goals: Vec<(Place, String, String, bool)>,
}

/// Makes a place at the line of the user's code that called into the definition.
#[track_caller]
pub fn place(path: impl Into<Str>) -> Place {
    let caller = Location::caller();
    Place { path: path.into(), file: caller.file().into(), line: caller.line(), column: caller.column() }
}

/// Says that `name` is not among `known`, and which of those was probably meant.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a Str>) -> String {
    match nearest(name, known.into_iter().map(|other| &**other)) {
        Some(meant) => format!("there is no {what} `{name}`; did you mean `{meant}`?"),
        None => format!("there is no {what} `{name}`"),
    }
}

pub fn mistake(place: &Place, why: impl Display) -> Finding {
    Finding::error(BAD_DEFINITION, place, why)
}

impl Draft {
    #[track_caller]
    pub fn new<A: Agent>(first_context: impl Fn(A::Input) -> A::Context + Send + Sync + 'static) -> Self {
        let mut agent = core::Agent::new(A::NAME, A::VERSION, Body::Graph(Default::default()));
        agent.context = Expr::closure(move |scope| {
            codec::encode(&first_context(codec::input(scope.input)?), code::INVALID_CONTEXT).map(Some)
        });
        agent.context_type = Some(|context| match codec::context::<A::Context>(context) {
            Ok(_) => Ok(()),
            Err(failure) => Err(failure.message().to_owned()),
        });
        let blueprint = Blueprint {
            agent,
            limits: Limits::default(),
            tasks: Map::default(),
            children: Vec::new(),
            usages: Vec::new(),
            mistakes: Vec::new(),
        };
        let (context, context_type) = (Shape::read::<A::Context>(), TypeId::of::<A::Context>());
        let mut draft =
            Self { blueprint, context, context_type, patches: Vec::new(), targets: Vec::new(), goals: Vec::new() };
        if !draft.context.is_open() {
            draft.blueprint.agent.context_fields = Some(draft.context.fields().into_keys().collect());
        }
        let root = place("");
        draft.blueprint.agent.place = root.clone();
        draft.blueprint.agent.schemas = core::Schemas {
            input: draft.accept(&root, shape::input_schema::<A::Input>()),
            // The type is the check, and a schema would make every step read the whole context.
            context: None,
            output: draft.accept(&root, shape::schema::<A::Output>()),
            events: draft.accept(&root, shape::events::<A::Event>()).unwrap_or_default(),
            emitted: draft.accept(&root, shape::events::<A::Emit>()).unwrap_or_default(),
            events_are_closed: true,
        };
        if !draft.context.is_unit() && !draft.context.is_object() {
            draft.mistake(&root, format!("the context `{}` must be a struct with named fields", draft.context.name));
        }
        draft
    }

    #[track_caller]
    pub fn label<A: Agent>(&mut self, name: &str, value: impl Fn(A::Input) -> String + Send + Sync + 'static) {
        self.accept(&place("labels"), check_name(name));
        let value = Expr::closure(move |scope| Ok(Some(value(codec::input(scope.input)?).into())));
        self.blueprint.agent.labels.insert(name.into(), value);
    }

    #[track_caller]
    pub fn concurrency(&mut self, concurrency: Concurrency) {
        self.blueprint.agent.concurrency = self.accept(&place("concurrency"), concurrency.checked());
    }

    #[track_caller]
    pub fn goal(&mut self, name: &str, goal: &str, is_wanted: bool) {
        self.goals.push((place(format!("checks.{name}")), name.to_owned(), goal.to_owned(), is_wanted));
    }

    #[track_caller]
    pub fn invariant<C: Data>(&mut self, name: &str, holds: impl Fn(&C) -> bool + Send + Sync + 'static) {
        let place = place(format!("checks.{name}"));
        self.reads::<C>(&place);
        let holds = move |context: &Value| Ok(holds(&codec::context(context)?));
        self.add_check(Check::invariant(name, holds, place));
    }

    fn add_check(&mut self, check: Check) {
        if self.blueprint.agent.checks.iter().any(|other| other.name == check.name) {
            self.mistake(&check.place, format!("two checks are called `{}`", check.name));
        }
        self.blueprint.agent.checks.push(check);
    }

    pub fn mistake(&mut self, place: &Place, why: impl Display) {
        self.blueprint.mistakes.push(mistake(place, why));
    }

    /// Notes something that is allowed, and probably not meant.
    pub fn warn(&mut self, place: &Place, why: String, fix: &'static str) {
        self.blueprint.agent.remarks.push(Remark { place: place.clone(), why, fix });
    }

    pub fn accept<T>(&mut self, place: &Place, result: Result<T, String>) -> Option<T> {
        result.map_err(|why| self.mistake(place, why)).ok()
    }

    /// Notes the names of states or nodes that may be defined later, and returns a stand-in for each.
    #[track_caller]
    pub fn targets(&mut self, at: &Place, names: impl Names) -> Vec<usize> {
        let here = place(at.path.clone());
        let first = self.targets.len();
        self.targets.extend(names.into_names().into_iter().map(|name| (here.clone(), name)));
        (first..self.targets.len()).collect()
    }

    /// Looks each target up among `known`, and returns its position there by its stand-in. `what` is `state` or `node`.
    pub fn resolve_targets<T>(&mut self, what: &str, known: &Map<T>) -> Vec<usize> {
        let mut resolved = Vec::new();
        for (place, name) in std::mem::take(&mut self.targets) {
            let found = known.get_index_of(name.as_str()).filter(|_| !name.is_empty());
            if found.is_none() {
                self.mistake(&place, unknown(what, &name, known.keys()));
            }
            resolved.push(found.unwrap_or_default());
        }
        resolved
    }

    pub fn check_event(&mut self, place: &Place, kind: &str) {
        let events = &self.blueprint.agent.schemas.events;
        if kind != "*" && !events.contains_key(kind) {
            self.mistake(place, unknown("event", kind, events.keys()));
        }
    }

    /// Returns the schema of a context field, and notes a mistake if there is no such field.
    fn field(&mut self, place: &Place, name: &str, user: &str) -> Option<Value> {
        let mut fields = self.context.fields();
        if !fields.contains_key(name) && !self.context.is_open() {
            self.mistake(place, format!("{user}: {}", unknown("context field", name, fields.keys())));
        }
        fields.shift_remove(name)
    }

    /// Notes that a closure takes `C`, the context or a part of it.
    pub fn reads<C: Data>(&mut self, place: &Place) {
        if TypeId::of::<C>() != self.context_type {
            let part = Shape::read::<C>();
            for name in part.fields().keys() {
                self.field(place, name, &format!("the part `{}`", part.name));
            }
        }
    }

    /// Notes that a closure gives patches of type `P`, and returns their encoder.
    pub fn writes<P: Patch>(
        &mut self,
        place: &Place,
    ) -> impl Fn(&P) -> Result<Value, Failure> + Clone + Send + Sync + 'static + use<P> {
        self.patches.push((place.clone(), Shape::written::<P>()));
        shape::patch_encoder::<P>()
    }

    #[track_caller]
    pub fn reduce(&mut self, field: &str, reducer: Reducer) {
        self.field(&place("reducers"), field, "a reducer");
        self.blueprint.agent.reducers.insert(field.into(), reducer);
    }

    pub fn output<C: Data, O: Data>(
        &mut self,
        place: &Place,
        output: impl Fn(C) -> O + Send + Sync + 'static,
    ) -> Ending {
        self.reads::<C>(place);
        Ending { output: Some(codec::of_context(code::INVALID_OUTPUT, output)), error: None }
    }

    pub fn error<C: Data>(&mut self, place: &Place, error: impl Fn(C) -> Failure + Send + Sync + 'static) -> Ending {
        self.reads::<C>(place);
        Ending { output: None, error: Some(codec::of_context(code::FAILED, error)) }
    }

    fn check_patch(&mut self, place: &Place, patch: &Shape) {
        if !patch.is_unit() && !patch.is_object() {
            return self
                .mistake(place, format!("the patch `{}` must be a struct with named fields, or `()`", patch.name));
        }
        let adds = |(_, reducer): &(&Str, &Reducer)| matches!(reducer, Reducer::Append | Reducer::Sum);
        if patch.name == self.context.name
            && let Some((field, _)) = self.blueprint.agent.reducers.iter().find(adds)
        {
            let why = format!("the patch is the whole context, so `{field}` is added to itself");
            self.warn(place, why, "give only the fields that change; `#[derive(Patch)]` makes a type for that");
        }
        for (name, given) in patch.fields() {
            let Some(held) = self.field(place, &name, &format!("the patch `{}`", patch.name)) else { continue };
            let reducer = self.blueprint.agent.reducers.get(&name);
            if matches!(reducer, Some(Reducer::Append | Reducer::Union | Reducer::Closure(_) | Reducer::Named(_))) {
                continue;
            }
            let wanted = shape::kinds(&held);
            let fits = |kind: &&str| {
                wanted.is_empty()
                    || *kind == "null"
                    || wanted.contains(kind)
                    || (*kind == "integer" && wanted.contains(&"number"))
            };
            if let Some(kind) = shape::kinds(&given).into_iter().find(|kind| !fits(kind)) {
                let why =
                    format!("the patch `{}` has {kind} for `{name}`, which holds {}", patch.name, wanted.join(" or "));
                self.mistake(place, why);
            }
        }
    }

    pub fn finish(mut self, body: Body) -> Blueprint {
        for (place, patch) in std::mem::take(&mut self.patches) {
            self.check_patch(&place, &patch);
        }
        self.blueprint.agent.body = body;
        for (place, name, goal, is_wanted) in std::mem::take(&mut self.goals) {
            let parsed = parse_check(&self.blueprint.agent, &name, &goal, is_wanted, place.clone());
            if let Some(check) = self.accept(&place, parsed) {
                self.add_check(check);
            }
        }
        let remarks = suspects::find(&self.blueprint.agent);
        self.blueprint.agent.remarks.extend(remarks);
        self.blueprint
    }
}
