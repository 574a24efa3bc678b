//! Turning a run into a test.

use futures::future::BoxFuture;

use super::Run;
use crate::error::Error;
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::registry::Registry;
use crate::machine::definition::script::{Recording, Script, ScriptedReply};
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::manifest::{self, Manifest};
use crate::query::tree_journal;
use crate::verify::recording::{TreeJournal, record};
use crate::verify::world::Setting;

impl Run {
    /// Writes a [`Script`](crate::Script), as YAML, that replays this root and its descendants step by step and expects
    /// each step to do what it did. It holds the tree's data: share it as you would that.
    ///
    /// # Errors
    /// [`Error::Conflict`] for a child, a fork, a run that was retried or upgraded, and one that does not replay.
    pub async fn record(&self) -> Result<String, Error> {
        self.recording(None).await
    }

    /// As [`record`](Self::record), but stops before the root's step after `step`.
    pub async fn record_to(&self, step: u64) -> Result<String, Error> {
        self.recording(Some(step)).await
    }

    fn recording(&self, last: Option<u64>) -> BoxFuture<'_, Result<String, Error>> {
        Box::pin(async move {
            let engine = self.coordinator.engine();
            let head = engine.journal.head_again(&self.path.root()).await?;
            if !self.path.is_root() {
                return Err(Error::Conflict(format!("a recording holds a whole tree: record its root, `{}`", head.id)));
            }
            let (agent, steps) = tree_journal::steps(&engine.journal, &self.path, &head, last).await?;
            let first = steps.first().ok_or_else(Error::pruned)?;
            let (input, started) = (first.step.input.get("input").cloned(), first.at);
            let (root, registry) = (engine.catalog.definition(&agent).await?, engine.catalog.registry.clone());
            let original = engine.catalog.script(head.terms.script.as_ref()).await?.unwrap_or_default();

            // A stub keeps a child that the script answered for from running, and stands in for a task from Rust.
            let (mut replies, bare) = (Map::<Vec<ScriptedReply>>::default(), Registry::default());
            for change in steps.iter().flat_map(|stored| &stored.step.changes) {
                let Change::Job(_, Some(job)) = change else { continue };
                let stub: Option<&Str> = match (Source::find(&job.src, &root, &bare), &job.progress.cue) {
                    (None | Some(Source::Agent(..)), Some((key, _))) => Some(key),
                    (None, None) if registry.tasks.contains_key(&job.src) => Some(&job.src),
                    _ => None,
                };
                replies.extend(stub.map(|key| (key.clone(), Vec::new())));
            }
            let script =
                Script { input, replies, guards: original.guards.clone(), stepwise: true, ..Script::default() };
            let header = Recording {
                agent: (root.program.entry.as_ref() != Some(&agent.name)).then_some(agent.name),
                id: head.id.clone(),
                uid: self.path.text().clone(),
                labels: head.terms.labels,
                started,
                ..Recording::default()
            };
            let callers = tree_journal::callers(&engine.journal, &head.id, &steps).await?;
            let manifest = Manifest { program: root.program.clone() }.path_for_recording();
            let (setting, journal) =
                (Setting { root, registry, script }, TreeJournal { manifest, header, steps, callers });
            let refuse = move |why| Error::Conflict(format!("the run `{}` cannot be recorded: {why}", head.id));
            let written = tokio::task::spawn_blocking(move || {
                let text = record(setting, &journal)?;
                // A value may be too large or too deep for a script.
                manifest::restore_script(text.as_bytes()).map(|_| text)
            });
            written.await.unwrap_or_else(|panic| Err(panic.to_string())).map_err(refuse)
        })
    }
}
