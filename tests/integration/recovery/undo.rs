//! A run that fails or is cancelled undoes each finished invocation once, the latest first.

use std::collections::HashSet;
use std::time::Duration;

use dormouse::Manifest;
use dormouse::verify::{DiscoveryKind, Explore, explore};
use rustix::process::Signal;
use serde_json::json;

use super::{break_gate, called, gated, mend_gate, simulate};
use crate::support::{Sandbox, pluck, project_path, wait_until};

const RUN: [&str; 4] = ["run", "m.yaml", "--id", "a"];
const GATES: [&str; 8] = ["flight", "one", "two", "pay", "un-flight", "un-one", "un-two", "un-pay"];

const TRIP: &str = r#"
initial: flying
states:
  flying: {invoke: {id: flight, src: gate, input: flight, undo: {src: gate, input: "un-{{ output }}"}, onDone: lodging}}
  lodging:
    invoke: {id: room, src: gate, forEach: [one, two], concurrency: 1, undo: {src: gateOnce, input: "un-{{ item }}"}, onDone: asking}
  asking: {on: {PAY: paying}}
  paying: {invoke: {src: gate, input: pay, undo: {src: gate, input: un-pay}, onDone: end}}
  end: {type: final}
"#;

/// Each item is a child that books, with an undo of its own, and then waits at a gate.
const BATCH: &str = r#"
initial: batch
states:
  batch: {invoke: {src: item, forEach: "{{ input }}", onDone: asking, onError: failed}}
  asking: {on: {OK: end}}
  end: {type: final}
  failed: {type: final, error: "{{ event.error }}"}
agents:
  item:
    initial: booking
    states:
      booking: {invoke: {id: book, src: echo, input: "{{ input }}", undo: {src: gate, input: "un-{{ output }}"}, onDone: checking}}
      checking: {invoke: {src: gate, input: "{{ input }}", onDone: end}}
      end: {type: final}
"#;

fn undone(sandbox: &Sandbox) -> Vec<String> {
    called(sandbox).iter().filter_map(|gate| gate.strip_prefix("un-")).map(str::to_owned).collect()
}

#[test]
fn a_failure_undoes_what_finished_and_the_run_then_cannot_be_retried() {
    let sandbox = gated(TRIP, &GATES);
    break_gate(&sandbox, "pay");
    sandbox.json(&RUN);
    let failed = sandbox.json_exiting(1, &["send", "a", "PAY"]);
    assert_eq!((&failed["error"]["code"], &failed["undone"]), (&json!("tool-failed"), &json!(true)));
    assert_eq!(undone(&sandbox), ["two", "one", "flight"]);
    assert!(sandbox.refusal(1, "conflict", &["retry", "a"]).contains("undone"));
    sandbox.refusal(1, "conflict", &["fork", "a", "--at", &failed["step"].to_string()]);
}

#[test]
fn a_fork_cannot_count_on_work_that_has_been_undone() {
    let sandbox = gated(TRIP, &GATES);
    let step = sandbox.json(&RUN)["step"].to_string();
    sandbox.json(&["cancel", "a"]);
    let refusal = sandbox.refusal(1, "conflict", &["fork", "a", "--at", &step]);
    assert!(refusal.contains("fork step 0,"), "{refusal}");
    sandbox.json(&["fork", "a", "--at", "0", "--id", "copy"]);
    assert_eq!(sandbox.json(&["resume", "copy"])["status"], "waiting");
    assert_eq!(called(&sandbox).iter().filter(|gate| *gate == "flight").count(), 2);
}

#[test]
fn a_run_that_is_done_or_cancelled_by_force_or_only_a_fork_undoes_nothing() {
    let sandbox = gated(TRIP, &GATES);
    let step = sandbox.json(&RUN)["step"].to_string();
    sandbox.json(&["fork", "a", "--at", &step, "--id", "copy"]);
    assert_eq!(sandbox.json(&["cancel", "copy"])["status"], "cancelled");
    assert_eq!(sandbox.json(&["send", "a", "PAY"])["status"], "done");
    sandbox.json(&["run", "m.yaml", "--id", "b"]);
    assert_eq!(sandbox.json(&["cancel", "b", "--force"])["status"], "cancelled");
    assert!(undone(&sandbox).is_empty());
}

