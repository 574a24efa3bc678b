//! Putting the view of a run together from what the store holds.

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value as Json, json};

use super::{status, waits};
use crate::error::Error;
use crate::journal::damaged;
use crate::journal::questions::Questions;
use crate::journal::reader::Pauses;
use crate::journal::records::{Checkpoint, Ending, RunMetadata};
use crate::machine::data::caller::unsign;
use crate::machine::data::labels::to_strings;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Value;
use crate::machine::definition::source::Source;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::{BuiltIn, UndoState};
use crate::machine::state::snapshot::{Outcome, Snapshot};
use crate::machine::step::accepts;
use crate::machine::step::jobs::approval::APPROVE;
use crate::runtime::engine::Engine;
use crate::runtime::upgrade::Candidate;
use crate::view::{Accept, ChildView, ForkedFrom, RunView, Status, strings, timestamp};

/// How many children and acceptable events a view lists.
const LISTED: usize = 100;
/// A larger input, in bytes, is left out of a view, since every answer to a request would repeat it.
const SHOWN_INPUT: usize = 64 << 10;

/// Shows a run as it stands, or as it stood `then`.
pub fn view<'a>(
    engine: &'a Engine,
    path: &'a Path,
    head: RunMetadata,
    then: Option<Checkpoint>,
) -> BoxFuture<'a, Result<RunView, Error>> {
    Box::pin(async move {
        let reader = Reader { engine, pauses: engine.journal.pauses(path).await? };
        reader.view(path, head, then).await
    })
}

/// Reads the runs of one tree.
struct Reader<'e> {
    engine: &'e Engine,
    pauses: Pauses,
}

