//! Moving a loaded run to another version of its agent: by itself for Rust code, and on request for a manifest.

use super::loaded::{LoadedRun, Surroundings};
use super::runner::Runner;
use crate::error::Error;
use crate::machine::data::usage::Usage;
use crate::machine::definition::migration::Renames;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::state::protocol::{AgentRef, Input, Restore};
use crate::machine::state::snapshot::Snapshot;
use crate::runtime::command::Answer;
use crate::runtime::upgrade::{Candidate, Plan};

/// Gives the version that migrations lead to from this one, or else this one.
pub fn newest(registry: &Registry, agent: &AgentRef) -> AgentRef {
    match registry.migration(agent) {
        Some((_, new)) => AgentRef { built_in: agent.built_in, ..new.reference() },
        None => agent.clone(),
    }
}

fn candidate<'a>(around: Surroundings<'a>, run: &'a LoadedRun) -> Candidate<'a> {
    Candidate {
        shared: around.shared,
        tree: &around.rules.tree,
        path: &run.path,
        head: &run.head,
        snapshot: &run.snapshot,
        steps: run.last_step() + 1,
        limits: &around.rules.limits,
        script: around.rules.script.as_deref(),
    }
}

/// Brings a run that has just been loaded in line with the Rust code of this process, in a step of its own. One that
/// does not fit is blocked, and left as it is.
pub async fn migrate(runner: &mut Runner) -> Result<(), Error> {
    if runner.run().is_none_or(|run| run.has_ended() || !run.head.agent.program.is_empty()) {
        return Ok(());
    }
    let tree = runner.tree.clone();
    let run = runner.existing()?;
    match candidate(Surroundings::of(&tree)?, run).follow_code().await {
        Ok(None) => Ok(()),
        Ok(Some(plan)) => {
            let input = adopt(run, plan);
            runner.advance_or_drop(input, Usage::default())
        }
        Err(Error::Conflict(why)) => {
            tracing::warn!(run = %run.head.id, "{why}");
            run.blocked = Some(Error::Conflict(why));
            Ok(())
        }
        Err(error) => Err(error),
    }
}

/// Moves a waiting or paused run to an agent of a stored manifest.
pub async fn upgrade(runner: &mut Runner, agent: AgentRef, renames: Renames) -> Result<Answer, Error> {
    let tree = runner.tree.clone();
    tree.flush_steps().await?;
    let (around, run) = (Surroundings::of(&tree)?, runner.existing()?);
    let is_paused = tree.read(|state| state.is_paused(&run.path));
    let new = around.runnable(&agent).await?;
    let Some(plan) = candidate(around, run).move_to(new, &renames, is_paused).await? else {
        return Ok(Answer::Unchanged);
    };
    let input = adopt(run, plan);
    runner.advance(input, Usage::default(), |_| ())?.map_err(Error::refused)?;
    Ok(Answer::Applied)
}

/// Gives the version that a failed run of a Rust agent must be migrated to before it is retried.
pub fn retry_target(registry: &Registry, agent: &AgentRef) -> Option<(AgentRef, Definition)> {
    registry.migration(agent).map(|(_, new)| (newest(registry, agent), new.clone()))
}

/// Fits the snapshot that a retry goes on from to the manifest that it moves to, or to the Rust code of this process.
pub async fn fit_for_retry(
    around: Surroundings<'_>,
    run: &LoadedRun,
    target: Option<&Definition>,
    snapshot: Snapshot,
) -> Result<Snapshot, Error> {
    let new = target.filter(|new| !new.program.hash.is_empty());
    let old = match new {
        Some(_) if !run.head.agent.program.is_empty() => Some(around.shared.catalog.definition(&run.head.agent).await?),
        _ => None,
    };
    let candidate = Candidate { snapshot: &snapshot, ..candidate(around, run) };
    let plan = candidate.resume(old.as_ref().map(|old| &*old.agent), new).await?;
    Ok(plan.map_or(snapshot, |plan| plan.fitted.snapshot))
}

/// Puts the run under the planned version, and gives the input of the step that stores that.
fn adopt(run: &mut LoadedRun, Plan { agent, definition, fitted }: Plan) -> Input {
    run.switch_agent(agent, definition);
    Input::Restore(Box::new(fitted.snapshot), Restore::Upgrade)
}
