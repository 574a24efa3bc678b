use std::path::Path;

use super::*;
use crate::diagnostic::ManifestError;
use crate::machine::definition::agent::Signature;
use crate::machine::definition::program::ModelConfig;
use crate::manifest::{Manifest, Script};

fn findings(text: &str) -> Vec<Finding> {
    Manifest::lint_partly(Manifest::parse_partly(Path::new("manifest"), text), None)
}

#[track_caller]
fn expect(codes: &[&str], text: &str) {
    let found = findings(text);
    assert_eq!(
        found.iter().map(|finding| finding.code).collect::<Vec<_>>(),
        codes,
        "{:?}",
        ManifestError::new(found.clone())
    );
}

/// A statechart whose first state is `work`, followed by the final state `over`.
fn chart(root: &str, work: &str) -> String {
    format!("{root}\ninitial: work\nstates:\n  work: {work}\n  over: {{type: final}}")
}

const ASK: &str = "requests: {ask: {model: m, prompt: p}}";

#[test]
fn a_tool_that_a_built_in_hides() {
    expect(&["likely-mistake"], &chart("tools: {echo: {command: [cat]}}", "{invoke: {src: echo, onDone: over}}"));
}

#[test]
fn an_agents_key_beside_no_agent() {
    for key in ["labels: {customer: c7}", "bind: {customer: c7}"] {
        let found = findings(&format!("{key}\nagents: {{a: {{initial: s, states: {{s: {{type: final}}}}}}}}"));
        assert!(found.iter().any(|finding| finding.to_string().contains("has no effect on a file")), "{found:?}");
    }
}

#[test]
fn a_budget_that_cannot_count_a_model() {
    let with = |model: &str| {
        chart(&format!("limits: {{cost: 1}}\nmodels: {{m: {model}}}\n{ASK}"), "{invoke: {src: ask, onDone: over}}")
    };
    expect(&["no-effect"], &with("openai/a"));
    expect(&["no-effect"], &with("{model: openai/a, price: {input: 1}, fallback: [openai/b]}"));
    expect(&[], &with("{model: openai/a, price: {input: 1}, fallback: [ollama/b]}"));
}

#[test]
fn an_agent_that_its_own_model_can_call() {
    let with = |keys: &str| {
        let root = format!("id: deep\n{keys}\nrequests: {{ask: {{model: m, prompt: p, tools: [deep]}}}}");
        chart(&root, "{invoke: {src: ask, onDone: over}}")
    };
    expect(&["unbounded-tree"], &with(""));
    expect(&[], &with("limits: {runs: 50}"));
    expect(&["likely-mistake"], &with("limits: {runs: 50}\nconcurrency: 2"));
}

#[test]
fn a_misspelt_actor() {
    let marked = |actor: &str| chart("", &format!("{{on: {{NEXT: {{target: over, meta: {{actor: {actor}}}}}}}}}"));
    for actor in ["Internal", "interal", "Human"] {
        expect(&["no-effect"], &marked(actor));
    }
    expect(&[], &marked("model"));
}

#[test]
fn names_that_refer_to_nothing() {
    expect(&[], &chart("", "{on: {NEXT: over}}"));
    expect(&["unknown-source"], &chart("", "{invoke: {src: fetch, onDone: over}}"));
    expect(&["unknown-tool"], &chart("requests: {ask: {model: m, prompt: p, tools: [ask]}}", "{always: over}"));
    expect(&["unknown-guard"], &chart("", "{always: {guard: paid, target: over}}"));
    expect(&["unknown-action"], &chart("", "{entry: notify, always: over}"));
    expect(&["unknown-reducer"], &chart("context: {n: 0}\nreducers: {n: add}", "{always: over}"));
    expect(&["unknown-field"], &chart("", "{exit: {patch: {n: '{{ context.n }}'}}, always: over}"));
    expect(
        &[],
        &chart("schemas: {context: {allOf: [{properties: {n: {}}}]}}", "{exit: {patch: {n: 1}}, always: over}"),
    );
    expect(&["unknown-name"], &chart("", "{entry: {log: '{{ contxt.n }}'}, always: over}"));
    expect(&["unknown-name"], &chart("context: {total: 0}", "{entry: {log: '{{ context.totl }}'}, always: over}"));
    expect(
        &["undeclared-event"],
        &chart("schemas: {events: {PAY: {}}}", "{on: {PAY: over, PAID: over, child.done: over}}"),
    );
}

