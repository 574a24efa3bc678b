//! A server with an access file: who gets in, and what each role sees and does.

use std::time::SystemTime;

use dormouse::server::{Access, Api};
use dormouse::store::MemoryStore;
use dormouse::{Caller, Coordinator, Manifest};
use jsonwebtoken::{EncodingKey, Header};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::server::{RUNTIME, Reply, Server, request, send};
use crate::support::{Process, Sandbox};

const AGENTS: &str = r#"
entry: support
tools:
  leak: {command: [sh, -c, 'echo "[$TOKEN_ADMIN$JWT_SECRET]"']}
agents:
  support:
    context: {kept: "{{ input }}"}
    initial: open
    states:
      open:
        invoke: {id: helper, src: helper, input: "{{ input }}"}
        on: {MESSAGE: {actions: {emit: {type: REPLY, text: hello}}}, APPROVE: end, REFUND: end}
      end: {type: final, output: "{{ context.kept }}"}
  helper:
    initial: open
    states: {open: {entry: {emit: {type: FOUND, data: "{{ input }}"}}, on: {MESSAGE: open}}}
  billing:
    initial: asking
    states: {asking: {invoke: {src: leak, onDone: {target: end}}}, end: {type: final, output: "{{ event.output }}"}}
"#;
const ACTIONS: [&str; 14] = [
    "read", "start", "send", "stream", "pause", "resume", "cancel", "retry", "fork", "upgrade", "delete", "audit",
    "metrics", "work",
];
const JWT_SECRET: &str = "a secret that is at least 32 bytes long";
const ADMIN: &str = "the-admin-token";
/// In the input, the context and the output of Alice's runs.
const PRIVATE: &str = "what-alice-wrote";

fn access_file() -> Value {
    let labels = json!({"customer": "{{ caller.sub }}"});
    let mut roles = json!({
        "admin": {"can": "all"},
        "reviewer": {"can": ["read", "send"], "events": ["APPROVE"]},
        "customer": {"can": ["start", "send", "stream"], "agents": ["support"], "events": ["MESSAGE"], "labels": labels},
        "tenant": {"can": "all", "labels": labels},
        "accountant": {"can": "all", "agents": ["billing"]},
        "supporter": {"can": "all", "agents": ["support"]},
        "team": {"can": ["read"], "labels": {"team": "{{ caller.team }}"}},
    });
    for action in ACTIONS {
        roles[format!("only-{action}")] = json!({"can": [action]});
    }
    json!({
        "callers": [{"name": "ops", "tokenEnv": "TOKEN_ADMIN", "role": "admin"}],
        "jwt": {"secretEnv": "JWT_SECRET", "issuer": "issuer", "audience": "dormouse"},
        "roles": roles,
    })
}

fn command(sandbox: &Sandbox, access: &str) -> std::process::Command {
    sandbox.write("m.yaml", AGENTS);
    sandbox.write("access.yaml", access);
    let mut command = sandbox.command(&["serve", "m.yaml", "--listen", "127.0.0.1:0", "--access", "access.yaml"]);
    command.env("TOKEN_ADMIN", ADMIN).env("JWT_SECRET", JWT_SECRET);
    command
}

fn serve(sandbox: &Sandbox) -> Server {
    Server::start(&mut command(sandbox, &access_file().to_string()))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn claims(name: &str, role: &str) -> Value {
    json!({"sub": name, "role": role, "iss": "issuer", "aud": "dormouse", "exp": now() + 3600})
}

fn sign(claims: &Value, secret: &str) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap()).unwrap()
}

fn token(name: &str, role: &str) -> String {
    sign(&claims(name, role), JWT_SECRET)
}

/// Makes a request such as `GET /runs`.
fn ask(server: &Server, token: &str, line: &str, body: Value) -> Reply {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request = server.request(method.parse().unwrap(), path);
    if !token.is_empty() {
        request = request.bearer_auth(token);
    }
    send(if method == "POST" { request.json(&body) } else { request })
}

fn get(server: &Server, token: &str, path: &str) -> Reply {
    ask(server, token, &format!("GET {path}"), Value::Null)
}

