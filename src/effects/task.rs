//! Tasks: async functions that the host program provides.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::machine::data::failure::{Failure, code};
use crate::machine::data::value::{Str, Value};

pub(crate) type TaskFn = Arc<dyn Fn(Value, Call) -> BoxFuture<'static, Result<Value, Failure>> + Send + Sync>;

/// Gives the key under which an earlier version of a Rust agent has a task or a node of its own.
pub(crate) fn versioned_key(src: &str, version: &str) -> Str {
    Str::from_iter([src, "@", version])
}

type ByType = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// Shared values, by their type. Every call of a task makes or clones one, so an empty one costs nothing.
#[derive(Clone, Default)]
pub struct Services(Option<Arc<ByType>>);

impl Services {
    pub fn insert<T: Send + Sync + 'static>(&mut self, service: T) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(TypeId::of::<T>(), Arc::new(service));
    }

    pub fn get<T: Send + Sync + 'static>(&self) -> Result<&T, Failure> {
        self.0.as_ref().and_then(|all| all.get(&TypeId::of::<T>())?.downcast_ref()).ok_or_else(|| {
            Failure::new(code::TOOL_FAILED, format_args!("no service of type `{}` is registered", type_name::<T>()))
        })
    }
}

/// What a task knows of the call that it serves.
#[derive(Clone)]
pub struct Call {
    pub(crate) run_id: Str,
    pub(crate) step: u64,
    pub(crate) idempotency_key: String,
    pub(crate) attempt: u32,
    pub(crate) cancelled: CancellationToken,
    /// The run's context when the call was dispatched.
    pub(crate) context: Value,
    /// The `root` and the `labels` of the run's tree.
    pub(crate) tree: Value,
    pub(crate) services: Services,
}

// A call only reads its services, and programs written against 0.1 may rely on these two.
impl std::panic::UnwindSafe for Call {}
impl std::panic::RefUnwindSafe for Call {}

impl Call {
    /// The id of the run that makes the call.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The id of the root of that run's tree.
    pub fn root_id(&self) -> &str {
        self.tree.field("root").as_str().unwrap_or(&self.run_id)
    }

    /// A label of that run's tree, such as the customer whom it serves. No model can change it.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.tree.field("labels").field(name).as_str()
    }

    /// Finds the value of this type that was given to [`Builder::service`](crate::Builder::service).
    pub fn service<T: Send + Sync + 'static>(&self) -> Result<&T, Failure> {
        self.services.get()
    }

    /// The run's latest step when the call started.
    pub fn step(&self) -> u64 {
        self.step
    }

    /// The same for every retry and recovery of this call, and for no other call. Pass it to whatever must act once.
    pub fn idempotency_key(&self) -> &str {
        &self.idempotency_key
    }

    /// Which try this is, from 1. A repeat after a crash is the same try.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether the result is no longer wanted. The task's own future is then dropped; this is for work that it spawned.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    /// Waits until the result is no longer wanted.
    pub async fn cancelled(&self) {
        self.cancelled.cancelled().await;
    }
}

impl std::fmt::Debug for Call {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Call").field("run_id", &self.run_id).field("step", &self.step).finish_non_exhaustive()
    }
}

/// Code that holds a thread of the async runtime for longer than this delays other runs.
pub(crate) const BLOCKING: Duration = Duration::from_millis(250);

/// Runs a task, and logs once if it holds its thread instead of awaiting.
pub(crate) async fn run_watched(task: &TaskFn, name: &str, input: Value, call: Call) -> Result<Value, Failure> {
    let (run, mut has_warned) = (call.run_id.clone(), false);
    let mut future = task(input, call);
    poll_fn(|context| {
        let started = Instant::now();
        let polled = future.as_mut().poll(context);
        let took = started.elapsed();
        if took > BLOCKING && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                run = &*run,
                task = name,
                ?took,
                "a task blocked its thread; use `tokio::task::spawn_blocking`"
            );
        }
        polled
    })
    .await
}
