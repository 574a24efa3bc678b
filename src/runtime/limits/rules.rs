//! Decides who gets a share of one limit, and when. Nothing here does I/O.
//!
//! A change may be worked out again on a ledger that has it already, so each is safe to repeat.

use std::collections::{BTreeMap, VecDeque};

use crate::journal::ledgers::{Hold, Holder, Ledger, Throttle};
use crate::machine::data::duration::Millis;
use crate::machine::data::quota::{Allowance, Priority, Quota};
use crate::machine::state::path::Path;
use crate::machine::state::queue::{Demand, WHOLE_RUN};
use crate::machine::state::snapshot::Id;

/// A reservation that nobody takes lapses after this long.
const RESERVATION: Millis = 15_000;
/// A clock that is further behind the ledger's than this has been set back. A smaller difference is waited out.
const CLOCK_SKEW: Millis = 5000;
/// Ended calls are counted in so many steps to a window, which bounds the ledger's size.
const STEPS_PER_WINDOW: Millis = 200;
/// Each priority leaves one part in this many of a rate to those above it, so that they need not wait for a window.
const HEADROOM_PARTS: u64 = 40;
/// A window that is no longer than this is soon over, and needs no headroom.
const SHORT_WINDOW: Millis = 1000;
/// Of this many turns for which several priorities wait, one goes to a lower one.
const LOWER_EVERY: u64 = 8;

/// After a 429: the bounds on the pause, and on the gap between the calls that follow it.
const MIN_PAUSE: Millis = 500;
const MAX_PAUSE: Millis = 300_000;
const MIN_GAP: Millis = 100;
const MAX_GAP: Millis = 5000;
/// A throttle ends once no call has come for this long.
const THROTTLE_MEMORY: Millis = 10_000;

/// Who holds or wants a share.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub run: Path,
    pub job: Id,
    pub ticket: u64,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub claim: Claim,
    pub priority: Priority,
    pub demand: Demand,
}

/// What a call that was made has used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used {
    /// `None` if that is not known, so that the estimate stands.
    pub tokens: Option<u64>,
    pub over_estimate: u64,
}

#[derive(Clone, Debug)]
pub enum Notice {
    /// The call's request has left.
    Sent(Claim),
    /// The call keeps its slot while it waits for another limit.
    Keep(Claim),
    /// With `None` if no call was made.
    Release(Claim, Option<Used>),
    /// The run will not take what was reserved for it.
    Withdraw(Claim),
    /// The model has answered 429, and asks for this wait.
    Throttle(Millis),
}

/// One who waits for a turn: in the stored queue, or with a request that has just come.
pub struct Candidate<T> {
    pub run: Path,
    pub job: Id,
    pub demand: Demand,
    /// What it becomes when its turn comes.
    pub hold: Hold,
    pub source: T,
}

/// When there will be room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Now,
    At(Millis),
    /// Not before a holder has made its call or given its share back.
    Unknown,
}

/// A ledger at one moment.
pub struct Account<'a> {
    ledger: &'a mut Ledger,
    now: Millis,
}

/// Moves a ledger's times back if the clock has been set back, which would otherwise stop all calls for as long.
pub fn follow_clock(ledger: &mut Ledger, now: Millis) -> bool {
    let jump = ledger.at - now;
    if jump <= CLOCK_SKEW {
        return false;
    }
    ledger.at = now;
    for holder in &mut ledger.holders {
        holder.since -= jump;
    }
    for used in [&mut ledger.requests, &mut ledger.tokens] {
        *used = used.iter().map(|(until, amount)| (until - jump, *amount)).collect();
    }
    if let Some(throttle) = &mut ledger.throttle {
        throttle.until -= jump;
        throttle.next -= jump;
    }
    true
}

