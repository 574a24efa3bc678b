//! What must be true once the faults have stopped.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;

use super::clients::{Client, Clients, send_where_accepted};
use super::world::World;
use crate::machine::state::path::Path;
use crate::{Coordinator, Filter, Follow, Run, RunView, Status, fsck};

/// Answers, resumes and retries a run until it has ended well.
pub async fn finish(world: &World, coordinator: &Coordinator, run: &Run) {
    for round in 0.. {
        let view = run.view().await.unwrap();
        assert!(round < 300, "{view:#?} does not end");
        match view.status {
            Status::Done | Status::Cancelled => return,
            Status::Failed => {
                assert!(view.error.as_ref().is_some_and(|error| error.message().contains("bad luck")), "{view:#?}");
                run.retry().await.unwrap();
                world.note("a run is retried");
                run.resume(None).await.unwrap();
            }
            _ if round == 0 => run.resume(None).await.unwrap(),
            _ => drop(send_where_accepted(coordinator, run, "GO").await),
        }
        // Half of the waits leave it to the coordinators to notice what is due.
        if world.roll(2) == 0 {
            run.settle(Duration::from_secs(60)).await.unwrap();
        }
        tokio::time::sleep(Duration::from_millis(700)).await;
    }
}

pub async fn check_runs(world: &World, coordinator: &Coordinator, clients: &Clients) {
    let views = coordinator.list(Filter::default().all().limit(10_000)).await.unwrap().items;
    for (id, client) in &clients.by_id {
        assert!(!client.is_started || views.iter().any(|view| view.id == *id), "{id} is not listed");
    }
    for view in views {
        let (path, _) = world.journal().find(&view.id).await.unwrap().unwrap();
        let has_failed = world.history.lock().failed_trees.contains(path.uid());
        let root = world.journal().head_again(&path.root()).await.unwrap().id;
        let client = &clients.by_id[root.as_str()];
        // A child that failed stays so if its parent was cancelled meanwhile.
        let may_stay_failed = has_failed && path.parent().is_some();
        assert!(view.status.is_ended() && (view.status != Status::Failed || may_stay_failed), "{view:#?}");
        if let Some(level) = view.agent.strip_prefix("level")
            && view.status == Status::Done
        {
            let level = level.parse().unwrap();
            assert_eq!(view.output, world.agents.trail(level));
            let mut heard: Vec<String> = serde_json::from_value(view.context["heard"].clone()).unwrap();
            heard.sort_by_key(|line| line.split(':').next().unwrap().to_owned());
            // A fork starts its unfinished children afresh, and a run hears nothing while it is failed.
            if !(has_failed || client.is_fork) {
                assert_eq!(heard, world.agents.heard(level), "routed events arrive once, in order per sender");
            }
        }
        if view.id == root.as_str() {
            check_root(&view, client);
            if !client.is_fork {
                check_undos(world, &path, &view);
            }
            if !(has_failed || client.is_fork) {
                check_events(coordinator, &view).await;
            }
        }
    }
}

fn check_root(view: &RunView, client: &Client) {
    let is_cancelled = view.status == Status::Cancelled;
    assert!(client.cancel.map_or(!is_cancelled, |is_sure| is_cancelled || !is_sure), "{client:?}: {view:#?}");
    assert!(!client.is_upgraded || view.context["upgraded"] == true, "an upgrade was lost: {view:#?}");
    let added: Vec<String> = serde_json::from_value(view.context["added"].clone()).unwrap();
    let unique: BTreeSet<_> = added.iter().cloned().collect();
    assert!(unique.len() == added.len(), "an event was taken twice: {added:?}");
    assert!(unique.is_superset(&client.taken), "an acknowledged event was lost: {added:?} of {:?}", client.taken);
}

fn check_undos(world: &World, path: &Path, root: &RunView) {
    let undone = world.history.lock().undos.get(path).cloned().unwrap_or_default();
    let passed = root.context["trail"].as_array().unwrap().len();
    if root.status == Status::Cancelled {
        // The result of the stage that it was in may have been stored, and held by a pause.
        assert!(
            [passed, passed + 1].iter().any(|stages| undone == world.agents.undos(*stages)),
            "{undone:?}: {root:#?}"
        );
    } else {
        assert_eq!(undone, [""; 0]);
    }
}

async fn check_events(coordinator: &Coordinator, root: &RunView) {
    let events = coordinator.run(&root.id).await.unwrap().events(Follow::default().children());
    let frames: Vec<_> = events.try_collect().await.unwrap();
    let count =
        |kinds: &[&str]| frames.iter().filter(|frame| kinds.iter().any(|kind| frame.event["type"] == *kind)).count();
    assert_eq!(count(&["run.started"]), count(&["run.completed", "run.cancelled"]));
}

/// Checks that each piece of work had one idempotency key, which no other had. A retry of its tree may give it another.
pub fn check_keys(world: &World) {
    let (history, mut all_keys) = (world.history.lock(), BTreeSet::new());
    for ((run, work), keys) in &history.calls {
        let keys = BTreeSet::from_iter(keys);
        assert!(keys.len() == 1 || history.failed_trees.contains(run.uid()), "{work} has the keys {keys:?}");
        assert!(keys.iter().all(|key| all_keys.insert(*key)), "{work} shares a key of {keys:?}");
    }
}

/// Checks that every record can be read, and that the lists by status are true.
pub async fn check_records(world: &World, coordinator: &Coordinator) {
    let report = fsck(Arc::new(world.disk.clone())).await.unwrap();
    assert!(report.is_sound(), "{report:#?}");
    let list = async |filter: Filter| coordinator.list(filter.all().limit(10_000)).await.unwrap().items;
    let all = list(Filter::default()).await;
    for status in [Status::Running, Status::Waiting, Status::Paused, Status::Done, Status::Failed, Status::Cancelled] {
        let listed = BTreeSet::from_iter(list(Filter::default().status(status)).await.into_iter().map(|run| run.id));
        let expected = BTreeSet::from_iter(all.iter().filter(|run| run.status == status).map(|run| run.id.clone()));
        assert_eq!(listed, expected, "the runs that are {status:?}");
    }
}

/// Lists the entries of the indexes that only runs which have not ended are in.
pub async fn unfinished_work(world: &World) -> Vec<String> {
    let mut entries = Vec::new();
    for index in ["a/", "d/", "g/q/", "h/", "m/", "q/", "t/", "w/", "x/asking/", "x/idle/", "y/"] {
        entries.extend(world.journal().keys(index.to_owned()).await.unwrap());
    }
    entries
}

/// Checks that no work is left in the indexes, and that pruning then leaves nothing of any tree.
pub async fn check_store(world: &World, coordinator: &Coordinator) {
    assert_eq!(unfinished_work(world).await, [""; 0]);
    coordinator.prune(Duration::ZERO).await.unwrap();
    let mut left = world.journal().keys(String::new()).await.unwrap();
    let trees = world.history.lock().trees.clone();
    left.retain(|key| trees.iter().any(|uid| key.contains(uid)));
    assert_eq!(left, [""; 0], "pruning left these keys");
}
