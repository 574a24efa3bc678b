//! Cancelling a run, and taking a stopped one up again.

use super::commands::{step, unfinished};
use super::loaded::{LoadedRun, Surroundings};
use super::runner::Runner;
use super::{admission, migration};
use crate::error::Error;
use crate::journal::records::Ending;
use crate::journal::resume::Resumer;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Str;
use crate::machine::definition::registry::Definition;
use crate::machine::definition::source::has_undo;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{AgentRef, Input, Message, Restore, UndoState};
use crate::machine::state::snapshot::{Job, Outcome, Phase, Snapshot};
use crate::machine::step::env::Env;
use crate::machine::step::{self, refresh};
use crate::runtime::command::Answer;
use crate::runtime::tree::handle::Tree;
use crate::runtime::upgrade::Candidate;

/// How many steps of a retry are tried out to see whether it leads anywhere.
const TRIAL_STEPS: usize = 64;

/// A retry that has been worked out and not yet taken.
struct Plan {
    snapshot: Snapshot,
    how: Restore,
    /// The version that the run moves to.
    target: Option<(AgentRef, Definition)>,
}

pub fn cancel(runner: &mut Runner, is_forced: bool) -> Result<Answer, Error> {
    let tree = runner.tree.clone();
    let run = runner.existing()?;
    if run.ending() == Some(Ending::Cancelled) || (run.snapshot.is_unwinding() && !is_forced) {
        return Ok(Answer::Unchanged);
    }
    let run = unfinished(runner)?;
    // The mark keeps the whole subtree from making calls, and an unwinding needs to make them.
    let may_unwind = !run.snapshot.undos.is_empty() || has_undo(&run.definition, &tree.shared.catalog.registry);
    let (path, message) = (run.path.clone(), if is_forced { Message::ForceCancel } else { Message::Cancel });
    step(runner, Input::Message(message), |state| {
        if is_forced || !may_unwind {
            state.mark_cancelled(&path);
        }
    })
}

/// Retries a failed root run, or a child whose unwinding has stopped, under the agent `target` if there is one.
pub async fn retry_root(runner: &mut Runner, target: Option<AgentRef>) -> Result<Answer, Error> {
    let tree = runner.tree.clone();
    let run = runner.existing()?;
    let id = run.head.id.clone();
    if run.ending() != Some(Ending::Failed) {
        let mut why = format!("only a failed run can be retried, and `{id}` has not failed");
        if run.snapshot.counters.children > 0 {
            why += "; a child that failed, such as an item of a batch, can be forked as a run of its own";
        }
        return Err(Error::Conflict(why));
    }
    if !run.path.is_root() {
        check_child_may_retry(&tree, run).await?;
    }
    let refuse = |error| match error {
        Error::Conflict(why) => Error::Conflict(format!("the run `{id}` cannot be retried: {why}")),
        other => other,
    };
    let plan = plan(&tree, run, target).await.map_err(refuse)?;
    check_children_fit(Surroundings::of(&tree)?, &tree, &run.path, &plan).await.map_err(refuse)?;
    try_out(Surroundings::of(&tree)?, run, &plan).map_err(refuse)?;
    admission::require_slot(runner, &plan.snapshot.origin.input).await?;
    take(runner, plan)
}

/// Lets a failed child go on only with its undos. Its parent has taken the failure, and would ignore a second result.
async fn check_child_may_retry(tree: &Tree, run: &LoadedRun) -> Result<(), Error> {
    if run.snapshot.undo_state() == Some(UndoState::Failed) {
        return Ok(());
    }
    let root = tree.shared.journal.head_again(&run.path.root()).await?;
    let at = if run.snapshot.undo_state().is_none() { run.last_step() } else { 0 };
    let fork = format!("fork it as a run of its own, with `dormouse fork {} --at {at}`", run.head.id);
    Err(Error::Conflict(if root.ended.is_some_and(|ended| ended.how == Ending::Failed) {
        format!("a child is retried with its parent: retry `{}`; if that had gone on without it, {fork}", root.id)
    } else {
        format!("the parent has taken this child's failure and gone on: {fork}")
    }))
}

