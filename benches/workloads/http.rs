//! `POST /messages` under load, against the built binary on loopback with its default store.
//!
//! Each round ends with SIGKILL, and checks that nothing accepted is lost.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use futures::future::join_all;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};

use crate::Outcome;
use crate::gauges::percentile;

const CONNECTIONS: usize = 64;
const PIPELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/agents/message-pipeline.yaml");
/// A message is stored, and its run waits.
const MAILBOX: &str = "{initial: open, states: {open: {on: {MESSAGE: open}}}}";
/// The pipeline's three runs take every step, and the model and the tool answer at once.
const INSTANT: &str = "
replies:
  pickTool: [{output: {tool: order_status, argument: ORD-1001, confidence: 0.9}}]
  order_status: [{output: {status: shipped}}]
";

/// Finishes at most 100 messages a second, if `seconds` is 0.08.
fn narrow(seconds: &str) -> String {
    let tools = json!({"work": {"command": ["sleep", seconds], "concurrency": 8}});
    let states = json!({"working": {"invoke": {"src": "work", "onDone": "end"}}, "end": {"type": "final"}});
    json!({"tools": tools, "initial": "working", "states": states}).to_string()
}

/// What each message sets off.
#[derive(Clone, Copy)]
pub enum Load {
    Mailbox,
    Pipeline,
    Overload,
}

struct Server {
    process: Child,
    url: String,
    client: Client,
}

impl Server {
    fn start(binary: &Path, folder: &Path, args: &[&str]) -> Self {
        let mut command = Command::new(binary);
        command.args(["serve", "--listen", "127.0.0.1:0", "--store", "store"]).args(args).env_remove("DORMOUSE_TOKEN");
        let mut process = command.current_dir(folder).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let url = log.find_map(|line| Some(line.strip_prefix("Listening on ")?.to_owned())).expect("the server starts");
        std::thread::spawn(move || log.for_each(|line| eprintln!("{line}")));
        Self { process, url, client: Client::builder().no_proxy().build().unwrap() }
    }

    fn resident_mib(&self) -> u64 {
        let ps = Command::new("ps").args(["-o", "rss=", "-p", &self.process.id().to_string()]).output().unwrap();
        String::from_utf8_lossy(&ps.stdout).trim().parse::<u64>().unwrap() / 1024
    }

    async fn get(&self, path: &str) -> Option<Value> {
        let response = self.client.get(format!("{}{path}", self.url)).send().await.unwrap();
        response.error_for_status().ok()?.json().await.ok()
    }

    /// Sends one message after another until `end`, and gives each one's id, answer and latency.
    async fn flood(&self, connection: usize, end: Instant) -> Vec<(String, StatusCode, Duration)> {
        let mut answers = Vec::new();
        while Instant::now() < end {
            let (id, sent) = (format!("{connection}-{}", answers.len()), Instant::now());
            let message = json!({"messageId": id, "content": "Where is my order ORD-1001?"});
            let response = self.client.post(format!("{}/messages", self.url)).json(&message).send().await.unwrap();
            let status = response.status();
            let body = response.text().await.unwrap();
            assert!(matches!(status, StatusCode::ACCEPTED | StatusCode::TOO_MANY_REQUESTS), "{status}: {body}");
            answers.push((id, status, sent.elapsed()));
        }
        answers
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

/// Gives the figures, and the ids that were accepted.
async fn measure(server: Server, length: Duration) -> (Value, Vec<String>) {
    let started = Instant::now();
    let memory = async {
        let mut samples = Vec::new();
        for quarter in 1..=4 {
            tokio::time::sleep_until((started + length * quarter / 4).into()).await;
            samples.push(server.resident_mib());
        }
        samples
    };
    let floods = join_all((0..CONNECTIONS).map(|connection| server.flood(connection, started + length)));
    let (answers, memory) = tokio::join!(floods, memory);
    let seconds = started.elapsed().as_secs_f64();
    drop(server);

    let (accepted, busy): (Vec<_>, Vec<_>) = answers.into_iter().flatten().partition(|answer| answer.1.is_success());
    let mut latencies: Vec<f64> = accepted.iter().map(|(.., latency)| latency.as_secs_f64() * 1000.0).collect();
    let (p50, p99) = (percentile(&mut latencies, 50), percentile(&mut latencies, 99));
    let figures = json!({
        "accepted_per_s": accepted.len() as f64 / seconds,
        "busy_per_s": busy.len() as f64 / seconds,
        "p50_ms": p50,
        "p99_ms": p99,
        "resident_mib_by_quarter": memory,
    });
    (figures, accepted.into_iter().map(|(id, ..)| id).collect())
}

async fn audit(server: Server, accepted: &[String], status: &str) {
    let check = async |ids: &[String]| {
        for id in ids {
            let run = server.get(&format!("/runs/{id}?wait=10m")).await.unwrap_or_else(|| panic!("{id} was lost"));
            assert_eq!(run["status"], status, "{run}");
        }
    };
    join_all(accepted.chunks(accepted.len().div_ceil(CONNECTIONS)).map(check)).await;
}

pub async fn run(load: Load, binary: PathBuf, folder: PathBuf, length: Duration) -> Outcome {
    let pipeline = vec![PIPELINE, "--script", "instant.yaml"];
    let (first, second, status) = match load {
        Load::Mailbox => (vec!["mailbox.yaml"], vec!["mailbox.yaml"], "waiting"),
        Load::Pipeline => (pipeline.clone(), pipeline, "done"),
        Load::Overload => (vec!["slow/work.json"], vec!["fast/work.json"], "done"),
    };
    let files = [
        ("mailbox.yaml", MAILBOX),
        ("instant.yaml", INSTANT),
        ("slow/work.json", &narrow("0.08")),
        ("fast/work.json", &narrow("0")),
    ];
    for (file, text) in files {
        let path = folder.join(file);
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(&path, text)?;
    }
    let (figures, accepted) = measure(Server::start(&binary, &folder, &first), length).await;
    audit(Server::start(&binary, &folder, &second), &accepted, status).await;
    Ok(figures)
}
