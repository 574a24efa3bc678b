//! Checks that name what does not exist. Such a check would never be met, and so would prove anything.

use std::sync::LazyLock;

use regex::Regex;

use super::fields::first_unknown;
use super::{Found, Subject, parts};
use crate::diagnostic::{code, with_hint};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::definition::chart::Kind;
use crate::machine::definition::check::{Callee, Check, Test, callees, counts, family, public_name};
use crate::machine::definition::program::Binding;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::source::Source;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is fixed")
}

static QUOTED: LazyLock<Regex> = LazyLock::new(|| pattern(r#"['"]([^'"]*)['"]"#));
static SOURCES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\bcall\.src\s*(?:[=!]=\s*['"][^'"]*['"]|(?:not\s+)?in\s*[\[(][^\])]*[\])])|['"][^'"]*['"]\s*[=!]=\s*call\.src\b"#,
    )
});
static STATES: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"['"]([^'"]*)['"]\s+(?:not\s+)?in\s+state\s*(?:$|[\w})])"#));

pub fn check(subject: &Subject<'_>, found: &mut Found) {
    let (agent, program) = (subject.agent(), &subject.definition.program);
    for check in &agent.checks {
        if let Err(why) = check_own(check, &subject.definition, subject.registry) {
            found.error(code::UNKNOWN_NAME, &check.place, format!("the check `{}`: {why}", check.name), |finding| {
                finding
            });
        }
    }
    let calls_it = |other: &Agent| other.name != agent.name && callees(other).iter().any(|one| *one.src == agent.name);
    let others = program.agents.values().chain(subject.registry.agents.values().map(|other| &other.agent));
    let repeats = |parent: &Agent, own: &Check| parent.checks.iter().any(|one| !one.is_wanted && one.goal == own.goal);
    if agent.checks.iter().any(|check| !check.is_wanted)
        && let Some(parent) = others.into_iter().find(|other| calls_it(other))
        && let Some(check) = agent.checks.iter().find(|check| !check.is_wanted && !repeats(parent, check))
    {
        let why = format!("the checks of `{}` do not hold where it is a child of `{}`", agent.name, parent.name);
        found.warn(code::NO_EFFECT, &check.place, why, |finding| finding.fix("declare them in the agent at the root"));
    }
}

/// Lists the paths of the states or nodes that can be entered.
pub(crate) fn places(agent: &Agent) -> Vec<Str> {
    match &agent.body {
        Body::Chart(chart) => {
            let states = chart.states.iter().skip(1).filter(|state| !matches!(state.kind, Kind::History { .. }));
            states.map(|state| state.path.clone()).collect()
        }
        Body::Graph(graph) => graph.nodes.keys().cloned().collect(),
        Body::ToolLoop | Body::Approval => Vec::new(),
    }
}

/// Lists the texts that a goal compares `call.src` with. The flag says that it does nothing else with it.
pub(crate) fn named_sources(goal: &str) -> (Vec<Str>, bool) {
    let uses: Vec<_> = SOURCES.find_iter(goal).map(|found| found.as_str()).collect();
    let names = uses.iter().flat_map(|one| QUOTED.captures_iter(one)).map(|found| public_name(&found[1]).into());
    let others =
        goal.matches("call").count() - goal.matches("call.input").count() - goal.matches("call.approved").count();
    (names.collect(), uses.len() == others)
}

/// As [`check_goal`], for a check of the agent itself. A running tree does not count its root's steps.
pub(crate) fn check_own(check: &Check, root: &Definition, registry: &Registry) -> Result<(), String> {
    if check.mentions("step") {
        Err("a check cannot read `step`".to_owned())
    } else {
        check_goal(check, root, registry)
    }
}

/// Says what a goal names that the agent at the root of a tree does not have.
pub(crate) fn check_goal(check: &Check, root: &Definition, registry: &Registry) -> Result<(), String> {
    let agents = family(root, registry);
    if let Test::Enters(name, path) = &check.test {
        if agents.iter().any(|one| one.agent.name == *name && places(&one.agent).contains(path)) {
            return Ok(());
        }
        let of_children = agents[1..].iter().flat_map(|Definition { agent, .. }| {
            places(agent).into_iter().map(move |path| Str::from(format!("{}/{path}", agent.name)))
        });
        let known: Vec<_> = places(&root.agent).into_iter().chain(of_children).collect();
        let why = format!("there is no state `{}`", check.goal);
        return Err(with_hint(why, &check.goal, known.iter().map(Str::as_str)));
    }
    let called = agents.iter().flat_map(|owner| callees(&owner.agent).into_iter().map(move |callee| (owner, callee)));
    let calls = Calls { all: called.collect(), registry };
    let (sources, are_all_named) = named_sources(&check.goal);
    for src in &sources {
        calls.check_source(src)?;
    }
    for path in check.reads() {
        match path.split('.').collect::<Vec<_>>()[..] {
            ["context", field, ..] => check_field(&root.agent, field)?,
            ["input", _, ..] => {
                let schema = root.agent.schemas.input.as_ref();
                if let Some((field, _)) =
                    schema.and_then(|schema| first_unknown(schema.json(), &path["input.".len()..]))
                {
                    return Err(format!("the input has no field `{field}`"));
                }
            }
            ["done"] => return Err("`done` needs a name, as in `done.charge` or `done.server.tool`".to_owned()),
            ["done", ..] => calls.check_counted(&path["done.".len()..], &check.counted)?,
            ["call", "input", _, ..] => {
                let is_only = are_all_named && !check.goal.contains("!=") && !check.goal.contains("not in");
                calls.check_input(&path["call.input.".len()..], if is_only { &sources } else { &[] })?;
            }
            ["call" | "context" | "input"] | ["call", "src" | "input" | "approved"] | ["state" | "step", ..] => {}
            _ => {
                return Err(format!(
                    "a goal can read `state`, `context`, `input`, `done` and `call`, and not `{path}`"
                ));
            }
        }
    }
    check_states(&check.goal, &root.agent)
}

fn check_field(agent: &Agent, field: &str) -> Result<(), String> {
    let declared = || Some(parts::declared_fields(agent)?.into_keys().collect());
    match agent.context_fields.clone().or_else(declared) {
        Some(known) if !known.iter().any(|known| known == field) => {
            Err(with_hint(format!("the context has no field `{field}`"), field, known.iter().map(Str::as_str)))
        }
        _ => Ok(()),
    }
}

fn check_states(goal: &str, agent: &Agent) -> Result<(), String> {
    let states = places(agent);
    for found in STATES.captures_iter(goal) {
        let state = &found[1];
        if !states.iter().any(|known| known == state) {
            return Err(with_hint(format!("there is no state `{state}`"), state, states.iter().map(Str::as_str)));
        }
        let Body::Chart(chart) = &agent.body else { continue };
        let Some(named) = chart.find(state).map(|id| &chart.states[id]) else { continue };
        if let Some(&inner) = named.children.first() {
            let inner = &chart.states[inner].path;
            return Err(format!("`state` lists only the innermost states, such as `{inner}`, and never `{state}`"));
        }
        if named.kind == Kind::Choice {
            return Err(format!("a choice is left at once, so `state` never lists `{state}`; name it alone"));
        }
    }
    Ok(())
}

/// All that the agents of a tree may call, each with its caller.
struct Calls<'a> {
    all: Vec<(&'a Definition, Callee<'a>)>,
    registry: &'a Registry,
}

impl Calls<'_> {
    fn is_server(&self, owner: &Definition, src: &str) -> bool {
        let source = Source::find(src, owner, self.registry);
        matches!(source, Some(Source::Tool(tool, _, None)) if matches!(tool.binding, Binding::Mcp(_)))
    }

    fn matching(&self, name: &str) -> impl Iterator<Item = &(&Definition, Callee<'_>)> {
        self.all.iter().filter(move |(owner, callee)| {
            public_name(callee.src) == name || (self.is_server(owner, callee.src) && counts(callee.src, name))
        })
    }

    fn nothing_calls(&self, name: &str) -> String {
        with_hint(format!("nothing calls `{name}`"), name, self.all.iter().map(|(_, callee)| public_name(callee.src)))
    }

    fn check_source(&self, src: &str) -> Result<(), String> {
        match self.matching(src).next() {
            Some((owner, _)) if self.is_server(owner, src) => {
                Err(format!("`{src}` is an MCP server, and a call names one of its tools, as `{src}.TOOL`"))
            }
            Some(_) => Ok(()),
            None => Err(self.nothing_calls(src)),
        }
    }

    fn check_counted(&self, name: &str, all: &[Str]) -> Result<(), String> {
        if let Some(inner) = all.iter().find(|other| *other != name && counts(name, other)) {
            return Err(format!("one goal cannot read both `done.{name}` and `done.{inner}`"));
        }
        let is_named = |callee: &Callee<'_>| counts(name, callee.src) || callee.id.as_deref() == Some(name);
        if self.matching(name).next().is_some() || self.all.iter().any(|(_, callee)| is_named(callee)) {
            return Ok(());
        }
        Err(self.nothing_calls(name))
    }

    /// Refuses a field that no call of `sources` can have. With no `sources`, it looks at every call.
    fn check_input(&self, path: &str, sources: &[Str]) -> Result<(), String> {
        let field = path.split('.').next().unwrap_or_default();
        let may_have = |(owner, callee): &(&Definition, Callee<'_>)| {
            let signature = Source::find(callee.src, owner, self.registry).map(Source::signature).unwrap_or_default();
            let written = callee.input.and_then(|input| input.source()).and_then(Value::as_map);
            match (written, &signature.input) {
                _ if signature.bind.contains_key(field) => true,
                (Some(fields), _) if fields.contains_key(field) => true,
                (_, Some(schema)) => first_unknown(schema.json(), path).is_none(),
                (written, None) => written.is_none(),
            }
        };
        let is_possible = match sources {
            [] => self.all.iter().any(may_have),
            _ => sources.iter().any(|src| self.matching(src).any(may_have)),
        };
        if is_possible { Ok(()) } else { Err(format!("no such call has `{path}` in its input")) }
    }
}
