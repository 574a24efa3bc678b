//! Moving a run's invocations and spawned children to a new version of its agent.

use std::collections::{BTreeMap, BTreeSet};

use super::matching::{Likeness, SAME_CONTENT, SAME_ID, SAME_PLACE, SAME_TARGETS, SAME_WORK, pair};
use super::moves::{Move, Versions};
use super::past::{Cause, is_within};
use crate::machine::data::names::without_index;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::{Body, Invoke};
use crate::machine::definition::chart::key_takes;
use crate::machine::definition::outline;
use crate::machine::definition::source::DECIDE;
use crate::machine::state::change::Change;
use crate::machine::state::outline::{Name, Outline};
use crate::machine::state::snapshot::{Id, Job, Owner, Snapshot};

/// What a snapshot itself tells of an invocation.
struct Evidence<'a> {
    name: &'a Str,
    src: Option<&'a Str>,
    is_batch: bool,
}

pub fn move_work(versions: &Versions<'_>, moves: &[Move], run: &mut Snapshot) -> Result<(), String> {
    let lost =
        |name: &Str| format!("`{name}` is at work, and no one `invoke` or `spawn` stands for what started it now");
    let sites = versions.old.map(|old| pair_spawns(versions, old));
    let before = run.clone();
    let is_active = |owner: &Owner| match owner {
        Owner::State(path, _) if before.unwinding.is_none() => moves.iter().any(|state| state.new == *path),
        _ => true,
    };
    // Finished work is undone by the call that was stored for it, so its site may well be gone.
    for site in run.undo_sites_mut() {
        *site = match (site.take(), &sites) {
            (Some(Owner::Spawn(old)), Some(sites)) => sites.get(&old).copied().map(Owner::Spawn),
            (Some(owner @ Owner::State(..)), _) => move_finished(versions, &owner),
            (other, _) => other,
        };
    }
    for (id, batch) in &mut run.invocations {
        let src = before.invocations[id].running.first().and_then(|job| before.jobs.get(job)).map(|job| &job.src);
        let owner = move_invocation(versions, &batch.owner, &Evidence { name: &batch.name, src, is_batch: true });
        batch.owner = owner.filter(is_active).ok_or_else(|| lost(&batch.name))?;
    }
    for (&id, job) in &before.jobs {
        let owner = match (&job.owner, &sites) {
            (Owner::State(..), _) => move_invocation(
                versions,
                &job.owner,
                &Evidence { name: &job.name, src: Some(&job.src), is_batch: false },
            ),
            (Owner::Spawn(site), Some(sites)) => sites.get(site).copied().map(Owner::Spawn),
            (Owner::Spawn(site), None) => find_spawn(versions, id, job, *site).map(Owner::Spawn),
            _ => continue,
        };
        let owner = owner.filter(is_active).ok_or_else(|| lost(&job.name))?;
        let mut moved =
            Job { src: own_task(versions, job, &owner).unwrap_or_else(|| job.src.clone()), owner, ..job.clone() };
        if versions.failed.contains(&job.owner)
            && let Some(invoke) = versions.new.site_of(&moved.owner).map(|site| &versions.new.invokes[site])
        {
            moved.src = invoke.src.clone();
            moved.name = name_of(invoke);
        }
        if moved != *job {
            run.apply(Change::Job(id, Some(moved.into())));
        }
    }
    for state in moves {
        check_started(versions, state)?;
    }
    Ok(())
}

/// A Rust node's task is named after the node, so it is renamed with it.
fn own_task(versions: &Versions<'_>, job: &Job, owner: &Owner) -> Option<Str> {
    let (Body::Graph(_), Owner::State(old, _), Owner::State(new, _)) = (&versions.new.body, &job.owner, owner) else {
        return None;
    };
    let agent = &versions.new.name;
    (job.src == format!("{agent}::{old}")).then(|| format!("{agent}::{new}").into())
}

fn pair_invocations(versions: &Versions<'_>, old: &Outline, from: &str, to: &str) -> Vec<Option<usize>> {
    let (old, new) = (versions.renamed(old.invokes(from)), outline::of(versions.new).invokes(to));
    let mut paired = pair(&old, new, &[SAME_CONTENT, SAME_TARGETS, SAME_WORK]);
    // If only a failed call is left over, the one invocation that is new is its correction.
    let lost: Vec<_> = (0..old.len()).filter(|&position| paired[position].is_none()).collect();
    let added: Vec<_> = (0..new.len()).filter(|&position| !paired.contains(&Some(position))).collect();
    if let ([lost], [added]) = (&lost[..], &added[..])
        && versions.failed.contains(&Owner::State(from.into(), *lost))
        && versions
            .new
            .site_of(&Owner::State(to.into(), *added))
            .is_some_and(|site| versions.new.invokes[site].for_each.is_none())
    {
        paired[*lost] = Some(*added);
    }
    paired
}

/// Says which finished work the new version has an `undo` for, and the run did not keep one for.
pub fn missed_undos(versions: &Versions<'_>, run: &Snapshot) -> Vec<String> {
    let mut missed: BTreeSet<_> =
        versions.new.invokes.iter().filter(|invoke| invoke.undo.is_some()).map(name_of).collect();
    missed.retain(|name| {
        versions.past.finished.contains(name) && !run.undos.values().any(|undo| without_index(&undo.name) == name)
    });
    missed
        .iter()
        .map(|name| format!("`{name}` finished before it had an `undo`, so that work will not be undone"))
        .collect()
}

