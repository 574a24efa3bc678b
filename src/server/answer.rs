//! How a route answers with a run: when, and how much of it.

use std::time::Duration;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::ETAG;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::error::{ApiResult, Refusal};
use super::extract::{NoDryRun, Query};
use crate::{Run, RunView, parse_duration};

pub const PREFERENCE_APPLIED: HeaderName = HeaderName::from_static("preference-applied");
const MINIMAL: &str = "return=minimal";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Holds the answer until the run ends or waits, for at most this long.
    #[param(example = "30s")]
    wait: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Prefer {
    /// With `return=minimal`, each run in the answer is a `RunSummary`, which has none of its data.
    #[param(rename = "Prefer", nullable = false)]
    _prefer: Option<String>,
}

/// Tells whether the caller asks for runs in short, as RFC 7240 words it.
pub fn prefers_minimal(headers: &HeaderMap) -> bool {
    let lists = headers.get_all("prefer").into_iter().filter_map(|value| value.to_str().ok());
    let mut preferences = lists.flat_map(|list| list.split([',', ';']));
    preferences.any(|preference| preference.replace([' ', '"'], "").eq_ignore_ascii_case(MINIMAL))
}

pub fn minimal(body: impl Serialize) -> impl IntoResponse {
    ([(PREFERENCE_APPLIED, MINIMAL)], Json(body))
}

/// What the request asks of the run that it is answered with. As an extractor it implies [`NoDryRun`].
pub struct Answer {
    wait: Option<Duration>,
    is_minimal: bool,
}

impl<S: Send + Sync> FromRequestParts<S> for Answer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        NoDryRun::from_request_parts(parts, state).await?;
        let Query(WaitQuery { wait }) = Query::from_request_parts(parts, state).await?;
        Self::new(wait.as_deref(), &parts.headers)
    }
}

impl Answer {
    pub fn new(wait: Option<&str>, headers: &HeaderMap) -> ApiResult<Self> {
        Ok(Self { wait: wait.map(parse_duration).transpose()?, is_minimal: prefers_minimal(headers) })
    }

    /// Waits, if asked to, until the run is at rest or the time is up, and then shows it.
    pub async fn with(self, run: &Run) -> ApiResult<Response> {
        if let Some(limit) = self.wait
            && let Ok(settled) = tokio::time::timeout(limit, run.settle(Duration::ZERO)).await
        {
            settled?;
        }
        if self.is_minimal {
            let summary = run.summary().await?;
            return Ok(tagged(summary.step, minimal(summary)));
        }
        Ok(whole(run.view().await?))
    }
}

pub fn whole(view: RunView) -> Response {
    tagged(view.step, Json(view))
}

/// Adds the step that `If-Match` takes as the `ETag`.
fn tagged(step: u64, body: impl IntoResponse) -> Response {
    ([(ETAG, format!("\"{step}\""))], body).into_response()
}
