//! The protocol of workers. Only a role that sees every run can be allowed to `work`.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::access::{Scoped, Unscoped};
use super::error::{ApiResult, Refusal};
use super::extract::{Body, NoDryRun, Path, RawBody};
use super::runs::Page;
use crate::journal::workers::{Schemas, WorkerRecord};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::json;
use crate::machine::data::value::Value;
use crate::machine::definition::program::DEFAULT_GROUP;
use crate::machine::state::prompt::Fault;
use crate::machine::state::protocol::CallResult;
use crate::runtime::pool::call_id::CallId;
use crate::runtime::pool::handout::Handout;
use crate::runtime::workers::{poll, registry};
use crate::{Error, UnfitTool, WorkerView};

/// The most results in one poll, and the most calls in its answer.
const MAX_BATCH: usize = 1000;
const MAX_NAME_BYTES: usize = 200;
/// Of a longer traceback, the two ends are kept.
const MAX_TRACEBACK_BYTES: usize = 32 << 10;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RegisterWorker {
    /// For people, such as its host and process id.
    #[serde(default)]
    name: String,
    /// What the `worker` key of its tools says. By default, `default`.
    group: Option<String>,
    /// Its functions, by the names of their tools.
    tools: BTreeMap<String, WorkerTool>,
}

/// The JSON Schemas of a worker's function.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WorkerTool {
    input: Option<serde_json::Value>,
    output: Option<serde_json::Value>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegisteredWorker {
    id: String,
    /// The worker must name each of its calls at least this often.
    heartbeat_ms: u64,
    /// The tools whose calls it would not get under the server's manifest, each as `{tool, reason}`.
    #[schema(value_type = Vec<BTreeMap<String, String>>)]
    unfit: Vec<UnfitTool>,
}

/// Register a worker
#[utoipa::path(post, path = "/workers", request_body = RegisterWorker, responses(
    (status = 201, description = "The worker may poll at any node", body = RegisteredWorker),
))]
pub async fn register_worker(
    _: NoDryRun,
    State(Unscoped(coordinator)): State<Unscoped>,
    Body(RegisterWorker { name, group, tools }): Body<RegisterWorker>,
) -> ApiResult<(StatusCode, Json<RegisteredWorker>)> {
    let (engine, group) = (coordinator.engine(), group.unwrap_or_else(|| DEFAULT_GROUP.to_owned()));
    if name.len() > MAX_NAME_BYTES || group.len() > MAX_NAME_BYTES {
        return Err(Refusal::invalid_input(format_args!("`name` and `group` may each have {MAX_NAME_BYTES} bytes")));
    }
    let schema = |json: Option<serde_json::Value>| json.map(Value::from).unwrap_or_default();
    let tools = tools.into_iter().map(|(name, WorkerTool { input, output })| {
        (name.into(), Schemas { input: schema(input), output: schema(output) })
    });
    let now = engine.now();
    let record = WorkerRecord {
        name: name.into(),
        group: group.into(),
        tools: tools.collect(),
        started: now,
        seen: now,
        running: 0,
    };
    let unfit = coordinator.unfit_tools(&record);
    let id = registry::register(engine, record).await?.into();
    let heartbeat_ms = poll::heartbeat(engine).as_millis() as u64;
    Ok((StatusCode::CREATED, Json(RegisteredWorker { id, heartbeat_ms, unfit })))
}

