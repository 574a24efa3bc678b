//! Schedules on a virtual clock: among racing nodes that die while their clocks jump, and for a whole year.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::time::{Instant, sleep};

use super::faults::Faults;
use super::search::{search, seeds};
use super::world::World;
use crate::machine::data::duration::Millis;
use crate::machine::definition::schedule::spell;
use crate::store::simulated::Database;
use crate::store::{MemoryStore, Store};
use crate::{Coordinator, Filter, Launch, Manifest, RunView};

const SECOND: Millis = 1000;
const HOUR: Millis = 3600 * SECOND;
const DAY: Millis = 24 * HOUR;
/// The interval of the schedule under faults.
const EVERY: Millis = 20 * SECOND;

fn millis(time: &str) -> Millis {
    time.parse::<jiff::Timestamp>().unwrap().as_millisecond()
}

/// Makes a manifest whose runs take this long.
fn manifest(schedules: Json, run_time: Millis) -> Manifest {
    let states = json!({"working": {"after": {run_time.to_string(): "done"}}, "done": {"type": "final"}});
    Manifest::parse(&json!({"id": "job", "initial": "working", "states": states, "schedules": schedules}).to_string())
        .unwrap()
}

async fn start(
    store: Arc<dyn Store>,
    manifest: &Manifest,
    clock: impl Fn() -> Millis + Send + Sync + 'static,
) -> Option<Coordinator> {
    let mut builder = Coordinator::builder().store(store).manifest(manifest.clone());
    // A run in memory waits for its timer by the runtime's own time, and would not see the clock jump.
    builder = builder.hibernate_after(Duration::ZERO);
    builder.settings.clock = Arc::new(clock);
    builder.start().await.ok()
}

/// Lists a schedule's runs, each with its time, in the order of those.
async fn runs_of(coordinator: &Coordinator, name: &str) -> Vec<(Millis, RunView)> {
    let runs = coordinator.list(Filter::default().label("schedule", name).limit(10_000)).await.unwrap().items;
    let mut runs: Vec<_> = runs.into_iter().map(|run| (millis(run.id.split_once('@').unwrap().1), run)).collect();
    runs.sort_by_key(|(due, _)| *due);
    runs
}

/// Two or three nodes, or one with a store of its own, on one clock that may jump.
struct Cluster {
    world: Arc<World>,
    database: Option<Arc<Database>>,
    manifest: Manifest,
    /// The time of day at which the world began.
    origin: Arc<AtomicI64>,
    nodes: Vec<Option<(Coordinator, Arc<Faults>)>>,
}

impl Cluster {
    fn now(&self) -> Millis {
        self.origin.load(Ordering::Relaxed) + self.world.elapsed().as_millis() as Millis
    }

    async fn restart_dead_nodes(&mut self) {
        for position in 0..self.nodes.len() {
            if self.nodes[position].as_ref().is_none_or(|(_, faults)| faults.killed.is_cancelled()) {
                self.nodes[position] = self.start_node().await;
            }
        }
    }

    async fn start_node(&self) -> Option<(Coordinator, Arc<Faults>)> {
        let (faults, world, origin) = (Faults::new(self.world.clone()), self.world.clone(), self.origin.clone());
        let store: Arc<dyn Store> = match &self.database {
            Some(database) => database.connect(faults.clone()).start_node("lease=2s&patience=4s"),
            None => faults.clone(),
        };
        let clock = move || origin.load(Ordering::Relaxed) + world.elapsed().as_millis() as Millis;
        let coordinator = faults.killed.run_until_cancelled(start(store, &self.manifest, clock)).await??;
        let (killed, engine) = (faults.killed.clone(), coordinator.engine().clone());
        tokio::spawn(async move {
            killed.cancelled().await;
            engine.halt();
        });
        Some((coordinator, faults))
    }

    fn kill_all(&self) {
        for (_, faults) in self.nodes.iter().flatten() {
            faults.kill();
        }
    }

