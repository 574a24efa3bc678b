//! Calls that were begun before a new version bound their fields.

use crate::machine::state::snapshot::{Job, Phase, Snapshot};
use crate::machine::step::env::Env;
use crate::machine::step::jobs::bind;

/// Tests whether a job that has begun has another input than the bound fields of today's definition allow.
pub fn is_unbound(env: &Env<'_>, run: &Snapshot, job: &Job) -> bool {
    if job.progress.phase == Phase::New || bind::fields_of(env, &job.src).next().is_none() {
        return false;
    }
    // The fields that the job kept are as they were when it was bound.
    let kept = job.scope.as_map().into_iter().flatten();
    let context = kept.fold(run.context.clone(), |context, (field, value)| context.with(field, value.clone()));
    !bind::apply(env, &job.src, &env.scope(&context, &job.input, job.at)).is_ok_and(|input| input == job.input)
}

/// Refuses to move a run whose pending call would escape a `bind`.
pub fn check(env: &Env<'_>, run: &Snapshot) -> Result<(), String> {
    match run.jobs.values().find(|job| is_unbound(env, run, job)) {
        Some(job) => Err(format!(
            "`{}` has begun with an input that the new `bind` would change: let it end, or reject it, first",
            job.name
        )),
        None => Ok(()),
    }
}
