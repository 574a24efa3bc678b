//! The MCP server's tools: one for each agent, and three to find, read and answer runs.

use std::time::Duration;

use dormouse::{AgentView, Coordinator, Delivery, Error, Filter, Launch, RunView, Status};
use indexmap::IndexMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, JsonObject, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::problem::Problem;

/// A timer this near is part of the work, and a later one is a wait.
const NEAR_TIMER: Duration = Duration::from_secs(5);
/// How deep `may_be_object` looks, which also ends a `$ref` that leads to itself.
const MOST_NESTING: usize = 6;
const INSTRUCTIONS: &str = "Calling an agent's tool starts a durable run, and answers when it ends or waits. A run whose \
    status is `waiting` lists under `accepts` the events that continue it: deliver one with dormouse_send. One marked \
    `human` is a person's decision, so ask the user first. If the status is `running`, ask again with dormouse_show.";

pub struct AgentTools {
    coordinator: Coordinator,
    wait: Duration,
    tools: IndexMap<String, (Tool, Action)>,
}

enum Action {
    /// MCP's arguments are always an object, so any other input is `wrapped` in one.
    Start {
        agent: String,
        wrapped: bool,
    },
    Show,
    Send,
    List,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Show {
    /// The run's id.
    id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Send {
    /// The `run` of an entry under `accepts`.
    id: String,
    /// The event: its `type`, beside the fields of its payload.
    event: JsonObject,
    /// A second event with this key changes nothing.
    key: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct List {
    /// One of running, waiting, paused, done, failed and cancelled.
    status: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
}

impl AgentTools {
    pub fn new(coordinator: Coordinator, wait: Duration) -> Result<Self, Problem> {
        let own = [
            (own_tool::<Show>("dormouse_show", "Read a run, once it has ended or waits."), Action::Show),
            (own_tool::<Send>("dormouse_send", "Deliver an event to a run that waits for it."), Action::Send),
            (own_tool::<List>("dormouse_list", "List runs, newest first."), Action::List),
        ];
        let mut tools = IndexMap::new();
        for (tool, action) in coordinator.agents().into_iter().map(agent_tool).chain(own) {
            if let Some((clash, _)) = tools.insert(tool.name.to_string(), (tool, action)) {
                return Err(Problem::usage(format_args!(
                    "two tools would be called `{}`: rename an agent",
                    clash.name
                )));
            }
        }
        Ok(Self { coordinator, wait, tools })
    }

    async fn perform(&self, action: &Action, mut arguments: JsonObject) -> Result<CallToolResult, Error> {
        let run = match action {
            Action::Start { agent, wrapped } => {
                let input = if *wrapped { arguments.remove("input").unwrap_or_default() } else { arguments.into() };
                self.coordinator.launch(Launch::agent(agent).input(input)).await?.run
            }
            Action::Show => self.coordinator.run(&read::<Show>(arguments)?.id).await?,
            Action::Send => {
                let Send { id, event, key } = read(arguments)?;
                let run = self.coordinator.run(&id).await?;
                run.deliver(key.iter().fold(Delivery::new(event.into()), |delivery, key| delivery.key(key))).await?;
                // The caller who answers a child's question wants to know how the whole went on.
                run.root().await?
            }
            Action::List => return self.list(read(arguments)?).await,
        };
        if let Ok(settled) = tokio::time::timeout(self.wait, run.settle(NEAR_TIMER)).await {
            settled?;
        }
        let view = run.view().await?;
        Ok(match view.status {
            Status::Failed | Status::Cancelled => CallToolResult::structured_error(summary(&view)),
            _ => CallToolResult::structured(summary(&view)),
        })
    }

    async fn list(&self, List { status, after }: List) -> Result<CallToolResult, Error> {
        let mut filter = Filter::default().limit(20);
        if let Some(status) = status {
            filter = filter.status(status.parse()?);
        }
        if let Some(cursor) = &after {
            filter = filter.after(cursor);
        }
        let page = self.coordinator.list(filter).await?;
        let items: Vec<_> = page.items.iter().map(summary).collect();
        Ok(CallToolResult::structured(json!({"items": items, "next": page.next})))
    }
}

impl ServerHandler for AgentTools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("dormouse", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.tools.values().map(|(tool, _)| tool.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((_, action)) = self.tools.get(&*request.name) else {
            return Err(ErrorData::invalid_params(format!("there is no tool called `{}`", request.name), None));
        };
        let refusal = |error: Error| {
            CallToolResult::structured_error(json!({"error": {"code": error.code(), "message": error.to_string()}}))
        };
        Ok(self.perform(action, request.arguments.unwrap_or_default()).await.unwrap_or_else(refusal).into())
    }
}

fn read<T: DeserializeOwned>(arguments: JsonObject) -> Result<T, Error> {
    serde_path_to_error::deserialize(Value::from(arguments)).map_err(|error| Error::InvalidInput(error.to_string()))
}

/// A run without its context and children, which would crowd the calling model's.
fn summary(run: &RunView) -> Value {
    json!({
        "id": run.id, "agent": run.agent, "status": run.status, "state": run.state,
        "output": run.output, "error": run.error, "accepts": run.accepts,
    })
}

fn own_tool<T: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    Tool::new(name, description, std::mem::take(schemars::schema_for!(T).ensure_object()))
}

fn agent_tool(agent: AgentView) -> (Tool, Action) {
    let mut schema = agent.input.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    let wrapped = match schema.get("type") {
        Some(kind) => kind != "object",
        None => agent.input.as_ref().is_some_and(|input| !may_be_object(input, input, MOST_NESTING)),
    };
    if wrapped {
        // References begin at the root, so what they point to moves there.
        let definitions = ["$defs", "definitions"].map(|key| schema.remove_entry(key));
        let fields = [("properties".into(), json!({"input": schema})), ("required".into(), json!(["input"]))];
        schema = fields.into_iter().chain(definitions.into_iter().flatten()).collect();
    }
    schema.insert("type".into(), "object".into());
    let name = agent.name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"_-.".contains(letter), "_");
    let description = agent.description.unwrap_or_else(|| format!("Run the agent `{}`.", agent.name));
    (Tool::new(name, description, schema), Action::Start { agent: agent.name, wrapped })
}

/// Whether some object might fit `schema`, which is part of `root`.
fn may_be_object(schema: &Value, root: &Value, depth: usize) -> bool {
    let Some(depth) = depth.checked_sub(1) else { return true };
    let inner = |schema: &Value| may_be_object(schema, root, depth);
    let allows = |(keyword, value): (&String, &Value)| match (keyword.as_str(), value) {
        ("type", Value::Array(kinds)) => kinds.iter().any(|kind| kind == "object"),
        ("type", kind) => kind == "object",
        ("const", value) => value.is_object(),
        ("enum", Value::Array(values)) => values.iter().any(Value::is_object),
        ("anyOf" | "oneOf", Value::Array(branches)) => branches.iter().any(inner),
        ("allOf", Value::Array(branches)) => branches.iter().all(inner),
        ("$ref", Value::String(path)) => path.strip_prefix('#').and_then(|path| root.pointer(path)).is_none_or(inner),
        _ => true,
    };
    schema.as_object().into_iter().flatten().all(allows)
}
