//! JSON values whose clones share memory, so that a step pays only for what it changes.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::{Arc, LazyLock};

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::map::MapVisitor;
pub use super::map::Str;

/// Keys in the order in which they were written.
pub type Map<V = Value> = super::map::Map<V>;

/// The deepest nesting that is accepted or stored.
pub const MAX_DEPTH: usize = 64;

/// The largest event, input or tool output, in bytes.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(serde_json::Number),
    Text(Str),
    List(Arc<Vec<Value>>),
    Map(Arc<Map>),
}

static NULL: Value = Value::Null;

impl Value {
    pub fn map<K: Into<Str>>(entries: impl IntoIterator<Item = (K, Value)>) -> Self {
        Self::Map(Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }

    /// As [`Value::map`], and cheaper, for keys that are written out and so are known to differ.
    pub fn object<const N: usize>(entries: [(&'static str, Value); N]) -> Self {
        let mut all = Vec::with_capacity(N);
        for (key, value) in entries {
            all.push((Str::new_static(key), value));
        }
        Map::from_distinct(all).into()
    }

    /// Makes text without copying it.
    pub fn word(text: &'static str) -> Self {
        Self::Text(Str::new_static(text))
    }

    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(Arc::new(items.into_iter().collect()))
    }

    pub fn encode(typed: &(impl Serialize + ?Sized)) -> Result<Self, serde_json::Error> {
        serde_json::to_value(typed).map(Self::from)
    }

    /// Fields that `T` does not name cost nothing, however large they are.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        T::deserialize(self)
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Number(number) => number.clone().into(),
            Self::Text(text) => (**text).into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(map) => map.iter().map(|(key, value)| (&**key, value.to_json())).collect(),
        }
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    /// The value under `key`, or null.
    pub fn field(&self, key: &str) -> &Value {
        self.get(key).unwrap_or(&NULL)
    }

    /// This map with one more entry. Anything but a map counts as an empty one.
    #[must_use]
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        let mut map = self.into_map();
        Arc::make_mut(&mut map).insert(key.into(), value.into());
        Self::Map(map)
    }

    #[must_use]
    pub fn without(&self, key: &str) -> Self {
        let mut map = self.clone().into_map();
        if map.contains_key(key) {
            Arc::make_mut(&mut map).shift_remove(key);
        }
        Self::Map(map)
    }

    fn into_map(self) -> Arc<Map> {
        if let Self::Map(map) = self { map } else { Arc::default() }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn as_text(&self) -> Option<&Str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.as_text().map(|text| &**text)
    }

    pub fn as_number(&self) -> Option<&serde_json::Number> {
        if let Self::Number(number) = self { Some(number) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => *flag,
            Self::Number(number) => number.as_f64() != Some(0.0),
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.is_empty(),
        }
    }

    /// Text as it is, and anything else as JSON.
    pub fn to_text(&self) -> Str {
        self.as_text().cloned().unwrap_or_else(|| self.to_string().into())
    }

    /// Equality that minds the order of keys, and answers at once for parts that share memory.
    pub fn is_identical(&self, other: &Value) -> bool {
        match (self, other) {
            (Self::List(a), Self::List(b)) => {
                Arc::ptr_eq(a, b) || (a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_identical(b)))
            }
            (Self::Map(a), Self::Map(b)) => {
                let alike = || a.iter().zip(b.iter()).all(|(a, b)| a.0 == b.0 && a.1.is_identical(b.1));
                Arc::ptr_eq(a, b) || (a.len() == b.len() && alike())
            }
            (Self::Text(a), Self::Text(b)) => std::ptr::eq(a.as_str(), b.as_str()) || a == b,
            _ => self == other,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::List(_) => "a list",
            Self::Map(_) => "an object",
        }
    }

    pub fn is_deeper_than(&self, depth: usize) -> bool {
        match self {
            Self::List(items) => depth == 0 || items.iter().any(|item| item.is_deeper_than(depth - 1)),
            Self::Map(map) => depth == 0 || map.values().any(|value| value.is_deeper_than(depth - 1)),
            _ => false,
        }
    }

    /// Why this value may not be an event, an input or an output, if it may not.
    pub fn excess(&self) -> Option<String> {
        if self.spend(MAX_BYTES, MAX_DEPTH + 1).is_none() {
            Some(format!("is larger than the limit of {} MiB", MAX_BYTES >> 20))
        } else if self.is_deeper_than(MAX_DEPTH) {
            Some(format!("nests deeper than the limit of {MAX_DEPTH} levels"))
        } else {
            None
        }
    }

    pub fn is_lighter_than(&self, bytes: usize) -> bool {
        self.spend(bytes, MAX_DEPTH).is_some()
    }

    /// Estimates its size as JSON, up to [`MAX_BYTES`].
    pub fn weight(&self) -> usize {
        MAX_BYTES - self.spend(MAX_BYTES, MAX_DEPTH).unwrap_or(0)
    }

    /// Stops when the bytes run out, because shared parts can stand for far more than memory holds.
    fn spend(&self, bytes: usize, depth: usize) -> Option<usize> {
        let bytes = bytes.checked_sub(2)?;
        match self {
            Self::Text(text) => bytes.checked_sub(text.len()),
            Self::List(items) if depth > 0 => items.iter().try_fold(bytes, |left, item| item.spend(left, depth - 1)),
            Self::Map(map) if depth > 0 => {
                map.iter().try_fold(bytes, |left, (key, value)| value.spend(left.checked_sub(key.len())?, depth - 1))
            }
            _ => Some(bytes),
        }
    }
}

