use dormouse::store::{Commit, Write};
use serde_json::json;

use super::{LOCAL_STORES, trips, with_records};
use crate::support::{Process, Sandbox, ledger, pluck};

const TWO_CALLS: &str = r#"
initial: first
states:
  first: {invoke: {src: gate, input: first, onDone: second}}
  second: {invoke: {src: gate, input: second, onDone: end}}
  end: {type: final}
"#;

const NOTES: &str = r#"
context: {notes: []}
reducers: {notes: append}
initial: open
states:
  open:
    on:
      NOTE: {patch: {notes: "{{ event.text }}"}}
      CLOSE: {target: paying, patch: {notes: "{{ event.text }}"}}
  paying: {invoke: {src: gate, input: pay, onDone: end}}
  end: {type: final}
"#;

#[test]
fn sigkill_at_seeded_moments_loses_nothing_and_repeats_only_calls_in_flight() {
    let tally = ledger::survive_kills("sled", 1, 40);
    assert!(tally.repeats > 0 && tally.events > 0, "no kill met a call in flight: {tally:?}");
}

#[test]
fn sigkill_of_a_server_repeats_no_finished_call_of_a_worker_and_leaves_out_no_undo() {
    let tally = trips::endure("sled", 1, 20);
    assert!(tally.violations.is_empty() && tally.calls > 0, "{tally:#?}");
}

/// Reads `SOAK_STORE`, `SOAK_SEED` and `SOAK_KILLS`.
fn soak_settings() -> (String, u64, usize) {
    let setting = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.to_owned());
    let (seed, kills) = (setting("SOAK_SEED", "1"), setting("SOAK_KILLS", "1000"));
    (setting("SOAK_STORE", "sled"), seed.parse().unwrap(), kills.parse().unwrap())
}

#[test]
#[ignore = "takes minutes"]
fn soak_with_commands() {
    let (store, seed, kills) = soak_settings();
    println!("{:#?}", ledger::survive_kills(&store, seed, kills));
}

#[test]
#[ignore = "takes minutes"]
fn soak_with_workers_and_undo() {
    let (store, seed, kills) = soak_settings();
    let tally = trips::endure(&store, seed, kills);
    println!("{tally:#?}");
    assert!(tally.violations.is_empty() && tally.undos > 0 && tally.repeats > 0);
}

#[test]
fn only_the_call_in_flight_repeats_and_a_finished_run_runs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write_gated(TWO_CALLS);
    sandbox.open("first");
    let process = sandbox.spawn(&["run", "m.yaml", "--id", "a"]);
    sandbox.await_calls("second", 1);
    process.kill();
    assert_eq!(sandbox.json(&["show", "a"])["status"], "running");

    sandbox.open("second");
    assert_eq!(pluck(&sandbox.json(&["resume"]), "status"), json!(["done"]));
    let finished = sandbox.json(&["show", "a"]);
    assert_eq!(sandbox.json(&["resume", "a"]), finished);
    assert_eq!(sandbox.json(&["run", "m.yaml", "--id", "a"]), finished);
    assert_eq!(sandbox.json(&["resume"]), json!([]));

    let (first, second) = (sandbox.calls("first"), sandbox.calls("second"));
    assert_eq!((first.len(), second.len()), (1, 2));
    assert_eq!(second[0].key, second[1].key);
    assert_ne!(first[0].key, second[0].key);
}

#[test]
fn an_at_most_once_call_is_not_repeated_after_a_kill() {
    let sandbox = Sandbox::new();
    sandbox.write_gated(&TWO_CALLS.replace("src: gate", "src: gateOnce"));
    let process = sandbox.spawn(&["run", "m.yaml", "--id", "a"]);
    sandbox.await_calls("first", 1);
    process.kill();
    sandbox.open("first");
    assert_eq!(sandbox.json_exiting(1, &["resume", "a"])["error"]["code"], "interrupted");
    assert_eq!(sandbox.calls("first").len(), 1);
}

