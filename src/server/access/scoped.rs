//! The coordinator as one caller sees it.

use std::future::ready;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::role::{Action, Grant};
use super::{redact, webhooks};
use crate::machine::state::protocol::type_of;
use crate::render::Diagram;
use crate::server::error::{ApiResult, Refusal};
use crate::{
    AgentView, AuditFilter, AuditPage, Bulk, BulkAction, BulkOutcome, Coordinator, Delivered, Delivery, Error, Filter,
    Follow, Frame, Inbox, InboxFilter, Launch, Launched, Page, Run, Selector, Summaries, WorkerView,
};

/// The whole coordinator, for what has no caller or shows no run.
#[derive(Clone)]
pub struct Unscoped(pub Coordinator);

/// How a handler reaches runs. One that the caller's role does not reach is treated as if it did not exist.
#[derive(Clone)]
pub struct Scoped {
    coordinator: Coordinator,
    grant: Arc<Grant>,
}

impl<S: Send + Sync> FromRequestParts<S> for Scoped {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Refusal::unauthorized("this route has no caller"))
    }
}

impl Scoped {
    pub(super) fn new(coordinator: &Coordinator, grant: Arc<Grant>) -> Self {
        let coordinator =
            grant.caller.clone().map_or_else(|| coordinator.clone(), |caller| coordinator.as_caller(caller));
        Self { coordinator, grant }
    }

    pub(super) fn grant(&self) -> &Grant {
        &self.grant
    }

    /// Refuses unless the role can do `action`. `run` is the id that the request names, for the audit log.
    pub(super) async fn require(&self, action: Action, run: Option<&str>) -> ApiResult<()> {
        if self.grant.can(action) {
            return Ok(());
        }
        Err(self.refuse(action, run, format!("the caller's role cannot `{action}`")).await)
    }

    pub fn can_read(&self) -> bool {
        self.grant.can(Action::Read)
    }

    pub fn can_send(&self, kind: &str) -> bool {
        self.grant.can(Action::Send) && self.grant.role.events.as_ref().is_none_or(|events| events.contains(kind))
    }

    pub async fn require_sending(&self, kind: &str, run: Option<&str>) -> ApiResult<()> {
        if self.can_send(kind) {
            return Ok(());
        }
        let why = match self.grant.can(Action::Send) {
            true => format!("the caller's role cannot send the event `{kind:.100}`"),
            false => "the caller's role cannot `send`".to_owned(),
        };
        Err(self.refuse_event(Action::Send, run, Some(kind), why).await)
    }

    /// Delivers an event, unless its key is a webhook's. Whoever spent one would have the real event taken for a repeat.
    pub async fn deliver(&self, run: &Run, delivery: Delivery) -> ApiResult<Delivered> {
        if !self.grant.is_unrestricted() && delivery.key.as_ref().is_some_and(|key| key.starts_with(webhooks::PREFIX)) {
            let why = format!("keys that start with `{}` are kept for webhooks", webhooks::PREFIX);
            return Err(self.refuse_event(Action::Send, Some(run.id()), Some(type_of(&delivery.event)), why).await);
        }
        Ok(run.deliver(delivery).await?)
    }

    /// Refuses to count or change many runs at once, unless they are those of one agent that the role reaches.
    pub(super) async fn require_agent(&self, action: Action, named: Option<&str>) -> ApiResult<()> {
        if self.grant.role.agents.is_none()
            || named.or(self.grant.only_agent()).is_some_and(|agent| self.grant.reaches_agent(agent))
        {
            return Ok(());
        }
        Err(self.refuse(action, None, "name one of the agents of the caller's role, as `?agent=`".to_owned()).await)
    }

    /// Refuses to make a root of a child whose agent the role does not name.
    pub async fn require_own_agent(&self, run: &Run) -> ApiResult<()> {
        if self.grant.role.agents.is_none() || self.grant.reaches_agent(&run.summary().await?.agent) {
            return Ok(());
        }
        Err(self
            .refuse(Action::Fork, Some(run.id()), "the caller's role cannot start this child's agent".to_owned())
            .await)
    }

    async fn refuse(&self, action: Action, run: Option<&str>, why: String) -> Refusal {
        self.refuse_event(action, run, None, why).await
    }

