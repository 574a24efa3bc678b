//! From a step's prompt to a provider's request, and from the provider's reply to the step's answer.

use std::collections::HashSet;

use serde_json::Value as Json;

use super::provider::{Error, Reply, Request, Settings, ToolChoice, ToolSpec};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::json;
use crate::machine::data::message::{AssistantPart, Content, Message, ToolCall, ToolOutput, ToolPart};
use crate::machine::data::value::Value;
use crate::machine::definition::program::ModelConfig;
use crate::machine::state::prompt::{Answer, AnswerCall, AnswerDetails, Prompt, ToolKind};

/// A request, with what the built-in providers need to know beside it.
#[cfg_attr(not(feature = "models"), allow(dead_code))]
pub struct ModelCall {
    pub request: Request,
    /// The `providerOptions` of each `assistant` message, which [`Message`] has no place for.
    pub turn_options: Vec<Json>,
    /// Whether it offers any tool that is not an event to pick.
    pub has_tools: bool,
    /// The ids of the calls in the conversation so far.
    pub earlier_call_ids: HashSet<String>,
}

impl ModelCall {
    /// `config` is the manifest's entry for the prompt's model.
    pub fn new(prompt: &Prompt, config: Option<&ModelConfig>) -> Result<Self, Failure> {
        let invalid =
            |why: String| Failure::new(code::INVALID_INPUT, format_args!("a request to `{}` {why}", prompt.model));
        let messages = prompt.messages.iter().map(Value::decode).collect::<Result<Vec<Message>, _>>();
        let messages = messages.map_err(|why| invalid(format!("has a bad message: {why}")))?;
        let tools = prompt.offers.iter().map(|offer| ToolSpec {
            name: offer.name.to_string(),
            description: offer.description.as_deref().map(str::to_owned),
            input: offer.input.as_ref().map(Value::to_json),
        });
        let mut given = prompt.settings.clone();
        if let Some(effort) = config.and_then(|config| config.reasoning.clone())
            && given.field("reasoning").is_null()
        {
            given = given.with("reasoning", effort);
        }
        let request = Request {
            model: prompt.model.to_string(),
            system: prompt.system.as_deref().map(str::to_owned),
            messages: answer_every_call(messages),
            output: prompt.output.as_ref().filter(|schema| !is_plain_text(schema)).map(Value::to_json),
            tools: tools.collect(),
            tool_choice: tool_choice(prompt).map_err(invalid)?,
            stream: prompt.stream,
            settings: settings(&given).map_err(invalid)?,
        };
        let turns = prompt.messages.iter().filter(|message| message.field("role").as_str() == Some("assistant"));
        let earlier_calls = request.messages.iter().flat_map(Message::tool_calls);
        Ok(Self {
            earlier_call_ids: earlier_calls.map(|call| call.tool_call_id.clone()).collect(),
            request,
            turn_options: turns.map(|turn| turn.field("providerOptions").to_json()).collect(),
            has_tools: prompt.offers.iter().any(|offer| offer.kind != ToolKind::Event),
        })
    }
}

/// Models write prose better outside a JSON string.
fn is_plain_text(schema: &Value) -> bool {
    let narrowing = ["enum", "const", "pattern", "format", "anyOf", "oneOf", "allOf", "$ref"];
    schema.field("type").as_str() == Some("string") && narrowing.iter().all(|key| schema.get(key).is_none())
}

fn settings(given: &Value) -> Result<Settings, String> {
    let set: Vec<_> = given.as_map().into_iter().flatten().filter(|(_, value)| !value.is_null()).collect();
    // One at a time first, because serde's error does not name the field.
    for (key, value) in &set {
        let alone = Value::Null.with(key, (*value).clone());
        alone.decode::<Settings>().map_err(|why| format!("has a bad `{key}`: {why}"))?;
    }
    if !matches!(given.field("providerOptions"), Value::Null | Value::Map(_)) {
        return Err("has a bad `providerOptions`: it must be a map".to_owned());
    }
    Value::map(set.into_iter().map(|(key, value)| (key.clone(), value.clone()))).decode().map_err(|why| why.to_string())
}

