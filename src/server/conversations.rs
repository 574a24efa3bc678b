//! A chat-shaped view of the entry agent: messages go in, and a conversation's status comes out.

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::access::Scoped;
use super::error::{ApiResult, Refusal};
use super::extract::{NoDryRun, PathRun, RawBody, RunId};
use crate::{Error, Launch, Run, RunView, Status};

/// How many of the latest steps a conversation's `transitions` cover, so that a long one is read as fast as a short one.
const RECENT_STEPS: u64 = 250;

/// A message. Further fields reach the agent as they are.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Message {
    /// A second message with this id changes nothing.
    #[schema(min_length = 1)]
    message_id: String,
    #[serde(rename = "content")]
    _content: String,
    /// The conversation to continue or to start. By default a new one, under the `messageId`.
    conversation_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    conversation_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    deduplicated: Option<bool>,
    /// For a repeat: the conversation's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<String>,
}

/// Send a message to the entry agent
#[utoipa::path(post, path = "/messages", request_body = Message, responses(
    (status = 202, description = "The message is durable", body = Receipt),
    (status = 200, description = "The message was known already", body = Receipt),
))]
pub async fn post_message(_: NoDryRun, coordinator: Scoped, body: RawBody) -> ApiResult<(StatusCode, Json<Receipt>)> {
    let message: Message = body.decode()?;
    if message.message_id.is_empty() {
        return Err(Refusal::invalid_input("the body: `messageId` is empty"));
    }
    let id = message.conversation_id.as_ref().unwrap_or(&message.message_id);
    let mut receipt = Receipt { conversation_id: id.clone(), deduplicated: None, status: None };
    let Some(run) = find_or_start(&coordinator, id, &message, &body).await? else {
        return Ok((StatusCode::ACCEPTED, Json(receipt)));
    };
    if !was_started_by(&run, &message).await? {
        if message.conversation_id.is_none() {
            return Err(Error::Conflict(format!("`{id}` is the id of a run that this message did not start")).into());
        }
        if !coordinator.deliver(&run, body.to_event("MESSAGE")?.key(&message.message_id)).await?.duplicate {
            return Ok((StatusCode::ACCEPTED, Json(receipt)));
        }
    }
    receipt.deduplicated = Some(true);
    receipt.status = Some(status(&run.view().await?));
    Ok((StatusCode::OK, Json(receipt)))
}

/// Starts the conversation and gives `None`, or gives the run that was there already.
async fn find_or_start(coordinator: &Scoped, id: &str, message: &Message, body: &RawBody) -> ApiResult<Option<Run>> {
    // A follow-up is an event, and need not fit the agent's input schema.
    if message.conversation_id.is_some() {
        match coordinator.run(id).await {
            Err(Error::NotFound(_)) => {}
            found => return Ok(Some(found?)),
        }
    }
    match coordinator.launch(Launch::entry().id(id).input_json(&body.0)?).await {
        Ok(launched) => Ok((!launched.created).then_some(launched.run)),
        Err(refusal) if refusal.status == StatusCode::CONFLICT => Ok(Some(coordinator.run(id).await?)),
        Err(refusal) => Err(refusal),
    }
}

async fn was_started_by(run: &Run, message: &Message) -> ApiResult<bool> {
    Ok(run.first_input().await?.field("messageId").as_str() == Some(&message.message_id))
}

fn top_level(path: &str) -> &str {
    path.split_once('.').map_or(path, |(key, _)| key)
}

fn status(run: &RunView) -> String {
    run.state.first().map_or_else(|| run.status.to_string(), |path| top_level(path).to_owned())
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Conversation {
    conversation_id: String,
    /// The key of the active top-level state.
    status: String,
    /// The run's own status, which also tells of a pause, a cancellation or an unhandled error.
    run_status: String,
    /// The run's output, and until it has one its `context.result`.
    result: Value,
    /// The message of the run's error.
    reason: Option<String>,
    /// Every top-level state entered in the last 250 steps, however briefly.
    transitions: Vec<String>,
    /// The first step that `transitions` covers, unless that is the start. The run's history has the earlier ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    transitions_from: Option<u64>,
}

/// Read a conversation
#[utoipa::path(get, path = "/conversations/{id}", params(RunId), responses(
    (status = 200, description = "The conversation", body = Conversation),
))]
pub async fn get_conversation(PathRun(run): PathRun) -> ApiResult<Json<Conversation>> {
    let view = run.view().await?;
    // Steps taken since the view are left out, so that the answer is of one moment.
    let (from, mut transitions) = run.entered((view.step + 1).saturating_sub(RECENT_STEPS), view.step).await?;
    transitions.retain(|path| !path.is_empty() && top_level(path) == path);
    Ok(Json(Conversation {
        status: status(&view),
        run_status: view.status.to_string(),
        result: if view.status == Status::Done { view.output } else { view.context["result"].clone() },
        reason: view.error.map(|failure| failure.message().to_owned()),
        conversation_id: view.id,
        transitions,
        transitions_from: (from > 0).then_some(from),
    }))
}
