//! The built-in tools that keep values across runs.

use serde_json::json;

use super::agent::{Retry, Signature};
use super::expression::Expr;
use super::program::{Binding, Tool};
use crate::machine::data::schema::Schema;
use crate::machine::data::value::Str;

/// The name under `tools` that stands for all four.
pub const MEMORY: &str = "memory";
/// The bound field that says whose memory a call reaches.
pub const SPACE: &str = "space";
/// In characters. Keys are part of the store's keys, whose length is bounded.
const LONGEST_KEY: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Get,
    Put,
    List,
    Delete,
}

impl Operation {
    /// Gives the tool's name, its description, and the fields of its input that are required and that are optional.
    fn outline(self) -> (&'static str, &'static str, &'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Get => {
                ("memory.get", "Reads what is remembered under a key. Its version is 0 if nothing is.", &["key"], &[])
            }
            Self::Put => (
                "memory.put",
                "Remembers a value for later conversations. To replace a value, give the version that you read.",
                &["key", "value"],
                &["version"],
            ),
            Self::List => (
                "memory.list",
                "Lists what is remembered, by key. If it gives `next`, pass that as `after` for more.",
                &[],
                &["prefix", "after"],
            ),
            Self::Delete => ("memory.delete", "Forgets a key. Give the version that you read.", &["key"], &["version"]),
        }
    }
}

/// Makes the four tools, each bound to this space.
pub fn tools(space: &Expr) -> impl Iterator<Item = (Str, Tool)> {
    [Operation::Get, Operation::Put, Operation::List, Operation::Delete].into_iter().map(|operation| {
        let (name, description, required, optional) = operation.outline();
        let fields = required.iter().chain(optional).chain([&SPACE]);
        let properties: serde_json::Map<_, _> = fields.map(|&field| (field.to_owned(), schema_of(field))).collect();
        let input = json!({"type": "object", "required": required, "properties": properties});
        let signature = Signature {
            description: Some(description.into()),
            input: Some(Schema::new(input.into()).expect("the schema is fixed")),
            bind: [(SPACE.into(), space.clone())].into_iter().collect(),
            ..Signature::default()
        };
        // Only a store that does not answer is worth this. A write that did get through is not made again.
        let retry = Some(Retry { attempts: 5, ..Retry::default() });
        (name.into(), Tool { retry, ..Tool::new(signature, Binding::Memory(operation)) })
    })
}

fn schema_of(field: &str) -> serde_json::Value {
    match field {
        SPACE => json!({"type": ["string", "integer"], "minLength": 1}),
        "key" => json!({"type": "string", "minLength": 1, "maxLength": LONGEST_KEY}),
        "value" => json!({"description": "Text, or any other JSON value."}),
        "version" => json!({"type": "integer", "minimum": 0}),
        _ => json!({"type": "string", "maxLength": LONGEST_KEY}),
    }
}
