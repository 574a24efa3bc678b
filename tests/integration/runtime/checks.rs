//! The runtime through the library: hibernation, pauses, time travel, streams and limits.
//!
//! Every backend passes these. The services suite includes this file by `#[path]`.

use std::sync::Arc;
use std::time::Duration;

use dormouse::store::{self, Commit, MemoryStore, Scan, Store, Write};
use dormouse::{
    Builder, Coordinator, Delivery, Error, Filter, Follow, Fork, Frame, Launch, Manifest, Run, Status, Until,
};
use futures::TryStreamExt;
use serde_json::{Value, json};

const TALLY: &str = r#"
id: tally
context: {count: 0}
initial: open
states:
  open:
    on:
      ADD: {assign: {count: "{{ context.count + 1 }}"}}
      CLOSE: closing
  closing: {invoke: {src: echo, input: "{{ context.count }}", onDone: closed}}
  closed: {type: final, output: "{{ context.count }}"}
"#;

const TEAM: &str = r#"
id: team
context: {heard: []}
reducers: {heard: append}
agents:
  member:
    initial: working
    states:
      working:
        invoke: {src: echo, input: "{{ input }}", onDone: {target: asking, actions: {emit: {type: READY, n: "{{ input }}"}}}}
      asking: {on: {YES: agreed, NO: refused}}
      agreed: {type: final, output: "{{ input * 2 }}"}
      refused: {type: final, error: {code: refused}}
initial: polling
states:
  polling:
    invoke: {src: member, forEach: "{{ input }}", route: {READY: self}, onDone: done}
    on: {READY: {patch: {heard: "{{ event.n }}"}}}
  done: {type: final, output: "{{ event.output }}"}
"#;

/// One store, which a check may open several times.
#[derive(Default)]
pub struct Backend {
    url: Option<String>,
    /// Used when there is no URL.
    memory: MemoryStore,
}

impl Backend {
    async fn open(&self) -> Arc<dyn Store> {
        match &self.url {
            Some(url) => store::open(url).await.unwrap(),
            None => Arc::new(self.memory.clone()),
        }
    }
}

/// Passes the name of every check to a macro.
macro_rules! with_checks {
    ($then:ident) => {
        $then! {
            events_that_race_with_hibernation_are_all_taken,
            no_more_than_max_awake_idle_runs_stay_in_memory,
            a_sleeping_parent_gets_each_result_once_and_lists_what_its_children_wait_for,
            one_id_launched_many_times_at_once_is_one_run,
            a_key_works_once_even_after_the_end_and_a_step_guards_against_stale_answers,
            a_pause_holds_events_across_a_restart_and_a_breakpoint_stops_before_the_work,
            a_retry_keeps_finished_children_and_takes_up_the_failed_and_the_cancelled,
            a_fork_starts_paused_with_fresh_children_and_leaves_the_original_alone,
            a_stream_resumes_exactly_after_any_frame,
            lists_page_through_roots_and_descendants_once,
            pruning_leaves_no_key_of_a_finished_tree_and_frees_its_id,
            an_upgrade_adds_new_fields_or_names_what_does_not_fit,
            a_store_of_a_newer_format_is_refused_by_name,
        }
    };
}

/// Runs every check, each on the empty store that `url` gives for its number.
pub async fn check_all(url: impl Fn(usize) -> String) {
    let mut backends = (1..).map(|number| Backend { url: Some(url(number)), ..Backend::default() });
    macro_rules! run {
        ($($check:ident,)*) => {$(
            eprintln!("checking that {}", stringify!($check));
            Box::pin($check(&backends.next().unwrap())).await;
        )*};
    }
    with_checks!(run);
}

async fn builder(backend: &Backend, manifest: &str) -> Builder {
    Coordinator::builder().store(backend.open().await).manifest(Manifest::parse(manifest).unwrap())
}

async fn launch(coordinator: &Coordinator, id: &str, input: Value) -> Run {
    let run = coordinator.launch(Launch::entry().id(id).input(input)).await.unwrap().run;
    run.settle(Duration::ZERO).await.unwrap();
    run
}

