//! What a step may read.

use super::facts::Checking;
use crate::machine::data::duration::Millis;
use crate::machine::data::limits::Limits;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::Agent;
use crate::machine::definition::expression::Scope;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::definition::source::Source;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::BuiltIn;
use crate::machine::state::snapshot::{Job, Owner};

/// All that a step may know besides its snapshot and its input.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// For a built-in agent, the agent that it works for.
    pub definition: &'a Definition,
    pub built_in: Option<BuiltIn>,
    pub registry: &'a Registry,
    pub script: Option<&'a Script>,
    /// Those of the tree's root.
    pub limits: &'a Limits,
    /// What expressions know of the tree: `run.root` and `run.labels`.
    pub tree: &'a Value,
    pub id: &'a Str,
    pub path: &'a Path,
    pub now: Millis,
    /// How many runs the tree has started before this step, its root included.
    pub runs: u64,
    pub checking: Checking<'a>,
}

impl<'a> Env<'a> {
    pub fn agent(&self) -> &'a Agent {
        self.definition.agent_for(self.built_in)
    }

    /// Makes the scope of one of the run's expressions.
    pub fn scope<'s>(&self, context: &'s Value, input: &'s Value, now: Millis) -> Scope<'s>
    where
        'a: 's,
    {
        Scope { tree: Some(self.tree), ..Scope::new(context, input, self.id, now) }
    }

    pub fn source<'s>(&self, src: &'s str) -> Option<Source<'s>>
    where
        'a: 's,
    {
        Source::find(src, self.definition, self.registry)
    }

    pub fn asks_model(&self, job: &Job) -> bool {
        self.source(&job.src).is_some_and(Source::is_model)
    }

    /// Whether this job is a tool loop's own call to its model.
    pub fn is_loop(&self, job: &Job) -> bool {
        self.built_in == Some(BuiltIn::ToolLoop) && job.owner == Owner::LOOP_MODEL
    }
}
