//! Gemini's `generateContent`.

use serde_json::{Map, Value as Json, json};

use super::adapter::{Adapter, Assembler, Progress};
use super::json::{append, count, error_in, fields_except, items, text, unless_empty, with_fields, without_nulls};
use super::reply::{Received, Stop};
use super::request::{
    Call, CallResult, Media, PLACEHOLDER_SIGNATURE, Part, Piece, Quirk, Source, Turn, WireRequest, thinking_budget,
};
use crate::effects::model::provider::{Deltas, Effort, ToolChoice};
use crate::machine::data::usage::Tokens;

pub struct Gemini;

impl Adapter for Gemini {
    fn endpoint(&self, request: &WireRequest<'_>) -> (String, Option<&'static str>) {
        let model = request.model.trim_start_matches("models/");
        if request.stream {
            (format!("models/{model}:streamGenerateContent"), Some("alt=sse"))
        } else {
            (format!("models/{model}:generateContent"), None)
        }
    }

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        Vec::from_iter(key.map(|key| ("x-goog-api-key", key.to_owned())))
    }

    fn body(&self, request: &WireRequest<'_>) -> Result<Json, String> {
        let mut body = json!({"contents": contents(request), "generationConfig": generation_config(request)});
        if let Some(instructions) = request.all_instructions() {
            body["systemInstruction"] = json!({"parts": [{"text": instructions}]});
        }
        if let Some(choice) = &request.tool_choice {
            let declarations = request.tools.iter().map(
                |tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.schema}),
            );
            body["tools"] = json!([{"functionDeclarations": Json::from_iter(declarations)}]);
            body["toolConfig"]["functionCallingConfig"] = match choice {
                ToolChoice::Auto => json!({"mode": "AUTO"}),
                ToolChoice::None => json!({"mode": "NONE"}),
                ToolChoice::Required => json!({"mode": "ANY"}),
                ToolChoice::Tool(name) => json!({"mode": "ANY", "allowedFunctionNames": [name]}),
            };
        }
        Ok(body)
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::<Stream>::default()
    }

    fn read(&self, response: &Json) -> Received {
        let (mut pieces, mut reasoning) = (Vec::new(), String::new());
        for part in items(&response["candidates"][0]["content"]["parts"]) {
            if part["thought"] == true {
                reasoning.push_str(text(&part["text"]));
                if part.get("thoughtSignature").is_some() {
                    pieces.push(Piece::Opaque(part.clone()));
                }
            } else if let Some(call) = part.get("functionCall") {
                pieces.push(Piece::Call(Call {
                    id: text(&call["id"]).to_owned(),
                    name: text(&call["name"]).to_owned(),
                    arguments: call["args"].clone(),
                    extra: fields_except(part, &["functionCall"]),
                }));
            } else if let Some(text) = part["text"].as_str() {
                pieces.push(Piece::Text { text: text.to_owned(), extra: fields_except(part, &["text"]) });
            } else {
                pieces.push(Piece::Opaque(part.clone()));
            }
        }
        let usage = &response["usageMetadata"];
        let thinking = count(&usage["thoughtsTokenCount"]);
        let tokens = Tokens {
            input: count(&usage["promptTokenCount"]),
            output: count(&usage["candidatesTokenCount"]).saturating_add(thinking),
            cached_input: count(&usage["cachedContentTokenCount"]),
            cache_write: 0,
            reasoning: thinking,
        };
        let model = response["modelVersion"].as_str().map(str::to_owned);
        Received { pieces, reasoning, stop: stop(response), tokens, model }
    }
}

fn stop(response: &Json) -> Stop {
    if let Some(reason) = response["promptFeedback"]["blockReason"].as_str() {
        return Stop::Refused(reason.to_owned());
    }
    match text(&response["candidates"][0]["finishReason"]) {
        "STOP" => Stop::Complete,
        "MAX_TOKENS" => Stop::OutOfTokens,
        reason @ ("SAFETY" | "RECITATION" | "LANGUAGE" | "BLOCKLIST" | "PROHIBITED_CONTENT" | "SPII"
        | "IMAGE_SAFETY") => Stop::Withheld(reason.to_owned()),
        "" => Stop::Missing,
        reason => Stop::Unknown(reason.to_owned()),
    }
}

