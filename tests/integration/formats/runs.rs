//! The runs in a frozen store: how they were left, and how they must end.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dormouse::model::{Reply, ScriptedModel};
use dormouse::store::{Commit, MemoryStore, Scan, Store, Write};
use dormouse::{Builder, Call, Coordinator, Delivery, Launch, Manifest, Status};
use serde_json::{Value, json};

use super::{added, folder_of};
use crate::support::{PATIENCE, wait_until};

/// The calls that were in flight or to be retried, with their idempotency keys.
const IN_FLIGHT: &str = "in-flight.json";

type Calls = Arc<Mutex<Vec<(String, String)>>>;

/// In the beginning, some calls never end, and one fails.
fn builder(calls: &Calls, is_beginning: bool) -> Builder {
    let calls = calls.clone();
    let task = move |input: String, call: Call| {
        calls.lock().unwrap().push((input.clone(), call.idempotency_key().to_owned()));
        async move {
            if is_beginning && input.starts_with("held") {
                std::future::pending::<()>().await;
            }
            if is_beginning && input == "fails once" { Err("not yet".into()) } else { Ok(input) }
        }
    };
    let builder = Coordinator::builder().task("work", task.clone()).task("narrow", task.clone()).task("rare", task);
    added::with_models(builder, is_beginning)
}

fn awkward() -> Value {
    json!({"": "a\0b \\u0000 é 🐭", "integers": [u64::MAX, i64::MIN], "float": 0.1, "nothing": null})
}

fn long_text() -> String {
    (0..1500).map(|number| format!("{number} ")).collect()
}

fn note(number: u32) -> String {
    format!("{number:>600}")
}

fn picture() -> Value {
    json!([{"role": "user", "content": [
        {"type": "image", "image": "iVBORw0KGgoA/w==", "mediaType": "image/png"},
        {"type": "file", "data": "JVBERi0xLjcA/w==", "mediaType": "application/pdf", "filename": "a.pdf"},
    ]}])
}

pub async fn begin(folder: &Path) -> MemoryStore {
    let (store, calls) = (MemoryStore::new(), Calls::default());
    let manifest = Manifest::parse(include_str!("../../formats/agents.yaml")).unwrap();
    let model = ScriptedModel::new([Reply::call("confirm", json!({"seen": true}))]);
    let builder = builder(&calls, true).store(store.clone()).manifest(manifest).model("eyes", model);
    let coordinator = builder.grace(Duration::ZERO).start().await.unwrap();
    let launch = async |id: &str, agent: &str, input: Value| {
        coordinator.launch(Launch::agent(agent).id(id).input(input)).await.unwrap().run
    };
    let noting = |value: Value| json!({"type": "NOTE", "value": value});

    added::begin_chat(&coordinator).await;
    launch("ended", "call", json!("ended")).await.output().await.unwrap();
    launch("waiting", "note", Value::Null).await.deliver(Delivery::new(noting(awkward())).key("first")).await.unwrap();
    let paused = launch("paused", "note", Value::Null).await;
    paused.pause().await.unwrap();
    paused.send(noting(json!("held"))).await.unwrap();
    let long = launch("long", "long", json!(long_text())).await;
    for number in 0..60 {
        long.send(noting(json!(note(number)))).await.unwrap();
    }
    launch("picture", "picture", picture()).await.settle(Duration::ZERO).await.unwrap();
    launch("call", "call", json!("held call")).await;
    launch("once", "once", Value::Null).await;
    let (family, barrier) =
        (launch("family", "family", Value::Null).await, launch("barrier", "barrier", Value::Null).await);
    let has = async |prefix| !store.scan(Scan::new(prefix, 1)).await.unwrap().is_empty();
    let statuses = async || family.view().await.unwrap().children.iter().map(|child| child.status).collect::<Vec<_>>();
    while statuses().await != [Status::Done, Status::Waiting, Status::Running]
        || family.view().await.unwrap().step < 1
        || barrier.view().await.unwrap().step < 1
        || !has("o/").await
    {
        tokio::task::yield_now().await;
    }
    wait_until("the held calls", || calls.lock().unwrap().len() == 7);
    let has_started = |input: &str| calls.lock().unwrap().iter().any(|(known, _)| known == input);
    added::begin(&coordinator, folder, |input| wait_until(input, || has_started(input))).await;
    launch("alarm", "alarm", Value::Null).await;
    for prefix in ["s/", "b/"].into_iter().chain(added::KEYS) {
        assert!(has(prefix).await, "no key starts with {prefix}");
    }
    // As a kill would leave it. A shutdown gives back what it can.
    let (entries, frozen) = (store.scan(Scan::new("", 1_000_000)).await.unwrap(), MemoryStore::new());
    let writes = entries.into_iter().map(|(key, value)| Write::Put(key, value)).collect();
    frozen.commit(vec![Commit::new("", writes)]).await.unwrap();
    coordinator.shutdown().await;

    let mut unfinished = BTreeMap::from_iter(calls.lock().unwrap().drain(..));
    assert!(added::NEW_CALLS.iter().all(|input| !unfinished.contains_key(*input)), "a wait has ended too soon");
    unfinished.retain(|input, _| input.starts_with("held") || input == "fails once");
    std::fs::write(folder.join(IN_FLIGHT), format!("{:#}\n", json!(unfinished))).unwrap();
    frozen
}