/// List the workers
#[utoipa::path(get, path = "/workers", responses(
    (status = 200, description = "Every worker, on one page", body = ref("#/components/schemas/Workers")),
))]
pub async fn list_workers(coordinator: Scoped) -> ApiResult<Json<Page<WorkerView>>> {
    Ok(Json(Page { items: coordinator.workers().await?, next: None }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct WorkerId {
    /// The id that the worker got when it registered.
    id: String,
}

/// Remove a worker, and treat its calls as those of a dead one
#[utoipa::path(delete, path = "/workers/{id}", params(WorkerId), responses((status = 204, description = "It has left")))]
pub async fn remove_worker(
    _: NoDryRun,
    State(Unscoped(coordinator)): State<Unscoped>,
    Path(WorkerId { id }): Path<WorkerId>,
) -> ApiResult<StatusCode> {
    registry::leave(coordinator.engine(), &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WorkerPoll {
    /// Finished calls, at most 1,000.
    #[serde(default)]
    results: Vec<WorkerResult>,
    /// The ids of all other calls that the worker has.
    #[serde(default)]
    running: Vec<String>,
    /// The most calls to give. No more than 1,000 are given.
    #[serde(default)]
    capacity: usize,
    /// How long to wait for a call or a cancel. The server waits `heartbeatMs` at most.
    #[serde(default)]
    wait_ms: u64,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct WorkerResult {
    /// The call's id.
    id: String,
    /// Null by default.
    #[schema(value_type = Option<serde_json::Value>)]
    output: Option<Box<RawValue>>,
    error: Option<WorkerError>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct WorkerError {
    message: String,
    /// By default, `tool-failed`.
    code: Option<String>,
    /// Whether no `retry` may repeat the call.
    permanent: Option<bool>,
    /// Shown in the run, and never to a model.
    traceback: Option<String>,
    /// The least wait before a retry.
    retry_after_ms: Option<u32>,
    /// What expressions read as `error.KEY`.
    #[schema(value_type = Option<Object>)]
    details: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
pub struct WorkerOrders {
    calls: Vec<WorkerCall>,
    /// The ids of calls to stop. Their results are no longer wanted.
    cancel: Vec<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct WorkerCall {
    /// Names this try.
    id: String,
    tool: String,
    #[schema(value_type = serde_json::Value)]
    input: Value,
    /// The same for all tries.
    idempotency_key: String,
    /// Counts from 1.
    attempt: u32,
    /// The id of the run that makes the call.
    run: String,
    /// The id of the root of that run's tree.
    root: String,
    agent: String,
    #[schema(value_type = BTreeMap<String, String>)]
    labels: Value,
    /// How long the function may take, from now.
    timeout_ms: i64,
}

/// Report results, send a heartbeat, and take calls
#[utoipa::path(post, path = "/workers/{id}/poll", params(WorkerId), request_body = WorkerPoll, responses(
    (status = 200, description = "Each result is durable, or came too late", body = WorkerOrders),
))]
pub async fn poll_for_calls(
    _: NoDryRun,
    State(Unscoped(coordinator)): State<Unscoped>,
    Path(WorkerId { id }): Path<WorkerId>,
    body: RawBody,
) -> ApiResult<Json<WorkerOrders>> {
    let WorkerPoll { results, running, capacity, wait_ms } = body.decode()?;
    if results.len() > MAX_BATCH {
        return Err(Error::TooLarge(format!("a poll may have at most {MAX_BATCH} results")).into());
    }
    let request = poll::Poll {
        results: results.into_iter().map(WorkerResult::read).collect::<Result<_, _>>()?,
        running: running.iter().map(|id| id.parse()).collect::<Result<_, _>>()?,
        capacity: capacity.min(MAX_BATCH),
        wait: Duration::from_millis(wait_ms),
    };
    let polled = poll::poll(coordinator.engine(), &id, request).await?;
    let cancel = polled.cancel.iter().map(ToString::to_string).collect();
    Ok(Json(WorkerOrders { calls: polled.calls.into_iter().map(WorkerCall::from).collect(), cancel }))
}

impl WorkerResult {
    /// A value that cannot be kept fails its own call, and leaves the rest of the batch alone.
    fn read(self) -> Result<(CallId, CallResult), Error> {
        let result = match (self.output, self.error) {
            (None, None) => Ok(CallResult::Output(Value::Null)),
            (Some(output), None) => read_value(&output, "output").map(CallResult::Output),
            (None, Some(error)) => error.read().map(CallResult::Fault),
            (Some(_), Some(_)) => {
                return Err(Error::InvalidInput(format!(
                    "the result `{:.100}` has an `output` and an `error`",
                    self.id
                )));
            }
        };
        Ok((self.id.parse()?, result.unwrap_or_else(CallResult::from)))
    }
}

fn read_value(json: &RawValue, what: &str) -> Result<Value, Failure> {
    let value = json::parse(json.get().as_bytes())
        .map_err(|why| Failure::new(code::INVALID_OUTPUT, format_args!("the worker's {what} cannot be read: {why}")))?;
    match value.excess() {
        Some(why) => Err(Failure::new(code::TOO_LARGE, format_args!("the worker's {what} {why}"))),
        None => Ok(value),
    }
}

impl WorkerError {
    fn read(self) -> Result<Fault, Failure> {
        let code = self.code.as_deref().unwrap_or(code::TOOL_FAILED);
        let mut failure = match self.permanent {
            Some(true) => Failure::permanent(code, self.message),
            _ => Failure::new(code, self.message),
        };
        if let Some(details) = &self.details {
            let details = read_value(details, "`details`")?;
            let no_map = || Failure::new(code::INVALID_OUTPUT, "the worker's `details` must be an object");
            for (key, value) in details.as_map().ok_or_else(no_map)? {
                if key != "code" && key != "message" {
                    failure = failure.with(key, value.clone());
                }
            }
        }
        if let Some(traceback) = self.traceback {
            failure = failure.with(Failure::TRACEBACK, shorten(traceback));
        }
        Ok(Fault { failure, retry_after: self.retry_after_ms.map(Into::into) })
    }
}

fn shorten(traceback: String) -> String {
    if traceback.len() <= MAX_TRACEBACK_BYTES {
        return traceback;
    }
    let head = traceback.floor_char_boundary(MAX_TRACEBACK_BYTES / 2);
    let tail = traceback.ceil_char_boundary(traceback.len() - MAX_TRACEBACK_BYTES / 2);
    format!("{}\n… {} bytes left out …\n{}", &traceback[..head], tail - head, &traceback[tail..])
}

impl From<Handout> for WorkerCall {
    fn from(call: Handout) -> Self {
        Self {
            id: call.id.to_string(),
            tool: call.tool.into(),
            input: call.input,
            idempotency_key: call.idempotency_key,
            attempt: call.attempt,
            run: call.run_id.into(),
            root: call.tree.field("root").to_text().into(),
            agent: call.agent.into(),
            labels: call.tree.field("labels").clone(),
            timeout_ms: call.timeout,
        }
    }
}
