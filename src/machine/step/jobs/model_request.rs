//! What a job asks a model: a request or a decision, with the conversation so far.

use std::ops::Range;

use super::model_turns::user;
use super::tool_loop_state::{LoopContext, LoopInput};
use super::{bind, compaction, history};
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::message;
use crate::machine::data::schema::Schema;
use crate::machine::data::unknown;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::acceptable;
use crate::machine::definition::agent::{Body, Request};
use crate::machine::definition::chart::{is_wildcard, key_takes};
use crate::machine::definition::graph::{FAIL, OK};
use crate::machine::definition::program::Binding;
use crate::machine::definition::source::Source;
use crate::machine::state::prompt::{Prompt, ToolDefinition, ToolKind};
use crate::machine::state::snapshot::{Job, Owner, Snapshot};
use crate::machine::step::abstraction;
use crate::machine::step::env::Env;
use crate::machine::step::transaction::{Fallible, each};

const SETTINGS: [&str; 10] = [
    "temperature",
    "maxOutputTokens",
    "topP",
    "topK",
    "seed",
    "stopSequences",
    "includeReasoning",
    "metadata",
    "reasoning",
    "providerOptions",
];

pub struct ModelRequest {
    pub prompt: Prompt,
    /// The turns that this call has added, as they were before any compaction.
    added: Vec<Value>,
    /// Those of the prompt's messages that a summary may replace.
    turns: Range<usize>,
    pub output: Option<Schema>,
    pub max_retries: u32,
    /// A decision must pick an event, and a request may.
    pub must_pick: bool,
    /// Whether there is another model to try if this one fails.
    pub has_fallback: bool,
    /// Only an outage leads to that, and a rate limit is waited out.
    pub falls_back_on_outage_only: bool,
}

/// The input and the context that a job's expressions read. A loop's model calls read those of its invoker.
pub fn subject<'a>(env: &Env<'_>, snapshot: &'a Snapshot, job: &'a Job) -> (&'a Value, &'a Value) {
    if env.is_loop(job) {
        let LoopInput { input, scope, .. } = LoopInput::of(snapshot);
        (input, scope)
    } else {
        (&job.input, &job.scope)
    }
}

pub fn request_of<'a>(env: &Env<'a>, job: &Job) -> Option<&'a Request> {
    env.definition.agent.requests.get(&job.src).map(|request| &**request)
}

/// Gives a request's `prompt` as the user's turn, if it has one.
pub fn opening_prompt(env: &Env<'_>, snapshot: &Snapshot, job: &Job, request: &Request) -> Fallible<Option<Value>> {
    let (input, context) = subject(env, snapshot, job);
    let asked = request.prompt.value(&env.scope(context, input, job.at))?;
    Ok(asked.get("prompt").filter(|prompt| !prompt.is_null()).map(|prompt| user(prompt.to_text())))
}

/// Picks the model that stands for `named` after the job's failures, and says whether there is another after it.
fn model_to_try(env: &Env<'_>, job: &Job, named: &Str) -> (Str, bool) {
    let fallbacks = env.definition.program.models.get(named).map_or(&[][..], |model| &model.fallback);
    let given_up = job.progress.conversation.fallbacks;
    let model = given_up.checked_sub(1).and_then(|position| fallbacks.get(position)).unwrap_or(named);
    (model.clone(), given_up < fallbacks.len())
}

impl ModelRequest {
    /// Works out the job's present call, which may be for a summary.
    pub fn of(env: &Env<'_>, snapshot: &Snapshot, job: &Job) -> Fallible<Self> {
        let request = Self::of_conversation(env, snapshot, job)?;
        let state = &job.progress.conversation.compaction;
        let settings = request_of(env, job).and_then(|request| request.compact.as_ref());
        let (Some((end, _)), Some(settings)) = (&state.writing, settings) else { return Ok(request) };
        let (model, has_fallback) = match &settings.model {
            Some(named) => model_to_try(env, job, named),
            None => (request.prompt.model.clone(), request.has_fallback),
        };
        let older = request.turns().get(..*end).unwrap_or(request.turns());
        let prompt = compaction::prompt(model, older, settings, state);
        Ok(Self { prompt, turns: 0..0, output: None, has_fallback, ..request })
    }

