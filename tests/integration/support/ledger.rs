//! SIGKILL at seeded moments, while children call a tool that keeps a ledger outside the store.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Process, Sandbox, wait_until};

const WORKERS: usize = 6;
const CALLS: usize = 12;

const MANIFEST: &str = r#"
context: {seen: []}
reducers: {seen: append}
initial: working
states:
  working:
    invoke:
      src: worker
      forEach: "{{ range(input.workers) | list }}"
      input: {worker: "{{ item }}", calls: "{{ input.calls }}", ledger: "{{ run.id }}"}
      route: {PROGRESS: self}
      onDone: end
    on:
      PROGRESS: {patch: {seen: {worker: "{{ event.worker }}", call: "{{ event.call }}"}}}
  end: {type: final, output: "{{ context.seen }}"}
agents:
  worker:
    context: {call: 0}
    reducers: {call: sum}
    initial: choosing
    states:
      choosing:
        type: choice
        choice: [{guard: "{{ context.call < input.calls }}", target: calling}, {target: end}]
      calling:
        invoke:
          src: record
          input: {worker: "{{ input.worker }}", call: "{{ context.call }}", ledger: "{{ input.ledger }}"}
          onDone:
            target: choosing
            patch: {call: 1}
            actions: {emit: {type: PROGRESS, worker: "{{ input.worker }}", call: "{{ event.output }}"}}
      end: {type: final}
  inbox:
    context: {notes: []}
    reducers: {notes: append}
    initial: open
    states:
      open: {on: {NOTE: {patch: {notes: "{{ event.number }}"}}}}
tools:
  record:
    command:
      - sh
      - -c
      - 'echo "$LIFE $1 $2 $DORMOUSE_IDEMPOTENCY_KEY $DORMOUSE_RUN_ID" >> "$3"; echo "$2"'
      - record
      - "{{ input.worker }}"
      - "{{ input.call }}"
      - "{{ input.ledger }}"
"#;

/// What came of the kills.
#[derive(Debug, Default)]
pub struct Tally {
    /// Processes that SIGKILL ended while they drove a run.
    pub kills: usize,
    /// Trees that reached their end.
    pub runs: usize,
    /// The calls that those needed.
    pub calls: usize,
    /// Calls that were in flight at a kill, and started again with the same key.
    pub repeats: usize,
    /// Events sent by a second process meanwhile.
    pub events: usize,
    /// Every broken promise: work that was lost, or finished work that was repeated.
    pub violations: Vec<String>,
}

/// Kills the binary `kills` times on `store`, and panics if any work is lost or any finished work repeats.
///
/// Ids are made from `seed`, so tests that share a store need different seeds.
#[track_caller]
pub fn survive_kills(store: &str, seed: u64, kills: usize) -> Tally {
    let tally = endure(store, seed, |tally| tally.kills < kills);
    assert!(tally.violations.is_empty(), "seed {seed}: {tally:#?}");
    tally
}

/// Goes on killing while `more` holds, and then lets the last run finish.
fn endure(store: &str, seed: u64, more: impl Fn(&Tally) -> bool) -> Tally {
    let (sandbox, inbox) = (Sandbox::with_store(store), format!("inbox-{seed}"));
    sandbox.write("m.yaml", MANIFEST);
    sandbox.json(&["run", "m.yaml", "--agent", "inbox", "--id", &inbox]);
    let mut trial = Trial { sandbox, inbox, rng: Rng::with_seed(seed), tally: Tally::default() };
    while more(&trial.tally) {
        let id = format!("ledger-{seed}-{}", trial.tally.runs);
        let run = (0..).find_map(|life| trial.live(&id, life, more(&trial.tally))).unwrap();
        trial.audit(&id, &run);
    }
    trial.audit_inbox();
    trial.tally
}

struct Trial {
    sandbox: Sandbox,
    inbox: String,
    rng: Rng,
    tally: Tally,
}

/// One line of the ledger.
#[derive(Debug)]
struct Entry {
    /// Which process made the call, counting from 0.
    life: usize,
    worker: usize,
    call: usize,
    key: String,
    run: String,
}

