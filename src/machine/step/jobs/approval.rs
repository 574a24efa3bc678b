//! The built-in agent that holds one tool call until a person approves or rejects it.

use super::job;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::schema;
use crate::machine::data::value::Value;
use crate::machine::definition::acceptable::Acceptable;
use crate::machine::definition::source::Source;
use crate::machine::state::change::Change;
use crate::machine::state::protocol::{event, type_of};
use crate::machine::state::snapshot::{Outcome, Owner, Snapshot, Timer};
use crate::machine::step::machine::Machine;
use crate::machine::step::transaction::{Fallible, Settled, StepTransaction};

pub const APPROVE: &str = "APPROVE";
pub const REJECT: &str = "REJECT";
const WAITING: &str = "waiting";

pub struct Approval;

/// Refuses an answer that is late. After downtime, or in a pause, it may arrive before the timer has fired.
pub fn check_in_time(run: &Snapshot, now: Millis) -> Result<(), String> {
    if is_waiting(run) && run.timers.keys().any(|(due, _)| *due <= now) {
        return Err(format!("the approval of `{}` has expired", run.origin.input.field("tool").to_text()));
    }
    Ok(())
}

/// An edited input must fit the tool, or the approval is refused and can be sent again.
pub fn check(tx: &StepTransaction<'_>, event: &Value) -> Result<(), String> {
    check_in_time(tx.run(), tx.env.now)?;
    let tool = tx.run().origin.input.field("tool").to_text();
    let (APPROVE, Some(edited)) = (type_of(event), event.get("input")) else { return Ok(()) };
    let call = job::new_job(tx, Owner::BuiltIn(0), tool.clone(), tool.clone(), edited.clone(), None);
    let input = job::bound_input(tx, &call).map_err(|failure| failure.message().to_owned())?;
    let schema = tx.env.source(&tool).and_then(Source::input_schema);
    schema::check_input(schema, &input).map_err(|why| format!("the input of `{tool}` breaks its schema: {why}"))
}

/// Gives a waiting call its whole time to be approved, and takes the time limit from any other.
pub fn set_deadline(tx: &mut StepTransaction<'_>) {
    let deadlines = tx.run().timers.iter().filter(|(_, timer)| matches!(timer, Timer::After(..)));
    for (due, id) in deadlines.map(|(key, _)| *key).collect::<Vec<_>>() {
        tx.change(Change::Timer(due, id, None));
    }
    let tool = tx.run().origin.input.field("tool").to_text();
    if let Some(Source::Tool(tool, ..)) = tx.env.source(&tool)
        && let Some(expires) = tool.approval_expires.filter(|_| is_waiting(tx.run()))
    {
        tx.set_timer(expires, Timer::After(WAITING.into(), 0, true));
    }
}

fn stop_waiting(tx: &mut StepTransaction<'_>, state: &str) {
    tx.enter(state);
    set_deadline(tx);
}

fn is_waiting(run: &Snapshot) -> bool {
    run.state.iter().any(|state| &**state == WAITING)
}

impl Machine for Approval {
    fn start(&self, tx: &mut StepTransaction<'_>) -> Fallible {
        tx.enter(WAITING);
        set_deadline(tx);
        let held = &tx.run().origin.input;
        let note = event("approval.requested").with("callId", tx.env.id.clone());
        let mut note = note.with("tool", held.field("tool").clone()).with("input", held.field("input").clone());
        if let Some(id) = held.get("toolCallId") {
            note = note.with("toolCallId", id.clone());
        }
        tx.out.notes.push(note);
        Ok(())
    }

    fn offer(&self, tx: &mut StepTransaction<'_>, event: &Value) -> Fallible<bool> {
        let held = tx.run().origin.input.clone();
        let tool = held.field("tool").to_text();
        match type_of(event) {
            _ if !is_waiting(tx.run()) => return Ok(false),
            APPROVE => {
                stop_waiting(tx, "calling");
                let input = event.get("input").unwrap_or(held.field("input")).clone();
                let timeout = held.field("timeout").as_number().and_then(serde_json::Number::as_i64);
                job::open_job(tx, Owner::BuiltIn(0), tool, held.field("name").to_text(), input, timeout)?;
            }
            REJECT => {
                stop_waiting(tx, "rejected");
                let reason =
                    event.get("reason").map_or_else(|| format!("`{tool}` was rejected").into(), Value::to_text);
                tx.end(Outcome::Failed(Failure::new(code::REJECTED, reason)), true);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn deadline(&self, tx: &mut StepTransaction<'_>, _: &str, _: usize) -> Fallible {
        tx.enter("rejected");
        let why = format!("nobody approved `{}` in time", tx.run().origin.input.field("tool").to_text());
        tx.end(Outcome::Failed(Failure::new(code::REJECTED, why).with("expired", true)), true);
        Ok(())
    }

    fn accepts(&self, run: &Snapshot) -> Vec<Acceptable> {
        let answer = |kind: &str| Acceptable {
            kind: kind.into(),
            for_people: true,
            state: WAITING.into(),
            description: None,
            meta: Value::Null,
        };
        if is_waiting(run) { vec![answer(APPROVE), answer(REJECT)] } else { Vec::new() }
    }

    fn settled(&self, tx: &mut StepTransaction<'_>, settled: Settled) -> Fallible {
        tx.end(Outcome::Done(settled.result?), true);
        Ok(())
    }
}
