//! Reading and writing JSON whose shape differs from server to server. Nothing here panics on any shape.

use serde_json::{Map, Value as Json};

/// The text, or nothing if the value is not text.
pub fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items, or none if the value is not a list.
pub fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn count(value: &Json) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// The fields of an object, but for those named and those that are null.
pub fn fields_except(object: &Json, known: &[&str]) -> Map<String, Json> {
    let mut fields = Map::new();
    for (key, value) in object.as_object().into_iter().flatten() {
        if !value.is_null() && !known.contains(&key.as_str()) {
            fields.insert(key.clone(), value.clone());
        }
    }
    fields
}

/// The object without its null fields, which stand for settings that were not given.
pub fn without_nulls(mut object: Json) -> Json {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The object with these fields added.
pub fn with_fields(mut object: Json, more: &Map<String, Json>) -> Json {
    if let Some(fields) = object.as_object_mut() {
        fields.extend(more.clone());
    }
    object
}

/// `None` for an empty list, which several servers refuse.
pub fn unless_empty<T>(list: Vec<T>) -> Option<Vec<T>> {
    if list.is_empty() { None } else { Some(list) }
}

/// Adds a streamed piece to the text under `key`.
pub fn append(fields: &mut Map<String, Json>, key: &str, piece: &str) {
    match fields.get_mut(key) {
        Some(Json::String(text)) => text.push_str(piece),
        _ => {
            fields.insert(key.to_owned(), piece.into());
        }
    }
}

/// Finds the error in a response or an event whose status said that all was well.
pub fn error_in(body: &Json) -> Option<Json> {
    body.get("error").filter(|error| !error.is_null()).cloned()
}
