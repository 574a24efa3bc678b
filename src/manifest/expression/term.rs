//! An expression taken apart at its common operators, and its evaluation on [`unknown`] values, for a proof.
//!
//! The result of these operators can be known though an operand is not. MiniJinja still evaluates each piece, on values
//! that stand for all the others.

use minijinja::Expression;

use super::formula::{compile, run};
use super::rewrite::SLOT;
use super::token::Token;
use crate::machine::data::unknown::domain::{self, GREATEST_EXACT, Range};
use crate::machine::data::unknown::{self};
use crate::machine::data::value::{Map, Str, Value};

type Compiled = Expression<'static, 'static>;
/// `None` is a missing value.
type Evaluated = Result<Option<Value>, String>;

const COMPARISONS: [&str; 7] = ["==", "!=", "<", "<=", ">", ">=", "in"];

/// Each compiled operator reads its operands from the first slots.
pub enum Term {
    Slot(usize),
    Literal(Value),
    /// The condition, and the two branches.
    If(Box<[Term; 3]>),
    Or(Box<[Term; 2]>),
    And(Box<[Term; 2]>),
    Not(Box<Term>),
    Comparison(Box<[Term; 2]>, &'static str, Compiled),
    /// With whether it subtracts.
    Sum(Box<[Term; 2]>, bool, Compiled),
    /// A test that looks only at the kind of a value, such as `is none`.
    Kind(Box<Term>, Compiled),
    Length(Box<Term>, Compiled),
    Default(Box<[Term; 2]>),
    /// `range(n)`, also as a list.
    Range(Box<Term>, Compiled),
    List(Vec<Term>),
    Map(Vec<(Str, Term)>),
    /// Anything else, with the slots that it reads.
    Opaque(Compiled, Vec<usize>),
}

fn slot_of(token: &Token) -> Option<usize> {
    if let Token::Word(word) = token { word.strip_prefix(SLOT)?.parse().ok() } else { None }
}

fn slots_in(tokens: &[Token]) -> Vec<usize> {
    let of_token = |token: &Token| match token {
        Token::Group(_, inside) => slots_in(inside),
        other => Vec::from_iter(slot_of(other)),
    };
    tokens.iter().flat_map(of_token).collect()
}

/// Lists where these operators stand outside all brackets, but not where they are the name of a key, filter or test.
fn positions(tokens: &[Token], operators: &[&str]) -> Vec<usize> {
    let is_name = |at: usize| {
        let behind = |back: usize, text: &str| at >= back && tokens[at - back].is(text);
        behind(1, ".") || behind(1, "|") || behind(1, "is") || (behind(1, "not") && behind(2, "is"))
    };
    (0..tokens.len()).filter(|&at| operators.iter().any(|operator| tokens[at].is(operator)) && !is_name(at)).collect()
}

fn operator(tokens: &[Token], is_binary: bool) -> Option<Compiled> {
    let slot = |number: usize| Token::Word(format!("{SLOT}{number}"));
    let all: Vec<_> = [slot(0)].into_iter().chain(tokens.iter().cloned()).chain(is_binary.then(|| slot(1))).collect();
    compile(&all).ok()
}

/// Has MiniJinja read one number, text or word. `2.0` is left out, because as a value it would be the integer.
fn literal(tokens: &[Token]) -> Option<Value> {
    let ([Token::Sign("-"), token] | [token]) = tokens else { return None };
    if matches!(token, Token::Group(..)) {
        return None;
    }
    let value = run(&compile(tokens).ok()?, &[]).ok()??;
    let is_spelt_as_float = matches!(token, Token::Number(text) if !text.bytes().all(|byte| byte.is_ascii_digit()));
    (is_spelt_as_float == value.as_number().is_some_and(serde_json::Number::is_f64)).then_some(value)
}

impl Term {
    /// Takes tokens whose paths have been lifted into slots.
    pub fn parse(tokens: &[Token]) -> Option<Self> {
        let slots = slots_in(tokens);
        let parts = if slots.is_empty() { literal(tokens).map(Self::Literal) } else { Self::parts(tokens) };
        parts.or_else(|| Some(Self::Opaque(compile(tokens).ok()?, slots)))
    }

