//! What a simulation reports, and how that is gathered from its steps.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value as Json;

use super::expect;
use super::world::{Run, Watch, World};
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Map, Str};
use crate::machine::state::change::Change;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{BuiltIn, Effect, Message, Refusal, Step, type_of};
use crate::machine::state::snapshot::{Id, Outcome, Owner};
use crate::machine::step::jobs::tool_loop_state::LoopInput;
use crate::machine::step::unwinding::UNDONE;

/// Where a simulated run stood once its script was over.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Simulation {
    /// `done`, `failed`, `cancelled` or `waiting`; under a `stepwise` script also `running`.
    pub status: String,
    /// The active atomic states as dotted paths, or the active nodes.
    pub state: Vec<String>,
    /// The context.
    pub context: Json,
    /// The output, or null unless the run is done.
    pub output: Json,
    /// Why the run failed.
    pub error: Option<Failure>,
    /// The run's own events, in order.
    pub emitted: Vec<Json>,
    /// The invocations that were undone, in order, anywhere in the tree.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undone: Vec<String>,
    /// The calls of models, tools and tasks anywhere in the tree, in the order in which they started. A retry is a call.
    pub calls: Vec<SimulatedCall>,
    /// One entry for the start, and one for each of the script's `events`. For a recording, one for each step of the root.
    pub trace: Vec<Moment>,
    /// What the whole tree's model calls used, as the script's replies give it.
    pub usage: Usage,
    /// One line for each part of the script's `expect` that does not hold.
    pub mismatches: Vec<String>,
    /// The first step of a recording that the agent does not take as it was recorded. The simulation stops there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub differs_at: Option<StepPlace>,
    #[serde(skip)]
    expects: bool,
}

/// One step of one run in a tree.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepPlace {
    /// `/` for the root, `/name` for its child of that name, and so on.
    pub run: String,
    /// The number of the step in that run's history, from 0.
    pub step: u64,
}

impl std::fmt::Display for StepPlace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.run == "/" { write!(f, "step {}", self.step) } else { write!(f, "step {} of {}", self.step, self.run) }
    }
}

/// A call that a simulated tree has started.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SimulatedCall {
    /// The invocation's id, or else its `src`.
    pub name: String,
    /// The request, tool or task that it calls.
    pub src: String,
    /// What it was given.
    pub input: Json,
    /// The step that started it.
    #[serde(flatten)]
    pub started: StepPlace,
}

impl SimulatedCall {
    /// Tests a name as `replies` would: the call's own, that without its `[index]`, or its `src`.
    pub(super) fn is_called(&self, name: &str) -> bool {
        let is_item = self.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('[') && rest.ends_with(']'));
        self.name == name || self.src == name || is_item
    }
}

/// Where a simulated run came to rest, after its start or one of the script's `events`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Moment {
    /// As in [`Simulation::status`].
    pub status: String,
    /// As in [`Simulation::state`].
    pub state: Vec<String>,
    /// Whether the event was refused.
    pub refused: bool,
    /// Why it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Simulation {
    /// Whether the script's `expect` holds; with no `expect`, whether the run is done or waiting.
    pub fn passed(&self) -> bool {
        if self.expects { self.mismatches.is_empty() } else { !matches!(&*self.status, "failed" | "cancelled") }
    }
}

/// What a simulation reports of the steps on its way.
#[derive(Clone, Default)]
pub(super) struct Log {
    /// The root's own events.
    emitted: Vec<Json>,
    undone: Vec<String>,
    calls: Vec<SimulatedCall>,
    runs: BTreeMap<Path, RunLog>,
    names: Names,
}

#[derive(Clone)]
struct RunLog {
    next_step: StepPlace,
    /// The latest try of each job. A call that leaves a queue is asked for again, as the same try.
    turns: BTreeMap<Id, u32>,
}

impl RunLog {
    fn new(label: &str) -> Self {
        Self { next_step: StepPlace { run: label.to_owned(), step: 0 }, turns: BTreeMap::new() }
    }
}

