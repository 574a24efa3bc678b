//! Random agents, and what each must have done by its end.

use serde_json::{Map, Value as Json, json};

use super::limits::{Limits, MOST_TOKENS};

#[derive(Clone, Debug)]
pub enum Stage {
    /// A task that fails now and then, and is retried.
    Work,
    /// A task that is not retried, so that its failure fails the tree until a client retries that.
    Fragile,
    /// A task of the root that is undone if the root is cancelled.
    Booking,
    /// An `atMostOnce` tool.
    Once,
    /// A model that now and then answers 429.
    Model,
    Sleep(u64),
    /// Waits for `GO`.
    Ask,
    /// A task against a deadline, so that some results come late.
    Race(u64),
    /// This many children of the next agent, so many at a time.
    Children(usize, usize),
    /// A graph of two parallel tasks and a join.
    Graph,
    /// Two regions: a task, and timers among which `FLIP` moves, also through a history state.
    Parallel,
}

#[derive(Clone, Debug)]
pub struct Agents {
    /// The stages of each agent. The first is the root, and each may start the next.
    pub levels: Vec<Vec<Stage>>,
    pub limits: Option<Limits>,
    /// Whether workers do all tools but the undo.
    pub has_workers: bool,
}

impl Agents {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let depth = rng.usize(1..=3);
        // A tree that has undone its work is not retried, so no tree has both.
        let undoes = rng.u8(..4) == 0;
        let mut stage = |level: usize| match rng.u8(..if level + 1 < depth { 12 } else { 8 }) {
            0 | 1 | 6 if undoes && level == 0 => Stage::Booking,
            6 if undoes => Stage::Work,
            0 => Stage::Work,
            1 if rng.bool() => Stage::Model,
            1 => Stage::Once,
            2 => Stage::Sleep(*rng.choice(&[0, 5, 40, 4500]).unwrap()),
            3 => Stage::Ask,
            4 => Stage::Race(rng.u64(1..20)),
            5 => Stage::Graph,
            6 => Stage::Fragile,
            7 => Stage::Parallel,
            _ => Stage::Children(rng.usize(..4), rng.usize(1..4)),
        };
        let levels = (0..depth).map(|level| (0..3 - level.min(1)).map(|_| stage(level)).collect()).collect();
        Self { levels, limits: rng.bool().then(|| Limits::random(rng)), has_workers: false }
    }

    /// Writes the manifest. In the `upgraded` one, the root has a further field of that name.
    pub fn manifest(&self, upgraded: bool) -> Json {
        let node = |name: &str| {
            let invoke = json!({"src": "work", "input": format!("{{{{ run.id }}}}/{name}"), "retry": retry()});
            json!({"invoke": invoke, "patch": {"ran": name}, "on": {"ok": "join"}})
        };
        let graph = json!({
            "context": {"ran": []},
            "reducers": {"ran": "append"},
            "start": ["left", "right"],
            "nodes": {
                "left": node("left"),
                "right": node("right"),
                "join": {"join": true, "patch": {"ran": "join"}, "on": {"ok": "end"}},
                "end": {"type": "final", "output": "{{ context.ran }}"},
            },
        });
        let mut agents: Map<_, _> =
            (0..self.levels.len()).map(|level| (format!("level{level}"), self.chart(level))).collect();
        if upgraded {
            agents["level0"]["context"]["upgraded"] = true.into();
        }
        agents.insert("pair".to_owned(), graph);
        let mut tools = json!({
            "work": {"command": ["unused"]},
            "release": {"command": ["unused"]},
            "fragile": {"command": ["unused"]},
            "once": {"command": ["unused"], "atMostOnce": true},
        });
        if self.has_workers {
            tools["work"] = json!({"worker": true});
            tools["fragile"] = json!({"worker": true});
            tools["once"] = json!({"worker": true, "atMostOnce": true});
        }
        let mut manifest = json!({
            "entry": "level0",
            "tools": tools,
            "models": {"main": {"model": "openai/unused", "fallbackOn": "outage"}},
            "requests": {"ask": {"model": "main", "prompt": "Hello", "maxOutputTokens": MOST_TOKENS}},
            "agents": agents,
        });
        if let Some(limits) = &self.limits {
            limits.apply(&mut manifest, self.levels.len() - 1);
        }
        manifest
    }

    fn chart(&self, level: usize) -> Json {
        let mut states = Map::new();
        for (number, stage) in self.levels[level].iter().enumerate() {
            let note = json!({"emit": {"type": "PASSED", "stage": number}});
            let next =
                |mark: Json| json!({"target": format!("s{}", number + 1), "patch": {"trail": [mark]}, "actions": note});
            let (passed, output, input) =
                (next(json!(number)), next(json!("{{ event.output }}")), format!("{{{{ run.id }}}}/{number}"));
            let state = match stage {
                Stage::Work => json!({"invoke": {"src": "work", "input": input, "retry": retry(), "onDone": passed}}),
                Stage::Booking => {
                    let undo = json!({"src": "release", "input": format!("undo {number}"), "retry": retry()});
                    json!({"invoke": {"src": "work", "input": input, "retry": retry(), "undo": undo, "onDone": passed}})
                }
                Stage::Fragile => json!({"invoke": {"src": "fragile", "input": input, "onDone": passed}}),
                Stage::Parallel => json!({"type": "parallel", "onDone": passed, "states": regions(&input)}),
                Stage::Once => json!({"invoke": {"src": "once", "input": input, "onDone": passed, "onError": passed}}),
                Stage::Model => json!({"invoke": {"src": "ask", "input": input, "onDone": passed}}),
                Stage::Sleep(millis) => json!({"after": {millis.to_string(): passed}}),
                Stage::Ask => json!({"on": {"GO": passed}}),
                Stage::Race(millis) => json!({
                    "invoke": {"src": "work", "input": input, "onDone": passed, "onError": passed},
                    "after": {millis.to_string(): passed},
                }),
                Stage::Children(count, concurrency) => json!({"invoke": {
                    "id": format!("kid{number}"),
                    "src": format!("level{}", level + 1),
                    "forEach": format!("{{{{ range({count}) | list }}}}"),
                    "concurrency": concurrency,
                    "releaseSlots": self.limits.is_some_and(|limits| limits.releases_slots),
                    // Longer than any jump of the clock. It makes the children report when they are queued.
                    "timeout": "1000d",
                    "route": {"PASSED": "self"},
                    "onDone": output,
                }}),
                Stage::Graph => json!({"invoke": {"src": "pair", "onDone": output}}),
            };
            states.insert(format!("s{number}"), state);
        }
        states.insert(
            format!("s{}", self.levels[level].len()),
            json!({"type": "final", "output": "{{ context.trail }}"}),
        );
        json!({
            "context": {"trail": [], "heard": [], "added": []},
            "reducers": {"trail": "append", "heard": "append", "added": "append"},
            "initial": "s0",
            "on": {
                "PASSED": {"patch": {"heard": "{{ event.from }}:{{ event.stage }}"}},
                "ADD": {"patch": {"added": "{{ event.n }}"}},
            },
            "states": states,
        })
    }

    /// The output of a run of the agent at `level`.
    pub fn trail(&self, level: usize) -> Json {
        let mark = |(number, stage): (usize, &Stage)| match stage {
            Stage::Children(count, _) => json!(vec![self.trail(level + 1); *count]),
            Stage::Graph => json!(["left", "right", "join"]),
            _ => json!(number),
        };
        self.levels[level].iter().enumerate().map(mark).collect()
    }

    /// Lists what a root must undo, in order, if it is cancelled after this many stages.
    pub fn undos(&self, stages: usize) -> Vec<String> {
        let bookings =
            self.levels[0].iter().enumerate().take(stages).filter(|(_, stage)| matches!(stage, Stage::Booking));
        bookings.rev().map(|(number, _)| format!("undo {number}")).collect()
    }

    /// What such a run hears from its children: each child's part in order, and the children by name.
    pub fn heard(&self, level: usize) -> Vec<String> {
        let mut heard = Vec::new();
        for (number, stage) in self.levels[level].iter().enumerate() {
            let Stage::Children(count, _) = stage else { continue };
            for child in 0..*count {
                heard.extend((0..self.levels[level + 1].len()).map(|passed| format!("kid{number}[{child}]:{passed}")));
            }
        }
        heard
    }
}

fn regions(input: &str) -> Json {
    let busy = json!({"invoke": {"src": "work", "input": input, "retry": retry(), "onDone": "end"}});
    json!({
        "left": {"initial": "busy", "states": {"busy": busy, "end": {"type": "final"}}},
        "right": {"initial": "timed", "states": {
            "timed": {"initial": "first", "on": {"FLIP": "aside"}, "after": {"600": "end"}, "states": {
                "first": {"after": {"8": "second"}},
                "second": {},
                "last": {"type": "history", "history": "deep"},
            }},
            "aside": {"on": {"FLIP": "timed.last"}, "after": {"30": "timed.last"}},
            "end": {"type": "final"},
        }},
    })
}

fn retry() -> Json {
    json!({"attempts": 1000, "backoff": 3, "maxBackoff": 20})
}
