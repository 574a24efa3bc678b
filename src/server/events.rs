//! Delivering events to runs, from clients and from webhooks.

use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::openapi::schema::{ObjectBuilder, Type};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::access::Scoped;
use super::answer::{Answer, Prefer, WaitQuery};
use super::error::{ApiResult, Refusal};
use super::extract::{Path, PathRun, Query, RawBody, RawFields, RunId, header};
use crate::{Delivery, Error, Launch, parse_json};

/// Stands for an event in the OpenAPI document.
pub struct Event;

impl ToSchema for Event {}

impl PartialSchema for Event {
    fn schema() -> RefOr<Schema> {
        let event = ObjectBuilder::new().description(Some("An event: its `type`, beside the fields of its payload."));
        event.property("type", ObjectBuilder::new().schema_type(Type::String)).required("type").into()
    }
}

/// Adds the dedup key and the conditions. `key` overrides the `Idempotency-Key` header.
fn with_conditions(
    mut delivery: Delivery,
    key: Option<&str>,
    question: Option<u64>,
    headers: &HeaderMap,
) -> ApiResult<Delivery> {
    if let Some(question) = question {
        delivery = delivery.question(question);
    }
    if let Some(key) = key.or(header(headers, "Idempotency-Key")?) {
        delivery = delivery.key(key);
    }
    if let Some(tag) = header(headers, "If-Match")?.filter(|tag| *tag != "*") {
        // A compressing proxy weakens the ETag that it passes on.
        let step = tag.trim_start_matches("W/").trim_matches('"').parse();
        let not_a_step =
            |_| Refusal::invalid_input(format_args!("If-Match must be a step, such as \"7\", not `{tag}`"));
        delivery = delivery.step(step.map_err(not_a_step)?);
    }
    Ok(delivery)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct QuestionQuery {
    /// The `question` of the entry in `accepts` that this answers. Refuses if the question has changed since.
    question: Option<u64>,
}

/// Deliver an event
#[utoipa::path(post, path = "/runs/{id}/events", request_body = Event,
    params(
        RunId, WaitQuery, Prefer, QuestionQuery,
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "A repeat changes nothing, and succeeds."),
        ("If-Match" = Option<String>, Header, nullable = false, description = "Refuses unless the run is at this step."),
    ),
    responses((status = 200, description = "The run, once the event is durable", body = ref("#/components/schemas/RunView"))),
)]
pub async fn send_event(
    coordinator: Scoped,
    PathRun(run): PathRun,
    Query(QuestionQuery { question }): Query<QuestionQuery>,
    answer: Answer,
    headers: HeaderMap,
    body: RawBody,
) -> ApiResult<Response> {
    let delivery = with_conditions(Delivery::from_json(&body.0)?, None, question, &headers)?;
    coordinator.deliver(&run, delivery).await?;
    answer.with(&run).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct WebhookPath {
    /// The run's id.
    id: String,
    /// The event's type.
    r#type: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct WebhookQuery {
    /// The field of the body that holds the dedup key. Dots go deeper.
    key_field: Option<String>,
    /// The agent to start, with no input, if there is no such run.
    start: Option<String>,
}

fn key_in(payload: &RawBody, field: &str) -> ApiResult<String> {
    fn inside<'a>(object: &'a RawValue, key: &str) -> Option<&'a RawValue> {
        serde_json::from_str::<RawFields<'a>>(object.get()).ok()?.get(key).copied()
    }
    let payload = payload.decode()?;
    let found = inside(payload, field).or_else(|| field.split('.').try_fold(payload, inside));
    match found.map(|key| parse_json(key.get().as_bytes())).transpose()? {
        Some(Value::String(key)) => Ok(key),
        Some(Value::Number(key)) => Ok(key.to_string()),
        _ => Err(Refusal::invalid_event(format_args!("the body has no text or number at its keyField, `{field}`"))),
    }
}

/// Deliver a webhook's body as an event's payload
#[utoipa::path(post, path = "/runs/{id}/events/{type}", request_body = Object,
    params(WebhookPath, WebhookQuery, WaitQuery, Prefer, QuestionQuery),
    responses((status = 200, description = "The run, once the event is durable", body = ref("#/components/schemas/RunView"))),
)]
pub async fn send_webhook(
    coordinator: Scoped,
    Path(path): Path<WebhookPath>,
    Query(query): Query<WebhookQuery>,
    Query(QuestionQuery { question }): Query<QuestionQuery>,
    answer: Answer,
    headers: HeaderMap,
    payload: RawBody,
) -> ApiResult<Response> {
    let key = query.key_field.map(|field| key_in(&payload, &field)).transpose()?;
    let delivery = with_conditions(payload.to_event(&path.r#type)?, key.as_deref(), question, &headers)?;
    let run = match (coordinator.run(&path.id).await, &query.start) {
        (Err(Error::NotFound(_)), Some(agent)) => coordinator.launch(Launch::agent(agent).id(&path.id)).await?.run,
        (found, _) => found?,
    };
    coordinator.deliver(&run, delivery).await?;
    answer.with(&run).await
}
