//! Three nodes finish hundreds of runs while they are killed and frozen, and their database restarts and cuts them off.
//!
//! `CHAOS_SEED` picks another order of faults, and `CHAOS_RUNS` another number of runs.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::http::HeaderMap;
use axum::routing::post;
use axum::{Json, Router};
use dormouse::store::{self, Scan};
use fastrand::Rng;
use futures::StreamExt;
use parking_lot::Mutex;
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::{Database, Kind};
use super::proxy::Proxy;
use crate::support::server::{RUNTIME, Server, request};
use crate::support::{Sandbox, wait_until};

const AT_ONCE: usize = 80;
/// Only a failing test waits this long for one run.
const RUN_PATIENCE: Duration = Duration::from_secs(240);

const MANIFEST: &str = r#"
id: order
context: {parts: null, ticks: 0}
reducers: {ticks: sum}
initial: gathering
states:
  gathering:
    invoke:
      src: part
      forEach: "{{ [1, 2] }}"
      input: {order: "{{ input }}", part: "{{ item }}"}
      onDone: {target: resting, assign: {parts: "{{ event.output }}"}}
  resting: {after: {200ms: {target: paying, patch: {ticks: 1}}}}
  paying: {invoke: {src: pay, input: {order: "{{ input }}", part: 0}, onDone: end}}
  end: {type: final, output: {parts: "{{ context.parts }}", ticks: "{{ context.ticks }}", paid: "{{ event.output }}"}}
agents:
  part:
    initial: fetching
    states:
      fetching: {invoke: {src: fetch, input: "{{ input }}", onDone: end}}
      end: {type: final, output: "{{ event.output }}"}
tools:
  fetch: {http: {method: POST, url: "LEDGER", body: "{{ input }}"}}
  pay: {http: {method: POST, url: "LEDGER", body: "{{ input }}"}, approval: true}
"#;

/// Has PostgreSQL itself note any step that is written again.
const WATCH_THE_JOURNAL: &str = "
CREATE TABLE rewritten (key bytea);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO rewritten VALUES (OLD.key); RETURN NULL; END';
CREATE TRIGGER note AFTER UPDATE ON dormouse_entries FOR EACH ROW WHEN (OLD.key LIKE 'j/%') EXECUTE FUNCTION note()";

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    Freeze,
    RestartDatabase,
    CutConnections,
    LoseReply,
}

/// What the clients and the tools' server know.
#[derive(Default)]
struct World {
    urls: Mutex<[String; 3]>,
    /// The key of each call that arrived, by order and part.
    calls: Mutex<BTreeMap<(u64, u64), Vec<String>>>,
    approved: Mutex<BTreeSet<u64>>,
    /// Whoever holds this for writing keeps all calls in flight.
    answering: tokio::sync::RwLock<()>,
    paid_unapproved: AtomicUsize,
    finished: AtomicUsize,
    is_calm: AtomicBool,
}

impl World {
    /// Serves the tools, and gives their address.
    fn serve_ledger(self: &Arc<Self>) -> String {
        let world = self.clone();
        let record = move |headers: HeaderMap, Json(call): Json<Value>| async move {
            let [order, part] = ["order", "part"].map(|field| call[field].as_u64().unwrap());
            let key = headers["idempotency-key"].to_str().unwrap().to_owned();
            world.calls.lock().entry((order, part)).or_default().push(key);
            world.paid_unapproved.fetch_add((part == 0 && !world.approved.lock().contains(&order)).into(), SeqCst);
            drop(world.answering.read().await);
            Json(order * 10 + part)
        };
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        RUNTIME.spawn(async { axum::serve(listener, Router::new().route("/", post(record))).await });
        url
    }

