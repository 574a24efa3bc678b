//! A set of a chart's states, with one bit for each.

use smallvec::SmallVec;

/// An index into a chart's states.
pub type StateId = usize;

const BITS: usize = u64::BITS as usize;

/// It needs no allocation in a chart of up to 128 states.
#[derive(Clone, Debug, Default)]
pub struct StateSet(SmallVec<[u64; 2]>);

impl StateSet {
    pub fn contains(&self, state: StateId) -> bool {
        self.0.get(state / BITS).is_some_and(|word| (word >> (state % BITS)) & 1 == 1)
    }

    /// Returns whether the state is new.
    pub fn insert(&mut self, state: StateId) -> bool {
        let is_new = !self.contains(state);
        while self.0.len() <= state / BITS {
            self.0.push(0);
        }
        self.0[state / BITS] |= 1 << (state % BITS);
        is_new
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).all(|(ours, theirs)| ours & theirs == 0)
    }

    #[must_use]
    pub fn without(mut self, other: &Self) -> Self {
        for (ours, theirs) in self.0.iter_mut().zip(other.0.iter()) {
            *ours &= !theirs;
        }
        self
    }

    /// Finds the first member that is `from` or comes after it.
    pub fn first_from(&self, from: StateId) -> Option<StateId> {
        let mut at = from / BITS;
        let mut word = self.0.get(at)? & (u64::MAX << (from % BITS));
        while word == 0 {
            at += 1;
            word = *self.0.get(at)?;
        }
        Some(at * BITS + word.trailing_zeros() as usize)
    }

    fn last_before(&self, end: StateId) -> Option<StateId> {
        let last = end.checked_sub(1)?;
        let mut at = last / BITS;
        let mut word = self.0.get(at)? & (u64::MAX >> (BITS - 1 - last % BITS));
        while word == 0 {
            at = at.checked_sub(1)?;
            word = self.0[at];
        }
        Some(at * BITS + word.ilog2() as usize)
    }

    /// Lists the members in document order.
    pub fn iter(&self) -> impl Iterator<Item = StateId> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, from: StateId) -> impl Iterator<Item = StateId> {
        std::iter::successors(self.first_from(from), |&state| self.first_from(state + 1))
    }

    /// Lists the members in the order in which states are left.
    pub fn reversed(&self) -> impl Iterator<Item = StateId> {
        std::iter::successors(self.last_before(self.0.len() * BITS), |&state| self.last_before(state))
    }
}

impl Extend<StateId> for StateSet {
    fn extend<I: IntoIterator<Item = StateId>>(&mut self, states: I) {
        for state in states {
            self.insert(state);
        }
    }
}

impl FromIterator<StateId> for StateSet {
    fn from_iter<I: IntoIterator<Item = StateId>>(states: I) -> Self {
        let mut set = Self::default();
        set.extend(states);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::StateSet;

    #[test]
    fn it_does_what_an_ordered_set_does() {
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut some = || (0..random.usize(..12)).map(|_| random.usize(..=seed as usize)).collect::<BTreeSet<_>>();
            let (one, other) = (some(), some());
            let [ours, theirs] = [&one, &other].map(|set| set.iter().copied().collect::<StateSet>());
            assert!(ours.iter().eq(one.iter().copied()));
            assert!(ours.reversed().eq(one.iter().rev().copied()));
            assert!((0..450).all(|state| ours.contains(state) == one.contains(&state)));
            assert_eq!(ours.is_disjoint(&theirs), one.is_disjoint(&other));
            let rest = ours.without(&theirs);
            assert!(rest.iter().eq(one.difference(&other).copied()));
            assert_eq!(rest.is_empty(), one.is_subset(&other));
        }
    }
}
