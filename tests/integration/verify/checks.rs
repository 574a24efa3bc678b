//! The verdicts on an agent's checks: what is proved for all values, and what must not be.

use dormouse::verify::CheckVerdict::{self, Proved, Refuted, Undecided};
use dormouse::verify::{self, CheckResult, Explore};
use dormouse::{Manifest, Script};
use serde_json::json;

use crate::support::{Sandbox, pluck};

/// Judges a `never` that is added to a manifest. A script that refutes it must pass, and fail a step by that check.
#[track_caller]
fn judge(manifest: &str, goal: &str) -> CheckResult {
    let indent =
        manifest.lines().find(|line| !line.trim().is_empty()).map_or(0, |line| line.len() - line.trim_start().len());
    let text = format!("{manifest}\n{}checks: {}", " ".repeat(indent), json!({"it": {"never": goal}}));
    let manifest = Manifest::parse(&text).unwrap();
    let result = verify::check(&manifest, &Explore::default().max_states(1500)).unwrap().remove(0);
    assert_eq!(result.script.is_some(), result.verdict == Refuted, "{result:?}");
    assert_eq!(result.reason.is_some(), result.verdict == Undecided, "{result:?}");
    if let Some(script) = &result.script {
        let run = verify::simulate(&manifest, &Script::parse(&script.to_string()).unwrap()).unwrap();
        assert!(run.passed(), "{goal}: {script}: {run:#?}");
    }
    result
}

#[track_caller]
fn expect(manifest: &str, cases: &[(&str, CheckVerdict)]) {
    for (goal, verdict) in cases {
        let result = judge(manifest, goal);
        assert_eq!(result.verdict, *verdict, "{goal}: {result:#?}");
    }
}

const ORDER: &str = "
    actors: {charge: {}, ship: {}}
    initial: paying
    states:
      paying: {invoke: {id: payment, src: charge, retry: 2, onDone: shipping, onError: over}}
      shipping: {invoke: {src: ship, onDone: over, onError: stuck}}
      stuck: {on: {RESHIP: shipping}}
      over: {type: final}";

#[test]
fn rules_of_order_take_one_line_each() {
    let cases = [
        ("call.src == 'ship' and done.charge == 0", Proved),
        ("call.src == 'ship' and done.payment == 0", Proved),
        ("done.charge > 1", Proved),
        ("done.ship > done.charge", Proved),
        ("'over' in state and done.ship == 0", Refuted),
    ];
    expect(ORDER, &cases);
    expect(&ORDER.replace("RESHIP: shipping", "RESHIP: paying"), &[("done.charge > 1", Refuted), cases[0]]);
    expect(&ORDER.replace("onError: over", "onError: shipping"), &[(cases[0].0, Refuted)]);
}

