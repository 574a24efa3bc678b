//! SIGKILL of a server at seeded moments, while workers book trips and undo those that fail or are cancelled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::server::{RUNTIME, Server, request};
use crate::support::{PATIENCE, Process, Sandbox, wait_until};

const CLIENTS: usize = 4;
const WORKERS: usize = 2;
const CAPACITY: usize = 4;
/// Two of the trip's own, and three of each leg's.
const BOOKINGS: usize = 8;

const MANIFEST: &str = r#"
context: {last: null}
initial: opening
states:
  opening:
    invoke:
      src: book
      input: {trip: "{{ input.trip }}", owner: trip, number: 0}
      undo: {src: release, input: "{{ output }}"}
      onDone: {target: travelling, assign: {last: "{{ event.output }}"}}
  travelling:
    invoke:
      src: leg
      forEach: [out, home]
      input: {trip: "{{ input.trip }}", owner: "{{ item }}", last: "{{ context.last }}"}
      onDone: {target: closing, assign: {last: "{{ event.output }}"}}
  closing:
    invoke:
      src: book
      input: {trip: "{{ input.trip }}", owner: trip, number: 1, after: "{{ context.last }}"}
      undo: {src: release, input: "{{ output }}"}
      onDone: {target: charging, assign: {last: "{{ event.output }}"}}
  charging:
    invoke:
      src: charge
      input: {trip: "{{ input.trip }}", owner: trip, number: 2, after: ["{{ context.last }}"]}
      onDone: ending
      onError: {guard: "{{ event.error.code == 'interrupted' }}", target: ending}
  ending:
    always:
      - {guard: "{{ input.ending == 'done' }}", target: done}
      - {guard: "{{ input.ending == 'failed' }}", target: failed}
  done: {type: final}
  failed: {type: final, error: {code: declined}}
agents:
  leg:
    context: {number: 0, last: "{{ input.last }}"}
    reducers: {number: sum}
    initial: choosing
    states:
      choosing:
        type: choice
        choice: [{guard: "{{ context.number < 3 }}", target: booking}, {target: end}]
      booking:
        invoke:
          src: book
          input:
            trip: "{{ input.trip }}"
            owner: "{{ input.owner }}"
            number: "{{ context.number }}"
            after: ["{{ context.last }}"]
          undo: {src: release, input: "{{ output }}"}
          onDone: {target: choosing, patch: {number: 1}, assign: {last: "{{ event.output }}"}}
      end: {type: final, output: "{{ context.last }}"}
tools:
  book: {worker: true, retry: {attempts: 2, backoff: 5ms}}
  release: {worker: true, retry: {attempts: 2, backoff: 5ms}}
  charge: {worker: true, atMostOnce: true}
"#;

/// What came of the kills.
#[derive(Debug, Default)]
pub struct Tally {
    pub kills: usize,
    /// Workers that forgot their calls and came back under another id.
    pub dead_workers: usize,
    /// Trips that reached their end.
    pub runs: usize,
    /// The calls that those needed, and how many of them were undos.
    pub calls: usize,
    pub undos: usize,
    /// Tries that were in flight at a kill or a death, and started again with the same key.
    pub repeats: usize,
    /// Every broken promise.
    pub violations: Vec<String>,
}

/// Where a call stands in its trip. Its undo stands there too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    owner: String,
    number: u64,
}

impl Place {
    fn of(data: &Value) -> Self {
        Self { owner: data["owner"].as_str().unwrap().to_owned(), number: data["number"].as_u64().unwrap() }
    }

    /// Says whether the manifest has this call end before the other starts.
    fn precedes(&self, other: &Self) -> bool {
        match (self.owner == "trip", other.owner == "trip") {
            (true, false) => self.number == 0,
            (false, true) => other.number > 0,
            _ => self.owner == other.owner && self.number < other.number,
        }
    }
}

/// What the workers know of one call. Times are ticks of [`World::tick`].
#[derive(Debug, Default)]
struct Record {
    /// Each start's call, as the server gave it.
    starts: Vec<Value>,
    /// Each start that succeeds has an output of its own.
    outputs: Vec<Value>,
    first_started: u64,
    first_succeeded: Option<u64>,
    /// When the result of each try was acknowledged, and whether it was a success.
    acknowledged: BTreeMap<u64, (u64, bool)>,
}

impl Record {
    fn follows(&self, earlier: &Self) -> bool {
        earlier.first_succeeded.is_some_and(|succeeded| succeeded < self.first_started)
    }
}

