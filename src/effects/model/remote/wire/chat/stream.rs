//! Puts the chunks of a streamed chat completion together.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value as Json, json};

use super::read;
use crate::effects::model::provider::Deltas;
use crate::effects::model::remote::wire::adapter::{Assembler, Progress};
use crate::effects::model::remote::wire::json::{append, fields_except, items, text, with_fields};
use crate::effects::model::remote::wire::reply::Stop;
use crate::effects::model::remote::wire::think::AnswerStream;

#[derive(Default)]
pub struct Completion {
    message: Map<String, Json>,
    content: String,
    answer: AnswerStream,
    calls: Vec<PartialCall>,
    reasoning_details: Vec<Map<String, Json>>,
    finish_reason: Option<String>,
    error: Json,
    usage: Json,
    model: Json,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    extra: Map<String, Json>,
}

/// What counts of a chunk. There is one for each token, so it is not read into maps. Servers differ in the leaves' types.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Json,
    model: Json,
    error: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Option<Delta>,
    finish_reason: Json,
    /// Kimi has it here.
    usage: Json,
    error: Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: Json,
    reasoning_content: Json,
    reasoning: Json,
    refusal: Json,
    extra_content: Json,
    reasoning_details: Json,
    tool_calls: Json,
}

impl Assembler for Completion {
    fn push(&mut self, data: &str, deltas: Deltas<'_>) -> serde_json::Result<Progress> {
        let chunk: Chunk = serde_json::from_str(data)?;
        if let Some(choice) = chunk.choices.into_iter().flatten().next() {
            self.add_delta(choice.delta.unwrap_or_default(), deltas);
            self.add_finish_reason(text(&choice.finish_reason));
            keep(&mut self.error, choice.error);
            keep(&mut self.usage, choice.usage);
        }
        keep(&mut self.usage, chunk.usage);
        keep(&mut self.model, chunk.model);
        Ok(if chunk.error.is_null() { Progress::More } else { Progress::Failed(chunk.error) })
    }

    fn finish(mut self: Box<Self>, deltas: Deltas<'_>) -> Json {
        deltas.send_unless_empty(self.answer.finish());
        let calls = self.calls.iter().map(|call| {
            with_fields(
                json!({"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}),
                &call.extra,
            )
        });
        self.message.insert("tool_calls".to_owned(), calls.collect());
        self.message.insert("content".to_owned(), std::mem::take(&mut self.content).into());
        if !self.reasoning_details.is_empty() {
            self.message.insert("reasoning_details".to_owned(), json!(self.reasoning_details));
        }
        let choice = json!({"message": self.message, "finish_reason": self.finish_reason, "error": self.error});
        json!({"choices": [choice], "usage": self.usage, "model": self.model})
    }
}

fn keep(kept: &mut Json, new: Json) {
    if !new.is_null() && new != "" {
        *kept = new;
    }
}

impl Completion {
    fn add_delta(&mut self, delta: Delta, deltas: Deltas<'_>) {
        let content = read::content(&delta.content);
        self.content.push_str(&content);
        deltas.send_unless_empty(self.answer.push(&content));
        let others = [&delta.reasoning_content, &delta.reasoning, &delta.refusal];
        for (key, piece) in ["reasoning_content", "reasoning", "refusal"].into_iter().zip(others) {
            if let Some(piece) = piece.as_str() {
                append(&mut self.message, key, piece);
            }
        }
        for detail in items(&delta.reasoning_details) {
            self.add_reasoning_detail(detail);
        }
        for call in items(&delta.tool_calls) {
            self.add_call(PartialCall::read(call));
        }
        if !delta.extra_content.is_null() {
            self.message.insert("extra_content".to_owned(), delta.extra_content);
        }
    }

    /// Some gateways follow a bad end with a good one.
    fn add_finish_reason(&mut self, reason: &str) {
        let is_good = |reason: &str| matches!(read::finish_reason(reason), Stop::Complete);
        if !reason.is_empty() && self.finish_reason.as_deref().is_none_or(is_good) {
            self.finish_reason = Some(reason.to_owned());
        }
    }

    /// Adds a piece to the call that it continues, or starts a call.
    ///
    /// OpenAI numbers its calls. Other servers give every call the index 0, or no index, or no id.
    fn add_call(&mut self, piece: PartialCall) {
        let same_index = |call: &PartialCall| piece.index.is_none() || call.index == piece.index;
        let same_id =
            self.calls.iter().rposition(|call| same_index(call) && !piece.id.is_empty() && call.id == piece.id);
        let latest = self.calls.iter().rposition(same_index).filter(|&at| !self.calls[at].is_followed_by(&piece));
        let Some(at) = same_id.or(latest) else { return self.calls.push(piece) };
        let call = &mut self.calls[at];
        if call.id.is_empty() {
            call.id = piece.id;
        }
        if call.name.is_empty() {
            call.name = piece.name;
        }
        call.arguments.push_str(&piece.arguments);
        call.extra.extend(piece.extra);
    }

    /// OpenRouter streams a thought in pieces, with its signature last, and wants it back as one.
    fn add_reasoning_detail(&mut self, detail: &Json) {
        let key = match text(&detail["type"]) {
            "reasoning.text" => Some("text"),
            "reasoning.summary" => Some("summary"),
            _ => None,
        };
        if let Some(key) = key
            && let Some(last) = self.reasoning_details.last_mut()
            && ["type", "index"].iter().all(|field| last.get(*field) == detail.get(field))
            && last.get("signature").is_none_or(|signature| text(signature).is_empty())
        {
            append(last, key, text(&detail[key]));
            last.extend(fields_except(detail, &[key]).into_iter().filter(|(_, value)| value != ""));
        } else if let Some(fields) = detail.as_object() {
            self.reasoning_details.push(fields.clone());
        }
    }
}

impl PartialCall {
    fn read(delta: &Json) -> Self {
        let arguments = match &delta["function"]["arguments"] {
            Json::Null => String::new(),
            Json::String(piece) => piece.clone(),
            whole => whole.to_string(),
        };
        Self {
            index: delta["index"].as_u64(),
            id: text(&delta["id"]).to_owned(),
            name: text(&delta["function"]["name"]).to_owned(),
            arguments,
            extra: fields_except(delta, &["id", "type", "index", "function"]),
        }
    }

    /// Whether `piece`, which has this call's index and not its id, starts another call.
    fn is_followed_by(&self, piece: &Self) -> bool {
        if piece.name.is_empty() || self.name.is_empty() {
            return false;
        }
        if !piece.id.is_empty() || piece.name != self.name {
            return true;
        }
        // The name again, with no id. A call that has an id is not followed by one that has none.
        let both_empty = self.arguments.is_empty() && piece.arguments.is_empty();
        self.id.is_empty() && (both_empty || serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok())
    }
}