    /// Works out the call that carries the job's conversation on.
    pub fn of_conversation(env: &Env<'_>, snapshot: &Snapshot, job: &Job) -> Fallible<Self> {
        let request = match env.source(&job.src) {
            Some(Source::Request(request)) => Some(request),
            _ => None,
        };
        let (input, context) = subject(env, snapshot, job);
        let scope = env.scope(context, input, job.at);
        let asked = match request {
            _ if unknown::is_proving() => abstraction::prompt(env.agent(), request, input),
            Some(request) => request.prompt.value(&scope)?,
            None => input.clone(),
        };
        let invalid = |why: String| Failure::new(code::INVALID_INPUT, format_args!("`{}`: {why}", job.name));
        let text = |key: &str| asked.get(key).filter(|value| !value.is_null()).map(Value::to_text);

        let mut messages = each(asked.field("messages").clone());
        for (position, one) in messages.iter().enumerate() {
            message::check(one).map_err(|why| invalid(format!("messages[{position}]: {why}")))?;
        }
        let (passed, chat) = (messages.len(), job.progress.chat.as_deref());
        if let Some(chat) = chat {
            for (position, one) in history::read(snapshot, &chat.history).iter().enumerate() {
                message::check(one).map_err(|why| invalid(format!("{}[{position}]: {why}", chat.history)))?;
                messages.push(one.clone());
            }
        } else {
            messages.extend(text("prompt").map(user));
        }
        if env.is_loop(job) {
            messages.extend(LoopContext::of(snapshot).turns.iter().cloned());
        }
        // A chat's `messages` are the same in every call, such as examples, and only its history grows.
        let start = if chat.is_some() { passed } else { 0 };
        let mut turns = start..messages.len();
        messages.extend(job.progress.conversation.turns.iter().cloned());
        let added = if chat.is_some() { Vec::new() } else { messages[passed..].to_vec() };
        if let Some(settings) = request.and_then(|request| request.compact.as_ref()) {
            turns = compaction::shorten(&mut messages, turns, settings, &job.progress.conversation.compaction);
        }

        let named = text("model").ok_or_else(|| invalid("it names no `model`".to_owned()))?;
        let (model, has_fallback) = model_to_try(env, job, &named);

        let mut offers: Vec<_> =
            request.iter().flat_map(|request| &request.tools).map(|name| offer(env, name)).collect();
        offers.extend(match request {
            _ if env.is_loop(job) => LoopInput::of(snapshot).events,
            Some(Request { allowed_events: None, .. }) => Vec::new(),
            Some(Request { allowed_events: Some(allowed), .. }) => events(env, snapshot, job, Some(allowed)),
            None => {
                let allowed = asked.field("allowedEvents").as_list();
                let allowed: Option<Vec<_>> = allowed.map(|kinds| kinds.iter().map(Value::to_text).collect());
                events(env, snapshot, job, allowed.as_deref())
            }
        });

        let output = request.and_then(|request| request.signature.output.clone());
        let stated = asked.field("maxRetries").as_number().and_then(|retries| retries.as_u64()?.try_into().ok());
        // A tool that must be called in every turn would leave the model no way to answer.
        let first_turn = match chat {
            Some(chat) => chat.rounds == 0,
            None => !env.is_loop(job) || LoopContext::of(snapshot).turns.is_empty(),
        };
        let prompt = Prompt {
            model,
            system: text("system"),
            messages,
            output: output.as_ref().map(|schema| schema.json().clone()),
            offers,
            tool_choice: match (request, asked.field("toolChoice")) {
                (None, _) => "required".into(),
                (_, choice) if !choice.is_null() && (first_turn || choice.as_str() == Some("none")) => choice.clone(),
                _ => "auto".into(),
            },
            stream: request.is_some_and(|request| request.stream),
            settings: Value::map(SETTINGS.into_iter().filter_map(|key| Some((key, asked.get(key)?.clone())))),
        };
        Ok(Self {
            prompt,
            added,
            turns,
            output,
            max_retries: request.map_or(stated.unwrap_or(Request::MAX_RETRIES), |request| request.max_retries),
            must_pick: request.is_none(),
            has_fallback,
            falls_back_on_outage_only: (env.definition.program.models.get(&named))
                .is_some_and(|model| model.falls_back_on_outage_only),
        })
    }

