//! The protocol of workers, spoken by hand.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use dormouse::server::Api;
use dormouse::store::MemoryStore;
use dormouse::typed::Tool;
use dormouse::{Coordinator, Manifest};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::server::{RUNTIME, Reply, Server, request, send};
use crate::support::{Sandbox, is_alive, pluck, wait_for, wait_until};

const MANIFEST: &str = r#"
entry: twice
tools:
  double:
    worker: true
    input: {type: object, required: [n], properties: {n: {type: integer}}}
    output: {type: integer}
  pay: {worker: true, atMostOnce: true}
  slow: {worker: true, timeout: 200ms}
  flaky: {worker: true, retry: {attempts: 2, backoff: 1ms}}
  local: {command: [sleep, "600"]}
agents:
  twice:
    context: {n: "{{ input }}"}
    start: first
    nodes:
      first: {invoke: {src: double, input: "{{ context }}"}, patch: {n: "{{ output }}"}, on: {ok: second}}
      second: {invoke: {src: double, input: "{{ context }}"}, patch: {n: "{{ output }}"}, on: {ok: end}}
      end: {type: final, output: "{{ context.n }}"}
  paying: {initial: a, states: {a: {invoke: {src: pay, onDone: b}}, b: {type: final, output: "{{ event.output }}"}}}
  waiting: {initial: a, states: {a: {invoke: {src: slow, onDone: b}}, b: {type: final}}}
  trying: {initial: a, states: {a: {invoke: {src: flaky, onDone: b}}, b: {type: final}}}
  sleeping: {initial: a, states: {a: {invoke: {src: local, onDone: b}}, b: {type: final}}}
"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("m.yaml", MANIFEST);
    sandbox
}

fn start(server: &Server, agent: &str, id: &str) {
    server.post("/runs", &json!({"id": id, "agent": agent, "input": 1, "labels": {"customer": "c-9"}})).is(202);
}

struct Worker {
    url: String,
    id: String,
}

impl Worker {
    fn join(url: &str) -> Self {
        Self::register(url, json!({"name": "test", "tools": {"double": {}, "pay": {}, "slow": {}, "flaky": {}}})).0
    }

    fn register(url: &str, body: Value) -> (Self, Value) {
        let answer = send(request(Method::POST, &format!("{url}/workers")).json(&body)).is(201);
        (Self { url: url.to_owned(), id: answer["id"].as_str().unwrap().to_owned() }, answer)
    }

    fn at(&self, server: &Server) -> Self {
        Self { url: server.url.clone(), id: self.id.clone() }
    }

    fn send(&self, body: String) -> Reply {
        send(request(Method::POST, &format!("{}/workers/{}/poll", self.url, self.id)).body(body))
    }

    #[track_caller]
    fn poll(&self, body: Value) -> Value {
        self.send(body.to_string()).is(200)
    }

    fn take(&self) -> Value {
        wait_for("a call", || self.poll(json!({"capacity": 1, "waitMs": 1000}))["calls"].get(0).cloned())
    }

    fn finish(&self, call: &Value, output: impl Into<Value>) {
        self.poll(json!({"results": [{"id": call["id"], "output": output.into()}]}));
    }

    fn await_cancel(&self, call: &Value) {
        let cancelled = || self.poll(json!({"running": [call["id"]], "waitMs": 1000}))["cancel"] != json!([]);
        wait_until("the cancel", cancelled);
    }

    fn leave(&self) {
        assert_eq!(send(request(Method::DELETE, &format!("{}/workers/{}", self.url, self.id))).status, 204);
    }
}

#[test]
fn a_worker_does_the_nodes_of_many_runs_in_batches() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    for number in 0..20 {
        start(&server, "twice", &format!("r{number}"));
    }
    let (mut results, mut done) = (Vec::new(), Vec::new());
    while done.len() < 40 {
        let answer = worker.poll(json!({"results": results, "capacity": 8, "waitMs": 1000}));
        let calls = answer["calls"].as_array().unwrap();
        assert!(calls.len() <= 8);
        let double = |call: &Value| json!({"id": call["id"], "output": call["input"]["n"].as_i64().unwrap() * 2});
        results = calls.iter().map(double).collect();
        done.extend(calls.clone());
    }
    worker.poll(json!({"results": results}));
    // No wait: the answer to a result says that it is durable.
    for number in 0..20 {
        assert_eq!(server.get(&format!("/runs/r{number}")).is(200)["output"], 4);
    }
    let call = done.iter().find(|call| call["run"] == "r0").unwrap();
    let told = ["tool", "root", "agent", "attempt", "labels", "timeoutMs"].map(|field| call[field].clone());
    assert_eq!(json!(told), json!(["double", "r0", "twice", 1, {"customer": "c-9"}, 300_000]));

    let listed = &server.get("/workers").is(200)["items"][0];
    assert_eq!(
        (&listed["name"], &listed["group"], &listed["alive"]),
        (&json!("test"), &json!("default"), &json!(true))
    );
    worker.leave();
    assert_eq!(server.get("/workers").is(200)["items"], json!([]));
    worker.send("{}".to_owned()).refuses(404, "not-found");
}

