//! The real runtime on a virtual clock, with faults on purpose. A seed decides everything.
//!
//! A seed has one coordinator on a store of its own, or two or three as a cluster on a simulated database. Clients act at
//! random while processes die, connections fail and actors panic. Then the faults stop, every run must end, and the
//! results are checked.
//!
//! `DORMOUSE_SEEDS=4711..4712` repeats one seed and prints its trace, and a wide range searches for more.

mod agents;
mod calls;
mod checks;
mod clients;
mod faults;
mod limits;
mod nodes;
mod schedules;
mod search;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use self::clients::Clients;
use self::nodes::Nodes;
use self::search::{search, seeds};
use self::world::{History, World};
use crate::machine::data::duration::Millis;
use crate::store::simulated::Database;

/// Long enough for the trees of a dead node to be adopted, or for the last children of an ended run to end.
const SETTLING_TIME: Duration = Duration::from_secs(5);

struct Simulation {
    world: Arc<World>,
    node_count: usize,
    database: Option<Arc<Database>>,
    clients: Clients,
    actions_left: u64,
    origin: Millis,
    /// The latest time of day that an earlier life has seen.
    latest: Millis,
}

impl Simulation {
    fn new(world: Arc<World>) -> Self {
        let node_count = world.pick(&[1, 2, 3]);
        Self {
            node_count,
            database: (node_count > 1).then(|| Database::new(world.disk.clone())),
            clients: Clients::new(world.clone()),
            actions_left: 5 + world.roll(25),
            origin: 1_000_000_000,
            latest: 0,
            world,
        }
    }

    fn now(&self) -> Millis {
        self.origin + self.world.elapsed().as_millis() as Millis
    }

    fn run(mut self) {
        while !self.live() {
            self.latest = self.latest.max(self.now());
            let jump: Millis = self.world.pick(&[0, 0, 30, 86_400_000, -3000, -9000]);
            self.origin += jump;
            self.world.history.lock().limits.skipped += Duration::from_millis(jump.max(0).unsigned_abs());
        }
    }

    /// Goes on until all is checked, which it says, or until a power cut. Dropping the async runtime ends every task.
    fn live(&mut self) -> bool {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let world = self.world.clone();
            world.set_clock(Some(Instant::now()));
            let mut nodes = Nodes::new(world.clone(), self.database.clone(), self.node_count, self.origin);
            if world.agents.has_workers {
                workers::start(&world, &nodes.addresses);
            }
            let life = async {
                while self.actions_left > 0 {
                    self.actions_left -= 1;
                    self.act(&mut nodes).await;
                    if world.roll(15) == 0 {
                        world.note("the power is cut");
                        return false;
                    }
                }
                self.heal_and_check(&mut nodes).await;
                true
            };
            let Ok(is_checked) = timeout(Duration::from_secs(3600), life).await else {
                panic!("the runs never came to rest: {:#?}", checks::unfinished_work(&world).await);
            };
            assert_eq!(world.history.lock().broken_promises, [""; 0]);
            world.set_clock(None);
            is_checked
        })
    }

    async fn act(&mut self, nodes: &mut Nodes) {
        let (node, other) = (nodes.any().await, nodes.any().await);
        let began = Instant::now();
        let action = self.clients.act(&node.coordinator, &other.coordinator);
        let outcome = node.faults.killed.run_until_cancelled(other.faults.killed.run_until_cancelled(action)).await;
        // With few faults, a request outlasts a dead owner's lease or a cut, but not the whole search for an owner.
        let is_prompt = began.elapsed() < Duration::from_secs(29) || *self.world.fault_rate.lock() > 5;
        self.world.expect(is_prompt, || "a request found no owner".to_owned());
        if let Some(Some(Err(error))) = outcome {
            assert!(error.code() != "damaged", "{error}");
            self.world.trace(format_args!("refused as {}", error.code()));
        }
        let longest = if self.world.roll(10) == 0 { 3000 } else { 20 };
        self.world.delay(longest).await;
        if self.world.roll(25) == 0 {
            nodes.stop_one().await;
        }
    }

    async fn heal_and_check(&mut self, nodes: &mut Nodes) {
        let world = &self.world;
        *world.fault_rate.lock() = 0;
        world.note("the faults stop");
        nodes.any().await;
        // Nodes poll while they idle, which is dear, so only some seeds wait for longer than they must.
        let is_patient = world.roll(8) == 0;
        let cut_left = world.cuts_end.lock().saturating_sub(world.elapsed());
        sleep(cut_left + SETTLING_TIME * if is_patient { 3 } else { 1 }).await;
        let coordinator = nodes.any().await.coordinator;
        assert_eq!(world.history.lock().broken_promises, [""; 0]);
        for id in Vec::from_iter(self.clients.by_id.keys().cloned()) {
            if let Some(run) = self.clients.find(&id, &coordinator).await.unwrap() {
                checks::finish(world, &coordinator, &run).await;
            }
        }
        for _ in 0..SETTLING_TIME.as_secs() {
            sleep(Duration::from_secs(1)).await;
            if !is_patient && checks::unfinished_work(world).await.is_empty() {
                break;
            }
        }
        checks::check_runs(world, &coordinator, &self.clients).await;
        checks::check_keys(world);
        if is_patient {
            checks::check_records(world, &coordinator).await;
        }
        // If the clock was set back, some runs have ended in the future, and are too young to prune.
        sleep(Duration::from_millis((self.latest - self.now()).max(0).unsigned_abs())).await;
        checks::check_store(world, &coordinator).await;
        let panics: u32 = world.history.lock().panics.values().sum();
        assert!(coordinator.stats().restarts <= panics.into(), "an actor panicked by itself");
    }
}

