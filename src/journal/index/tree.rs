//! One tree's entries in the index.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

use super::inbox::{InboxEntry, Wait};
use super::lists::{List, Standing, Term};
use crate::error::Error;
use crate::journal::reader::{JournalReader, PAGE, Pauses, plain};
use crate::journal::records::{Ending, RunMetadata};
use crate::journal::{codec, keys};
use crate::machine::data::labels::Labels;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::store::Write;

/// The agents of a tree's children, each with every stage that one of them has reached.
pub type ChildKinds = BTreeSet<(Str, Stage)>;

/// How far a run has come, as its head tells.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Started,
    Unwinding,
    Ended(Ending),
}

impl Stage {
    fn of(head: &RunMetadata) -> Self {
        match head.ended {
            Some(ended) => Self::Ended(ended.how),
            None if head.is_unwinding => Self::Unwinding,
            None => Self::Started,
        }
    }
}

/// The terms of a tree, spelled out in one of its entries so that it can be found and deleted even if its head is lost.
#[derive(Default, Serialize, Deserialize)]
pub struct ListedRoot {
    pub agent: Str,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
}

struct Root {
    id: Str,
    terms: ListedRoot,
    stage: Stage,
}

/// The facts about a tree that its entries follow from, and the entries as they were last committed.
///
/// A root's status depends on its whole tree, so the entries are worked out once for each commit, from its writes.
pub struct TreeIndex {
    path: Path,
    /// `None` before the tree's first step, and once it is being deleted.
    root: Option<Root>,
    /// The keys that mark work in flight.
    work: HashSet<String>,
    pauses: Pauses,
    child_kinds: ChildKinds,
    waits: HashMap<Path, InboxEntry>,
    /// Each list that has the tree, with the term under which it does.
    listed: BTreeSet<(List, Term)>,
    listed_child_kinds: usize,
    /// The waits that have changed since the last commit, as they were then.
    old_waits: HashMap<Path, Option<InboxEntry>>,
    /// Something that `listed` follows from has changed since the last commit. Most steps change nothing of the kind.
    needs_relisting: bool,
}

impl TreeIndex {
    /// Makes the index of a tree that has nothing stored.
    pub fn new(path: Path) -> Self {
        Self {
            path,
            root: None,
            work: HashSet::default(),
            pauses: Pauses::default(),
            child_kinds: ChildKinds::new(),
            waits: HashMap::default(),
            listed: BTreeSet::new(),
            listed_child_kinds: 0,
            old_waits: HashMap::default(),
            needs_relisting: false,
        }
    }

    /// Reads the index of a stored tree. A damaged part reads as empty, so that the tree can still go on.
    pub async fn load(journal: &JournalReader, path: &Path, head: &RunMetadata) -> Result<Self, Error> {
        let (active, pauses) = tokio::try_join!(journal.keys(keys::active(path)), journal.pauses(path))?;
        Self::load_with(journal, path, head, &active, &pauses).await
    }

    /// As [`Self::load`], given the keys of the tree's active runs, and its pauses.
    pub async fn load_with(
        journal: &JournalReader,
        path: &Path,
        head: &RunMetadata,
        active: &[String],
        pauses: &Pauses,
    ) -> Result<Self, Error> {
        let child_kinds_key = keys::child_kinds(path.as_str());
        let (parked, child_kinds, waits) = tokio::try_join!(
            journal.keys(keys::parked(path)),
            async { Ok(journal.store.get(&child_kinds_key).await?) },
            journal.entries(keys::wait(path), None, PAGE).try_collect::<Vec<_>>(),
        )?;
        let work = active.iter().cloned().chain(parked).collect();
        let mut index = Self { work, pauses: Pauses(pauses.0.clone()), ..Self::new(path.clone()) };
        index.note_head(path, head);
        index.child_kinds = child_kinds.and_then(|bytes| readable(&child_kinds_key, &bytes)).unwrap_or_default();
        for (key, bytes) in waits {
            index.waits.extend(readable(&key, &bytes).map(|entry| (keys::path_in(&key), entry)));
        }
        index.listed = index.lists();
        index.listed_child_kinds = index.child_kinds.len();
        Ok(index)
    }

