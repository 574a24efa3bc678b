//! The runs of an evaluation.

use std::path::Path;
use std::time::Duration;

use dormouse::store::MemoryStore;
use dormouse::{AgentView, Builder, Coordinator, Delivery, Error, Launch, Manifest, RunView, Script};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::cases::Case;
use crate::globals::Globals;
use crate::problem::{Problem, WRONG};
use crate::signals::Stop;
use crate::{stderr, text};

/// An agent that is evaluated, or that judges.
pub struct Subject {
    pub label: String,
    pub agent: AgentView,
    /// Changes with its manifest, its models and its script.
    pub identity: String,
    manifest: Manifest,
    script: Option<Script>,
}

impl Subject {
    /// `label` must name the models that take the place of the manifest's own.
    pub async fn new(
        label: String,
        manifest: Manifest,
        agent: Option<&str>,
        script: Option<&Path>,
    ) -> Result<Self, Problem> {
        let script_text = script.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let script = script.map(Script::load).transpose()?;
        let agents = builder(&manifest, script.as_ref()).store(MemoryStore::new()).start().await?.agents();
        let found = agents.into_iter().find(|known| agent.map_or(known.entry, |name| known.name == name));
        let agent = found.ok_or_else(|| match agent {
            Some(name) => Problem::new(WRONG, "not-found", format_args!("{label} has no agent `{name}`")),
            None => Problem::usage(format_args!("{label} has no entry: name an agent")),
        })?;
        let identity = super::digest([&label, &agent.name, &agent.version, &script_text]);
        Ok(Self { label, agent, identity, manifest, script })
    }

    /// Refuses the first case that could not start, before any has cost anything.
    pub async fn check(&self, cases: &[Case]) -> Result<(), Problem> {
        let coordinator = builder(&self.manifest, self.script.as_ref()).store(MemoryStore::new()).start().await?;
        for case in cases {
            let launch = Launch::agent(&self.agent.name).input(case.input.clone());
            coordinator.check(&launch).map_err(|error| Problem::from(error).at(&case.place))?;
        }
        Ok(())
    }
}

fn builder(manifest: &Manifest, script: Option<&Script>) -> Builder {
    script.cloned().into_iter().fold(Coordinator::builder().recover(false).manifest(manifest.clone()), Builder::script)
}

pub struct Job {
    pub id: String,
    pub input: Value,
    pub events: Vec<Value>,
}

pub struct Finished {
    pub view: RunView,
    /// Why one of the job's events was not taken.
    pub refusal: Option<String>,
}

pub struct Runner<'a> {
    pub globals: &'a Globals,
    pub concurrency: usize,
    pub wait: Duration,
    pub stop: Stop,
}

impl Runner<'_> {
    /// Brings a run for each job to rest, and gives them in order. One that exists is continued.
    pub async fn run_all(
        &mut self,
        subject: &Subject,
        evaluation: &str,
        jobs: Vec<Job>,
    ) -> Result<Vec<Finished>, Problem> {
        let coordinator = self.globals.start(builder(&subject.manifest, subject.script.as_ref())).await?;
        let (total, wait, is_quiet, mut count) = (jobs.len(), self.wait, self.globals.quiet, 0);
        let run = async |(position, job): (usize, Job)| {
            let launch = Launch::agent(&subject.agent.name).id(&job.id).input(job.input).label("eval", evaluation);
            Ok::<_, Error>((position, run_one(&coordinator, launch, job.events, wait).await?))
        };
        let all =
            stream::iter(jobs.into_iter().enumerate()).map(run).buffer_unordered(self.concurrency).inspect_ok(|_| {
                count += 1;
                if !is_quiet && (count == total || count % total.div_ceil(10) == 0) {
                    stderr::note(&format!("{}: {count} of {total}", text::line(&subject.label)));
                }
            });
        let finished = tokio::select! {
            finished = all.try_collect::<Vec<_>>() => finished.map_err(Problem::from),
            exit = self.stop.requested() => {
                Err(Problem::new(exit, "interrupted", "stopped; repeat the command to go on"))
            }
        };
        coordinator.shutdown().await;
        let mut finished = finished?;
        finished.sort_by_key(|(position, _)| *position);
        Ok(finished.into_iter().map(|(_, run)| run).collect())
    }
}

async fn run_one(
    coordinator: &Coordinator,
    launch: Launch,
    events: Vec<Value>,
    wait: Duration,
) -> Result<Finished, Error> {
    let (run, mut refusal) = (coordinator.launch(launch).await?.run, None);
    run.settle(wait).await?;
    for (number, event) in (1..).zip(events) {
        match run.deliver(Delivery::new(event).key(format!("event-{number}"))).await {
            Ok(_) => run.settle(wait).await?,
            Err(error) if matches!(error.code(), "not-accepted" | "invalid-event") => {
                refusal = Some(format!("event {number} was refused: {error}"));
                break;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Finished { view: run.view().await?, refusal })
}