    /// Splits at the operator that binds most loosely.
    fn parts(tokens: &[Token]) -> Option<Self> {
        let pair = |left: &[Token], right: &[Token]| Some(Box::new([Self::parse(left)?, Self::parse(right)?]));
        let around = |at: usize| pair(&tokens[..at], &tokens[at + 1..]);
        if !positions(tokens, &[",", ":", "="]).is_empty() {
            return None;
        }
        if let Some(&at) = positions(tokens, &["if"]).first() {
            let other = *positions(tokens, &["if", "else"]).get(1).filter(|&&other| tokens[other].is("else"))?;
            let [test, then, otherwise] =
                [&tokens[at + 1..other], &tokens[..at], &tokens[other + 1..]].map(Self::parse);
            return Some(Self::If(Box::new([test?, then?, otherwise?])));
        }
        if let Some(&at) = positions(tokens, &["or"]).first() {
            return around(at).map(Self::Or);
        }
        if let Some(&at) = positions(tokens, &["and"]).first() {
            return around(at).map(Self::And);
        }
        if tokens.first()?.is("not") {
            return Some(Self::Not(Box::new(Self::parse(&tokens[1..])?)));
        }
        match positions(tokens, &COMPARISONS)[..] {
            [] => {}
            [at] => {
                let sign = COMPARISONS.into_iter().find(|sign| tokens[at].is(sign))?;
                let from = if at > 0 && tokens[at - 1].is("not") { at - 1 } else { at };
                let operands = pair(&tokens[..from], &tokens[at + 1..])?;
                return Some(Self::Comparison(operands, sign, operator(&tokens[from..=at], true)?));
            }
            _ => return None,
        }
        if let Some(&at) = positions(tokens, &["+", "-"]).last() {
            let is_plain =
                at > 0 && !matches!(tokens[at - 1], Token::Sign(_)) && positions(tokens, &["is", "~"]).is_empty();
            return is_plain
                .then(|| Some(Self::Sum(around(at)?, tokens[at].is("-"), operator(&tokens[at..=at], true)?)))?;
        }
        Self::primary(tokens)
    }

    fn primary(tokens: &[Token]) -> Option<Self> {
        let is_one_of = |token: &Token, names: &[&str]| names.iter().any(|name| token.is(name));
        let items = |inside: &'_ [Token]| -> Vec<Vec<Token>> {
            inside.split(|token| token.is(",")).filter(|item| !item.is_empty()).map(<[_]>::to_vec).collect()
        };
        let subject = || Self::parse(&tokens[..1]).map(Box::new);
        match tokens {
            [Token::Group('(', inside)] => Self::parts(inside),
            [Token::Group('[', inside)] => {
                items(inside).iter().map(|item| Self::parse(item)).collect::<Option<_>>().map(Self::List)
            }
            [Token::Group('{', inside)] => {
                let entry = |entry: &Vec<Token>| match &entry[..] {
                    [Token::Quoted(key), Token::Sign(":"), value @ ..] if !key.contains('\\') => {
                        Some((key[1..key.len() - 1].into(), Self::parse(value)?))
                    }
                    _ => None,
                };
                items(inside).iter().map(entry).collect::<Option<_>>().map(Self::Map)
            }
            [name, Token::Group('(', count), rest @ ..]
                if name.is("range")
                    && positions(count, &[",", "=", "*"]).is_empty()
                    && (rest.is_empty() || matches!(rest, [Token::Sign("|"), filter] if filter.is("list"))) =>
            {
                let whole = [name.clone(), Token::Group('(', vec![Token::Word(format!("{SLOT}0"))])];
                Some(Self::Range(Box::new(Self::parse(count)?), compile(&whole).ok()?))
            }
            [only] => slot_of(only).map(Self::Slot),
            [_, Token::Sign("|"), name] if is_one_of(name, &["length", "count"]) => {
                Some(Self::Length(subject()?, operator(&tokens[1..], false)?))
            }
            [_, Token::Sign("|"), name, Token::Group('(', other)]
                if is_one_of(name, &["default", "d"]) && positions(other, &[",", "="]).is_empty() =>
            {
                Some(Self::Default(Box::new([*subject()?, Self::parse(other)?])))
            }
            [_, is, negation @ .., name]
                if is.is("is")
                    && negation.iter().all(|word| word.is("not"))
                    && is_one_of(name, &["none", "defined", "undefined", "string", "number", "mapping"]) =>
            {
                Some(Self::Kind(subject()?, operator(&tokens[1..], false)?))
            }
            _ => None,
        }
    }

