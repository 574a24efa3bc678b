//! Reads a whole chat completion.

use std::borrow::Cow;

use serde_json::{Map, Value as Json};

use crate::effects::model::remote::wire::json::{count, fields_except, items, text};
use crate::effects::model::remote::wire::reply::{Received, Stop};
use crate::effects::model::remote::wire::request::{Call, Piece};
use crate::effects::model::remote::wire::think;
use crate::machine::data::usage::Tokens;

/// The fields of a message that servers want back: DeepSeek, Kimi and llama.cpp the first, vLLM and Ollama the second,
/// OpenRouter the third, and Gemini the last.
const ATTACHED: [&str; 4] = ["reasoning_content", "reasoning", "reasoning_details", "extra_content"];

pub fn completion(response: &Json) -> Received {
    let choice = &response["choices"][0];
    let message = &choice["message"];
    let content = content(&message["content"]);
    let (block, answer) = think::split(&content);

    let mut attached = Map::new();
    for key in ATTACHED {
        if !message[key].is_null() {
            attached.insert(key.to_owned(), message[key].clone());
        }
    }
    if !block.is_empty() {
        attached.insert("content".to_owned(), block.into());
    }
    let mut pieces = Vec::new();
    if !attached.is_empty() {
        pieces.push(Piece::Opaque(attached.into()));
    }
    // Chat templates leave white space around an answer, which would spoil a comparison with it.
    pieces.push(Piece::Text { text: answer.trim().to_owned(), extra: Map::new() });
    for call in items(&message["tool_calls"]) {
        pieces.push(Piece::Call(Call {
            id: text(&call["id"]).to_owned(),
            name: text(&call["function"]["name"]).to_owned(),
            arguments: call["function"]["arguments"].clone(),
            extra: fields_except(call, &["id", "type", "index", "function"]),
        }));
    }

    let thoughts = [text(&message["reasoning_content"]), text(&message["reasoning"]), think::thoughts(block)];
    Received {
        pieces,
        reasoning: thoughts.into_iter().find(|thoughts| !thoughts.is_empty()).unwrap_or_default().to_owned(),
        stop: stop(choice),
        tokens: tokens(&response["usage"]),
        model: response["model"].as_str().map(str::to_owned),
    }
}

/// The text of a `content`, which a few servers give as a list of parts.
pub fn content(content: &Json) -> Cow<'_, str> {
    match content {
        Json::Array(parts) => parts
            .iter()
            .filter(|part| part["type"] == "text")
            .map(|part| text(&part["text"]))
            .collect::<String>()
            .into(),
        other => text(other).into(),
    }
}

fn stop(choice: &Json) -> Stop {
    let refusal = text(&choice["message"]["refusal"]);
    if !choice["error"].is_null() {
        return Stop::Failed(choice["error"].clone());
    }
    if !refusal.is_empty() {
        return Stop::Refused(refusal.to_owned());
    }
    match choice.get("finish_reason") {
        Some(Json::String(reason)) => finish_reason(reason),
        // A server that gives no reasons at all, in a response that arrived whole.
        None if choice["message"].is_object() => Stop::Complete,
        Some(Json::Null) if choice["message"].is_object() => Stop::Unstated,
        _ => Stop::Missing,
    }
}

pub fn finish_reason(reason: &str) -> Stop {
    match reason.to_lowercase().as_str() {
        "stop" | "tool_calls" | "function_call" => Stop::Complete,
        // The words of other servers, which gateways pass on.
        "eos" | "eos_token" | "stop_sequence" | "end_turn" | "tool_use" => Stop::Complete,
        "length" | "max_tokens" => Stop::OutOfTokens,
        "model_length" | "model_context_window_exceeded" => Stop::ContextFull,
        "content_filter" => Stop::Withheld(reason.to_owned()),
        "" => Stop::Missing,
        _ => Stop::Unknown(reason.to_owned()),
    }
}

fn tokens(usage: &Json) -> Tokens {
    let input = count(&usage["prompt_tokens"]);
    let details = &usage["prompt_tokens_details"];
    // In the words of OpenAI, DeepSeek and Kimi.
    let cached = [&details["cached_tokens"], &usage["prompt_cache_hit_tokens"], &usage["cached_tokens"]];
    Tokens {
        input,
        // Only the total always includes the tokens spent on thinking.
        output: count(&usage["completion_tokens"]).max(count(&usage["total_tokens"]).saturating_sub(input)),
        cached_input: cached.into_iter().map(count).max().unwrap_or(0),
        cache_write: count(&details["cache_write_tokens"]),
        reasoning: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
    }
}
