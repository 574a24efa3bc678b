//! One action on many runs.

use axum::Json;
use axum::extract::State;
use futures::TryStreamExt;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::access::{Scoped, Unscoped};
use super::error::{ApiResult, Refusal};
use super::extract::{Body, LabelQuery, Labelled, Path};
use super::runs::Page;
use super::upgrade::{UpgradeRun, manifest_of};
use crate::{BulkAction, BulkOutcome, Coordinator, Manifest, Selector};

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Cancel,
    Pause,
    Resume,
    Retry,
    Upgrade,
    Delete,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct BulkPath {
    #[param(inline)]
    action: Action,
}

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BulkQuery {
    #[param(pattern = "^(running|waiting|paused|done|failed|cancelled)$")]
    status: Option<String>,
    agent: Option<String>,
    /// Lists the runs that would be acted on, and changes nothing.
    dry_run: Option<bool>,
    /// For `cancel`: undoes nothing.
    force: Option<bool>,
    /// For `retry`: retries under the version that this server has.
    upgrade: Option<bool>,
    /// For `delete`: first cancels a run that has not ended.
    cancel: Option<bool>,
}

/// Act on every root run that has a status, an agent or labels
#[utoipa::path(post, path = "/bulk/{action}", params(BulkPath, BulkQuery, LabelQuery), request_body = Option<UpgradeRun>,
    responses((status = 200, description = "What became of each run", body = ref("#/components/schemas/BulkOutcomes"))),
)]
pub async fn act_on_many(
    scoped: Scoped,
    State(Unscoped(coordinator)): State<Unscoped>,
    Path(BulkPath { action }): Path<BulkPath>,
    Labelled(query, labels): Labelled<BulkQuery>,
    Body(body): Body<UpgradeRun>,
) -> ApiResult<Json<Page<BulkOutcome>>> {
    let mut selector = Selector::default();
    if let Some(status) = &query.status {
        selector = selector.status(status.parse()?);
    }
    if let Some(agent) = &query.agent {
        selector = selector.agent(agent);
    }
    for (name, value) in labels {
        selector = selector.label(name, value);
    }
    let served = || served_manifest(&coordinator, query.agent.as_deref());
    let outcomes = scoped.bulk(choose(action, &query, &body, served)?, selector, query.dry_run == Some(true));
    Ok(Json(Page { items: outcomes.try_collect().await?, next: None }))
}

fn choose(
    action: Action,
    query: &BulkQuery,
    body: &UpgradeRun,
    served: impl Fn() -> ApiResult<Option<Manifest>>,
) -> ApiResult<BulkAction> {
    let [force, upgrade, cancel] = [query.force, query.upgrade, query.cancel].map(|flag| flag == Some(true));
    let options = [
        ("force", force, Action::Cancel),
        ("upgrade", upgrade, Action::Retry),
        ("cancel", cancel, Action::Delete),
        ("rename", !body.rename.is_empty(), Action::Upgrade),
    ];
    for (name, is_given, belongs_to) in options {
        if is_given && action != belongs_to {
            return Err(Refusal::invalid_input(format_args!("this action does not take `{name}`")));
        }
    }
    Ok(match action {
        Action::Cancel if force => BulkAction::ForceCancel,
        Action::Cancel => BulkAction::Cancel,
        Action::Pause => BulkAction::Pause,
        Action::Resume => BulkAction::Resume,
        Action::Retry if upgrade => served()?.map_or(BulkAction::Retry, BulkAction::RetryWith),
        Action::Retry => BulkAction::Retry,
        Action::Upgrade => BulkAction::Upgrade(body.to(served()?)?),
        Action::Delete if cancel => BulkAction::CancelAndDelete,
        Action::Delete => BulkAction::Delete,
    })
}

/// Finds the manifest of the named agent, or else the one that all of the server's agents come from.
fn served_manifest(coordinator: &Coordinator, agent: Option<&str>) -> ApiResult<Option<Manifest>> {
    let agents = &coordinator.registry().agents;
    match (agent, agents.first()) {
        (Some(agent), _) => manifest_of(coordinator, agent),
        (None, Some((name, first))) if agents.values().all(|other| other.program.hash == first.program.hash) => {
            manifest_of(coordinator, name)
        }
        (None, _) => Err(Refusal::invalid_input("name the `agent` whose version the runs are to move to")),
    }
}
