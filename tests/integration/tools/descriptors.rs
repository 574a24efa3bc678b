//! More calls at once than the process has file descriptors for.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::loopback::{Response, Server};
use crate::models::wire::{Wire, say};
use crate::support::{Process, Sandbox, wait_until};

/// Makes `count` calls of `work` at once under `ulimit -n`, and gives their outputs.
fn fan_out(sandbox: &Sandbox, descriptors: usize, count: usize, mut agent: Value) -> Process {
    let invoke = json!({"src": "work", "forEach": format!("{{{{ range({count}) | list }}}}"), "concurrency": count, "onDone": "b"});
    agent["initial"] = json!("a");
    agent["states"] = json!({"a": {"invoke": invoke}, "b": {"type": "final", "output": "{{ event.output }}"}});
    sandbox.write("agent.json", agent.to_string());
    Process::spawn(
        sandbox.program("sh").args(["-c", &format!("ulimit -n {descriptors} && exec dormouse run agent.json --json")]),
    )
}

#[test]
fn commands_wait_for_descriptors_and_each_runs_once() {
    let sandbox = Sandbox::new();
    // Each waits for a lock that the test holds, so that as many run together as can.
    let lock = std::fs::File::create(sandbox.path("lock")).unwrap();
    lock.lock().unwrap();
    let command = ["sh", "-c", "echo >>started; exec flock --shared lock echo 1"];
    let process = fan_out(&sandbox, 1024, 400, json!({"tools": {"work": {"command": command, "atMostOnce": true}}}));
    wait_until("many commands to run", || sandbox.lines("started").len() >= 80);
    drop(lock);
    assert_eq!(process.wait().exits(0).json()["output"], json!(vec![1; 400]));
    assert_eq!(sandbox.lines("started").len(), 400);
}

#[test]
fn http_tools_and_models_wait_for_descriptors() {
    for is_model in [false, true] {
        let arrived = AtomicUsize::new(0);
        let server = Server::start(move |request| {
            arrived.fetch_add(1, Ordering::Relaxed);
            wait_until("many calls to be open", || arrived.load(Ordering::Relaxed) >= 60);
            if is_model { Wire::OpenAi.answer(request, &say("Yes")) } else { Response::json(200, json!("Yes")) }
        });
        let agent = if is_model {
            let model = json!({"provider": "openai", "model": "x", "baseUrl": server.url});
            json!({"models": {"m": model}, "requests": {"work": {"model": "m", "prompt": "Go"}}})
        } else {
            json!({"tools": {"work": {"http": {"url": server.url}}}})
        };
        let sandbox = Sandbox::new();
        let run = fan_out(&sandbox, 128, 400, agent).wait().exits(0).json();
        assert_eq!((&run["output"], server.requests().len()), (&json!(vec!["Yes"; 400]), 400));
        assert_eq!(run["usage"]["modelCalls"], if is_model { 400 } else { 0 });
    }
}

#[test]
fn a_low_soft_limit_is_raised_to_the_hard_one() {
    let sandbox = Sandbox::new();
    let states = json!({"a": {"invoke": {"src": "work", "onDone": "b"}}, "b": {"type": "final", "output": "{{ event.output }}"}});
    let agent = json!({"tools": {"work": {"command": ["sh", "-c", "ulimit -n"]}}, "initial": "a", "states": states});
    sandbox.write("agent.json", agent.to_string());
    let script = "ulimit -n 512 && ulimit -S -n 128 && exec dormouse run agent.json --json";
    assert_eq!(Process::spawn(sandbox.program("sh").args(["-c", script])).wait().exits(0).json()["output"], 512);
}
