//! What the `src` of an invocation names.

use std::sync::{Arc, LazyLock};

use super::agent::{Agent, Body, Request, Signature};
use super::check::family;
use super::expression::Expr;
use super::program::{Binding, Program, Tool};
use super::registry::{Definition, Registry};
use crate::machine::data::schema::Schema;
use crate::machine::data::value::{Map, Str};
use crate::machine::state::protocol::BuiltIn;

pub const DECIDE: &str = "agent.decide";
pub const ECHO: &str = "echo";

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Decide,
    Echo,
    Request(&'a Request),
    /// With the tool's name in the program, and the member's name for an MCP server.
    Tool(&'a Arc<Tool>, &'a str, Option<&'a str>),
    Agent(&'a Arc<Program>, &'a Arc<Agent>),
    Task(&'a Signature),
}

impl<'a> Source<'a> {
    pub fn find(src: &'a str, definition: &'a Definition, registry: &'a Registry) -> Option<Self> {
        let Definition { program, agent } = definition;
        let member = || program.mcp_member(src).map(|(tool, server, member)| Self::Tool(tool, server, Some(member)));
        let task =
            |signature| registry.tools.get(src).map_or(Self::Task(signature), |tool| Self::Tool(tool, src, None));
        // An agent is often named after its file, and so after the task that it wraps.
        let own_task = || if agent.name == src { agent.actors.get(src).map(task) } else { None };
        match src {
            DECIDE => Some(Self::Decide),
            ECHO => Some(Self::Echo),
            _ => (agent.requests.get(src).map(|request| Self::Request(request)))
                .or_else(|| program.tools.get(src).map(|tool| Self::Tool(tool, src, None)))
                .or_else(own_task)
                .or_else(|| program.agents.get(src).map(|agent| Self::Agent(program, agent)))
                .or_else(|| registry.agents.get(src).map(|other| Self::Agent(&other.program, &other.agent)))
                .or_else(|| agent.actors.get(src).or_else(|| registry.tasks.get(src)).map(task))
                .or_else(member),
        }
    }

    /// Lists the fields that are bound when `caller` calls this as `src`.
    pub fn bound_fields(self, src: &str, caller: &'a Agent) -> impl Iterator<Item = (&'a Str, &'a Expr)> + use<'a> {
        let (declared, own) = match self {
            // A manifest that declares the host's tool may bind more of its fields.
            Self::Tool(tool, ..) if matches!(tool.binding, Binding::Task | Binding::Worker(_)) => {
                (caller.actors.get(src).map(|actor| &actor.bind), Some(&tool.signature.bind))
            }
            Self::Agent(_, agent) => (None, Some(&agent.bind)),
            _ => (None, self.declared().map(|signature| &signature.bind)),
        };
        let fields = |bind: Option<&'a Map<Expr>>| bind.map(Map::iter).unwrap_or_default();
        fields(declared).chain(fields(own))
    }

    /// Adds to `found` the expressions that a call of this as a tool may evaluate.
    pub fn add_expressions(self, src: &str, caller: &'a Agent, found: &mut Vec<&'a Expr>) {
        for (_, value) in self.bound_fields(src, caller) {
            found.push(value);
        }
        if let Self::Tool(tool, ..) = self {
            found.extend(tool.expressions());
        }
    }

    pub fn is_model(self) -> bool {
        matches!(self, Self::Decide | Self::Request(_))
    }

    pub fn input_schema(self) -> Option<&'a Schema> {
        match self {
            Self::Agent(_, agent) => agent.schemas.input.as_ref(),
            _ => self.declared()?.input.as_ref(),
        }
    }

    /// An agent has none here, because it checks its own output.
    pub fn output_schema(self) -> Option<&'a Schema> {
        self.declared()?.output.as_ref()
    }

    fn declared(self) -> Option<&'a Signature> {
        match self {
            Self::Decide | Self::Echo | Self::Agent(..) => None,
            Self::Request(request) => Some(&request.signature),
            Self::Tool(tool, ..) => Some(&tool.signature),
            Self::Task(signature) => Some(signature),
        }
    }

    pub fn signature(self) -> Signature {
        match self {
            Self::Agent(_, agent) => Signature {
                description: agent.description.clone(),
                input: agent.schemas.input.clone(),
                output: None,
                bind: agent.bind.clone(),
                ..Signature::default()
            },
            _ => self.declared().cloned().unwrap_or_default(),
        }
    }
}

impl Agent {
    pub fn built_in(which: BuiltIn) -> &'static Self {
        static TOOL_LOOP: LazyLock<Agent> = LazyLock::new(|| Agent::new(BuiltIn::ToolLoop.name(), "1", Body::ToolLoop));
        static APPROVAL: LazyLock<Agent> = LazyLock::new(|| Agent::new(BuiltIn::Approval.name(), "1", Body::Approval));
        match which {
            BuiltIn::ToolLoop => &TOOL_LOOP,
            BuiltIn::Approval => &APPROVAL,
        }
    }
}

/// Tests whether an agent, or any that it can start, has an `undo`.
pub fn has_undo(root: &Definition, registry: &Registry) -> bool {
    family(root, registry).iter().flat_map(|member| &member.agent.invokes).any(|invoke| invoke.undo.is_some())
}
