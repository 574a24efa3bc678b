//! The closed set of changes to a snapshot. The journal holds these, so restoring runs no user code.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::message::Message;
use super::outline::{Outline, StateNames};
use super::path::Path;
use super::queue::Admission;
use super::snapshot::{
    Counters, End, Id, Invocation, Job, NodeResult, Origin, Owner, Phase, Progress, Snapshot, Timer,
};
use super::undo::{StoppedWork, Undo, Unwinding};
use crate::machine::data::duration::Millis;
use crate::machine::data::value::{Map, Str, Value};

/// Where a change holds an `Option`, `None` removes the entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Set(Str, Value),
    Unset(Str),
    Append(Str, Vec<Value>),
    Merge(Str, Map),
    Begin(Origin, Value),
    State(Vec<Str>),
    History(Str, Option<Vec<Str>>),
    Defer(usize, Value),
    Undefer(usize),
    Result(Str, Option<Box<NodeResult>>),
    Invocation(Id, Option<Box<Invocation>>),
    /// How many of an invocation's items have started and finished.
    Advance(Id, usize, usize),
    Item(Id, usize, Value),
    DropItem(Id, usize),
    Job(Id, Option<Arc<Job>>),
    Progress(Id, Box<Progress>),
    Timer(Millis, Id, Option<Timer>),
    Scripted(Str, Option<usize>),
    Outline(Option<Box<Outline>>),
    StateNames(Str, Option<Box<StateNames>>),
    Counters(Counters),
    End(Option<Box<End>>),
    /// A fork, a retry or an upgrade.
    Restore(Box<Snapshot>),
    /// Sets a part of a context field. The keys start with the field, and a list's are indexes.
    SetAt(Vec<Str>, Value),
    /// Appends to a list inside a context field.
    AppendAt(Vec<Str>, Vec<Value>),
    Replay(Vec<Message>),
    Undo(Id, Option<Box<Undo>>),
    Stopping(Path, Option<Box<StoppedWork>>),
    Unwinding(Option<Box<Unwinding>>),
    Admission(Option<Box<Admission>>),
    Done(super::snapshot::Successes),
}

impl Change {
    /// Names the context field that it changes.
    pub fn field(&self) -> Option<&Str> {
        match self {
            Self::Set(field, _) | Self::Unset(field) | Self::Append(field, _) | Self::Merge(field, _) => Some(field),
            Self::SetAt(keys, _) | Self::AppendAt(keys, _) => keys.first(),
            _ => None,
        }
    }
}

/// Takes one change back.
pub enum Inverse {
    Change(Change),
    Truncate(Vec<Str>, usize),
    /// Removes the last entry of the map at these keys.
    Pop(Vec<Str>),
    /// Puts a context field back at its position.
    Reinsert(usize, Str, Value),
    Unmerge(Str, Vec<(Str, Option<Value>)>),
    Nothing,
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

fn map_mut(value: &mut Value) -> &mut Map {
    match value {
        Value::Map(map) => Arc::make_mut(map),
        other => {
            *other = Map::default().into();
            map_mut(other)
        }
    }
}

fn part_mut<'v>(mut value: &'v mut Value, keys: &[Str]) -> Option<&'v mut Value> {
    for key in keys {
        value = match value {
            Value::Map(map) => Arc::make_mut(map).get_mut(key)?,
            Value::List(items) => Arc::make_mut(items).get_mut(key.parse::<usize>().ok()?)?,
            _ => return None,
        };
    }
    Some(value)
}