#[test]
fn the_call_of_a_silent_worker_goes_to_another_unless_it_is_at_most_once() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml", "--worker-timeout", "500ms"]);
    let (silent, other) = (Worker::join(&server.url), Worker::join(&server.url));
    start(&server, "twice", "r");
    let call = silent.take();
    assert_eq!(other.take(), call);
    other.finish(&call, 2);
    silent.finish(&call, 99);
    assert_eq!(server.get("/runs/r").is(200)["context"]["n"], 2);
    server.post("/runs/r/cancel", &json!({})).is(200);

    start(&server, "paying", "p");
    let payment = silent.take();
    assert_eq!(server.await_status("/runs/p", "failed")["error"]["code"], "interrupted");
    silent.finish(&payment, "late");
    assert_eq!(server.get("/runs/p").is(200)["status"], "failed");
    assert_eq!(other.poll(json!({"capacity": 1}))["calls"], json!([]));
}

#[test]
fn a_call_that_silences_five_workers_fails() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml", "--worker-timeout", "100ms"]);
    start(&server, "twice", "r");
    for _ in 0..5 {
        Worker::join(&server.url).take();
    }
    let error = &server.await_status("/runs/r", "failed")["error"];
    assert_eq!(error["code"], "interrupted");
    assert!(error["message"].as_str().unwrap().starts_with("5 workers"), "{error}");
}

#[test]
fn a_worker_that_leaves_gives_its_calls_back_at_once() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml", "--worker-timeout", "1h"]);
    let leaving = Worker::join(&server.url);
    start(&server, "twice", "r");
    let call = leaving.take();
    leaving.leave();
    assert_eq!(Worker::join(&server.url).take(), call);
}

#[test]
fn cancels_and_timeouts_reach_the_worker() {
    let sandbox = sandbox();
    // With so rare a heartbeat, only being told can get the news there.
    let server = sandbox.serve(&["m.yaml", "--worker-timeout", "1h"]);
    let worker = Worker::join(&server.url);
    start(&server, "twice", "r");
    let call = worker.take();
    server.post("/runs/r/cancel", &json!({})).is(200);
    worker.await_cancel(&call);

    start(&server, "waiting", "w");
    worker.await_cancel(&worker.take());
    assert_eq!(server.await_status("/runs/w", "failed")["error"]["code"], "timeout");
}

#[test]
fn a_result_is_taken_after_a_kill_and_its_call_is_not_offered_again() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    start(&server, "twice", "r");
    let call = worker.take();
    start(&server, "paying", "p");
    let payment = worker.take();
    server.process.kill();

    let server = sandbox.serve(&["m.yaml", "--worker-timeout", "1h"]);
    let worker = worker.at(&server);
    let results = json!([{"id": call["id"], "output": 2}]);
    let answer = worker.poll(json!({"results": results, "running": [payment["id"]], "capacity": 8}));
    let next = answer["calls"].get(0).cloned().unwrap_or_else(|| worker.take());
    assert_eq!(next["input"], json!({"n": 2}));
    worker.finish(&payment, "paid");
    assert_eq!(server.get("/runs/p").is(200)["output"], "paid");
    assert_eq!(worker.poll(json!({"capacity": 8}))["calls"], json!([]));
}

#[test]
fn a_result_that_comes_during_a_pause_is_kept() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    start(&server, "paying", "p");
    let call = worker.take();
    server.post("/runs/p/pause", &json!({})).is(200);
    worker.finish(&call, "paid");
    server.process.kill();
    let server = sandbox.serve(&["m.yaml"]);
    assert_eq!(server.post("/runs/p/resume?wait=60s", &json!({})).is(200)["output"], "paid");
}

#[test]
fn a_parked_call_is_not_made_again_if_its_result_came_during_a_pause() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let first = Worker::join(&server.url);
    start(&server, "twice", "r");
    let call = first.take();
    first.leave();
    wait_until("the call to park", || server.get("/runs/r").is(200)["waitsFor"].is_array());
    server.post("/runs/r/pause", &json!({})).is(200);
    // Asking takes the call out of its queue, to start when the run goes on.
    let second = Worker::join(&server.url);
    assert_eq!(second.poll(json!({"capacity": 1, "waitMs": 1000}))["calls"], json!([]));
    second.finish(&call, 2);
    server.post("/runs/r/resume", &json!({})).is(200);
    assert_eq!(second.take()["input"], json!({"n": 2}));
}