fn tool_choice(prompt: &Prompt) -> Result<ToolChoice, String> {
    let choice = &prompt.tool_choice;
    match (choice.as_str(), choice.get("toolName").or(choice.get("name")).and_then(Value::as_str)) {
        _ if choice.is_null() => Ok(ToolChoice::Auto),
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) if prompt.offers.iter().any(|offer| &*offer.name == name) => Ok(ToolChoice::Tool(name.into())),
        (_, Some(name)) => Err(format!("has a `toolChoice` of `{name}`, which is not among its tools")),
        _ => Err(format!("has a `toolChoice` of {choice}; use auto, none, required or {{type: tool, toolName}}")),
    }
}

/// Providers refuse a call with no result, and a result with no call. A history that was cut or trimmed has both.
fn answer_every_call(messages: Vec<Message>) -> Vec<Message> {
    let mut whole = Vec::with_capacity(messages.len());
    let mut messages = messages.into_iter().peekable();
    while let Some(mut message) = messages.next() {
        if matches!(message, Message::Tool { .. }) {
            continue;
        }
        let mut results = Vec::new();
        if let Message::Assistant { content: Content::Parts(parts) } = &mut message {
            let inline = parts.extract_if(.., |part| matches!(part, AssistantPart::ToolResult(_)));
            results.extend(inline.filter_map(|part| match part {
                AssistantPart::ToolResult(result) => Some(result),
                _ => None,
            }));
        }
        while let Some(Message::Tool { content }) = messages.next_if(|next| matches!(next, Message::Tool { .. })) {
            results.extend(content.into_iter().map(|ToolPart::ToolResult(result)| result));
        }
        let answer = |call: &ToolCall| match results.iter().position(|result| result.tool_call_id == call.tool_call_id)
        {
            Some(position) => results.remove(position),
            None => call.result(ToolOutput::ErrorText("This call was interrupted, and has no result.".into())),
        };
        let answers: Vec<_> = message.tool_calls().map(answer).collect();
        whole.push(message);
        if !answers.is_empty() {
            whole.push(Message::tool(answers));
        }
    }
    whole
}

/// What must be remembered of a request to read its reply.
pub struct Expectation {
    wants_json: bool,
    keeps_reasoning: bool,
    call_ids: HashSet<String>,
}

impl Expectation {
    pub fn of(call: &ModelCall) -> Self {
        let request = &call.request;
        Self {
            wants_json: request.output.is_some(),
            keeps_reasoning: request.settings.include_reasoning,
            call_ids: call.earlier_call_ids.clone(),
        }
    }

    pub fn read(mut self, reply: Reply) -> Result<Answer, Error> {
        if reply.truncated && (self.wants_json || !reply.calls.is_empty() || reply.text.trim().is_empty()) {
            return Err(Error::new("the reply was truncated at the limit of output tokens; raise `maxOutputTokens`"));
        }
        let parsed = self.wants_json.then(|| json::parse(unfenced(&reply.text).as_bytes()).ok()).flatten();
        let reasoning = reply.reasoning.map(Into::into);
        let (reasoning, unkept_reasoning) = if self.keeps_reasoning { (reasoning, None) } else { (None, reasoning) };
        let details = AnswerDetails {
            unkept_reasoning,
            options: reply.provider_options.into(),
            model: reply.model.map(Into::into),
            warning: reply.warning.map(Into::into),
            content: Vec::new(),
        };
        Ok(Answer {
            output: parsed.unwrap_or_else(|| reply.text.as_str().into()),
            text: reply.text.into(),
            reasoning,
            details: Some(Box::new(details)).filter(|details| **details != AnswerDetails::default()),
            calls: reply.calls.into_iter().map(|call| self.call(call)).collect(),
        })
    }

    fn call(&mut self, call: ToolCall) -> AnswerCall {
        let mut id = call.tool_call_id;
        let mut number = self.call_ids.len();
        while id.is_empty() || !self.call_ids.insert(id.clone()) {
            id = format!("call_{number}");
            number += 1;
        }
        let input = if call.input.is_null() { Json::Object(Default::default()) } else { call.input };
        let (input, options) = (input.into(), call.provider_options.into());
        AnswerCall { id: id.into(), name: call.tool_name.into(), input, options }
    }
}

/// A model whose server does not enforce the schema often puts its JSON in a Markdown fence.
pub fn unfenced(text: &str) -> &str {
    let inside = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.strip_prefix("json").unwrap_or(inside))
}