    pub fn events(&self) -> impl Iterator<Item = &ToolDefinition> {
        self.prompt.offers.iter().filter(|offer| offer.kind == ToolKind::Event)
    }

    /// The turns that this call has added, from its `prompt` on.
    pub fn added(&self) -> &[Value] {
        &self.added
    }

    /// The messages that a summary may replace, as they are sent.
    pub fn turns(&self) -> &[Value] {
        &self.prompt.messages[self.turns.clone()]
    }
}

fn offer(env: &Env<'_>, name: &Str) -> ToolDefinition {
    let source = env.source(name);
    let signature = source.map(Source::signature).unwrap_or_default();
    let is_server = matches!(source, Some(Source::Tool(tool, ..)) if matches!(tool.binding, Binding::Mcp(_)));
    let bound = bind::fields_of(env, name);
    ToolDefinition {
        kind: if is_server { ToolKind::McpServer } else { ToolKind::Tool },
        name: name.clone(),
        description: signature.description,
        input: signature.input.map(|schema| bind::hide(schema.json(), bound.map(|(field, _)| field))),
    }
}

/// The events that are allowed, handled now, and not kept for people.
fn events(env: &Env<'_>, snapshot: &Snapshot, job: &Job, allowed: Option<&[Str]>) -> Vec<ToolDefinition> {
    let agent = env.agent();
    let acceptable = match &agent.body {
        Body::Chart(chart) => acceptable::distinct(acceptable::in_chart(chart, snapshot)),
        _ => Vec::new(),
    };
    let handled: Vec<(Str, Option<Str>)> = match (&agent.body, &job.owner) {
        (Body::Graph(graph), Owner::State(node, _)) => {
            let signals = graph.nodes.get(node).into_iter().flat_map(|node| node.on.keys());
            let is_pick = |signal: &&Str| &***signal != FAIL && (allowed.is_some() || &***signal != OK);
            signals.filter(is_pick).map(|signal| (signal.clone(), None)).collect()
        }
        (Body::Chart(_), _) => {
            let open = acceptable.iter().filter(|event| !event.for_people).cloned();
            open.map(|event| (event.kind, event.description)).collect()
        }
        _ => Vec::new(),
    };
    let is_taken = |kind: &Str| handled.iter().any(|(key, _)| key_takes(key, kind));
    let for_people = |kind: &Str| acceptable.iter().any(|event| event.for_people && event.kind == *kind);
    let through_wildcard = allowed.into_iter().flatten().filter(|kind| is_taken(kind) && !for_people(kind));
    let extra: Vec<_> = through_wildcard.filter(|kind| handled.iter().all(|(known, _)| known != *kind)).collect();
    (handled.iter().cloned().chain(extra.into_iter().map(|kind| (kind.clone(), None))))
        .filter(|(kind, _)| !acceptable::is_internal(agent, kind))
        .filter(|(kind, _)| !is_wildcard(kind) && allowed.is_none_or(|allowed| allowed.contains(kind)))
        .map(|(name, description)| {
            let input = agent.schemas.events.get(&name).map(|schema| schema.json().clone());
            let description = description.or_else(|| input.as_ref()?.field("description").as_text().cloned());
            ToolDefinition { kind: ToolKind::Event, name, description, input }
        })
        .collect()
}