impl<'a> Account<'a> {
    /// Opens a ledger, and forgets what no longer counts.
    pub fn open(ledger: &'a mut Ledger, now: Millis) -> Self {
        let now = now.max(ledger.at);
        let longest_window = ledger.quota.windows().max().unwrap_or(0);
        ledger.at = now;
        ledger.holders.retain(|holder| match holder.hold {
            Hold::Reserved => now < holder.since + RESERVATION,
            Hold::Sent(_) => now <= holder.since + longest_window,
            Hold::Taken(_) | Hold::Kept => true,
        });
        ledger.requests.retain(|until, _| now < *until);
        ledger.tokens.retain(|until, _| now < *until);
        ledger.throttle.take_if(|throttle| throttle.next + THROTTLE_MEMORY <= now);
        Self { ledger, now }
    }

    /// Says whether the ledger holds nothing that counts, and so need not be stored.
    pub fn is_empty(&self) -> bool {
        let Ledger { holders, requests, tokens, throttle, .. } = &*self.ledger;
        holders.is_empty() && requests.is_empty() && tokens.is_empty() && throttle.is_none()
    }

    fn position(&self, run: &Path, job: Id) -> Option<usize> {
        self.ledger.holders.iter().position(|holder| holder.job == job && holder.run == *run)
    }

    fn set_hold(&mut self, position: usize, hold: Hold) {
        let holder = &mut self.ledger.holders[position];
        holder.hold = hold;
        holder.since = self.now;
        holder.heartbeat += 1;
        holder.taken_from = None;
    }

    pub fn apply(&mut self, notice: &Notice) {
        let claim = match notice {
            Notice::Sent(claim) | Notice::Keep(claim) | Notice::Release(claim, _) | Notice::Withdraw(claim) => claim,
            Notice::Throttle(wait) => return self.throttle(*wait),
        };
        let Some(position) = self.position(&claim.run, claim.job) else { return };
        let holder = &mut self.ledger.holders[position];
        holder.taken_from.take_if(|earlier| *earlier == claim.ticket);
        match (notice, holder.hold) {
            (_, Hold::Taken(ticket) | Hold::Sent(ticket)) if ticket != claim.ticket => {}
            (Notice::Release(_, None), Hold::Taken(_)) if let Some(earlier) = holder.taken_from => {
                self.set_hold(position, Hold::Taken(earlier));
            }
            (Notice::Sent(_), Hold::Taken(ticket)) => self.set_hold(position, Hold::Sent(ticket)),
            (Notice::Keep(_), Hold::Taken(_)) => self.set_hold(position, Hold::Kept),
            (Notice::Release(_, used), _) => self.release(position, *used),
            (Notice::Withdraw(_), Hold::Reserved) => self.release(position, None),
            _ => {}
        }
    }

    /// Takes back the share of a holder whose node has gone silent. Its call may have been made.
    pub fn evict(&mut self, silent: &Holder) {
        if let Some(position) = self.ledger.holders.iter().position(|holder| holder == silent) {
            self.release(position, Some(Used::default()));
        }
    }

    /// Shows that the calls under these tickets are still alive.
    pub fn renew(&mut self, is_alive: impl Fn(u64) -> bool) {
        for holder in &mut self.ledger.holders {
            if matches!(holder.hold, Hold::Taken(ticket) if is_alive(ticket)) {
                holder.heartbeat += 1;
            }
        }
    }

    /// A request reaches its provider at some time between its start and its end, so it counts from the later.
    fn release(&mut self, position: usize, used: Option<Used>) {
        let ledger = &mut *self.ledger;
        let holder = ledger.holders.remove(position);
        let (used, sent) = match (used, holder.hold) {
            (Some(used), Hold::Sent(_)) => (used, holder.since),
            (Some(used), Hold::Taken(_)) => (used, self.now),
            _ => return,
        };
        charge(&mut ledger.requests, ledger.quota.requests, sent, 1);
        charge(&mut ledger.tokens, ledger.quota.tokens, sent, used.tokens.unwrap_or(holder.tokens));
        if used.tokens.is_some() {
            ledger.margin = used.over_estimate.max(ledger.margin - ledger.margin.div_ceil(32));
        }
    }

