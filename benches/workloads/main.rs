//! Dormouse's side of the comparison in docs/performance.md. Each workload checks its result and prints one JSON line.

mod agents;
mod chats;
mod gauges;
mod http;
mod model;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use dormouse::store::{self, Commit, Write};
use dormouse::{Builder, Coordinator, Launch, Manifest, Run, Script};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::agents::{Count, message};
use crate::gauges::{disk, memory, percentile};
use crate::http::Load;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Outcome<T = Value> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// A loop that commits 300 bytes to the store and waits for the sync.
    Bare,
    /// One run of SIZE steps.
    Chain,
    /// SIZE runs of 10 steps at once.
    Swarm,
    /// The swarm's steps as runs of two steps, SIZE at a time.
    Short,
    /// The swarm as the children of one `dormouse run`, from the start of that process to its end.
    Children,
    /// One parent joins SIZE children of one step.
    Fanout,
    /// SIZE runs wait for an event; the store is opened again, and 100 of them are woken.
    Park,
    /// One run of SIZE steps that each append 1 KB.
    History,
    /// A chain whose context also holds 10 MB.
    Ballast,
    /// From the start of a process to the end of a run of SIZE steps.
    Cold,
    /// SIZE steps in the simulator, with no store.
    Pure,
    /// 300 runs of 10 steps a second for SIZE seconds, each pruned 5 seconds after its end.
    Steady,
    /// SIZE seconds of `POST /messages` to `dormouse serve`. Each message starts a run that waits.
    Http,
    /// The same, and each message goes through agents/message-pipeline.yaml.
    HttpPipeline,
    /// The same, and each message calls a tool that can finish only 100 calls a second.
    HttpOverload,
    /// SIZE chats at once, on the model at --model.
    Chats,
    /// The same chats with no framework.
    ChatsFloor,
    /// Serves the model for those chats until stdin closes. The first line is its address.
    Model,
}

#[derive(Parser)]
struct Options {
    #[arg(default_values = ["bare", "chain", "swarm", "history"])]
    workloads: Vec<Workload>,
    #[arg(long, default_value_t = 1000)]
    size: u64,
    /// Where the store goes. By default each workload gets a temporary folder.
    #[arg(long)]
    dir: Option<PathBuf>,
    /// A store's URL, in place of sled.
    #[arg(long)]
    store: Option<String>,
    /// Agents in typed Rust, in place of the manifest.
    #[arg(long)]
    typed: bool,
    /// The `dormouse` to run.
    #[arg(long, default_value = env!("CARGO_BIN_EXE_dormouse"))]
    binary: PathBuf,
    /// The address that the workload `model` has printed.
    #[arg(long)]
    model: Option<String>,
    /// The seconds after which a chat has timed out.
    #[arg(long, default_value_t = 600)]
    chat_limit: u64,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Bench {
    size: u64,
    dir: PathBuf,
    url: String,
    typed: bool,
    binary: PathBuf,
    model: Option<String>,
    chat_limit: Duration,
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let Options { workloads, size, dir, store, typed, binary, model, chat_limit, .. } = Options::parse();
    let (binary, chat_limit) = (std::path::absolute(binary)?, Duration::from_secs(chat_limit));
    for workload in workloads {
        // The system's temporary folder may be in memory, where a sync is free.
        let temporary = dir.is_none().then(|| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))).transpose()?;
        let dir = temporary.as_ref().map(|folder| folder.path().into()).or(dir.clone()).unwrap_or_default();
        let url = store.clone().unwrap_or_else(|| dir.display().to_string());
        let bench = Bench { size, dir, url, typed, binary: binary.clone(), model: model.clone(), chat_limit };
        // On a worker, as the request handlers of a server are.
        let mut figures = tokio::spawn(bench.run(workload)).await??;
        figures["workload"] = json!(workload.to_possible_value().ok_or("a hidden workload")?.get_name());
        figures["size"] = json!(size);
        println!("{figures}");
    }
    Ok(())
}

fn rate(steps: u64, started: Instant) -> Value {
    let seconds = started.elapsed().as_secs_f64();
    json!({"seconds": seconds, "steps_per_s": steps as f64 / seconds})
}

async fn launch(coordinator: &Coordinator, agent: &str, input: Value) -> Result<Run, dormouse::Error> {
    Ok(coordinator.launch(Launch::agent(agent).input(input)).await?.run)
}

async fn count_to(coordinator: Coordinator, steps: u64) -> Outcome<()> {
    assert_eq!(launch(&coordinator, "count", json!(Count::new(0, steps))).await?.output().await?, steps);
    Ok(())
}

async fn count_in_turn(coordinator: Coordinator, runs: u64, steps: u64) -> Outcome<()> {
    for _ in 0..runs {
        count_to(coordinator.clone(), steps).await?;
    }
    Ok(())
}