/// Starts a run as Alice, and gives the id of its child.
fn start_as_alice(server: &Server, id: &str) -> String {
    ask(server, &token("alice", "customer"), "POST /runs?wait=60s", json!({"id": id, "input": PRIVATE})).is(202);
    get(server, ADMIN, &format!("/runs/{id}")).is(200)["children"][0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn a_caller_cannot_take_the_name_or_the_keys_of_another_nor_learn_of_a_hidden_parent() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    let child = start_as_alice(&server, "a");
    for name in ["ops", "webhooks/payments"] {
        get(&server, &token(name, "tenant"), "/me").is(403);
    }
    let message = json!({"messageId": "webhooks/payments/1", "content": "hello", "conversationId": "a"});
    ask(&server, &token("alice", "customer"), "POST /messages", message).is(403);
    let (alice, key) = (token("alice", "customer"), "webhooks/payments/1");
    send(server.request(Method::POST, "/runs/a/events/MESSAGE").bearer_auth(&alice).header("Idempotency-Key", key))
        .is(403);
    ask(&server, &alice, "POST /runs/a/events/MESSAGE?keyField=id", json!({"id": key})).is(403);
    let turn = json!({"threadId": "a", "runId": "1", "messages": [{"id": key, "role": "user", "content": "hello"}]});
    ask(&server, &alice, "POST /agents/support/ag-ui", turn).is(403);
    get(&server, &token("bob", "tenant"), "/runs?parent=a").is(404);
    let fork = format!("POST /runs/{child}/fork");
    ask(&server, &token("carol", "supporter"), &fork, json!({"at": 0})).is(403);
}

#[test]
fn a_label_that_only_looks_like_an_expression_is_refused() {
    let sandbox = Sandbox::new();
    for label in ["caller.sub", "${caller.sub}"] {
        let file = json!({"roles": {"customer": {"can": "all", "labels": {"customer": label}}}});
        let refused = Process::spawn(&mut command(&sandbox, &file.to_string())).wait();
        assert!(refused.stderr.contains("is fixed text"), "{}", refused.stderr);
    }
}

#[test]
fn a_dry_run_is_refused_by_a_route_that_has_none() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    start_as_alice(&server, "a");
    let before = get(&server, ADMIN, "/runs").is(200);
    let document = get(&server, ADMIN, "/openapi.json").is(200);
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            if method != "get" && !operation["parameters"].to_string().contains("dryRun") {
                let path = path.replace("{id}", "a").replace("{name}", "support").replace("{type}", "upgrade");
                let line = format!("{} {path}?dryRun=true", method.to_uppercase());
                let reply = ask(&server, ADMIN, &line, json!({}));
                assert!(reply.status == 400 && reply.text.contains("dryRun"), "{line}: {reply:?}");
            }
        }
    }
    for action in ["cancel", "pause", "resume", "retry"] {
        ask(&server, ADMIN, &format!("POST /runs/a/{action}"), json!({"dryRun": true})).is(400);
    }
    send(server.request(Method::DELETE, "/runs/a?cancel=true").bearer_auth(ADMIN).json(&json!({"dryRun": true})))
        .is(400);
    assert_eq!(get(&server, ADMIN, "/runs").is(200), before);
}

#[test]
fn a_forbidden_send_is_audited_with_its_event() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    start_as_alice(&server, "a");
    for (name, role) in [("alice", "customer"), ("dora", "only-read")] {
        ask(&server, &token(name, role), "POST /runs/a/events", json!({"type": "REFUND"})).is(403);
        ask(&server, &token(name, role), "POST /runs/a/events/APPROVE", json!({})).is(403);
        let audit = get(&server, ADMIN, &format!("/audit?caller={name}")).is(200);
        let refused = audit["items"].as_array().unwrap().iter().filter(|entry| entry["result"] == "forbidden");
        let mut events = Vec::from_iter(refused.map(|entry| entry["event"].as_str()));
        events.sort();
        assert_eq!(events, [Some("APPROVE"), Some("REFUND")], "{audit}");
    }
}

#[test]
fn an_empty_key_is_refused_rather_than_shared_by_all_events() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    start_as_alice(&server, "a");
    let said =
        ask(&server, ADMIN, "POST /runs/a/events/MESSAGE?keyField=id", json!({"id": ""})).refuses(400, "invalid-input");
    assert_eq!(said, "the event's key is empty");
}