    /// Stops the faults, and gives a node once the others have recovered.
    async fn heal(&mut self) -> Coordinator {
        *self.world.fault_rate.lock() = 0;
        sleep(Duration::from_secs(8)).await;
        self.restart_dead_nodes().await;
        self.nodes[0].clone().unwrap().0
    }
}

async fn simulate(seed: u64) {
    let world = Arc::new(World::new(seed));
    world.set_clock(Some(Instant::now()));
    let (overlap, catch_up) = (world.pick(&["skip", "queue", "allow"]), world.pick(&["none", "latest", "all"]));
    let schedule = json!({"every": EVERY, "overlap": overlap, "catchUp": catch_up, "input": "{{ due }}"});
    let node_count = world.pick(&[1, 2, 3]);
    let mut cluster = Cluster {
        database: (node_count > 1).then(|| Database::new(world.disk.clone())),
        manifest: manifest(json!({"tick": schedule}), world.pick(&[1, 8 * SECOND, 30 * SECOND])),
        origin: Arc::new(AtomicI64::new(1_000_000_001_000)),
        nodes: vec![None; node_count],
        world: world.clone(),
    };
    let fault_rate = std::mem::take(&mut *world.fault_rate.lock());
    cluster.restart_dead_nodes().await;
    let began = cluster.now();
    sleep(Duration::from_secs(2)).await;
    *world.fault_rate.lock() = fault_rate;

    let (mut has_gone_back, mut latest) = (false, began);
    for _ in 0..12 {
        latest = latest.max(cluster.now());
        match world.roll(8) {
            0 => {
                cluster.kill_all();
                cluster.origin.fetch_add(world.pick(&[0, 5, 70]) * SECOND, Ordering::Relaxed);
            }
            1 => {
                let jump = world.pick(&[-45, -3, 25, 130]) * SECOND;
                has_gone_back |= jump < 0;
                cluster.origin.fetch_add(jump, Ordering::Relaxed);
            }
            _ => {}
        }
        cluster.restart_dead_nodes().await;
        sleep(Duration::from_millis(world.roll(8000))).await;
    }
    let coordinator = cluster.heal().await;
    // Whatever has happened, the schedule comes to a time after all that, and starts a run for it.
    let healed = latest.max(cluster.now());
    for round in 0.. {
        assert!(round < 300, "seed {seed}: the schedule has stopped: {:?}", coordinator.schedule("tick").await);
        let last = coordinator.schedule("tick").await.unwrap().last;
        if last.iter().any(|one| one.run.is_some() && millis(&one.due) > healed) {
            break;
        }
        sleep(Duration::from_secs(10)).await;
    }

    let about = format!("seed {seed}, {node_count} nodes, overlap {overlap}, catchUp {catch_up}");
    let runs = runs_of(&coordinator, "tick").await;
    let times: Vec<_> = runs.iter().map(|(due, _)| *due).collect();
    assert_eq!(BTreeSet::from_iter(&times).len(), times.len(), "{about}: a time has two runs");
    assert!(times.iter().all(|due| *due > began && due % EVERY == 0), "{about}: {times:?}");
    assert!(runs.iter().all(|(due, run)| run.input == Some(spell(*due).into())), "{about}");
    if catch_up == "all" && overlap != "skip" {
        let all = (began / EVERY + 1..=times[times.len() - 1] / EVERY).map(|count| count * EVERY);
        assert_eq!(times, Vec::from_iter(all), "{about}: a time has no run");
    }
    // A run's own times say nothing of the order if the clock was set back.
    if !has_gone_back {
        assert!(runs.iter().all(|(due, run)| millis(&run.created_at) >= *due), "{about}: a run came early");
        for [(_, before), (_, after)] in runs.array_windows().filter(|_| overlap != "allow") {
            assert!(
                before.status.is_ended() && before.updated_at <= after.created_at,
                "{about}: {} overlaps",
                after.id
            );
        }
    }
    assert_eq!(world.history.lock().broken_promises, [""; 0], "{about}");
}

#[test]
fn each_time_has_one_run_through_crashes_races_and_clock_jumps() {
    // A seed here covers minutes, so the usual range is short.
    search(seeds(0..40), |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(simulate(seed));
    });
}

