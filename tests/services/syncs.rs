//! What the kernel sees: a real sync before each acknowledgement and each call, and about one for each step.

use crate::support::{Process, Sandbox};

/// After `GO`, makes as many calls as its input says, one after the other.
const LOOP: &str = r#"
context: {count: 0}
reducers: {count: sum}
initial: idle
states:
  idle: {on: {GO: choosing, NOTE: {patch: {count: 0}}}}
  choosing: {type: choice, choice: [{guard: "{{ context.count < input }}", target: calling}, {target: end}]}
  calling: {invoke: {src: echo, onDone: {target: choosing, patch: {count: 1}}}}
  end: {type: final}
"#;

/// Each store, and part of the name of the file that takes its commits.
const STORES: [(&str, &str); 2] = [("sled", "/sled/wal."), ("redb:runs.redb", "/runs.redb>")];

/// The system calls of one command that write, sync or start a program, in the order in which they ended.
fn trace(sandbox: &Sandbox, args: &[&str]) -> Vec<String> {
    let calls = "trace=fsync,fdatasync,write,pwrite64,pwritev,execve";
    let mut strace = sandbox.program("strace");
    strace.args(["--follow-forks", "--successful-only", "--decode-fds=path", "--string-limit=100000", "-e", calls]);
    Process::spawn(strace.args(["-o", "trace", "dormouse", "--json", "--quiet"]).args(args)).wait().exits(0);
    sandbox.lines("trace")
}

fn is_sync(call: &str, file: &str) -> bool {
    (call.contains(" fsync(") || call.contains(" fdatasync(")) && call.contains(file)
}

/// Checks that `marker` was written to the store, and synced, before the first call that `is_consequence`.
#[track_caller]
fn assert_synced_before(calls: &[String], file: &str, marker: &str, is_consequence: impl Fn(&str) -> bool) {
    let written = calls.iter().position(|call| call.contains(file) && call.contains(marker)).expect(marker);
    let consequence = calls.iter().position(|call| is_consequence(call)).expect("nothing came of the write");
    assert!(written < consequence, "{file}: `{marker}` was acted on before it was written");
    assert!(
        calls[written..consequence].iter().any(|call| is_sync(call, file)),
        "{file}: `{marker}` was not synced in time"
    );
}

#[test]
fn a_start_and_an_event_are_synced_before_they_are_acknowledged() {
    for (store, file) in STORES {
        let sandbox = Sandbox::with_store(store);
        sandbox.write("m.yaml", LOOP);
        let is_answer = |call: &str| call.contains(" write(1<");
        let start = trace(&sandbox, &["run", "m.yaml", "--id", "a", "--input", r#""the-input""#]);
        assert_synced_before(&start, file, "the-input", is_answer);
        let event = trace(&sandbox, &["send", "a", "NOTE", "--data", r#"{"text": "the-event"}"#]);
        assert_synced_before(&event, file, "the-event", is_answer);
    }
}

/// Closing the store syncs too, so this looks at what happens while it is open.
#[test]
fn each_step_is_synced_before_its_call_starts() {
    for (store, file) in STORES {
        let sandbox = Sandbox::with_store(store);
        let calling = LOOP.replace("src: echo", r#"src: tool, input: "call-number-{{ context.count }}""#);
        sandbox.write("m.yaml", calling + r#"tools: {tool: {command: ["true", "{{ input }}"]}}"#);
        sandbox.json(&["run", "m.yaml", "--id", "a", "--input", "5"]);
        let calls = trace(&sandbox, &["send", "a", "GO"]);
        for marker in (0..5).map(|number| format!("call-number-{number}")) {
            assert_synced_before(&calls, file, &marker, |call| call.contains(" execve(") && call.contains(&marker));
        }
    }
}

/// Its last sync may have failed, and only a second write makes Linux try again.
#[test]
fn the_log_of_a_killed_process_is_synced_before_anything_builds_on_it() {
    let sandbox = Sandbox::with_store("sled");
    sandbox.write("m.yaml", LOOP);
    let server = sandbox.serve(&["m.yaml"]);
    server.post("/runs", &serde_json::json!({"id": "a", "input": "the-input"})).is(202);
    server.process.kill();
    let calls = trace(&sandbox, &["send", "a", "NOTE", "--data", r#"{"text": "the-event"}"#]);
    let builds_on_it = |call: &str| call.contains(" pwrite64(") && call.contains("the-event");
    assert_synced_before(&calls, "/sled/wal.", "the-input", builds_on_it);
}

#[test]
fn a_lone_run_pays_about_one_sync_a_step() {
    const STEPS: usize = 200;
    for (store, file) in STORES {
        let sandbox = Sandbox::with_store(store);
        sandbox.write("m.yaml", LOOP);
        sandbox.json(&["run", "m.yaml", "--id", "a", "--input", &(STEPS - 1).to_string()]);
        let syncs = trace(&sandbox, &["send", "a", "GO"]).iter().filter(|call| is_sync(call, file)).count();
        println!("{store}: {syncs} syncs for {STEPS} steps");
        assert_eq!(sandbox.json(&["show", "a"])["step"], STEPS);
        assert!((STEPS..STEPS * 5 / 4).contains(&syncs), "{store}: {syncs} syncs for {STEPS} steps");
    }
}
