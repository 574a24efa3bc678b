//! Anthropic's Messages API.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::adapter::{Adapter, Assembler, Progress};
use super::json::{append, count, error_in, fields_except, items, text, unless_empty, without_nulls};
use super::reply::{Received, Stop};
use super::request::{Call, CallResult, Media, Part, Piece, Quirk, Source, Turn, WireRequest, thinking_budget};
use crate::effects::model::provider::{Deltas, Effort, ToolChoice};
use crate::machine::data::usage::Tokens;

/// The API demands a limit. A model that writes less says how much in its refusal.
const DEFAULT_MAX_TOKENS: u32 = 64_000;
const SMALLEST_BUDGET: u32 = 1024;

pub struct Anthropic;

impl Adapter for Anthropic {
    fn endpoint(&self, _: &WireRequest<'_>) -> (String, Option<&'static str>) {
        ("messages".to_owned(), None)
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        let mut headers = vec![("anthropic-version", "2023-06-01".to_owned())];
        headers.extend(key.map(|key| ("x-api-key", key.to_owned())));
        headers
    }

    fn body(&self, request: &WireRequest<'_>) -> Result<Json, String> {
        let settings = request.settings;
        let max_tokens = max_tokens(request);
        let mut body = json!({
            "model": request.model,
            "system": request.all_instructions(),
            "messages": messages(&request.turns),
            "stream": request.stream,
            "max_tokens": max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "top_k": settings.top_k,
            "stop_sequences": unless_empty(settings.stop_sequences.clone()),
        });
        match settings.reasoning {
            None => {}
            Some(Effort::None) => body["thinking"] = json!({"type": "disabled"}),
            Some(effort) if request.has(Quirk::ThinkingBudget) => {
                // The budget is part of `max_tokens`, and must leave room for the answer.
                let budget = thinking_budget(effort).min(max_tokens / 2).max(SMALLEST_BUDGET);
                body["thinking"] = json!({"type": "enabled", "budget_tokens": budget});
            }
            Some(effort) => {
                body["thinking"] = json!({"type": "adaptive"});
                body["output_config"]["effort"] = json!(if effort == Effort::Minimal { Effort::Low } else { effort });
                if settings.include_reasoning {
                    body["thinking"]["display"] = json!("summarized");
                }
            }
        }
        if let Some(choice) = &request.tool_choice {
            let tools = request.tools.iter();
            body["tools"] = tools
                .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
                .collect();
            body["tool_choice"] = match choice {
                ToolChoice::Auto => json!({"type": "auto"}),
                ToolChoice::None => json!({"type": "none"}),
                ToolChoice::Required => json!({"type": "any"}),
                ToolChoice::Tool(name) => json!({"type": "tool", "name": name}),
            };
        }
        if let Some(schema) = &request.output {
            body["output_config"]["format"] = json!({"type": "json_schema", "schema": schema});
        }
        if request.is_worth_caching {
            body["cache_control"] = json!({"type": "ephemeral"});
        }
        Ok(without_nulls(body))
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Stream>::default()
    }

    fn read(&self, message: &Json) -> Received {
        let (mut pieces, mut thoughts) = (Vec::new(), Vec::new());
        for block in items(&message["content"]) {
            thoughts.extend(block["thinking"].as_str());
            pieces.push(match text(&block["type"]) {
                "text" => Piece::Text { text: text(&block["text"]).to_owned(), extra: Map::new() },
                "tool_use" => Piece::Call(Call {
                    id: text(&block["id"]).to_owned(),
                    name: text(&block["name"]).to_owned(),
                    arguments: block["input"].clone(),
                    extra: Map::new(),
                }),
                _ => Piece::Opaque(block.clone()),
            });
        }
        let stop = match text(&message["stop_reason"]) {
            "end_turn" | "stop_sequence" | "tool_use" => Stop::Complete,
            "max_tokens" => Stop::OutOfTokens,
            "model_context_window_exceeded" => Stop::ContextFull,
            reason @ "refusal" => Stop::Withheld(reason.to_owned()),
            "" => Stop::Missing,
            reason => Stop::Unknown(reason.to_owned()),
        };
        let usage = &message["usage"];
        let cached_input = count(&usage["cache_read_input_tokens"]);
        let cache_write = count(&usage["cache_creation_input_tokens"]);
        let tokens = Tokens {
            // Anthropic's own count leaves out what was read from the cache or written to it.
            input: count(&usage["input_tokens"]).saturating_add(cached_input).saturating_add(cache_write),
            output: count(&usage["output_tokens"]),
            cached_input,
            cache_write,
            reasoning: count(&usage["output_tokens_details"]["thinking_tokens"]),
        };
        let model = message["model"].as_str().map(str::to_owned);
        Received { pieces, reasoning: thoughts.join("\n\n"), stop, tokens, model }
    }
}