    pub fn eval(&self, slots: &[Option<Value>]) -> Evaluated {
        let is_true = |value: &Option<Value>| value.as_ref().is_some_and(unknown::is_true);
        let both = |pair: &[Term; 2]| Ok::<_, String>([pair[0].eval(slots)?, pair[1].eval(slots)?]);
        let value = match self {
            Self::Slot(position) => slots[*position].clone(),
            Self::Literal(value) => Some(value.clone()),
            Self::If(parts) => parts[if is_true(&parts[0].eval(slots)?) { 1 } else { 2 }].eval(slots)?,
            Self::Or(pair) | Self::And(pair) => match pair[0].eval(slots)? {
                first if is_true(&first) != matches!(self, Self::Or(_)) => pair[1].eval(slots)?,
                // A value with no domain would not remember its truth.
                Some(first) if unknown::is(&first) && unknown::symbol(&first).is_none() => {
                    Some(with_truth(matches!(self, Self::Or(_))))
                }
                first => first,
            },
            Self::Not(inner) => Some((!is_true(&inner.eval(slots)?)).into()),
            Self::Comparison(pair, sign, compiled) => compare(both(pair)?, sign, compiled)?,
            Self::Sum(pair, subtracts, compiled) => add(both(pair)?, *subtracts, compiled)?,
            Self::Kind(inner, compiled) => match inner.eval(slots)? {
                Some(value) if unknown::is(&value) => {
                    Some(unknown::decide(&value, &[], |example| answer(compiled, &[example])).into())
                }
                known => run(compiled, &[known])?,
            },
            Self::Length(inner, compiled) => length(inner.eval(slots)?, compiled)?,
            Self::Default(pair) => match both(pair)? {
                [Some(value), other]
                    if unknown::is(&value) && unknown::decide(&value, &[], |one| Some(one.is_none())) =>
                {
                    other
                }
                [value, other] => value.or(other),
            },
            Self::Range(count, compiled) => match count.eval(slots)? {
                Some(count) if unknown::is(&count) => Some(range(&count)),
                known => run_if_known(compiled, vec![known], true)?,
            },
            Self::List(items) => {
                let items = items.iter().map(|item| item.eval(slots).map(unknown::or_null));
                Some(items.collect::<Result<Vec<_>, _>>()?.into())
            }
            Self::Map(entries) => {
                let mut map = Map::default();
                for (key, term) in entries {
                    map.extend(term.eval(slots)?.map(|value| (key.clone(), value)));
                }
                Some(map.into())
            }
            Self::Opaque(compiled, read) => {
                let mut values = vec![None; slots.len()];
                for &position in read {
                    values[position] = slots[position].clone();
                }
                run_if_known(compiled, values, true)?
            }
        };
        Ok(value.and_then(unknown::resolved))
    }
}

fn range(count: &Value) -> Value {
    unknown::note_risk();
    let is_positive = |range: &Range| match range {
        Range::Exactly(value) => domain::float(value).is_some_and(|number| number >= 1.0),
        Range::Between { low, is_whole, .. } => *is_whole && *low >= 0.0,
        _ => false,
    };
    let item = Value::map([("type", "integer".into()), ("minimum", 0_i64.into())]);
    unknown::among(vec![Range::List { least: unknown::domain_of(count).iter().all(is_positive).into(), item }])
}

