//! One compiled `{{ }}`.

use std::sync::{Arc, OnceLock};

use minijinja::value::{Object, Value as Jinja};
use minijinja::{ErrorKind, Expression};

use super::bridge::{self, Misses, Room};
use super::direct;
use super::library::{self, FUEL, METERED};
use super::path::{Envelope, Path};
use super::rewrite::{self, SLOT};
use super::term::Term;
use super::token::{self, Token};
use crate::machine::data::unknown;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::expression::Scope;

/// A longer expression is left to MiniJinja, since taking it apart would take longer than it could save.
const LONGEST_DIRECT: usize = 200;

pub struct Formula {
    paths: Vec<Path>,
    /// The positions of the paths for which the expression says what a missing value means.
    guarded: Vec<usize>,
    /// The two sides of each `<`, `>` and their kin.
    ordered_pairs: Vec<[Vec<Token>; 2]>,
    plan: Plan,
    /// With its paths lifted, to be taken apart when that is first needed.
    text: Str,
    term: OnceLock<Option<Box<Term>>>,
}

enum Plan {
    /// The whole expression is one path.
    Lookup,
    /// `path + [items]`, which copies the list's pointers and never wraps them for MiniJinja.
    Append(Expression<'static, 'static>),
    Evaluate(Expression<'static, 'static>),
}

impl Formula {
    /// Takes the text after `{{`, and also gives the text after the matching `}}`.
    pub fn parse(text: &str, envelope: Envelope) -> Result<(Self, &str), String> {
        let (tokens, rest) = token::split(text)?;
        let mut paths = Vec::new();
        let tokens = rewrite::lift_paths(&tokens, envelope, &mut paths)?;
        let compile = |tokens: &[Token]| {
            compile(tokens).map_err(|error| {
                let written = text[..text.len() - rest.len() - 2].trim();
                format!("`{written:.200}` is not an expression: {}", describe(&error))
            })
        };
        let plan = match tokens.as_slice() {
            [Token::Word(slot)] if slot.starts_with(SLOT) => Plan::Lookup,
            [Token::Word(slot), Token::Sign("+"), Token::Group('[', _)] if slot.starts_with(SLOT) => {
                Plan::Append(compile(&tokens[2..])?)
            }
            _ => Plan::Evaluate(compile(&tokens)?),
        };
        let mut guarded = Vec::new();
        rewrite::find_guarded_slots(&tokens, &mut guarded);
        let mut ordered_pairs = Vec::new();
        rewrite::find_ordered_pairs(&tokens, &mut ordered_pairs);
        let text = token::spell(&tokens).into();
        Ok((Self { paths, guarded, ordered_pairs, plan, text, term: OnceLock::new() }, rest))
    }

    pub fn reads(&self) -> impl Iterator<Item = Str> {
        self.paths.iter().map(Path::dotted)
    }

    pub fn eval(&self, scope: &Scope<'_>, room: &mut Room) -> Result<Option<Value>, String> {
        if let Some(slots) = self.unknown_slots(scope) {
            return self.eval_unknown(&slots);
        }
        match &self.plan {
            Plan::Lookup => match self.paths[0].find(scope) {
                None if scope.env.is_some() => match self.paths[0].dotted().strip_prefix("env.") {
                    Some(name) => Err(format!("the environment variable {name} is not set")),
                    None => Ok(None),
                },
                found => Ok(found),
            },
            Plan::Evaluate(expression) => match self.eval_directly(scope) {
                Some(value) => self.pay_for(value, scope, room),
                None => self.evaluate(expression, scope, room, None),
            },
            Plan::Append(items) => match (self.paths[0].find(scope), self.evaluate(items, scope, room, None)?) {
                (Some(Value::List(list)), Some(Value::List(more))) => {
                    room.take(list.len(), 0)?;
                    Ok(Some([&list[..], &more[..]].concat().into()))
                }
                _ => Err(format!("a list cannot be added to `{}`, which is not a list", self.paths[0].dotted())),
            },
        }
    }

