//! Webhooks whose senders sign them, and so need no token.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::scoped::Unscoped;
use super::signature::Verifier;
use super::template::Template;
use crate::server::error::{ApiResult, Refusal};
use crate::server::extract::{NoDryRun, Path};
use crate::{Caller, Delivery, parse_json};

/// Begins the names and the dedup keys of webhooks, which no other caller may use.
pub const PREFIX: &str = "webhooks/";

pub type Webhooks = Arc<BTreeMap<String, Webhook>>;

pub struct Webhook {
    pub(super) verifier: Verifier,
    pub(super) when: Option<Template>,
    pub(super) run: Template,
    pub(super) event: Template,
    pub(super) key: Option<Template>,
}

/// What became of a webhook. It tells the sender nothing of the run.
#[derive(Serialize, ToSchema)]
pub struct WebhookReceipt {
    #[schema(inline)]
    outcome: Outcome,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Delivered,
    Duplicate,
    Ignored,
}

/// Deliver a signed webhook of the access file as an event
#[utoipa::path(post, path = "/webhooks/{name}", params(("name" = String, Path)), request_body = Object, security(()),
    responses((status = 200, description = "The event is durable, was known already, or is not wanted", body = WebhookReceipt)),
)]
pub async fn receive_webhook(
    _: NoDryRun,
    State(Unscoped(coordinator)): State<Unscoped>,
    Extension(webhooks): Extension<Webhooks>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> ApiResult<Json<WebhookReceipt>> {
    let webhook =
        webhooks.get(&name).ok_or_else(|| Refusal::unauthorized(format!("there is no webhook `{name:.100}`")))?;
    let signed_key = webhook.verifier.verify(&headers, &body).map_err(Refusal::unauthorized)?;

    let mut event = parse_json(&body)?;
    if !event.is_object() {
        return Err(Refusal::invalid_input("the body must be a JSON object"));
    }
    if let Some(when) = &webhook.when
        && !when.holds(&event).map_err(Refusal::invalid_event)?
    {
        return Ok(Json(WebhookReceipt { outcome: Outcome::Ignored }));
    }
    let render = |template: &Template| template.render(&event).map_err(Refusal::invalid_event);
    let (id, kind) = (render(&webhook.run)?, render(&webhook.event)?);
    let key = webhook.key.as_ref().map_or(Ok(signed_key), render)?;
    event["type"] = kind.into();

    let run = coordinator.as_caller(Caller::new(format!("{PREFIX}{name}"))).run(&id).await?;
    // Under the webhook's name, so that another sender's key is not taken for a repeat.
    let delivered = run.deliver(Delivery::new(event).key(format!("{PREFIX}{name}/{key}"))).await?;
    Ok(Json(WebhookReceipt { outcome: if delivered.duplicate { Outcome::Duplicate } else { Outcome::Delivered } }))
}
