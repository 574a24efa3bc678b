//! Many chats at once on the stand-in model: it streams a reply that calls a tool, and then it streams the answer.

use std::time::{Duration, Instant};

use dormouse::model::Endpoint;
use dormouse::{Coordinator, Follow, Launch, Manifest, store};
use futures::TryStreamExt;
use futures::future::try_join_all;
use reqwest::Client;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sse_stream::SseStream;

use crate::Outcome;
use crate::gauges::{memory, percentile};
use crate::model::{BEFORE_THE_CALL, REPLY_TIME, answer};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    order: u64,
}

/// What the user of one chat has received.
#[derive(Default)]
struct Received {
    /// The deltas of both replies, joined.
    streamed: String,
    answer: String,
}

fn question(order: u64) -> String {
    format!("Where is my order {order}?")
}

fn find_parcel(order: u64) -> u64 {
    order + 1
}

pub async fn on_dormouse(chats: u64, model: &str, store: &str, limit: Duration) -> Outcome {
    let builder = Coordinator::builder()
        .store(store::open(store).await?)
        .manifest(Manifest::parse(include_str!("chat.yaml"))?)
        .model_endpoint("main", Endpoint::new("openai/mock").base_url(model).api_key("none"))
        .task("find_parcel", async |input: Order, _| Ok(find_parcel(input.order)));
    let coordinator = builder.start().await?;
    measure(chats, limit, |order| dormouse_chat(coordinator.clone(), order)).await
}

async fn dormouse_chat(coordinator: Coordinator, order: u64) -> Outcome<Received> {
    let run = coordinator.launch(Launch::agent("chat").input(json!(question(order)))).await?.run;
    let (mut frames, mut streamed) = (run.events(Follow::default()), String::new());
    while let Some(frame) = frames.try_next().await? {
        let text = |field: &str| frame.event[field].as_str().unwrap_or_default();
        match text("type") {
            "model.delta" => streamed.push_str(text("text")),
            "chat.answered" => return Ok(Received { streamed, answer: text("output").to_owned() }),
            "run.failed" => return Err(frame.event.to_string().into()),
            _ => {}
        }
    }
    Err("the run ended with no answer".into())
}

/// The floor: the same requests from a plain HTTP client, with nothing stored.
pub async fn on_nothing(chats: u64, model: &str, limit: Duration) -> Outcome {
    let (client, url) = (Client::builder().no_proxy().build()?, format!("{model}/chat/completions"));
    measure(chats, limit, |order| plain_chat(client.clone(), url.clone(), order)).await
}

async fn plain_chat(client: Client, url: String, order: u64) -> Outcome<Received> {
    let (mut messages, mut received) = (vec![json!({"role": "user", "content": question(order)})], Received::default());
    loop {
        let request = json!({"model": "mock", "stream": true, "messages": messages});
        let response = client.post(&url).json(&request).send().await?.error_for_status()?;
        let mut events = Box::pin(SseStream::from_bytes_stream(response.bytes_stream()));
        let (mut text, mut call) = (String::new(), Value::Null);
        while let Some(event) = events.try_next().await? {
            let Some(data) = event.data.filter(|data| data != "[DONE]") else { continue };
            let chunk: Value = serde_json::from_str(&data)?;
            let delta = &chunk["choices"][0]["delta"];
            text.push_str(delta["content"].as_str().unwrap_or_default());
            if let Some(calls) = delta.get("tool_calls") {
                call = calls[0].clone();
            }
        }
        received.streamed.push_str(&text);
        let Some(arguments) = call["function"]["arguments"].as_str() else {
            received.answer = text;
            return Ok(received);
        };
        let parcel = find_parcel(serde_json::from_str::<Order>(arguments)?.order);
        messages.push(json!({"role": "assistant", "content": text, "tool_calls": [call]}));
        messages.push(json!({"role": "tool", "tool_call_id": call["id"], "content": parcel.to_string()}));
    }
}

/// All chats are timed from one start. One that fails or passes the limit counts as infinitely late, which is `null`.
async fn measure<F>(chats: u64, limit: Duration, chat: impl Fn(u64) -> F) -> Outcome
where
    F: Future<Output = Outcome<Received>> + Send + 'static,
{
    let started = Instant::now();
    let mut tasks = Vec::new();
    for order in 0..chats {
        let work = tokio::time::timeout_at((started + limit).into(), chat(order));
        tasks.push(tokio::spawn(async move { (work.await, started.elapsed()) }));
    }
    let (mut delays, mut errors, mut timed_out, mut missed_deltas) = (Vec::new(), Vec::new(), 0, 0);
    for (order, (result, took)) in (0..chats).zip(try_join_all(tasks).await?) {
        match result {
            Ok(Ok(received)) => {
                assert_eq!(received.answer, answer(find_parcel(order)));
                missed_deltas += u64::from(received.streamed != format!("{BEFORE_THE_CALL}{}", received.answer));
                delays.push((took - 2 * REPLY_TIME).as_secs_f64() * 1000.0);
            }
            Ok(Err(error)) => errors.push(error.to_string()),
            Err(_) => timed_out += 1,
        }
    }
    delays.resize(chats as usize, f64::INFINITY);
    let (p50, p99) = (percentile(&mut delays, 50), percentile(&mut delays, 99));
    Ok(json!({
        "p50_ms": p50,
        "p99_ms": p99,
        "peak_rss_bytes": memory("VmHWM")?,
        "failed": errors.len(),
        "first_error": errors.first(),
        "timed_out": timed_out,
        "limit_seconds": limit.as_secs(),
        "missed_deltas": missed_deltas,
    }))
}
