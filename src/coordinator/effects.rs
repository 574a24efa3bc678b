//! Gives the runtime this crate's manifest reader, tools and models, and the program's own tasks.

use std::sync::Arc;

use async_trait::async_trait;

use crate::effects::model::Models;
use crate::effects::task::{Call, TaskFn, run_watched, versioned_key};
use crate::effects::tool::{ToolCall, Tools};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Map, Value};
use crate::machine::definition::expression::Expr;
use crate::machine::definition::program::Program;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::state::prompt::{Prompt, ToolKind};
use crate::machine::state::protocol::CallResult;
use crate::machine::step::jobs::call::Target;
use crate::manifest::{self, Manifest};
use crate::runtime::host::{CallRequest, Host};

pub struct Effects {
    tasks: Map<TaskFn>,
    models: Models,
    tools: Tools,
    /// Whether any task may be kept under a version too.
    has_earlier_versions: bool,
}

impl Effects {
    pub fn new(tasks: Map<TaskFn>, models: Models, has_earlier_versions: bool) -> Self {
        Self { tasks, models, tools: Tools::default(), has_earlier_versions }
    }

    async fn task(&self, request: &CallRequest) -> Result<Value, Failure> {
        let CallRequest { call, idempotency_key, step, context, cancelled, .. } = request;
        let earlier = match self.has_earlier_versions {
            true => self.tasks.get(&versioned_key(&call.src, &request.agent.version)),
            false => None,
        };
        let task = earlier.or_else(|| self.tasks.get(&call.src)).ok_or_else(|| unknown(&call.src))?;
        let about = Call {
            run_id: call.run_id.clone(),
            step: *step,
            idempotency_key: idempotency_key.clone(),
            attempt: call.attempt,
            tree: call.tree.clone(),
            cancelled: cancelled.clone(),
            context: context.clone(),
            services: Default::default(),
        };
        run_watched(task, &call.src, call.input.clone(), about).await
    }

    async fn tool(&self, request: &CallRequest, name: &str, member: Option<&str>) -> CallResult {
        let CallRequest { call, program, idempotency_key, .. } = request;
        let Some(tool) = program.tools.get(name) else { return unknown(name).into() };
        let call = ToolCall { scope: call.scope(), member, idempotency_key, attempt: call.attempt };
        self.tools.call(tool, call).await.map_or_else(CallResult::Fault, CallResult::from)
    }

    async fn model(
        &self,
        program: &Program,
        prompt: &Prompt,
        on_delta: &(dyn Fn(&str) + Send + Sync),
    ) -> (CallResult, Usage) {
        let mut offers = Vec::new();
        for offer in &prompt.offers {
            match offer.kind {
                ToolKind::McpServer => match self.tools.offers(program, &offer.name).await {
                    Ok(listed) => offers.extend(listed),
                    Err(failure) => return (failure.into(), Usage::default()),
                },
                ToolKind::Tool | ToolKind::Event => offers.push(offer.clone()),
            }
        }
        let config = program.models.get(&prompt.model).map(Arc::as_ref);
        let (answer, usage) = self.models.ask(config, &Prompt { offers, ..prompt.clone() }, on_delta).await;
        (answer.map_or_else(CallResult::Fault, CallResult::Answer), usage)
    }
}

fn unknown(name: &str) -> Failure {
    Failure::new(code::TOOL_FAILED, format_args!("nothing called `{name}` is registered"))
}

#[async_trait]
impl Host for Effects {
    fn program(&self, source: &[u8]) -> Result<Program, String> {
        manifest::restore(source)
    }

    fn script(&self, source: &[u8]) -> Result<Script, String> {
        manifest::restore_script(source)
    }

    fn condition(&self, text: &str) -> Result<Expr, String> {
        manifest::condition(text)
    }

    fn lacks(&self, definition: &Definition, registry: &Registry, script: Option<&Script>) -> Option<String> {
        if definition.program.hash.is_empty() {
            return None;
        }
        let manifest = Manifest { program: definition.program.clone() };
        let findings = manifest.unrunnable(registry, script, &|name, config| self.models.knows(name, config));
        findings.into_iter().next().map(|finding| finding.message)
    }

    async fn perform(
        &self,
        request: &CallRequest,
        on_delta: &(dyn for<'t> Fn(&'t str) + Send + Sync),
    ) -> (CallResult, Usage) {
        // Boxed, so that a task's call does not carry the room that a client needs.
        let result = match &request.call.target {
            Target::Echo => CallResult::Output(request.call.input.clone()),
            Target::Task => self.task(request).await.map_or_else(CallResult::from, CallResult::Output),
            Target::Tool { name, member } => Box::pin(self.tool(request, name, member.as_deref())).await,
            Target::Model(prompt) => return Box::pin(self.model(&request.program, prompt, on_delta)).await,
        };
        (result, Usage::default())
    }

    async fn close(&self) {
        self.tools.close().await;
    }
}
