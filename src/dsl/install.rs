//! Joining Rust agents to the manifests and the names of one coordinator.

use std::fmt::Display;
use std::sync::Arc;

use super::draft::{Blueprint, mistake, place, unknown};
use crate::effects::task::{Services, TaskFn, versioned_key};
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::agent::{Agent, Signature};
use crate::machine::definition::chat::defer_messages;
use crate::machine::definition::expression::Place;
use crate::machine::definition::program::Program;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::source::Source;
use crate::manifest::{Finding, Manifest, ManifestError};

/// Holds a builder's Rust definitions until all the names that they may use are known.
#[derive(Default)]
pub struct Pending {
    pub blueprints: Vec<Blueprint>,
    /// Versions that only old runs use.
    pub earlier: Vec<Blueprint>,
    pub services: Services,
    pub denies_warnings: bool,
    mistakes: Vec<Finding>,
}

/// Puts the agent's name before the finding's path, because one Rust file may define several.
fn within(agent: &str, mut finding: Finding) -> Finding {
    finding.path = format!("{agent}.{}", finding.path).trim_end_matches('.').to_owned();
    finding
}

/// Runs a check on manifests and on the programs of Rust agents, and gathers its findings.
pub fn findings(programs: &[Manifest], check: impl Fn(&Manifest) -> Vec<Finding>) -> Vec<Finding> {
    let found = programs.iter().flat_map(|one| check(one).into_iter().map(move |finding| (&one.program, finding)));
    found
        .map(|(program, finding)| match program.entry.as_ref().filter(|_| program.hash.is_empty()) {
            Some(agent) => within(agent, finding),
            None => finding,
        })
        .collect()
}

impl Pending {
    #[track_caller]
    pub fn mistake(&mut self, name: &str, why: impl Display) {
        self.mistakes.push(mistake(&place(name), why));
    }

    /// Registers the agents after those of `manifests`, and returns each as a program of its own, fit for lint.
    pub fn install(
        self,
        manifests: &[Manifest],
        registry: &mut Registry,
        tasks: &mut Map<TaskFn>,
    ) -> Result<Vec<Manifest>, ManifestError> {
        let Self { blueprints, earlier, denies_warnings, mut mistakes, .. } = self;
        let mut agents = Vec::new();
        let all = blueprints.into_iter().map(|one| (one, false)).chain(earlier.into_iter().map(|one| (one, true)));
        for (Blueprint { mut agent, limits, tasks: own, children, usages, mistakes: found }, is_earlier) in all {
            mistakes.extend(found.into_iter().map(|finding| within(&agent.name, finding)));
            for usage in usages {
                agent
                    .remarks
                    .extend(signature_of(&usage.src, manifests, registry).and_then(|callee| usage.check(&callee)));
            }
            for (src, (signature, task)) in own {
                // The current version may have a task of the same name, with other types.
                let key = if is_earlier { versioned_key(&src, &agent.version) } else { src.clone() };
                if is_earlier {
                    agent.actors.insert(src.clone(), signature.clone());
                }
                registry.tasks.entry(src).or_insert(signature);
                tasks.insert(key, task);
            }
            defer_messages(&mut agent);
            agents.push((Arc::new(agent), limits, children, is_earlier));
        }
        let programs = || manifests.iter().map(|manifest| &manifest.program);
        let mut installed = Vec::new();
        for (agent, limits, children, is_earlier) in &agents {
            let (name, version) = (&agent.name, &agent.version);
            // A parent starts the version of a child that it was written against, if the program still has it.
            let is_child = |other: &Agent| children.contains(&(other.name.clone(), other.version.clone()));
            let held = agents.iter().filter(|(other, .., is_earlier)| *is_earlier && is_child(other));
            let visible = held.map(|(other, ..)| other).chain([agent]);
            let program = Arc::new(Program {
                entry: Some(name.clone()),
                agents: visible.map(|one| (one.name.clone(), one.clone())).collect(),
                tools: programs().flat_map(|program| program.tools.clone()).collect(),
                models: programs().flat_map(|program| program.models.clone()).collect(),
                limits: *limits,
                ..Program::default()
            });
            let definition = Definition { program, agent: agent.clone() };
            let mut refuse = |why: String| mistakes.push(within(name, mistake(&agent.place, why)));
            if !is_earlier {
                if registry.agents.insert(name.clone(), definition.clone()).is_some() {
                    refuse(format!("two agents are called `{name}`"));
                }
            } else if registry.rust_agent(name, version).is_some() {
                refuse(format!("version {version} of `{name}` is registered twice"));
            } else if registry.migrations.contains_key(&(name.clone(), version.clone())) {
                refuse(format!("version {version} is kept for old runs, and also has a migration; choose one"));
            } else {
                registry.earlier.insert((name.clone(), version.clone()), definition.clone());
            }
            installed.push(definition);
        }
        for definition in &installed {
            mistakes.extend(unknown_names(definition, manifests, registry));
        }
        let is_installed = |name: &Str| installed.iter().any(|definition| definition.agent.name == *name);
        for (name, _) in registry.migrations.keys().filter(|(name, _)| !is_installed(name)) {
            mistakes.push(mistake(&unlocated(name), "it has a migration, and no Rust definition to migrate to"));
        }
        for ((name, _), migration) in &registry.migrations {
            let Some(new) = registry.rust_agent(name, &migration.to) else { continue };
            for (old, renamed) in migration.renames.iter().filter(|(_, renamed)| !new.agent.has_state(renamed)) {
                let why =
                    format!("a migration renames `{old}` to `{renamed}`, which version {} does not have", migration.to);
                mistakes.push(mistake(&unlocated(name), why));
            }
        }
        if !mistakes.is_empty() {
            return Err(ManifestError::new(mistakes));
        }
        let installed: Vec<_> =
            installed.into_iter().map(|definition| Manifest { program: definition.program }).collect();
        report_warnings(manifests, &installed, registry, denies_warnings)?;
        Ok(installed)
    }
}

