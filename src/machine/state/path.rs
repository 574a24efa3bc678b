//! Where a run stands in its tree.

use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

use crate::machine::data::value::Str;

/// The tree's uid, then one ordinal for each level, such as `01a…9f.a0.b12`.
///
/// Paths sort in the order in which runs were made, and a run's descendants are the paths that start with its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Path(Str);

impl Path {
    pub fn new(text: impl Into<Str>) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn text(&self) -> &Str {
        &self.0
    }

    pub fn uid(&self) -> &str {
        self.0.split_once('.').map_or(&self.0, |(uid, _)| uid)
    }

    pub fn root(&self) -> Self {
        if self.is_root() { self.clone() } else { Self::new(self.uid()) }
    }

    pub fn is_root(&self) -> bool {
        !self.0.contains('.')
    }

    pub fn depth(&self) -> usize {
        self.0.matches('.').count()
    }

    pub fn child(&self, ordinal: u64) -> Self {
        let mut path = String::with_capacity(self.0.len() + 22);
        path.push_str(&self.0);
        path.push('.');
        path.push(Sortable(ordinal).letter());
        path.push_str(itoa::Buffer::new().format(ordinal));
        Self::new(path)
    }

    pub fn parent(&self) -> Option<Self> {
        self.0.rsplit_once('.').map(|(parent, _)| Self::new(parent))
    }

    /// The run itself, then its parent, and so on up to the root.
    pub fn lineage(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    /// Whether this is `other` or one of its descendants.
    pub fn is_within(&self, other: &Self) -> bool {
        self.0.starts_with(&*other.0)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A number behind a letter that counts its digits, so that text order is numeric order and none is a prefix of another.
pub struct Sortable(pub u64);

impl Sortable {
    pub fn parse(text: &str) -> Option<u64> {
        text.get(1..)?.parse().ok()
    }

    fn letter(&self) -> char {
        char::from(b'a' + self.0.checked_ilog10().unwrap_or(0) as u8)
    }
}

impl fmt::Display for Sortable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char(self.letter())?;
        self.0.fmt(f)
    }
}
