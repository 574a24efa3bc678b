//! A map from text that keeps its keys in the order in which they were written.
//!
//! Nearly every map that a step builds or reads has a handful of keys. Comparing those is several times cheaper than
//! hashing one, so only a larger map has a hash table. The methods mean what those of `IndexMap` mean.

use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::{fmt, slice};

use hashbrown::HashTable;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Text that is cheap to clone. Short text, as most keys and names are, needs no allocation.
pub type Str = smol_str::SmolStr;

/// The most keys that are searched one by one.
const MOST_UNINDEXED: usize = 12;

#[derive(Clone)]
pub struct Map<V> {
    entries: Vec<(Str, V)>,
    index: Option<Box<Positions>>,
}

/// The position of each entry, by the hash of its key.
#[derive(Clone, Default)]
struct Positions {
    table: HashTable<usize>,
    hasher: foldhash::fast::RandomState,
}

impl Positions {
    fn find<V>(&self, entries: &[(Str, V)], key: &str) -> Option<usize> {
        self.table.find(self.hasher.hash_one(key), |&at| entries[at].0.as_str() == key).copied()
    }

    fn add<V>(&mut self, entries: &[(Str, V)], position: usize) {
        let hash = |&at: &usize| self.hasher.hash_one(entries[at].0.as_str());
        self.table.insert_unique(hash(&position), position, hash);
    }

    /// Forgets a key, and moves up those behind it.
    fn remove(&mut self, key: &str, position: usize) {
        if let Ok(entry) = self.table.find_entry(self.hasher.hash_one(key), |&at| at == position) {
            entry.remove();
        }
        if position < self.table.len() {
            for at in self.table.iter_mut() {
                *at -= usize::from(*at > position);
            }
        }
    }
}

impl<V> Map<V> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { entries: Vec::with_capacity(capacity), index: None }
    }

    /// Takes entries of which no two have the same key.
    pub fn from_distinct(entries: Vec<(Str, V)>) -> Self {
        let mut map = Self { entries, index: None };
        map.rebuild_index();
        map
    }

    fn rebuild_index(&mut self) {
        self.index = (self.entries.len() > MOST_UNINDEXED).then(|| {
            let mut index = Positions { table: HashTable::with_capacity(self.entries.len()), ..Positions::default() };
            for position in 0..self.entries.len() {
                index.add(&self.entries, position);
            }
            Box::new(index)
        });
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn get_index_of(&self, key: &(impl AsRef<str> + ?Sized)) -> Option<usize> {
        let key: &str = key.as_ref();
        match &self.index {
            None => self.entries.iter().position(|(known, _)| known.as_str() == key),
            Some(index) => index.find(&self.entries, key),
        }
    }

    pub fn get_index(&self, position: usize) -> Option<(&Str, &V)> {
        self.entries.get(position).map(|(key, value)| (key, value))
    }

    #[cfg(feature = "server")]
    pub fn first(&self) -> Option<(&Str, &V)> {
        self.get_index(0)
    }

    pub fn get_key_value<Q: AsRef<str> + ?Sized>(&self, key: &Q) -> Option<(&Str, &V)> {
        self.get_index(self.get_index_of(key)?)
    }

    #[inline]
    pub fn get<Q: AsRef<str> + ?Sized>(&self, key: &Q) -> Option<&V> {
        Some(&self.entries[self.get_index_of(key)?].1)
    }

    pub fn get_mut<Q: AsRef<str> + ?Sized>(&mut self, key: &Q) -> Option<&mut V> {
        let position = self.get_index_of(key)?;
        Some(&mut self.entries[position].1)
    }

    pub fn contains_key<Q: AsRef<str> + ?Sized>(&self, key: &Q) -> bool {
        self.get_index_of(key).is_some()
    }

    /// A key that is there keeps its place.
    pub fn insert(&mut self, key: Str, value: V) -> Option<V> {
        self.insert_full(key, value).1
    }

    /// Also gives the key's position.
    pub fn insert_full(&mut self, key: Str, value: V) -> (usize, Option<V>) {
        match self.get_index_of(&key) {
            Some(position) => (position, Some(std::mem::replace(&mut self.entries[position].1, value))),
            None => (self.push(key, value), None),
        }
    }

    /// Puts a key that is absent at `position`, and moves down those behind it.
    pub fn shift_insert(&mut self, position: usize, key: Str, value: V) {
        self.entries.insert(position.min(self.entries.len()), (key, value));
        self.rebuild_index();
    }

    fn push(&mut self, key: Str, value: V) -> usize {
        let position = self.entries.len();
        self.entries.push((key, value));
        match &mut self.index {
            Some(index) => index.add(&self.entries, position),
            None if position < MOST_UNINDEXED => {}
            None => self.rebuild_index(),
        }
        position
    }

    pub fn entry(&mut self, key: Str) -> Entry<'_, V> {
        Entry { map: self, key }
    }

    /// Keeps the order of the other keys.
    pub fn shift_remove<Q: AsRef<str> + ?Sized>(&mut self, key: &Q) -> Option<V> {
        let position = self.get_index_of(key)?;
        Some(self.remove_at(position).1)
    }

    pub fn pop(&mut self) -> Option<(Str, V)> {
        let last = self.entries.len().checked_sub(1)?;
        Some(self.remove_at(last))
    }

    pub fn remove_at(&mut self, position: usize) -> (Str, V) {
        let entry = self.entries.remove(position);
        if let Some(index) = &mut self.index {
            index.remove(&entry.0, position);
        }
        entry
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&Str, &mut V) -> bool) {
        let before = self.entries.len();
        self.entries.retain_mut(|(key, value)| is_kept(key, value));
        if self.entries.len() < before {
            self.rebuild_index();
        }
    }

    pub fn iter(&self) -> Iter<'_, V> {
        Iter(self.entries.iter())
    }

    pub fn keys(&self) -> Keys<'_, V> {
        Keys(self.entries.iter())
    }

    pub fn values(&self) -> Values<'_, V> {
        Values(self.entries.iter())
    }

    pub fn iter_mut(&mut self) -> IterMut<'_, V> {
        IterMut(self.entries.iter_mut())
    }

    pub fn values_mut(&mut self) -> ValuesMut<'_, V> {
        ValuesMut(self.entries.iter_mut())
    }

    pub fn into_keys(self) -> impl DoubleEndedIterator<Item = Str> + ExactSizeIterator {
        self.entries.into_iter().map(|(key, _)| key)
    }

    pub fn into_values(self) -> impl DoubleEndedIterator<Item = V> + ExactSizeIterator {
        self.entries.into_iter().map(|(_, value)| value)
    }
}

