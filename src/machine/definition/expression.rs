//! Values computed during a step. Manifests supply templates, and Rust agents supply closures.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::machine::data::duration;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::{Failure, code};
use crate::machine::data::names::is_under;
use crate::machine::data::unknown;
use crate::machine::data::value::{Str, Value};

/// The names that a path can start with.
pub const ROOTS: [&str; 12] =
    ["context", "input", "event", "output", "error", "item", "index", "now", "run", "step", "state", "caller"];

/// The names that an expression can read.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub context: &'a Value,
    pub input: &'a Value,
    pub run_id: &'a Str,
    /// The rest of `run`: the `root` and the `labels` of its tree.
    pub tree: Option<&'a Value>,
    pub now: Millis,
    pub event: Option<&'a Value>,
    /// Who sent the start or the event.
    pub caller: Option<&'a Value>,
    pub output: Option<&'a Value>,
    pub error: Option<&'a Value>,
    /// `index` and `item`, under `forEach`.
    pub item: Option<(usize, &'a Value)>,
    /// `step` and `state`, in conditions on a whole run.
    pub position: Option<(u64, &'a [Str])>,
    /// A call that starts, in a check.
    pub call: Option<&'a Value>,
    /// How many calls of each name have succeeded, in a check.
    pub done: Option<&'a Value>,
    /// Variables of the environment. Only a call that is being made has them, never a step.
    pub env: Option<&'a Value>,
    /// What the step under way may still spend on expressions.
    pub fuel: Option<&'a Fuel>,
    /// A map of names that only one kind of expression has, such as a scorer's `expected`.
    pub more: Option<&'a Value>,
}

/// The work that one step's expressions have done together: about one unit for each operation, item or 64 bytes.
#[derive(Default)]
pub struct Fuel(AtomicU64);

impl Fuel {
    pub const PER_STEP: u64 = 5_000_000;

    pub fn used(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn spend(&self, units: u64) -> Result<(), String> {
        let used = self.used().saturating_add(units);
        self.0.store(used, Ordering::Relaxed);
        if used > Self::PER_STEP {
            return Err(format!("one step does more than the limit of {} units of work", Self::PER_STEP));
        }
        Ok(())
    }
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Value, input: &'a Value, run_id: &'a Str, now: Millis) -> Self {
        Self {
            context,
            input,
            run_id,
            tree: None,
            now,
            event: None,
            caller: None,
            output: None,
            error: None,
            item: None,
            position: None,
            call: None,
            done: None,
            env: None,
            fuel: None,
            more: None,
        }
    }
}

pub trait Compute: Send + Sync {
    /// `None` is a path that found nothing.
    fn eval(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure>;

    /// Evaluates as `eval` does, but gives `None` if it read a missing value and did not say what to do about that.
    fn eval_strictly(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        self.eval(scope)
    }

    /// Tests whether it can be evaluated on [`unknown`] values. If not, a proof takes it as able to give anything.
    fn takes_unknowns(&self) -> bool {
        self.constant().is_some()
    }

    /// As it was written, with its expressions as text. A closure has no source.
    fn source(&self) -> Option<&Value> {
        None
    }

    /// The value, if nothing in it is computed.
    fn constant(&self) -> Option<&Value> {
        None
    }

    /// The dotted paths that it reads, such as `context.draft`. `None` means that it may read anything.
    fn reads(&self) -> Option<&[Str]> {
        None
    }
}

#[derive(Clone)]
pub struct Expr {
    compute: Arc<dyn Compute>,
    pub place: Place,
}

impl Expr {
    pub fn new(compute: impl Compute + 'static, place: Place) -> Self {
        Self { compute: Arc::new(compute), place }
    }

    pub fn literal(value: impl Into<Value>) -> Self {
        Self::new(Literal(value.into()), Place::default())
    }

    pub fn closure(f: impl Fn(&Scope<'_>) -> Result<Option<Value>, Failure> + Send + Sync + 'static) -> Self {
        Self::new(Closure(f), Place::default())
    }

    fn is_opaque(&self) -> bool {
        unknown::is_proving() && !self.compute.takes_unknowns()
    }

    pub fn eval(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        if self.is_opaque() { Ok(Some(unknown::anything())) } else { self.compute.eval(scope) }
    }

    pub fn eval_strictly(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        if self.is_opaque() { Ok(Some(unknown::anything())) } else { self.compute.eval_strictly(scope) }
    }

    /// As [`Expr::holds`], for the goal of a check. In a proof it also holds if its evaluation may fail.
    pub fn is_met(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        unknown::take_risk();
        Ok(self.holds(scope)? || unknown::take_risk())
    }

    /// The value, with null for nothing.
    pub fn value(&self, scope: &Scope<'_>) -> Result<Value, Failure> {
        Ok(unknown::or_null(self.eval(scope)?))
    }

    pub fn holds(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        Ok(self.eval(scope)?.is_some_and(|value| unknown::is_true(&value)))
    }

    /// Tests a rule that must fail closed: it holds unless it is false for values that are all there.
    pub fn may_hold(&self, scope: &Scope<'_>) -> Result<bool, Failure> {
        Ok(self.eval_strictly(scope)?.is_none_or(|value| unknown::is_true(&value)))
    }

    /// Tests whether it is known to read `root`, or a path under it.
    pub fn mentions(&self, root: &str) -> bool {
        self.reads().unwrap_or_default().iter().any(|path| is_under(path, root))
    }

    pub fn duration(&self, scope: &Scope<'_>) -> Result<Millis, Failure> {
        match self.value(scope)? {
            value if unknown::is(&value) => Ok(unknown::ANY_DELAY),
            value => duration::from_value(&value).map_err(|why| self.failure(why)),
        }
    }

    /// An `expression-failed` that says where this expression stands.
    pub fn failure(&self, why: impl fmt::Display) -> Failure {
        self.place.failure(code::EXPRESSION_FAILED, why)
    }
}

impl std::ops::Deref for Expr {
    type Target = dyn Compute;

    fn deref(&self) -> &Self::Target {
        &*self.compute
    }
}

struct Literal(Value);

impl Compute for Literal {
    fn eval(&self, _: &Scope<'_>) -> Result<Option<Value>, Failure> {
        Ok(Some(self.0.clone()))
    }

    fn source(&self) -> Option<&Value> {
        Some(&self.0)
    }

    fn constant(&self) -> Option<&Value> {
        Some(&self.0)
    }

    fn reads(&self) -> Option<&[Str]> {
        Some(&[])
    }
}

struct Closure<F>(F);

impl<F: Fn(&Scope<'_>) -> Result<Option<Value>, Failure> + Send + Sync> Compute for Closure<F> {
    fn eval(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        (self.0)(scope)
    }
}

/// Where something is written. Line and column count from 1, and are 0 for what has no file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub file: Str,
    /// The keys that lead to it, such as `states.review.on.APPROVE`.
    pub path: Str,
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn failure(&self, code: &str, why: impl fmt::Display) -> Failure {
        match (self.line, &*self.path) {
            (0, "") => Failure::new(code, why),
            (0, path) => Failure::new(code, format_args!("{why} (at {path})")),
            (line, path) => Failure::new(code, format_args!("{why} (at {path}, {}:{line}:{})", self.file, self.column)),
        }
    }
}

/// The failure of a guard, an action or a reducer that the host has not registered.
pub fn unregistered(kind: &str, name: &str) -> Failure {
    Failure::new(code::EXPRESSION_FAILED, format_args!("the {kind} `{name}` is not registered"))
}
