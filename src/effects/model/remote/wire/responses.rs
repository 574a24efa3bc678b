//! OpenAI's Responses API. Nothing is stored at the provider, so every request carries the earlier reasoning.

use std::collections::HashSet;

use serde_json::{Value as Json, json};

use super::adapter::{Adapter, Assembler, Progress};
use super::chat::Chat;
use super::json::{count, error_in, fields_except, items, text, with_fields, without_nulls};
use super::reply::{Received, Stop};
use super::request::{Call, CallResult, Media, Part, Piece, Source, Turn, WireRequest};
use crate::effects::model::provider::{Deltas, ToolChoice};
use crate::machine::data::usage::Tokens;

pub struct Responses;

impl Adapter for Responses {
    fn endpoint(&self, _: &WireRequest<'_>) -> (String, Option<&'static str>) {
        ("responses".to_owned(), None)
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        Chat.headers(key)
    }

    fn body(&self, request: &WireRequest<'_>) -> Result<Json, String> {
        let settings = request.settings;
        let mut body = json!({
            "model": request.model,
            "instructions": request.system,
            "input": input(&request.turns),
            "stream": request.stream,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "temperature": settings.temperature,
            "top_p": settings.top_p,
            "max_output_tokens": settings.max_output_tokens,
        });
        if let Some(effort) = settings.reasoning {
            body["reasoning"]["effort"] = json!(effort);
        }
        // Not every account may have a summary, so it is asked for only when it is wanted.
        if settings.include_reasoning {
            body["reasoning"]["summary"] = json!("auto");
        }
        if let Some(choice) = &request.tool_choice {
            // Unless it is told otherwise, this API makes every optional argument required.
            let tools = request.tools.iter().map(|tool| {
                json!({
                    "type": "function", "name": tool.name, "description": tool.description,
                    "parameters": tool.schema, "strict": false,
                })
            });
            body["tools"] = tools.collect();
            body["tool_choice"] = match choice {
                ToolChoice::Auto => json!("auto"),
                ToolChoice::None => json!("none"),
                ToolChoice::Required => json!("required"),
                ToolChoice::Tool(name) => json!({"type": "function", "name": name}),
            };
        }
        if let Some(schema) = &request.output {
            body["text"]["format"] =
                json!({"type": "json_schema", "name": "answer", "strict": request.is_strict, "schema": schema});
        }
        Ok(without_nulls(body))
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Stream>::default()
    }

    fn read(&self, response: &Json) -> Received {
        let (mut pieces, mut thoughts, mut refusal) = (Vec::new(), Vec::new(), String::new());
        for item in items(&response["output"]) {
            let content = items(&item["content"]);
            refusal.extend(content.iter().map(|part| text(&part["refusal"])));
            pieces.push(match text(&item["type"]) {
                "message" if !is_commentary(item) => Piece::Text {
                    text: content.iter().map(|part| text(&part["text"])).collect(),
                    extra: fields_except(item, &["type", "role", "content"]),
                },
                "function_call" => Piece::Call(Call {
                    id: text(&item["call_id"]).to_owned(),
                    name: text(&item["name"]).to_owned(),
                    arguments: item["arguments"].clone(),
                    extra: fields_except(item, &["type", "call_id", "name", "arguments"]),
                }),
                _ => {
                    let parts = items(&item["summary"]).iter().chain(content);
                    thoughts.extend(parts.filter_map(|part| part["text"].as_str()));
                    Piece::Opaque(item.clone())
                }
            });
        }
        let usage = &response["usage"];
        Received {
            pieces,
            reasoning: thoughts.join("\n\n"),
            stop: if refusal.is_empty() { stop(response) } else { Stop::Refused(refusal) },
            tokens: Tokens {
                input: count(&usage["input_tokens"]),
                output: count(&usage["output_tokens"]),
                cached_input: count(&usage["input_tokens_details"]["cached_tokens"]),
                cache_write: count(&usage["input_tokens_details"]["cache_write_tokens"]),
                reasoning: count(&usage["output_tokens_details"]["reasoning_tokens"]),
            },
            model: response["model"].as_str().map(str::to_owned),
        }
    }
}

