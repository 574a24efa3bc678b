//! Starting, reading and steering runs.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use utoipa::{IntoParams, ToSchema};

use super::access::Scoped;
use super::answer::{self, Answer, Prefer, WaitQuery};
use super::error::{ApiResult, Refusal};
use super::extract::{Body, LabelQuery, Labelled, Options, PathRun, Query, RawBody, RunId};
use super::upgrade::served_manifest;
use crate::{Filter, Fork, Launch, Priority, StepView, Until};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// One page of a list.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass this as `after` for the next page. Null on the last one.
    pub next: Option<String>,
}

pub fn page_size(limit: Option<usize>) -> ApiResult<usize> {
    match limit {
        Some(0) => Err(Refusal::invalid_input("`limit` must be at least 1")),
        limit => Ok(limit.unwrap_or(DEFAULT_PAGE).min(MAX_PAGE)),
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Newest,
    Oldest,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRun {
    /// By default, the manifest's entry agent.
    agent: Option<String>,
    /// Printable text of up to 200 bytes. By default, a new one.
    id: Option<String>,
    #[serde(default, deserialize_with = "null_is_a_value")]
    #[schema(value_type = Option<Value>)]
    input: Option<Box<RawValue>>,
    /// Text labels for the whole tree, beside or in place of those that the agent gives.
    #[serde(default)]
    labels: BTreeMap<String, String>,
    /// `high`, `normal` or `low`: the tree's place wherever trees wait for a rate or a slot. By default, its agent's.
    #[schema(value_type = Option<String>, pattern = "^(high|normal|low)$")]
    priority: Option<Priority>,
}

fn null_is_a_value<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(input).map(Some)
}

/// Start a run
#[utoipa::path(post, path = "/runs", params(WaitQuery, Prefer), request_body = StartRun, responses(
    (status = 202, description = "The new run, which is durable", body = ref("#/components/schemas/RunView")),
    (status = 200, description = "The run that has this id already", body = ref("#/components/schemas/RunView")),
))]
pub async fn start_run(coordinator: Scoped, answer: Answer, body: RawBody) -> ApiResult<(StatusCode, Response)> {
    let start: StartRun = body.decode()?;
    let mut launch = start.agent.as_deref().map_or_else(Launch::entry, Launch::agent);
    if let Some(id) = &start.id {
        launch = launch.id(id);
    }
    if let Some(input) = start.input {
        launch = launch.input_json(input.get().as_bytes())?;
    }
    for (name, value) in &start.labels {
        launch = launch.label(name, value);
    }
    if let Some(priority) = start.priority {
        launch = launch.priority(priority);
    }
    let launched = coordinator.launch(launch).await?;
    let status = if launched.created { StatusCode::ACCEPTED } else { StatusCode::OK };
    Ok((status, answer.with(&launched.run).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    #[param(pattern = "^(running|waiting|paused|done|failed|cancelled)$")]
    status: Option<String>,
    agent: Option<String>,
    /// Lists the children of this run.
    parent: Option<String>,
    /// Lists only the children whose name contains this text. It needs `parent` or `all`.
    name: Option<String>,
    /// By default root runs come newest first, and the children of a `parent` oldest first.
    #[param(inline)]
    order: Option<Order>,
    /// Lists children beside root runs.
    all: Option<bool>,
    /// The `next` of the page before.
    #[serde(alias = "cursor", alias = "next")]
    after: Option<String>,
    /// By default 100. A page never has more than 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

/// List runs, newest first
#[utoipa::path(get, path = "/runs", params(ListQuery, LabelQuery, Prefer), responses(
    (status = 200, description = "A page of runs", body = ref("#/components/schemas/Runs")),
))]
pub async fn list_runs(
    coordinator: Scoped,
    Labelled(query, labels): Labelled<ListQuery>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let mut filter = Filter::default().limit(page_size(query.limit)?);
    if let Some(status) = &query.status {
        filter = filter.status(status.parse()?);
    }
    if let Some(agent) = &query.agent {
        filter = filter.agent(agent);
    }
    if let Some(parent) = &query.parent {
        // A hidden run must answer as one that does not exist.
        coordinator.run(parent).await?;
        filter = filter.parent(parent);
    }
    if let Some(cursor) = &query.after {
        filter = filter.after(cursor);
    }
    if query.all == Some(true) {
        filter = filter.all();
    }
    for (name, value) in labels {
        filter = filter.label(name, value);
    }
    if let Some(name) = &query.name {
        filter = filter.name(name);
    }
    let usual = if query.parent.is_some() { Order::Oldest } else { Order::Newest };
    if query.order.is_some_and(|order| order != usual) {
        filter = filter.reversed();
    }
    if answer::prefers_minimal(&headers) {
        return Ok(answer::minimal(coordinator.summaries(filter).await?).into_response());
    }
    Ok(Json(coordinator.list(filter).await?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AtQuery {
    /// Shows the run as it was after this step.
    pub at: Option<u64>,
}

/// Read a run
#[utoipa::path(get, path = "/runs/{id}", params(RunId, AtQuery, WaitQuery, Prefer), responses(
    (status = 200, description = "The run", body = ref("#/components/schemas/RunView")),
))]
pub async fn get_run(PathRun(run): PathRun, Query(query): Query<AtQuery>, answer: Answer) -> ApiResult<Response> {
    match query.at {
        Some(step) => Ok(answer::whole(run.view_at(step).await?)),
        None => answer.with(&run).await,
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Lists the steps after this one.
    #[serde(alias = "cursor", alias = "next")]
    after: Option<u64>,
    /// By default 100. A page never has more than 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

/// List a run's steps, oldest first
#[utoipa::path(get, path = "/runs/{id}/history", params(RunId, HistoryQuery), responses(
    (status = 200, description = "A page of steps", body = ref("#/components/schemas/Steps")),
))]
pub async fn get_history(PathRun(run): PathRun, Query(query): Query<HistoryQuery>) -> ApiResult<Json<Page<StepView>>> {
    let size = page_size(query.limit)?;
    let mut items = run.history(query.after, size + 1).await?;
    let next = (items.len() > size).then(|| items[size - 1].step.to_string());
    items.truncate(size);
    Ok(Json(Page { items, next }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeleteQuery {
    /// Cancels the run first if it has not ended, and waits until its work is undone.
    cancel: Option<bool>,
}

/// Delete a root run and its descendants, with all their records
#[utoipa::path(delete, path = "/runs/{id}", params(RunId, DeleteQuery), responses(
    (status = 200, description = "`{deleted: ID}`", body = Object),
))]
pub async fn delete_run(PathRun(run): PathRun, options: Options<DeleteQuery>) -> ApiResult<Json<Value>> {
    if options.any(|given| given.cancel) {
        run.cancel_and_delete().await?;
    } else {
        run.delete().await?;
    }
    Ok(Json(json!({"deleted": run.id()})))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CancelQuery {
    /// Undoes nothing, and stops an unwinding that is under way.
    force: Option<bool>,
}

/// Cancel a run and its descendants
#[utoipa::path(post, path = "/runs/{id}/cancel", params(RunId, CancelQuery, WaitQuery, Prefer), responses(
    (status = 200, description = "The run", body = ref("#/components/schemas/RunView")),
))]
pub async fn cancel_run(PathRun(run): PathRun, answer: Answer, options: Options<CancelQuery>) -> ApiResult<Response> {
    if options.any(|given| given.force) {
        run.force_cancel().await?;
    } else {
        run.cancel().await?;
    }
    answer.with(&run).await
}