fn generation_config(request: &WireRequest<'_>) -> Json {
    let settings = request.settings;
    let mut config = json!({
        "temperature": settings.temperature,
        "maxOutputTokens": settings.max_output_tokens,
        "topP": settings.top_p,
        "topK": settings.top_k,
        "seed": settings.seed,
        "stopSequences": unless_empty(settings.stop_sequences.clone()),
    });
    match settings.reasoning {
        None => {}
        Some(effort) if effort == Effort::None || request.has(Quirk::ThinkingBudget) => {
            config["thinkingConfig"]["thinkingBudget"] = json!(thinking_budget(effort));
        }
        Some(Effort::XHigh | Effort::Max) => config["thinkingConfig"]["thinkingLevel"] = json!(Effort::High),
        Some(effort) => config["thinkingConfig"]["thinkingLevel"] = json!(effort),
    }
    if settings.include_reasoning {
        config["thinkingConfig"]["includeThoughts"] = true.into();
    }
    if let Some(schema) = &request.output {
        config["responseMimeType"] = json!("application/json");
        config["responseJsonSchema"] = schema.clone();
    }
    without_nulls(config)
}

fn contents(request: &WireRequest<'_>) -> Vec<Json> {
    let mut contents: Vec<(&str, Vec<Json>)> = Vec::new();
    for turn in &request.turns {
        match (turn, contents.last_mut()) {
            (Turn::System(_), _) => {}
            (Turn::User(parts), _) => contents.push(("user", parts.iter().map(user_part).collect())),
            (Turn::Results(results), _) => contents.push(("user", result_parts(results))),
            // A turn that calls may not follow another turn of the model.
            (Turn::Assistant(pieces), Some(("model", parts))) => parts.extend(model_parts(request, pieces)),
            (Turn::Assistant(pieces), _) => contents.push(("model", model_parts(request, pieces))),
        }
    }
    contents.into_iter().map(|(role, parts)| json!({"role": role, "parts": parts})).collect()
}

fn user_part(part: &Part) -> Json {
    match part {
        Part::Text(text) => json!({"text": text}),
        Part::Media(file) => media_part(file),
    }
}

fn media_part(file: &Media) -> Json {
    match &file.source {
        Source::Base64(data) => json!({"inline_data": {"mime_type": file.media_type, "data": data}}),
        Source::Url(url) => json!({"file_data": {"mime_type": file.media_type, "file_uri": url}}),
    }
}

fn model_parts(request: &WireRequest<'_>, pieces: &[Piece]) -> Vec<Json> {
    let part = |piece: &Piece| match piece {
        Piece::Text { text, extra } => with_fields(json!({"text": text}), extra),
        Piece::Call(Call { id, name, arguments, extra }) => {
            with_fields(json!({"functionCall": {"id": id, "name": name, "args": arguments}}), extra)
        }
        Piece::Opaque(part) => part.clone(),
    };
    let mut parts: Vec<Json> = pieces.iter().map(part).collect();
    if request.has(Quirk::SignatureOnEveryTurn)
        && let Some(first) = parts.iter_mut().find(|part| part.get("functionCall").is_some())
        && first.get("thoughtSignature").is_none()
    {
        first["thoughtSignature"] = PLACEHOLDER_SIGNATURE.into();
    }
    parts
}

fn result_parts(results: &[CallResult]) -> Vec<Json> {
    let response = |result: &CallResult| {
        let key = if result.is_error { "error" } else { "output" };
        json!({"functionResponse": {"id": result.id, "name": result.name, "response": {key: result.text}}})
    };
    let media = results.iter().flat_map(|result| &result.media).map(media_part);
    results.iter().map(response).chain(media).collect()
}

#[derive(Default)]
struct Stream {
    /// The latest of each field outside the candidate.
    response: Map<String, Json>,
    parts: Vec<Map<String, Json>>,
    finish_reason: Json,
}

impl Assembler for Stream {
    fn push(&mut self, data: &str, deltas: Deltas<'_>) -> serde_json::Result<Progress> {
        let chunk: Json = serde_json::from_str(data)?;
        let candidate = &chunk["candidates"][0];
        for part in items(&candidate["content"]["parts"]) {
            if part["thought"] != true {
                deltas.send_unless_empty(text(&part["text"]));
            }
            // A part that has a signature must stay apart from its neighbours.
            let fields = fields_except(part, &[]);
            match self.parts.last_mut() {
                Some(last) if is_plain_text(last) && is_plain_text(&fields) => {
                    append(last, "text", text(&part["text"]))
                }
                _ => self.parts.push(fields),
            }
        }
        if !candidate["finishReason"].is_null() {
            self.finish_reason = candidate["finishReason"].clone();
        }
        self.response.extend(fields_except(&chunk, &["candidates"]));
        Ok(error_in(&chunk).map_or(Progress::More, Progress::Failed))
    }

    fn finish(self: Box<Self>, _: Deltas<'_>) -> Json {
        let candidate = json!({"content": {"parts": self.parts}, "finishReason": self.finish_reason});
        with_fields(json!({"candidates": [candidate]}), &self.response)
    }
}

fn is_plain_text(part: &Map<String, Json>) -> bool {
    part.len() == 1 && part.contains_key("text")
}