impl Log {
    /// Gives the step that a run will take next.
    pub fn next_step(&self, run: &Path) -> StepPlace {
        self.runs.get(run).map_or_else(|| RunLog::new("/").next_step, |log| log.next_step.clone())
    }
}

impl Watch for Log {
    fn see(&mut self, run: &Run, step: &Step) {
        let undone = step.notes.iter().filter(|note| type_of(note) == UNDONE);
        self.undone.extend(undone.map(|note| note.field("name").to_text().to_string()));
        if run.path.is_root() {
            self.emitted.extend(step.emitted.iter().map(|event| event.to_json()));
        }
        let own = self.runs.entry(run.path.clone()).or_insert_with(|| RunLog::new("/"));
        let mut children = Vec::new();
        for effect in &step.effects {
            match effect {
                Effect::Call(id) => {
                    let Some(job) = run.snapshot.jobs.get(id).filter(|job| job.src != "echo") else { continue };
                    if own.turns.insert(*id, job.progress.turn) == Some(job.progress.turn) {
                        continue;
                    }
                    let asks_for_loop = run.built_in == Some(BuiltIn::ToolLoop) && job.owner == Owner::LOOP_MODEL;
                    let input = if asks_for_loop { LoopInput::of(&run.snapshot).input } else { &job.input };
                    // A summary is asked for on a request's behalf, but is no call of it.
                    let name = job.call_name().as_str().to_owned();
                    let src = if job.progress.is_summarizing() { name.clone() } else { job.src.as_str().to_owned() };
                    let started = own.next_step.clone();
                    self.calls.push(SimulatedCall { name, src, input: input.to_json(), started });
                }
                Effect::Send(child, Message::Start(start)) => {
                    let name = start.name.as_deref().unwrap_or(start.agent.label());
                    let label = self.names.claim(&format!("{}/{name}", own.next_step.run.trim_end_matches('/')));
                    children.push((child.clone(), RunLog::new(&label)));
                }
                _ => {}
            }
        }
        for change in &step.changes {
            if let Change::Job(id, None) = change
                && !run.snapshot.jobs.contains_key(id)
            {
                own.turns.remove(id);
            }
        }
        own.next_step.step += 1;
        self.runs.extend(children);
    }
}

/// Says where a world stands, and compares that with its script's `expect`.
pub(super) fn report<W: Watch>(world: &World<W>, log: Log, trace: Vec<Moment>) -> Simulation {
    let Moment { status, state, .. } = moment(world, None);
    let (output, error) = match world.root().outcome() {
        Some(Outcome::Done(output)) => (output.to_json(), None),
        Some(Outcome::Failed(failure)) => (Json::Null, Some(failure.clone())),
        _ => (Json::Null, None),
    };
    let script = &world.setting.script;
    let mut got = Simulation {
        status,
        state,
        context: world.root().snapshot.context.to_json(),
        output,
        error,
        emitted: log.emitted,
        undone: log.undone,
        calls: log.calls,
        trace,
        usage: world.usage,
        mismatches: Vec::new(),
        differs_at: None,
        expects: script.expect.is_some() || script.recording.is_some(),
    };
    if let Some(expected) = &script.expect {
        got.mismatches = expect::mismatches(&expected.to_json(), &got, &world.setting);
    }
    got
}

pub(super) fn moment<W: Watch>(world: &World<W>, refusal: Option<Refusal>) -> Moment {
    Moment {
        status: world.status().to_owned(),
        state: world.root().snapshot.state.iter().map(ToString::to_string).collect(),
        refused: refusal.is_some(),
        reason: refusal.map(super::reason),
    }
}

/// Tells things of one name apart by their order: `name`, `name#2`, `name#3`.
#[derive(Clone, Default)]
pub(super) struct Names(Map<usize>);

impl Names {
    pub fn claim(&mut self, name: &str) -> Str {
        let count = self.0.entry(name.into()).or_default();
        *count += 1;
        // Something else may really be called `name#2`.
        match *count {
            1 => name.into(),
            count => self.claim(&format!("{name}#{count}")),
        }
    }
}
