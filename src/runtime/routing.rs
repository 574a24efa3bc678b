//! Getting a command to its run, here or at the coordinator that owns it.

use std::sync::Arc;

use tokio::sync::{SemaphorePermit, oneshot};

use super::command::{Answer, Breakpoint, Command, ForwardedAnswer, Request};
use super::engine::Engine;
use super::error::TreeError;
use super::owner::Search;
use super::tree::inbox::{Envelope, Payload};
use super::tree::opening::{self, Age};
use super::tree::state::{Phase, TreeState};
use super::tree::{prune, trim};
use super::wire;
use crate::error::Error;
use crate::machine::state::path::Path;
use crate::store::{Forwarded, Peers};

/// How many inputs may wait for one run before it answers `busy` to events.
const RUN_QUEUE: usize = 4096;
/// One tree may have half of the commands under way, or this many if that is more.
const LEAST_SHARE: usize = 64;

/// Has a run take a command, and returns once its effect is durable.
pub async fn submit(engine: &Arc<Engine>, request: Request) -> Result<Answer, Error> {
    let age = if matches!(request.command, Command::Create(_)) { Age::New } else { Age::MaybeStored };
    let _permit = admit(engine, &request, age)?;
    match execute(engine, request.clone(), age).await {
        Ok(answer) => Ok(answer),
        Err(TreeError::Error(error)) => Err(error),
        Err(error) => Box::pin(retry_until_owner(engine, request, error)).await,
    }
}

/// Takes a place among the commands under way, or refuses. A pause or a cancel needs none.
fn admit<'e>(
    engine: &'e Engine,
    Request { run, command, .. }: &Request,
    age: Age,
) -> Result<Option<SemaphorePermit<'e>>, Error> {
    if command.is_stop() {
        return Ok(None);
    }
    let limit = engine.settings.max_queued;
    // Trees are counted and not runs, so that one large tree cannot shut out the others.
    if age == Age::New && engine.counters.trees_at_work.get() >= limit as u64 {
        return Err(busy(engine, "the coordinator", limit));
    }
    let share = (limit / 2).max(LEAST_SHARE);
    if engine.admission.available_permits() <= limit / 2
        && engine.trees.get(run.uid()).is_some_and(|tree| tree.read(TreeState::pins) >= share)
    {
        return Err(busy(engine, "the run's tree", share));
    }
    engine.admission.try_acquire().map(Some).map_err(|_| busy(engine, "the coordinator", limit))
}

fn busy(engine: &Engine, who: &str, limit: usize) -> Error {
    engine.counters.refused_busy.add(1);
    Error::Busy(format!("{who} has reached its limit of {limit} pieces of work under way: try again shortly"))
}

/// Passes the command to the tree's owner, or becomes the owner, until one of the two works.
async fn retry_until_owner(
    engine: &Arc<Engine>,
    mut request: Request,
    mut last_error: TreeError,
) -> Result<Answer, Error> {
    // An owner may die between its commit and its answer, so a repeat must be known as one.
    let mut has_own_key = false;
    if let Command::Deliver { key: key @ None, .. } = &mut request.command {
        *key = Some(uuid::Uuid::now_v7().to_string());
        has_own_key = true;
    }
    // To the sender, a repeat of our own making is the one delivery.
    let for_sender = |answer| if has_own_key && answer == Answer::Duplicate { Answer::Applied } else { answer };
    let mut search = Search::begin();
    loop {
        match (last_error, engine.journal.store.peers()) {
            (TreeError::Error(error), _) => return Err(error),
            (TreeError::Elsewhere, Some(peers)) => {
                if let Some(answer) = search.within(forward(peers, &mut request)).await?? {
                    return Ok(for_sender(answer));
                }
            }
            _ => {}
        }
        search.pause().await?;
        last_error = match execute(engine, request.clone(), Age::MaybeStored).await {
            Ok(answer) => return Ok(for_sender(answer)),
            Err(error) => error,
        };
    }
}