    /// Evaluates as [`Formula::eval`] does, but gives `None` if that read a value that is missing or null, or if
    /// it ranks values of two types.
    pub fn eval_strictly(&self, scope: &Scope<'_>, room: &mut Room) -> Result<Option<Value>, String> {
        if let Some(slots) = self.unknown_slots(scope) {
            let is_null = |value: &Value| unknown::decide(value, &[], |one| Some(one.is_none_or(|one| one.is_null())));
            let may_miss = |value: &Value| match self.plan {
                Plan::Lookup => unknown::is(value) && is_null(value),
                _ => unknown::either_way(),
            };
            return Ok(self.eval_unknown(&slots)?.filter(|value| !value.is_null() && !may_miss(value)));
        }
        let Plan::Evaluate(expression) = &self.plan else {
            return Ok(self.eval(scope, room)?.filter(|value| !value.is_null()));
        };
        let misses = Misses::default();
        let result = self.evaluate(expression, scope, room, Some(&misses));
        if misses.any() || self.ranks_two_types(scope) { Ok(None) } else { result }
    }

    /// Gives the values of the paths, if this is a proof and they are not just what a run would find.
    fn unknown_slots(&self, scope: &Scope<'_>) -> Option<Vec<Option<Value>>> {
        if !unknown::is_proving() {
            return None;
        }
        let slots: Vec<_> = self.paths.iter().map(|path| path.find_unknown(scope)).collect();
        let is_known =
            |(slot, path): (&Option<Value>, &Path)| !slot.iter().any(unknown::is_within) && *slot == path.find(scope);
        (!slots.iter().zip(&self.paths).all(is_known)).then_some(slots)
    }

    fn term(&self) -> Option<&Term> {
        let parse = || Term::parse(&token::split(&format!("{} }}}}", self.text)).ok()?.0).map(Box::new);
        self.term.get_or_init(parse).as_deref()
    }

    fn eval_unknown(&self, slots: &[Option<Value>]) -> Result<Option<Value>, String> {
        self.term().map_or_else(|| Ok(Some(unknown::anything())), |term| term.eval(slots))
    }

    /// `None` if this takes MiniJinja.
    fn eval_directly(&self, scope: &Scope<'_>) -> Option<Option<Value>> {
        if self.text.len() > LONGEST_DIRECT {
            return None;
        }
        direct::eval(self.term()?, &|slot| self.paths[slot].find(scope))
    }

    /// Charges about what MiniJinja would have for a value that was worked out without it.
    fn pay_for(&self, value: Option<Value>, scope: &Scope<'_>, room: &mut Room) -> Result<Option<Value>, String> {
        const BYTES_FOR_ONE_OPERATION: usize = 2;
        if let Some(fuel) = scope.fuel {
            fuel.spend((self.text.len() / BYTES_FOR_ONE_OPERATION) as u64)?;
        }
        room.take(1, value.as_ref().and_then(Value::as_str).map_or(0, str::len))?;
        Ok(value)
    }

    /// Such values are ranked by their types alone, so that every number is below the text "100".
    fn ranks_two_types(&self, scope: &Scope<'_>) -> bool {
        let kind = |side: &Vec<Token>| {
            let value = self.evaluate(&compile(side).ok()?, scope, &mut Room::default(), None).ok()??;
            (!value.is_null()).then(|| value.kind())
        };
        self.ordered_pairs.iter().any(|[left, right]| kind(left).zip(kind(right)).is_some_and(|(a, b)| a != b))
    }

    fn evaluate(
        &self,
        expression: &Expression<'_, '_>,
        scope: &Scope<'_>,
        room: &mut Room,
        misses: Option<&Misses>,
    ) -> Result<Option<Value>, String> {
        let mut slots =
            Slots { values: Vec::with_capacity(self.paths.len()), missing: Vec::new(), misses: misses.cloned() };
        for (position, path) in self.paths.iter().enumerate() {
            let found = path.find(scope);
            // `input.x is defined and input.x > 1` guards both of its readings.
            let is_guarded = || self.guarded.iter().any(|&guarded| self.paths.get(guarded) == Some(path));
            if misses.is_some() && found.as_ref().is_none_or(Value::is_null) && !is_guarded() {
                slots.missing.push(position);
            }
            slots.values.push(found.map_or(Jinja::UNDEFINED, |value| bridge::wrap(&value, misses)));
        }
        let result = expression.eval(Jinja::from_object(slots)).map_err(|error| self.explain(&error, scope))?;
        let used = library::take_fuel_used();
        if let Some(fuel) = scope.fuel {
            fuel.spend(used)?;
        }
        bridge::unwrap(&result, room)
    }

    fn explain(&self, error: &minijinja::Error, scope: &Scope<'_>) -> String {
        if error.kind() == ErrorKind::OutOfFuel {
            return format!("the expression does more than the limit of {FUEL} units of work");
        }
        let why = describe(error);
        match self.paths.iter().find(|path| path.find(scope).is_none()) {
            Some(path) if why.contains("undefined") => format!("{why}; `{}` finds nothing", path.dotted()),
            _ => why,
        }
    }
}

