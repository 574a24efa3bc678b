//! Questions for people, as the interrupts of AG-UI, and the answers that resume them.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::events::Interrupt;
use super::request::Resume;
use crate::machine::definition::chat::MESSAGE;
use crate::machine::step::jobs::approval::{APPROVE, REJECT};
use crate::server::access::Scoped;
use crate::server::error::{ApiResult, Refusal};
use crate::{Accept, Delivery, Run};

/// Lists the questions that the caller may answer, each as the events that would answer it.
pub fn questions<'a>(caller: &Scoped, accepts: &'a [Accept]) -> Vec<Vec<&'a Accept>> {
    let mut questions: IndexMap<_, Vec<_>> = IndexMap::new();
    for accept in
        accepts.iter().filter(|accept| accept.human && accept.kind != MESSAGE && caller.can_send(&accept.kind))
    {
        questions.entry((&accept.run, accept.question)).or_default().push(accept);
    }
    questions.into_values().collect()
}

/// Describes a question. Its id holds all that is needed to answer it, at any node.
pub fn interrupt(answers: &[&Accept], tool_call_id: Option<String>, can_read: bool) -> Interrupt {
    let Accept { run, question, tool, input, description, .. } = answers[0];
    let id = format!("{run}#{question}");
    let Some(tool) = tool else {
        let kinds: Vec<_> = answers.iter().map(|answer| &answer.kind).collect();
        let message =
            description.clone().filter(|_| can_read).unwrap_or_else(|| "The run waits for an answer.".to_owned());
        let response_schema = json!({"type": "object", "required": ["type"], "properties": {"type": {"enum": kinds}}});
        return Interrupt {
            id,
            reason: "input_required",
            message,
            tool_call_id,
            response_schema,
            metadata: Json::Null,
        };
    };
    let properties =
        json!({"approved": {"type": "boolean"}, "editedArgs": {"type": "object"}, "reason": {"type": "string"}});
    Interrupt {
        id,
        reason: "tool_call",
        message: if can_read { format!("Approve this call of `{tool}`?") } else { "Approve this call?".to_owned() },
        tool_call_id,
        response_schema: json!({"type": "object", "required": ["approved"], "properties": properties}),
        metadata: if can_read { json!({"tool": tool, "input": input}) } else { Json::Null },
    }
}

/// Checks the answer to an interrupt of `thread`, and gives it with the run that it is for.
pub async fn answer(caller: &Scoped, thread: &Run, resume: &Resume) -> ApiResult<(Run, Delivery)> {
    let Resume { interrupt_id, payload, .. } = resume;
    let unknown = || Refusal::invalid_input(format_args!("`{interrupt_id:.200}` is no interrupt of this thread"));
    let (id, question) = interrupt_id.rsplit_once('#').ok_or_else(unknown)?;
    let (run, question) = (caller.run(id).await?, question.parse().map_err(|_| unknown())?);
    if !run.path.is_within(&thread.path) {
        return Err(unknown());
    }
    let with = |kind: &str, key: &str, value: &Json| match value {
        Json::Null => json!({"type": kind}),
        _ => json!({"type": kind, key: value}),
    };
    let event = match (payload["type"].as_str(), payload["approved"].as_bool()) {
        (Some(_), _) => payload.clone(),
        (None, Some(true)) => with(APPROVE, "input", &payload["editedArgs"]),
        (None, Some(false)) => with(REJECT, "reason", &payload["reason"]),
        (None, None) => {
            let why = format!("the `payload` for `{interrupt_id:.200}` needs `approved`, or the `type` of an event");
            return Err(Refusal::invalid_input(why));
        }
    };
    caller.require_sending(event["type"].as_str().unwrap_or_default(), Some(id)).await?;
    // A repeat changes nothing, and another answer to the same question is refused.
    let key = format!("answer {interrupt_id} {event}");
    Ok((run, Delivery::new(event).key(key).question(question)))
}