    async fn refuse_event(&self, action: Action, run: Option<&str>, event: Option<&str>, why: String) -> Refusal {
        self.coordinator.record_refused_event(&action.to_string(), run, event, "forbidden").await;
        Refusal::forbidden(why)
    }

    async fn reaches(&self, run: &Run) -> Result<bool, Error> {
        if !self.grant.labels.is_empty() {
            let labels = run.labels().await?;
            if self.grant.labels.iter().any(|(name, value)| labels.get(name) != Some(value)) {
                return Ok(false);
            }
        }
        Ok(self.grant.role.agents.is_none() || self.grant.reaches_agent(&run.root().await?.summary().await?.agent))
    }

    /// Says whether `id` is that of a run which the role does not reach. One that is too damaged to tell is not reached.
    async fn is_hidden(&self, id: &str) -> Result<bool, Error> {
        if self.grant.sees_every_run() {
            return Ok(false);
        }
        match async { self.reaches(&self.coordinator.run(id).await?).await }.await {
            Err(Error::NotFound(_)) => Ok(false),
            Err(Error::Damaged(_)) => Ok(true),
            reaches => Ok(!reaches?),
        }
    }

    pub async fn run(&self, id: &str) -> Result<Run, Error> {
        if self.grant.sees_every_run() {
            return self.coordinator.run(id).await;
        }
        let find = async {
            let run = self.coordinator.run(id).await?;
            Ok(self.reaches(&run).await?.then_some(run))
        };
        match find.await {
            Ok(Some(run)) => Ok(run),
            Ok(None) | Err(Error::NotFound(_) | Error::Damaged(_)) => {
                Err(Error::NotFound(format!("no run has the id `{id:.200}`")))
            }
            Err(error) => Err(error),
        }
    }

    /// Starts a run with the role's labels. Of an id that is another's, it says only that it is taken.
    pub async fn launch(&self, mut launch: Launch) -> ApiResult<Launched> {
        let id = launch.id.as_ref().map(ToString::to_string);
        self.require(Action::Start, id.as_deref()).await?;
        if self.grant.role.agents.is_some() {
            let entry = || self.coordinator.agents().into_iter().find(|agent| agent.entry).map(|agent| agent.name);
            let agent = launch.agent.as_ref().map(ToString::to_string).or_else(entry).unwrap_or_default();
            if !self.grant.reaches_agent(&agent) {
                let why = format!("the caller's role cannot start the agent `{agent:.100}`");
                return Err(self.refuse(Action::Start, id.as_deref(), why).await);
            }
        }
        // A tool may take a label for something that the server vouches for.
        let is_forced = |name: &str| self.grant.labels.is_empty() || self.grant.labels.contains_key(name);
        if let Some((name, _)) = launch.labels.iter().find(|(name, _)| !is_forced(name)) {
            let why = format!("the caller's role cannot set the label `{name:.100}`");
            return Err(self.refuse(Action::Start, id.as_deref(), why).await);
        }
        for (name, value) in &self.grant.labels {
            launch = launch.label(name, value);
        }
        let launched = self.coordinator.launch(launch).await;
        let is_hidden = match (&launched, &id) {
            (Ok(launched), _) => !launched.created && !self.reaches(&launched.run).await?,
            (Err(_), Some(id)) => self.is_hidden(id).await?,
            (Err(_), None) => false,
        };
        if is_hidden {
            return Err(Error::Conflict(format!("the id `{}` is taken", id.unwrap_or_default())).into());
        }
        Ok(launched?)
    }

    pub async fn list(&self, filter: Filter) -> Result<Page, Error> {
        let mut page = self.coordinator.list(self.narrow(filter)).await?;
        page.items = self.reached(page.items, |run| &run.id).await?;
        Ok(page)
    }

    pub async fn summaries(&self, filter: Filter) -> Result<Summaries, Error> {
        let mut page = self.coordinator.summaries(self.narrow(filter)).await?;
        page.items = self.reached(page.items, |run| &run.id).await?;
        Ok(page)
    }

    pub async fn inbox(&self, filter: InboxFilter) -> Result<Inbox, Error> {
        let filter = self.grant.labels.iter().fold(filter, |filter, (name, value)| filter.label(name, value));
        self.coordinator.inbox(self.grant.only_agent().into_iter().fold(filter, InboxFilter::agent)).await
    }

