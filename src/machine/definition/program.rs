//! Everything that one manifest defines, with its included files.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::agent::{Agent, Retry, Signature};
use super::expression::{Expr, Place};
use super::flow::Flow;
use super::schedule::Schedule;
use crate::machine::data::duration::Millis;
use crate::machine::data::limits::Limits;
use crate::machine::data::usage::Price;
use crate::machine::data::value::{Map, Str, Value};

#[derive(Clone, Default)]
pub struct Program {
    /// The key under which [`Program::source`] is stored. Empty for agents written in Rust.
    pub hash: Str,
    /// What it takes to compile this program again, with no file at hand.
    pub source: Vec<u8>,
    /// The agent that starts when none is named.
    pub entry: Option<Str>,
    pub agents: Map<Arc<Agent>>,
    pub tools: Map<Arc<Tool>>,
    pub models: Map<Arc<ModelConfig>>,
    pub limits: Limits,
    pub schedules: Map<Schedule>,
    /// Where included files have schedules, which start nothing.
    pub included_schedules: Vec<Place>,
}

impl Program {
    /// Reads `server.tool`, and gives that tool's settings, the server's name, and the tool's name on the server.
    pub fn mcp_member<'a>(&'a self, name: &'a str) -> Option<(&'a Arc<Tool>, &'a str, &'a str)> {
        name.match_indices('.').find_map(|(dot, _)| {
            let (server_name, member) = (&name[..dot], &name[dot + 1..]);
            let server = self.tools.get(server_name).filter(|tool| matches!(tool.binding, Binding::Mcp(_)))?;
            Some((server.members.get(member).unwrap_or(server), server_name, member))
        })
    }

    /// Gives the most calls of a tool at a time, after the name of what they are counted for.
    pub fn concurrency_of(&self, name: &Str, member: Option<&Str>) -> Option<(Str, usize)> {
        let tool = self.tools.get(name)?;
        if let Some(member) = member
            && let Some(limit) = tool.members.get(member).and_then(|own| own.concurrency)
        {
            return Some((format!("{name}.{member}").into(), limit));
        }
        Some((name.clone(), tool.concurrency?))
    }
}

pub struct Tool {
    pub signature: Signature,
    pub timeout: Millis,
    pub retry: Option<Retry>,
    /// Says of an `error` whether it is worth another try.
    pub retry_when: Option<Expr>,
    pub at_most_once: bool,
    /// Holds the call for a person when it is true.
    pub approval: Option<Expr>,
    /// How long a held call waits before it counts as rejected.
    pub approval_expires: Option<Millis>,
    pub concurrency: Option<usize>,
    pub binding: Binding,
    /// The folder of the manifest that defines it.
    pub folder: PathBuf,
    /// For an MCP server, those of its tools that have settings of their own.
    pub members: Map<Arc<Tool>>,
}

impl Tool {
    pub const TIMEOUT: Millis = 300_000;

    /// Makes a tool with the default settings.
    pub fn new(signature: Signature, binding: Binding) -> Self {
        Self {
            signature,
            timeout: Self::TIMEOUT,
            retry: None,
            retry_when: None,
            at_most_once: false,
            approval: None,
            approval_expires: None,
            concurrency: None,
            binding,
            folder: PathBuf::new(),
            members: Map::default(),
        }
    }

    /// Gives every expression that a call of this tool, or of one of its members, may evaluate.
    pub fn expressions(&self) -> Vec<&Expr> {
        let of_members = self.members.values().flat_map(|member| member.expressions());
        let rules = self.approval.iter().chain(&self.retry_when).chain(self.signature.bind.values());
        self.binding.expressions().into_iter().chain(rules).chain(of_members).collect()
    }
}

/// How a tool is reached. Its expressions see the call's input as `input`.
#[cfg_attr(
    not(all(feature = "http-tools", feature = "mcp")),
    allow(dead_code, reason = "manifests are read alike with any features")
)]
pub enum Binding {
    Command(CommandLine),
    Http(HttpRequest),
    Mcp(McpServer),
    /// Any worker of this group.
    Worker(Str),
    /// One of the built-in memory tools, which the runtime answers from the store.
    Memory(super::memory::Operation),
    /// The host's task of the same name.
    Task,
}

/// The group of workers that `worker: true` names.
pub const DEFAULT_GROUP: &str = "default";

/// The variables of this process's environment that a program inherits. `None` is all of them.
pub type InheritedEnv = Option<Vec<Str>>;

pub struct CommandLine {
    /// The program, then its arguments. Each expression fills exactly one.
    pub argv: Vec<Expr>,
    pub cwd: Option<Expr>,
    pub env: Vec<(Str, Expr)>,
    pub inherited: InheritedEnv,
    pub text_output: bool,
}

