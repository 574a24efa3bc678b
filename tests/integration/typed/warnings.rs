//! Mistakes that are allowed, and must not pass in silence.

use std::io::{Read, Seek};
use std::time::Duration;

use dormouse::testing::Reply;
use dormouse::typed::Reducer;
use dormouse::{Builder, Chart, Error, Failure, Finding, Graph, Work};

use super::{code_of, in_memory};

data! {
    struct Order { notes: Vec<String> }
    struct Mail {}
    struct Charge { cents: u32 }
    struct Euros { euros: u32 }
}

events! {
    enum Event { Approve }
    enum Letter { Sent { from: String } }
}

agent!(Order, "order": (), Event, () => Vec<String>);
agent!(Mail, "mail": (), Letter, () => ());

fn chart() -> Chart<Order> {
    let mut chart = Chart::<Order>::new(|()| Order::default());
    chart.state("review").on("Approve").to("paid");
    chart.end("paid", |order| order.notes);
    chart
}

fn graph() -> Graph<Order> {
    let mut graph = Graph::<Order>::new(|()| Order::default());
    graph.reduce("notes", Reducer::APPEND).end("end", |order| order.notes);
    graph
}

fn denied(builder: Builder) -> Vec<Finding> {
    let Err(Error::Manifest(error)) = builder.deny_warnings().simulator() else { panic!("nothing was found") };
    error.findings().to_vec()
}

#[track_caller]
fn assert_warns(builder: Builder, text: &str) {
    let findings = denied(builder);
    assert!(findings.iter().any(|finding| finding.message.contains(text) && finding.file == file!()), "{findings:#?}");
}

/// Gives what is logged on this thread while `work` runs.
async fn logged(work: impl AsyncFnOnce()) -> String {
    let mut file = tempfile::tempfile().unwrap();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(file.try_clone().unwrap()).finish();
    // While there is only one dispatcher, a call site that another thread meets first is switched off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let guard = tracing::subscriber::set_default(subscriber);
    work().await;
    drop(guard);
    let mut text = String::new();
    file.rewind().unwrap();
    file.read_to_string(&mut text).unwrap();
    text
}

#[tokio::test]
async fn a_misspelt_state_is_logged_with_its_line_and_can_be_denied() {
    let misspelt = || {
        let mut chart = chart();
        chart.state("reveiw").after(Duration::from_hours(1)).to("paid");
        (in_memory().agent(chart), line!() - 1)
    };
    let (builder, line) = misspelt();
    let [finding] = &denied(builder)[..] else { panic!("not one finding") };
    assert_eq!((finding.code, &*finding.file, finding.line), ("unreachable-state", file!(), line));
    assert!(finding.to_string().contains(&format!("{}:{line}:", file!())), "{finding}");
    let log = logged(async || drop(misspelt().0.start().await.unwrap())).await;
    assert!(log.contains("nothing leads to `reveiw`") && log.contains(&format!("{}:{line}", file!())), "{log}");
    in_memory().agent(chart()).deny_warnings().start().await.unwrap();
}

#[test]
fn what_is_almost_never_meant_is_a_warning() {
    let mut incomplete = chart();
    incomplete.state("review").on_done().to("paid");
    assert_warns(in_memory().agent(incomplete), "`review` can never complete");

    let mut early = graph();
    early.compute("first", |_| ((), ())).then("end");
    assert_warns(in_memory().agent(early), "runs start in `end`");

    let mut half = graph();
    half.start("test").compute("test", |_| (true, ())).on(true, "end");
    assert_warns(in_memory().agent(half), "the signal `false` has no edge");

    let mut doubled = graph();
    doubled.start("same").compute("same", |order| ((), order)).then("end");
    assert_warns(in_memory().agent(doubled), "`notes` is added to itself");

    let mut mail = Graph::<Mail>::new(|()| Mail {});
    mail.end("end", |_| ());
    assert_warns(in_memory().agent(mail), "`Sent` has a field `from`");

    let with_task = || in_memory().task("charge", async |charge: Charge, _| Ok(charge.cents));
    let mut wrong = chart();
    wrong.state("review").invoke(Work::tool::<_, u32>("charge"), |_| Euros { euros: 1 });
    assert_warns(with_task().agent(wrong), "the field `cents` is missing");
    let mut wrong = chart();
    wrong.state("review").invoke(Work::tool::<_, String>("charge"), |_| Charge { cents: 1 });
    assert_warns(with_task().agent(wrong), "integer is given where string is wanted");
    let mut right = chart();
    right.state("review").invoke(Work::tool::<_, Option<f64>>("charge"), |_| Charge { cents: 1 });
    assert!(with_task().agent(right).deny_warnings().simulator().is_ok());
}

#[tokio::test]
async fn blocking_and_a_message_that_nobody_took_are_logged_with_the_runs_id() {
    let block = || std::thread::sleep(Duration::from_millis(300));
    let mut chart = chart();
    let slow = Work::task("slow", move |(), _| async move {
        block();
        Ok(())
    });
    chart.state("review").invoke(slow, |_| ()).on_done().to("paid").act(move |_, (), actions| {
        block();
        actions.send::<Order>("nobody", Event::Approve);
    });
    let log = logged(async || {
        let coordinator = in_memory().agent(chart).start().await.unwrap();
        coordinator.start::<Order>("order-7", ()).await.unwrap().output().await.unwrap();
    })
    .await;
    for (what, place) in
        [("a task blocked", "order::slow"), ("a step blocked", "paid"), ("no `nobody` is running", "paid")]
    {
        assert!(
            log.lines().any(|line| [what, place, "run=\"order-7\""].iter().all(|part| line.contains(part))),
            "{log}"
        );
    }
}

#[test]
fn the_test_kit_refuses_misspelt_names_and_shows_codes_and_warnings() {
    let mut chart = chart();
    let mut review = chart.state("review");
    review.invoke(Work::tool::<_, ()>("charge"), |_| ()).on_error().to("paid").act(|order, failure, actions| {
        order.notes.push(failure.code().into());
        actions.send::<Order>("nobody", Event::Approve);
    });
    let simulator = in_memory().task("charge", async |(), _| Ok(())).agent(chart).simulator().unwrap();
    let refusal = simulator.clone().reply("chrage", Reply::output(())).start::<Order>(()).err().unwrap();
    assert!(refusal.to_string().contains("did you mean `charge`?"), "{refusal}");

    let run = simulator.reply("charge", Reply::failure(Failure::new("declined", "no"))).start::<Order>(()).unwrap();
    assert_eq!(run.output().unwrap(), ["declined"]);
    assert_eq!(run.warnings(), ["the event `Approve` was dropped: no `nobody` is running"]);
    assert_eq!(code_of(run.calls::<()>("chrage")), "invalid-input");
}

#[tokio::test]
async fn a_panic_in_compute_takes_its_fail_edge() {
    let mut graph = graph();
    let buggy = graph.start("pick").compute("pick", |order| (order.notes[7].is_empty(), ())).then("pick");
    buggy.on_fail("end").patch_on_fail(|failure| Order { notes: vec![failure.to_string()] });
    let coordinator = in_memory().agent(graph).start().await.unwrap();
    let notes = coordinator.start::<Order>("r", ()).await.unwrap().output().await.unwrap();
    assert!(notes[0].starts_with("crashed") && notes[0].contains("index out of bounds"), "{notes:?}");
    assert_eq!(coordinator.stats().restarts, 0);
}

#[test]
fn a_wrong_label_is_reported_where_it_is_written() {
    let mut chart = chart();
    chart.label("a=b", |()| String::new());
    assert_warns(in_memory().agent(chart), "the name of a label");
}