/// Pause a run and its descendants
#[utoipa::path(post, path = "/runs/{id}/pause", params(RunId, Prefer), responses(
    (status = 200, description = "The run", body = ref("#/components/schemas/RunView")),
))]
pub async fn pause_run(PathRun(run): PathRun, answer: Answer, _: Options<IgnoredAny>) -> ApiResult<Response> {
    run.pause().await?;
    answer.with(&run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRun {
    /// Pauses again on entering this state, or when this `{{ expression }}` holds.
    until: Option<String>,
}

/// Lift a pause
#[utoipa::path(post, path = "/runs/{id}/resume", params(RunId, WaitQuery, Prefer), request_body = Option<ResumeRun>, responses(
    (status = 200, description = "The run", body = ref("#/components/schemas/RunView")),
))]
pub async fn resume_run(PathRun(run): PathRun, answer: Answer, Body(resume): Body<ResumeRun>) -> ApiResult<Response> {
    run.resume(resume.until.as_deref().map(Until::parse).transpose()?).await?;
    answer.with(&run).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RetryQuery {
    /// Retries under the version of the run's agent that this server has, in place of the one that the run keeps.
    upgrade: Option<bool>,
}

/// Take a failed run up again at the work that failed
#[utoipa::path(post, path = "/runs/{id}/retry", params(RunId, RetryQuery, WaitQuery, Prefer), responses(
    (status = 200, description = "The run", body = ref("#/components/schemas/RunView")),
))]
pub async fn retry_run(PathRun(run): PathRun, answer: Answer, options: Options<RetryQuery>) -> ApiResult<Response> {
    if options.any(|given| given.upgrade)
        && let Some(manifest) = served_manifest(&run).await?
    {
        run.retry_with(&manifest).await?;
    } else {
        run.retry().await?;
    }
    answer.with(&run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ForkRun {
    /// The step to go on from.
    at: u64,
    /// The new run's id. By default, a new one.
    id: Option<String>,
    /// Context fields to change.
    #[schema(value_type = Option<Object>)]
    set: Option<Map<String, Value>>,
}

/// Make a new, paused run from an earlier step
#[utoipa::path(post, path = "/runs/{id}/fork", params(RunId, Prefer), request_body = ForkRun, responses(
    (status = 200, description = "The new run", body = ref("#/components/schemas/RunView")),
))]
pub async fn fork_run(
    coordinator: Scoped,
    PathRun(run): PathRun,
    answer: Answer,
    Body(asked): Body<ForkRun>,
) -> ApiResult<Response> {
    coordinator.require_own_agent(&run).await?;
    let mut fork = Fork::at(asked.at);
    if let Some(id) = &asked.id {
        fork = fork.id(id);
    }
    if let Some(set) = asked.set {
        fork = fork.set(Value::Object(set));
    }
    answer.with(&run.fork(fork).await?).await
}
