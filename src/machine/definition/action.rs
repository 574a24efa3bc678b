//! What a state or a node does: guards, actions and endings.

use std::sync::Arc;

use super::expression::{Expr, Place, Scope};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::unknown;
use crate::machine::data::value::{Str, Value};

/// An index into the agent's `invokes`.
pub type Site = usize;

/// Takes the scope and the `params`.
pub type ActionFn = Arc<dyn Fn(&Scope<'_>, &Value) -> Result<Vec<ResolvedAction>, Failure> + Send + Sync>;

#[derive(Clone)]
pub enum Guard {
    Expr(Expr),
    /// Registered from Rust.
    Named {
        name: Str,
        params: Option<Expr>,
        place: Place,
    },
}

impl Guard {
    /// Gives its condition, or the `params` of a named guard.
    pub fn expression(&self) -> Option<&Expr> {
        match self {
            Self::Expr(condition) => Some(condition),
            Self::Named { params, .. } => params.as_ref(),
        }
    }
}

/// Values for context fields.
#[derive(Clone)]
pub enum Fields {
    /// A value that finds nothing unsets its field under `assign`, and leaves it alone under `patch`.
    Each(Vec<(Str, Expr)>),
    /// Gives a map of fields, for closures.
    Computed(Expr),
}

impl Fields {
    /// All values are read before any is written.
    pub fn eval(&self, scope: &Scope<'_>) -> Result<Vec<(Str, Option<Value>)>, Failure> {
        match self {
            Self::Each(fields) => {
                let mut values = Vec::with_capacity(fields.len());
                for (field, expr) in fields {
                    values.push((field.clone(), expr.eval(scope)?));
                }
                Ok(values)
            }
            Self::Computed(expr) => match expr.value(scope)? {
                Value::Null => Ok(Vec::new()),
                all if unknown::is(&all) => Ok(vec![(unknown::ANY.into(), Some(unknown::any()))]),
                Value::Map(map) => Ok(map.iter().map(|(field, value)| (field.clone(), Some(value.clone()))).collect()),
                other => Err(expr.failure(format_args!("fields must be an object, not {}", other.kind()))),
            },
        }
    }

    pub fn eval_patch(&self, scope: &Scope<'_>) -> Result<Vec<(Str, Value)>, Failure> {
        Ok(self.eval(scope)?.into_iter().filter_map(|(field, value)| Some((field, value?))).collect())
    }
}

#[derive(Clone)]
pub enum Action {
    Assign(Fields),
    Patch(Fields),
    /// Gives an event, a list of events, or nothing.
    Emit(Expr),
    Raise(Expr),
    Send {
        to: Expr,
        event: Expr,
        delay: Option<Expr>,
        id: Option<Expr>,
    },
    /// Withdraws a delayed send by its id.
    Cancel(Expr),
    Spawn(Site),
    /// Cancels a child by its name.
    Stop(Expr),
    Log(Expr),
    /// Registered from Rust.
    Named {
        name: Str,
        params: Option<Expr>,
        place: Place,
    },
    /// A Rust closure that decides at run time what to do.
    Closure(ActionFn),
}

/// An action with its values worked out.
pub enum ResolvedAction {
    /// `None` unsets the field.
    Assign(Vec<(Str, Option<Value>)>),
    Patch(Vec<(Str, Value)>),
    Emit(Value),
    Raise(Value),
    Send {
        to: Str,
        event: Value,
        delay: Option<Millis>,
        id: Option<Str>,
    },
    Cancel(Str),
    Spawn {
        site: Site,
        name: Str,
        input: Value,
    },
    Stop(Str),
    Log(Str),
}

/// How a top-level final state or a final node ends the run.
#[derive(Clone, Default)]
pub struct Ending {
    pub output: Option<Expr>,
    pub error: Option<Expr>,
}
