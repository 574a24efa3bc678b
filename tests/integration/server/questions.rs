//! An answer is bound to its question, not to the run's step.

use serde_json::{Value, json};

use super::at_once;
use crate::support::server::{Reply, Server};
use crate::support::{Sandbox, wait_until};

const MANIFEST: &str = r#"
entry: ticking
agents:
  ticking:
    context: {ticks: 0, padding: ""}
    type: parallel
    states:
      timer:
        initial: tick
        states:
          tick:
            after:
              5ms:
                target: tick
                reenter: true
                assign: {ticks: "{{ context.ticks + 1 }}", padding: "{{ range(context.ticks, context.ticks + 200) | join }}"}
      sender:
        entry: {send: {event: {type: TICK}, delay: 5ms}}
        on: {TICK: {actions: {send: {event: {type: TICK}, delay: 5ms}}}}
      decision:
        initial: open
        states:
          open: {on: {APPROVE: approved, EDIT: {assign: {ticks: 0}}}}
          approved: {}
  again:
    initial: asking
    states:
      asking: {on: {APPROVE: {target: asking, reenter: true}}}
  rising:
    context: {amount: 1}
    initial: asking
    states:
      asking:
        invoke: {src: gate, input: price, onDone: {assign: {amount: 9999}}}
        on: {APPROVE: approved}
      approved: {type: final}
"#;

fn start(agent: &str) -> (Sandbox, Server, Value) {
    let sandbox = Sandbox::new();
    sandbox.write_gated(MANIFEST);
    let server = sandbox.serve(&["m.yaml"]);
    server.post("/runs", &json!({"id": "r", "agent": agent})).is(202);
    let asked = question(&server);
    (sandbox, server, asked)
}

fn question(server: &Server) -> Value {
    let accepts = server.get("/runs/r").is(200)["accepts"].take();
    accepts.as_array().unwrap().iter().find(|accept| accept["type"] == "APPROVE").unwrap()["question"].clone()
}

fn approve(server: &Server, question: &Value) -> Reply {
    server.post(&format!("/runs/r/events?question={question}"), &json!({"type": "APPROVE"}))
}

#[test]
fn other_regions_may_tick_even_across_a_checkpoint_and_a_kill() {
    let (sandbox, server, first) = start("ticking");
    server.post("/runs/r/events", &json!({"type": "EDIT"})).is(200);
    approve(&server, &first).refuses(409, "conflict");
    let asked = question(&server);
    wait_until("enough ticks for a checkpoint", || {
        server.get("/runs/r").is(200)["context"]["ticks"].as_u64() > Some(100)
    });
    server.process.kill();
    let server = sandbox.serve(&["m.yaml"]);
    assert_eq!(question(&server), asked);
    approve(&server, &asked).is(200);
}

#[test]
fn of_many_answers_to_one_question_one_wins_although_it_is_asked_again() {
    let (_sandbox, server, asked) = start("again");
    let statuses = at_once(8, |_| approve(&server, &asked).status);
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");
    server.post("/runs/r/pause", &json!({})).is(200);
    assert!(approve(&server, &question(&server)).refuses(409, "conflict").contains("paused"));
    server.post("/runs/r/resume", &json!({})).is(200);
    assert_eq!(approve(&server, &question(&server)).is(200)["step"], 2);
}

#[test]
fn a_result_that_changes_the_context_changes_the_question() {
    let (sandbox, server, asked) = start("rising");
    sandbox.open("price");
    server.await_status("/runs/r", "waiting");
    approve(&server, &asked).refuses(409, "conflict");
    server.post(&format!("/runs/r/events/APPROVE?question={asked}"), &json!({})).refuses(409, "conflict");
    assert_eq!(approve(&server, &question(&server)).is(200)["status"], "done");
}