#[cfg_attr(not(feature = "http-tools"), allow(dead_code, reason = "manifests are read alike with any features"))]
pub struct HttpRequest {
    pub method: Str,
    pub url: Vec<UrlPart>,
    /// The URL if it has no expression, for lint.
    pub fixed_url: Option<Expr>,
    /// Gives a map.
    pub query: Option<Expr>,
    /// Gives a map.
    pub headers: Option<Expr>,
    pub body: Option<Expr>,
    pub bearer_env: Option<Str>,
}

/// A URL is kept in parts so that only the computed ones are escaped.
#[cfg_attr(not(feature = "http-tools"), allow(dead_code, reason = "manifests are read alike with any features"))]
pub enum UrlPart {
    Text(Str),
    Computed(Expr),
}

#[derive(Clone)]
#[cfg_attr(not(feature = "mcp"), allow(dead_code, reason = "manifests are read alike with any features"))]
pub enum McpServer {
    Command { argv: Vec<Setting>, env: Vec<(Str, Setting)>, inherited: InheritedEnv },
    Url { url: Setting, headers: Option<Setting>, bearer_env: Option<Str> },
}

impl McpServer {
    /// Gives the program and its arguments, or nothing for a server that is reached by its URL.
    pub fn arguments(&self) -> &[Setting] {
        if let Self::Command { argv, .. } = self { argv } else { &[] }
    }
}

/// A value that is the same for every call: it is fixed, or reads only `env`.
#[derive(Clone)]
pub struct Setting(pub Expr);

impl Setting {
    /// Gives it as it is written, with its expressions as text.
    pub fn written(&self) -> Str {
        self.0.source().map(Value::to_text).unwrap_or_default()
    }

    /// Gives it as it is written if it reads the environment, for errors, which must not show its value.
    #[cfg(any(feature = "models", feature = "mcp"))]
    pub fn template(&self) -> Option<String> {
        if self.0.constant().is_some() { None } else { Some(self.written().into()) }
    }
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.0.source() == other.0.source()
    }
}

impl fmt::Debug for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written())
    }
}

impl Binding {
    /// Gives the expressions that may read a call's input.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Command(line) => line.argv.iter().chain(&line.cwd).chain(self.environment_readers()).collect(),
            Self::Http(http) => self.environment_readers().into_iter().chain(&http.body).collect(),
            Self::Mcp(_) | Self::Worker(_) | Self::Memory(_) | Self::Task => Vec::new(),
        }
    }

    /// Gives the expressions that may read `env`.
    pub fn environment_readers(&self) -> Vec<&Expr> {
        match self {
            Self::Command(line) => line.env.iter().map(|(_, value)| value).collect(),
            Self::Http(http) => {
                let url = http.url.iter().filter_map(|part| match part {
                    UrlPart::Computed(expr) => Some(expr),
                    UrlPart::Text(_) => None,
                });
                url.chain(&http.query).chain(&http.headers).collect()
            }
            Self::Worker(_) | Self::Memory(_) | Self::Task => Vec::new(),
            Self::Mcp(McpServer::Command { argv, env, .. }) => {
                argv.iter().chain(env.iter().map(|(_, value)| value)).map(|setting| &setting.0).collect()
            }
            Self::Mcp(McpServer::Url { url, headers, .. }) => {
                [url].into_iter().chain(headers).map(|setting| &setting.0).collect()
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelConfig {
    pub provider: Str,
    pub model: Str,
    pub base_url: Option<Setting>,
    /// Gives a map.
    pub headers: Option<Setting>,
    pub api_key_env: Option<Str>,
    pub timeout: Option<Millis>,
    pub concurrency: Option<usize>,
    /// Models to try, in order, once this one has failed.
    pub fallback: Vec<Str>,
    /// Only an outage leads to a fallback, and a rate limit is waited out.
    pub falls_back_on_outage_only: bool,
    pub flow: Flow,
    pub price: Option<Price>,
    /// The effort, for requests that state none.
    pub reasoning: Option<Str>,
    /// A map, or null.
    pub provider_options: Value,
}

impl ModelConfig {
    pub const PROVIDERS: [&str; 4] = ["openai", "anthropic", "gemini", "ollama"];

    /// Reads `provider/model`.
    pub fn parse(name: &str) -> Option<Self> {
        let (provider, model) = name.split_once('/')?;
        let known = Self::PROVIDERS.contains(&provider) && !model.is_empty();
        known.then(|| Self { provider: provider.into(), model: model.into(), ..Self::default() })
    }
}