/// Opens the run's tree here, and has the run take the command.
async fn execute(engine: &Arc<Engine>, request: Request, age: Age) -> Result<Answer, TreeError> {
    let Request { ref run, command, sender } = request;
    let root = run.root();
    let is_resume = matches!(command, Command::Resume(_));
    let (reply_to, answered) = oneshot::channel();
    let envelope = |command| Envelope {
        payload: Payload::Command(command),
        arrived: engine.now(),
        reply_to: Some(reply_to),
        sender: sender.clone().map(Box::new),
    };
    let (tree, unsent) = match command {
        Command::Prune(ended_at) => {
            let draft = sender.as_ref().and_then(|sender| sender.draft_for(&command, engine.now()));
            return Box::pin(prune::prune(&*engine.open(&root).await?, ended_at, draft)).await;
        }
        Command::Trim(before) => return Box::pin(trim::trim(&*engine.open(&root).await?, before)).await,
        Command::Create(ref creation) => {
            let tree = engine.open_as(&root, age).await?;
            if age == Age::MaybeStored
                && let Some((owner, _)) = Box::pin(engine.journal.find(&creation.head.id)).await?
            {
                return Ok(if owner == *run { Answer::Applied } else { Answer::IdTaken });
            }
            tree.configure(&creation.head).await?;
            (tree, Some(envelope(command)))
        }
        // These do not wait for recovery, which would start the very work that they are meant to stop.
        _ if command.is_stop() || matches!(command, Command::Resume(Some(_))) => {
            let mut unsent = Some(envelope(command));
            let first = |state: &mut TreeState| {
                if let Some(envelope) = unsent.take() {
                    state.push(run, envelope);
                }
            };
            (engine.begin_opening(&root, age, first).await?, unsent)
        }
        _ => (engine.open(&root).await?, Some(envelope(command))),
    };
    if let Some(envelope) = unsent {
        tree.update(|state| hand_over(engine, state, run, envelope, age))?;
    }
    let answer = tree.receive(answered).await??;
    if is_resume && answer == Answer::Applied {
        tree.wait_for(|state| !state.is_opening()).await?;
        Box::pin(opening::wake_unfinished(&tree, run)).await?;
    }
    Ok(answer)
}

fn hand_over(engine: &Engine, state: &mut TreeState, run: &Path, envelope: Envelope, age: Age) -> Result<(), Error> {
    if state.phase() == Phase::Pruning {
        return Err(Error::pruned());
    }
    if matches!(envelope.payload, Payload::Command(Command::Deliver { .. })) && state.queue_len(run) >= RUN_QUEUE {
        return Err(busy(engine, "the run", RUN_QUEUE));
    }
    match age {
        Age::New => state.push_to_new(run, envelope),
        Age::MaybeStored => state.push(run, envelope),
    }
    Ok(())
}

/// Passes the command to the tree's owner. `None` if there is none, or it went away.
async fn forward(peers: &dyn Peers, request: &mut Request) -> Result<Option<Answer>, Error> {
    if let Some(Breakpoint::Closure(_)) = request.command.breakpoint() {
        return Err(Error::Conflict("another process drives the run, so a Rust predicate cannot pause it".to_owned()));
    }
    let Some(answer) = peers.forward(request.run.uid(), wire::encode(request)).await? else { return Ok(None) };
    match wire::decode(&answer).map_err(|why| Error::Unavailable(format!("the owner's answer: {why}")))? {
        ForwardedAnswer::Ok(true) => Ok(Some(Answer::Applied)),
        ForwardedAnswer::Ok(false) => Ok(Some(request.command.answer_if_not_applied())),
        ForwardedAnswer::Taken(step) => Ok(Some(Answer::Taken(step))),
        ForwardedAnswer::Err(code, message) => Err(Error::from_code(&code, message)),
    }
}

/// Takes a command that another coordinator has passed to this one.
pub(super) async fn serve(engine: Arc<Engine>, Forwarded { request, answer }: Forwarded) {
    let executed = async {
        let unreadable = |why| Error::Unavailable(format!("the run's owner cannot read the request: {why}"));
        let mut request: Request = wire::decode(&request).map_err(unreadable)?;
        let _permit = admit(&engine, &request, Age::MaybeStored)?;
        if let Some(Breakpoint::Condition(text, compiled)) = request.command.breakpoint() {
            *compiled = Some(engine.host.condition(text).map_err(Error::InvalidInput)?);
        }
        execute(&engine, request, Age::MaybeStored).await
    };
    let reply = match executed.await {
        Ok(Answer::Taken(step)) => ForwardedAnswer::Taken(step),
        Ok(answer) => ForwardedAnswer::Ok(answer == Answer::Applied),
        Err(TreeError::Error(error)) if !engine.stopping.is_cancelled() => {
            ForwardedAnswer::Err(error.code().to_owned(), error.to_string())
        }
        // With no answer, the sender looks for the owner again.
        Err(_) => return,
    };
    drop(answer.send(wire::encode(&reply)));
}