fn with_truth(truth: bool) -> Value {
    let cut = domain::anything()
        .into_iter()
        .flat_map(|range| range.cut(&0_i64.into()))
        .flat_map(|range| range.cut(&"".into()));
    let agrees = |range: &Range| range.examples().iter().any(|one| one.as_ref().is_some_and(Value::is_true) == truth);
    unknown::among(cut.filter(agrees).collect())
}

fn answer(compiled: &Compiled, operands: &[Option<Value>]) -> Option<bool> {
    Some(run(compiled, operands).ok()??.is_true())
}

fn has_unknown(value: &Option<Value>) -> bool {
    value.as_ref().is_some_and(unknown::is_within)
}

/// Evaluates for each value of the operands that have only a few. Any other unknown one makes the result unknown.
fn run_if_known(compiled: &Compiled, operands: Vec<Option<Value>>, may_fail: bool) -> Evaluated {
    let mut known = Vec::new();
    for operand in operands {
        if has_unknown(known.push_mut(operand.and_then(unknown::chosen))) {
            if may_fail {
                unknown::note_risk();
            }
            return Ok(Some(unknown::anything()));
        }
    }
    run(compiled, &known)
}

fn compare(operands: [Option<Value>; 2], sign: &str, compiled: &Compiled) -> Evaluated {
    let is_equality = matches!(sign, "==" | "!=");
    let is_scalar = |value: &Value| match value {
        Value::Number(number) => number.as_f64().is_some_and(|number| number.abs() < GREATEST_EXACT),
        // Texts are also ordered, and a domain knows nothing of that.
        Value::Text(_) => (is_equality || sign == "in") && !unknown::is(value),
        Value::List(_) | Value::Map(_) => false,
        Value::Null | Value::Bool(_) => true,
    };
    let constants = |side: usize| match (&operands[side], sign) {
        (Some(Value::List(items)), "in") if side == 1 => items.iter().all(is_scalar).then(|| items.to_vec()),
        (_, "in") => None,
        (other, _) => other.iter().all(is_scalar).then(|| Vec::from_iter(other.clone())),
    };
    for side in 0..2 {
        let (Some(value), Some(constants)) = (&operands[side], constants(1 - side)) else { continue };
        if !unknown::is(value) {
            // Against a scalar, what a list or an object holds makes no difference.
            if unknown::is_within(value) { return run(compiled, &operands) } else { continue }
        }
        let test = |example| {
            let mut operands = operands.clone();
            operands[side] = example;
            answer(compiled, &operands)
        };
        return Ok(Some(unknown::decide(value, &constants, test).into()));
    }
    if is_equality && operands[0] == operands[1] && operands[0].as_ref().and_then(unknown::symbol).is_some() {
        return Ok(Some((sign == "==").into()));
    }
    // Any two values can be compared, but not every value can be searched.
    run_if_known(compiled, operands.into(), sign == "in")
}

fn add(operands: [Option<Value>; 2], subtracts: bool, compiled: &Compiled) -> Evaluated {
    let amount = |value: &Value| value.as_number()?.as_i64()?.checked_mul(if subtracts { -1 } else { 1 });
    match &operands {
        [Some(Value::List(_)), Some(Value::List(_))] => run(compiled, &operands),
        [Some(left), Some(right)]
            if unknown::is(left)
                && let Some(amount) = amount(right) =>
        {
            Ok(Some(unknown::sum(left, &amount.into())))
        }
        _ => run_if_known(compiled, operands.into(), true),
    }
}

fn length(value: Option<Value>, compiled: &Compiled) -> Evaluated {
    let of_range = |range: &Range| match range {
        Range::List { least, .. } => vec![domain::whole_numbers_from(*least)],
        _ => vec![domain::whole_numbers_from(0)],
    };
    match &value {
        Some(whole) if unknown::is(whole) => {
            if unknown::domain_of(whole).iter().flat_map(Range::examples).any(|one| run(compiled, &[one]).is_err()) {
                unknown::note_risk();
            }
            Ok(Some(unknown::part(whole, "| length", of_range)))
        }
        Some(map @ Value::Map(_)) if unknown::is_within(map) => Ok(Some(unknown::among(of_range(&Range::Missing)))),
        _ => run(compiled, &[value]),
    }
}