impl Snapshot {
    /// Never panics, whatever the change, because a damaged record must not take the process down.
    pub fn apply(&mut self, change: Change) -> Inverse {
        Inverse::Change(match change {
            Change::Set(field, value) => match map_mut(&mut self.context).insert(field.clone(), value) {
                Some(old) => Change::Set(field, old),
                None => Change::Unset(field),
            },
            Change::Unset(field) => {
                let context = map_mut(&mut self.context);
                let Some(position) = context.get_index_of(&field) else { return Inverse::Nothing };
                return Inverse::Reinsert(position, field, context.remove_at(position).1);
            }
            Change::Append(field, items) => return self.apply(Change::AppendAt(vec![field], items)),
            Change::AppendAt(keys, items) => {
                let Some(Value::List(list)) = part_mut(&mut self.context, &keys) else { return Inverse::Nothing };
                let length = list.len();
                Arc::make_mut(list).extend(items);
                return Inverse::Truncate(keys, length);
            }
            Change::SetAt(mut keys, value) => {
                if let Some(part) = part_mut(&mut self.context, &keys) {
                    return Inverse::Change(Change::SetAt(keys, replace(part, value)));
                }
                let Some(key) = keys.pop() else { return Inverse::Nothing };
                let Some(Value::Map(map)) = part_mut(&mut self.context, &keys) else { return Inverse::Nothing };
                Arc::make_mut(map).insert(key, value);
                return Inverse::Pop(keys);
            }
            Change::Merge(field, entries) => {
                let Some(map) = map_mut(&mut self.context).get_mut(&field).map(map_mut) else {
                    return Inverse::Nothing;
                };
                let old = entries.into_iter().map(|(key, value)| (key.clone(), map.insert(key, value))).collect();
                return Inverse::Unmerge(field, old);
            }
            Change::Begin(origin, context) => {
                Change::Begin(replace(&mut self.origin, origin), replace(&mut self.context, context))
            }
            Change::State(state) => Change::State(replace(&mut self.state, state)),
            Change::History(state, value) => Change::History(state.clone(), put(&mut self.history, state, value)),
            Change::Defer(position, event) => {
                self.deferred.insert(position.min(self.deferred.len()), event);
                Change::Undefer(position)
            }
            Change::Undefer(position) => match self.deferred.remove(position) {
                Some(event) => Change::Defer(position, event),
                None => return Inverse::Nothing,
            },
            Change::Result(node, result) => {
                Change::Result(node.clone(), put(&mut self.results, node, result.map(|r| *r)).map(Box::new))
            }
            Change::Invocation(id, new) => {
                Change::Invocation(id, put(&mut self.invocations, id, new.map(|i| *i)).map(Box::new))
            }
            Change::Advance(id, started, finished) => {
                let Some(each) = self.invocations.get_mut(&id) else { return Inverse::Nothing };
                Change::Advance(id, replace(&mut each.started, started), replace(&mut each.finished, finished))
            }
            Change::Item(id, index, value) => match self.items.insert((id, index), value) {
                Some(old) => Change::Item(id, index, old),
                None => Change::DropItem(id, index),
            },
            Change::DropItem(id, index) => match self.items.remove(&(id, index)) {
                Some(old) => Change::Item(id, index, old),
                None => return Inverse::Nothing,
            },
            Change::Job(id, job) => {
                let old = put(&mut self.jobs.0, id, job.clone());
                self.index_job(id, old.as_deref(), false);
                self.index_job(id, job.as_deref(), true);
                Change::Job(id, old)
            }
            Change::Progress(id, mut progress) => {
                self.index_job(id, self.jobs.shared(id).as_deref(), false);
                let Some(job) = self.jobs.get_mut(&id) else { return Inverse::Nothing };
                std::mem::swap(&mut job.progress, &mut *progress);
                self.index_job(id, self.jobs.shared(id).as_deref(), true);
                Change::Progress(id, progress)
            }
            Change::Timer(due, id, timer) => {
                let tag = timer.as_ref().and_then(Timer::tag);
                let old = put(&mut self.timers, (due, id), timer);
                if let Some(tag) = old.as_ref().and_then(Timer::tag) {
                    self.timer_tags.remove(&(tag, due, id));
                }
                self.timer_tags.extend(tag.map(|tag| (tag, due, id)));
                Change::Timer(due, id, old)
            }
            Change::Scripted(key, count) => Change::Scripted(key.clone(), put(&mut self.scripted, key, count)),
            Change::Outline(outline) => Change::Outline(replace(&mut self.outline, outline)),
            Change::StateNames(state, names) => {
                let states = &mut self.outline.get_or_insert_default().states;
                Change::StateNames(state.clone(), put(states, state, names.map(|names| *names)).map(Box::new))
            }
            Change::Counters(counters) => Change::Counters(replace(&mut self.counters, counters)),
            Change::End(end) => Change::End(replace(&mut self.end, end.map(|end| *end)).map(Box::new)),
            Change::Replay(inputs) => Change::Replay(replace(&mut self.replay, inputs)),
            Change::Done(counts) => Change::Done(replace(&mut self.done, counts)),
            Change::Undo(id, undo) => Change::Undo(id, put(&mut self.undos, id, undo.map(|undo| *undo)).map(Box::new)),
            Change::Stopping(child, work) => {
                let old = put(&mut self.stopping, child.clone(), work.map(|work| *work));
                Change::Stopping(child, old.map(Box::new))
            }
            Change::Unwinding(new) => {
                Change::Unwinding(replace(&mut self.unwinding, new.map(|new| *new)).map(Box::new))
            }
            Change::Admission(new) => Change::Admission(replace(&mut self.admission, new)),
            Change::Restore(snapshot) => Change::Restore(Box::new(replace(self, *snapshot))),
        })
    }