/// Each client takes its runs one after another.
async fn counting(coordinator: &Coordinator, clients: u64, runs: u64, steps: u64) -> Outcome {
    let (total, started) = (clients * runs * steps, Instant::now());
    let all = (0..clients).map(|_| tokio::spawn(count_in_turn(coordinator.clone(), runs, steps)));
    try_join_all(all).await?.into_iter().collect::<Outcome<()>>()?;
    let mut figures = rate(total, started);
    figures["syncs_per_step"] = json!(coordinator.stats().syncs as f64 / total as f64);
    Ok(figures)
}

/// For a load generator or a stand-in, which should take as little as it can from what is measured.
async fn on_one_thread<F: Future<Output = Outcome> + 'static>(work: impl FnOnce() -> F + Send + 'static) -> Outcome {
    let run =
        move || -> Outcome { tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work()) };
    tokio::task::spawn_blocking(run).await?
}

impl Bench {
    async fn run(self, workload: Workload) -> Outcome {
        match workload {
            Workload::Bare => self.bare().await,
            Workload::Chain => counting(&self.start().await?, 1, 1, self.size).await,
            Workload::Swarm => self.swarm().await,
            Workload::Short => counting(&self.start().await?, self.size, 5, 2).await,
            Workload::Children => self.children(),
            Workload::Fanout => self.fanout().await,
            Workload::Park => self.park().await,
            Workload::History => self.history().await,
            Workload::Ballast => self.ballast().await,
            Workload::Cold => self.cold(),
            Workload::Pure => self.pure(),
            Workload::Steady => self.steady().await,
            Workload::Http => self.http(Load::Mailbox).await,
            Workload::HttpPipeline => self.http(Load::Pipeline).await,
            Workload::HttpOverload => self.http(Load::Overload).await,
            Workload::Chats => chats::on_dormouse(self.size, self.model_url()?, &self.url, self.chat_limit).await,
            Workload::ChatsFloor => chats::on_nothing(self.size, self.model_url()?, self.chat_limit).await,
            Workload::Model => on_one_thread(model::serve).await,
        }
    }

    fn model_url(&self) -> Outcome<&str> {
        Ok(self.model.as_deref().ok_or("this workload needs --model")?)
    }

    async fn builder(&self) -> Outcome<Builder> {
        Ok(agents::builder(self.typed)?.store(store::open(&self.url).await?))
    }

    async fn start(&self) -> Outcome<Coordinator> {
        Ok(self.builder().await?.start().await?)
    }

    async fn bare(&self) -> Outcome {
        let store = store::open(&self.url).await?;
        // A coordinator has also made its first commit before it is timed.
        store.commit(vec![Commit::new("", vec![Write::Put("first".to_owned(), vec![7; 300])])]).await?;
        let started = Instant::now();
        for step in 0..self.size {
            store.commit(vec![Commit::new("", vec![Write::Put(format!("{step:040}"), vec![7; 300])])]).await?;
        }
        Ok(rate(self.size, started))
    }

    /// Also gives the rate up to the close of the store, by when it has done all the work that it had put off.
    async fn swarm(&self) -> Outcome {
        let (coordinator, started) = (self.start().await?, Instant::now());
        let mut figures = counting(&coordinator, self.size, 1, 10).await?;
        coordinator.shutdown().await;
        figures["steps_per_s_with_close"] = rate(self.size * 10, started)["steps_per_s"].clone();
        Ok(figures)
    }

    /// The command shows its progress, as it does by default, and that goes to a file.
    fn children(&self) -> Outcome {
        fs::write(self.dir.join("children.yaml"), include_str!("children.yaml"))?;
        let progress = self.dir.join("progress");
        let mut command = Command::new(&self.binary);
        command.args(["run", "children.yaml", "--json", "--store", "store", "--input"]).arg(self.size.to_string());
        command.current_dir(&self.dir).stderr(File::create(&progress)?);
        let started = Instant::now();
        let output = command.output()?;
        let mut figures = rate(self.size * 10, started);
        assert!(output.status.success(), "{}", fs::read_to_string(&progress)?);
        let run: Value = serde_json::from_slice(&output.stdout)?;
        assert_eq!(run["output"], json!(vec![10; self.size as usize]));
        figures["binary_bytes"] = json!(fs::metadata(&self.binary)?.len());
        Ok(figures)
    }

    async fn http(self, load: Load) -> Outcome {
        on_one_thread(move || http::run(load, self.binary, self.dir, Duration::from_secs(self.size))).await
    }

    async fn fanout(&self) -> Outcome {
        let items = json!((0..self.size).map(|item| Count::new(item, item + 1)).collect::<Vec<_>>());
        let (coordinator, started) = (self.start().await?, Instant::now());
        let results = launch(&coordinator, "fanout", items).await?.output().await?;
        let figures = rate(self.size, started);
        assert_eq!(results, json!((1..=self.size).collect::<Vec<_>>()));
        assert_eq!(coordinator.stats().runs_done, self.size + 1);
        Ok(figures)
    }