/// What a role must have for each route, written apart from the server's own table.
fn needed_for(route: &str) -> &str {
    match route {
        "GET /healthz" | "GET /readyz" | "POST /webhooks/{name}" => "nothing",
        "GET /me" => "a token",
        "GET /metrics" => "metrics",
        "GET /audit" => "audit",
        "POST /workers" | "POST /workers/{id}/poll" | "DELETE /workers/{id}" => "work",
        "GET /runs/{id}/stream" | "POST /agents/{name}/ag-ui" => "stream",
        "POST /runs" | "POST /schedules/{name}/trigger" => "start",
        "POST /schedules/{name}/pause" => "pause",
        "POST /schedules/{name}/resume" => "resume",
        "POST /messages" | "POST /runs/{id}/events" | "POST /runs/{id}/events/{type}" => "send",
        "POST /bulk/{action}" => "cancel",
        "DELETE /runs/{id}" => "delete",
        _ if route.starts_with("GET ") => "read",
        _ => route.strip_prefix("POST /runs/{id}/").unwrap_or_else(|| panic!("say what {route} needs")),
    }
}

#[test]
fn every_route_is_closed_to_whom_it_should_be() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    let document = get(&server, ADMIN, "/openapi.json").is(200);
    let mut routes = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        routes.extend(methods.as_object().unwrap().keys().map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert!(routes.len() > 20, "{routes:?}");
    for (number, route) in routes.iter().enumerate() {
        let (needed, id) = (needed_for(route), format!("run-of-alice-{number}"));
        let child = start_as_alice(&server, &id);
        if needed == "stream" {
            ask(&server, ADMIN, &format!("POST /runs/{id}/events?wait=60s"), json!({"type": "APPROVE"})).is(200);
        }
        let call = |token: &str, id: &str| {
            let line = route.replace("{id}", id).replace("{name}", "support").replace("{type}", "MESSAGE");
            let body = match route.rsplit('/').next().unwrap() {
                "events" => json!({"type": "MESSAGE"}),
                "messages" => json!({"messageId": "m", "content": "hi", "conversationId": id}),
                "runs" => json!({"id": id}),
                "fork" => json!({"at": 0}),
                _ => json!({}),
            };
            ask(&server, token, &line.replace("{action}", "cancel?agent=support"), body)
        };
        if needed == "nothing" {
            assert!(!call("", &id).text.contains("alice"), "{route}");
            continue;
        }
        for wrong in ["", "a-wrong-token"] {
            call(wrong, &id).refuses(401, "unauthorized");
        }

        // Another customer, and a role for another agent, can do all but reach this tree.
        let before = get(&server, ADMIN, &format!("/runs/{id}")).is(200);
        for other in [token("bob", "tenant"), token("carol", "accountant")] {
            for id in [&id, &child] {
                let reply = call(&other, id);
                let said = reply.text.replace(id.as_str(), "ID");
                assert!(!said.contains("alice"), "{route}: {said}");
                if route.contains("{id}") && needed != "work" {
                    assert_eq!(
                        (reply.status, said),
                        (404, call(&other, "missing").text.replace("missing", "ID")),
                        "{route}"
                    );
                }
            }
        }
        assert_eq!(get(&server, ADMIN, &format!("/runs/{id}")).is(200), before, "{route} changed the run");

        for action in ACTIONS {
            let reply = call(&token("dora", &format!("only-{action}")), &id);
            assert_eq!(
                reply.status != 403,
                [action, "a token"].contains(&needed),
                "{route} as {action}: {}",
                reply.text
            );
            assert!(action == "read" || !reply.text.contains(PRIVATE), "{route} as {action}: {}", reply.text);
        }
    }
}

