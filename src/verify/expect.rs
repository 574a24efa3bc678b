//! Comparing what a simulation gave with what its script expects.

use serde_json::Value as Json;

use super::simulation::{SimulatedCall, Simulation};
use super::world::Setting;
use crate::diagnostic::with_hint;
use crate::machine::data::value::Str;
use crate::machine::definition::check::{Callee, callees};
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::Source;

/// One line for each part of `expect` that does not hold.
pub(super) fn mismatches(expect: &Json, got: &Simulation, setting: &Setting) -> Vec<String> {
    let mut found = Vec::new();
    for (key, wanted) in expect.as_object().into_iter().flatten() {
        match key.as_str() {
            "status" => whole(key, wanted, &got.status.as_str().into(), &mut found),
            "state" => whole(key, &sorted(wanted), &sorted(&got.state.clone().into()), &mut found),
            "output" => whole(key, wanted, &got.output, &mut found),
            "error" => whole(key, wanted, &got.error.as_ref().map(|error| error.code()).into(), &mut found),
            "context" => fields(key, wanted, &got.context, &mut found),
            "undone" => whole(key, wanted, &got.undone.clone().into(), &mut found),
            "emitted" => events(listed(wanted), &got.emitted, &mut found),
            "calls" => calls(wanted, &got.calls, setting, &mut found),
            _ => found.push(format!("`expect` has no key `{key}`")),
        }
    }
    found
}

fn whole(place: &str, wanted: &Json, got: &Json, found: &mut Vec<String>) {
    if !is_same(wanted, got) {
        found.push(format!("{place}: expected {wanted}, got {got}"));
    }
}

/// JSON has one kind of number, so `2.0` is `2`.
pub(super) fn is_same(a: &Json, b: &Json) -> bool {
    match (a, b) {
        (Json::Number(a), Json::Number(b)) if a.is_f64() || b.is_f64() => a.as_f64() == b.as_f64(),
        (Json::Array(a), Json::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (Json::Object(a), Json::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| is_same(a, b)))
        }
        _ => a == b,
    }
}

/// Only the fields that are named count.
fn fields(place: &str, wanted: &Json, got: &Json, found: &mut Vec<String>) {
    let Some(named) = wanted.as_object() else { return whole(place, wanted, got, found) };
    for (field, wanted) in named {
        match got.get(field) {
            Some(got) => whole(&format!("{place}.{field}"), wanted, got, found),
            None => found.push(format!("{place}.{field}: expected {wanted}, got nothing")),
        }
    }
}

fn events(wanted: &[Json], got: &[Json], found: &mut Vec<String>) {
    if wanted.len() != got.len() {
        let kinds: Json = got.iter().map(|event| event["type"].clone()).collect();
        found.push(format!("emitted: expected {} events, got {}: {kinds}", wanted.len(), got.len()));
    }
    for (position, (wanted, got)) in wanted.iter().zip(got).enumerate() {
        fields(&format!("emitted[{position}]"), wanted, got, found);
    }
}

/// A list names every call in order. A map gives, for some names, the number of calls or their inputs.
fn calls(wanted: &Json, got: &[SimulatedCall], setting: &Setting, found: &mut Vec<String>) {
    if let Some(list) = wanted.as_array() {
        return all_calls(list, got, found);
    }
    for (name, wanted) in wanted.as_object().into_iter().flatten() {
        let made: Vec<_> = got.iter().filter(|call| call.is_called(name)).collect();
        let inputs = wanted.as_array().map_or(&[][..], Vec::as_slice);
        let count = wanted.as_u64().map_or(inputs.len(), |count| count as usize);
        if made.is_empty()
            && let Err(why) = check_callable(name, setting)
        {
            found.push(format!("calls.{name}: {why}"));
        } else if made.len() != count {
            let extra =
                made.get(count).map(|call| format!("; one more starts at {}", call.started)).unwrap_or_default();
            found.push(format!("calls.{name}: expected {count}, got {}{extra}", made.len()));
        }
        for (position, (input, call)) in inputs.iter().zip(made).enumerate() {
            fields(&format!("{}: calls.{name}[{position}]", call.started), input, &call.input, found);
        }
    }
}

/// Refuses a name that no call could have, since a test that it is never called could not fail.
fn check_callable(name: &str, Setting { root, registry, script }: &Setting) -> Result<(), String> {
    let own =
        root.program.agents.values().map(|agent| Definition { program: root.program.clone(), agent: agent.clone() });
    let mut known = Vec::<Str>::new();
    for definition in own.chain(registry.agents.values().cloned()) {
        let is_call = |src: &Str| match Source::find(src, &definition, registry) {
            Some(Source::Agent(..)) => script.replies.contains_key(src),
            source => !matches!(source, Some(Source::Echo)),
        };
        for Callee { src, id, .. } in callees(&definition.agent) {
            if is_call(src) || id.as_ref().is_some_and(|id| script.replies.contains_key(id)) {
                known.extend(id.into_iter().chain([src.clone()]));
            }
        }
    }
    // An item is `name[index]`, an undo `undo:name`, and a summary or a tool of an MCP server `name.more`.
    let bare = name.strip_prefix("undo:").unwrap_or(name);
    if known
        .iter()
        .any(|one| bare.strip_prefix(&**one).is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '.'])))
    {
        return Ok(());
    }
    let why = "the agent calls no model, tool or task of that name".to_owned();
    Err(with_hint(why, bare, known.iter().map(Str::as_str)))
}

fn all_calls(wanted: &[Json], got: &[SimulatedCall], found: &mut Vec<String>) {
    for (position, wanted) in wanted.iter().enumerate() {
        let name = wanted.get("name").unwrap_or(wanted);
        let name = name.as_str().map_or_else(|| name.to_string(), str::to_owned);
        let Some(call) = got.get(position) else {
            return found.push(format!("calls[{position}]: expected `{name}`, got no more calls"));
        };
        let place = format!("{}: calls[{position}]", call.started);
        if !call.is_called(&name) {
            return found.push(format!("{place}: expected `{name}`, got `{}`", call.name));
        }
        if let Some(input) = wanted.get("input") {
            fields(&format!("{place}.input"), input, &call.input, found);
        }
    }
    if let Some(call) = got.get(wanted.len()) {
        found.push(format!("{}: calls[{}]: expected no more calls, got `{}`", call.started, wanted.len(), call.name));
    }
}

/// One item stands for a list of one, and nothing for an empty list.
fn listed(items: &Json) -> &[Json] {
    match items {
        Json::Array(items) => items,
        Json::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// The order of states does not matter.
fn sorted(states: &Json) -> Json {
    let mut states = listed(states).to_vec();
    states.sort_by_key(Json::to_string);
    states.into()
}