/// Retries a failed or cancelled child along with its parent, which may have moved to `program`.
pub async fn retry_child(runner: &mut Runner, program: Option<Str>) -> Result<(), Error> {
    let tree = runner.tree.clone();
    let run = runner.existing()?;
    if run.snapshot.undo_state() == Some(UndoState::Undone) {
        return runner.advance_or_drop(Input::Message(Message::Retry), Usage::default());
    }
    let target = match program {
        Some(program) => counterpart(&tree, &run.head.agent, program).await?,
        None => None,
    };
    let planned = match plan(&tree, run, target.clone()).await {
        // One that was only cancelled has nothing to be mended, and can finish as it began.
        Err(Error::Conflict(_)) if target.is_some() && run.ending() == Some(Ending::Cancelled) => {
            plan(&tree, run, None).await
        }
        other => other,
    };
    let id = run.head.id.clone();
    let why = match planned.and_then(|plan| take(runner, plan)) {
        Ok(_) => return Ok(()),
        Err(Error::Conflict(why) | Error::InvalidInput(why)) => why,
        Err(other) => return Err(other),
    };
    // Its parent is waiting, and so must hear why.
    let failure = Failure::permanent(code::FAILED, format_args!("the child `{id}` cannot be retried: {why}"));
    runner.advance_or_drop(Input::Fail(failure), Usage::default())
}

/// Finds the agent of the same name in another program, unless the run's is written in Rust.
async fn counterpart(tree: &Tree, agent: &AgentRef, program: Str) -> Result<Option<AgentRef>, Error> {
    if agent.program.is_empty() {
        return Ok(None);
    }
    match tree.shared.catalog.definition(&AgentRef { program, ..agent.clone() }).await {
        Ok(found) => Ok(Some(AgentRef { built_in: agent.built_in, ..found.reference() })),
        Err(error @ Error::Unavailable(_)) => Err(error),
        Err(_) => Ok(None),
    }
}

async fn plan(tree: &std::sync::Arc<Tree>, run: &LoadedRun, target: Option<AgentRef>) -> Result<Plan, Error> {
    let around = Surroundings::of(tree)?;
    let program = target.as_ref().map(|agent| agent.program.clone());
    let target = match target {
        Some(agent) if agent != run.head.agent => Some((agent.clone(), around.runnable(&agent).await?)),
        _ => match migration::retry_target(&tree.shared.catalog.registry, &run.head.agent) {
            Some(migrated) => Some(migrated),
            None => run.check_unblocked().map(|()| None)?,
        },
    };
    let definition = target.as_ref().map_or(&run.definition, |(_, definition)| definition);
    let env = Env { definition, ..run.env(around) };

    tree.flush_steps().await?;
    let resumer =
        Resumer { journal: &tree.shared.journal, path: &run.path, agent: env.agent(), is_moving: target.is_some() };
    let mut point = resumer.find(&run.snapshot, run.last_step()).await?;
    let before = point.snapshot.clone();
    point.snapshot = migration::fit_for_retry(around, run, target.as_ref().map(|(_, new)| new), point.snapshot).await?;
    refresh::check_lists(&env, &point.snapshot, (run.agent(), &before)).map_err(Error::Conflict)?;
    let is_stale = |job: &u64| refresh::is_stale(*job, (run.agent(), &before), (env.agent(), &point.snapshot));
    let stale = point.failed.iter().copied().filter(is_stale).collect();
    Ok(Plan { snapshot: point.into_snapshot(), how: Restore::Retry { stale, program }, target })
}

