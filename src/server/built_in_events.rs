//! The schemas of the built-in events, for the OpenAPI document.

use serde_json::{Value, json};

/// A field whose name ends with `?` may be left out.
const EVENTS: &[(&str, &[&str], &str)] = &[
    ("run.started", &[], "The run has started."),
    ("run.queued", &["reason"], "It, or one of its calls, waits for its turn."),
    ("run.waiting", &["state"], "It has no work under way, and waits for an event or a timer."),
    ("run.completed", &["output"], "It is done."),
    ("run.failed", &["error"], "It has failed. More events follow if it is retried."),
    ("run.cancelled", &[], "It was cancelled."),
    ("step.started", &["state", "step"], "A state or a node was entered."),
    ("step.ended", &["state", "step", "signal"], "A state or a node was left."),
    ("tool.started", &["callId", "name", "src", "toolCallId?"], "A try of a tool or a task is to be made."),
    ("tool.ended", &["callId", "name", "src", "toolCallId?", "error?"], "That try has its result."),
    ("approval.requested", &["callId", "tool", "input", "toolCallId?"], "A call waits for a person."),
    ("model.delta", &["callId", "name", "text", "restart?"], "More text of a reply. It is not stored."),
    ("model.aborted", &["callId", "name", "src"], "A model's call was stopped before its reply was whole."),
    ("decision.rejected", &["callId", "name", "src", "reason", "message", "event"], "A model's pick was refused."),
    ("chat.answered", &["name", "output"], "A chat's model has answered."),
    ("chat.failed", &["name", "error"], "A chat's model has failed while calls are open, so the chat waits for those."),
    ("history.compacted", &["name", "messages"], "Older messages were replaced by a summary."),
    ("history.trimmed", &["step"], "The events before this step have been deleted. It is not stored."),
    ("log", &["message"], "The agent has written a line."),
];

fn field_schema(event: &str, field: &str) -> Value {
    match (event, field) {
        ("run.waiting", "state") => json!({"type": "array", "items": {"type": "string"}}),
        (_, "step" | "messages") => json!({"type": "integer"}),
        (_, "restart") => json!({"type": "boolean"}),
        (_, "error") => json!({"$ref": "#/components/schemas/Failure"}),
        (_, "output" | "input" | "event") => json!({}),
        _ => json!({"type": "string"}),
    }
}

pub fn schema() -> Value {
    let one = |(kind, fields, description): &(&str, &[&str], &str)| {
        let required: Vec<_> = ["type"].iter().chain(*fields).filter(|field| !field.ends_with('?')).collect();
        let mut schema = json!({"title": kind, "description": description, "type": "object", "required": required});
        schema["properties"]["type"] = json!({"const": kind});
        for field in fields.iter().map(|field| field.trim_end_matches('?')) {
            schema["properties"][field] = field_schema(kind, field);
        }
        schema
    };
    let description =
        "The `event` of a `Frame`, unless the agent has emitted it. A role without `read` gets fewer fields.";
    json!({"description": description, "oneOf": Vec::from_iter(EVENTS.iter().map(one))})
}
