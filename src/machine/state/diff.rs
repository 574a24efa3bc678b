//! The smallest changes that turn one value of a context field into another.

use super::change::Change;
use crate::machine::data::value::{Map, Str, Value};

/// A value lighter than this many bytes is written whole, which keeps the history of most runs easy to read.
const SMALL: usize = 1024;

/// Lists the changes that make a field hold `new`, so that rewriting a growing list stores only its growth.
pub fn replacement(field: &Str, current: Option<&Value>, new: Value) -> Vec<Change> {
    match (current, &new) {
        (Some(old), _) if old.is_identical(&new) => Vec::new(),
        (Some(Value::List(old)), Value::List(list)) if is_prefix(old, list) => {
            vec![Change::Append(field.clone(), list[old.len()..].to_vec())]
        }
        (Some(Value::Map(old)), Value::Map(map)) if !old.is_empty() && keeps_keys(old, map) => {
            let changed = map.iter().filter(|(key, value)| !old.get(*key).is_some_and(|old| old.is_identical(value)));
            merge(field, old, changed.map(|(key, value)| (key.clone(), value.clone())).collect())
        }
        (Some(old), _) => growth(&[field], old, &new).unwrap_or_else(|| vec![Change::Set(field.clone(), new)]),
        (None, _) => vec![Change::Set(field.clone(), new)],
    }
}

/// Lists the changes that set these entries in a field that holds the map `old`.
pub fn merge(field: &Str, old: &Map, mut entries: Map) -> Vec<Change> {
    let mut changes = Vec::new();
    entries.retain(|key, new| {
        let Some(grown) = old.get(key).and_then(|old| growth(&[field, key], old, new)) else {
            return true;
        };
        changes.extend(grown);
        false
    });
    if !entries.is_empty() || changes.is_empty() {
        changes.push(Change::Merge(field.clone(), entries));
    }
    changes
}

/// Describes a large value by the parts that differ, if some list in it has grown.
fn growth(keys: &[&Str], old: &Value, new: &Value) -> Option<Vec<Change>> {
    if old.is_lighter_than(SMALL) {
        return None;
    }
    let (mut keys, mut changes) = (keys.iter().copied().cloned().collect::<Vec<_>>(), Vec::new());
    collect(&mut keys, old, new, &mut changes).then_some(changes)
}

/// Adds the changes to the part at `keys`, and returns whether they append to a list. If not, it is set whole.
fn collect(keys: &mut Vec<Str>, old: &Value, new: &Value, changes: &mut Vec<Change>) -> bool {
    if old.is_identical(new) {
        return false;
    }
    let (first, mut appends) = (changes.len(), false);
    match (old, new) {
        (Value::Map(old), Value::Map(new)) if keeps_keys(old, new) => {
            for (key, part) in new.iter() {
                keys.push(key.clone());
                match old.get(key) {
                    Some(before) => appends |= collect(keys, before, part, changes),
                    None => changes.push(Change::SetAt(keys.clone(), part.clone())),
                }
                keys.pop();
            }
        }
        (Value::List(old), Value::List(new)) if old.len() <= new.len() => {
            for (index, (before, item)) in old.iter().zip(new.iter()).enumerate() {
                if !before.is_identical(item) {
                    keys.push(smol_str::format_smolstr!("{index}"));
                    appends |= collect(keys, before, item, changes);
                    keys.pop();
                }
            }
            // A list in which most items differ has been replaced, not added to.
            if changes.len() - first > old.len().div_ceil(2).max(4) {
                appends = false;
            } else if old.len() < new.len() {
                changes.push(Change::AppendAt(keys.clone(), new[old.len()..].to_vec()));
                appends = true;
            }
        }
        _ => {}
    }
    if !appends {
        changes.truncate(first);
        changes.push(Change::SetAt(keys.clone(), new.clone()));
    }
    appends
}

fn is_prefix(old: &[Value], new: &[Value]) -> bool {
    old.len() < new.len() && old.iter().zip(new).all(|(old, new)| old.is_identical(new))
}

/// Tests whether `new` starts with the keys of `old`, in their order.
fn keeps_keys(old: &Map, new: &Map) -> bool {
    old.len() <= new.len() && old.keys().zip(new.keys()).all(|(old, new)| old == new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::machine::state::snapshot::Snapshot;

    #[test]
    fn a_list_that_grows_anywhere_is_a_small_change_that_can_be_taken_back() {
        let old = vec!["x".repeat(200); 50];
        let new = [old.clone(), vec!["new".to_owned()]].concat();
        let pairs = [
            (json!({"log": old}), json!({"log": new})),
            (json!({"a": {"n": 1, "b": {"log": old}}}), json!({"a": {"n": 2, "b": {"log": new}, "more": 1}, "z": 0})),
            (json!([{"log": old}, 1]), json!([{"log": new}, 2, 3])),
        ];
        for (before, after) in pairs {
            let context = Value::from(json!({"field": before}));
            let mut run = Snapshot { context: context.clone(), ..Snapshot::default() };
            let changes = replacement(&"field".into(), context.get("field"), after.clone().into());
            assert!(format!("{changes:?}").len() < 300, "{changes:?}");
            let inverses: Vec<_> = changes.into_iter().map(|change| run.apply(change)).collect();
            assert!(run.context.field("field").is_identical(&after.into()));
            for inverse in inverses.into_iter().rev() {
                run.revert(inverse);
            }
            assert!(run.context.is_identical(&context));
        }
    }
}
