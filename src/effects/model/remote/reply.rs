//! Decides whether what a server sent counts as a reply.

use serde_json::{Value as Json, json};

use super::service::Service;
use super::tool_names::ToolNames;
use super::wire::{Call, Piece, Received, Stop};
use super::{attachments, errors};
use crate::effects::model::exchange::{ModelCall, unfenced};
use crate::effects::model::provider::{Error, Reply, ToolChoice};
use crate::machine::data::json;
use crate::machine::data::message::ToolCall;

/// `envelope` is the property that holds an answer which is not an object.
pub fn read(
    received: Received,
    service: &Service,
    call: &ModelCall,
    names: &ToolNames,
    envelope: Option<&str>,
) -> Result<Reply, Error> {
    let tokens = received.tokens;
    let mut reply = check(received, service, call, names).map_err(|error| Error { tokens, ..error })?;
    reply.set_tokens(tokens);
    if let Some(key) = envelope
        && let Ok(wrapped) = json::parse(unfenced(&reply.text).as_bytes())
        && let Some(answer) = wrapped.get(key)
    {
        reply.text = answer.to_string();
    }
    Ok(reply)
}

fn check(received: Received, service: &Service, call: &ModelCall, names: &ToolNames) -> Result<Reply, Error> {
    let Received { pieces, reasoning, stop, model, .. } = received;
    let mut reply = Reply {
        truncated: check_stop(stop, service, call.request.stream)?,
        reasoning: Some(reasoning).filter(|reasoning| !reasoning.trim().is_empty()),
        model: model.or_else(|| Some(service.model.clone())),
        ..Reply::default()
    };
    for piece in &pieces {
        match piece {
            Piece::Text { text, .. } => reply.text.push_str(text),
            Piece::Call(made) => reply.calls.push(read_call(made, names, reply.truncated)?),
            Piece::Opaque(_) => {}
        }
    }
    // A request that sets a limit has asked for as much text as fits. Without one, nobody expects a part.
    if reply.truncated && call.request.settings.max_output_tokens.is_none() {
        return Err(Error::new(
            "the reply was truncated at the provider's limit of output tokens; set `maxOutputTokens`",
        ));
    }
    if reply.calls.is_empty() && !reply.truncated {
        if reply.text.trim().is_empty() {
            return Err(errors::describe(service, "sent an empty reply", &"").transient());
        }
        // A decision that picks nothing goes back to the model with the reason, as any bad pick does.
        if matches!(call.request.tool_choice, ToolChoice::Required | ToolChoice::Tool(_)) && call.has_tools {
            return Err(Error::new("it answered without the tool call that `toolChoice` demands").transient());
        }
    }

    let attached = attachments::save(&pieces, &service.id, &call.earlier_call_ids);
    match reply.calls.first_mut() {
        Some(first) => first.provider_options = attached,
        // Without tools, no provider needs its reasoning back, and a transcript is better off without it.
        None if !call.request.tools.is_empty() => reply.provider_options = attached,
        None => {}
    }
    Ok(reply)
}

/// Lets only known ends through, and says whether the reply ran out of tokens.
fn check_stop(stop: Stop, service: &Service, is_stream: bool) -> Result<bool, Error> {
    Err(match stop {
        Stop::Complete => return Ok(false),
        Stop::OutOfTokens => return Ok(true),
        Stop::ContextFull => Error::new("the reply was truncated, because the context window is full").context_full(),
        Stop::Refused(why) => errors::describe(service, "refused to answer", &why),
        Stop::Withheld(reason) => Error::new(format_args!("the provider withheld the reply ({reason})")),
        Stop::Failed(error) => errors::reported(service, &error),
        Stop::Unknown(reason) => {
            Error::new(format_args!("the provider ended the reply with `{reason:.80}`")).transient()
        }
        // Some gateways never state a reason. Ollama leaves it out only when it has given up on a reply.
        Stop::Unstated if !is_stream && !service.is_ollama() => return Ok(false),
        Stop::Missing | Stop::Unstated if is_stream => {
            Error::new("the reply was truncated: its stream ended early").transient()
        }
        Stop::Missing | Stop::Unstated => {
            Error::new("the response holds no reply that has ended; is `baseUrl` right?").transient()
        }
    })
}

fn read_call(call: &Call, names: &ToolNames, is_truncated: bool) -> Result<ToolCall, Error> {
    let arguments = match &call.arguments {
        Json::String(text) if !is_truncated && !text.trim().is_empty() => {
            let arguments = serde_json::from_str(text).map_err(|why| {
                Error::new(format_args!("the arguments for `{:.80}` are truncated or not JSON: {why}", call.name))
                    .transient()
            })?;
            json::check_integers(text.as_bytes()).map_err(errors::inexact)?;
            arguments
        }
        Json::String(_) | Json::Null => json!({}),
        arguments => arguments.clone(),
    };
    let (name, input) = names.resolve(call.name.clone(), arguments);
    Ok(ToolCall::new(call.id.clone(), name, input))
}