/// A key that may or may not be in a map yet.
pub struct Entry<'a, V> {
    map: &'a mut Map<V>,
    key: Str,
}

impl<'a, V> Entry<'a, V> {
    pub fn or_insert_with(self, make: impl FnOnce() -> V) -> &'a mut V {
        let Self { map, key } = self;
        let position = map.get_index_of(&key).unwrap_or_else(|| map.push(key, make()));
        &mut map.entries[position].1
    }

    pub fn or_insert(self, value: V) -> &'a mut V {
        self.or_insert_with(|| value)
    }

    pub fn or_default(self) -> &'a mut V
    where
        V: Default,
    {
        self.or_insert_with(V::default)
    }
}

macro_rules! iterator {
    ($name:ident($over:ident) -> $item:ty, |$entry:pat_param| $part:expr) => {
        pub struct $name<'a, V>(slice::$over<'a, (Str, V)>);

        impl<'a, V> Iterator for $name<'a, V> {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.0.next().map(|$entry| $part)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
            }
        }

        impl<'a, V> DoubleEndedIterator for $name<'a, V> {
            fn next_back(&mut self) -> Option<$item> {
                self.0.next_back().map(|$entry| $part)
            }
        }

        impl<V> ExactSizeIterator for $name<'_, V> {}
    };
    (shared $name:ident -> $item:ty, |$entry:pat_param| $part:expr) => {
        iterator!($name(Iter) -> $item, |$entry| $part);

        impl<V> Clone for $name<'_, V> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<V> Default for $name<'_, V> {
            fn default() -> Self {
                Self(slice::Iter::default())
            }
        }
    };
}