/// Evaluates a piece of an expression on the values of its slots.
pub fn run(expression: &Expression<'_, '_>, slots: &[Option<Value>]) -> Result<Option<Value>, String> {
    let values = slots.iter().map(|slot| slot.as_ref().map_or(Jinja::UNDEFINED, |value| bridge::wrap(value, None)));
    let slots = Slots { values: values.collect(), missing: Vec::new(), misses: None };
    let result = expression.eval(Jinja::from_object(slots)).map_err(|error| describe(&error))?;
    bridge::unwrap(&result, &mut Room::default())
}

pub fn compile(tokens: &[Token]) -> Result<Expression<'static, 'static>, minijinja::Error> {
    let source = token::spell(&rewrite::adapt_operators(&rewrite::weigh_collections(tokens, true)));
    let metered = format!("({source})|{METERED}");
    // The expression alone first, since brackets would make some mistakes legal.
    library::environment().compile_expression_owned(source)?;
    library::environment().compile_expression_owned(metered)
}

fn describe(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), |detail| format!("{detail:.300}"))
}

#[derive(Debug)]
struct Slots {
    values: Vec<Jinja>,
    /// Reading one of these positions is a miss.
    missing: Vec<usize>,
    misses: Option<Misses>,
}

impl Object for Slots {
    fn get_value(self: &Arc<Self>, name: &Jinja) -> Option<Jinja> {
        self.get_value_by_str(name.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Jinja> {
        let position = name.strip_prefix(SLOT)?.parse::<usize>().ok()?;
        if let Some(misses) = &self.misses
            && self.missing.contains(&position)
        {
            misses.note();
        }
        self.values.get(position).cloned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn random_expression(random: &mut fastrand::Rng, depth: u32) -> String {
        const LITERALS: [&str; 16] = [
            "0",
            "1",
            "2",
            "-1",
            "0.5",
            "2.0",
            "-0.0",
            "1e3",
            "9007199254740993",
            "9223372036854775807",
            "''",
            "'a'",
            "true",
            "false",
            "null",
            "[]",
        ];
        const OPERATORS: [&str; 14] =
            ["==", "!=", "<", "<=", ">", ">=", "+", "-", "and", "or", "*", "~", "in", "not in"];
        let form = if depth == 0 { random.u8(..3) } else { random.u8(..14) };
        let mut part = || random_expression(random, depth - 1);
        match form {
            0 => LITERALS[random.usize(..LITERALS.len())].to_owned(),
            1 | 2 => format!("context.{}", ["a", "b", "c", "gone"][random.usize(..4)]),
            3 => format!("not {}", part()),
            4 => format!("({})", part()),
            5 => format!("{} if {} else {}", part(), part(), part()),
            6 => format!("{} | length", part()),
            7 => format!("{} | default({})", part(), part()),
            _ => {
                let (left, right) = (part(), part());
                format!("{left} {} {right}", OPERATORS[random.usize(..OPERATORS.len())])
            }
        }
    }

    #[test]
    fn what_is_evaluated_directly_is_what_minijinja_gives() {
        let values = json!([
            null, true, false, 0, 1, 2, -1, 3, 0.5, 2.0, 0.0, -0.0, 1e300, 9007199254740992.0, 9007199254740993_u64,
            i64::MAX, i64::MIN, u64::MAX, "", "a", "1", "Zoë", [], [1], [null, 2], {}, {"length": 5},
        ]);
        let (values, id) = (Value::from(values), Str::default());
        let values = values.as_list().unwrap();
        let (mut random, mut compared) = (fastrand::Rng::with_seed(1), 0);
        for round in 0..1500 {
            let text = random_expression(&mut random, 1 + round % 3);
            let closed = format!("{text} }}}}");
            let Ok((formula, _)) = Formula::parse(&closed, Envelope::default()) else { continue };
            let Plan::Evaluate(expression) = &formula.plan else { continue };
            for _ in 0..20 {
                let context =
                    Value::map(["a", "b", "c"].map(|key| (key, values[random.usize(..values.len())].clone())));
                let scope = Scope::new(&context, &Value::Null, &id, 0);
                let Some(ours) = formula.eval_directly(&scope) else { continue };
                let theirs = formula.evaluate(expression, &scope, &mut Room::default(), None);
                assert_eq!(Ok(ours), theirs, "{text} with {context}");
                compared += 1;
            }
        }
        assert!(compared > 4000, "only {compared} were evaluated directly");
    }
}
