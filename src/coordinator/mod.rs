//! The public face of the runtime, with values as JSON.
//!
//! An `async fn` is compiled again wherever it is awaited, in this crate and in every program. So the large ones, here
//! and in `query`, are plain functions that return a `BoxFuture`.

pub mod blocking;
mod builder;
pub mod bulk;
mod callers;
mod diagrams;
mod effects;
mod ended;
pub mod feed;
pub mod handle;
mod lists;
mod memory;
pub mod observer;
mod recording;
mod recovery;
mod register;
mod requests;
mod run;
mod scheduler;
mod schedules;
mod tools;
mod trimming;
mod upgrade;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

pub use crate::query::events::Follow;
pub use crate::query::listing::{Filter, Page};
use crate::view::{AgentView, Frame, RunView, Stats, Status, StepView};
pub use builder::Builder;
pub use requests::{Delivered, Delivery, Fork, Launch, Launched, Until, parse_duration, parse_json};
pub use run::Run;
pub use upgrade::{Upgrade, UpgradeCheck};

use crate::error::Error;
use crate::journal::damaged::labels as labels_of;
use crate::journal::reader::MAX_ID;
use crate::journal::records::{RunMetadata, TreeConfig};
use crate::journal::scans;
use crate::machine::data::labels::Labels;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::AgentRef;
use crate::machine::step::check_start;
use crate::machine::step::labels::for_root;
use crate::query::stats::stats;
use crate::runtime;
use crate::runtime::command::{Answer, Command, Creation, StartFrom};
use crate::runtime::engine::Engine;

/// Owns a store and drives the runs in it. Clones share one coordinator.
///
/// Dropping the last clone, and the last [`Run`], stops it as a kill would; [`Coordinator::shutdown`] is gentler.
#[derive(Clone)]
pub struct Coordinator(Arc<Owner>, Option<Value>);

pub(crate) struct Owner {
    pub(crate) engine: Arc<Engine>,
    pub(crate) entry: Option<Str>,
    pub(crate) script: Option<Arc<Script>>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.engine.halt();
    }
}

impl Coordinator {
    /// Begins to set one up.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Makes the first handle, which has no caller, and starts to serve the schedules.
    pub(crate) fn of(owner: Owner) -> Self {
        let coordinator = Self(Arc::new(owner), None);
        scheduler::spawn(&coordinator);
        coordinator
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.engine().catalog.registry
    }

    pub(crate) fn definition(&self, agent: &str) -> Option<Definition> {
        self.registry().agents.get(agent).cloned()
    }

    /// Starts a run, and returns once its first step is durable. An id that exists gives that run instead.
    ///
    /// # Errors
    /// [`Error::Conflict`] if the id belongs to a run of another agent, or of other input or labels than is given here.
    pub async fn launch(&self, launch: Launch) -> Result<Launched, Error> {
        let draft = self.draft("start", launch.id.as_deref());
        let create = async {
            self.refuse_scheduled_id(launch.id.as_deref()).await?;
            self.create(launch).await
        };
        self.audit_refusal(draft, create).await
    }

