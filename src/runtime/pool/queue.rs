//! The queues in which calls wait for workers.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::journal::codec;
use crate::journal::workers::{Demand, Schemas};
use crate::machine::data::schema::Schema;
use crate::machine::data::value::Str;
use crate::machine::definition::program::Tool;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Id;

pub const QUEUE_PREFIX: &str = "worker-";

/// The calls that ask the same of a worker.
pub struct Queue {
    /// Holds the hash of the demand.
    pub name: Str,
    pub demand: Demand,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ParkedCall {
    pub run: Path,
    pub job: Id,
    /// Its key in its queue.
    pub entry: String,
}

type ToolQueue = (Arc<Tool>, Arc<Queue>);

#[derive(Default)]
pub struct Queues {
    /// By the address of the tool, which is kept so that no other gets that address.
    of_tools: Mutex<HashMap<usize, ToolQueue>>,
    search_now: Notify,
}

pub fn schemas_of(tool: &Tool) -> Schemas {
    let json = |schema: &Option<Schema>| schema.as_ref().map(|schema| schema.json().clone()).unwrap_or_default();
    Schemas { input: json(&tool.signature.input), output: json(&tool.signature.output) }
}

impl Queue {
    fn new(demand: Demand) -> Self {
        Self { name: format!("{QUEUE_PREFIX}{}", codec::hex_hash(codec::plain(&demand), 32)).into(), demand }
    }

    /// Says what its calls wait for.
    pub fn reason(&self) -> Str {
        let Demand { group, tool, .. } = &self.demand;
        format!("a worker of the group `{group}` that fits the tool `{tool}`").into()
    }
}

impl Queues {
    pub fn of_tool(&self, group: &Str, name: &Str, tool: &Arc<Tool>) -> Arc<Queue> {
        let make = || Queue::new(Demand { group: group.clone(), tool: name.clone(), schemas: schemas_of(tool) });
        self.of_tools
            .lock()
            .entry(Arc::as_ptr(tool).addr())
            .or_insert_with(|| (tool.clone(), Arc::new(make())))
            .1
            .clone()
    }

    pub fn look_again(&self) {
        self.search_now.notify_one();
    }

    /// Waits until there is a reason to search the store for parked calls.
    pub async fn search_is_due(&self) {
        self.search_now.notified().await;
    }
}
