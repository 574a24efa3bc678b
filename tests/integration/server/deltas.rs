//! The text of replies on event streams, and the list of built-in events.

use serde_json::{Value, json};

use super::writer::Writer;
use crate::support::server::{Server, Stream};
use crate::support::{Sandbox, project_path, shipped_agents};

fn writing(writer: &Writer, tools: &[&str]) -> Sandbox {
    let manifest = json!({
        "models": {"writer": writer.model()},
        "tools": {"look": {"command": ["echo", "1"]}},
        "requests": {"write": {"model": "writer", "prompt": "Greet.", "mode": "stream", "tools": tools}},
        "initial": "writing",
        "states": {"writing": {"invoke": {"src": "write", "onDone": "end"}}, "end": {"type": "final"}},
    });
    let sandbox = Sandbox::new();
    sandbox.write("m.json", manifest.to_string());
    sandbox
}

fn start(sandbox: &Sandbox) -> Server {
    let server = sandbox.serve(&["m.json"]);
    server.post("/runs", &json!({"id": "r"})).is(202);
    server
}

/// Gives the next delta's text, and whether it restarts its reply.
#[track_caller]
fn delta(stream: &mut Stream) -> (String, bool) {
    let (id, frame) = stream.find(|(_, frame)| frame["event"]["type"] == "model.delta").unwrap();
    assert_eq!(id, None);
    (frame["event"]["text"].as_str().unwrap().to_owned(), frame["event"]["restart"] == true)
}

fn more(text: &str) -> (String, bool) {
    (text.to_owned(), false)
}

fn rest(stream: Stream) -> String {
    let events: Vec<_> = stream.map(|(_, frame)| frame["event"].clone()).collect();
    assert_eq!(events.last().unwrap()["type"], "run.completed");
    events.iter().filter_map(|event| event["text"].as_str()).collect()
}

#[test]
fn a_listener_at_any_process_gets_the_text_so_far_and_then_the_rest() {
    let writer = Writer::start();
    let sandbox = writing(&writer, &[]);
    let (owner, other) = (start(&sandbox), sandbox.serve(&["m.json"]));
    let mut first = owner.stream("/runs/r/stream", None);
    let reply = writer.reply().write("Grüße, ");
    assert_eq!(delta(&mut first), more("Grüße, "));
    let reply = reply.write("little ");
    assert_eq!(delta(&mut first), more("little "));

    let mut late = [&owner, &other].map(|server| server.stream("/runs/r/stream", None));
    for stream in &mut late {
        assert_eq!(delta(stream), more("Grüße, little "));
    }
    let reply = reply.write("grey ");
    for stream in &mut late {
        assert_eq!(delta(stream), more("grey "));
    }
    reply.write("mouse").end();
    assert_eq!(late.map(rest), ["mouse", "mouse"]);
    assert_eq!(rest(other.stream("/runs/r/stream", None)), "");
}

#[test]
fn a_reply_that_begins_again_says_so() {
    let writer = Writer::start();
    let sandbox = writing(&writer, &[]);
    let server = start(&sandbox);
    let mut stream = server.stream("/runs/r/stream", None);
    let (last_id, _) = stream.find(|(_, frame)| frame["event"]["type"] == "step.started").unwrap();
    let broken = writer.reply().write("Hel");
    assert_eq!(delta(&mut stream), more("Hel"));
    drop(broken);
    let _killed = writer.reply().write("Hi ");
    assert_eq!(delta(&mut stream), ("Hi ".to_owned(), true));
    server.process.kill();

    let server = sandbox.serve(&["m.json"]);
    let mut stream = server.stream("/runs/r/stream", last_id.as_deref());
    let reply = writer.reply().write("Good ");
    assert_eq!(delta(&mut stream), ("Good ".to_owned(), true));
    reply.write("day").end();
    assert_eq!(rest(stream), "day");
}

#[test]
fn a_tool_loop_streams_to_its_invoker_on_a_stream_that_was_opened_first() {
    let writer = Writer::start();
    let sandbox = writing(&writer, &["look"]);
    let server = sandbox.serve(&["m.json"]);
    let mut stream = server.stream("/runs/r/stream?wait=60s&from=now", None);
    server.post("/runs", &json!({"id": "r"})).is(202);
    assert_eq!(stream.next().unwrap().1["event"]["type"], "run.started");
    let reply = writer.reply().write("Let me look.");
    assert_eq!(delta(&mut stream).0, "Let me look.");
    reply.call("look", json!({}));
    let reply = writer.reply().write("It is ");
    assert_eq!(delta(&mut stream), more("It is "));
    reply.write("one.").end();
    assert_eq!(rest(stream), "one.");
    assert_eq!(server.get("/runs/never/stream?wait=10ms").text, ": open\n\n: not-found\n\n");
    assert!(server.get("/runs/r/stream?from=now").text.ends_with(": end\n\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_built_in_events_are_as_the_docs_and_the_api_describe_them() {
    use dormouse::{Coordinator, Follow, Launch, Manifest, Script, store::MemoryStore};
    use futures::TryStreamExt;

    let document = tokio::task::spawn_blocking(|| {
        super::sandbox().serve(&["m.yaml", "--store", "memory:"]).get("/openapi.json").is(200)
    });
    let components = document.await.unwrap()["components"].take();
    let (page, mut schema) = (std::fs::read_to_string(project_path("docs/events.md")).unwrap(), json!({"oneOf": []}));
    for event in components["schemas"]["BuiltInEvent"]["oneOf"].as_array().unwrap() {
        let is_required = |field: &str| event["required"].as_array().unwrap().contains(&field.into());
        let fields = event["properties"].as_object().unwrap().keys().skip(1);
        let fields: Vec<_> =
            fields.map(|field| format!(" `{field}{}`", if is_required(field) { "" } else { "?" })).collect();
        let row = format!("| `{}` |{} |", event["title"].as_str().unwrap(), fields.join(","));
        assert!(page.contains(&row), "docs/events.md lacks {row}");
        let mut closed = event.clone();
        closed["additionalProperties"] = Value::Bool(false);
        schema["oneOf"].as_array_mut().unwrap().push(closed);
    }
    let rows = page.lines().skip_while(|line| !line.starts_with("| `run.started`"));
    assert_eq!(rows.take_while(|line| line.starts_with('|')).count(), schema["oneOf"].as_array().unwrap().len());
    schema["components"] = components;
    let (validator, mut seen) = (jsonschema::validator_for(&schema).unwrap(), std::collections::BTreeSet::new());
    let telling = ["support-chat", "corrective-retrieval", "article", "teams"];
    for path in
        shipped_agents().iter().filter(|path| telling.iter().any(|name| path.ends_with(&format!("/{name}.yaml"))))
    {
        let script = Script::load(path.replace(".yaml", ".script.yaml")).unwrap();
        let builder =
            Coordinator::builder().store(MemoryStore::new()).manifest(Manifest::load(path).unwrap()).script(script);
        let run = builder.start().await.unwrap().launch(Launch::entry()).await.unwrap().run;
        run.settle(std::time::Duration::ZERO).await.unwrap();
        let frames: Vec<_> = run.events(Follow::default().children().stored()).try_collect().await.unwrap();
        for frame in frames.iter().filter(|frame| frame.built_in) {
            assert!(validator.is_valid(&frame.event), "{path}: {}", frame.event);
            seen.insert(frame.event["type"].to_string());
        }
    }
    assert!(seen.len() >= 8, "{seen:?}");
}