iterator!(shared Iter -> (&'a Str, &'a V), |entry| (&entry.0, &entry.1));
iterator!(shared Keys -> &'a Str, |entry| &entry.0);
iterator!(shared Values -> &'a V, |entry| &entry.1);
iterator!(IterMut(IterMut) -> (&'a Str, &'a mut V), |entry| (&entry.0, &mut entry.1));
iterator!(ValuesMut(IterMut) -> &'a mut V, |entry| &mut entry.1);

impl<V> fmt::Debug for Keys<'_, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clone()).finish()
    }
}

impl<V> IntoIterator for Map<V> {
    type Item = (Str, V);
    type IntoIter = std::vec::IntoIter<(Str, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl<'a, V> IntoIterator for &'a Map<V> {
    type Item = (&'a Str, &'a V);
    type IntoIter = Iter<'a, V>;

    fn into_iter(self) -> Iter<'a, V> {
        self.iter()
    }
}

impl<'a, V> IntoIterator for &'a mut Map<V> {
    type Item = (&'a Str, &'a mut V);
    type IntoIter = IterMut<'a, V>;

    fn into_iter(self) -> IterMut<'a, V> {
        self.iter_mut()
    }
}

impl<V> Extend<(Str, V)> for Map<V> {
    fn extend<I: IntoIterator<Item = (Str, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

impl<V> FromIterator<(Str, V)> for Map<V> {
    fn from_iter<I: IntoIterator<Item = (Str, V)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut map = Self::with_capacity(entries.size_hint().0);
        map.extend(entries);
        map
    }
}

impl<V> Default for Map<V> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<V> Index<usize> for Map<V> {
    type Output = V;

    fn index(&self, position: usize) -> &V {
        &self.entries[position].1
    }
}

impl<V> IndexMut<usize> for Map<V> {
    fn index_mut(&mut self, position: usize) -> &mut V {
        &mut self.entries[position].1
    }
}

impl<V, Q: AsRef<str> + ?Sized> Index<&Q> for Map<V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        self.get(key).expect("the map has the key")
    }
}

impl<V, Q: AsRef<str> + ?Sized> IndexMut<&Q> for Map<V> {
    fn index_mut(&mut self, key: &Q) -> &mut V {
        self.get_mut(key).expect("the map has the key")
    }
}

/// The order of the keys makes no difference.
impl<V: PartialEq> PartialEq for Map<V> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().all(|(key, value)| other.get(key) == Some(value))
    }
}

impl<V: Eq> Eq for Map<V> {}

impl<V: fmt::Debug> fmt::Debug for Map<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<V: Serialize> Serialize for Map<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Map<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData))
    }
}

pub(super) struct MapVisitor<V>(pub PhantomData<V>);

impl<'de, V: Deserialize<'de>> Visitor<'de> for MapVisitor<V> {
    type Value = Map<V>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    /// An input may hold millions of small maps, so none keeps spare room.
    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Map<V>, A::Error> {
        let mut map = Map::with_capacity(access.size_hint().unwrap_or(0).min(MOST_UNINDEXED));
        while let Some((key, value)) = access.next_entry::<Str, V>()? {
            if map.is_empty() {
                map.entries.reserve_exact(1);
            }
            map.insert(key, value);
        }
        map.entries.shrink_to_fit();
        Ok(map)
    }
}

#[cfg(test)]
mod tests {
    use indexmap::IndexMap;

    use super::{Map, Str};

    #[test]
    fn it_does_what_an_index_map_does_with_few_keys_and_with_many() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut ours, mut theirs) = (Map::<u32>::default(), IndexMap::<Str, u32>::new());
            for value in 0..300 {
                let key = Str::from(random.u64(..=seed).to_string());
                match random.u8(..20) {
                    0..9 => assert_eq!(ours.insert_full(key.clone(), value), theirs.insert_full(key.clone(), value)),
                    9..13 => {
                        assert_eq!(
                            ours.entry(key.clone()).or_insert(value),
                            theirs.entry(key.clone()).or_insert(value)
                        );
                    }
                    13..17 => assert_eq!(ours.shift_remove(&key), theirs.shift_remove(&key)),
                    17..19 => assert_eq!(ours.pop(), theirs.pop()),
                    _ => {
                        ours.retain(|_, kept| *kept % 7 != value % 7);
                        theirs.retain(|_, kept| *kept % 7 != value % 7);
                    }
                }
                assert!(ours.iter().eq(theirs.iter()), "seed {seed}");
                assert_eq!(ours.get(&key), theirs.get(&key), "seed {seed}");
                assert!(theirs.keys().enumerate().all(|(at, key)| ours.get_index_of(key) == Some(at)), "seed {seed}");
            }
            assert_eq!(ours, theirs.into_iter().rev().collect::<Map<u32>>());
        }
    }
}