    /// Takes it that the store has none of the tree's entries, so that the next [`Self::update`] writes them.
    pub fn forget_stored(&mut self) {
        self.listed.clear();
        self.needs_relisting = true;
    }

    /// Takes in a run's new head.
    pub fn note_head(&mut self, run: &Path, head: &RunMetadata) {
        self.needs_relisting = true;
        let (agent, stage) = (Str::from(head.agent.label()), Stage::of(head));
        if run.is_root() {
            self.root = Some(Root {
                id: head.id.clone(),
                terms: ListedRoot { agent, labels: head.terms.labels.clone() },
                stage,
            });
        } else {
            self.child_kinds.extend([(agent.clone(), Stage::Started), (agent, stage)]);
        }
    }

    /// Takes in what a run waits for after a step. `is_new` says that the step entered a state that asks.
    pub fn note_wait(&mut self, run: &Path, wait: Option<Wait>, is_new: bool) {
        let Some(root) = &self.root else { return };
        let old = match (wait, self.waits.get(run)) {
            (None, None) => return,
            (Some(new), Some(old)) if !is_new && new.kind == old.wait.kind && new.states == old.wait.states => return,
            (Some(wait), _) => {
                let (agent, labels) = (root.terms.agent.clone(), root.terms.labels.clone());
                self.waits.insert(run.clone(), InboxEntry { root: root.id.clone(), agent, labels, wait })
            }
            (None, Some(_)) => self.waits.remove(run),
        };
        self.old_waits.entry(run.clone()).or_insert(old);
    }

    /// Adds to a commit the writes that keep the index in step with it.
    pub fn update(&mut self, writes: &mut Vec<Write>) {
        let old_pauses = self.note_writes(writes);
        self.update_inbox(old_pauses, writes);
        if !std::mem::take(&mut self.needs_relisting) {
            return;
        }
        if self.root.is_some() && self.child_kinds.len() != self.listed_child_kinds {
            self.listed_child_kinds = self.child_kinds.len();
            writes.push(Write::Put(keys::child_kinds(self.path.as_str()), codec::plain(&self.child_kinds)));
        }
        let lists = self.lists();
        writes.extend(self.listed.difference(&lists).map(|listing| Write::Delete(self.key(listing))));
        for listing in lists.difference(&self.listed) {
            let value = match (listing, &self.root) {
                ((List::Roots(None), Term::Agent(_)), Some(root)) => codec::plain(&root.terms),
                _ => Vec::new(),
            };
            writes.push(Write::Put(self.key(listing), value));
        }
        self.listed = lists;
    }

    /// Lists every key that the tree should have in the index.
    pub fn keys(&self) -> Vec<String> {
        let waits =
            self.waits.iter().filter(|(run, _)| !self.pauses.hold(run)).flat_map(|(run, entry)| entry.keys(run));
        self.lists().iter().map(|listing| self.key(listing)).chain(waits).collect()
    }

    fn key(&self, (list, term): &(List, Term)) -> String {
        list.prefix_of(term) + self.path.as_str()
    }

    /// Takes in the work, the pauses and the deletion in a commit. Gives the pauses from before it, if it changes them.
    fn note_writes(&mut self, writes: &[Write]) -> Option<Pauses> {
        let mut old_pauses = None;
        for write in writes {
            let (key, is_present) = match write {
                Write::Create(key, _) | Write::Put(key, _) => (key, true),
                Write::Delete(key) => (key, false),
            };
            match key.get(..2).unwrap_or_default() {
                keys::ACTIVE | keys::PARKED if is_present => _ = self.work.insert(key.clone()),
                keys::ACTIVE | keys::PARKED => _ = self.work.remove(key),
                keys::PAUSED => {
                    old_pauses.get_or_insert_with(|| Pauses(self.pauses.0.clone()));
                    let run = keys::path_in(key);
                    self.pauses.0.retain(|paused| *paused != run);
                    self.pauses.0.extend(is_present.then_some(run));
                }
                keys::ROOTS if !is_present => {
                    self.root = None;
                    for (run, entry) in self.waits.drain() {
                        self.old_waits.entry(run).or_insert(Some(entry));
                    }
                }
                _ => continue,
            }
            self.needs_relisting = true;
        }
        old_pauses
    }

