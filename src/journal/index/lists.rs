//! The lists of the index, and their keys.

use std::fmt;

use super::inbox::WaitKind;
use crate::journal::codec;
use crate::journal::keys::{self, key};
use crate::journal::records::Ending;
use crate::machine::data::labels::Labels;
use crate::machine::data::value::Str;

/// A run's status, as the index knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Running,
    Waiting,
    Paused,
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum List {
    /// Trees whose root stands so. With `None`, all trees: a scan of that cannot miss one whose status changes.
    Roots(Option<Standing>),
    /// Trees that may have a child which stands so. Listing each child would make a pause rewrite them all.
    Children(Option<Standing>),
    /// Runs that wait for an event, by how long they have.
    Inbox(WaitKind),
}

impl List {
    /// Gives the start of all its keys.
    pub fn prefix(self) -> String {
        format!("{}{self}/", keys::INDEX)
    }

    /// Gives the start of its keys for one term. The term is hashed, because it may be any text.
    pub fn prefix_of(self, term: &Term) -> String {
        let (kind, hash) = match term {
            Term::Agent(name) => ('a', codec::hex_hash(name.as_str(), 16)),
            Term::Label(name, value) => ('l', codec::hex_hash(format!("{name}={value}"), 16)),
        };
        key!("{}{self}/{kind}{hash}/", keys::INDEX)
    }
}

/// Something that runs are selected by. Each entry of a list is there under one agent, and again under each label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    Agent(Str),
    Label(Str, Str),
}

impl Term {
    pub fn all_of(agent: &Str, labels: &Labels) -> impl Iterator<Item = Self> {
        let labels = labels.iter().map(|(name, value)| Self::Label(name.clone(), value.clone()));
        std::iter::once(Self::Agent(agent.clone())).chain(labels)
    }
}

impl fmt::Display for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |standing: Option<Standing>| match standing {
            None => "any",
            Some(Standing::Running) => "running",
            Some(Standing::Waiting) => "waiting",
            Some(Standing::Paused) => "paused",
            Some(Standing::Ended(Ending::Done)) => "done",
            Some(Standing::Ended(Ending::Failed)) => "failed",
            Some(Standing::Ended(Ending::Cancelled)) => "cancelled",
        };
        match *self {
            Self::Roots(standing) => f.write_str(name(standing)),
            Self::Children(standing) => write!(f, "child-{}", name(standing)),
            Self::Inbox(WaitKind::Asking) => f.write_str("asking"),
            Self::Inbox(WaitKind::Idle) => f.write_str("idle"),
            Self::Inbox(WaitKind::Unknown) => f.write_str("unknown"),
        }
    }
}