    pub fn revert(&mut self, inverse: Inverse) {
        match inverse {
            Inverse::Change(change) => drop(self.apply(change)),
            Inverse::Truncate(keys, length) => {
                if let Some(Value::List(list)) = part_mut(&mut self.context, &keys) {
                    Arc::make_mut(list).truncate(length);
                }
            }
            Inverse::Pop(keys) => {
                if let Some(Value::Map(map)) = part_mut(&mut self.context, &keys) {
                    Arc::make_mut(map).pop();
                }
            }
            Inverse::Reinsert(position, field, old) => map_mut(&mut self.context).shift_insert(position, field, old),
            Inverse::Unmerge(field, old) => {
                let Some(map) = map_mut(&mut self.context).get_mut(&field).map(map_mut) else { return };
                for (key, value) in old.into_iter().rev() {
                    match value {
                        Some(value) => map.insert(key, value),
                        None => map.shift_remove(&key),
                    };
                }
            }
            Inverse::Nothing => {}
        }
    }

    /// Enters a job in, or strikes it from, the sets that spare a step from looking at every job.
    fn index_job(&mut self, id: Id, job: Option<&Job>, present: bool) {
        fn mark<T: Ord>(set: &mut std::collections::BTreeSet<T>, member: T, present: bool) {
            if present {
                set.insert(member);
            } else {
                set.remove(&member);
            }
        }
        let Some(job) = job else { return };
        match job.progress.phase {
            Phase::Call => mark(&mut self.calls, id, present),
            Phase::Child(_) => mark(&mut self.names, (job.name.clone(), id), present),
            Phase::Backoff => self.backoffs = self.backoffs.saturating_add_signed(if present { 1 } else { -1 }),
            Phase::New => {}
        }
        if job.progress.phase == Phase::Call && job.progress.queued.is_some() {
            mark(&mut self.queued, id, present);
        }
        match &job.owner {
            Owner::Item(invocation, _) => {
                if let Some(each) = self.invocations.get_mut(invocation) {
                    mark(&mut each.running, id, present);
                }
            }
            Owner::State(state, _) => mark(&mut self.invoked, (state.clone(), id), present),
            Owner::Spawn(_) | Owner::BuiltIn(_) | Owner::Undo(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Change, Snapshot, Value};

    #[test]
    fn a_field_that_is_put_back_has_its_old_place() {
        for count in [3_u64, 30] {
            let context = Value::map((0..count).map(|number| (number.to_string(), Value::from(number))));
            let mut run = Snapshot { context: context.clone(), ..Snapshot::default() };
            let inverse = run.apply(Change::Unset("1".into()));
            assert_eq!(run.context.get("1"), None);
            run.revert(inverse);
            assert!(run.context.is_identical(&context), "{}", run.context);
            assert_eq!(context, run.context);
        }
    }
}