/// A clock that moves only when it is set.
#[derive(Clone)]
struct Clock(Arc<AtomicI64>);

impl Clock {
    fn at(time: &str) -> Self {
        Self(Arc::new(millis(time).into()))
    }

    async fn serve(&self, store: &Arc<MemoryStore>, manifest: &Manifest) -> Coordinator {
        let clock = self.clone();
        let coordinator = start(store.clone(), manifest, move || clock.0.load(Ordering::Relaxed)).await.unwrap();
        self.pass(0).await;
        coordinator
    }

    /// Moves on, and gives the coordinator a moment to notice.
    async fn pass(&self, time: Millis) {
        self.0.fetch_add(time, Ordering::Relaxed);
        sleep(Duration::from_millis(1100)).await;
    }
}

async fn times_of(coordinator: &Coordinator, name: &str) -> Vec<String> {
    runs_of(coordinator, name).await.into_iter().map(|(due, _)| spell(due)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_year_of_nights_is_right_in_three_zones() {
    // Each has 02:30 in its gap. The changes are the days of 2027 on which its clocks go forward and back.
    let zones = [
        ("berlin", "Europe/Berlin", ["2027-03-28", "2027-10-31"], [1, 2]),
        ("newYork", "America/New_York", ["2027-03-14", "2027-11-07"], [-5, -4]),
        ("sydney", "Australia/Sydney", ["2027-10-03", "2027-04-04"], [10, 11]),
    ];
    let schedule = |zone| json!({"cron": "30 2 * * *", "zone": zone, "overlap": "allow", "catchUp": "all"});
    let manifest = manifest(zones.iter().map(|(name, zone, ..)| (*name, schedule(zone))).collect(), 0);
    let (clock, store) = (Clock::at("2026-12-31T12:00:00Z"), Arc::new(MemoryStore::new()));
    let mut coordinator = clock.serve(&store, &manifest).await;
    for day in 0..365 {
        clock.pass(DAY).await;
        if day % 50 == 0 {
            drop(coordinator);
            coordinator = clock.serve(&store, &manifest).await;
        }
    }
    for (name, _, changes, [winter, summer]) in zones {
        let [forward, back] = changes.map(|day| millis(&format!("{day}T00:00:00Z")));
        let due_on = |day: Millis| {
            // New York goes back at 02:00, before the time. The others do at 03:00, and the first 02:30 counts.
            let is_before_back = day < back || (day == back && name != "newYork");
            let is_summer =
                if forward < back { day > forward && is_before_back } else { day > forward || is_before_back };
            match day == forward {
                true => day + (3 - summer) * HOUR,
                false => day + 5 * HOUR / 2 - if is_summer { summer } else { winter } * HOUR,
            }
        };
        let expected = (0..365).map(|day| spell(due_on(millis("2027-01-01T00:00:00Z") + day * DAY)));
        assert_eq!(times_of(&coordinator, name).await, Vec::from_iter(expected), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_hour_that_is_skipped_or_repeated_fires_once_as_it_passes() {
    let schedule = |cron| json!({"cron": cron, "zone": "Europe/Berlin", "catchUp": "none", "overlap": "allow"});
    let manifest = manifest(json!({"once": schedule("30 2 * * *"), "hourly": schedule("0 * * * *")}), 0);
    for (night, once, hourly) in
        [("03-28", "01:00", ["01:00", "02:00", "03:00"]), ("10-31", "00:30", ["02:00", "03:00", ""])]
    {
        let (clock, store) = (Clock::at(&format!("2027-{night}T00:10:00Z")), Arc::new(MemoryStore::new()));
        let coordinator = clock.serve(&store, &manifest).await;
        for _ in 0..18 {
            clock.pass(HOUR / 6).await;
        }
        let on_that_night = |time: &str| format!("2027-{night}T{time}:00Z");
        assert_eq!(times_of(&coordinator, "once").await, [on_that_night(once)]);
        let hourly = hourly.into_iter().filter(|time| !time.is_empty()).map(on_that_night);
        assert_eq!(times_of(&coordinator, "hourly").await, Vec::from_iter(hourly));
    }
}

/// Gives the hours of the first day that have a run.
async fn hours_of(coordinator: &Coordinator, name: &str) -> Vec<Millis> {
    runs_of(coordinator, name).await.into_iter().map(|(due, _)| due % DAY / HOUR).collect()
}

#[tokio::test(start_paused = true)]
async fn catch_up_decides_about_downtime_but_not_about_a_pause_or_new_times() {
    let schedules = |cron: &str| ["none", "latest", "all"].map(|name| (name, json!({"cron": cron, "catchUp": name})));
    let [first, changed] = ["0 * * * *", "0 0-23 * * *"].map(|cron| manifest(schedules(cron).into_iter().collect(), 0));
    let (clock, store) = (Clock::at("2027-01-01T00:30:00Z"), Arc::new(MemoryStore::new()));
    drop(clock.serve(&store, &first).await);
    clock.pass(3 * HOUR).await;
    let coordinator = clock.serve(&store, &first).await;
    clock.pass(0).await;
    let missed = coordinator.schedule("latest").await.unwrap().last.remove(1);
    assert_eq!((&*missed.result, &*missed.due), ("missed", "2027-01-01T02:00:00Z"));
    clock.pass(HOUR / 2).await;

    coordinator.pause_schedule("all").await.unwrap();
    clock.pass(HOUR).await;
    coordinator.resume_schedule("all").await.unwrap();
    clock.pass(HOUR).await;
    drop(coordinator);
    clock.pass(5 * HOUR / 2).await;
    let coordinator = clock.serve(&store, &changed).await;
    clock.pass(HOUR / 2).await;
    assert_eq!(hours_of(&coordinator, "none").await, [4, 5, 6, 9]);
    assert_eq!(hours_of(&coordinator, "latest").await, [3, 4, 5, 6, 9]);
    assert_eq!(hours_of(&coordinator, "all").await, [1, 2, 3, 4, 6, 9]);
}

#[tokio::test(start_paused = true)]
async fn overlap_decides_about_a_time_at_which_the_last_run_goes_on() {
    let schedules =
        ["skip", "queue", "allow"].map(|name| (name, json!({"every": "1h", "overlap": name, "catchUp": "none"})));
    let (clock, store) = (Clock::at("2027-01-01T00:30:00Z"), Arc::new(MemoryStore::new()));
    let coordinator = clock.serve(&store, &manifest(schedules.into_iter().collect(), 3 * HOUR / 2)).await;
    for _ in 0..11 {
        clock.pass(HOUR / 2).await;
        // While the clock stands still, a time that waits for its turn is looked at only every half minute.
        sleep(Duration::from_secs(40)).await;
    }
    assert_eq!(hours_of(&coordinator, "skip").await, [1, 3, 5]);
    assert_eq!(hours_of(&coordinator, "allow").await, [1, 2, 3, 4, 5, 6]);
    assert_eq!(hours_of(&coordinator, "queue").await, [1, 2, 3, 4]);
    assert_eq!(coordinator.schedule("queue").await.unwrap().queued, ["2027-01-01T05:00:00Z", "2027-01-01T06:00:00Z"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_had_the_id_before_the_schedule_existed_is_not_taken_for_its_own() {
    let (clock, store) = (Clock::at("2027-01-01T00:30:00Z"), Arc::new(MemoryStore::new()));
    let earlier = clock.serve(&store, &manifest(json!({}), DAY)).await;
    earlier.launch(Launch::entry().id("tick@2027-01-01T01:00:00Z")).await.unwrap();
    drop(earlier);
    let coordinator = clock.serve(&store, &manifest(json!({"tick": {"every": "1h"}}), DAY)).await;
    clock.pass(HOUR / 2).await;
    clock.pass(HOUR).await;
    let last = coordinator.schedule("tick").await.unwrap().last;
    assert_eq!(Vec::from_iter(last.iter().map(|one| &*one.result)), ["started", "refused"]);
}