/// Refuses a move to another program if a failed descendant could not follow. Once its parent has moved, it is too late.
async fn check_children_fit(around: Surroundings<'_>, tree: &Tree, root: &Path, plan: &Plan) -> Result<(), Error> {
    let Restore::Retry { program: Some(program), .. } = &plan.how else { return Ok(()) };
    let (shared, mut open) = (around.shared, children_of(root, &plan.snapshot));
    while let Some(path) = open.pop() {
        let Some(head) = shared.journal.head(&path).await? else { continue };
        if head.ended.is_none_or(|ended| ended.how != Ending::Failed) {
            continue;
        }
        let Some(agent) = counterpart(tree, &head.agent, program.clone()).await? else { continue };
        let (old, new) = (shared.catalog.definition(&head.agent).await?, around.runnable(&agent).await?);
        let stopped = shared.journal.replay(&path, u64::MAX).await?.at;
        if agent == head.agent || stopped.snapshot.undo_state() == Some(UndoState::Undone) {
            continue;
        }
        let name_child = |error| match error {
            Error::Conflict(why) => Error::Conflict(format!("its child `{}` cannot be: {why}", head.id)),
            other => other,
        };
        let (journal, steps) = (&shared.journal, stopped.steps);
        let resumer = Resumer { journal, path: &path, agent: new.agent_for(agent.built_in), is_moving: true };
        let snapshot = resumer.find(&stopped.snapshot, steps.saturating_sub(1)).await.map_err(name_child)?.snapshot;
        let (limits, tree, script) = (&around.rules.limits, &around.rules.tree, around.rules.script.as_deref());
        let candidate =
            Candidate { shared, path: &path, head: &head, snapshot: &snapshot, steps, limits, tree, script };
        candidate.resume(Some(&old.agent), Some(&new)).await.map_err(name_child)?;
        open.extend(children_of(&path, &snapshot));
    }
    Ok(())
}

/// Lists the children that a retry would reach: those at work whose end the run does not hold.
fn children_of(path: &Path, run: &Snapshot) -> Vec<Path> {
    let unfinished = run.jobs.iter().filter(|(id, _)| run.replay.iter().all(|input| input.result_of() != Some(**id)));
    let child =
        |job: &Job| if let Phase::Child(ordinal) = job.progress.phase { Some(path.child(ordinal)) } else { None };
    unfinished.filter_map(|(_, job)| child(job)).collect()
}

/// Refuses a retry that would only take a result again, and come straight back to a failed final state.
fn try_out(around: Surroundings<'_>, run: &LoadedRun, plan: &Plan) -> Result<(), Error> {
    let definition = plan.target.as_ref().map_or(&run.definition, |(_, definition)| definition);
    let (env, mut trial) = (Env { definition, ..run.env(around) }, run.snapshot.clone());
    let mut input = Input::Restore(Box::new(plan.snapshot.clone()), plan.how.clone());
    for _ in 0..TRIAL_STEPS {
        step::step(&env, &mut trial, input).map_err(Error::refused)?;
        if trial.end.is_some() || !step::has_more(env.agent(), &trial) {
            break;
        }
        input = Input::Continue;
    }
    let is_same_end = run.snapshot.end.as_ref().is_some_and(|end| end.reached) && trial.state == run.snapshot.state;
    match &trial.end {
        Some(end) if is_same_end && plan.snapshot.unwinding.is_none() && matches!(end.outcome, Outcome::Failed(_)) => {
            Err(Error::Conflict(format!(
                "it came to `{}` through work that succeeded, which a retry never repeats, so it would only end there \
                 again: fork it at a step before the work that you want done again, or retry it with a changed manifest",
                trial.state.join("`, `")
            )))
        }
        _ => Ok(()),
    }
}

fn take(runner: &mut Runner, Plan { snapshot, how, target }: Plan) -> Result<Answer, Error> {
    let (tree, path, run) = (runner.tree.clone(), runner.path.clone(), runner.existing()?);
    if let Some((agent, definition)) = target {
        // A refusal after the switch would leave the run in memory under a version that the store does not have.
        if let Restore::Retry { stale, .. } = &how {
            refresh::check_jobs(&definition.agent, &snapshot, stale).map_err(Error::refused)?;
        }
        // Raising a limit is the fix for a run that failed on it.
        if path.is_root() && run.head.terms.limits != definition.program.limits {
            tree.set_limits(definition.program.limits)?;
            run.head.terms.limits = definition.program.limits;
        }
        run.switch_agent(agent, definition);
    }
    step(runner, Input::Restore(Box::new(snapshot), how), |state| state.unmark_cancelled(&path))
}