impl Trial {
    /// One process's life. Gives the run if it reached its end.
    fn live(&mut self, id: &str, life: usize, is_killed: bool) -> Option<Value> {
        let input = json!({"workers": WORKERS, "calls": CALLS}).to_string();
        let mut command = self.sandbox.command(&["run", "m.yaml", "--id", id, "--input", &input, "--json", "--quiet"]);
        let written = self.sandbox.lines(id).len();
        let mut process = Process::spawn(command.env("LIFE", life.to_string()));
        if !is_killed {
            return Some(process.wait().exits(0).json());
        }
        // With no calls to wait for, the kill falls into start-up and recovery.
        let calls = self.rng.usize(..12).saturating_sub(2);
        wait_until("more calls", || self.sandbox.lines(id).len() >= written + calls || !process.is_running());
        let sender = (self.rng.u8(..3) == 0).then(|| self.send_note());
        let longest = if calls == 0 || sender.is_some() { 60_000 } else { 5_000 };
        sleep(Duration::from_micros(self.rng.u64(..longest)));
        let finished = process.kill();
        if let Some(sender) = sender {
            self.see_note_through(sender);
        }
        self.tally.kills += usize::from(finished.code.is_none());
        finished.code.map(|_| finished.exits(0).json())
    }

    fn send_note(&self) -> Process {
        let number = self.tally.events;
        let (key, data) = (format!("note-{number}"), json!({"number": number}).to_string());
        self.sandbox.spawn(&["send", &self.inbox, "NOTE", "--key", &key, "--data", &data, "--quiet"])
    }

    /// Does as a client would: an event that was acknowledged is never sent again, and any other is.
    fn see_note_through(&mut self, sender: Process) {
        let finished = if self.rng.bool() { sender.kill() } else { sender.wait() };
        if finished.code != Some(0) {
            self.send_note().wait().exits(0);
        }
        self.tally.events += 1;
    }

    fn audit_inbox(&mut self) {
        let notes = &self.sandbox.json(&["show", &self.inbox])["context"]["notes"];
        if *notes != (0..self.tally.events).collect::<Value>() {
            self.tally
                .violations
                .push(format!("{} events were acknowledged, and these arrived: {notes}", self.tally.events));
        }
    }

    fn audit(&mut self, id: &str, run: &Value) {
        let mut entries: Vec<_> = self.sandbox.lines(id).iter().map(|line| Entry::parse(line)).collect();
        // The call of a killed process may write late.
        entries.sort_by_key(|entry| entry.life);
        let mut check = |holds: bool, promise: String| {
            if !holds {
                self.tally.violations.push(format!("{id}: {promise}"));
            }
        };
        check(run["status"] == "done" && run["childCount"] == WORKERS, format!("it ended as {run}"));
        let every_call: Vec<_> = (0..CALLS).collect();
        for worker in 0..WORKERS {
            let own: Vec<_> = entries.iter().filter(|entry| entry.worker == worker).collect();
            let mut calls: Vec<_> = own.iter().map(|entry| entry.call).collect();
            // A worker's call starts once the one before it is finished, so only the latest may come again.
            calls.dedup();
            check(calls == every_call, format!("worker {worker} lost a call or repeated a finished one: {calls:?}"));
            for repeat in own.windows(2).filter(|pair| pair[0].call == pair[1].call) {
                check(repeat[0].key == repeat[1].key, format!("a repeat has another key: {repeat:?}"));
                check(repeat[0].life != repeat[1].life, format!("a call was repeated with no kill: {repeat:?}"));
            }
            let child = &run["children"][worker]["id"];
            check(own.iter().all(|entry| entry.run == *child), format!("worker {worker} was not always {child}"));
            let routed = run["output"].as_array().into_iter().flatten().filter(|event| event["worker"] == worker);
            let routed: Vec<_> = routed.map(|event| event["call"].clone()).collect();
            check(routed == every_call, format!("the events of worker {worker} arrived as {routed:?}"));
        }
        let keys: BTreeMap<_, _> = entries.iter().map(|entry| ((entry.worker, entry.call), &entry.key)).collect();
        check(keys.values().collect::<BTreeSet<_>>().len() == keys.len(), "two calls share a key".to_owned());
        self.tally.runs += 1;
        self.tally.calls += WORKERS * CALLS;
        self.tally.repeats += entries.len() - keys.len();
    }
}

impl Entry {
    fn parse(line: &str) -> Self {
        let [life, worker, call, key, run] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("bad entry: {line}")
        };
        let [life, worker, call] = [life, worker, call].map(|number| number.parse().expect(line));
        Self { life, worker, call, key: key.to_owned(), run: run.to_owned() }
    }
}
