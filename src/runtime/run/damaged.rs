//! Cancelling a run that cannot be loaded, so that its tree can end and be deleted.
//!
//! The run gets a last step that starts from an empty state, and a checkpoint after it. So it loads again without the
//! damaged record, which stays where it is.

use super::loaded::{LoadedRun, Surroundings};
use super::runner::Runner;
use crate::error::Error;
use crate::journal::records::Ending;
use crate::journal::remains::{self, Remains};
use crate::machine::data::usage::Usage;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{Effect, Input, Message};
use crate::machine::state::snapshot::{Origin, Snapshot};
use crate::runtime::command::Answer;

/// The state in which such a run ends. No state's path starts with a dot.
const LOST: &str = ".damaged";

/// Says whether the run's state was lost to damage, so that there is nothing to retry.
pub fn is_lost(run: &LoadedRun) -> bool {
    run.snapshot.state == [LOST]
}

/// Cancels a run that could not be loaded for `reason`, and its children. Nothing is undone.
pub async fn cancel(runner: &mut Runner, reason: Error) -> Result<Answer, Error> {
    let (tree, path) = (runner.tree.clone(), runner.path.clone());
    if !matches!(reason, Error::Damaged(_)) {
        return Err(reason);
    }
    tree.flush_steps().await?;
    let remains = remains::read(&tree.shared.journal, &path).await?;
    let Remains { head, writer, inbox, children, parent } = remains.ok_or(reason)?;
    match head.ended.map(|ended| ended.how) {
        None => {}
        Some(Ending::Cancelled) => return Ok(Answer::Unchanged),
        Some(_) => return Err(Error::Conflict(format!("the run `{}` has ended", head.id))),
    }
    let around = Surroundings::of(&tree)?;
    let lost =
        Snapshot { origin: Origin { parent, ..Origin::default() }, state: vec![LOST.into()], ..Snapshot::default() };
    let mut run = LoadedRun::stand_in(around.shared, path.clone(), head, lost.clone(), writer);
    let mut step = run.step(around, Input::Message(Message::ForceCancel)).map_err(Error::refused)?;
    step.changes.insert(0, Change::Restore(Box::new(lost)));
    step.effects.extend(children.into_iter().map(|child| Effect::Send(child, Message::ForceCancel)));
    let taken = run.prepare(around, step, Usage::default(), runner.caller_name());
    runner.replace(run);
    tree.update(|state| {
        for number in inbox {
            state.writer().dequeue(&path, number);
        }
        state.mark_cancelled(&path);
        state.record_step(&path, taken);
    });
    Ok(Answer::Applied)
}