    fn create(&self, launch: Launch) -> BoxFuture<'_, Result<Launched, Error>> {
        Box::pin(async move {
            let Launch { agent, id, input, until, labels, priority } = launch;
            let (name, definition) = self.agent_to_start(agent)?;
            if let Some(id) = &id
                && let Some(found) = self.find_again(id, &name, input.as_ref(), &labels).await?
            {
                return Ok(found);
            }
            let first = self.first_input(&definition, input.clone())?;
            let all_labels = self.first_labels(&definition, &first, labels.clone())?;
            let until = until.map(|until| until.within(&definition.agent)).transpose()?;
            let catalog = &self.engine().catalog;
            catalog.keep(&definition.program.hash, &definition.program.source).await?;
            if let Some(script) = &self.0.script {
                catalog.keep_script(script).await?;
            }
            let terms = TreeConfig {
                labels: all_labels,
                priority: priority.unwrap_or(definition.agent.priority),
                limits: definition.program.limits,
                script: self.0.script.as_ref().map(|script| script.hash.clone()),
            };
            let (path, head) = self.new_root(id, definition.reference(), terms);
            let run = Run::new(self.clone(), path, head.id.clone());
            let creation = Creation { head, from: StartFrom::Input(first), until };
            if run.route(Command::Create(Box::new(creation))).await? != Answer::IdTaken {
                return Ok(Launched { run, created: true });
            }
            let found = self.find_again(run.id(), &name, input.as_ref(), &labels).await?;
            found.ok_or_else(|| Error::Conflict(format!("the run `{}` was pruned as it was started again", run.id())))
        })
    }

    /// Says why [`launch`](Self::launch) would refuse to start this as a new run, without touching the store.
    pub fn check(&self, launch: &Launch) -> Result<(), Error> {
        let Launch { agent, id, input, until, labels, .. } = launch.clone();
        let (_, definition) = self.agent_to_start(agent)?;
        if let Some(id) = &id {
            check_id(id)?;
        }
        self.first_labels(&definition, &self.first_input(&definition, input)?, labels)?;
        if let Some(until) = until {
            until.within(&definition.agent)?;
        }
        Ok(())
    }

    fn agent_to_start(&self, agent: Option<Str>) -> Result<(Str, Definition), Error> {
        let names = || self.registry().agents.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
        let name = agent.or_else(|| self.0.entry.clone());
        let name = name.ok_or_else(|| Error::InvalidInput(format!("name the agent to start, out of: {}", names())))?;
        match self.definition(&name) {
            Some(definition) => Ok((name, definition)),
            None => Err(Error::NotFound(format!("no agent is called `{name}`; there are: {}", names()))),
        }
    }

    fn first_input(&self, definition: &Definition, given: Option<Value>) -> Result<Value, Error> {
        let input = given.or_else(|| self.0.script.as_ref()?.input.clone()).unwrap_or_default();
        check_start(&definition.agent, &input).map_err(Error::refused)?;
        Ok(input)
    }

    fn first_labels(&self, of: &Definition, input: &Value, given: Labels) -> Result<Labels, Error> {
        for_root(&of.agent, input, self.engine().now(), given).map_err(Error::refused)
    }

    fn new_root(&self, id: Option<Str>, agent: AgentRef, terms: TreeConfig) -> (Path, RunMetadata) {
        let path = Path::new(&*uuid::Uuid::now_v7().simple().encode_lower(&mut [0; 32]));
        let id = id.unwrap_or_else(|| path.text().clone());
        (
            path,
            RunMetadata {
                id,
                agent,
                name: None,
                created: self.engine().now(),
                terms,
                ended: None,
                is_unwinding: false,
            },
        )
    }

    async fn find_again(
        &self,
        id: &str,
        agent: &str,
        input: Option<&Value>,
        labels: &Labels,
    ) -> Result<Option<Launched>, Error> {
        check_id(id)?;
        let journal = &self.engine().journal;
        let Some((path, head)) = journal.find(id).await? else { return Ok(None) };
        let has = labels_of(journal, &path, &head).await?;
        if labels.iter().any(|(name, value)| has.get(name) != Some(value)) {
            return Err(Error::Conflict(format!("the run `{id}` exists, and was started with other labels")));
        }
        if head.agent.label() != agent {
            return Err(Error::Conflict(format!(
                "`{id}` is a run of the agent `{}`, not of `{agent}`",
                head.agent.label()
            )));
        }
        if let Some(input) = input
            && scans::first_input(journal, &path).await? != *input
        {
            return Err(Error::Conflict(format!("the run `{id}` exists, and was started with other input")));
        }
        Ok(Some(Launched { run: Run::new(self.clone(), path, head.id), created: false }))
    }

    /// The run with this id.
    pub async fn run(&self, id: &str) -> Result<Run, Error> {
        Ok(Run::new(self.clone(), self.engine().journal.locate(id).await?, id.into()))
    }

    /// The root runs whose trees have work in flight or a timer due, and are not paused. Oldest first.
    pub async fn interrupted(&self) -> Result<Vec<Run>, Error> {
        let mut runs = Vec::new();
        for root in runtime::interrupted(self.engine()).await? {
            let id = match self.engine().journal.head(&root).await {
                Ok(Some(head)) => head.id,
                Ok(None) => continue,
                // A damaged head has no id, and says so when the run is used.
                Err(_) => root.text().clone(),
            };
            runs.push(Run::new(self.clone(), root, id));
        }
        Ok(runs)
    }

    /// Deletes the trees whose root ended at least this long ago, and counts them. Their ids are free again.
    pub async fn prune(&self, older_than: Duration) -> Result<u64, Error> {
        runtime::prune(self.engine(), older_than, self.sender("")).await
    }

    /// The agents that can be started.
    pub fn agents(&self) -> Vec<AgentView> {
        let is_entry = |name: &Str| self.0.entry.as_ref() == Some(name);
        self.registry().agents.iter().map(|(name, known)| AgentView::of(&known.agent, is_entry(name))).collect()
    }

    /// What this coordinator has done since it started.
    pub fn stats(&self) -> Stats {
        stats(self.engine())
    }

    /// Checks that the store can be read and written. It fails while a disk is full or a database is away.
    pub async fn ready(&self) -> Result<(), Error> {
        Ok(self.engine().journal.store.ready().await?)
    }

    /// Starts nothing new, gives calls in flight their [grace](Builder::grace), and closes the store. Every run can be resumed.
    pub async fn shutdown(&self) {
        self.engine().shutdown().await;
    }
}

impl std::fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Coordinator").field("agents", &self.registry().agents.keys()).finish_non_exhaustive()
    }
}

fn check_id(id: &str) -> Result<(), Error> {
    if id.is_empty() || id.len() > MAX_ID || id.contains(char::is_control) {
        return Err(Error::InvalidInput(format!("an id must be printable text of 1 to {MAX_ID} bytes")));
    }
    Ok(())
}