pub async fn eventually(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

async fn answer_all(coordinator: &Coordinator, run: &Run, answer: &str) {
    for accept in run.view().await.unwrap().accepts.iter().filter(|accept| accept.kind == answer) {
        coordinator.run(&accept.run).await.unwrap().send(json!({"type": answer})).await.unwrap();
    }
}

pub async fn events_that_race_with_hibernation_are_all_taken(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.hibernate_after(Duration::ZERO).start().await.unwrap();
    let run = launch(&coordinator, "tally", Value::Null).await;
    let senders = (0..3_u64).map(|seed| {
        let (run, mut rng) = (run.clone(), fastrand::Rng::with_seed(seed));
        tokio::spawn(async move {
            for _ in 0..150 {
                for _ in 0..rng.u32(..40) {
                    tokio::task::yield_now().await;
                }
                run.send(json!({"type": "ADD"})).await.unwrap();
            }
        })
    });
    futures::future::try_join_all(senders).await.unwrap();
    eventually(|| coordinator.stats().awake == 0).await;
    run.send(json!({"type": "CLOSE"})).await.unwrap();
    assert_eq!(run.output().await.unwrap(), 450);
}

pub async fn no_more_than_max_awake_idle_runs_stay_in_memory(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.max_awake(5).start().await.unwrap();
    for id in 0..40 {
        launch(&coordinator, &id.to_string(), Value::Null).await;
    }
    eventually(|| coordinator.stats().awake == 5).await;
    let first = coordinator.run("0").await.unwrap();
    assert_eq!(first.view().await.unwrap().status, Status::Waiting);
    first.send(json!({"type": "CLOSE"})).await.unwrap();
    assert_eq!(first.output().await.unwrap(), 0);
}

pub async fn a_sleeping_parent_gets_each_result_once_and_lists_what_its_children_wait_for(backend: &Backend) {
    let coordinator = builder(backend, TEAM).await.hibernate_after(Duration::ZERO).start().await.unwrap();
    let run = launch(&coordinator, "team", json!([1, 2, 3])).await;
    eventually(|| coordinator.stats().awake == 0).await;
    let view = run.view().await.unwrap();
    assert_eq!((view.status, view.child_count), (Status::Waiting, 3));
    assert_eq!(view.context["heard"].as_array().unwrap().len(), 3);
    assert_eq!(
        view.children.iter().map(|child| &*child.name).collect::<Vec<_>>(),
        ["member[0]", "member[1]", "member[2]"]
    );
    answer_all(&coordinator, &run, "YES").await;
    assert_eq!(run.output().await.unwrap(), json!([2, 4, 6]));
}

pub async fn one_id_launched_many_times_at_once_is_one_run(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.start().await.unwrap();
    let launches = (0..40).map(|_| coordinator.launch(Launch::entry().id("same").input(json!(1))));
    let launched = futures::future::try_join_all(launches).await.unwrap();
    assert_eq!(launched.iter().filter(|launched| launched.created).count(), 1);
    assert_eq!(coordinator.list(Filter::default()).await.unwrap().items.len(), 1);
    let other = coordinator.launch(Launch::entry().id("same").input(json!(2))).await;
    assert!(matches!(other, Err(Error::Conflict(_))), "{other:?}");
}

pub async fn a_key_works_once_even_after_the_end_and_a_step_guards_against_stale_answers(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.start().await.unwrap();
    let run = launch(&coordinator, "tally", Value::Null).await;
    let add = || Delivery::new(json!({"type": "ADD"}));
    let all = futures::future::try_join_all((0..20).map(|_| run.deliver(add().key("once")))).await.unwrap();
    assert_eq!(all.iter().filter(|delivered| !delivered.duplicate).count(), 1);
    assert!(matches!(run.deliver(add().step(0)).await, Err(Error::Conflict(_))));
    run.deliver(Delivery::new(json!({"type": "CLOSE"})).step(1)).await.unwrap();
    assert_eq!(run.output().await.unwrap(), 1);
    assert!(run.deliver(add().key("once")).await.unwrap().duplicate);
    assert!(matches!(run.deliver(add()).await, Err(Error::NotAccepted(_))));
}

pub async fn a_pause_holds_events_across_a_restart_and_a_breakpoint_stops_before_the_work(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.start().await.unwrap();
    let run = launch(&coordinator, "tally", Value::Null).await;
    run.pause().await.unwrap();
    for kind in ["ADD", "ADD", "CLOSE"] {
        run.send(json!({"type": kind})).await.unwrap();
    }
    coordinator.shutdown().await;

    let coordinator = builder(backend, TALLY).await.start().await.unwrap();
    let run = coordinator.run("tally").await.unwrap();
    run.settle(Duration::ZERO).await.unwrap();
    let view = run.view().await.unwrap();
    assert_eq!((view.status, view.step), (Status::Paused, 0));
    run.resume(Some(Until::parse("closing").unwrap())).await.unwrap();
    run.settle(Duration::ZERO).await.unwrap();
    let view = run.view().await.unwrap();
    assert_eq!((view.status, view.step, view.state), (Status::Paused, 3, vec!["closing".to_owned()]));
    run.resume(None).await.unwrap();
    assert_eq!(run.output().await.unwrap(), 2);
}

pub async fn a_retry_keeps_finished_children_and_takes_up_the_failed_and_the_cancelled(backend: &Backend) {
    let coordinator = builder(backend, TEAM).await.start().await.unwrap();
    let run = launch(&coordinator, "team", json!([1, 2, 3])).await;
    let children = run.view().await.unwrap().children;
    for (child, answer) in children.iter().zip(["YES", "NO"]) {
        coordinator.run(&child.id).await.unwrap().send(json!({"type": answer})).await.unwrap();
    }
    assert_eq!(run.output().await.unwrap_err().code(), "refused");
    run.settle(Duration::ZERO).await.unwrap();
    let statuses = async || run.view().await.unwrap().children.iter().map(|child| child.status).collect::<Vec<_>>();
    assert_eq!(statuses().await, [Status::Done, Status::Failed, Status::Cancelled]);
    run.retry().await.unwrap();
    run.settle(Duration::ZERO).await.unwrap();
    assert_eq!(statuses().await, [Status::Done, Status::Waiting, Status::Waiting]);
    answer_all(&coordinator, &run, "YES").await;
    assert_eq!(run.output().await.unwrap(), json!([2, 4, 6]));
}

pub async fn a_fork_starts_paused_with_fresh_children_and_leaves_the_original_alone(backend: &Backend) {
    let coordinator = builder(backend, TEAM).await.start().await.unwrap();
    let run = launch(&coordinator, "team", json!([1, 2])).await;
    let before = serde_json::to_value(run.view().await.unwrap()).unwrap();
    let fork = run.fork(Fork::at(0).id("fork").set(json!({"heard": ["set"]}))).await.unwrap();
    assert_eq!(fork.view().await.unwrap().status, Status::Paused);
    fork.resume(None).await.unwrap();
    fork.settle(Duration::ZERO).await.unwrap();
    answer_all(&coordinator, &fork, "YES").await;
    assert_eq!(fork.output().await.unwrap(), json!([2, 4]));
    assert_eq!(fork.view().await.unwrap().context["heard"][0], "set");
    assert_eq!(serde_json::to_value(run.view().await.unwrap()).unwrap(), before);
    assert!(matches!(run.fork(Fork::at(99)).await, Err(Error::NotFound(_))));
}

pub async fn a_stream_resumes_exactly_after_any_frame(backend: &Backend) {
    let coordinator = builder(backend, TEAM).await.start().await.unwrap();
    let run = coordinator.launch(Launch::entry().input(json!((0..25).collect::<Vec<_>>()))).await.unwrap().run;
    let live = tokio::spawn(run.events(Follow::default().children()).try_collect::<Vec<_>>());
    run.settle(Duration::ZERO).await.unwrap();
    answer_all(&coordinator, &run, "YES").await;
    let all = live.await.unwrap().unwrap();
    let text = |frames: &[Frame]| frames.iter().map(|frame| (frame.id.clone(), json!(frame))).collect::<Vec<_>>();
    assert_eq!(all.iter().filter(|frame| frame.event["type"] == "READY").count(), 25);
    assert_eq!(all.last().unwrap().event["type"], "run.completed");
    for (position, frame) in
        all.iter().enumerate().filter(|(position, _)| position % 7 == 0 || position + 1 == all.len())
    {
        let later = run.events(Follow::default().children().after(frame.id.clone().unwrap()));
        assert_eq!(text(&later.try_collect::<Vec<_>>().await.unwrap()), text(&all[position + 1..]), "after {position}");
    }

    let brief: Vec<_> = run.events(Follow::default().children().brief()).try_collect().await.unwrap();
    let mut kept = all.clone();
    kept.retain(|frame| !matches!(frame.event["type"].as_str(), Some("step.ended" | "tool.started" | "tool.ended")));
    assert!(kept.len() < all.len());
    assert_eq!(text(&brief), text(&kept));
}

pub async fn lists_page_through_roots_and_descendants_once(backend: &Backend) {
    let coordinator = builder(backend, TEAM).await.start().await.unwrap();
    for id in ["a", "b", "c"] {
        launch(&coordinator, id, json!([1, 2])).await;
    }
    let (mut names, mut filter) = (Vec::new(), Some(Filter::default().all().limit(2)));
    while let Some(current) = filter {
        let page = coordinator.list(current.clone()).await.unwrap();
        names.extend(page.items.into_iter().map(|run| run.name.unwrap_or(run.id)));
        filter = page.next.map(|next| current.after(next));
    }
    assert_eq!(names.join(" "), "c member[0] member[1] b member[0] member[1] a member[0] member[1]");
}

pub async fn pruning_leaves_no_key_of_a_finished_tree_and_frees_its_id(backend: &Backend) {
    let store = backend.open().await;
    let coordinator = builder(backend, TEAM).await.start().await.unwrap();
    let waiting = launch(&coordinator, "waiting", json!([1])).await;
    let keys =
        async || store.scan(Scan::new("", 10_000)).await.unwrap().into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    let before = keys().await;
    let run = launch(&coordinator, "finished", json!((0..300).collect::<Vec<_>>())).await;
    run.cancel().await.unwrap();
    run.settle(Duration::ZERO).await.unwrap();
    assert_eq!(coordinator.prune(Duration::from_secs(3600)).await.unwrap(), 0);
    assert_eq!(coordinator.prune(Duration::ZERO).await.unwrap(), 1);
    assert_eq!(keys().await, before);
    assert!(coordinator.launch(Launch::entry().id("finished").input(json!([]))).await.unwrap().created);
    assert_eq!(waiting.view().await.unwrap().status, Status::Waiting);
}

pub async fn an_upgrade_adds_new_fields_or_names_what_does_not_fit(backend: &Backend) {
    let coordinator = builder(backend, TALLY).await.start().await.unwrap();
    let run = launch(&coordinator, "tally", Value::Null).await;
    let renamed = run.upgrade(&Manifest::parse(&TALLY.replace("open", "ajar")).unwrap()).await.unwrap_err();
    assert_eq!(renamed.to_string(), "the run does not fit the new version: it has no state `open`");
    let doubled = TALLY.replace("{count: 0}", "{count: 0, by: 5}").replace("+ 1", "+ context.by");
    run.upgrade(&Manifest::parse(&doubled).unwrap()).await.unwrap();
    run.send(json!({"type": "ADD"})).await.unwrap();
    assert_eq!(run.view().await.unwrap().context, json!({"count": 5, "by": 5}));
    assert_eq!(run.history(Some(0), 1).await.unwrap()[0].input["type"], "upgrade");
}

pub async fn a_store_of_a_newer_format_is_refused_by_name(backend: &Backend) {
    let store = backend.open().await;
    store.commit(vec![Commit::new("", vec![Write::Put("format".to_owned(), vec![3])])]).await.unwrap();
    let error = builder(backend, TALLY).await.start().await.unwrap_err().to_string();
    assert!(error.contains("format version 3"), "{error}");
}
