//! Setting a coordinator up.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::effects::Effects;
use super::{Coordinator, Owner, StepView};
use crate::dsl::install::{Pending, findings};
use crate::effects::model::{Models, Provider};
use crate::effects::task::TaskFn;
use crate::error::Error;
use crate::machine::data::value::Map;
use crate::machine::definition::registry::{Definition, Registry};
use crate::manifest::{Manifest, ManifestError, Script};
use crate::query::history::step_view;
use crate::runtime::settings::Settings;
use crate::runtime::startup;
use crate::store::{self, Store};

const DEFAULT_STORE: &str = ".dormouse";

/// Called in order, after each step is durable. It must not block.
pub(crate) type Watcher = Arc<dyn Fn(&StepView) + Send + Sync>;

/// Sets up a [`Coordinator`].
#[derive(Default)]
#[must_use = "call `start`"]
pub struct Builder {
    store: Option<Arc<dyn Store>>,
    manifests: Vec<Manifest>,
    pub(crate) script: Option<Script>,
    pub(super) models: Models,
    pub(crate) settings: Settings,
    pub(crate) registry: Registry,
    pub(crate) tasks: Map<TaskFn>,
    pub(crate) watchers: Vec<Watcher>,
    pub(crate) rust: Pending,
}

impl Builder {
    /// Where runs are kept. The default is sled, in the folder `.dormouse`.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Some(Arc::new(store)), ..self }
    }

    /// Adds a manifest's agents. The first manifest names the entry agent.
    ///
    /// A stored run keeps the machine that it started with, and takes its models from a manifest that has an agent of
    /// the same name. It takes a tool from there too, if that is called in the same way as its own.
    pub fn manifest(mut self, manifest: Manifest) -> Self {
        self.manifests.push(manifest);
        self
    }

    /// Answers calls from a script, which is kept with each run that this coordinator starts.
    pub fn script(self, script: Script) -> Self {
        Self { script: Some(script), ..self }
    }

    /// Answers the model called `name`, whatever a manifest says of it.
    pub fn model(mut self, name: &str, provider: impl Provider + 'static) -> Self {
        self.models.register(name, Arc::new(provider));
        self
    }

    /// Is asked for each model name that is not registered. With `None`, the manifest decides.
    pub fn resolve_models(
        mut self,
        resolve: impl Fn(&str) -> Option<Arc<dyn Provider>> + Send + Sync + 'static,
    ) -> Self {
        self.models.set_resolver(resolve);
        self
    }

    /// Whether to drive every run in the store, which is the default, or only the trees that it is asked to change,
    /// [settle](crate::Run::settle) or wait for.
    pub fn recover(mut self, recover: bool) -> Self {
        self.settings.recover = recover;
        self
    }

    /// Makes the model, tool and task calls of these agents only. Those of the others go through the store, which must
    /// be PostgreSQL or Redis, to a coordinator that makes them, and wait while there is none.
    ///
    /// Every coordinator still registers all the agents, and takes the steps of any tree.
    pub fn only(mut self, agents: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.settings.only = Some(agents.into_iter().map(|name| name.as_ref().into()).collect());
        self
    }

    /// How long a run with nothing in flight stays in memory. The default is 30 seconds.
    pub fn hibernate_after(mut self, idle: Duration) -> Self {
        self.settings.hibernate_after = idle;
        self
    }

    /// Past this many runs in memory, idle ones hibernate at once. The default is 4,096.
    pub fn max_awake(mut self, runs: usize) -> Self {
        self.settings.max_awake = runs;
        self
    }

    /// Past this many requests under way, requests get [`Error::Busy`]; past this many trees at work, new runs do. The
    /// default is 16,384.
    pub fn max_queued(mut self, requests: usize) -> Self {
        self.settings.max_queued = requests.max(1);
        self
    }

    /// Prunes each tree this long after its root has ended. By default nothing is pruned.
    pub fn retention(mut self, keep: Duration) -> Self {
        self.settings.retention = Some(keep);
        self
    }

    /// How long [`Coordinator::shutdown`] waits for calls in flight. The default is 3 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.settings.grace = grace;
        self
    }

    /// Registers all agents, and returns the manifests together with a program for each Rust agent.
    pub(crate) fn link(&mut self) -> Result<Vec<Manifest>, Error> {
        let mut programs = std::mem::take(&mut self.manifests);
        self.join_manifests(&mut programs);
        for Manifest { program } in &programs {
            for (name, agent) in &program.agents {
                let definition = Definition { program: program.clone(), agent: agent.clone() };
                if self.registry.agents.insert(name.clone(), definition).is_some() {
                    return Err(Error::InvalidInput(format!("two agents are called `{name}`")));
                }
            }
        }
        let (sources, services) = (self.sources_for_rust(&programs), self.rust.services.clone());
        programs.extend(std::mem::take(&mut self.rust).install(&sources, &mut self.registry, &mut self.tasks)?);
        self.share_services(&services);
        Ok(programs)
    }

    /// Checks the agents, opens the store, and recovers whatever was in flight.
    ///
    /// # Errors
    /// [`Error::Manifest`] has the mistakes in manifests and in Rust definitions.
    pub async fn start(self) -> Result<Coordinator, Error> {
        self.into_coordinator().await
    }

    fn into_coordinator(mut self) -> BoxFuture<'static, Result<Coordinator, Error>> {
        Box::pin(async move {
            let entry = self.manifests.first().and_then(|manifest| manifest.program.entry.clone());
            let programs = self.link()?;
            let Self { store, script, models, mut settings, mut registry, tasks, watchers, .. } = self;
            if script.as_ref().is_some_and(Script::is_recording) {
                let why =
                    "the script is a recording, which only `test` and `simulate` replay; here its calls would be made";
                return Err(Error::InvalidInput(why.to_owned()));
            }
            let script = script.map(|script| script.inner);
            let knows = |name: &str, config: Option<&_>| models.knows(name, config);
            let findings = findings(&programs, |program| program.unrunnable(&registry, script.as_deref(), &knows));
            if !findings.is_empty() {
                return Err(ManifestError::new(findings).into());
            }
            let only = registry.agents.keys().next().filter(|_| registry.agents.len() == 1);
            let entry = entry.or(only.cloned());
            super::schedules::link(&mut registry, &programs, entry.as_ref(), (settings.clock)())?;
            if !watchers.is_empty() {
                settings.watcher = Some(Arc::new(move |id, step, record| {
                    let view = step_view(id, step, record);
                    watchers.iter().for_each(|watch| watch(&view));
                }));
            }
            let store = match store {
                Some(store) => store::with_peers(store).await,
                None => store::open(DEFAULT_STORE).await?,
            };
            let effects = Arc::new(Effects::new(tasks, models, !registry.earlier.is_empty()));
            let engine = startup::start(store, effects, registry, settings).await?;
            Ok(Coordinator::of(Owner { engine, entry, script }))
        })
    }
}