    fn update_inbox(&mut self, old_pauses: Option<Pauses>, writes: &mut Vec<Write>) {
        if old_pauses.is_none() && self.old_waits.is_empty() {
            return;
        }
        let mut old_waits = std::mem::take(&mut self.old_waits);
        if old_pauses.is_some() {
            for (run, entry) in &self.waits {
                old_waits.entry(run.clone()).or_insert_with(|| Some(entry.clone()));
            }
        }
        let old_pauses = old_pauses.as_ref().unwrap_or(&self.pauses);
        // In order, so that a commit is the same each time that a simulation makes it.
        let mut old_waits = Vec::from_iter(old_waits);
        old_waits.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (run, old) in &old_waits {
            let (old, new) = (old.as_ref(), self.waits.get(run));
            if old != new {
                let key = keys::wait(run);
                writes.push(match new {
                    Some(new) => Write::Put(key, codec::plain(new)),
                    None => Write::Delete(key),
                });
            }
            let old = if old_pauses.hold(run) { None } else { old };
            let new = if self.pauses.hold(run) { None } else { new };
            if old != new {
                writes.extend(old.into_iter().flat_map(|old| old.keys(run)).map(Write::Delete));
                if let Some(new) = new {
                    writes.extend(new.keys(run).into_iter().map(|key| Write::Put(key, codec::plain(new))));
                }
            }
        }
    }

    /// Works out the lists that should have the tree.
    fn lists(&self) -> BTreeSet<(List, Term)> {
        let Some(root) = &self.root else { return BTreeSet::new() };
        let is_paused = self.pauses.hold(&self.path);
        let is_free = |key: &String| self.pauses.0.is_empty() || !self.pauses.hold(&keys::path_in(key));
        let has_work = !is_paused && self.work.iter().any(is_free);
        let standing = match root.stage {
            Stage::Ended(ending) => Standing::Ended(ending),
            _ if is_paused => Standing::Paused,
            Stage::Started if !has_work => Standing::Waiting,
            Stage::Started | Stage::Unwinding => Standing::Running,
        };
        let mut lists = BTreeSet::new();
        let mut add =
            |list: List, agent: &Str| lists.extend(Term::all_of(agent, &root.terms.labels).map(|term| (list, term)));
        add(List::Roots(None), &root.terms.agent);
        add(List::Roots(Some(standing)), &root.terms.agent);
        // The children of a root that has ended are over too, once they have read their cancels.
        let may_be_live = !matches!(root.stage, Stage::Ended(_)) || !self.work.is_empty();
        for (agent, stage) in &self.child_kinds {
            let possible: &[(Option<Standing>, bool)] = match *stage {
                Stage::Ended(ending) => &[(Some(Standing::Ended(ending)), true)],
                Stage::Unwinding => &[(Some(Standing::Running), !is_paused)],
                Stage::Started => &[
                    (None, true),
                    (Some(Standing::Running), has_work),
                    (Some(Standing::Waiting), may_be_live && !is_paused),
                    (Some(Standing::Paused), !self.pauses.0.is_empty()),
                ],
            };
            for &(standing, is_possible) in possible {
                if is_possible {
                    add(List::Children(standing), agent);
                }
            }
        }
        lists
    }
}

fn readable<T: serde::de::DeserializeOwned>(key: &str, bytes: &[u8]) -> Option<T> {
    plain(key, bytes).inspect_err(|error| tracing::error!(%error, "filtered lists may be wrong about this tree")).ok()
}
