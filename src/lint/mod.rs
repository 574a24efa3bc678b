//! Mistakes that show in an agent's definition, without running it.

mod bind;
mod chart;
mod chat;
mod checks;
mod decisions;
mod environment;
mod fields;
mod graph;
mod limits;
mod loops;
mod names;
mod no_effect;
mod parts;
mod routes;
mod schedules;
mod unprovided;

use std::sync::Arc;

pub(crate) use checks::{check_goal, check_own, named_sources, places};
pub(crate) use parts::{actions, declared_fields, fixed_text, invokes};
pub(crate) use unprovided::{KnowsModel, unrunnable};

use crate::diagnostic::{Finding, MOST_FINDINGS};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::expression::Place;
use crate::machine::definition::program::Program;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script;
use crate::machine::definition::source::Source;

/// Gives the errors and then the warnings, without their source lines.
pub(crate) fn lint(program: &Arc<Program>, registry: &Registry, script: Option<&script::Script>) -> Vec<Finding> {
    let mut found = Found::default();
    for subject in Subject::all(program, registry, script) {
        names::check(&subject, &mut found);
        fields::check(&subject, &mut found);
        checks::check(&subject, &mut found);
        limits::check(&subject, &mut found);
        routes::check(&subject, &mut found);
        chat::check(&subject, &mut found);
        decisions::check(&subject, &mut found);
        loops::check(&subject, &mut found);
        no_effect::check(subject.agent(), &mut found);
        match &subject.agent().body {
            Body::Chart(body) => chart::check(subject.agent(), body, &mut found),
            Body::Graph(body) => graph::check(subject.agent(), body, &mut found),
            Body::ToolLoop | Body::Approval => {}
        }
    }
    names::check_tools(program, &mut found);
    fields::check_tools(program, &mut found);
    bind::check(program, &mut found);
    environment::check(program, &mut found);
    schedules::check(program, registry, &mut found);
    [found.errors, found.warnings].concat()
}

/// One agent, with all that its names may refer to.
struct Subject<'a> {
    definition: Definition,
    registry: &'a Registry,
    script: Option<&'a script::Script>,
}

impl<'a> Subject<'a> {
    fn all(
        program: &'a Arc<Program>,
        registry: &'a Registry,
        script: Option<&'a script::Script>,
    ) -> impl Iterator<Item = Self> {
        let definitions =
            program.agents.values().map(|agent| Definition { program: program.clone(), agent: agent.clone() });
        definitions.map(move |definition| Self { definition, registry, script })
    }

    fn agent(&self) -> &Agent {
        &self.definition.agent
    }

    fn source<'s>(&'s self, src: &'s str) -> Option<Source<'s>> {
        Source::find(src, &self.definition, self.registry)
    }

    fn script_answers(&self, key: &str) -> bool {
        self.script.is_some_and(|script| script.replies.contains_key(key))
    }
}

/// Errors and warnings are capped apart, so that warnings never crowd out an error.
#[derive(Default)]
struct Found {
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

impl Found {
    fn error(&mut self, code: &'static str, place: &Place, why: String, fix: impl FnOnce(Finding) -> Finding) {
        if self.errors.len() < MOST_FINDINGS {
            self.errors.push(fix(Finding::error(code, place, why)));
        }
    }

    fn warn(&mut self, code: &'static str, place: &Place, why: String, fix: impl FnOnce(Finding) -> Finding) {
        if self.warnings.len() < MOST_FINDINGS {
            self.warnings.push(fix(Finding::warning(code, place, why)));
        }
    }
}

#[cfg(test)]
mod tests;