#[test]
fn an_error_is_retried_under_one_key_and_shows_its_traceback() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    let fail = |call: &Value, error: Value| worker.poll(json!({"results": [{"id": call["id"], "error": error}]}));
    start(&server, "trying", "t");
    let first = worker.take();
    fail(&first, json!({"message": "down"}));
    let second = worker.take();
    assert_eq!((&second["idempotencyKey"], &second["attempt"]), (&first["idempotencyKey"], &json!(2)));
    worker.finish(&first, "of the first try");
    fail(&second, json!({"message": "KeyError", "traceback": "File \"shop.py\", line 7", "details": {"order": 4}}));
    let error =
        json!({"code": "tool-failed", "message": "KeyError", "order": 4, "traceback": "File \"shop.py\", line 7"});
    assert_eq!(server.get("/runs/t").is(200)["error"], error);

    start(&server, "trying", "permanent");
    fail(&worker.take(), json!({"message": "no", "code": "declined", "permanent": true}));
    assert_eq!(server.get("/runs/permanent").is(200)["error"]["code"], "declined");
}

#[test]
fn a_bad_output_fails_only_its_own_call() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    let results = [("paying", "huge", "18446744073709551616"), ("twice", "text", "\"two\""), ("paying", "fine", "1")]
        .map(|(agent, id, output)| {
            start(&server, agent, id);
            format!(r#"{{"id": {}, "output": {output}}}"#, worker.take()["id"])
        });
    worker.send(format!(r#"{{"results": [{}]}}"#, results.join(","))).is(200);
    for id in ["huge", "text"] {
        assert_eq!(server.get(&format!("/runs/{id}")).is(200)["error"]["code"], "invalid-output");
    }
    assert_eq!(server.get("/runs/fine").is(200)["output"], 1);
    let why = worker.send(json!({"running": ["x"]}).to_string()).refuses(400, "invalid-input");
    assert_eq!(why, "`x` is not the id of a call");
}

#[test]
fn a_worker_cannot_answer_for_another_kind_of_tool() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    let worker = Worker::join(&server.url);
    let [sleeping, paying] =
        ["sleeping", "paying"].map(|agent| server.post("/runs", &json!({"agent": agent})).is(202)["id"].clone());
    let [sleeping, paying] = [&sleeping, &paying].map(|id| id.as_str().unwrap());
    let id = worker.take()["id"].as_str().unwrap().replace(paying, sleeping);
    assert!(id.contains(sleeping));
    worker.finish(&json!({"id": id}), "made up");
    assert_eq!(server.get(&format!("/runs/{sleeping}")).is(200)["status"], "running");
}

#[test]
fn a_run_gives_its_calls_only_to_workers_that_fit_its_version() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    start(&server, "twice", "old");
    server.process.kill();
    sandbox.write("m.yaml", MANIFEST.replace("properties: {n: {type: integer}}", "properties: {n: {type: string}}"));
    let server = sandbox.serve(&["m.yaml"]);
    let taking = |input: Value, group: &str| {
        Worker::register(&server.url, json!({"group": group, "tools": {"double": {"input": input}}}))
    };
    let (new, answer) = taking(json!({"required": ["n"], "properties": {"n": {"type": "string"}}}), "default");
    assert_eq!(answer["unfit"], json!([]));
    let (renamed, answer) = taking(json!({"properties": {"count": {"type": "integer"}}}), "default");
    assert_eq!(
        pluck(&answer["unfit"], "reason"),
        json!(["the manifest has `input.n`, which the worker does not know"])
    );
    let (stranger, answer) = taking(json!({}), "other");
    assert_eq!(pluck(&answer["unfit"], "reason"), json!(["it is done by the group `default`, not `other`"]));
    for unfit in [new, renamed, stranger] {
        assert_eq!(unfit.poll(json!({"capacity": 1, "waitMs": 200}))["calls"], json!([]));
    }
    let (old, _) = taking(json!({"properties": {"n": {"type": "number"}, "unit": {"type": "string"}}}), "default");
    assert_eq!(old.take()["run"], "old");
}