#[test]
fn a_customer_talks_to_their_own_runs_and_sees_only_replies() {
    let sandbox = Sandbox::new();
    let (server, alice, bob) = (serve(&sandbox), token("alice", "customer"), token("bob", "customer"));
    let child = start_as_alice(&server, "a");
    assert_eq!(get(&server, ADMIN, "/runs/a").is(200)["labels"], json!({"customer": "alice"}));
    let answer = ask(&server, &alice, "POST /runs/a/events", json!({"type": "MESSAGE"})).is(200);
    assert_eq!(Vec::from_iter(answer.as_object().unwrap().keys()), ["id", "agent", "status", "step"]);

    ask(&server, &alice, "POST /runs/a/events", json!({"type": "REFUND"})).refuses(403, "forbidden");
    ask(&server, &alice, "POST /runs/a/events/REFUND", json!({"type": "MESSAGE"})).refuses(403, "forbidden");
    let twice = server.request(Method::POST, "/runs/a/events").body(r#"{"type": "MESSAGE", "type": "REFUND"}"#);
    send(twice.bearer_auth(&alice)).refuses(400, "invalid-input");
    ask(&server, &alice, "POST /runs", json!({"agent": "billing"})).refuses(403, "forbidden");
    ask(&server, &alice, "POST /runs/new/events/MESSAGE?start=billing", json!({})).refuses(403, "forbidden");
    ask(&server, &token("x", "only-send"), "POST /runs/new/events/MESSAGE?start=support", json!({}))
        .refuses(403, "forbidden");
    ask(&server, &token("x", "only-resume"), "POST /runs/a/resume", json!({"until": "{{ true }}"}))
        .refuses(403, "forbidden");
    ask(&server, &token("x", "only-retry"), "POST /runs/a/retry?upgrade=true", json!({})).refuses(403, "forbidden");

    ask(&server, &alice, "POST /runs", json!({"labels": {"tier": "gold"}})).refuses(403, "forbidden");
    ask(&server, &alice, "POST /runs", json!({"id": "posing", "labels": {"customer": "bob"}})).is(202);
    ask(&server, &token("x", "only-retry"), "POST /runs/a/retry", json!({"upgrade": true})).refuses(403, "forbidden");

    // Whether the input matches must not show.
    let taken = [json!(PRIVATE), json!("a guess")]
        .map(|input| ask(&server, &bob, "POST /runs", json!({"id": "a", "input": input})));
    assert_eq!(taken.map(|reply| reply.refuses(409, "conflict")), ["the id `a` is taken"; 2]);
    ask(&server, &bob, "POST /runs", json!({"id": "b", "input": 1})).is(202);
    let listed = get(&server, &token("bob", "tenant"), "/runs").is(200);
    assert_eq!(crate::support::pluck(&listed["items"], "id"), json!(["b"]));

    ask(&server, &token("erin", "reviewer"), "POST /runs/a/events?wait=60s", json!({"type": "APPROVE"})).is(200);
    let stream = get(&server, &alice, "/runs/a/stream?children=true").text;
    let events = stream.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    let events =
        Vec::from_iter(events.map(|frame| frame["event"].clone()).filter(|event| event["type"] != "run.waiting"));
    assert_eq!(
        events,
        [json!({"type": "run.started"}), json!({"type": "REPLY", "text": "hello"}), json!({"type": "run.completed"})]
    );
    assert!(!get(&server, &alice, &format!("/runs/{child}/stream")).text.contains(PRIVATE));
    assert!(get(&server, ADMIN, &format!("/runs/{child}/stream")).text.contains(PRIVATE));

    let audit = get(&server, ADMIN, "/audit?run=a").is(200);
    let has_entry = |by: &str, result: bool| {
        audit["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|entry| entry["by"] == by && (entry["result"] == "forbidden") != result)
    };
    assert!(has_entry("erin", true) && has_entry("alice", false) && !audit.to_string().contains(PRIVATE), "{audit}");

    let me = get(&server, &alice, "/me").is(200);
    assert_eq!((&me["name"], &me["can"]), (&json!("alice"), &json!(["start", "send", "stream"])));
}

#[test]
fn a_token_must_be_signed_in_date_and_meant_for_this_server() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    let with = |claim: &str, value: Value| {
        let mut claims = claims("alice", "admin");
        claims[claim] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        sign(&claims, JWT_SECRET)
    };
    let good = token("alice", "admin");
    // The header is {"alg":"none"}.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", good.split('.').nth(1).unwrap());
    for (token, status, cause) in [
        (with("exp", json!(now() - 30)), 401, "expired"),
        (with("exp", Value::Null), 401, "no `exp`"),
        (with("nbf", json!(now() + 600)), 401, "not valid yet"),
        (with("aud", json!("another")), 401, "another audience"),
        (with("aud", Value::Null), 401, "no `aud`"),
        (with("iss", json!("another")), 401, "another issuer"),
        (with("sub", json!("")), 401, "`sub`"),
        (sign(&claims("alice", "admin"), "another secret, also of 32 bytes or more"), 401, "signature"),
        (unsigned, 401, "signed"),
        (with("role", json!("king")), 403, "no role"),
        (token("alice", "team"), 403, "label `team`"),
        (with("role", json!(["guest", "reviewer"])), 200, "reviewer"),
    ] {
        let reply = get(&server, &token, "/me");
        assert!(reply.status == status && reply.text.contains(cause), "{cause}: {reply:?}");
    }

    start_as_alice(&server, "a");
    let stream = get(&server, &with("exp", json!(now() + 2)), "/runs/a/stream");
    assert!(stream.status == 200 && !stream.text.contains("run.completed"), "the stream must end with its token");
}

#[test]
fn the_secrets_of_the_file_reach_no_tool() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    assert_eq!(ask(&server, ADMIN, "POST /runs?wait=60s", json!({"agent": "billing"})).is(202)["output"], json!([]));
}

