//! Which of the limits that trees share a call must keep within.

use std::sync::Arc;

use crate::machine::data::value::Str;
use crate::machine::definition::flow::{Flow, Limit};
use crate::machine::definition::program::{Binding, Program};
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::source::Source;
use crate::machine::step::env::Env;

/// A limit, with the model, the tool or the agent that it is counted for.
#[derive(Clone, Debug)]
pub struct SharedLimit {
    /// For people, and also what tells this limit from others.
    pub subject: Str,
    pub limit: Arc<Limit>,
}

/// Gives the version of an agent whose limits hold: the one that this process has loaded, if it has one.
///
/// A limit is about the world and not about the run. Under an older and lower one, a run could wait for ever among newer ones.
pub fn in_force<'a>(own: &'a Definition, registry: &'a Registry) -> &'a Definition {
    registry.agents.get(&own.agent.name).unwrap_or(own)
}

/// Names a model. Two manifests may have one name for different models.
pub fn model_subject(program: &Program, name: &str) -> Str {
    match program.models.get(name) {
        Some(config) => format!("the model `{name}` ({}/{})", config.provider, config.model).into(),
        None => format!("the model `{name}`").into(),
    }
}

pub fn of_model(program: &Program, name: &str) -> Vec<SharedLimit> {
    let flow = program.models.get(name).map(|config| &config.flow).filter(|flow| is_shared(flow));
    flow.map_or_else(Vec::new, |flow| first_of(&[(model_subject(program, name), flow)]))
}

/// Lists the limits of a tool or a task. A tool of an MCP server counts toward those of the server that it lacks.
pub fn of_tool(env: &Env<'_>, src: &str, source: Source<'_>) -> Vec<SharedLimit> {
    if !matches!(source, Source::Tool(..) | Source::Task(_)) {
        return Vec::new();
    }
    let current = in_force(env.definition, env.registry);
    let Definitions { own, inherited } = match Source::find(src, current, env.registry) {
        Some(source @ (Source::Tool(..) | Source::Task(_))) => definitions(current, src, source),
        _ => definitions(env.definition, src, source),
    };
    if !own.is_some_and(is_shared) && !inherited.is_some_and(|(_, flow)| is_shared(flow)) {
        return Vec::new();
    }
    let flows = own.map(|flow| (src, flow)).into_iter().chain(inherited).filter(|(_, flow)| is_shared(flow));
    first_of(&Vec::from_iter(flows.map(|(name, flow)| (format!("the tool `{name}`").into(), flow))))
}

/// Gives the plain `concurrency` that a manifest declares for a task.
pub fn local_concurrency(env: &Env<'_>, src: &str) -> Option<usize> {
    env.definition.agent.actors.get(src)?.flow.local_concurrency
}

/// Where the limits of a tool may be stated.
struct Definitions<'a> {
    own: Option<&'a Flow>,
    /// Under the name that they are counted for.
    inherited: Option<(&'a str, &'a Flow)>,
}

fn definitions<'a>(definition: &'a Definition, src: &'a str, source: Source<'a>) -> Definitions<'a> {
    match source {
        Source::Tool(_, name, Some(member)) => {
            let server = definition.program.tools.get(name);
            Definitions {
                own: server.and_then(|server| server.members.get(member)).map(|tool| &tool.signature.flow),
                inherited: server.map(|server| (name, &server.signature.flow)),
            }
        }
        Source::Tool(tool, ..) => {
            let declared = definition.agent.actors.get(src).filter(|_| matches!(tool.binding, Binding::Task));
            Definitions { own: Some(&tool.signature.flow), inherited: declared.map(|actor| (src, &actor.flow)) }
        }
        Source::Task(signature) => Definitions { own: Some(&signature.flow), inherited: None },
        _ => Definitions { own: None, inherited: None },
    }
}

fn is_shared(flow: &Flow) -> bool {
    flow.concurrency.is_some() || flow.rate.is_some()
}

/// Gives the first `concurrency`, and then the first `rate`. A call takes them in that order, so that its turn at the
/// rate comes just before it starts.
fn first_of(flows: &[(Str, &Flow)]) -> Vec<SharedLimit> {
    let first = |kind: fn(&Flow) -> Option<Arc<Limit>>| {
        flows.iter().find_map(|(subject, flow)| Some(SharedLimit { subject: subject.clone(), limit: kind(flow)? }))
    };
    first(|flow| flow.concurrency.clone()).into_iter().chain(first(|flow| flow.rate.clone())).collect()
}