    /// Acts on the runs that `selector` picks among those that the role reaches.
    pub fn bulk(
        &self,
        action: BulkAction,
        mut selector: Selector,
        is_dry_run: bool,
    ) -> BoxStream<'static, Result<BulkOutcome, Error>> {
        // An empty selector stays empty, and so is refused rather than taken for all of the caller's runs.
        if selector != Selector::default() {
            selector = self.grant.labels.iter().fold(selector, |selector, (name, value)| selector.label(name, value));
            selector = self.grant.only_agent().into_iter().fold(selector, Selector::agent);
        }
        let bulk = Bulk::new(action, selector);
        self.coordinator.bulk(if is_dry_run { bulk.dry_run() } else { bulk })
    }

    /// Reads the audit log, which only a role that sees every run can be allowed.
    pub async fn audit(&self, filter: AuditFilter) -> Result<AuditPage, Error> {
        self.coordinator.audit(filter).await
    }

    /// Lists the workers. They serve every run, so a role that sees only some runs sees none of them.
    pub async fn workers(&self) -> Result<Vec<WorkerView>, Error> {
        if self.grant.sees_every_run() { self.coordinator.workers().await } else { Ok(Vec::new()) }
    }

    fn narrow(&self, filter: Filter) -> Filter {
        self.grant.labels.iter().fold(filter, |filter, (name, value)| filter.label(name, value))
    }

    /// Drops the runs of other agents' trees from a page, which no index can do.
    async fn reached<T>(&self, runs: Vec<T>, id: fn(&T) -> &String) -> Result<Vec<T>, Error> {
        if self.grant.role.agents.is_none() {
            return Ok(runs);
        }
        let mut reached = Vec::new();
        for run in runs {
            match self.run(id(&run)).await {
                Ok(_) => reached.push(run),
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(reached)
    }

    /// Follows a run's events, as far as the role may see them. It ends with an error when the caller's token expires.
    pub async fn events(&self, run: &Run, follow: Follow) -> Result<BoxStream<'static, Result<Frame, Error>>, Error> {
        let mut frames = run.events(follow);
        if !self.grant.can(Action::Read) {
            let root = run.root().await?.id().to_owned();
            frames = frames.try_filter_map(move |frame| ready(Ok(redact::frame(frame, &root)))).boxed();
        }
        Ok(self.until_expiry(frames))
    }

    pub fn until_expiry<T: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T, Error>>,
    ) -> BoxStream<'static, Result<T, Error>> {
        let Some(expires) = self.grant.expires else { return items };
        let expiry = Box::pin(tokio::time::sleep(expires.duration_since(SystemTime::now()).unwrap_or_default()));
        let rest = stream::try_unfold((items, expiry), |(mut items, mut expiry)| async move {
            let item = tokio::select! {
                biased;
                () = &mut expiry => return Err(Error::Unavailable("the caller's token has expired".to_owned())),
                item = items.try_next() => item?,
            };
            Ok(item.map(|item| (item, (items, expiry))))
        });
        rest.boxed()
    }

    pub async fn schedules(&self) -> Result<Vec<crate::ScheduleView>, Error> {
        let mut schedules = self.coordinator.schedules().await?;
        schedules.retain(|schedule| self.for_schedule(&schedule.name).is_ok());
        Ok(schedules)
    }

    /// Gives the coordinator if the role reaches this schedule. One with labels reaches none, since a schedule is everyone's.
    pub fn for_schedule(&self, name: &str) -> Result<&Coordinator, Error> {
        match self.coordinator.registry().schedules.get(name).and_then(|schedule| schedule.agent.as_ref()) {
            Some(agent) if self.grant.labels.is_empty() && self.grant.reaches_agent(agent) => Ok(&self.coordinator),
            _ => Err(Error::NotFound(format!("no schedule is called `{name:.100}`"))),
        }
    }

    pub fn agents(&self) -> Vec<AgentView> {
        self.coordinator.agents().into_iter().filter(|agent| self.grant.reaches_agent(&agent.name)).collect()
    }

    pub fn diagram(&self, agent: &str) -> Result<Diagram, Error> {
        if !self.grant.reaches_agent(agent) {
            return Err(Error::NotFound(format!("no agent is called `{agent:.100}`")));
        }
        self.coordinator.diagram(agent)
    }
}
