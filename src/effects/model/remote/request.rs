//! Prepares what is sent: the tools, the schema and the instructions, in a form that this model takes.

use serde_json::{Value as Json, json};
use url::Url;

use super::conversation;
use super::schema::{Rooted, strict};
use super::service::Service;
use super::tool_names::ToolNames;
use super::wire::{self, Api, Quirk, Turn, WireRequest};
use crate::effects::model::exchange::ModelCall;
use crate::effects::model::provider::{Effort, ToolChoice};
use crate::machine::definition::program::ModelConfig;

/// Models that gateways serve through Anthropic's API, and whose names only seem to end in an effort.
const REAL_NAMES: &[&str] =
    &["deepseek-r1-zero", "qwen3.8-max", "qwen3p8-max", "accounts/fireworks/models/qwen3p8-max"];

#[derive(PartialEq)]
pub struct HttpRequest {
    pub api: Api,
    pub url: Url,
    pub body: Json,
    /// The property of the reply that holds an answer which is not an object.
    pub envelope: Option<&'static str>,
}

pub fn build(service: &Service, call: &ModelCall, names: &ToolNames, quirks: &[Quirk]) -> Result<HttpRequest, String> {
    let asked = &call.request;
    let api = match service.api {
        Api::OpenAi | Api::Compatible if quirks.contains(&Quirk::ResponsesApi) => Api::Responses,
        api => api,
    };
    let turns = conversation::turns(api, &service.id, call, names, quirks)?;
    // Writing to the cache costs extra, so a question that is asked once is left out of it.
    let has_history = turns.iter().any(|turn| matches!(turn, Turn::Assistant(_)));
    let (model, effort_in_name) = split_effort(api, &service.model);
    let mut settings = asked.settings.clone();
    settings.reasoning = settings.reasoning.or(effort_in_name);
    let mut request = WireRequest {
        api,
        model,
        system: asked.system.clone().filter(|system| !system.is_empty()),
        turns,
        tools: names.tools(),
        tool_choice: None,
        output: None,
        is_strict: false,
        is_worth_caching: (call.has_tools || has_history) && !quirks.contains(&Quirk::NoCacheControl),
        stream: asked.stream,
        settings: &settings,
        quirks,
    };
    offer_tools(&mut request, &asked.tool_choice, names);
    let output = asked.output.clone().map(|schema| Rooted::new(schema, "result"));
    if let Some(output) = &output {
        ask_for_schema(&mut request, &output.schema);
    }

    let adapter = wire::adapter(api);
    let (path, query) = adapter.endpoint(&request);
    let mut body = adapter.body(&request)?;
    apply_options(&mut body, &service.provider_options, &service.provider);
    apply_options(&mut body, &asked.settings.provider_options, &service.provider);
    let envelope = output.and_then(|output| output.envelope);
    Ok(HttpRequest { api, url: service.url(&path, query), body, envelope })
}

/// Takes an effort off the end of a model's name, as in `claude-opus-4-5-high`. Only Anthropic's and Gemini's APIs have
/// this short form, because elsewhere many real names end so, such as `mistral-medium`.
fn split_effort(api: Api, name: &str) -> (&str, Option<Effort>) {
    let has_short_form = api == Api::Gemini || (api == Api::Anthropic && !REAL_NAMES.contains(&name));
    let Some((model, suffix)) = name.rsplit_once('-').filter(|_| has_short_form) else { return (name, None) };
    let effort = match suffix {
        "none" | "zero" => Effort::None,
        "minimal" | "low" => Effort::Low,
        "medium" => Effort::Medium,
        "high" => Effort::High,
        "xhigh" => Effort::XHigh,
        "max" => Effort::Max,
        _ => return (name, None),
    };
    (model, Some(effort))
}

fn instruct(request: &mut WireRequest<'_>, rule: &str) {
    request.system = Some(match request.system.take() {
        Some(system) => format!("{system}\n\n{rule}"),
        None => rule.to_owned(),
    });
}

fn offer_tools(request: &mut WireRequest<'_>, choice: &ToolChoice, names: &ToolNames) {
    let cannot_be_forced = request.has(Quirk::NoForcedCalls);
    let mut choice = choice.clone();
    if let ToolChoice::Tool(name) = &choice {
        let alias = names.alias(name);
        // llama.cpp ignores a named choice, but a tool that is offered alone is as good as named.
        choice = if request.api == Api::Compatible || cannot_be_forced {
            request.tools.retain(|tool| tool.name == alias);
            ToolChoice::Required
        } else {
            ToolChoice::Tool(alias)
        };
    }
    if cannot_be_forced && choice == ToolChoice::Required {
        instruct(request, "Answer by calling one of your tools, not with text.");
        choice = ToolChoice::Auto;
    }
    if cannot_be_forced && choice == ToolChoice::None {
        request.tools.clear();
    }
    if request.has(Quirk::ToolSchemasInPrompt) {
        for tool in &mut request.tools {
            let schema = std::mem::replace(&mut tool.schema, json!({"type": "object", "additionalProperties": true}));
            tool.description = format!("{} Its arguments must fit this JSON Schema: {schema}", tool.description);
        }
    }
    if !request.tools.is_empty() {
        request.tool_choice = Some(choice);
    }
}

/// Has the provider hold the answer to its schema, or else states the schema in the system prompt.
fn ask_for_schema(request: &mut WireRequest<'_>, schema: &Json) {
    let has_tools = !request.tools.is_empty();
    match (request.api, strict(schema, request.api)) {
        _ if request.has(Quirk::OutputSchemaInPrompt) => {}
        // Given both, these refuse the request or never call a tool.
        (Api::Gemini | Api::Compatible, _) if has_tools => {}
        // It has only a strict mode.
        (Api::Anthropic, None) => {}
        (Api::Gemini, _) | (_, None) => request.output = Some(schema.clone()),
        (_, Some(strict)) => {
            request.output = Some(strict);
            request.is_strict = true;
        }
    }
    if request.output.is_none() {
        let rule =
            format!("Give your final answer as JSON alone, with no other text. It must fit this schema: {schema}");
        instruct(request, &rule);
    }
}

/// Merges `providerOptions` into the body. What stands under a provider's name is only for that provider.
fn apply_options(body: &mut Json, options: &Json, provider: &str) {
    let Some(options) = options.as_object() else { return };
    // The AI SDK calls Gemini's provider `google`.
    let is_provider = |key: &str| key == "google" || ModelConfig::PROVIDERS.contains(&key);
    for (key, value) in options.iter().filter(|(key, _)| !is_provider(key)) {
        merge(body, &json!({key: value}));
    }
    for (key, value) in options {
        if value.is_object() && (key == provider || (key == "google" && provider == "gemini")) {
            merge(body, value);
        }
    }
}

/// JSON Merge Patch: objects merge, null removes, and anything else replaces.
fn merge(target: &mut Json, patch: &Json) {
    let Some(changes) = patch.as_object() else {
        *target = patch.clone();
        return;
    };
    let mut fields = if let Json::Object(fields) = target.take() { fields } else { Default::default() };
    for (key, change) in changes {
        if change.is_null() {
            fields.shift_remove(key);
        } else {
            merge(fields.entry(key).or_insert(Json::Null), change);
        }
    }
    *target = fields.into();
}
