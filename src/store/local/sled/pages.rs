//! Reads the entries in the pages of sled's log. Its leaves form a chain, in the order of their keys.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use super::chunks::Assembler;
use super::log::{Log, take_number};

/// The page that names the root of each tree.
const META_PAGE: u64 = 0;
/// Far more than any tree has, so that a circle of damaged pages ends.
const MAX_HEIGHT: usize = 64;

pub struct Pages<'a> {
    pub folder: &'a Path,
    pub file: &'a File,
    pub log: &'a Log,
}

/// A page of the tree, with the keys from `low` up to `high`. An empty `high` is no bound.
struct Node {
    next: u64,
    low: Vec<u8>,
    high: Vec<u8>,
    /// How many bytes of `low` are left out of each stored key.
    prefix: usize,
    /// `None` in a leaf.
    first_child: Option<u64>,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Pages<'_> {
    /// Gives each key and value along the chain to `visit`, and says what is lost, if anything is.
    pub fn visit(&self, mut visit: impl FnMut(Vec<u8>, Vec<u8>)) -> io::Result<Option<String>> {
        // A kill can come before a new database has its tree. It then has no more than its first four pages.
        let root = self.root()?;
        if root.is_none() && self.log.pages.len() <= 4 {
            return Ok(None);
        }
        let mut assembler = Assembler::default();
        let (mut from, mut next) = (Vec::new(), self.first_leaf(root)?);
        loop {
            let Some(leaf) = next.filter(|leaf| leaf.low == from && leaf.is_leaf()) else {
                return Ok(Some(format!("the page of records from `{}` on is lost", from.escape_ascii())));
            };
            from = leaf.high.clone();
            next = if from.is_empty() { None } else { self.node(leaf.next)? };
            for (key, value) in leaf.into_entries().flat_map(|(key, stored)| assembler.add(key, stored)) {
                visit(key, value);
            }
            if from.is_empty() {
                let incomplete = assembler.finish().next();
                return Ok(incomplete.map(|(key, _)| format!("a part of the record `{}` is lost", key.escape_ascii())));
            }
        }
    }

    /// Gathers the keys and values of all leaves, since a broken chain may skip some. Of two that overlap, the later wins.
    pub fn gather(&self) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let mut pages = Vec::from_iter(self.log.pages.iter().map(|(page, bodies)| (bodies[0].position, *page)));
        pages.sort_unstable();
        let mut entries = BTreeMap::new();
        for (_, page) in pages {
            if let Some(node) = self.node(page)?
                && node.is_leaf()
            {
                entries.extend(node.into_entries());
            }
        }
        let mut assembler = Assembler::default();
        let mut values: BTreeMap<_, _> =
            entries.into_iter().flat_map(|(key, stored)| assembler.add(key, stored)).collect();
        values.extend(assembler.finish());
        Ok(values)
    }

    fn root(&self) -> io::Result<Option<u64>> {
        let Some([body, ..]) = self.log.pages.get(&META_PAGE).map(Vec::as_slice) else { return Ok(None) };
        let bytes = body.read(self.folder, self.file)?.unwrap_or_default();
        // The name of the only tree, and its root.
        let rest = &mut bytes.as_slice();
        Ok(take_bytes(rest).and_then(|_| take_number(rest)))
    }

    fn first_leaf(&self, mut page: Option<u64>) -> io::Result<Option<Node>> {
        for _ in 0..MAX_HEIGHT {
            match page.map(|page| self.node(page)).transpose()?.flatten() {
                Some(node) if node.first_child.is_some() => page = node.first_child,
                leaf => return Ok(leaf),
            }
        }
        Ok(None)
    }

    fn node(&self, page: u64) -> io::Result<Option<Node>> {
        let Some([base, changes @ ..]) = self.log.pages.get(&page).map(Vec::as_slice) else { return Ok(None) };
        let Some(mut node) = base.read(self.folder, self.file)?.and_then(|bytes| Node::parse(&bytes)) else {
            return Ok(None);
        };
        for change in changes {
            let Some(bytes) = change.read(self.folder, self.file)? else { return Ok(None) };
            // One that cannot be read is left out, which the seal will show.
            let _ = node.apply(&bytes);
        }
        Ok(Some(node))
    }
}

impl Node {
    fn parse(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let (next, _merging_child) = (take_number(bytes)?, take_number(bytes)?);
        let &[_is_merging, prefix] = bytes.split_off(..2)? else { return None };
        let (low, high) = (take_bytes(bytes)?, take_bytes(bytes)?);
        let is_leaf = *bytes.split_off_first()? == 0;
        let keys = (0..take_number(bytes)?).map(|_| take_bytes(bytes)).collect::<Option<Vec<_>>>()?;
        let (first_child, entries) = if is_leaf {
            (None, keys.into_iter().map(|key| Some((key, take_bytes(bytes)?))).collect::<Option<_>>()?)
        } else {
            (Some(take_number(bytes)?), BTreeMap::new())
        };
        let prefix = usize::from(prefix);
        (prefix <= low.len()).then_some(Self { next, low, high, prefix, first_child, entries })
    }

    fn is_leaf(&self) -> bool {
        self.first_child.is_none() && (self.high.is_empty() || self.low < self.high)
    }

    fn into_entries(self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        self.entries.into_iter().map(move |(key, stored)| ([&self.low[..self.prefix], &key].concat(), stored))
    }

    fn apply(&mut self, mut change: &[u8]) -> Option<()> {
        let change = &mut change;
        match change.split_off_first()? {
            0 => self.entries.insert(take_bytes(change)?, take_bytes(change)?),
            1 => self.entries.remove(&take_bytes(change)?),
            // The steps of a merge, which move no entry.
            _ => None,
        };
        Some(())
    }
}

fn take_bytes(bytes: &mut &[u8]) -> Option<Vec<u8>> {
    let length = usize::try_from(take_number(bytes)?).ok()?;
    Some(bytes.split_off(..length)?.to_vec())
}