#[derive(Debug, Default)]
struct Trip {
    calls: BTreeMap<Place, Record>,
    undos: BTreeMap<Place, Record>,
}

/// What the clients and the workers share.
#[derive(Default)]
struct World {
    /// `None` while no server listens.
    url: Mutex<Option<String>>,
    trips: Mutex<BTreeMap<u64, Trip>>,
    ticks: AtomicU64,
    starts: AtomicU64,
    is_calm: AtomicBool,
    tally: Mutex<Tally>,
}

impl World {
    fn tick(&self) -> u64 {
        self.ticks.fetch_add(1, SeqCst)
    }

    fn with_record<T>(&self, call: &Value, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut trips = self.trips.lock();
        let trip = trips.entry(call["input"]["trip"].as_u64().unwrap()).or_default();
        let records = if call["tool"] == "release" { &mut trip.undos } else { &mut trip.calls };
        change(records.entry(Place::of(&call["input"])).or_default())
    }

    /// Sends a request once. `None` if its outcome is unknown.
    async fn try_to(&self, method: Method, path: &str, body: &Value) -> Option<(StatusCode, Value)> {
        let url = self.url.lock().clone();
        if let Some(url) = url
            && let Ok(response) = request(method, &format!("{url}{path}")).json(body).send().await
            && let (status, Ok(answer)) = (response.status(), response.json::<Value>().await)
            && ![429, 503].contains(&status.as_u16())
        {
            return Some((status, answer));
        }
        sleep(Duration::from_millis(5)).await;
        None
    }

    /// Does as a client would: asks again while the outcome is unknown, and never once it is acknowledged.
    async fn ask(&self, method: Method, path: &str, body: Value) -> Value {
        loop {
            if let Some((status, answer)) = self.try_to(method.clone(), path, &body).await {
                assert!(status.is_success(), "{path}: {status} {answer}");
                return answer;
            }
        }
    }

    async fn await_status(&self, id: &str, statuses: &[&str]) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let run = self.ask(Method::GET, &format!("/runs/{id}?wait=2s"), json!({})).await;
            if statuses.iter().any(|status| run["status"] == *status) {
                return run;
            }
            assert!(Instant::now() < deadline, "a trip is stuck: {run}");
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Takes one trip after another to its end, until the kills stop. Gives each, and when it was stopped if it was.
    async fn travel(self: Arc<Self>, mut rng: Rng) -> Vec<(u64, Option<u64>)> {
        let mut trips = Vec::new();
        while !self.is_calm.load(SeqCst) {
            let (trip, ending) = (self.tick(), rng.choice(["done", "failed", "cancelled", "cancelled"]).unwrap());
            let id = format!("trip-{trip}-{}", rng.u64(..));
            self.ask(Method::POST, "/runs", json!({"id": id, "input": {"trip": trip, "ending": ending}})).await;
            let mut cancelled = None;
            if ending == "cancelled" {
                self.await_calls(trip, rng.usize(..=BOOKINGS)).await;
                if rng.u8(..4) == 0 {
                    self.await_status(&id, &["waiting"]).await;
                }
                sleep(Duration::from_millis(rng.u64(..10))).await;
                cancelled = Some(self.tick());
                self.ask(Method::POST, &format!("/runs/{id}/cancel"), json!({})).await;
            }
            let run = self.await_status(&id, &["done", "failed", "cancelled"]).await;
            assert!(run["status"] == ending && (ending != "failed" || run["error"]["code"] == "declined"), "{run}");
            trips.push((trip, if ending == "failed" { Some(self.tick()) } else { cancelled }));
        }
        trips
    }

    async fn await_calls(&self, trip: u64, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        while self.trips.lock().get(&trip).map_or(0, |trip| trip.calls.len()) < count {
            assert!(Instant::now() < deadline, "trip {trip} makes no more calls");
            sleep(Duration::from_millis(3)).await;
        }
    }

    /// Is a worker, and after each death another.
    async fn work(self: Arc<Self>, mut rng: Rng) {
        // Each call with its result, and when that is ready.
        let mut calls: Vec<(Value, Value, Instant)> = Vec::new();
        loop {
            let tools = json!({"tools": {"book": {}, "release": {}, "charge": {}}});
            let worker = self.ask(Method::POST, "/workers", tools).await;
            let path = format!("/workers/{}/poll", worker["id"].as_str().unwrap());
            while self.poll(&path, &mut calls, &mut rng).await {
                if !calls.is_empty() && rng.u8(..150) == 0 {
                    self.tally.lock().dead_workers += 1;
                    calls.clear();
                    break;
                }
            }
        }
    }

