//! What a call or a run asks of its limits, and holds of them.

use std::pin::Pin;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::limiter::{Limiter, QUEUE_PREFIX, unique_number};
use super::rules::{Claim, Notice, Request, Used};
use crate::error::Error;
use crate::journal::codec;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::quota::{Priority, Quota};
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::agent::Agent;
use crate::machine::definition::expression::Scope;
use crate::machine::definition::flow::Limit;
use crate::machine::state::path::Path;
use crate::machine::state::queue::{Demand, Queued, WHOLE_RUN};
use crate::machine::state::snapshot::Id;

/// A request is taken to have reached its provider after a twentieth of the window, within these bounds.
const MIN_TRANSIT: Millis = 100;
const MAX_TRANSIT: Millis = 1000;

/// One limit, for one value of its key.
#[derive(Clone)]
pub struct KeyedLimit {
    pub queue: Str,
    subject: Str,
    key: Option<Str>,
    quota: Quota,
}

impl KeyedLimit {
    pub fn new(subject: &Str, limit: &Limit, scope: &Scope<'_>) -> Result<Self, Failure> {
        Ok(Self::with_key(subject, limit.quota, limit.key_in(scope)?))
    }

    /// Gives the limit that slows a model after a 429. It is the model's rate, if that has no key.
    pub fn throttle(subject: &Str) -> Self {
        Self::with_key(subject, Quota::default(), None)
    }

    /// Gives the `concurrency` that a run with this input counts toward, if its agent has one.
    pub fn of_run(agent: &Agent, id: &Str, input: &Value, tree: &Value) -> Option<Result<Self, Failure>> {
        let limit = agent.concurrency.as_ref()?;
        let scope = Scope { tree: Some(tree), ..Scope::new(&Value::Null, input, id, 0) };
        Some(Self::new(&format!("the agent `{}`", agent.name).into(), limit, &scope))
    }

    fn with_key(subject: &Str, quota: Quota, key: Option<Str>) -> Self {
        let identity = serde_json::json!([quota.slots.is_some(), subject, key]).to_string();
        let queue = format!("{QUEUE_PREFIX}{}", codec::hex_hash(identity, 32)).into();
        Self { queue, subject: subject.clone(), key, quota }
    }

    pub fn is_waited_for_by(&self, queued: &Queued) -> bool {
        self.queue == queued.queue && self.quota == queued.demand.quota
    }

    pub fn counts_tokens(&self) -> bool {
        self.quota.tokens.is_some()
    }

    fn reason(&self, is_throttled: bool) -> Str {
        let Self { subject, quota, .. } = self;
        let key = self.key.as_ref().map(|key| format!(", for `{key:.100}`")).unwrap_or_default();
        match quota.slots {
            _ if is_throttled => format!("{subject}, which has answered 429"),
            Some(_) => format!("a slot of {subject}: {quota}{key}"),
            None => format!("the rate of {subject}: {quota}{key}"),
        }
        .into()
    }
}

/// Who asks for a share, and through what.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub limiter: &'a Limiter,
    /// Once this is cancelled, nobody answers.
    pub stopped: &'a CancellationToken,
    pub run: &'a Path,
    pub priority: Priority,
    pub now: Millis,
}

impl Applicant<'_> {
    /// Asks for a slot of the run's agent, and gives its place in the queue if there is none.
    pub async fn ask_for_run(self, limit: &KeyedLimit) -> Result<Option<Queued>, Error> {
        self.ask(limit, claim_of_run(self.run), 0).await
    }

    async fn ask(self, limit: &KeyedLimit, claim: Claim, tokens: u64) -> Result<Option<Queued>, Error> {
        let demand = Demand { quota: limit.quota, tokens: if limit.counts_tokens() { tokens } else { 0 } };
        let verdict = self.limiter.ask(&limit.queue, Request { claim, priority: self.priority, demand });
        let Some(Ok(verdict)) = self.stopped.run_until_cancelled(verdict).await else { return Err(Error::shut_down()) };
        Ok(verdict?.map(|refusal| {
            let queued = Queued::new(limit.queue.clone(), limit.reason(refusal.is_throttled), self.priority, self.now);
            Queued { rank: refusal.rank, demand, ..queued }
        }))
    }
}

