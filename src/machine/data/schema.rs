//! JSON Schemas, compiled once.

use std::sync::{Arc, OnceLock};

use jsonschema::{PatternOptions, Validator};

use super::instance::InPlace;
use super::unknown;
use super::value::{Map, Str, Value};

/// For one pattern on one text. A text that needs more does not fit the schema.
const MOST_BACKTRACKS: usize = 100_000;
/// Each backtrack may read the text again, so a long text is allowed fewer.
const MOST_BYTES_READ: usize = 1 << 30;

#[derive(Clone)]
pub struct Schema {
    json: Value,
    validator: Arc<Validator<InPlace>>,
    backtracks: bool,
    further: Option<Check>,
    /// The schema without its `required`, if that judges each field alone.
    of_fields: Arc<OnceLock<Option<Schema>>>,
}

type Check = Arc<dyn Fn(&Value) -> Result<(), String> + Send + Sync>;

impl Schema {
    /// No `$ref` is fetched. Patterns run in linear time, unless one looks around or refers back.
    pub fn new(json: Value) -> Result<Self, String> {
        let options = jsonschema::options_for::<InPlace>().offline().with_pattern_options(PatternOptions::regex());
        let (validator, backtracks) = match options.build(&json.to_json()) {
            Ok(validator) => (validator, false),
            Err(_) => (backtracking_validator(&json, MOST_BACKTRACKS)?, true),
        };
        Ok(Self { json, validator: Arc::new(validator), backtracks, further: None, of_fields: Arc::default() })
    }

    /// Also demands what no schema can say, such as that a Rust type decodes the value.
    pub fn and(self, further: impl Fn(&Value) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { further: Some(Arc::new(further)), ..self }
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// The error says what is wrong and where in the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        const LONGEST: usize = 400;
        if let Some(fits) = unknown::fits(value) {
            return if fits { Ok(()) } else { Err("it is unknown".to_owned()) };
        }
        self.validator_for(value)?.validate(value).map_err(|error| {
            let full = error.to_string();
            let why = if full.len() > LONGEST { error.masked().to_string() } else { full };
            match error.instance_path().as_str() {
                "" => why,
                path => format!("at {path}: {why}"),
            }
        })?;
        self.further.as_ref().map_or(Ok(()), |further| further(value))
    }

    /// As [`Schema::check`], for an object that did fit, and in which only these fields have been set since.
    pub fn check_changed<'f>(&self, value: &Value, fields: impl Iterator<Item = &'f Str>) -> Result<(), String> {
        let compile = || judges_fields_alone(&self.json).then(|| Self::new(self.json.without("required")).ok())?;
        if self.further.is_none()
            && !unknown::is_proving()
            && let Some(schema) = self.of_fields.get_or_init(compile)
        {
            let changed = Value::map(fields.filter_map(|field| Some((field.clone(), value.get(field)?.clone()))));
            if schema.check(&changed).is_ok() {
                return Ok(());
            }
        }
        self.check(value)
    }

    fn validator_for(&self, value: &Value) -> Result<Arc<Validator<InPlace>>, String> {
        if self.backtracks {
            let limit = MOST_BYTES_READ / longest_text(value).max(1);
            if limit < MOST_BACKTRACKS {
                return backtracking_validator(&self.json, limit).map(Arc::new);
            }
        }
        Ok(self.validator.clone())
    }
}

/// Tests that no keyword of an object's schema relates two fields, and that no part refers back to the whole.
fn judges_fields_alone(schema: &Value) -> bool {
    const KEYWORDS: [&str; 9] = [
        "type",
        "properties",
        "required",
        "additionalProperties",
        "$defs",
        "definitions",
        "$schema",
        "title",
        "description",
    ];
    fn refers_only_to_parts(schema: &Value) -> bool {
        let is_part = |target: &str| target.starts_with("#/$defs/") || target.starts_with("#/definitions/");
        match schema {
            Value::List(items) => items.iter().all(refers_only_to_parts),
            Value::Map(map) => map.iter().all(|(key, value)| match (key.as_str(), value.as_str()) {
                ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) => is_part(target),
                _ => refers_only_to_parts(value),
            }),
            _ => true,
        }
    }
    schema.as_map().is_some_and(|map| map.keys().all(|key| KEYWORDS.contains(&key.as_str())))
        && refers_only_to_parts(schema)
}

fn backtracking_validator(schema: &Value, limit: usize) -> Result<Validator<InPlace>, String> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(limit);
    jsonschema::options_for::<InPlace>()
        .offline()
        .with_pattern_options(patterns)
        .build(&schema.to_json())
        .map_err(|error| error.to_string())
}

fn longest_text(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::List(items) => items.iter().map(longest_text).max().unwrap_or(0),
        Value::Map(map) => map.iter().map(|(key, value)| longest_text(value).max(key.len())).max().unwrap_or(0),
        _ => 0,
    }
}

/// Checks a value against a schema that may be absent.
pub fn check(schema: Option<&Schema>, value: &Value) -> Result<(), String> {
    schema.map_or(Ok(()), |schema| schema.check(value))
}

/// Checks an input, for which null is as good as an empty object.
pub fn check_input(schema: Option<&Schema>, input: &Value) -> Result<(), String> {
    check(schema, input).or_else(|why| match input {
        Value::Null => check(schema, &Map::default().into()),
        _ => Err(why),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn checking_the_changed_fields_gives_the_verdict_on_the_whole() {
        let properties = json!({"a": {"type": "integer"}, "b": {"$ref": "#/$defs/b"}});
        let parts = json!({"b": {"required": ["x"]}});
        let schemas = [
            json!({"type": "object", "properties": properties, "$defs": parts, "required": ["a"]}),
            json!({"properties": properties, "$defs": parts, "additionalProperties": false}),
            json!({"properties": {"b": {"$ref": "#"}}, "required": ["a"]}),
            json!({"maxProperties": 1}),
            json!({"if": {"required": ["a"]}, "then": {"properties": {"b": false}}}),
        ];
        let before = Value::from(json!({"a": 1}));
        for schema in schemas {
            let (schema, mut refused) = (Schema::new(schema.into()).unwrap(), 0);
            assert_eq!(schema.check(&before), Ok(()));
            for field in ["a", "b", "c"].map(Str::from) {
                for new in [json!(2), json!("text"), json!({}), json!({"x": 1}), json!({"a": 1})] {
                    let after = before.clone().with(&field, new);
                    assert_eq!(schema.check_changed(&after, [&field].into_iter()), schema.check(&after), "{after}");
                    refused += usize::from(schema.check(&after).is_err());
                }
            }
            assert!(refused > 0);
        }
    }
}