#[test]
fn a_mistake_is_reported_once_and_with_the_others() {
    expect(&["unknown-target"], &chart("", "{on: {NEXT: ovre}}"));
    let many = chart("", "{tag: x, entry: notify, on: {NEXT: {target: over, guard: '{{ 1 < }}'}}}");
    expect(&["unknown-key", "unknown-action", "bad-expression"], &many);
}

#[test]
fn states_that_cannot_be_reached_left_or_ended() {
    expect(&["dead-end", "unreachable-state"], &chart("", "{on: {NEXT: {actions: {log: hi}}}}"));
    expect(
        &["unreachable-state"],
        &chart("", "{always: [over, other]}\n  other: {initial: a, states: {a: {}}, always: over}"),
    );
    expect(&["missing-final"], "{initial: a, states: {a: {on: {NEXT: b}}, b: {on: {NEXT: a}}}}");
    expect(&["final-without-output"], &chart("schemas: {output: {type: string}}", "{always: over}"));
    expect(&[], &chart("schemas: {output: {type: [string, 'null']}}", "{always: over}"));
}

#[test]
fn a_region_is_left_when_another_leaves_the_parallel_state() {
    let regions = |target| format!("{{type: parallel, states: {{idle: {{}}, busy: {{on: {{STOP: {target}}}}}}}}}");
    expect(&[], &chart("id: m", &regions("'#m.over'")));
    expect(&["dead-end", "dead-end", "unreachable-state"], &chart("id: m", &regions("busy")));
}

#[test]
fn history_leads_to_its_default() {
    expect(&[], &chart("", "{initial: h, states: {h: {type: history, target: a}, a: {}}, on: {STOP: over}}"));
}

#[test]
fn decisions() {
    let decide = |allowed: &str, on: &str| {
        chart("", &format!("{{invoke: {{src: agent.decide, input: {{model: m{allowed}}}}}, on: {on}}}"))
    };
    let human = "{SIGN: {target: over, meta: {actor: human}}, SKIP: over}";
    expect(&[], &decide("", human));
    expect(&["decide-allows-human-event"], &decide(", allowedEvents: [SIGN, SKIP]", human));
    expect(&["decide-without-events"], &decide("", "{SIGN: {target: over, meta: {actor: human}}}"));
    expect(&["decide-without-events"], &decide(", allowedEvents: [OTHER]", "{SKIP: over}"));
    expect(&["unknown-name"], &decide(", allowedEvents: [SKIP, SIGM]", human));
    expect(&[], &decide(", allowedEvents: [OTHER]", "{'*': over}"));
    let graph =
        "{start: a, nodes: {a: {invoke: {src: agent.decide, input: {model: m}}, on: {ok: z}}, z: {type: final}}}";
    expect(&["decide-without-events"], graph);
}

#[test]
fn loops_around_a_model() {
    let looping = |root: &str, exit: &str| {
        let work = format!(
            "{{invoke: {{src: ask, onDone: [{{guard: '{{{{ {exit} }}}}', target: over}}, again]}}}}\n  again: {{always: work}}"
        );
        chart(&format!("{ASK}\ncontext: {{rounds: 0}}\n{root}"), &work)
    };
    expect(&["unbounded-model-loop"], &looping("", "event.output"));
    expect(&[], &looping("", "event.output or context.rounds > 2"));
    expect(&[], &looping("limits: {modelCalls: 5}", "event.output"));
    expect(
        &[],
        &chart(ASK, "{invoke: {src: ask, onDone: idle}}\n  idle: {on: {MORE: work, STOP: over}, after: {1h: work}}"),
    );
    let graph =
        "start: a\nnodes: {a: {invoke: {src: ask}, signal: '{{ output }}', on: {more: a, stop: z}}, z: {type: final}}";
    expect(&["unbounded-model-loop"], &format!("{ASK}\n{graph}"));
}