impl Reader<'_> {
    async fn status(&self, path: &Path, head: &RunMetadata) -> Result<Status, Error> {
        status::read(&self.engine.journal, &self.pauses, path, head).await
    }

    async fn view(&self, path: &Path, head: RunMetadata, then: Option<Checkpoint>) -> Result<RunView, Error> {
        let (journal, is_past) = (&self.engine.journal, then.is_some());
        // Read before the steps, so that a run which has just finished its work is not shown waiting in a busy state.
        let status = self.status(path, &head).await?;
        let Checkpoint { steps, at, snapshot, questions } = match then {
            Some(then) => then,
            None => match self.engine.latest(path).await {
                Some(latest) => latest,
                None => journal.replay_all(path, &head).await?.at,
            },
        };
        let is_calling = !snapshot.calls.is_empty() || snapshot.is_parked();
        let status = match &snapshot.end {
            Some(end) => status::after(Ending::of(&end.outcome)),
            None if !is_past && (status == Status::Paused || status == Status::Running) => status,
            None if is_calling || snapshot.is_unwinding() || (is_past && !snapshot.jobs.is_empty()) => Status::Running,
            None => Status::Waiting,
        };
        let mut view = outline(path, &head, status);
        view.waits_for = waits::of_run(&head.id, &snapshot);
        if !is_past && status == Status::Running && !snapshot.names.is_empty() {
            waits::add_descendants(journal, path, &mut view.waits_for).await?;
        }
        if !path.is_root() {
            // A damaged root reports itself when it is looked at.
            view.priority = journal.head_again(&path.root()).await.map(|root| root.terms.priority).unwrap_or_default();
        }
        match snapshot.end.as_ref().map(|end| &end.outcome) {
            Some(Outcome::Done(output)) => view.output = output.to_json(),
            Some(Outcome::Failed(failure)) => view.error = Some(failure.clone()),
            Some(Outcome::Cancelled) => {}
            None => {
                view.blocked = self.blocked(path, &head, &snapshot, steps).await?;
                view.accepts = self.accepts(&head, &snapshot, &questions).await?;
                if !is_past && !snapshot.names.is_empty() {
                    self.add_descendants_accepts(path, &mut view.accepts).await?;
                }
            }
        }
        Ok(RunView {
            step: steps.saturating_sub(1),
            state: strings(&snapshot.state),
            context: snapshot.context.to_json(),
            queued: snapshot.deferred.iter().take(LISTED).map(|kept| unsign(kept).0.to_json()).collect(),
            input: room_left(&snapshot.origin.input, SHOWN_INPUT).map(|_| snapshot.origin.input.to_json()),
            failed_in: status::failed_in(&snapshot),
            parent: journal.parent_id(path).await?,
            labels: to_strings(&damaged::labels(journal, path, &head).await?),
            children: self.children(path, snapshot.counters.children.min(LISTED as u64) as usize).await?,
            child_count: snapshot.counters.children,
            usage: journal.usage(path).await?,
            next_timer: snapshot.next_due().map(timestamp),
            updated_at: timestamp(at),
            unwinding: snapshot.is_unwinding(),
            undone: snapshot.end.is_some() && snapshot.undo_state() == Some(UndoState::Undone),
            forked_from: snapshot
                .forked_from
                .as_ref()
                .map(|source| ForkedFrom { run: source.run.to_string(), step: source.step }),
            ..view
        })
    }

    async fn blocked(
        &self,
        path: &Path,
        head: &RunMetadata,
        snapshot: &Snapshot,
        steps: u64,
    ) -> Result<Option<String>, Error> {
        let root = if path.is_root() { head.clone() } else { self.engine.journal.head_again(&path.root()).await? };
        let terms = &root.terms;
        let script = self.engine.catalog.script(terms.script.as_ref()).await?;
        let run = Candidate {
            shared: self.engine,
            path,
            head,
            snapshot,
            steps,
            limits: &terms.limits,
            tree: &root.tree_value(),
            script: script.as_deref(),
        };
        if let Err(Error::Conflict(why)) = run.follow_code().await {
            return Ok(Some(why));
        }
        match self.engine.catalog.runnable(&head.agent, script.as_deref()).await {
            Err(Error::Conflict(why)) => Ok(Some(why)),
            other => other.map(|_| None),
        }
    }

    async fn children(&self, parent: &Path, count: usize) -> Result<Vec<ChildView>, Error> {
        let heads = self.engine.journal.children(parent, None, count.max(1)).take(count);
        let children = heads.map_ok(|(path, head)| async move {
            // A damaged child reports itself when it is looked at.
            let Ok(head) = head else { return Ok(None) };
            let status = self.status(&path, &head).await?;
            Ok(Some(ChildView {
                id: head.id.to_string(),
                name: head.name.as_deref().unwrap_or_default().to_owned(),
                agent: head.agent.label().to_owned(),
                status,
                child_count: self.engine.journal.child_count(&path).await?,
            }))
        });
        Ok(children.try_buffered(8).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn add_descendants_accepts(&self, path: &Path, all: &mut Vec<Accept>) -> Result<(), Error> {
        let journal = &self.engine.journal;
        let mut waiting = journal.event_takers(path);
        while all.len() < LISTED
            && let Some(run) = waiting.try_next().await?
        {
            match tokio::try_join!(journal.head_again(&run), journal.replay(&run, u64::MAX)) {
                Ok((head, stored)) => all.extend(self.accepts(&head, &stored.at.snapshot, &stored.at.questions).await?),
                Err(error @ Error::Unavailable(_)) => return Err(error),
                Err(_) => {}
            }
        }
        all.truncate(LISTED);
        Ok(())
    }

    async fn accepts(
        &self,
        head: &RunMetadata,
        snapshot: &Snapshot,
        questions: &Questions,
    ) -> Result<Vec<Accept>, Error> {
        let definition = match self.engine.catalog.definition(&head.agent).await {
            Err(Error::Conflict(_)) => return Ok(Vec::new()),
            other => other?,
        };
        let agent = definition.agent_for(head.agent.built_in);
        let held = (head.agent.built_in == Some(BuiltIn::Approval)).then_some(&snapshot.origin.input);
        let tool = held.map(|held| held.field("tool").to_text());
        let schema = |kind: &str| match &tool {
            None => agent.schemas.events.get(kind).map_or_else(|| json!({}), |schema| schema.json().to_json()),
            Some(tool) if kind == APPROVE => {
                let input = Source::find(tool, &definition, &self.engine.catalog.registry)
                    .and_then(|tool| tool.signature().input);
                json!({"type": "object", "properties": {"input": input.map_or_else(|| json!({}), |input| input.json().to_json())}})
            }
            Some(_) => json!({"type": "object", "properties": {"reason": {"type": "string"}}}),
        };
        let all = accepts(agent, snapshot).into_iter().take(LISTED).map(|acceptable| Accept {
            run: head.id.to_string(),
            kind: acceptable.kind.to_string(),
            schema: schema(&acceptable.kind),
            tool: tool.as_deref().map(str::to_owned),
            input: held.map(|held| held.field("input").to_json()),
            description: acceptable.description.as_deref().map(str::to_owned),
            meta: acceptable.meta.to_json(),
            human: acceptable.for_people,
            question: questions.asked_at(&acceptable.state),
        });
        Ok(all.collect())
    }
}

/// Takes about the size of a value's JSON off `room`. Gives `None` as soon as it does not fit.
fn room_left(value: &Value, room: usize) -> Option<usize> {
    let room = room.checked_sub(2)?;
    match value {
        Value::Text(text) => room.checked_sub(text.len()),
        Value::List(items) => items.iter().try_fold(room, |room, item| room_left(item, room)),
        Value::Map(map) => {
            map.iter().try_fold(room, |room, (key, value)| room_left(value, room.checked_sub(key.len())?))
        }
        _ => Some(room),
    }
}

/// Shows what a run's head alone tells of it.
pub fn outline(path: &Path, head: &RunMetadata, status: Status) -> RunView {
    RunView {
        id: head.id.to_string(),
        agent: head.agent.label().to_owned(),
        version: head.agent.version.to_string(),
        status,
        step: 0,
        state: Vec::new(),
        context: Json::Null,
        input: None,
        failed_in: None,
        labels: to_strings(&head.terms.labels),
        output: Json::Null,
        error: None,
        accepts: Vec::new(),
        queued: Vec::new(),
        parent: path.parent().map(|parent| parent.to_string()),
        name: head.name.as_deref().map(str::to_owned),
        children: Vec::new(),
        child_count: 0,
        usage: Usage::default(),
        next_timer: None,
        priority: head.terms.priority,
        waits_for: Vec::new(),
        blocked: None,
        unwinding: false,
        undone: false,
        forked_from: None,
        created_at: timestamp(head.created),
        updated_at: timestamp(head.created),
    }
}