/// Runs a seed, and gives what happened in it.
fn simulate(seed: u64, is_traced: bool) -> History {
    let mut world = World::new(seed);
    world.is_traced = is_traced;
    let world = Arc::new(world);
    let outcome = catch_unwind(AssertUnwindSafe(|| Simulation::new(world.clone()).run()));
    let history = std::mem::take(&mut *world.history.lock());
    if let Err(panic) = outcome {
        history.print_trace();
        println!("{:?}, and the broken promises {:?}", world.agents, history.broken_promises);
        resume_unwind(panic);
    }
    history
}

#[test]
fn every_promise_holds_through_faults() {
    let (seeds, mut counts) = (seeds(0..150), BTreeMap::<_, u64>::new());
    let seed_count = seeds.end - seeds.start;
    search(seeds, |seed| {
        let history = simulate(seed, seed_count == 1);
        history.print_trace();
        for (event, count) in history.counts {
            *counts.entry(event).or_default() += count;
        }
    });
    println!("{counts:#?}");
    if seed_count >= 100 {
        for event in [
            "a node is cut off",
            "an actor panics",
            "a run is retried",
            "a run is upgraded",
            "a run is forked",
            "a call is undone",
            "a call is queued",
            "a worker takes a call",
            "a worker dies",
            "a run waits for a slot",
            "a model answers 429",
        ] {
            assert!(counts.contains_key(event), "in no seed: {event}");
        }
    }
}

/// A wide search found each of these to break a promise. They are too rare for the usual range.
#[test]
fn rare_orders_of_events_keep_the_promises() {
    let (stolen_slot, stalled_queues, result_in_pause, early_retry) = (2788, 15742, 19027, 24676);
    for seed in [stolen_slot, stalled_queues, result_in_pause, early_retry] {
        search(seed..seed + 1, |seed| drop(simulate(seed, false)));
    }
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in 0..15 {
        let (first, second) = (simulate(seed, true).trace, simulate(seed, true).trace);
        assert!(!first.is_empty());
        assert_eq!(first.iter().zip(&second).find(|(first, second)| first != second), None, "seed {seed}");
    }
}