#[test]
fn a_cancelled_run_is_running_until_it_has_unwound_and_force_cuts_that_short() {
    let sandbox = gated(TRIP, &["flight", "one", "two", "un-two"]);
    sandbox.json(&RUN);
    let cancelling = sandbox.spawn(&["cancel", "a"]);
    sandbox.await_calls("un-one", 1);
    let view = sandbox.json(&["show", "a"]);
    assert_eq!((&view["status"], &view["unwinding"], &view["accepts"]), (&json!("running"), &json!(true), &json!([])));
    sandbox.refusal(1, "not-accepted", &["send", "a", "PAY"]);
    assert_eq!(sandbox.json(&["cancel", "a", "--force"])["status"], "cancelled");
    cancelling.wait().exits(0);
    assert_eq!(undone(&sandbox), ["two", "one"]);
}

#[test]
fn a_cancel_that_a_signal_stops_before_all_is_undone_does_not_exit_as_a_success() {
    let sandbox = gated(TRIP, &["flight", "one", "two", "un-two", "un-one"]);
    sandbox.json(&RUN);
    let cancelling = sandbox.spawn(&["cancel", "a", "--json"]);
    sandbox.await_calls("un-flight", 1);
    cancelling.signal(Signal::TERM);
    assert_eq!(cancelling.wait().exits(143).json()["unwinding"], true);
    sandbox.open("un-flight");
    assert_eq!(sandbox.json(&["cancel", "a"])["status"], "cancelled");
}

#[test]
fn an_undo_that_fails_is_named_and_retry_goes_on_from_it_under_the_same_key() {
    let sandbox = gated(TRIP, &GATES);
    break_gate(&sandbox, "un-one");
    sandbox.json(&RUN);
    let error = &sandbox.json_exiting(1, &["cancel", "a"])["error"];
    assert_eq!([&error["code"], &error["undo"], &error["cause"]["code"]], ["undo-failed", "room[0]", "cancelled"]);
    mend_gate(&sandbox, "un-one");
    assert_eq!(sandbox.json_exiting(1, &["retry", "a"])["status"], "cancelled");
    assert_eq!(undone(&sandbox), ["two", "one", "one", "flight"]);
    assert_eq!(sandbox.calls("un-one")[0].key, sandbox.calls("un-one")[1].key);
}

#[test]
fn a_corrected_manifest_mends_an_undo() {
    for mistake in ["wrong-{{ item }}", "{{ item | timestamp }}"] {
        let sandbox = gated(&TRIP.replace("un-{{ item }}", mistake), &[&GATES[..], &["wrong-two"]].concat());
        break_gate(&sandbox, "wrong-two");
        sandbox.json(&RUN);
        assert_eq!(sandbox.json_exiting(1, &["cancel", "a"])["error"]["undo"], "room[1]");
        sandbox.write_gated(TRIP);
        assert_eq!(sandbox.json_exiting(1, &["retry", "a", "--manifest", "m.yaml"])["status"], "cancelled");
        assert_eq!(undone(&sandbox), ["two", "one", "flight"]);
    }
}

