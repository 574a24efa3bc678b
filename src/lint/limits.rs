//! Limits that would not hold: agents that can start themselves without end or past their own `concurrency`, and a
//! budget that cannot count a model's calls.

use std::collections::HashSet;

use super::{Found, Subject, parts};
use crate::diagnostic::code;
use crate::machine::data::limits::Limits;
use crate::machine::data::value::Str;
use crate::machine::definition::agent::Invoke;
use crate::machine::definition::check::{callees, calls_of};
use crate::machine::definition::program::ModelConfig;
use crate::machine::definition::source::Source;

pub fn check(subject: &Subject<'_>, found: &mut Found) {
    check_growth(subject, found);
    check_deadlock(subject, found);
    check_prices(subject, found);
}

/// A call of a model without a `price` costs nothing, so it would never spend the budget.
fn check_prices(subject: &Subject<'_>, found: &mut Found) {
    let program = &subject.definition.program;
    if program.limits.cost.is_none() {
        return;
    }
    for invoke in parts::invokes(subject.agent()) {
        let (prompt, summarizer) = match (subject.source(&invoke.src), &invoke.input) {
            (Some(Source::Request(request)), _) => {
                (&request.prompt, request.compact.as_ref().and_then(|compact| compact.model.as_ref()))
            }
            (Some(Source::Decide), Some(input)) => (input, None),
            _ => continue,
        };
        for first in parts::fixed_text(prompt, "model").into_iter().chain(summarizer) {
            let fallbacks = program.models.get(first).into_iter().flat_map(|config| &config.fallback);
            for name in [first].into_iter().chain(fallbacks) {
                let spelled = ModelConfig::parse(name);
                let config = program.models.get(name).map(|config| &**config).or(spelled.as_ref());
                // Ollama's models are local, and the host may price one that the manifest does not know.
                if config.is_some_and(|config| config.price.is_none() && config.provider != "ollama") {
                    let why = format!("`limits.cost` does not count the calls of `{name}`, which has no `price`");
                    found
                        .warn(code::NO_EFFECT, &prompt.place, why, |finding| finding.fix("give it one under `models`"));
                }
            }
        }
    }
}

/// A run keeps its slot while it waits for its children. With a key, they may count elsewhere.
fn check_deadlock(subject: &Subject<'_>, found: &mut Found) {
    let agent = subject.agent();
    if agent.concurrency.as_ref().is_some_and(|limit| limit.key.as_ref().is_none_or(|key| !key.mentions("input")))
        && let Some(invoke) = agent.invokes.iter().find(|invoke| leads_back(subject, invoke))
    {
        let why =
            format!("`{}` can start itself, so its runs may fill its `concurrency` and wait for ever", agent.name);
        found
            .warn(code::LIKELY_MISTAKE, &invoke.place, why, |finding| finding.fix("limit its tools or models instead"));
    }
}

fn check_growth(subject: &Subject<'_>, found: &mut Found) {
    let (agent, limits) = (subject.agent(), subject.definition.program.limits);
    // A `depth` that the manifest sets is its author's answer too.
    if limits.runs.is_some() || limits.depth < Limits::default().depth {
        return;
    }
    let recursive: Vec<_> = agent.invokes.iter().filter(|invoke| leads_back(subject, invoke)).collect();
    // One child for each level is a chain, which `depth` bounds well enough.
    if let Some(first) = recursive.first()
        && (recursive.len() > 1 || first.for_each.is_some() || agent.requests.contains_key(&first.src))
    {
        let why = format!("`{}` can start several copies of itself, and so can each of those", agent.name);
        found.warn(code::UNBOUNDED_TREE, &first.place, why, |finding| finding.fix("set `limits.runs`"));
    }
}

/// Tests whether an invocation or its model starts the subject again, at once or through other agents of its manifest.
fn leads_back(subject: &Subject<'_>, invoke: &Invoke) -> bool {
    let agents = &subject.definition.program.agents;
    let is_agent = |src: &&Str| matches!(subject.source(src), Some(Source::Agent(..)));
    let mut open: Vec<_> = calls_of(subject.agent(), &invoke.src).filter(is_agent).collect();
    let mut seen = HashSet::new();
    while let Some(name) = open.pop() {
        if *name == subject.agent().name {
            return true;
        }
        if let Some(agent) = agents.get(name)
            && seen.insert(name)
        {
            // An agent is often named after the task that it wraps.
            open.extend(
                callees(agent).into_iter().map(|callee| callee.src).filter(|src| !agent.actors.contains_key(*src)),
            );
        }
    }
    false
}
