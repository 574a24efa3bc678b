//! The runs that hold what format 2 added: how they were left, and how they must end.

use std::path::Path;
use std::time::{Duration, Instant};

use dormouse::model::{Reply, ScriptedModel};
use dormouse::server::Api;
use dormouse::{
    AuditFilter, Builder, Caller, Coordinator, Filter, InboxFilter, Launch, Priority, Run, RunView, Status,
};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::support::PATIENCE;
use crate::support::server::request;

/// The call that a worker had, as it was given to it.
const WORKERS_CALL: &str = "workers-call.json";
const MESSAGES: usize = 50;
const DUE: &str = "2026-03-01T00:00:00Z";

/// The inputs of the calls that had not started when the store was frozen.
pub const NEW_CALLS: [&str; 5] = ["next rate", "next slot", "undo of first", "undo of one", "undo of two"];

/// The start of a key of each kind that format 2 added and these runs need.
pub const KEYS: [&str; 14] = [
    "x/any/",
    "x/asking/",
    "x/idle/",
    "y/",
    "q/",
    "g/q/",
    "g/l/",
    "n/",
    "workers/",
    "p/worker-",
    "memory/e/",
    "memory/l/",
    "schedule/",
    "z/",
];

/// Gives the chat its models, which go on from the start or from where the store was frozen.
pub fn with_models(builder: Builder, is_beginning: bool) -> Builder {
    let voice = match is_beginning {
        true => {
            ScriptedModel::new((0..MESSAGES).map(|_| Reply::text("Go on."))).then(Reply::call("confirm", json!({})))
        }
        false => ScriptedModel::new([Reply::text("Confirmed.")]),
    };
    builder.model("voice", voice).model("brief", ScriptedModel::new((0..MESSAGES).map(|_| Reply::text("In short."))))
}