/// Whether a message is what the model says on its way to the answer.
fn is_commentary(item: &Json) -> bool {
    item["phase"] == "commentary"
}

fn stop(response: &Json) -> Stop {
    match (text(&response["status"]), text(&response["incomplete_details"]["reason"])) {
        ("completed", _) => Stop::Complete,
        (_, "max_output_tokens") => Stop::OutOfTokens,
        (_, reason @ "content_filter") => Stop::Withheld(reason.to_owned()),
        ("", _) => Stop::Missing,
        (reason, "") | (_, reason) => Stop::Unknown(reason.to_owned()),
    }
}

fn input(turns: &[Turn]) -> Vec<Json> {
    let mut input = Vec::new();
    for turn in turns {
        match turn {
            Turn::System(text) => input.push(json!({"role": "system", "content": text})),
            Turn::User(parts) => {
                let content = parts.iter().map(|part| match part {
                    Part::Text(text) => json!({"type": "input_text", "text": text}),
                    Part::Media(file) => media(file),
                });
                input.push(json!({"role": "user", "content": Json::from_iter(content)}));
            }
            Turn::Assistant(pieces) => input.extend(pieces.iter().map(output_item)),
            Turn::Results(results) => input.extend(results.iter().map(call_output)),
        }
    }
    input
}

fn media(file: &Media) -> Json {
    match &file.source {
        _ if file.is_image() => json!({"type": "input_image", "detail": "auto", "image_url": file.url()}),
        Source::Base64(_) => json!({"type": "input_file", "filename": file.filename(), "file_data": file.url()}),
        Source::Url(url) => json!({"type": "input_file", "file_url": url}),
    }
}

fn output_item(piece: &Piece) -> Json {
    match piece {
        Piece::Text { text, extra } if extra.is_empty() => json!({"role": "assistant", "content": text}),
        Piece::Text { text, extra } => {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            with_fields(json!({"type": "message", "role": "assistant", "content": content}), extra)
        }
        Piece::Call(Call { id, name, arguments, extra }) => {
            let call =
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments.to_string()});
            with_fields(call, extra)
        }
        Piece::Opaque(item) => item.clone(),
    }
}

fn call_output(result: &CallResult) -> Json {
    let mut output = json!(result.text);
    if !result.media.is_empty() {
        let text = json!({"type": "input_text", "text": result.text});
        output = [text].into_iter().chain(result.media.iter().map(media)).collect();
    }
    json!({"type": "function_call_output", "call_id": result.id, "output": output})
}

#[derive(Default)]
struct Stream {
    /// The positions of the items that are commentary.
    commentary: HashSet<u64>,
    finished_items: Vec<Json>,
    response: Json,
}

impl Assembler for Stream {
    fn push(&mut self, data: &str, deltas: Deltas<'_>) -> serde_json::Result<Progress> {
        let event: Json = serde_json::from_str(data)?;
        if let Some(error) = error_in(&event) {
            return Ok(Progress::Failed(error));
        }
        let position = count(&event["output_index"]);
        match text(&event["type"]) {
            "response.output_item.added" if is_commentary(&event["item"]) => {
                self.commentary.insert(position);
            }
            "response.output_text.delta" if !self.commentary.contains(&position) => {
                deltas.send_unless_empty(text(&event["delta"]));
            }
            "response.output_item.done" => self.finished_items.push(event["item"].clone()),
            "response.completed" | "response.incomplete" | "response.failed" => {
                self.response = event["response"].clone();
                return Ok(Progress::Ended);
            }
            "error" => return Ok(Progress::Failed(fields_except(&event, &["type"]).into())),
            _ => {}
        }
        Ok(Progress::More)
    }

    fn finish(mut self: Box<Self>, _: Deltas<'_>) -> Json {
        // The last event may leave out what the stream has already given.
        if self.response.is_object() && items(&self.response["output"]).is_empty() {
            self.response["output"] = self.finished_items.into();
        }
        self.response
    }
}
