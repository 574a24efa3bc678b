//! Agents and scripts by hash: those registered in this process, and those that earlier runs left in the store.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::host::Host;
use super::tool_versions;
use crate::error::Error;
use crate::journal::format::{self, Agents};
use crate::journal::reader::JournalReader;
use crate::journal::upkeep::{self, damaged_source};
use crate::machine::data::value::Str;
use crate::machine::definition::program::Program;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::state::protocol::AgentRef;

/// The hash of a program, the name of one of its agents, and the hash of a script.
type ScriptedAgent = (Str, Str, Option<Str>);

/// What the store is known to have. A store whose epoch has changed may have come back empty.
struct Stored {
    epoch: u64,
    format: Arc<OnceCell<()>>,
    sources: HashMap<Str, Arc<OnceCell<()>>>,
}

pub struct Catalog {
    pub registry: Registry,
    journal: JournalReader,
    host: Arc<dyn Host>,
    programs: Mutex<HashMap<Str, Arc<Program>>>,
    scripts: Mutex<HashMap<Str, Arc<Script>>>,
    stored: Mutex<Stored>,
    /// What each agent lacks here.
    lacks: Mutex<HashMap<ScriptedAgent, Option<String>>>,
}

impl Catalog {
    pub fn new(registry: Registry, journal: JournalReader, host: Arc<dyn Host>) -> Self {
        let programs = registry.agents.values().map(|known| (known.program.hash.clone(), known.program.clone()));
        let (programs, lacks) = (Mutex::new(programs.collect()), Mutex::default());
        let format = Arc::new(OnceCell::from(()));
        let stored = Mutex::new(Stored { epoch: journal.store.epoch(), format, sources: HashMap::default() });
        Self { registry, journal, host, programs, scripts: Mutex::default(), stored, lacks }
    }

    /// Stores the source of a manifest or a script, unless this coordinator has done so.
    pub async fn keep(&self, hash: &Str, source: &[u8]) -> Result<(), Error> {
        let (format, kept) = {
            let (epoch, mut stored) = (self.journal.store.epoch(), self.stored.lock());
            if stored.epoch != epoch {
                *stored = Stored { epoch, format: Arc::default(), sources: HashMap::default() };
            }
            (stored.format.clone(), stored.sources.entry(hash.clone()).or_default().clone())
        };
        format.get_or_try_init(|| Box::pin(format::stamp(&self.journal))).await?;
        if !hash.is_empty() {
            kept.get_or_try_init(|| Box::pin(upkeep::keep_source(&self.journal, hash, source))).await?;
        }
        Ok(())
    }

    pub async fn keep_script(&self, script: &Arc<Script>) -> Result<(), Error> {
        self.scripts.lock().entry(script.hash.clone()).or_insert_with(|| script.clone());
        self.keep(&script.hash, &script.source).await
    }

    async fn read<T>(&self, hash: &Str, compile: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Error> {
        compile(&Box::pin(upkeep::read_source(&self.journal, hash)).await?).map_err(|why| damaged_source(hash, why))
    }

    pub async fn script(&self, hash: Option<&Str>) -> Result<Option<Arc<Script>>, Error> {
        let Some(hash) = hash else { return Ok(None) };
        if let Some(script) = self.scripts.lock().get(hash) {
            return Ok(Some(script.clone()));
        }
        let script = Script { hash: hash.clone(), ..self.read(hash, |source| self.host.script(source)).await? };
        Ok(Some(self.scripts.lock().entry(hash.clone()).or_insert(Arc::new(script)).clone()))
    }

    async fn program(&self, hash: &Str) -> Result<Arc<Program>, Error> {
        if let Some(program) = self.programs.lock().get(hash) {
            return Ok(program.clone());
        }
        let mut program = Program { hash: hash.clone(), ..self.read(hash, |source| self.host.program(source)).await? };
        let mut same_agents = program.agents.keys().filter_map(|name| self.registry.agents.get(name));
        if let Some(current) = same_agents.find(|current| !current.program.hash.is_empty()) {
            tool_versions::update(&mut program, &current.program);
        }
        Ok(self.programs.lock().entry(hash.clone()).or_insert(Arc::new(program)).clone())
    }

    /// Finds an agent, compiling its stored manifest if need be. A `Conflict` means that this process lacks the agent.
    pub async fn definition(&self, agent: &AgentRef) -> Result<Definition, Error> {
        let AgentRef { name, version, .. } = agent;
        if agent.program.is_empty() {
            let registered = self.registry.rust_agent(name, version);
            return registered.cloned().ok_or_else(|| {
                Error::Conflict(match self.registry.route(agent) {
                    Ok(_) => format!("the run has not been migrated from version {version} of the Rust agent `{name}`"),
                    Err(why) => why,
                })
            });
        }
        let program = self.program(&agent.program).await?;
        let agent = program.agents.get(name).cloned();
        let agent = agent.ok_or_else(|| damaged_source(&program.hash, format!("it has no agent `{name}`")))?;
        Ok(Definition { program, agent })
    }

    /// Like [`Self::definition`], and a `Conflict` too if the agent uses a name that this process has not registered.
    pub async fn runnable(&self, agent: &AgentRef, script: Option<&Script>) -> Result<Definition, Error> {
        let definition = self.definition(agent).await?;
        self.check_runnable(&definition, script)?;
        Ok(definition)
    }

    /// Fails with a `Conflict` if the agent uses a name that this process has not registered.
    pub fn check_runnable(&self, definition: &Definition, script: Option<&Script>) -> Result<(), Error> {
        let key =
            (definition.program.hash.clone(), definition.agent.name.clone(), script.map(|script| script.hash.clone()));
        match self.lacks.lock().entry(key).or_insert_with(|| self.host.lacks(definition, &self.registry, script)) {
            Some(what) => Err(Error::Conflict(format!("the run waits for a program that can run it: {what}"))),
            None => Ok(()),
        }
    }
}

#[async_trait::async_trait]
impl Agents for Catalog {
    async fn find(&self, agent: &AgentRef) -> Result<Definition, Error> {
        self.definition(agent).await
    }
}