fn unlocated(agent: &Str) -> Place {
    Place { path: agent.clone(), ..Place::default() }
}

/// Finds the schemas of a registered task, or of a manifest's tool or agent.
fn signature_of(src: &str, manifests: &[Manifest], registry: &Registry) -> Option<Signature> {
    let tool = || manifests.iter().find_map(|manifest| Some(manifest.program.tools.get(src)?.signature.clone()));
    let agent = || {
        let schemas = &registry.agents.get(src)?.agent.schemas;
        Some(Signature { input: schemas.input.clone(), output: schemas.output.clone(), ..Signature::default() })
    };
    tool().or_else(agent).or_else(|| registry.tasks.get(src).cloned())
}

/// Logs lint's warnings, or fails on them. A manifest's are logged at a lower level, since `dormouse lint` shows them.
fn report_warnings(
    manifests: &[Manifest],
    rust: &[Manifest],
    registry: &Registry,
    deny: bool,
) -> Result<(), ManifestError> {
    let warnings = |programs| {
        let mut found = findings(programs, |program| program.lint_with(registry, None));
        found.retain(|finding| !finding.is_error());
        found
    };
    if deny {
        let all = [warnings(manifests), warnings(rust)].concat();
        return if all.is_empty() { Ok(()) } else { Err(ManifestError::new(all)) };
    }
    for Finding { code, message, path, file, line, .. } in warnings(rust) {
        tracing::warn!(code, path, at = format!("{file}:{line}"), "{message}");
    }
    if tracing::enabled!(tracing::Level::DEBUG) {
        for Finding { code, message, path, file, line, .. } in warnings(manifests) {
            tracing::debug!(code, path, at = format!("{file}:{line}"), "{message}");
        }
    }
    Ok(())
}

/// Finds the names that an agent invokes or offers a model, and that are defined nowhere or twice.
fn unknown_names(definition: &Definition, manifests: &[Manifest], registry: &Registry) -> Vec<Finding> {
    let agent = &definition.agent;
    let offered = agent.requests.values().flat_map(|request| request.tools.iter().map(|tool| (tool, &request.place)));
    let used = agent.invokes.iter().map(|invoke| (&invoke.src, &invoke.place)).chain(offered);
    let known = || registry.agents.keys().chain(registry.tasks.keys()).chain(definition.program.tools.keys());
    let problem = |name: &Str| match Source::find(name, definition, registry) {
        None => Some(unknown("registered agent, task or tool", name, known())),
        Some(Source::Tool(_, tool, _))
            if manifests.iter().filter(|one| one.program.tools.contains_key(tool)).count() > 1 =>
        {
            Some(format!("two registered manifests have a tool `{tool}`"))
        }
        Some(_) => None,
    };
    used.filter_map(|(name, place)| Some(within(&agent.name, mistake(place, problem(name)?)))).collect()
}
