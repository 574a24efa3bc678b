//! A streamed reply, as an observer sees it.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use dormouse::store::MemoryStore;
use dormouse::{Coordinator, Error, Follow, Frame, Launch, Manifest};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::{Value, json};

use super::wire::{Turn, Wire, say};
use super::{MODEL, asking};
use crate::loopback::{Server, receive};

#[tokio::test]
async fn the_text_arrives_in_pieces_and_none_is_stored() {
    for wire in Wire::ALL {
        // Neither a thought, nor commentary, nor a `<think>` block is part of the answer.
        let block = if wire == Wire::Ollama { "<think>Hm</think>\n" } else { "" };
        let turn = Turn { signature: Some("c2ln"), ..say(format!("{block}Grüße 🐭!")) };
        let server = Server::start(move |request| match wire {
            Wire::Responses if request.target.ends_with("/chat/completions") => wire.error(400, "Use /v1/responses."),
            _ => wire.answer(request, &turn),
        });
        // Any variable that is set will do, and none that holds a real key.
        let model = json!({"provider": wire.provider(), "model": MODEL, "baseUrl": server.url, "apiKeyEnv": "HOME"});
        let agent = asking("mode: stream, prompt: Go").replace("initial: asking", "initial: idle");
        let manifest =
            Manifest::parse(&format!("models: {{m: {model}}}{agent}  idle: {{on: {{GO: asking}}}}")).unwrap();
        let coordinator =
            Coordinator::builder().store(MemoryStore::default()).manifest(manifest).start().await.unwrap();
        let run = coordinator.launch(Launch::entry()).await.unwrap().run;
        let mut live = run.events(Follow::default());
        live.next().await.unwrap().unwrap();
        run.send(json!({"type": "GO"})).await.unwrap();
        assert_eq!(deltas(live).await, ["Grü", "ße ", "🐭!"], "{wire:?}");
        assert_eq!(deltas(run.events(Follow::default())).await.len(), 0);
    }
}

#[tokio::test]
async fn a_connection_is_used_again_although_its_response_ends_after_the_last_event() {
    const CALLS: usize = 8;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (answered, unended) = mpsc::channel();
    std::thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let answered = answered.clone();
            std::thread::spawn(move || {
                let chunk = json!({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]});
                let events = format!("data: {chunk}\n\ndata: [DONE]\n\n");
                let head = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
                stream.set_nodelay(true).unwrap();
                while receive(&mut BufReader::new(&stream)).is_ok() {
                    answered.send((number, stream.try_clone().unwrap())).unwrap();
                    stream.write_all(format!("{head}{:x}\r\n{events}\r\n", events.len()).as_bytes()).unwrap();
                }
            });
        }
    });
    let model = json!({"provider": "openai", "model": MODEL, "baseUrl": url, "apiKeyEnv": "HOME"});
    let manifest = Manifest::parse(&format!("models: {{m: {model}}}{}", asking("mode: stream, prompt: Go"))).unwrap();
    let coordinator = Coordinator::builder().store(MemoryStore::default()).manifest(manifest).start().await.unwrap();
    let mut connections = 0;
    for _ in 0..CALLS {
        let run = coordinator.launch(Launch::entry()).await.unwrap().run;
        run.events(Follow::default()).count().await;
        let (number, mut stream) = unended.try_recv().unwrap();
        stream.write_all(b"0\r\n\r\n").unwrap();
        connections = connections.max(number + 1);
    }
    assert!(connections < CALLS, "each call had a connection of its own");
}

async fn deltas(frames: BoxStream<'_, Result<Frame, Error>>) -> Vec<Value> {
    let events: Vec<_> = frames.map(|frame| frame.unwrap().event).collect().await;
    events.iter().filter(|event| event["type"] == "model.delta").map(|event| event["text"].clone()).collect()
}
