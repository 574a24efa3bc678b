//! The jobs of a run, by id.

use std::collections::{BTreeMap, btree_map};
use std::ops::{Index, RangeBounds};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::snapshot::{Id, Job};

/// It is stored as a plain map.
///
/// A job is large, and a node of the map has room for eleven values. So it holds pointers, which also lets a change, its
/// inverse and every copy of the snapshot share one job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Jobs(pub(super) BTreeMap<Id, Arc<Job>>);

impl Jobs {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains_key(&self, id: &Id) -> bool {
        self.0.contains_key(id)
    }

    pub fn get(&self, id: &Id) -> Option<&Job> {
        self.0.get(id).map(|job| &**job)
    }

    /// Gives a job as it is now, to be read while the snapshot changes.
    pub fn shared(&self, id: Id) -> Option<Arc<Job>> {
        self.0.get(&id).cloned()
    }

    pub fn get_mut(&mut self, id: &Id) -> Option<&mut Job> {
        self.0.get_mut(id).map(Arc::make_mut)
    }

    pub fn range(&self, ids: impl RangeBounds<Id>) -> Iter<'_> {
        Iter(self.0.range(ids))
    }

    pub fn iter(&self) -> Iter<'_> {
        self.range(..)
    }

    pub fn keys(&self) -> btree_map::Keys<'_, Id, Arc<Job>> {
        self.0.keys()
    }

    pub fn values(&self) -> Values<'_> {
        Values(self.0.values())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Job> {
        self.0.values_mut().map(Arc::make_mut)
    }
}

impl Index<&Id> for Jobs {
    type Output = Job;

    fn index(&self, id: &Id) -> &Job {
        &self.0[id]
    }
}

impl<'a> IntoIterator for &'a Jobs {
    type Item = (&'a Id, &'a Job);
    type IntoIter = Iter<'a>;

    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

#[derive(Clone)]
pub struct Iter<'a>(btree_map::Range<'a, Id, Arc<Job>>);

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a Id, &'a Job);

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|(id, job)| (id, &**job))
    }
}

#[derive(Clone)]
pub struct Values<'a>(btree_map::Values<'a, Id, Arc<Job>>);

impl<'a> Iterator for Values<'a> {
    type Item = &'a Job;

    fn next(&mut self) -> Option<&'a Job> {
        self.0.next().map(|job| &**job)
    }
}
