//! A stand-in for OpenAI's chat completions. Each reply streams in ten pieces over two seconds.
//!
//! A user's message gets a sentence and a call of `find_parcel`, and a tool's result gets the answer. Both repeat the
//! number in that message, so that a reply which reaches the wrong chat is found out.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpSocket;
use tokio::time::{Instant, sleep_until};

use crate::Outcome;

pub const REPLY_TIME: Duration = Duration::from_secs(2);
pub const BEFORE_THE_CALL: &str = "One moment, please, while I look for your parcel.";
/// Linux keeps 4,096 connections waiting for one listener, and makes further clients try again after a second.
const LISTENERS: usize = 4;

static REQUESTS: AtomicU64 = AtomicU64::new(0);
static STREAMS: AtomicU64 = AtomicU64::new(0);
static MOST_STREAMS: AtomicU64 = AtomicU64::new(0);

#[derive(Deserialize)]
struct Request {
    messages: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    role: String,
    content: Option<String>,
}

/// Counts a stream for as long as it lives.
struct OpenStream {
    started: Instant,
}

impl OpenStream {
    fn new() -> Self {
        REQUESTS.fetch_add(1, Relaxed);
        MOST_STREAMS.fetch_max(STREAMS.fetch_add(1, Relaxed) + 1, Relaxed);
        Self { started: Instant::now() }
    }

    fn due(&self, piece: usize, pieces: usize) -> Instant {
        self.started + REPLY_TIME.mul_f64((piece + 1) as f64 / pieces as f64)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        STREAMS.fetch_sub(1, Relaxed);
    }
}

pub fn answer(parcel: u64) -> String {
    format!("Parcel {parcel} has left the depot and will arrive tomorrow.")
}

/// Prints its address, and serves until stdin closes.
pub async fn serve() -> Outcome {
    let mut address = SocketAddr::from(([127, 0, 0, 1], 0));
    for _ in 0..LISTENERS {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseport(true)?;
        socket.bind(address)?;
        address = socket.local_addr()?;
        let listener = socket.listen(4096)?.tap_io(|connection| connection.set_nodelay(true).unwrap());
        let routes: Router = Router::new().route("/v1/chat/completions", post(complete));
        tokio::spawn(axum::serve(listener, routes.into_make_service()).into_future());
    }
    println!("http://{address}/v1");
    tokio::task::spawn_blocking(|| std::io::stdin().read_line(&mut String::new())).await??;
    Ok(json!({"model_requests": REQUESTS.load(Relaxed), "most_streams": MOST_STREAMS.load(Relaxed)}))
}

async fn complete(Json(request): Json<Request>) -> impl IntoResponse {
    let (open, pieces) = (OpenStream::new(), reply_to(request.messages.last().expect("a request has a message")));
    let count = pieces.len();
    let timed = stream::iter(pieces).enumerate().then(move |(index, piece)| {
        let due = open.due(index, count);
        async move {
            sleep_until(due).await;
            Ok::<String, Infallible>(piece)
        }
    });
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(timed))
}

fn reply_to(message: &Message) -> Vec<String> {
    let digits: String = message.content.iter().flat_map(|text| text.chars()).filter(char::is_ascii_digit).collect();
    let number: u64 = digits.parse().expect("the message has a number");
    let (mut pieces, finish_reason) = if message.role == "tool" {
        (words(&answer(number)), "stop")
    } else {
        let function = json!({"name": "find_parcel", "arguments": json!({"order": number}).to_string()});
        let call = json!({"index": 0, "id": format!("call_{number}"), "type": "function", "function": function});
        let mut pieces = words(BEFORE_THE_CALL);
        pieces.push(event(&json!({"tool_calls": [call]}).to_string(), "null"));
        (pieces, "tool_calls")
    };
    let end = event("{}", &format!("\"{finish_reason}\"")) + "data: [DONE]\n\n";
    pieces.last_mut().expect("a reply has words").push_str(&end);
    pieces
}

fn words(text: &str) -> Vec<String> {
    text.split_inclusive(' ').map(|word| event(&format!(r#"{{"content":"{word}"}}"#), "null")).collect()
}

/// Both arguments are JSON.
fn event(delta: &str, finish_reason: &str) -> String {
    let head = r#""id":"chatcmpl-1","object":"chat.completion.chunk","created":0,"model":"mock""#;
    format!("data: {{{head},\"choices\":[{{\"index\":0,\"delta\":{delta},\"finish_reason\":{finish_reason}}}]}}\n\n")
}
