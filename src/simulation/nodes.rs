//! The processes of one life: a lone coordinator on a store of its own, or the nodes of a cluster.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::calls::Calls;
use super::faults::Faults;
use super::world::World;
use crate::coordinator::{Coordinator, Owner};
use crate::machine::data::duration::Millis;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::state::path::Path;
use crate::runtime::settings::{MESSAGES_IN_ORDER, Settings};
use crate::runtime::startup;
use crate::store::Store;
use crate::store::simulated::Database;

const OPTIONS: &str = "lease=2s&patience=4s";

#[derive(Clone)]
pub struct Node {
    pub coordinator: Coordinator,
    pub faults: Arc<Faults>,
}

/// The nodes as workers find them. Some may be dead.
pub type Addresses = Arc<Mutex<Vec<Option<Node>>>>;

pub struct Nodes {
    pub addresses: Addresses,
    world: Arc<World>,
    database: Option<Arc<Database>>,
    /// The time of day at which the world began. It is changed between lives, so that the clock jumps.
    origin: Millis,
    nodes: Vec<Option<Node>>,
}

impl Nodes {
    pub fn new(world: Arc<World>, database: Option<Arc<Database>>, count: usize, origin: Millis) -> Self {
        Self { addresses: Addresses::default(), world, database, origin, nodes: vec![None; count] }
    }

    /// Gives a living node, after starting again those that have died.
    pub async fn any(&mut self) -> Node {
        loop {
            for position in 0..self.nodes.len() {
                if self.nodes[position].as_ref().is_none_or(|node| node.faults.killed.is_cancelled()) {
                    // The first always serves. Another may be a short command, which leaves trees to the servers.
                    let recover = position == 0 || self.world.roll(4) > 0;
                    self.nodes[position] = self.start(recover).await;
                    self.addresses.lock().clone_from(&self.nodes);
                }
            }
            if let Some(node) = &self.nodes[self.world.roll(self.nodes.len() as u64) as usize] {
                return node.clone();
            }
        }
    }

    /// Stops a node in order, as SIGTERM does.
    pub async fn stop_one(&mut self) {
        let Node { coordinator, faults } = self.any().await;
        self.world.note("a process stops");
        faults.killed.run_until_cancelled(coordinator.shutdown()).await;
        faults.killed.cancel();
    }

    async fn start(&self, recover: bool) -> Option<Node> {
        let (world, origin) = (&self.world, self.origin);
        let faults = Faults::new(world.clone());
        let connection = self.database.as_ref().map(|database| database.connect(faults.clone()));
        let store: Arc<dyn Store> = match &connection {
            Some(connection) => connection.start_node(OPTIONS),
            None => faults.clone(),
        };
        let [for_clock, for_invariants, for_steps] = [(); 3].map(|()| world.clone());
        let leases = connection.clone();
        let on_broken_invariant = move |root: &Path, invariant: &str| {
            let is_deposed = leases.as_ref().is_some_and(|leases| !leases.has_lease(root.uid()));
            let is_excused = is_deposed && invariant == MESSAGES_IN_ORDER;
            for_invariants.expect(is_excused, || format!("it must hold that {invariant}"));
        };
        let settings = Settings {
            recover,
            hibernate_after: Duration::from_millis(world.pick(&[0, 10, 30_000])),
            max_awake: world.pick(&[0, 2, 4096]),
            clock: Arc::new(move || origin + for_clock.elapsed().as_millis() as Millis),
            on_broken_invariant: Some(Arc::new(on_broken_invariant)),
            on_step: Some(Arc::new(move |run, agent, snapshot| for_steps.after_step(run, agent, snapshot))),
            worker_timeout: super::workers::TIMEOUT,
            max_lost_workers: u32::MAX,
            ..Settings::default()
        };
        let program = &world.manifest.program;
        let define = |agent| Definition { program: program.clone(), agent };
        let agents = program.agents.iter().map(|(name, agent)| (name.clone(), define(agent.clone()))).collect();
        let (host, registry) = (Calls { world: world.clone(), connection }, Registry { agents, ..Registry::default() });

        let started = startup::start(store, Arc::new(host), registry, settings);
        let engine = faults.killed.run_until_cancelled(started).await?.ok()?;
        let (killed, halted) = (faults.killed.clone(), engine.clone());
        tokio::spawn(async move {
            killed.cancelled().await;
            halted.halt();
        });
        let coordinator = Coordinator::of(Owner { engine, entry: program.entry.clone(), script: None });
        Some(Node { coordinator, faults })
    }
}
