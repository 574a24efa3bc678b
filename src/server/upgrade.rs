//! Moving a run to the version of its agent that this server has. No route takes a manifest.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::answer::{Answer, Prefer, WaitQuery};
use super::error::{ApiResult, Refusal};
use super::extract::{Body, PathRun, Query, RunId};
use crate::{Coordinator, Error, Manifest, Run, Upgrade};

#[derive(Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UpgradeQuery {
    /// Says whether the run would fit, and changes nothing.
    dry_run: Option<bool>,
    /// As in [`WaitQuery`]. Any other parameter is refused, so that a misspelt dry run is not carried out.
    #[param(ignore)]
    wait: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UpgradeRun {
    /// The new name of each state or node that was renamed, by its old one.
    #[serde(default)]
    pub rename: BTreeMap<String, String>,
}

impl UpgradeRun {
    /// Makes the upgrade to a served manifest, or with `None` to the served Rust code.
    pub fn to(&self, served: Option<Manifest>) -> ApiResult<Upgrade> {
        let mut upgrade = match served {
            Some(manifest) => Upgrade::to(&manifest),
            None if self.rename.is_empty() => Upgrade::to_code(),
            None => return Err(Refusal::invalid_input("the states of a Rust agent are renamed by its migration")),
        };
        for (old, new) in &self.rename {
            upgrade = upgrade.rename(old, new);
        }
        Ok(upgrade)
    }
}

/// Move a waiting or paused run to the version of its agent that this server has
#[utoipa::path(post, path = "/runs/{id}/upgrade", params(RunId, UpgradeQuery, WaitQuery, Prefer),
    request_body = Option<UpgradeRun>,
    responses((status = 200, description = "The run, or what a dry run found", body = ref("#/components/schemas/Upgraded"))),
)]
pub async fn upgrade_run(
    PathRun(run): PathRun,
    Query(query): Query<UpgradeQuery>,
    headers: HeaderMap,
    Body(body): Body<UpgradeRun>,
) -> ApiResult<Response> {
    let answer = Answer::new(query.wait.as_deref(), &headers)?;
    let upgrade = body.to(served_manifest(&run).await?)?;
    if query.dry_run == Some(true) {
        return Ok(Json(run.check_upgrade(&upgrade).await?).into_response());
    }
    run.upgrade_with(&upgrade).await?;
    answer.with(&run).await
}

/// Finds the manifest that this server has for a run's agent, or `None` if it has that agent in Rust.
pub async fn served_manifest(run: &Run) -> ApiResult<Option<Manifest>> {
    manifest_of(&run.coordinator, &run.summary().await?.agent)
}

pub fn manifest_of(coordinator: &Coordinator, name: &str) -> ApiResult<Option<Manifest>> {
    let Some(served) = coordinator.definition(name) else {
        return Err(Error::Conflict(format!("this server has no agent `{name:.100}` to move runs to")).into());
    };
    Ok((!served.program.hash.is_empty()).then_some(Manifest { program: served.program }))
}
