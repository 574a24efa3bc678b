//! Evaluating the commonest expressions without MiniJinja, which takes ten times as long just to start.
//!
//! Only operands whose result is beyond doubt are taken: mostly integers, and values of one kind. All else, and so every
//! error, is left to MiniJinja. A seeded test in `formula.rs` holds the two to the same results.

use std::cmp::Ordering;

use serde_json::Number;

use super::term::Term;
use crate::machine::data::value::Value;

/// `None` is a missing value.
type Found = Option<Value>;

/// Longer texts are left to MiniJinja, which charges fuel for comparing them.
const LONGEST_TEXT: usize = 64;

/// Gives `None` if the expression takes MiniJinja. `slot` finds the value of a path.
pub fn eval(term: &Term, slot: &impl Fn(usize) -> Found) -> Option<Found> {
    // On its way out of MiniJinja, a whole float becomes an integer.
    part(term, slot).filter(|found| !matches!(found, Some(Value::Number(number)) if number.is_f64()))
}

fn part(term: &Term, slot: &impl Fn(usize) -> Found) -> Option<Found> {
    let is_true = |found: &Found| found.as_ref().is_some_and(Value::is_true);
    Some(match term {
        Term::Slot(position) => slot(*position),
        Term::Literal(value) => Some(value.clone()),
        Term::If(parts) => part(&parts[if is_true(&part(&parts[0], slot)?) { 1 } else { 2 }], slot)?,
        Term::Or(pair) | Term::And(pair) => {
            let first = part(&pair[0], slot)?;
            if is_true(&first) == matches!(term, Term::Or(_)) { first } else { part(&pair[1], slot)? }
        }
        Term::Not(inner) => Some(Value::Bool(!is_true(&part(inner, slot)?))),
        Term::Comparison(pair, sign, _) => {
            Some(Value::Bool(compare(&part(&pair[0], slot)?, sign, &part(&pair[1], slot)?)?))
        }
        Term::Sum(pair, subtracts, _) => {
            let (left, right) = (integer(&part(&pair[0], slot)?)?, integer(&part(&pair[1], slot)?)?);
            let sum = if *subtracts { left.checked_sub(right) } else { left.checked_add(right) };
            Some(Value::from(sum?))
        }
        Term::Length(inner, _) => Some(Value::from(match part(inner, slot)? {
            None | Some(Value::Null) => 0,
            Some(Value::List(items)) => items.len(),
            Some(Value::Map(map)) => map.len(),
            Some(_) => return None,
        })),
        Term::Default(pair) => part(&pair[0], slot)?.or(part(&pair[1], slot)?),
        Term::Kind(..) | Term::Range(..) | Term::List(_) | Term::Map(_) | Term::Opaque(..) => return None,
    })
}

fn integer(found: &Found) -> Option<i64> {
    found.as_ref()?.as_number()?.as_i64()
}

fn compare(left: &Found, sign: &str, right: &Found) -> Option<bool> {
    let order = || order(left.as_ref()?.as_number()?, right.as_ref()?.as_number()?);
    match sign {
        "==" => are_equal(left, right),
        "!=" => are_equal(left, right).map(|are_equal| !are_equal),
        "<" => order().map(Ordering::is_lt),
        "<=" => order().map(Ordering::is_le),
        ">" => order().map(Ordering::is_gt),
        ">=" => order().map(Ordering::is_ge),
        _ => None,
    }
}

/// A missing value is equal to null.
fn are_equal(left: &Found, right: &Found) -> Option<bool> {
    match (left.as_ref().unwrap_or(&Value::Null), right.as_ref().unwrap_or(&Value::Null)) {
        (Value::Null, other) | (other, Value::Null) => Some(other.is_null()),
        (Value::Bool(left), Value::Bool(right)) => Some(left == right),
        (Value::Number(left), Value::Number(right)) => order(left, right).map(Ordering::is_eq),
        (Value::Text(left), Value::Text(right)) if left.len().max(right.len()) <= LONGEST_TEXT => Some(left == right),
        _ => None,
    }
}

fn order(left: &Number, right: &Number) -> Option<Ordering> {
    const EXACT: f64 = (1_u64 << 53) as f64;
    if let (Some(left), Some(right)) = (left.as_i64(), right.as_i64()) {
        return Some(left.cmp(&right));
    }
    let (left, right) = (left.as_f64()?, right.as_f64()?);
    // Whether a tie is one depends on the sign of a zero.
    left.partial_cmp(&right).filter(|order| order.is_ne() && left.abs().max(right.abs()) < EXACT)
}