    fn throttle(&mut self, wait: Millis) {
        let throttle = self.ledger.throttle.get_or_insert(Throttle::default());
        // The calls that were in flight together are refused together, and count as one.
        if throttle.until <= self.now {
            throttle.gap = (throttle.gap * 2).clamp(MIN_GAP, MAX_GAP);
        }
        throttle.until = throttle.until.max(self.now + wait.clamp(MIN_PAUSE, MAX_PAUSE));
        throttle.next = throttle.next.max(throttle.until);
    }

    /// Gives a request the share that is reserved or kept for it. With `false`, it has none, and must take its turn.
    pub fn claim(&mut self, Request { claim, demand, .. }: &Request) -> bool {
        self.ledger.quota = demand.quota;
        let Some(position) = self.position(&claim.run, claim.job) else { return false };
        let Holder { hold, tokens, taken_from, .. } = self.ledger.holders[position];
        let is_granted = match hold {
            // The quota may have been lowered since, or the model may have answered 429.
            Hold::Reserved => {
                let is_paused = self.ledger.throttle.is_some_and(|throttle| self.now < throttle.until);
                !is_paused && self.room(demand.quota, tokens, 0, |holder| holder.hold != Hold::Reserved) == Room::Now
            }
            // A call that is made again after a crash has the same slot, and is one more request.
            _ => demand.quota.slots.is_some() || hold == Hold::Taken(claim.ticket),
        };
        if is_granted {
            self.set_hold(position, hold_for(claim));
            self.ledger.holders[position].taken_from = match hold {
                Hold::Taken(earlier) if earlier != claim.ticket => Some(earlier),
                _ => taken_from,
            };
        } else {
            self.release(position, Some(Used::default()));
        }
        is_granted
    }

    /// Gives turns for as long as there is room, and leaves the rest of the candidates, which come by priority.
    /// Returns those who got one, and when the next will.
    pub fn give_turns<T>(&mut self, candidates: &mut [VecDeque<Candidate<T>>; 3]) -> (Vec<T>, Room) {
        let mut granted = Vec::new();
        loop {
            let waiting = Vec::from_iter((0..candidates.len()).filter(|level| !candidates[*level].is_empty()));
            let Some(&highest) = waiting.first() else { return (granted, Room::Unknown) };
            let (lower, turn) = (&waiting[1..], self.ledger.contested_turns + 1);
            let is_for_lower = !lower.is_empty() && turn.is_multiple_of(LOWER_EVERY);
            let level = if is_for_lower { lower[(turn / LOWER_EVERY) as usize % lower.len()] } else { highest };
            let demand = candidates[level][0].demand;
            if self.ledger.quota == Quota::default() {
                self.ledger.quota = demand.quota;
            }
            let tokens = demand.tokens.saturating_add(self.ledger.margin);
            let throttled = self.ledger.throttle.map_or(Room::Now, |throttle| self.room_at(throttle.next));
            let room = self.room(self.ledger.quota, tokens, highest as u64, |_| true).max(throttled);
            let Some(next) = candidates[level].pop_front_if(|_| room == Room::Now) else { return (granted, room) };
            let Candidate { run, job, hold, source, .. } = next;
            self.ledger.holders.push(Holder {
                run,
                job,
                hold,
                since: self.now,
                heartbeat: 0,
                tokens,
                taken_from: None,
            });
            self.ledger.contested_turns += u64::from(!lower.is_empty());
            self.speed_up();
            granted.push(source);
        }
    }

    /// Spaces the next call from this one, a little less each time, until the throttle is over.
    fn speed_up(&mut self) {
        if let Some(throttle) = &mut self.ledger.throttle {
            throttle.next = self.now + throttle.gap;
            throttle.gap = throttle.gap * 15 / 16;
        }
        self.ledger.throttle.take_if(|throttle| throttle.gap == 0);
    }

    fn room_at(&self, time: Millis) -> Room {
        if time <= self.now { Room::Now } else { Room::At(time) }
    }