    /// Does as a client would: asks any node, and asks again while the outcome is unknown.
    async fn ask(&self, rng: &mut Rng, deadline: Instant, path: &str, body: Option<Value>) -> Value {
        loop {
            assert!(Instant::now() < deadline, "gave up on {path}");
            let url = format!("{}{path}", self.urls.lock()[rng.usize(..3)]);
            let asking = match &body {
                Some(body) => request(Method::POST, &url).header("idempotency-key", "the-one").json(body),
                None => request(Method::GET, &url),
            };
            if let Ok(response) = asking.timeout(Duration::from_secs(3)).send().await
                && let (status, Ok(answer)) = (response.status(), response.json::<Value>().await)
                && ![429, 503].contains(&status.as_u16())
            {
                assert!(status.is_success(), "{path}: {status} {answer}");
                return answer;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Takes one order from its start to its end. Nothing that was acknowledged is sent again.
    async fn see_through(&self, order: u64, mut rng: Rng) {
        let (path, deadline) = (format!("/runs/order-{order}"), Instant::now() + RUN_PATIENCE);
        self.ask(&mut rng, deadline, "/runs", Some(json!({"id": format!("order-{order}"), "input": order}))).await;
        let mut awaited_part = 2;
        loop {
            tokio::time::sleep(Duration::from_millis(400)).await;
            // Looking at a run costs more than running it, so look only once its tools show progress.
            if !self.calls.lock().contains_key(&(order, awaited_part)) && Instant::now() < deadline {
                continue;
            }
            let run = self.ask(&mut rng, deadline, &path, None).await;
            if !["running", "waiting"].contains(&run["status"].as_str().unwrap()) {
                let expected = json!({"parts": [order * 10 + 1, order * 10 + 2], "ticks": 1, "paid": order * 10});
                assert_eq!(run["output"], expected, "{run}");
                self.finished.fetch_add(1, SeqCst);
                return;
            }
            if let Some(gate) = run["accepts"][0]["run"].as_str() {
                assert!(self.approved.lock().insert(order), "an acknowledged approval is asked for again: {run}");
                self.ask(&mut rng, deadline, &format!("/runs/{gate}/events"), Some(json!({"type": "APPROVE"}))).await;
                awaited_part = 0;
            }
        }
    }
}

struct Cluster {
    nodes: Vec<Server>,
    proxies: [Proxy; 3],
    database: Database,
    sandbox: Sandbox,
    world: Arc<World>,
    /// Each step that has been seen in the store, by its key.
    steps: BTreeMap<String, Vec<u8>>,
}

impl Cluster {
    /// Reads the stored steps, and checks that none has changed or gone since the last look.
    fn check_steps(&mut self) {
        let stored = BTreeMap::from_iter(RUNTIME.block_on(async {
            let store = store::open(&self.database.url("")).await.unwrap();
            let steps = store.scan(Scan::new("j/", 10_000_000)).await.unwrap();
            store.close().await;
            steps
        }));
        let changed = self.steps.iter().find(|(key, step)| stored.get(*key) != Some(step));
        assert_eq!(changed.map(|(key, _)| key), None, "a step was lost, or written again");
        self.steps = stored;
    }

    /// Counts the steps of each tree, as of the last look.
    fn tree_lengths(&self) -> Vec<usize> {
        let uids = Vec::from_iter(self.steps.keys().map(|key| &key[2..34]));
        uids.chunk_by(|one, next| one == next).map(<[_]>::len).collect()
    }

    fn start_node(&mut self, index: usize) {
        let store = self.database.url_at(self.proxies[index].port, "lease=2s");
        let node = self.sandbox.serve(&["m.yaml", "--store", &store]);
        self.world.urls.lock()[index] = node.url.clone();
        self.nodes.insert(index, node);
    }

    fn await_living(&self, count: &str) {
        let living = || match self.database.kind {
            Kind::Postgres => self.database.sql("SELECT count(*) FROM dormouse_nodes WHERE alive"),
            Kind::Redis => self.database.redis(&["ZCARD", "dormouse:living"]),
        };
        wait_until(&format!("{count} living nodes"), || living() == count);
    }

    /// Signals a node at a moment when it has calls in flight.
    fn interrupt(&self, victim: usize, signal: Signal) {
        let node = &self.nodes[victim];
        // Calls are let go between looks, or the other nodes might come to hold all the work.
        wait_until("calls in flight", || {
            let _held = self.world.answering.blocking_write();
            std::thread::sleep(Duration::from_millis(200));
            let is_calling = !node.get("/metrics").text.contains("\ndormouse_calls_in_flight 0\n");
            if is_calling {
                node.process.signal(signal);
            }
            is_calling
        });
    }

    fn inflict(&mut self, fault: Fault, victim: usize) {
        match fault {
            Fault::Kill | Fault::Stop => {
                self.interrupt(victim, if matches!(fault, Fault::Kill) { Signal::KILL } else { Signal::TERM });
                let log = self.nodes.remove(victim).process.wait().stderr;
                assert!(!log.contains("panicked"), "{log}");
                self.start_node(victim);
            }
            Fault::Freeze => {
                self.await_living("3");
                self.interrupt(victim, Signal::STOP);
                self.await_living("2");
                self.nodes[victim].process.signal(Signal::CONT);
            }
            Fault::RestartDatabase => {
                self.database.crash();
                self.database.resume();
            }
            Fault::CutConnections => self.proxies.iter().for_each(Proxy::cut_connections),
            Fault::LoseReply => {
                let faults = &self.proxies[victim].faults;
                let before = faults.lost_replies.load(SeqCst);
                // Only a commit holds a step's record.
                wait_until("a commit to lose its reply", || {
                    *faults.lose_reply_to.lock() = Some("changes");
                    faults.lost_replies.load(SeqCst) > before
                });
            }
        }
    }
}

on_both_servers!(every_accepted_run_ends_rightly_with_each_step_once_and_one_key_for_each_call);

fn every_accepted_run_ends_rightly_with_each_step_once_and_one_key_for_each_call(database: Database) {
    let least_runs: usize = std::env::var("CHAOS_RUNS").map_or(400, |runs| runs.parse().unwrap());
    let seed = std::env::var("CHAOS_SEED").map_or(7, |seed| seed.parse().unwrap());
    let (mut rng, world, sandbox) = (Rng::with_seed(seed), Arc::<World>::default(), Sandbox::new());
    sandbox.write("m.yaml", MANIFEST.replace("LEDGER", &world.serve_ledger()));
    let is_postgres = database.kind == Kind::Postgres;
    let proxies = [(); 3].map(|()| RUNTIME.block_on(Proxy::to(&database)));
    let mut cluster =
        Cluster { nodes: Vec::new(), proxies, database, sandbox, world: world.clone(), steps: BTreeMap::new() };
    (0..3).for_each(|index| cluster.start_node(index));
    if is_postgres {
        cluster.database.sql(WATCH_THE_JOURNAL);
    }

    // One run in peace shows how many steps a tree takes.
    RUNTIME.block_on(world.see_through(0, rng.fork()));
    cluster.check_steps();
    let steps = cluster.tree_lengths()[0];

    let (clients, mut seeds) = (world.clone(), rng.fork());
    let clients = RUNTIME.spawn(async move {
        let orders = (1..).take_while(|order| *order <= least_runs as u64 || !clients.is_calm.load(SeqCst));
        let runs = futures::stream::iter(orders).map(|order| clients.see_through(order, seeds.fork()));
        runs.buffer_unordered(AT_ONCE).for_each(ready).await;
    });
    use Fault::*;
    let mut faults = [[Kill, Stop, Freeze, RestartDatabase, CutConnections, LoseReply]; 2].concat();
    faults.extend([Kill, CutConnections]);
    rng.shuffle(&mut faults);
    for fault in faults {
        let goal = world.finished.load(SeqCst) + least_runs / 20;
        wait_until("more runs to finish", || world.finished.load(SeqCst) >= goal || clients.is_finished());
        if clients.is_finished() {
            break;
        }
        let victim = rng.usize(..3);
        eprintln!("seed {seed}, after {} runs: {fault:?}, node {victim}", world.finished.load(SeqCst));
        cluster.check_steps();
        cluster.inflict(fault, victim);
    }
    world.is_calm.store(true, SeqCst);
    RUNTIME.block_on(clients).unwrap();

    let (runs, calls) = (world.finished.load(SeqCst), world.calls.lock());
    assert!(runs > least_runs);
    cluster.check_steps();
    assert_eq!(cluster.tree_lengths(), vec![steps; runs]);
    if is_postgres {
        assert_eq!(cluster.database.sql("SELECT count(*) FROM rewritten"), "0");
    }
    assert_eq!(world.paid_unapproved.load(SeqCst), 0);
    assert_eq!(calls.iter().find(|(_, keys)| keys.iter().any(|key| *key != keys[0])), None);
    assert_eq!(BTreeSet::from_iter(calls.values().flatten()).len(), runs * 3, "each call has a key of its own");
    let repeats = calls.values().map(|keys| keys.len() - 1).sum::<usize>();
    assert!(repeats > 0, "no fault met a call in flight");
    assert!(cluster.nodes.iter().all(|node| !node.process.stderr().contains("panicked")));
    eprintln!("{runs} runs of {steps} steps; {repeats} calls were repeated under their key");
}