fn max_tokens(request: &WireRequest<'_>) -> u32 {
    let mut default = DEFAULT_MAX_TOKENS;
    for quirk in request.quirks {
        if let Quirk::OutputLimit(limit) = quirk {
            default = default.min(*limit);
        }
    }
    request.settings.max_output_tokens.unwrap_or(default)
}

fn messages(turns: &[Turn]) -> Vec<Json> {
    let mut messages = Vec::new();
    for turn in turns {
        let (role, content): (_, Vec<Json>) = match turn {
            Turn::System(_) => continue,
            Turn::User(parts) => ("user", parts.iter().map(user_block).collect()),
            Turn::Assistant(pieces) => ("assistant", pieces.iter().map(assistant_block).collect()),
            Turn::Results(results) => ("user", results.iter().map(result_block).collect()),
        };
        messages.push(json!({"role": role, "content": content}));
    }
    messages
}

fn user_block(part: &Part) -> Json {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Media(file) => media_block(file),
    }
}

fn media_block(file: &Media) -> Json {
    let source = match &file.source {
        Source::Base64(data) => json!({"type": "base64", "media_type": file.media_type, "data": data}),
        Source::Url(url) => json!({"type": "url", "url": url}),
    };
    json!({"type": if file.is_image() { "image" } else { "document" }, "source": source})
}

fn assistant_block(piece: &Piece) -> Json {
    match piece {
        Piece::Text { text, .. } => json!({"type": "text", "text": text}),
        Piece::Call(call) => json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}),
        Piece::Opaque(block) => block.clone(),
    }
}

fn result_block(result: &CallResult) -> Json {
    let mut block = json!({"type": "tool_result", "tool_use_id": result.id, "content": result.text});
    if !result.media.is_empty() {
        let text = json!({"type": "text", "text": result.text});
        block["content"] = [text].into_iter().chain(result.media.iter().map(media_block)).collect();
    }
    if result.is_error {
        block["is_error"] = true.into();
    }
    block
}

#[derive(Default)]
struct Stream {
    message: Map<String, Json>,
    usage: Map<String, Json>,
    blocks: BTreeMap<u64, Map<String, Json>>,
}

impl Assembler for Stream {
    fn push(&mut self, data: &str, deltas: Deltas<'_>) -> serde_json::Result<Progress> {
        let event: Json = serde_json::from_str(data)?;
        let delta = &event["delta"];
        match text(&event["type"]) {
            "message_start" => {
                self.message = fields_except(&event["message"], &[]);
                self.usage = fields_except(&event["message"]["usage"], &[]);
            }
            "content_block_start" => {
                deltas.send_unless_empty(text(&event["content_block"]["text"]));
                self.blocks.insert(count(&event["index"]), fields_except(&event["content_block"], &[]));
            }
            "content_block_delta" => {
                let block = self.blocks.entry(count(&event["index"])).or_default();
                deltas.send_unless_empty(text(&delta["text"]));
                for key in ["text", "thinking", "signature"] {
                    if let Some(piece) = delta[key].as_str() {
                        append(block, key, piece);
                    }
                }
                // The input stays text, so that a call that was cut off is seen to be.
                if !text(&delta["partial_json"]).is_empty() {
                    append(block, "input", text(&delta["partial_json"]));
                }
            }
            "message_delta" => {
                self.message.extend(fields_except(delta, &[]));
                self.usage.extend(fields_except(&event["usage"], &[]));
            }
            "message_stop" => return Ok(Progress::Ended),
            _ => {}
        }
        Ok(error_in(&event).map_or(Progress::More, Progress::Failed))
    }

    fn finish(self: Box<Self>, _: Deltas<'_>) -> Json {
        let Self { mut message, usage, blocks } = *self;
        let mut content = Vec::new();
        for mut block in blocks.into_values() {
            // A call that the provider ran itself goes back as it is, so its input must be an object again.
            if block.get("type").is_some_and(|kind| kind != "tool_use")
                && let Some(input) = block.get_mut("input")
                && let Ok(parsed) = serde_json::from_str(text(input))
            {
                *input = parsed;
            }
            content.push(Json::Object(block));
        }
        message.insert("content".to_owned(), content.into());
        message.insert("usage".to_owned(), usage.into());
        message.into()
    }
}