#[test]
fn a_mistake_in_the_file_stops_the_server_and_is_named() {
    let sandbox = Sandbox::new();
    for (file, cause) in [
        ("roles: {a: {can: [reed]}}", "roles.a: `can`"),
        ("roles: {a: {can: all, label: {a: b}}}", "unknown field `label`"),
        ("roles:\n  a:\n    can: all\n    labels:\n", "roles.a: `labels`"),
        ("roles: {a: {can: all, labels: {a: '{{ input.a }}'}}}", "only `caller`"),
        ("roles: {a: {can: [audit], agents: [support]}}", "tells of every run"),
        ("callers: [{name: a, tokenEnv: TOKEN_ADMIN, role: boss}]", "no role `boss`"),
        ("{callers: [{name: a, tokenEnv: UNSET, role: a}], roles: {a: {can: all}}}", "UNSET must be set"),
        (
            "{callers: [{name: a, tokenEnv: hunter2, role: a}], roles: {a: {can: all}}}",
            "name of an environment variable",
        ),
        ("jwt: {secretEnv: TOKEN_ADMIN, issuer: a, audience: b}", "at least 32 bytes"),
        ("jwt: {jwksUrl: 'http://id.invalid/keys', issuer: a, audience: b}", "https://"),
        ("webhooks: {a: {scheme: standard, secretEnv: JWT_SECRET, run: a, event: A}}", "webhooks.a: a Standard"),
    ] {
        let said = Process::spawn(&mut command(&sandbox, file)).wait().exits(2).stderr;
        assert!(said.contains(cause) && !said.contains("hunter2") && !said.contains(ADMIN), "{file}: {said}");
    }
    let both = Process::spawn(command(&sandbox, "{}").env("DORMOUSE_TOKEN", "token")).wait();
    assert!(both.exits(2).stderr.contains("DORMOUSE_TOKEN"));
}

#[test]
fn a_program_brings_its_own_check_and_nests_the_routes() {
    let url = RUNTIME.block_on(async {
        let builder = Coordinator::builder().store(MemoryStore::new()).manifest(Manifest::parse(AGENTS).unwrap());
        let roles = "\u{FEFF}roles:\r\n  member: {can: [start, read], labels: {owner: '{{ caller.name }}'}}\r\n";
        let api = Api::new(builder.start().await.unwrap())
            .access(Access::parse(roles, |_| None).unwrap())
            .authenticate(|request| async move {
                Some(Caller::new(request.headers.get("x-user")?.to_str().ok()?).role("member"))
            });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/agents", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().nest("/agents", api.router())).into_future());
        url
    });
    let call = |user: &str, method, path: &str| {
        send(request(method, &format!("{url}{path}")).header("x-user", user).body(r#"{"id": "a"}"#))
    };
    call("alice", Method::POST, "/runs").is(202);
    assert_eq!(call("alice", Method::GET, "/runs/a").is(200)["labels"], json!({"owner": "alice"}));
    call("bob", Method::GET, "/runs/a").refuses(404, "not-found");
    call("alice", Method::POST, "/runs/a/cancel").refuses(403, "forbidden");
    send(request(Method::GET, &format!("{url}/runs"))).refuses(401, "unauthorized");
    // The check may go by a cookie, which a foreign page could make a browser send.
    send(
        request(Method::GET, &format!("{url}/runs"))
            .header("x-user", "alice")
            .header("origin", "https://foreign.invalid"),
    )
    .refuses(403, "forbidden");
}
