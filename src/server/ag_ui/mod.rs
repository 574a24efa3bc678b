//! AG-UI, the protocol of chat front ends. A thread is a root run.
//!
//! Nothing is kept between requests. Each reads the run, and sends what makes the client's messages match its history.

mod client;
mod events;
mod interrupts;
mod request;
mod transcript;
mod turn;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{Response, sse};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde_json::{Value as Json, json};

use self::events::{Event, Outcome};
use self::request::{ResumeStatus, RunAgentInput, id_of, message_event};
use self::turn::Turn;
use super::access::Scoped;
use super::admission::Slot;
use super::error::ApiResult;
use super::extract::{Body, NoDryRun, Path};
use super::stream::respond;
use crate::machine::definition::chat::MESSAGE;
use crate::{Delivery, Error, Launch, Run};

/// Hold a conversation over AG-UI 1.0
#[utoipa::path(post, path = "/agents/{name}/ag-ui", params(("name" = String, Path)), request_body = RunAgentInput,
    responses((
        status = 200, description = "The events of AG-UI, until the run waits or ends",
        content_type = "text/event-stream", body = Object,
    )),
)]
pub async fn run_agent(
    _: NoDryRun,
    caller: Scoped,
    Path(agent): Path<String>,
    Extension(slot): Extension<Slot>,
    Body(input): Body<RunAgentInput>,
) -> ApiResult<Response> {
    let unanswered = input.unanswered()?;
    let events = unanswered.iter().map(|message| message_event(message)).collect::<ApiResult<Vec<_>>>()?;
    let resumes: Vec<_> =
        input.resume.iter().flatten().filter(|resume| resume.status == ResumeStatus::Resolved).collect();
    let Some(run) = find_or_start(&caller, &agent, &input, !events.is_empty(), !resumes.is_empty()).await? else {
        let RunAgentInput { thread_id, run_id, .. } = input;
        let started = Event::RunStarted { thread_id: thread_id.clone(), run_id: run_id.clone() };
        let finished = Event::RunFinished { thread_id, run_id, outcome: Outcome::Success, result: Json::Null };
        return Ok(respond(stream::iter([started, finished].map(encode)), slot));
    };
    let mut turn = Turn::new(caller.clone(), run.clone(), input.run_id.clone(), input.messages.clone()).await?;

    // All is checked before anything is delivered.
    let known = turn.known_ids();
    let messages: Vec<_> =
        unanswered.into_iter().zip(events).filter(|(message, _)| !known.contains(id_of(message))).collect();
    if !messages.is_empty() {
        caller.require_sending(MESSAGE, Some(run.id())).await?;
    }
    let mut answers = Vec::new();
    for resume in resumes {
        answers.push(interrupts::answer(&caller, &run, resume).await?);
    }
    for (asker, answer) in answers {
        caller.deliver(&asker, answer).await?;
    }
    for (message, event) in messages {
        let delivered = caller.deliver(&run, Delivery::new(event).key(id_of(message))).await?;
        turn.note_delivered(message.clone(), delivered.step);
    }
    Ok(respond(stream_of(&caller, turn), slot))
}

/// Gives the thread's run. `None` if there is none, and the request only looks.
async fn find_or_start(
    caller: &Scoped,
    agent: &str,
    input: &RunAgentInput,
    has_messages: bool,
    has_answers: bool,
) -> ApiResult<Option<Run>> {
    let (id, given) = (&input.thread_id, input.forwarded_props.get("input"));
    let run = match caller.run(id).await {
        Err(Error::NotFound(_)) if !has_answers => {
            if caller.agents().iter().all(|known| known.name != agent) {
                return Err(Error::NotFound(format!("no agent is called `{agent:.100}`")).into());
            }
            if !has_messages && given.is_none() {
                return Ok(None);
            }
            if has_messages {
                caller.require_sending(MESSAGE, Some(id.as_str())).await?;
            }
            match caller.launch(Launch::agent(agent).id(id).input(given.cloned().unwrap_or_else(|| json!({})))).await {
                Ok(launched) => launched.run,
                // Another request may have started it meanwhile.
                Err(refusal) if refusal.status == StatusCode::CONFLICT => caller.run(id).await.map_err(|_| refusal)?,
                Err(refusal) => return Err(refusal),
            }
        }
        found => found?,
    };
    if !run.path.is_root() || run.summary().await?.agent != agent {
        return Err(Error::Conflict(format!("`{id}` is no thread of the agent `{agent:.100}`")).into());
    }
    Ok(Some(run))
}

/// A client takes a stream that merely stops for a success, so an error is an event.
fn stream_of(caller: &Scoped, mut turn: Turn) -> BoxStream<'static, sse::Event> {
    let first = turn.begin();
    let rest = stream::try_unfold(turn, |mut turn| async move { Ok(turn.next().await?.map(|events| (events, turn))) });
    let can_read = caller.can_read();
    let rest = caller.until_expiry(rest.boxed()).map(move |events| {
        events.unwrap_or_else(|error| {
            let message = if can_read { error.to_string() } else { "the stream broke off: ask again".to_owned() };
            vec![Event::RunError { code: error.code().to_owned(), message }]
        })
    });
    stream::iter([first]).chain(rest).flat_map(stream::iter).map(encode).boxed()
}

fn encode(event: Event) -> sse::Event {
    sse::Event::default().json_data(event).expect("an event is plain JSON")
}
