//! Notices when a conversation is too long for Ollama, which then drops its oldest messages and says nothing.

use std::time::Duration;

use reqwest::Client;
use serde_json::Value as Json;

use super::service::Service;
use crate::effects::body;

/// Ollama's default context is never smaller, so a shorter conversation is not worth a question.
const SMALLEST_CONTEXT: usize = 2048;
const BYTES_PER_TOKEN: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(5);

pub fn estimate_tokens(request: &Json) -> usize {
    (text_bytes(&request["messages"]) + text_bytes(&request["tools"])) / BYTES_PER_TOKEN
}

/// Gives a warning if a request of this many tokens was longer than the context that the model is loaded with.
pub async fn check_context(http: &Client, service: &Service, tokens: usize) -> Option<String> {
    if tokens <= SMALLEST_CONTEXT {
        return None;
    }
    let context = match loaded_context(http, service).await {
        Some(context) if tokens as u64 <= context => return None,
        Some(context) => format!("runs `{}` with a context of {context}", service.model),
        None => "does not say how many it keeps, which may be 4096 or fewer".to_owned(),
    };
    Some(format!(
        "the conversation has about {tokens} tokens, and Ollama {context}. It drops the oldest messages that do not \
         fit; start it with a larger OLLAMA_CONTEXT_LENGTH"
    ))
}

fn text_bytes(value: &Json) -> usize {
    match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(text_bytes).sum(),
        Json::Object(fields) => {
            fields.iter().filter(|(key, _)| *key != "image_url").map(|(_, value)| text_bytes(value)).sum()
        }
        _ => 0,
    }
}

async fn loaded_context(http: &Client, service: &Service) -> Option<u64> {
    let request = http.get(service.url("../api/ps", None)).headers(service.headers.clone()).timeout(TIMEOUT);
    let loaded: Json = serde_json::from_slice(&body::read(request.send().await.ok()?).await.ok()?).ok()?;
    let is_ours = |name: &str| name.trim_end_matches(":latest") == service.model.trim_end_matches(":latest");
    let model = loaded["models"].as_array()?.iter().find(|model| model["name"].as_str().is_some_and(is_ours))?;
    model["context_length"].as_u64().filter(|context| *context > 0)
}