#[test]
fn mail_after_the_web_needs_an_approval_however_many_calls_a_turn_has() {
    let manifest = "
        tools:
          web: {command: [web]}
          draft: {command: [mail]}
          mail: {command: [mail], approval: true}
        requests:
          prepare: {model: openai/m, prompt: Go., tools: [draft]}
          research: {model: openai/m, prompt: Go., tools: [web, mail]}
        initial: preparing
        states:
          preparing: {invoke: {src: prepare, onDone: researching}}
          researching: {invoke: {src: research, onDone: over}}
          over: {type: final}";
    let goal = "call.src in ['mail', 'draft'] and done.web > 0 and not call.approved";
    expect(manifest, &[(goal, Proved), ("call.src == 'mail' and done.web > 0", Refuted)]);
    expect(&manifest.replace("[web, mail]", "[web, mail, draft]"), &[(goal, Refuted)]);
    // With one turn of calls, only two at once can make it twice.
    let twice = judge(&manifest.replace("tools: [draft]", "tools: [draft], maxTurns: 1"), "done.draft > 1");
    assert!(twice.script.unwrap().to_string().matches(r#""name":"draft""#).count() == 2);
}

#[test]
fn a_number_with_no_bounds_and_free_text_do_not_stop_a_proof() {
    let manifest = "
        schemas: {events: {PAY: {type: object, required: [amount], properties: {amount: {type: number}, note: {type: string}}}}}
        actors: {pay: {}}
        context: {amount: 0, mood: null, paid: 0}
        initial: open
        states:
          open:
            on:
              PAY: {guard: '{{ event.amount <= 100 }}', target: paying, assign: {amount: '{{ event.amount }}'}}
              CHAT: {guard: \"{{ 'please' in event.text | lower }}\", assign: {mood: '{{ event.text }}'}}
          paying:
            invoke: {src: pay, input: {sum: '{{ context.amount }}'}, onDone: {target: open, assign: {paid: '{{ context.paid + 1 }}'}}}";
    expect(
        manifest,
        &[
            ("call.input.sum > 100", Proved),
            ("call.input.sum > 100.5 or context.paid < 0", Proved),
            ("call.input.sum >= 100", Refuted),
            ("call.input.sum > 99.5 and call.input.sum < 100", Refuted),
            ("context.paid == 4", Refuted),
            // It happens for a number that no guard suggests.
            ("call.input.sum * call.input.sum == 1369", Undecided),
        ],
    );
}

#[test]
fn what_no_sample_shows_is_undecided_and_never_proved() {
    let guarded = |guard: &str| {
        format!(
            "
            actors: {{look: {{}}}}
            initial: looking
            states:
              looking:
                invoke:
                  src: look
                  onDone: [{{guard: \"{{{{ {guard} }}}}\", target: rare}}, usual]
                  onError: [{{guard: \"{{{{ {guard} }}}}\", target: rare}}, usual]
              rare: {{type: final}}
              usual: {{type: final}}"
        )
    };
    for guard in
        ["now > 5000000000000", "run.id == 'x'", "event.error.status == 418", "event.output | string | reverse == 'ab'"]
    {
        let result = judge(&guarded(guard), "rare");
        assert_eq!(result.verdict, Undecided, "{guard}: {result:?}");
        assert!(result.reason.unwrap().contains("`look` succeeds or fails"));
    }
}

#[test]
fn any_child_can_be_cancelled_and_an_undo_is_a_call_like_any_other() {
    let manifest = "
        actors: {book: {}, release: {}}
        initial: booking
        states:
          booking: {invoke: {src: book, undo: release, onDone: waiting}}
          waiting: {invoke: {src: clerk, onDone: over, onError: abandoned}}
          abandoned: {}
          over: {type: final}
        agents:
          clerk: {initial: open, states: {open: {on: {OK: closed}}, closed: {type: final}}}";
    let abandoned = judge(manifest, "abandoned").script.unwrap();
    assert_eq!(abandoned["events"][0], json!({"to": "clerk", "cancel": true}), "{abandoned}");
    expect(
        manifest,
        &[
            ("call.src == 'release'", Refuted),
            ("done.release > 0", Refuted),
            ("call.src == 'release' and done.book == 0", Proved),
            ("call.src == 'clerk' and done.book == 0", Proved),
            ("clerk/closed", Refuted),
        ],
    );
}

#[test]
fn a_child_may_take_a_step_before_it_hears_that_it_is_cancelled() {
    let manifest = "
        actors: {first: {}, second: {}}
        initial: working
        states:
          working: {invoke: {src: worker, onDone: idle}, on: {STOP: idle}}
          idle: {}
        agents:
          worker:
            initial: one
            states: {one: {invoke: {src: first, onDone: two}}, two: {invoke: {src: second, onDone: end}}, end: {type: final}}";
    expect(
        manifest,
        &[
            ("call.src == 'second' and 'idle' in state", Undecided),
            ("call.src == 'second' and done.first == 0", Proved),
        ],
    );
}

#[test]
fn a_list_of_any_length_is_covered() {
    let manifest = "
        schemas: {input: {type: array, items: {type: integer, minimum: 1, maximum: 5000}}}
        actors: {charge: {}, ship: {}}
        initial: working
        states:
          working: {invoke: {src: order, forEach: '{{ input }}', onDone: over}}
          over: {type: final}
        agents:
          order:
            initial: paying
            states:
              paying: {invoke: {src: charge, input: {sum: '{{ input }}'}, onDone: shipping}}
              shipping: {invoke: {src: ship, onDone: over}}
              over: {type: final}";
    expect(
        manifest,
        &[
            ("call.src == 'ship' and done.charge == 0", Proved),
            ("call.src == 'charge' and call.input.sum > 5000", Proved),
            ("'over' in state and done.ship == 0", Refuted),
            ("done.charge > 1", Refuted),
            // It takes more items than start at once.
            ("call.src == 'charge' and done.order > 0", Undecided),
        ],
    );
}

#[test]
fn a_goal_that_some_value_cannot_be_put_to_is_not_proved() {
    let manifest = "{initial: over, states: {over: {type: final}},";
    for (schema, verdict) in [("{}", Undecided), ("{type: string}", Proved)] {
        let checks = "checks: {it: {never: 'input | length < 0'}}";
        let manifest = Manifest::parse(&format!("{manifest} schemas: {{input: {schema}}}, {checks}}}")).unwrap();
        let found = verify::check(&manifest, &Explore::default()).unwrap().remove(0);
        assert_eq!(found.verdict == Proved, verdict == Proved, "{schema}: {found:?}");
    }
}

#[test]
fn timers_fire_in_the_order_of_their_delays() {
    let manifest = "
        initial: waiting
        states:
          waiting: {after: {2h: late, 1h: reminded}}
          reminded: {type: final}
          late: {type: final}";
    expect(manifest, &[("late", Proved), ("reminded", Refuted)]);
}

#[test]
fn the_command_gives_each_verdict_and_can_require_a_proof() {
    let sandbox = Sandbox::new();
    let write = |checks: &str| sandbox.write("m.yaml", format!("{ORDER}\n    checks: {checks}"));
    write("{once: {never: 'done.charge > 1'}, ends: {reach: over}}");
    let found = sandbox.json(&["explore", "m.yaml", "--require-proof"]);
    assert_eq!(found["checks"][0], json!({"name": "once", "verdict": "proved"}));
    assert_eq!(pluck(&found["checks"], "verdict"), json!(["proved", "proved"]));

    write("{odd: {never: \"call.src == 'ship' and input | string | reverse == 'ab'\"}}");
    assert!(sandbox.run(&["explore", "m.yaml"]).exits(0).stdout.contains("no proof"));
    assert_eq!(sandbox.json_exiting(1, &["explore", "m.yaml", "--require-proof"])["checks"][0]["verdict"], "undecided");

    write("{twice: {reach: 'done.charge > 1'}, ../jam: {never: stuck}}");
    let found = sandbox.json_exiting(1, &["explore", "m.yaml", "--save", "found"]);
    assert_eq!(pluck(&found["checks"], "verdict"), json!(["refuted", "refuted"]));
    let run = sandbox.json(&["simulate", "m.yaml", "--script", "found/check-2----jam.script.json"]);
    assert_eq!((&run["error"]["code"], &run["error"]["check"]), (&json!("check-failed"), &json!("../jam")));

    write("{}");
    assert!(
        sandbox.refusal(2, "invalid-input", &["explore", "m.yaml", "--require-proof"]).contains("nothing to prove")
    );
}

#[test]
fn a_check_that_could_never_be_met_is_an_error() {
    let manifest = |check: &str| {
        let charge = "charge: {input: {properties: {amount: {}}}}";
        format!("{}\n    context: {{n: 0}}\n    checks: {{it: {check}}}", ORDER.replace("charge: {}", charge))
    };
    for (check, complaint) in [
        ("{never: shiping}", "did you mean `shipping`"),
        ("{never: \"'payed' not in state\"}", "no state `payed`"),
        ("{never: 'done.chrage > 1'}", "did you mean `charge`"),
        ("{never: \"call.src in ['ship', 'mail']\"}", "nothing calls `mail`"),
        ("{never: \"call.src == 'charge' and call.input.amout > 1\"}", "`amout`"),
        ("{reach: 'context.m > 1'}", "no field `m`"),
        ("{never: 'event.type == 1'}", "not `event.type`"),
        ("{never: 'step > 1'}", "cannot read `step`"),
        ("{never: over, reach: over}", "either `never` or `reach`"),
        ("{never: 'done.charge >'}", "not an expression"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("m.yaml", manifest(check));
        let findings = sandbox.json_exiting(2, &["lint", "m.yaml"]);
        assert!(findings[0]["message"].as_str().unwrap().contains(complaint), "{check}: {findings}");
        sandbox.run(&["explore", "m.yaml"]).exits(2);
    }
}

#[test]
fn an_agent_that_a_chat_calls_may_send_its_parent_an_internal_event() {
    let manifest = "
        context: {said: []}
        agents: {helper: {initial: over, states: {over: {type: final, entry: {send: {to: parent, event: ALARM}}}}}}
        requests: {talk: {model: openai/m, prompt: Go., history: said, tools: [helper]}}
        initial: talking
        states:
          talking: {invoke: {src: talk, onDone: over}, on: {ALARM: {target: alarmed, meta: {actor: internal}}}}
          alarmed: {type: final}
          over: {type: final}";
    expect(manifest, &[("alarmed", Refuted)]);
    expect(&manifest.replace("event: ALARM", "event: OTHER"), &[("alarmed", Proved)]);
}

#[test]
fn an_event_may_go_to_the_second_call_of_a_chat() {
    let manifest = "
        context: {said: []}
        agents:
          helper:
            initial: idle
            states: {idle: {on: {POKE: {target: poked, meta: {actor: internal}}}}, poked: {type: final}}
        requests: {talk: {model: openai/m, prompt: Go., history: said, tools: [helper]}}
        initial: talking
        states:
          talking: {invoke: {src: talk, onDone: over}, on: {GO: {actions: {send: {to: 'helper[1]', event: POKE}}}}}
          over: {type: final}";
    assert_ne!(judge(manifest, "helper/poked").verdict, Proved);
}

#[test]
fn a_success_counts_under_an_id_that_is_computed() {
    let manifest = r#"
        actors: {charge: {}}
        agents:
          helper:
            initial: working
            states:
              working: {entry: {spawn: {src: charge, id: "p{{ 'ay' }}"}}, on: {child.done: over}}
              over: {type: final}
        initial: helping
        states:
          helping: {invoke: {src: helper, onDone: waiting}}
          waiting: {on: {GO: paying}}
          paying: {invoke: {src: charge, id: pay, onDone: over}}
          over: {type: final}"#;
    let goal = "done.pay > 0 and 'waiting' in state";
    expect(manifest, &[(goal, Refuted)]);
    expect(&manifest.replace("p{{", "d{{"), &[(goal, Proved)]);
}

#[test]
fn a_count_that_is_only_compared_with_a_number_does_not_keep_a_search_going() {
    let text = "
        actors: {write: {}}
        initial: writing
        states:
          writing: {invoke: {src: write, onDone: review, onError: review}}
          review: {on: {REDO: writing, SEND: sent}}
          sent: {type: final}";
    let goals = Explore::default().reach("'sent' in state and done.write == 3").max_states(200);
    let found = verify::explore(&Manifest::parse(text).unwrap(), &goals).unwrap();
    assert!(found.complete && found.proved(), "{found:#?}");
}