#[test]
fn a_refused_write_acknowledges_nothing_starts_nothing_and_harms_nothing() {
    for store in LOCAL_STORES {
        let sandbox = Sandbox::with_store(store);
        sandbox.write_gated(NOTES);
        sandbox.open("pay");
        sandbox.json(&["run", "m.yaml", "--id", "a"]);
        let before = sandbox.json(&["send", "a", "NOTE", "--data", r#"{"text": "kept"}"#]);

        // Random text, so that no store can make it small. Shells count the limit in blocks of 512 bytes or 1 KiB.
        let mut rng = fastrand::Rng::with_seed(1);
        let text: String = (0..5_000_000).map(|_| rng.alphanumeric()).collect();
        sandbox.write("large.json", json!({"text": text}).to_string());
        let limited = "ulimit -f 4096; exec dormouse send a CLOSE --data @large.json --json";
        let refused = Process::spawn(sandbox.program("sh").args(["-c", limited])).wait().exits(1).json();
        assert_eq!(refused["error"]["code"], "unavailable", "{store}: {refused}");
        assert!(sandbox.calls("pay").is_empty(), "{store}");

        assert_eq!(sandbox.json(&["show", "a"]), before, "{store}");
        let after = sandbox.json(&["send", "a", "CLOSE", "--data", r#"{"text": "small"}"#]);
        assert_eq!((&after["status"], &after["context"]["notes"]), (&json!("done"), &json!(["kept", "small"])));
    }
}

#[test]
fn a_damaged_record_is_reported_by_its_run_and_the_others_work() {
    let sandbox = Sandbox::new();
    sandbox.write_gated(NOTES);
    for id in ["unlucky", "whole"] {
        sandbox.json(&["run", "m.yaml", "--id", id]);
        let process = sandbox.spawn(&["send", id, "CLOSE", "--data", &json!({"text": format!("of-{id}")}).to_string()]);
        sandbox.await_calls("pay", if id == "whole" { 2 } else { 1 });
        process.kill();
    }
    with_records(&sandbox, async |store, records| {
        let marked = records.into_iter().filter(|(_, bytes)| String::from_utf8_lossy(bytes).contains("of-unlucky"));
        let halved: Vec<_> = marked.map(|(key, bytes)| Write::Put(key, bytes[..bytes.len() / 2].to_vec())).collect();
        assert!(!halved.is_empty());
        store.commit(vec![Commit::new("", halved)]).await.unwrap();
    });
    sandbox.open("pay");

    for command in [&["resume", "unlucky"][..], &["send", "unlucky", "NOTE"], &["history", "unlucky"]] {
        let message = sandbox.refusal(1, "damaged", command);
        assert!(message.contains("unlucky"), "{message}");
    }
    let shown = sandbox.run(&["show", "unlucky", "--json"]).stdout;
    assert!(shown.contains("damaged") && shown.contains("unlucky"), "{shown}");
    assert_eq!(pluck(&sandbox.json(&["list"]), "id"), json!(["whole", "unlucky"]));

    let all = sandbox.run(&["resume"]).exits(1);
    assert!(all.stderr.contains("damaged") && all.stderr.contains("unlucky"), "{all:?}");
    assert_eq!(sandbox.json(&["show", "whole"])["status"], "done");
}

#[test]
fn two_processes_that_start_one_id_drive_it_once() {
    let sandbox = Sandbox::new();
    sandbox.write_gated(TWO_CALLS);
    let processes: Vec<_> = (0..3).map(|_| sandbox.spawn(&["run", "m.yaml", "--id", "a", "--json"])).collect();
    sandbox.await_calls("first", 1);
    assert_eq!(sandbox.json(&["show", "a"])["state"], json!(["first"]));
    sandbox.open("first");
    sandbox.open("second");
    for process in processes {
        assert_eq!(process.wait().exits(0).json()["status"], "done");
    }
    assert_eq!(sandbox.lines("calls").len(), 2);
    assert_eq!(pluck(&sandbox.json(&["list"]), "id"), json!(["a"]));
}

#[test]
fn a_second_process_carries_on_when_the_holder_of_the_store_is_killed() {
    let sandbox = Sandbox::new();
    sandbox.write_gated(TWO_CALLS);
    let holder = sandbox.spawn(&["run", "m.yaml", "--id", "held"]);
    sandbox.await_calls("first", 1);
    let guest = sandbox.spawn(&["run", "m.yaml", "--id", "guest", "--json"]);
    sandbox.await_calls("first", 2);
    holder.kill();
    sandbox.open("first");
    sandbox.open("second");
    assert_eq!(guest.wait().exits(0).json()["status"], "done");
    // A short command drives only its own tree.
    assert_eq!(sandbox.json(&["show", "held"])["state"], json!(["first"]));
    assert_eq!(sandbox.calls("second").len(), 1);
}