    async fn park(&self) -> Outcome {
        let (coordinator, started) = (self.start().await?, Instant::now());
        let park = |number: u64| coordinator.launch(Launch::agent("park").id(format!("run-{number:07}")));
        stream::iter(0..self.size).map(park).buffer_unordered(1000).try_for_each(async |_| Ok(())).await?;
        let (seconds, resident, peak) = (started.elapsed().as_secs_f64(), memory("VmRSS")?, memory("VmHWM")?);
        coordinator.shutdown().await;
        drop(coordinator);

        let started = Instant::now();
        let coordinator = self.start().await?;
        let (reopen, mut wakes) = (started.elapsed().as_secs_f64(), Vec::new());
        for number in (0..self.size).step_by(self.size.div_ceil(100) as usize) {
            let started = Instant::now();
            let run = coordinator.run(&format!("run-{number:07}")).await?;
            run.send(json!({"type": "Wake", "value": 41})).await?;
            assert_eq!(run.output().await?, 42);
            wakes.push(started.elapsed().as_secs_f64() * 1000.0);
        }
        Ok(json!({
            "seconds": seconds,
            "rss_bytes": resident,
            "peak_rss_bytes": peak,
            "disk_bytes_per_run": disk(&self.dir)? / self.size,
            "reopen_seconds": reopen,
            "wake_ms": percentile(&mut wakes, 50),
        }))
    }

    /// The store's size is the larger of that before and after its close, which moves its log into sled.
    async fn history(&self) -> Outcome {
        let (coordinator, started) = (self.start().await?, Instant::now());
        let run = launch(&coordinator, "history", json!(self.size)).await?;
        assert_eq!(run.output().await?, self.size);
        let mut figures = rate(self.size, started);
        assert_eq!(run.view().await?.context["messages"], json!((0..self.size).map(message).collect::<Vec<_>>()));
        let open = disk(&self.dir)?;
        coordinator.shutdown().await;
        let closed = disk(&self.dir)?;
        figures["disk_bytes"] = json!(open.max(closed));
        figures["closed_disk_bytes"] = json!(closed);
        Ok(figures)
    }

    /// Times the steps after the first, which stores the 10 MB.
    async fn ballast(&self) -> Outcome {
        let input = Count { ballast: (0..10_000).map(message).collect(), ..Count::new(0, self.size) };
        let coordinator = self.start().await?;
        let (run, started) = (launch(&coordinator, "count", json!(input)).await?, Instant::now());
        assert_eq!(run.output().await?, self.size);
        let figures = rate(self.size, started);
        assert_eq!(run.view().await?.context["ballast"], json!(input.ballast));
        Ok(figures)
    }

    /// From the spawn to the result's line: once on a new store, then three times on that store.
    fn cold(&self) -> Outcome {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["chain", "--size", &self.size.to_string(), "--store", &self.url, "--dir"]).arg(&self.dir);
        command.args(self.typed.then_some("--typed")).stdout(Stdio::piped());
        let mut times = Vec::new();
        for _ in 0..4 {
            let (started, mut child) = (Instant::now(), command.spawn()?);
            BufReader::new(child.stdout.take().ok_or("no stdout")?).read_line(&mut String::new())?;
            times.push(started.elapsed().as_secs_f64() * 1000.0);
            assert!(child.wait()?.success());
        }
        Ok(json!({"new_store_ms": times[0], "ms": percentile(&mut times[1..], 50)}))
    }

    fn pure(&self) -> Outcome {
        let manifest = Manifest::parse(include_str!("agents.yaml"))?;
        let replies = json!({"increment": [{"output": "{{ input + 1 }}"}]});
        let script = Script::parse(&json!({"input": Count::new(0, self.size), "replies": replies}).to_string())?;
        let started = Instant::now();
        let simulation = dormouse::verify::simulate(&manifest, &script)?;
        let figures = rate(self.size, started);
        assert_eq!(json!(simulation)["output"], self.size);
        Ok(figures)
    }

    /// Runs start on a schedule and are timed from it, so a stall shows in the latency and does not lighten the load.
    async fn steady(&self) -> Outcome {
        const RUNS_A_SECOND: u32 = 300;
        let coordinator = self.builder().await?.retention(Duration::from_secs(5)).start().await?;
        let (mut schedule, mut tenths) = (tokio::time::interval(Duration::from_secs(1) / RUNS_A_SECOND), Vec::new());
        for _ in 0..10 {
            let mut runs = Vec::new();
            for _ in 0..self.size * u64::from(RUNS_A_SECOND) / 10 {
                let (due, run) = (schedule.tick().await, count_to(coordinator.clone(), 10));
                runs.push(tokio::spawn(async move { run.await.map(|()| due.elapsed().as_secs_f64() * 1000.0) }));
            }
            let (resident, stored) = (memory("VmRSS")?, disk(&self.dir)?);
            tenths.push(tokio::spawn(async move {
                let mut times = try_join_all(runs).await?.into_iter().collect::<Outcome<Vec<_>>>()?;
                Outcome::Ok(json!({"rss_bytes": resident, "disk_bytes": stored, "p99_ms": percentile(&mut times, 99)}))
            }));
        }
        Ok(json!({"tenths": try_join_all(tenths).await?.into_iter().collect::<Outcome<Vec<_>>>()?}))
    }
}
