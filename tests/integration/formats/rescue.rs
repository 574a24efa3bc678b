//! Whichever record is damaged or lost, `fsck` names it and its run, and `salvage` saves all the others.

use std::collections::BTreeSet;
use std::sync::Arc;

use dormouse::store::{self, DAMAGED, MemoryStore};
use dormouse::{Coordinator, Filter, StoreReport};
use serde_json::{Value, json};

use super::frozen::{runs, thaw};
use super::index::{assert_index_is_true, ids};
use super::metered::{Entries, entries, store_of};
use crate::support::{Sandbox, pluck};

async fn reader(store: MemoryStore) -> Coordinator {
    Coordinator::builder().store(store).recover(false).start().await.unwrap()
}

/// Gives the frozen runs, in today's format.
async fn whole_entries() -> Entries {
    let folder = thaw("v1");
    let frozen = store::open(&format!("file:{}", folder.path().join("file").display())).await.unwrap();
    let store = store_of(entries(&*frozen).await).await;
    frozen.close().await;
    reader(store.clone()).await;
    entries(&store).await
}

fn names(report: &StoreReport, key: &str) -> bool {
    // A block is named by its hash, as a part of the records that need it.
    let named = key.strip_prefix("b/").map_or(key, |block| &block[33..]);
    report.damaged_trees.iter().flat_map(|tree| &tree.problems).chain(&report.problems).any(|line| line.contains(named))
}

/// Gives each tree's root with all that can be seen of its runs.
async fn trees(coordinator: &Coordinator) -> BTreeSet<(String, String)> {
    let mut trees = BTreeSet::new();
    for view in coordinator.list(Filter::default().all()).await.unwrap().items {
        let run = coordinator.run(&view.id).await.unwrap();
        let steps = run.history(None, 100).await.unwrap().len();
        trees.insert((run.root().await.unwrap().id().to_owned(), json!([view, steps]).to_string()));
    }
    trees
}

/// Takes three keys of each kind: the first, one in the middle, and the last.
fn samples(whole: &Entries) -> BTreeSet<usize> {
    let positions = Vec::from_iter(0..whole.len());
    let kinds = positions.chunk_by(|&a, &b| whole[a].0[..2] == whole[b].0[..2]);
    kinds.flat_map(|kind| [kind[0], kind[kind.len() / 2], kind[kind.len() - 1]]).collect()
}

#[tokio::test]
async fn any_damaged_record_is_named_and_costs_only_the_trees_that_need_it() {
    let whole = whole_entries().await;
    let before = trees(&reader(store_of(whole.clone()).await).await).await;
    for position in samples(&whole) {
        let (key, mut damaged) = (&whole[position].0, whole.clone());
        damaged[position].1 = DAMAGED.to_vec();
        let (from, to) = (store_of(damaged).await, MemoryStore::new());
        let report = dormouse::salvage(Arc::new(from), &to).await.unwrap();
        assert!(names(&report, key), "{key}: {report:?}");
        assert!(report.damaged_trees.len() <= 1 || key.starts_with("p/"), "{key}: {report:?}");

        let mut expected = before.clone();
        expected.retain(|(root, _)| report.damaged_trees.iter().all(|tree| tree.id != *root));
        assert!(trees(&reader(to.clone()).await).await == expected, "{key}: {report:?}");
        assert!(dormouse::fsck(Arc::new(to)).await.unwrap().is_sound(), "{key}");
    }
}

#[tokio::test]
async fn any_lost_record_that_another_one_implies_is_named() {
    let whole = whole_entries().await;
    let last_steps = whole.windows(2).filter(|pair| pair[0].0.split('/').nth(1) != pair[1].0.split('/').nth(1));
    let last_steps: Vec<_> = last_steps.map(|pair| &pair[0].0).collect();
    for position in samples(&whole) {
        let mut rest = whole.clone();
        let (key, _) = rest.remove(position);
        // That nothing is lost which no record implies is the store's to prove.
        let is_implied = match &key[..2] {
            "j/" => !last_steps.contains(&&key) || key.contains('.'),
            kind => {
                ["b/", "c/", "d/", "e/", "i/", "l/", "p/", "r/", "t/", "v/"].contains(&kind) || key.starts_with("x/any")
            }
        };
        if is_implied {
            let report = dormouse::fsck(Arc::new(store_of(rest).await)).await.unwrap();
            assert!(names(&report, &key), "{key}: {report:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn salvaged_runs_finish() {
    let to = MemoryStore::new();
    let report = dormouse::salvage(Arc::new(store_of(whole_entries().await).await), &to).await.unwrap();
    assert_eq!((report.whole_trees, report.is_sound()), (10, true));
    assert_index_is_true(&reader(to.clone()).await).await;
    runs::finish(Arc::new(to), "v1").await;
}

#[tokio::test]
async fn a_run_with_a_damaged_head_stays_in_lists_under_its_id() {
    let mut damaged = whole_entries().await;
    let all = ids(&reader(store_of(damaged.clone()).await).await, Filter::default()).await;
    damaged.iter_mut().find(|(key, _)| key.starts_with("r/")).unwrap().1 = DAMAGED.to_vec();
    let coordinator = reader(store_of(damaged).await).await;
    assert_eq!(ids(&coordinator, Filter::default()).await, all);
    let oldest = Filter::default().reversed().limit(1);
    let summary = coordinator.summaries(oldest.clone()).await.unwrap().items.remove(0);
    assert_eq!((&*summary.id, &*summary.agent), ("ended", "call"));
    assert!(summary.damaged.unwrap().contains("checksum"));
    assert!(coordinator.list(oldest).await.unwrap().items[0].blocked.as_ref().unwrap().contains("`r/"));
}

#[test]
fn a_flipped_bit_is_found_by_fsck_and_the_other_runs_are_salvaged() {
    for (url, file) in [("runs", "runs/db"), ("redb:runs.redb", "runs.redb")] {
        let sandbox = Sandbox::with_store(url);
        sandbox.refusal(1, "not-found", &["fsck"]);
        sandbox.write("agent.yaml", "{initial: open, states: {open: {on: {GO: done}}, done: {type: final}}}");
        for id in ["a", "b", "c"] {
            sandbox.json(&["run", "agent.yaml", "--id", id, "--input", &format!("\"the input of {id}\"")]);
        }
        let sound = json!({"wholeTrees": 3, "damagedTrees": [], "problems": [], "complete": true});
        assert_eq!(sandbox.json(&["fsck"]), sound);

        let mut bytes = std::fs::read(sandbox.path(file)).unwrap();
        let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"the input of b")).collect();
        // An engine may keep old copies of a value, and a record has the input several times.
        for at in places {
            bytes[at] ^= 1;
        }
        sandbox.write(file, bytes);
        assert_eq!(pluck(&sandbox.json_exiting(1, &["fsck"])["damagedTrees"], "id"), json!(["b"]), "{url}");
        let salvaged: Value = sandbox.json_exiting(1, &["copy", "--salvage", "--to", "saved"]);
        assert_eq!(pluck(&salvaged["damagedTrees"], "id"), json!(["b"]));
        let listed = sandbox.json(&["list", "--summary", "--status", "waiting", "--store", "saved"]);
        assert_eq!(pluck(&listed, "id"), json!(["c", "a"]));
        assert_eq!(sandbox.json(&["send", "a", "GO", "--store", "saved"])["status"], "done");
        assert_eq!(sandbox.json(&["fsck", "--store", "saved"])["wholeTrees"], 2);
    }
}