async fn await_view(run: &Run, holds: impl Fn(&RunView) -> bool) -> RunView {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let view = run.view().await.unwrap();
        if holds(&view) {
            return view;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {view:#?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A worker, and the server that it polls.
struct Worker {
    poll_url: String,
    _server: AbortOnDropHandle<()>,
}

impl Worker {
    async fn register(coordinator: &Coordinator, group: &str, tool: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/workers", listener.local_addr().unwrap());
        let server = tokio::spawn(Api::new(coordinator.clone()).serve(listener, std::future::pending()));
        let registered = post(&url, json!({"name": "frozen", "group": group, "tools": {tool: {}}})).await;
        let poll_url = format!("{url}/{}/poll", registered["id"].as_str().unwrap());
        Self { poll_url, _server: AbortOnDropHandle::new(server) }
    }

    async fn take_call(&self) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(call) = post(&self.poll_url, json!({"capacity": 1, "waitMs": 1000})).await["calls"].get(0) {
                return call.clone();
            }
            assert!(Instant::now() < deadline, "the worker gets no call");
        }
    }

    async fn report(&self, call: &Value) {
        post(&self.poll_url, json!({"results": [{"id": call["id"], "output": call["input"]}]})).await;
    }
}

async fn post(url: &str, body: Value) -> Value {
    let answer = request(Method::POST, url).json(&body).send().await.unwrap();
    answer.error_for_status().unwrap().json().await.unwrap()
}

/// Leaves a trimmed chat that waits for an approval. It must be the first run, since all runs are trimmed.
pub async fn begin_chat(coordinator: &Coordinator) {
    let launch = Launch::agent("chat").id("chat").label("customer", "ada");
    let chat = coordinator.launch(launch).await.unwrap().run;
    for number in 0..=MESSAGES {
        chat.send(json!({"type": "MESSAGE", "content": format!("{number:>300}")})).await.unwrap();
        chat.settle(Duration::ZERO).await.unwrap();
    }
    assert_eq!(coordinator.trim(Duration::ZERO).await.unwrap(), 1);
}

/// `await_start` waits for the call that has this input.
pub async fn begin(coordinator: &Coordinator, folder: &Path, await_start: impl Fn(&str)) {
    let launch = async |id: &str, agent: &str, input: Value| {
        coordinator.launch(Launch::agent(agent).id(id).input(input)).await.unwrap().run
    };
    let is_waiting = |view: &RunView| view.status == Status::Waiting;
    let is_queued = |view: &RunView| !view.waits_for.is_empty();

    let for_ann = coordinator.as_caller(Caller::new("ann").role("clerk"));
    let remembering = Launch::agent("remembering").id("remembering").label("customer", "ada").priority(Priority::High);
    await_view(&for_ann.launch(remembering).await.unwrap().run, is_waiting).await;
    coordinator.trigger_schedule("daily", Some(DUE)).await.unwrap();
    coordinator.pause_schedule("daily").await.unwrap();
    await_view(&launch("has the slot", "single", json!(1)).await, is_waiting).await;
    await_view(&launch("needs the slot", "single", json!(2)).await, is_queued).await;
    await_view(&launch("booked", "trip", json!(["undo of one", "undo of two"])).await, is_waiting).await;
    let unwinding = launch("unwinding", "trip", json!(["undo of first", "held undo"])).await;
    await_view(&unwinding, is_waiting).await;
    let cancel = async { drop(unwinding.cancel().await) };
    tokio::select! {
        () = cancel => {}
        _ = await_view(&unwinding, |view| view.unwinding) => {}
    }
    await_start("held undo");
    launch("held slot", "slotted", json!("held slot")).await;
    await_start("held slot");
    await_view(&launch("next slot", "slotted", json!("next slot")).await, is_queued).await;
    await_view(&launch("parked", "parked", Value::Null).await, is_queued).await;

    // These wait for ten seconds at most, so they come last.
    await_view(&launch("retrying", "retrying", Value::Null).await, |view| view.step > 0).await;
    launch("first rate", "rated", json!("first rate")).await.output().await.unwrap();
    await_view(&launch("next rate", "rated", json!("next rate")).await, is_queued).await;
    let worker = Worker::register(coordinator, "near", "near").await;
    launch("taken", "taken", Value::Null).await;
    std::fs::write(folder.join(WORKERS_CALL), format!("{:#}\n", worker.take_call().await)).unwrap();
}

pub async fn finish(coordinator: &Coordinator, folder: &Path) {
    let run = async |id: &str| coordinator.run(id).await.unwrap();
    check_lists(coordinator).await;
    assert!(run("chat").await.history(None, 1).await.unwrap()[0].step > 0, "the chat's first steps are trimmed");

    // The worker has outlived the server, and reports the call that it had.
    let call: Value = serde_json::from_slice(&std::fs::read(folder.join(WORKERS_CALL)).unwrap()).unwrap();
    Worker::register(coordinator, "near", "near").await.report(&call).await;
    let worker = Worker::register(coordinator, "far", "far").await;
    worker.report(&worker.take_call().await).await;

    assert_eq!(run("needs the slot").await.view().await.unwrap().state, [""; 0]);
    for (id, output) in [
        ("chat", json!(["summary", "Confirmed."])),
        ("remembering", json!({"key": "drink", "value": "tea", "version": 1})),
        (&*format!("daily@{DUE}"), json!([])),
        ("has the slot", json!(1)),
        ("needs the slot", json!(2)),
        ("retrying", json!("fails once")),
        ("held slot", json!("held slot")),
        ("next slot", json!("next slot")),
        ("next rate", json!("next rate")),
        ("taken", json!("taken")),
        ("parked", json!("parked")),
    ] {
        let run = run(id).await;
        loop {
            let view = await_view(&run, |view| view.status == Status::Waiting || view.status.is_ended()).await;
            let Some(accept) = view.accepts.iter().find(|accept| ["GO", "APPROVE"].contains(&&*accept.kind)) else {
                assert_eq!((view.status, &view.output), (Status::Done, &output), "{view:#?}");
                break;
            };
            coordinator.run(&accept.run).await.unwrap().send(json!({"type": accept.kind})).await.unwrap();
            run.settle(Duration::ZERO).await.unwrap();
        }
    }
    run("booked").await.cancel().await.unwrap();
    for id in ["booked", "unwinding"] {
        let view = await_view(&run(id).await, |view| view.status.is_ended()).await;
        assert!(view.status == Status::Cancelled && view.undone, "{view:#?}");
    }
}

/// Checks what is read from the index, the audit log and the schedule's state.
async fn check_lists(coordinator: &Coordinator) {
    let ids =
        async |filter| Vec::from_iter(coordinator.list(filter).await.unwrap().items.into_iter().map(|run| run.id));
    assert_eq!(ids(Filter::default().label("customer", "ada")).await, ["remembering", "chat"]);
    assert_eq!(ids(Filter::default().status(Status::Paused)).await, ["paused"]);
    assert_eq!(ids(Filter::default().agent("trip").status(Status::Waiting)).await, ["booked"]);
    let inbox = coordinator.inbox(InboxFilter::default().oldest_first()).await.unwrap();
    assert_eq!(Vec::from_iter(inbox.items.iter().map(|item| &item.root)), ["chat", "picture"]);

    let audit = coordinator.audit(AuditFilter::default().caller("ann")).await.unwrap().items;
    let entries =
        Vec::from_iter(audit.iter().map(|entry| (&*entry.action, entry.role.as_deref(), entry.run.as_deref())));
    assert_eq!(entries, [("start", Some("clerk"), Some("remembering"))]);
    let schedule = coordinator.schedule("daily").await.unwrap();
    assert_eq!((schedule.paused, &*schedule.last[0].due, &*schedule.last[0].result), (true, DUE, "triggered"));
    assert_eq!(coordinator.run("remembering").await.unwrap().view().await.unwrap().priority, Priority::High);
}