impl Hash for Value {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(hasher),
            Self::Number(number) => number.hash(hasher),
            Self::Text(text) => text.hash(hasher),
            Self::List(items) => items.hash(hasher),
            Self::Map(map) => map.iter().collect::<BTreeMap<_, _>>().hash(hasher),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        match json {
            serde_json::Value::Null => Self::Null,
            serde_json::Value::Bool(flag) => Self::Bool(flag),
            serde_json::Value::Number(number) => Self::Number(number),
            serde_json::Value::String(text) => Self::Text(text.into()),
            serde_json::Value::Array(items) => Self::list(items.into_iter().map(Self::from)),
            serde_json::Value::Object(map) => Self::map(map.into_iter().map(|(key, value)| (key, value.into()))),
        }
    }
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(source: $source) -> Self {
                Self::$variant(source.into())
            }
        }
    )*};
}

value_from!(Bool: bool);
value_from!(Number: i64, u64, u32, usize);
value_from!(Text: &str, String, Str);
value_from!(List: Vec<Value>);
value_from!(Map: Map);

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Number(number) => number.serialize(serializer),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => items.serialize(serializer),
            Self::Map(map) => map.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

/// From this many items on, a list is read with care for memory.
const LONG_LIST: usize = 1 << 15;
/// The most items that a list within [`MAX_BYTES`] can have.
const MOST_ITEMS: usize = MAX_BYTES / 2;

/// Makes equal small lists and maps one, since each takes many times the size of its text.
fn share_if_small(item: Value, known: &mut Map) -> Value {
    const SMALL_BYTES: usize = 16;
    if !matches!(item, Value::List(_) | Value::Map(_)) || !item.is_lighter_than(SMALL_BYTES) {
        return item;
    }
    let text = item.to_text();
    if known.len() < LONG_LIST {
        known.entry(text).or_insert(item).clone()
    } else {
        known.get(&text).cloned().unwrap_or(item)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value whose integers fit in 64 bits")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(flag.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        serde_json::Number::from_f64(number).map(Value::Number).ok_or_else(|| E::custom("a number must be finite"))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let (mut items, mut small) = (Vec::new(), Map::default());
        while let Some(item) = seq.next_element()? {
            match items.len() {
                0 => items.reserve_exact(1),
                // Doubling would leave behind as much again as the list takes. Room that is never written costs nothing.
                LONG_LIST => items.reserve_exact(seq.size_hint().map_or(MOST_ITEMS, |left| MOST_ITEMS.min(left + 1))),
                _ => {}
            }
            items.push(if items.len() < LONG_LIST { item } else { share_if_small(item, &mut small) });
        }
        // An input may hold millions of small lists, so none keeps spare room, and the empty ones are one.
        static EMPTY: LazyLock<Value> = LazyLock::new(|| Vec::new().into());
        if items.is_empty() {
            return Ok(EMPTY.clone());
        }
        items.shrink_to_fit();
        Ok(items.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, access: A) -> Result<Value, A::Error> {
        static EMPTY: LazyLock<Value> = LazyLock::new(|| Map::default().into());
        let map = MapVisitor::<Value>(PhantomData).visit_map(access)?;
        Ok(if map.is_empty() { EMPTY.clone() } else { map.into() })
    }
}

impl<'de> IntoDeserializer<'de, serde_json::Error> for &'de Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// A map key, which JSON writes as text even when Rust has it as a number or a `bool`.
struct Key<'de>(&'de str);

impl<'de> IntoDeserializer<'de, serde_json::Error> for Key<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! parse_key {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
            self.0.parse::<serde_json::Number>()?.deserialize_any(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Key<'de> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_borrowed_str(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self.0.parse::<bool>() {
            Ok(flag) => visitor.visit_bool(flag),
            Err(_) => visitor.visit_borrowed_str(self.0),
        }
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_i128(self.0.parse::<i128>().map_err(<serde_json::Error as de::Error>::custom)?)
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_u128(self.0.parse::<u128>().map_err(<serde_json::Error as de::Error>::custom)?)
    }

    parse_key! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    serde::forward_to_deserialize_any! {
        f32 f64 char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map
        struct identifier ignored_any
    }
}

fn entries(map: &Map) -> MapDeserializer<'_, impl Iterator<Item = (Key<'_>, &Value)>, serde_json::Error> {
    MapDeserializer::new(map.iter().map(|(key, value)| (Key(key), value)))
}

impl<'de> Deserializer<'de> for &'de Value {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::Text(text) => visitor.visit_borrowed_str(text),
            Value::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Value::Map(map) => entries(map).deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Self::Error> {
        match self {
            Value::Text(text) => visitor.visit_enum(IntoDeserializer::into_deserializer(&**text)),
            Value::Map(map) => visitor.visit_enum(MapAccessDeserializer::new(entries(map))),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq
        tuple tuple_struct map struct identifier
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::Value;

    #[test]
    fn keys_that_are_written_as_text_are_read_back() {
        type Maps = (BTreeMap<bool, u8>, BTreeMap<i128, u8>, BTreeMap<u128, u8>);
        let maps: Maps = (BTreeMap::from([(true, 1)]), BTreeMap::from([(i128::MIN, 2)]), BTreeMap::from([(3, 3)]));
        assert_eq!(Value::encode(&maps).unwrap().decode::<Maps>().unwrap(), maps);
    }
}