fn name_of(invoke: &Invoke) -> Str {
    invoke.id.as_ref().and_then(|id| id.constant()).map_or(invoke.src.clone(), Value::to_text)
}

fn move_invocation(versions: &Versions<'_>, owner: &Owner, evidence: &Evidence<'_>) -> Option<Owner> {
    let Owner::State(from, position) = owner else { return None };
    let to = versions.heir(from);
    let position = match (&versions.new.body, versions.old) {
        // The checks on a graph compare each node with its job.
        (Body::Graph(_), old) if old.is_none() || !evidence.is_batch => 0,
        (_, Some(old)) => (*pair_invocations(versions, old, from, &to).get(*position)?)?,
        (Body::Chart(chart), None) => {
            let invokes = &chart.states[chart.find(&to)?].invoke;
            let agrees = |at: &usize| {
                let invoke = &versions.new.invokes[invokes[*at].site];
                (name_of(invoke) == *evidence.name || invoke.src == DECIDE)
                    && evidence.src.is_none_or(|src| *src == invoke.src)
                    && evidence.is_batch == invoke.for_each.is_some()
            };
            choose(*position, &(0..invokes.len()).filter(agrees).collect::<Vec<_>>())?
        }
        _ => return None,
    };
    Some(Owner::State(to, position))
}

fn move_finished(versions: &Versions<'_>, owner: &Owner) -> Option<Owner> {
    let Owner::State(from, position) = owner else { return None };
    let to = versions.heir(from);
    let position = match (&versions.new.body, versions.old) {
        (Body::Chart(_), Some(old)) => (*pair_invocations(versions, old, from, &to).get(*position)?)?,
        _ => *position,
    };
    let owner = Owner::State(to, position);
    versions.new.site_of(&owner).map(|_| owner)
}

/// Keeps a position that the evidence allows. Otherwise there must be exactly one that it does.
fn choose(own: usize, allowed: &[usize]) -> Option<usize> {
    match allowed {
        _ if allowed.contains(&own) => Some(own),
        [only] => Some(*only),
        _ => None,
    }
}

/// Refuses an active state that has gained an invocation. Starting it would be half of entering the state again.
fn check_started(versions: &Versions<'_>, state: &Move) -> Result<(), String> {
    let paired = match (&versions.new.body, &state.old, versions.old) {
        (Body::Chart(_), None, _) => Vec::new(),
        (Body::Chart(_), Some(from), Some(old)) => pair_invocations(versions, old, from, &state.new),
        _ => return Ok(()),
    };
    let mut invokes = outline::of(versions.new).invokes(&state.new).iter().enumerate();
    match invokes.find(|(position, _)| !paired.contains(&Some(*position))) {
        Some((_, name)) => Err(format!("`{}` now invokes `{}`, which the run has not started", state.new, name.work)),
        None => Ok(()),
    }
}

/// Gives the new site of each old one.
fn pair_spawns(versions: &Versions<'_>, old: &Outline) -> BTreeMap<usize, usize> {
    let new = &outline::of(versions.new).spawns;
    let names: Vec<_> = new.iter().map(|(_, name)| name.clone()).collect();
    // A manifest's children all report in the same way. In Rust each spawn has a closure, which no other may stand in for.
    let is_rust = versions.new.context_type.is_some();
    let likenesses: &[Likeness] = if is_rust { &[SAME_ID, SAME_PLACE] } else { &[SAME_PLACE, SAME_CONTENT, SAME_WORK] };
    let paired = pair(&versions.renamed(old.spawns.iter().map(|(_, name)| name)), &names, likenesses);
    old.spawns.iter().zip(paired).filter_map(|((site, _), position)| Some((*site, new[position?].0))).collect()
}

/// Finds the spawn of a job that was stored without names, by what it runs and by the step that started it.
fn find_spawn(versions: &Versions<'_>, id: Id, job: &Job, site: usize) -> Option<usize> {
    let spawns = outline::of(versions.new).spawns.iter().filter(|(site, _)| versions.new.invokes[*site].src == job.src);
    let is_cause = |name: &Name, cause: &Cause| {
        let key = name.content.as_ref().and_then(|trigger| trigger.strip_prefix("on "));
        key.is_some_and(|key| key_takes(key, &cause.kind))
            && cause.states.iter().any(|atomic| is_within(&versions.rename(atomic), &name.states[0]))
    };
    let cause = versions.past.causes.get(&id);
    let caused = spawns.clone().filter(|(_, name)| cause.is_some_and(|cause| is_cause(name, cause)));
    let mut allowed: Vec<_> = caused.map(|(site, _)| *site).collect();
    let is_by_event = |name: &Name| name.content.as_ref().is_some_and(|trigger| trigger.starts_with("on "));
    if allowed.is_empty() {
        allowed.extend(spawns.map(|(site, _)| *site));
    } else {
        // The same step may have gone on to a transition that needs no event.
        allowed.extend(spawns.filter(|(own, name)| *own == site && !is_by_event(name)).map(|(site, _)| *site));
    }
    choose(site, &allowed)
}