    /// Returns false if the server has forgotten the worker.
    async fn poll(&self, path: &str, calls: &mut Vec<(Value, Value, Instant)>, rng: &mut Rng) -> bool {
        let (now, sent) = (Instant::now(), self.tick());
        let (ready, running): (Vec<_>, Vec<_>) = calls.iter().cloned().partition(|(.., ready)| *ready <= now);
        for (call, ..) in ready.iter().filter(|(_, result, _)| result["error"].is_null()) {
            self.with_record(call, |record| _ = record.first_succeeded.get_or_insert(sent));
        }
        let body = json!({
            "results": Vec::from_iter(ready.iter().map(|(_, result, _)| result)),
            "running": Vec::from_iter(running.iter().map(|(call, ..)| &call["id"])),
            "capacity": CAPACITY.saturating_sub(running.len()),
            "waitMs": running.iter().map(|(.., ready)| (*ready - now).as_millis() + 1).min().unwrap_or(200),
        });
        let Some((status, answer)) = self.try_to(Method::POST, path, &body).await else { return true };
        if status == StatusCode::NOT_FOUND {
            return false;
        }
        assert!(status.is_success(), "{path}: {status} {answer}");
        for (call, result, _) in &ready {
            let (attempt, outcome) = (call["attempt"].as_u64().unwrap(), (self.tick(), result["error"].is_null()));
            self.with_record(call, |record| _ = record.acknowledged.entry(attempt).or_insert(outcome));
        }
        *calls = running;
        calls.retain(|(call, ..)| !answer["cancel"].as_array().unwrap().contains(&call["id"]));
        for call in answer["calls"].as_array().unwrap() {
            let attempt = call["attempt"].as_u64().unwrap();
            // Another worker's result may have overtaken this answer, so only those before the request count.
            let is_finished = ready.iter().any(|(done, ..)| done["id"] == call["id"])
                || self.with_record(call, |record| record.acknowledged.get(&attempt).is_some_and(|(at, _)| *at < sent));
            if is_finished {
                self.tally.lock().violations.push(format!("a finished call was given out again: {call}"));
            }
            if calls.iter().all(|(known, ..)| known["id"] != call["id"]) {
                calls.push((call.clone(), self.start(call), Instant::now() + Duration::from_millis(rng.u64(..12))));
            }
        }
        true
    }

    /// Notes the start of a call, and gives its result. The first try of some calls fails.
    fn start(&self, call: &Value) -> Value {
        let (input, now) = (&call["input"], self.tick());
        let sum = input["trip"].as_u64().unwrap() + input["number"].as_u64().unwrap();
        let fails = call["attempt"] == 1 && call["tool"] != "charge" && sum.is_multiple_of(5);
        let output = json!({"trip": input["trip"], "owner": input["owner"], "number": input["number"], "receipt": now});
        self.starts.fetch_add(1, SeqCst);
        self.with_record(call, |record| {
            if record.starts.is_empty() {
                record.first_started = now;
            }
            record.starts.push(call.clone());
            record.outputs.extend((!fails).then(|| output.clone()));
        });
        match fails {
            true => json!({"id": call["id"], "error": {"message": "try again"}}),
            false => json!({"id": call["id"], "output": output}),
        }
    }
}