#[test]
fn a_child_goes_on_with_its_unwinding_after_its_parent_is_done() {
    let manifest = BATCH.replace("onError: failed}}", "onError: failed}, on: {SKIP: end}}");
    let manifest = manifest.replace(r#"{invoke: {src: gate, input: "{{ input }}", onDone: end}}"#, "{on: {OK: end}}");
    let sandbox = gated(&manifest, &["un-one"]);
    break_gate(&sandbox, "un-one");
    let run = sandbox.json(&[&RUN[..], &["--input", r#"["one"]"#]].concat());
    let child = run["children"][0]["id"].as_str().unwrap();
    assert_eq!(sandbox.json(&["send", "a", "SKIP"])["status"], "done");
    assert_eq!(sandbox.json_exiting(1, &["retry", child])["error"]["code"], "undo-failed");
    mend_gate(&sandbox, "un-one");
    assert_eq!(sandbox.json_exiting(1, &["retry", child])["status"], "cancelled");
    assert_eq!(undone(&sandbox), ["one", "one", "one"]);
}

#[test]
fn a_retry_does_not_go_on_with_a_list_that_the_manifest_has_changed() {
    let manifest = TRIP
        .replace("undo: {src: gateOnce, input: \"un-{{ item }}\"}, ", "")
        .replace("flying\nstates", "lodging\nstates");
    let sandbox = gated(&manifest, &GATES);
    break_gate(&sandbox, "two");
    sandbox.json_exiting(1, &RUN);
    sandbox.write_gated(&manifest.replace("[one, two]", "[one, pay]"));
    let refusal = sandbox.json_exiting(1, &["retry", "a", "--manifest", "m.yaml"]).to_string();
    assert!(refusal.contains("gives other items"), "{refusal}");
    assert_eq!(called(&sandbox), ["one", "two"]);
}

#[test]
fn a_retry_is_refused_untouched_if_a_failed_child_does_not_fit() {
    let manifest = BATCH.replace(r#"undo: {src: gate, input: "un-{{ output }}"}, "#, "");
    let sandbox = gated(&manifest, &["bad"]);
    break_gate(&sandbox, "bad");
    let failed = sandbox.json_exiting(1, &[&RUN[..], &["--input", r#"["bad"]"#]].concat());
    sandbox.write_gated(&manifest.replace("checking", "testing"));
    let refusal = sandbox.json_exiting(1, &["retry", "a", "--manifest", "m.yaml"]).to_string();
    assert!(refusal.contains("no state `checking`"), "{refusal}");
    assert_eq!(sandbox.json(&["show", "a"])["step"], failed["step"]);
}

#[test]
fn a_result_that_a_pause_held_is_undone_too() {
    let sandbox = gated(TRIP, &["un-flight"]);
    let driver = sandbox.spawn(&RUN);
    sandbox.await_calls("flight", 1);
    sandbox.json(&["pause", "a"]);
    sandbox.open("flight");
    driver.wait().exits(0);
    assert_eq!(sandbox.json(&["cancel", "a"])["status"], "cancelled");
    assert_eq!(called(&sandbox), ["flight", "un-flight"]);
}

#[test]
fn children_unwind_whether_they_finished_or_failed_or_were_at_work() {
    let sandbox = gated(BATCH, &["done", "un-done", "un-bad", "un-slow"]);
    break_gate(&sandbox, "bad");
    break_gate(&sandbox, "un-slow");
    let driver = sandbox.spawn(&[&RUN[..], &["--json", "--input", r#"["done", "bad", "slow"]"#]].concat());
    sandbox.await_calls("slow", 1);
    wait_until("the first item's end", || sandbox.json(&["show", "a"])["children"][0]["status"] == "done");
    sandbox.open("bad");
    assert_eq!(driver.wait().exits(1).json()["error"]["undo"], "item[2]/book");
    assert_eq!(undone(&sandbox), ["bad", "slow"]);

    mend_gate(&sandbox, "un-slow");
    let run = sandbox.json_exiting(1, &["retry", "a"]);
    assert_eq!(run["error"]["code"], "tool-failed");
    assert_eq!(pluck(&run["children"], "status"), json!(["cancelled", "failed", "cancelled"]));
    assert_eq!(undone(&sandbox), ["bad", "slow", "slow", "done"]);
}

#[test]
fn a_failure_with_nothing_to_undo_can_be_retried() {
    let sandbox = gated(&BATCH.replace("initial: booking", "initial: checking"), &["one", "two"]);
    break_gate(&sandbox, "two");
    sandbox.json_exiting(1, &[&RUN[..], &["--input", r#"["one", "two"]"#]].concat());
    mend_gate(&sandbox, "two");
    assert_eq!(sandbox.json(&["retry", "a"])["state"], json!(["asking"]));
}

#[test]
fn a_kill_at_any_moment_of_an_unwinding_undoes_each_call_once_under_one_key() {
    const ITEMS: usize = 8;
    let items: Vec<_> = (0..ITEMS).map(|item| format!("item{item}")).collect();
    let own = "{src: echo, forEach: [own0, own1, own2, own3], concurrency: 1, undo: {src: gate, input: 'un-{{ item }}'}, onDone: batch}";
    let manifest = BATCH
        .replace("initial: batch\nstates:\n", &format!("initial: own\nstates:\n  own: {{invoke: {own}}}\n"))
        .replace("onDone: asking,", "concurrency: 1, onDone: asking,");
    let booked: Vec<_> = (0..4).map(|own| format!("own{own}")).chain(items.clone()).collect();
    let sandbox = gated(&manifest, &items.iter().map(String::as_str).collect::<Vec<_>>());
    for name in &booked {
        sandbox.open(&format!("un-{name}"));
    }
    sandbox.json(&[&RUN[..], &["--input", &json!(items).to_string()]].concat());

    // Each process dies a little after its next call has begun: in the call, in the commit of its result, or past it.
    let mut kills = 0;
    while sandbox.json(&["show", "a"])["status"] != "cancelled" {
        let (before, mut process) = (undone(&sandbox).len(), sandbox.spawn(&["cancel", "a"]));
        while process.is_running() && undone(&sandbox).len() <= before + kills % 2 {
            std::thread::sleep(Duration::from_micros(200));
        }
        std::thread::sleep(Duration::from_micros(kills as u64 * 1_700 % 9_000));
        process.kill();
        kills += 1;
    }
    assert!(kills > 1, "the unwinding was never interrupted");
    // Only the call that was in flight is ever made again, so the repeats of each stand together.
    let mut order = undone(&sandbox);
    order.dedup();
    assert_eq!(order, booked.iter().rev().cloned().collect::<Vec<_>>());
    let keys: Vec<HashSet<_>> = booked
        .iter()
        .map(|name| sandbox.calls(&format!("un-{name}")).into_iter().map(|call| call.key).collect())
        .collect();
    assert!(keys.iter().all(|keys| keys.len() == 1), "{keys:?}");
    assert_eq!(keys.iter().flatten().collect::<HashSet<_>>().len(), booked.len());
}

#[test]
fn a_simulation_lists_what_was_undone() {
    let graph = r#"
actors: {book: {}, release: {}}
start: [left, right]
nodes:
  left: {invoke: {id: left, src: book, undo: release}, on: {ok: ask}}
  right: {invoke: {id: right, src: book, undo: {src: release, retry: 2}}, patch: {}, on: {ok: ask}}
  ask: {wait: true, on: {OK: end}}
  end: {type: final}
"#;
    let replies = "replies: {left: [{output: 1, delay: 5}], right: [{output: 2}], release: [{output: 0}, {error: x}, {output: 0}]}";
    simulate(
        graph,
        &format!("{{{replies}, events: [{{cancel: true}}], expect: {{status: cancelled, undone: [left, right]}}}}"),
    );

    // The call has finished, though the step that takes its result is rolled back.
    let broken = "{actors: {book: {}}, initial: s, states: {s: {invoke: {src: book, undo: echo, onDone: {guard: \"{{ 'x' | timestamp }}\"}}}}}";
    simulate(broken, "{replies: {book: [{output: 1}]}, expect: {error: expression-failed, undone: [book]}}");

    // An invocation's own undo stands for those inside its child.
    let outer = BATCH.replace("onDone: asking,", "undo: echo, onDone: asking,") + "actors: {gate: {}}";
    let script =
        "{input: [a], replies: {gate: [{output: 1}]}, events: [{cancel: true}], expect: {undone: ['item[0]']}}";
    simulate(&outer, script);
}

#[test]
fn a_search_follows_every_unwinding() {
    let manifest = Manifest::load(project_path("agents/booking.yaml")).unwrap();
    let script = dormouse::Script::load(project_path("agents/booking.script.yaml")).unwrap();
    let goals = Explore::default()
        .script(script)
        .reach("call.src == 'cancelFlight' and 'confirming' in state")
        .never("call.src == 'cancelFlight' and 'flying' in state");
    let found = explore(&manifest, &goals).unwrap();
    assert_eq!(found.findings.iter().map(|finding| finding.kind).collect::<Vec<_>>(), [DiscoveryKind::Reached]);
    assert_eq!(found.findings[0].script.as_ref().unwrap()["events"][2]["cancel"], true);

    let stuck =
        "{initial: s, states: {s: {invoke: {src: echo, undo: echo, onDone: stuck}}, stuck: {}, end: {type: final}}}";
    let found = explore(&Manifest::parse(stuck).unwrap(), &Explore::default()).unwrap();
    assert_eq!(found.findings[0].kind, DiscoveryKind::DeadEnd, "a cancel is no way out");
}

#[test]
fn the_booking_agent_takes_its_bookings_back() {
    let (sandbox, manifest) = (Sandbox::new(), project_path("agents/booking.yaml").display().to_string());
    sandbox.json(&["simulate", &manifest, "--script", &manifest.replace(".yaml", ".script.yaml")]);
    sandbox.json(&["run", &manifest, "--id", "a", "--input", r#"{"traveller": "T", "cities": ["Oslo"]}"#]);
    assert_eq!(
        sandbox.json_exiting(1, &["send", "a", "CONFIRM", "--data", r#"{"card": "0000"}"#])["error"]["exitCode"],
        3
    );
    let history = sandbox.json(&["history", "a"]);
    let inputs = history.as_array().unwrap().iter().map(|step| &step["input"]).skip(4);
    assert_eq!(inputs.map(|input| &input["from"]).collect::<Vec<_>>(), ["charge", "undo:room[0]", "undo:flight"]);
}