#[test]
fn a_call_waits_parked_for_a_worker_of_any_process_and_its_run_says_so() {
    let sandbox = sandbox();
    let owner = sandbox.serve(&["m.yaml"]);
    start(&owner, "twice", "r");
    let run =
        wait_for("the call to park", || Some(owner.get("/runs/r").is(200)).filter(|run| run["waitsFor"].is_array()));
    assert_eq!(run["status"], "running");
    assert_eq!(run["waitsFor"][0]["reason"], "a worker of the group `default` that fits the tool `double`");

    sandbox.write("other.yaml", "initial: a\nstates: {a: {type: final}}");
    let other = sandbox.serve(&["other.yaml"]);
    let worker = Worker::join(&other.url);
    worker.finish(&worker.take(), 2);
    let second = worker.take();
    assert_eq!(second["input"], json!({"n": 2}));
    owner.post("/runs/r/cancel", &json!({})).is(200);
    worker.await_cancel(&second);
}

#[test]
fn a_parked_call_follows_its_run_through_a_pause_and_an_upgrade() {
    let sandbox = sandbox();
    let server = sandbox.serve(&["m.yaml"]);
    start(&server, "twice", "r");
    wait_until("the call to park", || server.get("/runs/r").is(200)["waitsFor"].is_array());
    server.post("/runs/r/pause", &json!({})).is(200);
    server.process.kill();
    sandbox.write("m.yaml", MANIFEST.replacen("worker: true", "worker: new", 1));
    let server = sandbox.serve(&["m.yaml"]);
    let (worker, _) = Worker::register(&server.url, json!({"group": "new", "tools": {"double": {}}}));
    server.post("/runs/r/upgrade", &json!({})).is(200);
    assert_eq!(worker.poll(json!({"capacity": 1, "waitMs": 200}))["calls"], json!([]));
    server.post("/runs/r/resume", &json!({})).is(200);
    assert_eq!(worker.take()["run"], "r");
}

#[test]
fn a_script_replies_in_place_of_a_worker() {
    let sandbox = sandbox();
    sandbox.write("s.yaml", "input: 3\nreplies: {double: [{output: \"{{ input.n * 2 }}\"}]}\nexpect: {output: 12}");
    sandbox.run(&["simulate", "m.yaml", "--script", "s.yaml"]).exits(0);
    assert_eq!(sandbox.json(&["run", "m.yaml", "--script", "s.yaml"])["output"], 12);
}

#[test]
fn a_tool_that_is_declared_in_rust_is_done_by_a_worker() {
    let manifest =
        "actors: {double: {}}\nstart: a\nnodes: {a: {invoke: {src: double, input: 2}, on: {ok: b}}, b: {type: final}}";
    let builder = Coordinator::builder().store(MemoryStore::new()).manifest(Manifest::parse(manifest).unwrap());
    let coordinator = RUNTIME.block_on(builder.tool(Tool::<i64, i64>::worker("double", "default")).start()).unwrap();
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(Api::new(coordinator.clone()).serve(listener, std::future::pending()));

    let worker = Worker::join(&url);
    send(request(Method::POST, &format!("{url}/runs")).json(&json!({"id": "r"}))).is(202);
    let call = worker.take();
    assert_eq!(call["input"], 2);
    worker.finish(&call, 4);
    assert_eq!(send(request(Method::GET, &format!("{url}/runs/r"))).is(200)["status"], "done");
    assert_eq!(RUNTIME.block_on(coordinator.workers()).unwrap()[0].name, "test");
}

fn first_line(from: impl std::io::Read) -> String {
    BufReader::new(from).lines().next().unwrap().unwrap()
}

#[test]
fn a_private_server_needs_its_token_and_stops_when_its_stdin_closes() {
    let sandbox = sandbox();
    let mut command = sandbox.command(&["serve", "m.yaml", "--private"]);
    command.env("PORT", "1").env("DORMOUSE_TOKEN", "known").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = command.spawn().unwrap();
    let place: Value = serde_json::from_str(&first_line(server.stdout.take().unwrap())).unwrap();
    let list = |token: &str| {
        send(request(Method::GET, &format!("{}/runs", place["url"].as_str().unwrap())).bearer_auth(token))
    };
    list("known").refuses(401, "unauthorized");
    list(place["token"].as_str().unwrap()).is(200);
    drop(server.stdin.take());
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_private_server_stops_when_its_parent_is_killed_although_its_stdin_is_open() {
    let sandbox = sandbox();
    let mut command = sandbox.program("sh");
    command.args(["-c", "exec 3<&0; dormouse serve m.yaml --private <&3 & echo $! >pid; wait"]);
    let mut parent = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let _open = parent.stdin.take();
    first_line(parent.stdout.take().unwrap());
    let pid = wait_for("its pid", || sandbox.lines("pid").pop());
    assert!(is_alive(&pid));
    parent.kill().unwrap();
    parent.wait().unwrap();
    wait_until("the server to stop", || !is_alive(&pid));
}
