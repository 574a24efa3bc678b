//! What a front end sends.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use utoipa::ToSchema;

use crate::server::error::{ApiResult, Refusal};

/// The input of AG-UI 1.0. Its `state`, `tools` and `context` are not read: those are the agent's to decide.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunAgentInput {
    /// The id of the run that holds the conversation.
    pub thread_id: String,
    /// Names this request in its events.
    pub run_id: String,
    /// The conversation as the client has it. The user's messages after the agent's last are sent to the run.
    #[serde(default)]
    pub messages: Vec<Json>,
    /// Its `input` is the run's input, if this request starts it.
    #[serde(default)]
    pub forwarded_props: Json,
    /// Answers to interrupts.
    pub resume: Option<Vec<Resume>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resume {
    pub interrupt_id: String,
    #[schema(inline)]
    pub status: ResumeStatus,
    /// As the interrupt's `responseSchema` says.
    #[serde(default)]
    pub payload: Json,
}

#[derive(PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ResumeStatus {
    Resolved,
    /// Leaves the question open.
    Cancelled,
}

pub fn id_of(message: &Json) -> &str {
    message["id"].as_str().unwrap_or_default()
}

impl RunAgentInput {
    /// Gives the user's messages that no answer follows.
    pub fn unanswered(&self) -> ApiResult<Vec<&Json>> {
        if let Some(position) = self.messages.iter().position(|message| id_of(message).is_empty()) {
            return Err(Refusal::invalid_input(format_args!("the body: `messages[{position}]` has no `id`")));
        }
        let is_answer = |message: &Json| message["role"] == "assistant" || message["role"] == "tool";
        let first = self.messages.iter().rposition(is_answer).map_or(0, |last| last + 1);
        Ok(self.messages[first..].iter().filter(|message| message["role"] == "user").collect())
    }
}

/// Turns a user's message into a `MESSAGE` event. Its content is text unless it has media.
pub fn message_event(message: &Json) -> ApiResult<Json> {
    let unreadable = || {
        let id = id_of(message);
        Refusal::invalid_input(format_args!("the message `{id:.100}` must be text, or parts of text, data and URLs"))
    };
    let content = match &message["content"] {
        text @ Json::String(_) => text.clone(),
        Json::Array(parts) => {
            let parts = parts.iter().map(read_part).collect::<Option<Vec<_>>>().ok_or_else(unreadable)?;
            match parts.iter().map(|part| part["text"].as_str()).collect::<Option<Vec<_>>>() {
                Some(texts) => texts.join("\n").into(),
                None => parts.into(),
            }
        }
        _ => return Err(unreadable()),
    };
    Ok(json!({"type": "MESSAGE", "content": content, "messageId": id_of(message)}))
}

fn read_part(part: &Json) -> Option<Json> {
    let (kind, source) = (part["type"].as_str()?, &part["source"]);
    if kind == "text" {
        return Some(json!({"type": "text", "text": part["text"].as_str()?}));
    }
    let value = source["value"].as_str().filter(|_| source["type"] == "data" || source["type"] == "url")?;
    match (kind, source["mimeType"].as_str()) {
        ("image", None) => Some(json!({"type": "image", "image": value})),
        ("image", Some(media)) => Some(json!({"type": "image", "image": value, "mediaType": media})),
        (_, media) => Some(json!({"type": "file", "data": value, "mediaType": media?})),
    }
}