#[test]
fn routes() {
    let kid = "agents: {kid: {initial: z, states: {z: {type: final, entry: {emit: {type: TICK}}}}}}";
    let routed = |route: &str, on: &str| {
        chart(kid, &format!("{{invoke: {{src: kid, route: {route}, onDone: over}}, on: {on}}}"))
    };
    expect(&[], &routed("{TICK: self}", "{TICK: {}}"));
    expect(&[], &routed("{'*': self}", "{TICK: {}}"));
    for (route, on) in [
        ("{TICK: self}", "{}"),
        ("{'*': self}", "{}"),
        ("{TOCK: self}", "{TOCK: {}}"),
        ("{TICK: twin}", "{}"),
        ("{TICK: kid}", "{}"),
    ] {
        expect(&["unhandled-route"], &routed(route, on));
    }
}

#[test]
fn parallel_writes_conflict_only_in_one_super_step() {
    let graph = |root: &str, nodes: &str| {
        format!("context: {{x: 0}}\n{root}\nstart: [a, b]\nnodes: {{{nodes}, z: {{type: final}}}}")
    };
    let both = "a: {patch: {x: 1}, on: {ok: z}}, b: {patch: {x: 2}, on: {ok: z}}";
    expect(&["write-conflict"], &graph("", both));
    expect(&[], &graph("reducers: {x: sum}", both));
    let uneven = |join| {
        format!(
            "a: {{on: {{ok: meet}}}}, b: {{on: {{ok: c}}}}, c: {{patch: {{x: 1}}, on: {{ok: meet}}}}, meet: {{join: {join}, patch: {{x: 2}}, on: {{ok: z}}}}"
        )
    };
    expect(&["write-conflict"], &graph("", &uneven(false)));
    expect(&[], &graph("", &uneven(true)));
}

#[test]
fn nodes_that_cannot_be_reached_left_or_ended() {
    expect(&["missing-final", "dead-end", "unreachable-state"], "start: a\nnodes:\n  a: {}\n  b: {on: {ok: a}}");
    let ending = |required| {
        format!(
            "{{schemas: {{output: {{required: [{required}]}}}}, context: {{x: 0}}, start: z, nodes: {{z: {{type: final}}}}}}"
        )
    };
    expect(&[], &ending("x"));
    expect(&["final-without-output"], &ending("y"));
}

#[test]
fn the_host_or_the_script_must_answer_for_tasks_models_and_guards() {
    let work = "{invoke: [{src: ask}, {src: pay, id: first}], always: {guard: ready, target: over}}";
    let manifest = Manifest::parse(&chart(&format!("{ASK}\nactors: {{pay: {{}}, unused: {{}}}}"), work)).unwrap();
    let codes = |registry: &Registry, script: &str, known: &str| {
        let knows = |name: &str, _: Option<&ModelConfig>| name == known;
        let found = manifest.unrunnable(registry, Some(&Script::parse(script).unwrap().inner), &knows);
        found.iter().map(|finding| finding.code).collect::<Vec<_>>()
    };
    let mut registry = Registry::default();
    assert_eq!(codes(&registry, "", ""), ["unknown-model", "unknown-source", "unknown-guard"]);
    assert!(
        codes(&registry, "{replies: {ask: {output: 1}, first: {output: 2}}, guards: {ready: true}}", "").is_empty()
    );
    registry.tasks.insert("pay".into(), Signature::default());
    registry.guards.insert("ready".into(), std::sync::Arc::new(|_, _| Ok(true)));
    assert!(codes(&registry, "", "m").is_empty());
}
