//! The steps of a run.

use futures::future::BoxFuture;

use super::status;
use crate::error::Error;
use crate::journal::codec::Blocks;
use crate::journal::reader::{JournalReader, PAGE};
use crate::journal::records::{Ending, Record};
use crate::machine::data::value::Value;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Outcome;
use crate::view::{StepView, context_changes, strings, timestamp};

/// Reads at most `limit` steps of the run `id`, from the first that it still has or from the one after `after`.
pub fn steps<'a>(
    journal: &'a JournalReader,
    path: &'a Path,
    id: &'a str,
    after: Option<u64>,
    limit: usize,
) -> BoxFuture<'a, Result<Vec<StepView>, Error>> {
    Box::pin(async move {
        let first = after.map_or(0, |step| step.saturating_add(1)).max(journal.first_step(path).await?);
        let (mut steps, mut blocks) = (Vec::new(), Blocks::default());
        loop {
            let from = first + steps.len() as u64;
            let records = journal.records(path, from, (limit - steps.len()).min(PAGE), &mut blocks).await?;
            for (offset, (record, _)) in records.iter().enumerate() {
                let mut step = step_view(id, from + offset as u64, record);
                if step.error.is_some() {
                    step.failed_in = status::failed_in(&journal.replay(path, step.step + 1).await?.at.snapshot);
                }
                steps.push(step);
            }
            if records.len() < PAGE {
                return Ok(steps);
            }
        }
    })
}

pub fn step_view(run: &str, step: u64, record: &Record) -> StepView {
    let all = |values: &[Value]| values.iter().map(Value::to_json).collect();
    let outcome = record.end().map(|end| &end.outcome);
    StepView {
        run: run.to_owned(),
        step,
        at: timestamp(record.at),
        input: record.input.to_json(),
        state: strings(&record.state),
        entered: strings(&record.entered),
        emitted: all(&record.emitted),
        notes: all(&record.notes),
        changes: record.changes.iter().flat_map(context_changes).collect(),
        usage: record.usage,
        barriers: record.barriers.clone(),
        status: outcome.map(|outcome| status::after(Ending::of(outcome))),
        output: if let Some(Outcome::Done(output)) = outcome { Some(output.to_json()) } else { None },
        error: if let Some(Outcome::Failed(failure)) = outcome { Some(failure.clone()) } else { None },
        failed_in: None,
        by: record.by.as_deref().map(str::to_owned),
    }
}