/// With no manifest, since each run keeps its own.
pub async fn finish(store: Arc<dyn Store>, version: &str) {
    let (calls, model) = (Calls::default(), ScriptedModel::new([Reply::text("a dormouse")]));
    let coordinator = builder(&calls, false).store(store).model("eyes", model.clone()).start().await.unwrap();
    let (folder, has_added) = (folder_of(version), version != "v1");
    if has_added {
        added::finish(&coordinator, &folder).await;
    }
    let run = async |id| coordinator.run(id).await.unwrap();

    let again = Delivery::new(json!({"type": "NOTE", "value": 2})).key("first");
    assert!(run("waiting").await.deliver(again).await.unwrap().duplicate);
    assert_eq!(run("paused").await.view().await.unwrap().status, Status::Paused);
    run("paused").await.resume(None).await.unwrap();
    for (id, output) in [
        ("ended", json!("ended")),
        ("waiting", json!([awkward()])),
        ("paused", json!(["held"])),
        ("long", json!({"text": long_text(), "last": note(59)})),
        ("picture", json!("a dormouse")),
        ("call", json!("held call")),
        ("once", json!("interrupted")),
        ("family", json!(["ends", "asks", "held child"])),
        ("barrier", json!(["slow", "quick", "join"])),
        ("alarm", json!("rang")),
    ] {
        let run = run(id).await;
        run.settle(Duration::ZERO).await.unwrap();
        for accept in
            run.view().await.unwrap().accepts.iter().filter(|accept| ["GO", "APPROVE"].contains(&&*accept.kind))
        {
            coordinator.run(&accept.run).await.unwrap().send(json!({"type": accept.kind})).await.unwrap();
        }
        assert_eq!(tokio::time::timeout(PATIENCE, run.output()).await.unwrap().unwrap(), output, "{id}");
        assert_eq!(run.history(None, 100).await.unwrap().len() as u64, run.view().await.unwrap().step + 1, "{id}");
    }

    let in_flight: BTreeMap<String, String> =
        serde_json::from_slice(&std::fs::read(folder.join(IN_FLIGHT)).unwrap()).unwrap();
    let mut repeated = calls.lock().unwrap().clone();
    repeated.sort();
    for input in added::NEW_CALLS.iter().filter(|_| has_added) {
        repeated.remove(repeated.iter().position(|(known, _)| known == input).expect(input));
    }
    assert_eq!(repeated, Vec::from_iter(in_flight), "only calls in flight start again, under their old keys");
    let requests = model.requests();
    assert_eq!((requests.len(), json!(requests[0].messages[0])), (1, picture()[0].clone()));
    assert_eq!(run("picture").await.view().await.unwrap().usage.model_calls, 2);
    coordinator.shutdown().await;
}
