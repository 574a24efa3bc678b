//! `{{ }}` in strings, at any depth of a value.

mod bridge;
mod direct;
mod formula;
mod library;
mod path;
mod rewrite;
mod term;
mod token;

use bridge::Room;
use formula::Formula;
pub use path::Envelope;

use crate::machine::data::failure::{self, Failure};
use crate::machine::data::unknown::{self, domain::Range};
use crate::machine::data::value::{MAX_BYTES, Map, Str, Value};
use crate::machine::definition::expression::{Compute, Expr, Place, Scope};

pub enum Template {
    Constant(Value),
    Whole(Box<Formula>, Place),
    Text(Vec<Template>, Place),
    List(Vec<Template>),
    Map(Vec<(Str, Template)>),
}

impl Template {
    pub fn parse(text: &str, envelope: Envelope, place: &Place) -> Result<Self, String> {
        let mut pieces = Vec::new();
        let mut rest = text;
        while let Some((before, inside)) = rest.split_once("{{") {
            let (formula, after) = Formula::parse(inside, envelope)?;
            pieces.extend((!before.is_empty()).then(|| Self::Constant(before.into())));
            pieces.push(Self::Whole(Box::new(formula), place.clone()));
            rest = after;
        }
        pieces.extend((!rest.is_empty() || pieces.is_empty()).then(|| Self::Constant(rest.into())));
        Ok(if pieces.len() == 1 { pieces.remove(0) } else { Self::Text(pieces, place.clone()) })
    }

    fn eval(&self, scope: &Scope<'_>, room: &mut Room) -> Result<Option<Value>, Failure> {
        let failed = |place: &Place, why| place.failure(failure::code::EXPRESSION_FAILED, why);
        Ok(Some(match self {
            Self::Constant(value) => value.clone(),
            Self::Whole(formula, place) => return formula.eval(scope, room).map_err(|why| failed(place, why)),
            Self::Text(pieces, place) => {
                let mut text = String::new();
                for piece in pieces {
                    let value = piece.eval(scope, &mut Room::default())?.unwrap_or_default();
                    if unknown::is_within(&value) {
                        return Ok(Some(unknown::among(vec![Range::Text { except: Vec::new() }])));
                    }
                    text += &bridge::text(&value).map_err(|why| failed(place, why))?;
                    if text.len() > MAX_BYTES {
                        return Err(failed(place, bridge::too_large()));
                    }
                }
                room.take(1, text.len()).map_err(|why| failed(place, why))?;
                text.into()
            }
            Self::List(items) => {
                let items = items.iter().map(|item| item.eval(scope, room).map(unknown::or_null));
                items.collect::<Result<Vec<_>, _>>()?.into()
            }
            Self::Map(entries) => {
                let mut map = Map::with_capacity(entries.len());
                for (key, template) in entries {
                    map.extend(template.eval(scope, room)?.map(|value| (key.clone(), value)));
                }
                map.into()
            }
        }))
    }

    fn misses_a_value(&self, scope: &Scope<'_>) -> bool {
        match self {
            Self::Constant(_) => false,
            Self::Whole(formula, _) => matches!(formula.eval_strictly(scope, &mut Room::default()), Ok(None)),
            Self::Text(parts, _) | Self::List(parts) => parts.iter().any(|part| part.misses_a_value(scope)),
            Self::Map(entries) => entries.iter().any(|(_, part)| part.misses_a_value(scope)),
        }
    }

    fn collect_reads(&self, reads: &mut Vec<Str>) {
        match self {
            Self::Constant(_) => {}
            Self::Whole(formula, _) => reads.extend(formula.reads()),
            Self::Text(parts, _) | Self::List(parts) => {
                for part in parts {
                    part.collect_reads(reads);
                }
            }
            Self::Map(entries) => {
                for (_, part) in entries {
                    part.collect_reads(reads);
                }
            }
        }
    }

    pub fn into_expr(self, source: Value, place: Place) -> Expr {
        let mut reads = Vec::new();
        self.collect_reads(&mut reads);
        reads.sort();
        reads.dedup();
        Expr::new(Written { template: self, source, reads, place: place.clone() }, place)
    }
}

struct Written {
    template: Template,
    source: Value,
    reads: Vec<Str>,
    place: Place,
}

impl Compute for Written {
    fn eval(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        let mut room = Room::default();
        let value = self.template.eval(scope, &mut room)?;
        if let Some(fuel) = scope.fuel {
            fuel.spend(room.fuel()).map_err(|why| self.place.failure(failure::code::EXPRESSION_FAILED, why))?;
        }
        Ok(value)
    }

    fn eval_strictly(&self, scope: &Scope<'_>) -> Result<Option<Value>, Failure> {
        let Template::Whole(formula, place) = &self.template else {
            return if self.template.misses_a_value(scope) { Ok(None) } else { self.eval(scope) };
        };
        let value = formula.eval_strictly(scope, &mut Room::default());
        value.map_err(|why| place.failure(failure::code::EXPRESSION_FAILED, why))
    }

    fn takes_unknowns(&self) -> bool {
        true
    }

    fn source(&self) -> Option<&Value> {
        Some(&self.source)
    }

    fn constant(&self) -> Option<&Value> {
        if let Template::Constant(value) = &self.template { Some(value) } else { None }
    }

    fn reads(&self) -> Option<&[Str]> {
        Some(&self.reads)
    }
}

pub fn constant(value: Value, place: Place) -> Expr {
    Template::Constant(value.clone()).into_expr(value, place)
}

/// One `{{ }}`, or an expression without its braces.
pub fn condition(text: &str) -> Result<Expr, String> {
    let text = text.trim();
    let braced = if text.starts_with("{{") { text.to_owned() } else { format!("{{{{ {text} }}}}") };
    match Template::parse(&braced, Envelope::default(), &Place::default())? {
        whole @ Template::Whole(..) => Ok(whole.into_expr(braced.into(), Place::default())),
        _ => Err(NOT_A_CONDITION.to_owned()),
    }
}

pub const NOT_A_CONDITION: &str =
    "a condition with text around its `{{ }}` is always true; put all of it inside one `{{ }}`";

#[cfg(test)]
mod tests;
