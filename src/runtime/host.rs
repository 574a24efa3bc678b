//! What the runtime needs of the program around it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::machine::data::usage::Usage;
use crate::machine::data::value::Value;
use crate::machine::definition::expression::Expr;
use crate::machine::definition::program::{Program, Tool};
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::state::protocol::{AgentRef, CallResult};
use crate::machine::step::jobs::call::{Call, Target};

/// A call, with all that it takes to make it.
pub struct CallRequest {
    pub call: Call,
    /// The agent that makes the call, or that the built-in agent which makes it works for.
    pub agent: AgentRef,
    pub program: Arc<Program>,
    pub idempotency_key: String,
    /// The run's latest step when the call was dispatched.
    pub step: u64,
    /// For a task, the run's context when the call was dispatched.
    pub context: Value,
    pub cancelled: CancellationToken,
}

impl CallRequest {
    /// Finds the tool that is called, in its manifest or among those that the program has registered.
    pub fn tool<'a>(&'a self, registry: &'a Registry) -> Option<&'a Arc<Tool>> {
        match &self.call.target {
            Target::Tool { name, .. } => self.program.tools.get(name),
            Target::Task => registry.tools.get(&self.call.src),
            Target::Model(_) | Target::Echo => None,
        }
    }
}

#[async_trait]
pub trait Host: Send + Sync + 'static {
    fn program(&self, source: &[u8]) -> Result<Program, String>;

    fn script(&self, source: &[u8]) -> Result<Script, String>;

    fn condition(&self, text: &str) -> Result<Expr, String>;

    /// What an agent needs that this process has not registered, if anything.
    fn lacks(&self, definition: &Definition, registry: &Registry, script: Option<&Script>) -> Option<String>;

    /// Dropping the future ends the call.
    async fn perform(
        &self,
        request: &CallRequest,
        on_delta: &(dyn for<'t> Fn(&'t str) + Send + Sync),
    ) -> (CallResult, Usage);

    async fn close(&self);
}
