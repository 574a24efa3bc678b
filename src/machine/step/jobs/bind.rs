//! Bound fields: those of a call's input that the definition sets, and neither a model nor any other caller can.

use serde_json::Value as Json;

use crate::machine::data::failure::{Failure, code};
use crate::machine::data::unknown;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::Agent;
use crate::machine::definition::expression::{Expr, Scope};
use crate::machine::step::env::Env;
use crate::machine::step::transaction::Fallible;

/// Lists the fields that are bound in every call of `src`.
pub fn fields_of<'a>(env: &Env<'a>, src: &'a str) -> impl Iterator<Item = (&'a Str, &'a Expr)> + use<'a> {
    let caller: &'a Agent = &env.definition.agent;
    env.source(src).map(|source| source.bound_fields(src, caller)).into_iter().flatten()
}

/// Gives the input that `scope` holds for a call of `src`, with its bound fields set.
pub fn apply(env: &Env<'_>, src: &str, scope: &Scope<'_>) -> Fallible<Value> {
    let mut input = scope.input.clone();
    for (field, expr) in fields_of(env, src) {
        input = unknown::opened(input);
        if !matches!(input, Value::Map(_) | Value::Null) {
            let why = format!("the input of `{src}` must be an object, because its field `{field}` is bound");
            return Err(Failure::new(code::INVALID_INPUT, why));
        }
        let Some(value) = expr.eval_strictly(scope)?.filter(|value| !value.is_null()) else {
            return Err(expr.failure(format_args!("`{src}` is not called, because its bound `{field}` is missing")));
        };
        // It goes last, so that it also wins in a decoder that takes `Customer` for `customer`.
        input = input.without(field).with(field, value);
    }
    Ok(input)
}

/// Gives an input's schema without its bound fields, for a model to see.
pub fn hide<'f>(schema: &Value, fields: impl IntoIterator<Item = &'f Str>) -> Value {
    let fields: Vec<&str> = fields.into_iter().map(|field| &**field).collect();
    if fields.is_empty() {
        return schema.clone();
    }
    let mut schema = schema.to_json();
    remove_properties(&mut schema, &fields);
    let pointer = schema["$ref"].as_str().and_then(|reference| reference.strip_prefix('#')).map(str::to_owned);
    if let Some(referred) = pointer.and_then(|pointer| schema.pointer_mut(&pointer)) {
        remove_properties(referred, &fields);
    }
    schema.into()
}

fn remove_properties(schema: &mut Json, fields: &[&str]) {
    if let Some(Json::Object(properties)) = schema.get_mut("properties") {
        properties.retain(|name, _| !fields.contains(&name.as_str()));
    }
    if let Some(Json::Array(required)) = schema.get_mut("required") {
        required.retain(|name| name.as_str().is_none_or(|name| !fields.contains(&name)));
    }
    for keyword in ["allOf", "anyOf", "oneOf"] {
        if let Some(Json::Array(branches)) = schema.get_mut(keyword) {
            for branch in branches {
                remove_properties(branch, fields);
            }
        }
    }
}