    /// Finds when one more call fits, beside the holders that `count`. `level` priorities are above the call's.
    fn room(&self, quota: Quota, tokens: u64, level: u64, count: impl Fn(&Holder) -> bool) -> Room {
        let holders = || self.ledger.holders.iter().filter(|holder| count(holder));
        if quota.slots.is_some_and(|slots| holders().count() as u64 >= slots) {
            return Room::Unknown;
        }
        let within = |allowance: Option<Allowance>, used: &BTreeMap<Millis, u64>, share: fn(u64) -> u64| {
            let Some(Allowance { amount, window }) = allowance else { return Room::Now };
            let allowed = if window > SHORT_WINDOW { amount - level * (amount / HEADROOM_PARTS) } else { amount };
            let mut shares = Vec::from_iter(used.iter().map(|(until, amount)| (self.room_at(*until), *amount)));
            shares.extend(holders().map(|holder| match holder.hold {
                Hold::Sent(_) => (self.room_at(holder.since + window + 1), share(holder.tokens)),
                _ => (Room::Unknown, share(holder.tokens)),
            }));
            shares.sort_unstable();
            // A call that is larger than the whole allowance has a window to itself.
            let mut left = allowed.saturating_sub(share(tokens));
            for (ends, amount) in shares.into_iter().rev() {
                match left.checked_sub(amount) {
                    Some(rest) => left = rest,
                    None => return ends,
                }
            }
            Room::Now
        };
        within(quota.requests, &self.ledger.requests, |_| 1).max(within(quota.tokens, &self.ledger.tokens, |own| own))
    }
}

/// A run keeps its slot through restarts, and a call only while its node is alive.
pub fn hold_for(claim: &Claim) -> Hold {
    if claim.job == WHOLE_RUN { Hold::Kept } else { Hold::Taken(claim.ticket) }
}