fn claim_of_run(run: &Path) -> Claim {
    Claim { run: run.clone(), job: WHOLE_RUN, ticket: 0 }
}

/// Makes the notice that gives back the slot of a run that has ended.
pub fn release_of_run(run: &Path) -> Notice {
    Notice::Release(claim_of_run(run), None)
}

/// A call's shares of its limits. Dropping it gives back all that is held or reserved for the call.
pub struct Permit<'a> {
    applicant: Applicant<'a>,
    claim: Claim,
    limits: Vec<KeyedLimit>,
    /// The tokens that the call is likely to use.
    estimate: u64,
    /// Set once the call has started.
    used: Option<Used>,
}

impl<'a> Permit<'a> {
    /// Makes a permit that holds nothing yet.
    pub fn new(applicant: Applicant<'a>, job: Id, limits: Vec<KeyedLimit>, estimate: u64) -> Self {
        let ticket = if limits.is_empty() { 0 } else { unique_number() };
        Self { applicant, claim: Claim { run: applicant.run.clone(), job, ticket }, limits, estimate, used: None }
    }

    /// Takes a share of each limit in turn, or gives the call's place in the queue of the first that has no room.
    pub async fn acquire(&mut self, now: Millis) -> Result<Option<Queued>, Error> {
        for position in 0..self.limits.len() {
            let applicant = Applicant { now, ..self.applicant };
            let Some(queued) = applicant.ask(&self.limits[position], self.claim.clone(), self.estimate).await? else {
                continue;
            };
            // A share that is reserved for it further on would keep out the very calls whose slots it waits for.
            if self.limits[position].quota.slots.is_some() {
                for later in &self.limits[position + 1..] {
                    applicant.limiter.tell(&later.queue, Notice::Withdraw(self.claim.clone()));
                }
            }
            self.limits.truncate(position);
            // If it gave its slot up, it could go back and forth between the two queues for ever.
            for slot in self.limits.extract_if(.., |limit| limit.quota.slots.is_some()) {
                applicant.limiter.tell(&slot.queue, Notice::Keep(self.claim.clone()));
            }
            return Ok(Some(queued));
        }
        Ok(None)
    }

    pub fn set_started(&mut self, has_started: bool) {
        self.used = has_started.then(Used::default);
    }

    /// Makes the call. If that takes long, the windows of its rates begin before it ends.
    pub async fn cover<T>(&mut self, mut call: Pin<&mut impl Future<Output = T>>) -> T {
        self.set_started(true);
        let Some(window) = self.limits.iter().flat_map(|limit| limit.quota.windows()).min() else { return call.await };
        let transit = Duration::from_millis((window / 20).clamp(MIN_TRANSIT, MAX_TRANSIT).unsigned_abs());
        if let Ok(made) = tokio::time::timeout(transit, &mut call).await {
            return made;
        }
        for rate in self.limits.iter().filter(|limit| limit.quota.slots.is_none()) {
            self.applicant.limiter.tell(&rate.queue, Notice::Sent(self.claim.clone()));
        }
        call.await
    }

    /// Puts what the call has really used in place of the estimate.
    pub fn settle(&mut self, tokens: u64) {
        if self.limits.iter().any(KeyedLimit::counts_tokens) {
            self.used = Some(Used { tokens: Some(tokens), over_estimate: tokens.saturating_sub(self.estimate) });
        }
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        for limit in &self.limits {
            self.applicant.limiter.tell(&limit.queue, Notice::Release(self.claim.clone(), self.used));
        }
    }
}
