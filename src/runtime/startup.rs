//! Starting an engine and its background loops.

use std::sync::Arc;

use super::background::observers::Observers;
use super::background::supervisor::{self, restart_on_panic};
use super::background::{limits, retention, sweep, trimming};
use super::calls::delegation;
use super::engine::Engine;
use super::host::Host;
use super::settings::Settings;
use super::shared::Shared;
use super::tree::open_trees::OpenTrees;
use super::workers::parked;
use super::{peers, wire};
use crate::error::Error;
use crate::journal::reader::JournalReader;
use crate::journal::{codec, format};
use crate::machine::definition::registry::Registry;
use crate::store::Store;

pub async fn start(
    store: Arc<dyn Store>,
    host: Arc<dyn Host>,
    registry: Registry,
    settings: Settings,
) -> Result<Arc<Engine>, Error> {
    let shared = Shared::new(JournalReader { store }, host, registry, settings);
    let Shared { journal, catalog, settings, .. } = &shared;
    format::open(journal, catalog).await?;
    delegation::offer(&*journal.store, &catalog.registry, settings).await?;
    if settings.recover
        && let Some(peers) = journal.store.peers()
    {
        peers.serve_all(&fingerprint(&catalog.registry)).await?;
    }
    let trees = Arc::new(OpenTrees::default());
    let supervisor = supervisor::spawn(&trees).await?;
    let engine = Arc::new(Engine::new(shared, trees, supervisor));

    spawn_committer(&engine);
    spawn_loop(&engine, "hibernation", |engine| async move { engine.idle_runs.run(&engine).await });
    spawn_loop(&engine, "timer", sweep::timers);
    spawn_loop(&engine, "limits", limits::start_tasks);
    spawn_loop(&engine, "queues", limits::discover);
    if engine.settings.recover {
        spawn_loop(&engine, "recovery", sweep::orphans);
        spawn_loop(&engine, "retention", retention::run);
        spawn_loop(&engine, "trimming", trimming::run);
    }
    spawn_loop(&engine, "worker", parked::search);
    spawn_loop(&engine, "forwarding", peers::serve_all);
    spawn_loop(&engine, "delegation", |engine| delegation::serve_calls(engine.shared.clone(), engine.gates.clone()));
    Ok(engine)
}

fn spawn_loop<F>(engine: &Arc<Engine>, name: &'static str, run: impl Fn(Arc<Engine>) -> F + Send + Sync + 'static)
where
    F: Future<Output = ()> + Send + 'static,
{
    let own = engine.clone();
    engine.spawn(restart_on_panic(name, move || run(own.clone())));
}

/// Unlike the other loops, the committer is not cut short when the engine stops: it finishes the commit under way.
fn spawn_committer(engine: &Arc<Engine>) {
    let observed = engine.settings.watcher.clone().map(|watcher| {
        let (observers, observed) = Observers::new(watcher);
        engine.spawn(async move { restart_on_panic("observer", || observers.run()).await });
        observed
    });
    let guard = HaltOnDrop(engine.clone());
    engine.background.spawn(async move {
        let engine = &guard.0;
        restart_on_panic("commit", || engine.committer.run(engine, observed.as_ref())).await;
    });
}

/// Each tree holds the engine, so the engine must let go of its trees: also when the async runtime is dropped under it.
struct HaltOnDrop(Arc<Engine>);

impl Drop for HaltOnDrop {
    fn drop(&mut self) {
        self.0.halt();
        self.0.trees.clear();
    }
}

/// Hashes the registered agents, so that coordinators with the same ones know each other.
fn fingerprint(registry: &Registry) -> String {
    let agents = Vec::from_iter(registry.agents.values().map(|known| known.reference()));
    codec::hex_hash(wire::encode(&agents), 16)
}