fn charge(used: &mut BTreeMap<Millis, u64>, allowance: Option<Allowance>, sent: Millis, amount: u64) {
    let Some(Allowance { window, .. }) = allowance.filter(|_| amount > 0) else { return };
    let step = (window / STEPS_PER_WINDOW).max(1);
    let total = used.entry(((sent + window).div_euclid(step) + 1) * step).or_default();
    *total = total.saturating_add(amount);
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    fn rate(requests: u64, tokens: u64) -> Quota {
        let [requests, tokens] = [requests, tokens].map(|amount| Some(Allowance { amount, window: MINUTE }));
        Quota { slots: None, requests, tokens }
    }

    fn claim(job: Id) -> Claim {
        Claim { run: Path::new("a"), job, ticket: job }
    }

    /// Offers a turn to each job, at the level that comes with it.
    fn turns(ledger: &mut Ledger, now: Millis, demand: Demand, jobs: &[(Id, usize)]) -> (Vec<Id>, Room) {
        let mut candidates: [VecDeque<_>; 3] = Default::default();
        for &(job, level) in jobs {
            let (run, hold) = (Path::new("a"), Hold::Taken(job));
            candidates[level].push_back(Candidate { run, job, demand, hold, source: job });
        }
        Account::open(ledger, now).give_turns(&mut candidates)
    }

    fn finish(ledger: &mut Ledger, now: Millis, job: Id, tokens: u64) {
        let used = Used { tokens: Some(tokens), over_estimate: 0 };
        Account::open(ledger, now).apply(&Notice::Release(claim(job), Some(used)));
    }

    #[test]
    fn no_window_holds_more_than_the_rate_and_little_is_wasted() {
        let (mut rng, mut ledger, mut starts) = (fastrand::Rng::with_seed(1), Ledger::default(), Vec::new());
        let (demand, mut now, mut job) = (Demand { quota: rate(100, 20_000), tokens: 400 }, 0, 0);
        while now < 20 * MINUTE {
            job += 1;
            match turns(&mut ledger, now, demand, &[(job, 0)]) {
                (_, Room::At(time)) => now = time,
                (granted, _) => {
                    assert_eq!(granted, [job]);
                    let tokens = rng.u64(100..=400);
                    starts.push((now, tokens));
                    now += rng.i64(0..50);
                    finish(&mut ledger, now, job, tokens);
                }
            }
        }
        for (first, (from, _)) in starts.iter().enumerate() {
            let window = starts[first..].iter().take_while(|(at, _)| *at <= from + MINUTE);
            assert!(window.clone().count() <= 100 && window.map(|(_, tokens)| tokens).sum::<u64>() <= 20_000);
        }
        assert!(starts.iter().map(|(_, tokens)| tokens).sum::<u64>() > 20 * 19_000);
    }

    #[test]
    fn a_higher_priority_finds_room_in_a_full_window_and_a_lower_one_still_moves() {
        let (mut ledger, demand) = (Ledger::default(), Demand { quota: rate(400, u64::MAX), tokens: 1 });
        let batch = Vec::from_iter((1..=500).map(|job| (job, 2)));
        assert_eq!(turns(&mut ledger, 0, demand, &batch).0.len(), 380);
        let mixed = Vec::from_iter((1001..1100).map(|job| (job, 0)).chain([(381, 2), (382, 2), (383, 2)]));
        let (granted, _) = turns(&mut ledger, 0, demand, &mixed);
        assert_eq!((granted.len(), granted[0], granted[7], granted[15]), (20, 1001, 381, 382));
    }

    #[test]
    fn a_try_that_takes_a_slot_over_and_makes_no_call_leaves_it_to_the_first() {
        let demand = Demand { quota: Quota { slots: Some(1), ..Quota::default() }, tokens: 0 };
        let late = Request { claim: Claim { ticket: 99, ..claim(1) }, priority: Priority::Normal, demand };
        for first_ends_early in [false, true] {
            let mut ledger = Ledger::default();
            turns(&mut ledger, 0, demand, &[(1, 1)]);
            assert!(Account::open(&mut ledger, 0).claim(&late));
            if first_ends_early {
                finish(&mut ledger, 0, 1, 0);
            }
            Account::open(&mut ledger, 0).apply(&Notice::Release(late.claim.clone(), None));
            if !first_ends_early {
                assert_eq!(turns(&mut ledger, 0, demand, &[(2, 1)]), (Vec::new(), Room::Unknown));
                finish(&mut ledger, 0, 1, 0);
            }
            assert_eq!(turns(&mut ledger, 0, demand, &[(2, 1)]).0, [2]);
        }
    }

    #[test]
    fn a_clock_that_is_set_back_neither_stops_calls_nor_lets_more_through() {
        let (mut ledger, demand) = (Ledger::default(), Demand { quota: rate(1, 100), tokens: 1 });
        turns(&mut ledger, 100 * MINUTE, demand, &[(1, 1)]);
        finish(&mut ledger, 100 * MINUTE, 1, 1);
        assert!(follow_clock(&mut ledger, 0));
        assert_eq!(turns(&mut ledger, 0, demand, &[(2, 1)]), (Vec::new(), Room::At(MINUTE + 300)));
    }

    #[test]
    fn a_call_larger_than_the_allowance_goes_alone() {
        let (mut ledger, demand) = (Ledger::default(), Demand { quota: rate(10, 100), tokens: 500 });
        assert_eq!(turns(&mut ledger, 0, demand, &[(1, 1), (2, 1)]).0, [1]);
    }

    #[test]
    fn after_a_429_calls_pause_and_then_come_one_by_one() {
        let (mut ledger, jobs) = (Ledger::default(), [(1, 1), (2, 1)]);
        Account::open(&mut ledger, 0).apply(&Notice::Throttle(2000));
        assert_eq!(turns(&mut ledger, 10, Demand::default(), &jobs), (Vec::new(), Room::At(2000)));
        assert_eq!(turns(&mut ledger, 2000, Demand::default(), &jobs), (vec![1], Room::At(2100)));
    }
}
