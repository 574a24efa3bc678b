//! All that outlives a crash: the disk, the dice, the clock, and the record of what has happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::agents::Agents;
use super::limits;
use crate::journal::keys;
use crate::journal::reader::JournalReader;
use crate::machine::definition::agent::{Agent, Body};
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Snapshot;
use crate::manifest::Manifest;
use crate::store::{Commit, MemoryStore, Store, Verdict, Write};

/// One fewer than would fail a run as `crashed`.
const MAX_PANICS_PER_RUN: u32 = 2;

type LazyManifest = LazyLock<Manifest, Box<dyn FnOnce() -> Manifest + Send>>;

pub struct World {
    pub agents: Agents,
    pub manifest: LazyManifest,
    pub upgraded: LazyManifest,
    pub disk: MemoryStore,
    pub rng: Mutex<fastrand::Rng>,
    /// Out of 100 commits. It drops to 0 when the world heals.
    pub fault_rate: Mutex<u8>,
    /// The time that had passed when this life began, and the instant at which it did.
    clock: Mutex<(Duration, Option<Instant>)>,
    /// The time since the world began at which the last node that was cut off is back.
    pub cuts_end: Mutex<Duration>,
    pub is_traced: bool,
    pub history: Mutex<History>,
}

#[derive(Default)]
pub struct History {
    pub broken_promises: Vec<String>,
    /// The idempotency keys with which each piece of work was started, by its run and its input.
    pub calls: BTreeMap<(Path, String), Vec<String>>,
    /// The inputs of each run's undos, in the order of their first starts.
    pub undos: BTreeMap<Path, Vec<String>>,
    /// The uids of the trees in which a task that is not retried has failed.
    pub failed_trees: BTreeSet<String>,
    /// The ids of the roots that were pruned, until their clients learn of it.
    pub pruned_ids: BTreeSet<String>,
    /// The uids of all trees that took a step.
    pub trees: BTreeSet<String>,
    pub panics: BTreeMap<Path, u32>,
    pub limits: limits::Use,
    /// How often each kind of event took place, to show that the seeds reach it.
    pub counts: BTreeMap<&'static str, u64>,
    /// Every fault and call in order, by which two runs of one seed are compared.
    pub trace: Vec<String>,
}

impl History {
    pub fn print_trace(&self) {
        for line in &self.trace {
            println!("{line}");
        }
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut agents = Agents::random(&mut rng);
        agents.has_workers = agents.limits.is_none() && seed % 2 == 1;
        let [manifest, upgraded] = [false, true].map(|upgraded| {
            let agents = agents.clone();
            LazyManifest::new(Box::new(move || Manifest::parse(&agents.manifest(upgraded).to_string()).unwrap()))
        });
        Self {
            manifest,
            upgraded,
            agents,
            disk: MemoryStore::new(),
            fault_rate: Mutex::new(*rng.choice(&[0, 5, 15, 40]).unwrap()),
            rng: rng.into(),
            clock: Mutex::default(),
            cuts_end: Mutex::default(),
            is_traced: false,
            history: Mutex::default(),
        }
    }

    /// Reads the time since the world began. It stands still between lives.
    pub fn elapsed(&self) -> Duration {
        let (before, began) = *self.clock.lock();
        before + began.map_or(Duration::ZERO, |began| began.elapsed())
    }

    /// Starts the clock on a new async runtime, or with `None` stops it.
    pub fn set_clock(&self, began: Option<Instant>) {
        let elapsed = self.elapsed();
        *self.clock.lock() = (elapsed, began);
    }

    pub fn journal(&self) -> JournalReader {
        JournalReader { store: Arc::new(self.disk.clone()) }
    }

    pub fn roll(&self, sides: u64) -> u64 {
        self.rng.lock().u64(..sides)
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.roll(choices.len() as u64) as usize]
    }

    pub fn is_healed(&self) -> bool {
        *self.fault_rate.lock() == 0
    }

    /// Rolls for a fault that is `rarity` times rarer than that of a commit.
    pub fn is_unlucky(&self, rarity: u64) -> bool {
        self.roll(100 * rarity) < u64::from(*self.fault_rate.lock())
    }

    /// Lets up to `longest` milliseconds pass, or only other tasks run, or nothing.
    pub async fn delay(&self, longest: u64) {
        match self.roll(longest + 1) {
            0 => {}
            1 => tokio::task::yield_now().await,
            millis => tokio::time::sleep(Duration::from_millis(millis - 1)).await,
        }
    }

    pub fn expect(&self, holds: bool, promise: impl FnOnce() -> String) {
        if !holds {
            let broken = format!("at {:?}: {}", self.elapsed(), promise());
            self.history.lock().broken_promises.push(broken);
        }
    }

    pub fn note(&self, event: &'static str) {
        self.trace(event);
        *self.history.lock().counts.entry(event).or_default() += 1;
    }

    pub fn trace(&self, line: impl Display) {
        if self.is_traced {
            let line = format!("{:?} {line}", self.elapsed());
            self.history.lock().trace.push(line);
        }
    }

    /// Checks a run's state after a step that is not yet recorded, and now and then makes its actor panic there.
    pub fn after_step(&self, run: &Path, agent: &Agent, snapshot: &Snapshot) {
        limits::note_waiting(self, snapshot);
        if let (Body::Chart(chart), None, None) = (&agent.body, &snapshot.end, &snapshot.admission) {
            let checked = chart.check_configuration(&snapshot.state);
            self.expect(checked.is_ok(), || format!("{:?} is no legal configuration: {checked:?}", snapshot.state));
        }
        if self.is_unlucky(6) && self.history.lock().panics.get(run) < Some(&MAX_PANICS_PER_RUN) {
            *self.history.lock().panics.entry(run.clone()).or_default() += 1;
            self.note("an actor panics");
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("bad luck"));
        }
    }

    /// Applies writes to the disk, and checks that they keep the promises. `has_lease` is their writer's.
    pub fn write(&self, writes: Vec<Write>, has_lease: &dyn Fn(&str) -> bool) -> Verdict {
        let read = |key: &str| self.disk.get(key).now_or_never().unwrap().unwrap();
        if writes.iter().any(|write| matches!(write, Write::Create(key, _) if read(key).is_some())) {
            return Verdict::Stale;
        }
        for write in &writes {
            if let Some((key, uid)) = step_in(write) {
                self.expect(read(key).is_none(), || format!("the step {key} was committed twice"));
                self.expect(has_lease(uid), || format!("the step {key} was committed without its tree's lease"));
                self.history.lock().trees.insert(uid.to_owned());
            }
            if let Write::Delete(key) = write
                && let Some(id) = key.strip_prefix(&keys::id(""))
                && let Some((_, head)) = self.journal().find(id).now_or_never().unwrap().unwrap()
            {
                self.expect(head.ended.is_some(), || format!("{id} was pruned before it ended"));
                self.history.lock().pruned_ids.insert(id.to_owned());
                self.note("a tree is pruned");
            }
        }
        self.disk.commit(vec![Commit::new("", writes)]).now_or_never().unwrap().unwrap()[0]
    }
}

/// Gives the key and the tree's uid, if the write stores a step.
pub fn step_in(write: &Write) -> Option<(&str, &str)> {
    let (Write::Create(key, _) | Write::Put(key, _)) = write else { return None };
    Some((key, key.strip_prefix("j/")?.split(['.', '/']).next()?))
}
