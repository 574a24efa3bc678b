//! Calls that fail and come late, and that check the runtime's promises as they start.

use std::sync::Arc;

use async_trait::async_trait;

use super::limits;
use super::world::World;
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::definition::expression::Expr;
use crate::machine::definition::program::Program;
use crate::machine::definition::registry::{Definition, Registry};
use crate::machine::definition::script::Script;
use crate::machine::state::path::Path;
use crate::machine::state::prompt::Fault;
use crate::machine::state::protocol::CallResult;
use crate::manifest;
use crate::runtime::host::{CallRequest, Host};
use crate::store::simulated::Connection;

pub struct Calls {
    pub world: Arc<World>,
    /// The process's connection, if it is a node of a cluster.
    pub connection: Option<Connection>,
}

impl Calls {
    /// A node that has lost its lease learns of it late, and its calls may overlap those of the next owner.
    fn is_owner(&self, path: &Path) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.has_lease(path.uid()))
    }

    async fn answer_as_model(&self, path: &Path) -> (CallResult, Usage) {
        let world = &self.world;
        if world.roll(4) == 0 {
            world.note("a model answers 429");
            let failure = Failure::new("model-failed", "too many requests").with("status", 429_u32);
            return (CallResult::Fault(Fault { failure, retry_after: Some(0) }), Usage::default());
        }
        let tokens = 1 + world.roll(limits::MOST_TOKENS);
        if self.is_owner(path) {
            limits::use_tokens(world, tokens);
        }
        world.delay(300).await;
        (CallResult::Output("Hello".into()), Usage::of_call(0, tokens, None))
    }

    async fn check_start(&self, request: &CallRequest, path: &Path) {
        let (world, call, work) = (&self.world, &request.call, request.call.input.to_text());
        let stored = world.journal().replay(path, u64::MAX).await.unwrap().at;
        if self.is_owner(path) && !request.cancelled.is_cancelled() {
            limits::check_runs(world, path).await;
            world.expect(stored.steps > request.step, || format!("{work} started before its step was durable"));
            let is_open = stored.snapshot.jobs.get(&call.job).is_some_and(|job| job.progress.turn == call.turn);
            world.expect(is_open, || format!("{work} started though the store does not ask for it"));
        }
        let starts = {
            let calls = &mut world.history.lock().calls;
            let keys = calls.entry((path.clone(), work.to_string())).or_default();
            keys.push(request.idempotency_key.clone());
            keys.iter().filter(|key| **key == request.idempotency_key).count()
        };
        if work.starts_with("undo") && starts == 1 {
            world.note("a call is undone");
            world.history.lock().undos.entry(path.clone()).or_default().push(work.to_string());
        }
        world.expect(!call.at_most_once || starts == 1, || format!("{work} is atMostOnce, and started twice"));
        world.trace(format_args!("call {} of depth {}", call.id(), path.depth()));
    }
}

#[async_trait]
impl Host for Calls {
    fn program(&self, source: &[u8]) -> Result<Program, String> {
        manifest::restore(source)
    }

    fn script(&self, _: &[u8]) -> Result<Script, String> {
        Err("no run has a script".to_owned())
    }

    fn condition(&self, _: &str) -> Result<Expr, String> {
        Err("no run has a breakpoint".to_owned())
    }

    fn lacks(&self, _: &Definition, _: &Registry, _: Option<&Script>) -> Option<String> {
        None
    }

    async fn perform(&self, request: &CallRequest, _: &(dyn for<'t> Fn(&'t str) + Send + Sync)) -> (CallResult, Usage) {
        let (world, call) = (&self.world, &request.call);
        let Some((path, _)) = world.journal().find(&call.run_id).await.unwrap() else {
            let is_pruned = world.history.lock().counts.contains_key("a tree is pruned");
            world.expect(is_pruned, || format!("a call of {} started before its run was stored", call.run_id));
            return (Failure::new("tool-failed", "the run is gone").into(), Usage::default());
        };
        self.check_start(request, &path).await;
        if call.src == "ask" {
            return self.answer_as_model(&path).await;
        }
        let is_counted = call.src == "work" && self.is_owner(&path);
        let _in_flight = if is_counted { limits::start_work(world, &path, call.job) } else { None };
        world.delay(25).await;
        let fails = match &*call.name {
            "fragile" => !world.is_healed() && world.roll(2) == 0,
            _ => !call.at_most_once && world.roll(5) == 0,
        };
        if fails && call.name == "fragile" {
            world.history.lock().failed_trees.insert(path.uid().to_owned());
        }
        let result =
            if fails { Failure::new("tool-failed", "bad luck").into() } else { CallResult::Output(call.input.clone()) };
        (result, Usage::default())
    }

    async fn close(&self) {}
}