impl Trip {
    /// Lists the promises that were broken. If the trip was to be undone, all that had finished by `stopped` must be.
    fn audit(&self, stopped: Option<u64>) -> Vec<String> {
        let mut broken = Vec::new();
        let mut check = |holds: bool, promise: &str, place: &Place| {
            if !holds {
                broken.push(format!("{promise}, at {place:?}"));
            }
        };
        for (place, record) in self.calls.iter().chain(&self.undos) {
            let is_same = |field: &str| record.starts.iter().all(|start| start[field] == record.starts[0][field]);
            check(is_same("idempotencyKey") && is_same("input"), "a repeat has another key or input", place);
        }
        for (place, call) in &self.calls {
            let later = Vec::from_iter(self.calls.iter().filter(|(other, _)| place.precedes(other)));
            check(later.iter().all(|(_, later)| later.follows(call)), "a call was passed before its end", place);

            // Of the outputs of a call that was repeated, one counts: for the calls after it, and for its undo.
            let afters = later.iter().filter_map(|(_, later)| later.starts[0]["input"]["after"].as_array()).flatten();
            let undo = self.undos.get(place);
            let mut used = Vec::from_iter(afters.filter(|output| Place::of(output) == *place));
            used.extend(undo.map(|undo| &undo.starts[0]["input"]));
            let is_one = used.iter().all(|output| *output == used[0] && call.outputs.contains(output));
            check(is_one, "the output that was used is not one output of the call", place);

            if call.starts[0]["tool"] == "charge" {
                check(call.starts.len() == 1 && undo.is_none(), "an atMostOnce call was repeated or undone", place);
            } else if let Some(stopped) = stopped {
                let was_taken = call.acknowledged.values().any(|&(at, is_success)| is_success && at < stopped);
                check(undo.is_some() || (later.is_empty() && !was_taken), "finished work was not undone", place);
            }
        }
        for (place, undo) in &self.undos {
            check(stopped.is_some(), "the work of a trip that went well was undone", place);
            check(self.calls.get(place).is_some_and(|call| undo.follows(call)), "unfinished work was undone", place);
            check(undo.first_succeeded.is_some(), "the trip ended before an undo did", place);
            let mut later = self.undos.iter().filter(|(other, _)| place.precedes(other));
            check(later.all(|(_, later)| undo.follows(later)), "an undo did not wait for that of later work", place);
        }
        if stopped.is_none() && self.calls.len() < BOOKINGS {
            broken.push("a booking was left out".to_owned());
        }
        broken
    }
}

/// Kills and restarts a server on `store` so many times, and then lets the last trips end.
pub fn endure(store: &str, seed: u64, kills: usize) -> Tally {
    let (sandbox, world, mut rng) = (Sandbox::with_store(store), Arc::<World>::default(), Rng::with_seed(seed));
    sandbox.write("m.yaml", MANIFEST);
    let command = || sandbox.command(&["serve", "m.yaml", "--listen", "127.0.0.1:0", "--worker-timeout", "1s"]);
    let serve = || {
        let server = Server::start(&mut command());
        *world.url.lock() = Some(server.url.clone());
        server.process
    };
    let workers = Vec::from_iter((0..WORKERS).map(|_| RUNTIME.spawn(world.clone().work(rng.fork()))));
    let clients = Vec::from_iter((0..CLIENTS).map(|_| RUNTIME.spawn(world.clone().travel(rng.fork()))));
    let has_panicked =
        || clients.iter().any(|task| task.is_finished()) || workers.iter().any(|task| task.is_finished());

    while world.tally.lock().kills < kills && !has_panicked() {
        let process = if rng.u8(..6) == 0 {
            // The kill falls into start-up and recovery.
            let process = Process::spawn(&mut command());
            std::thread::sleep(Duration::from_micros(rng.u64(..60_000)));
            process
        } else {
            let process = serve();
            let goal = world.starts.load(SeqCst) + rng.u64(..24);
            wait_until("more calls", || world.starts.load(SeqCst) >= goal || has_panicked());
            std::thread::sleep(Duration::from_micros(rng.u64(..10_000)));
            process
        };
        *world.url.lock() = None;
        let killed = process.kill();
        assert!(killed.code.is_none() && !killed.stderr.contains("panicked"), "{killed:?}");
        world.tally.lock().kills += 1;
    }

    let _server = serve();
    world.is_calm.store(true, SeqCst);
    let ended = Vec::from_iter(clients.into_iter().flat_map(|client| RUNTIME.block_on(client).unwrap()));
    for worker in workers {
        worker.abort();
        assert!(RUNTIME.block_on(worker).unwrap_err().is_cancelled());
    }
    let (mut tally, trips, mut keys) = (std::mem::take(&mut *world.tally.lock()), world.trips.lock(), BTreeSet::new());
    for (number, stopped) in ended {
        // A trip may be cancelled before its first call.
        let empty = Trip::default();
        let trip = trips.get(&number).unwrap_or(&empty);
        tally.violations.extend(trip.audit(stopped).iter().map(|promise| format!("{promise}: {trip:?}")));
        tally.runs += 1;
        tally.undos += trip.undos.len();
        for Record { starts, .. } in trip.calls.values().chain(trip.undos.values()) {
            tally.calls += 1;
            tally.repeats +=
                starts.len() - BTreeSet::from_iter(starts.iter().map(|call| call["attempt"].as_u64())).len();
            keys.insert(starts[0]["idempotencyKey"].to_string());
        }
    }
    if keys.len() != tally.calls {
        tally.violations.push("two calls share a key".to_owned());
    }
    tally
}
