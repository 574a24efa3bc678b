//! Typed access to runs.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tokio::task::JoinHandle;

use super::ended;
use crate::dsl::agent::Agent;
use crate::dsl::draft::unknown;
use crate::dsl::report::{RunState, stored};
use crate::dsl::{Payload, Topology, codec, finite, shape};
use crate::runtime::command::{Breakpoint, Command};
use crate::{Coordinator, Delivery, Error, Filter, Follow, Fork, Frame, Launch, Launched, Run, Until};

impl Coordinator {
    /// Starts a run of `A`, which is durable on return.
    ///
    /// If the id exists, this is that run; with another agent or input it is an [`Error::Conflict`].
    pub async fn start<A: Agent>(&self, id: &str, input: A::Input) -> Result<Handle<A>, Error> {
        self.start_as(launch::<A>(id, input)?).await
    }

    /// As [`start`](Self::start), but the run pauses when `until` holds, before its next work begins.
    pub async fn start_until<A: Agent>(&self, id: &str, input: A::Input, until: Until) -> Result<Handle<A>, Error> {
        self.start_as(launch::<A>(id, input)?.until(until)).await
    }

    async fn start_as<A: Agent>(&self, launch: Launch) -> Result<Handle<A>, Error> {
        if self.is_earlier(A::NAME, A::VERSION) {
            return Err(Error::Conflict(format!(
                "version {} of `{}` is kept only for the runs that it has",
                A::VERSION,
                A::NAME
            )));
        }
        let Launched { run, created } = self.launch(launch).await?;
        if created { Ok(Handle::new(run)) } else { self.adopt(run).await }
    }

    /// The run with this id. If it is another agent's, or does not fit its migration, that is an [`Error::Conflict`].
    pub async fn get<A: Agent>(&self, id: &str) -> Result<Handle<A>, Error> {
        self.adopt(self.run(id).await?).await
    }

    /// Returns the nodes and edges of a registered agent, if it is a graph.
    pub fn topology(&self, agent: &str) -> Option<Topology> {
        Topology::of(&self.definition(agent)?.agent)
    }

    fn is_earlier(&self, agent: &str, version: &str) -> bool {
        self.registry().earlier.contains_key(&(agent.into(), version.into()))
    }

    async fn adopt<A: Agent>(&self, run: Run) -> Result<Handle<A>, Error> {
        let head = self.engine().journal.head_again(&run.path).await?;
        let agent = head.agent.label();
        if agent != A::NAME {
            return Err(Error::Conflict(format!(
                "`{}` is a run of the agent `{agent}`, not of `{}`",
                run.id(),
                A::NAME
            )));
        }
        // While two versions are live, the types of one must not read the runs of the other.
        let version = self.registry().migration(&head.agent).map_or(&head.agent.version, |(_, new)| &new.agent.version);
        if version != A::VERSION && (self.is_earlier(agent, version) || self.is_earlier(agent, A::VERSION)) {
            let id = run.id();
            return Err(Error::Conflict(format!(
                "`{id}` is a run of version {version} of `{agent}`, not of version {}",
                A::VERSION
            )));
        }
        if head.ended.is_none() && self.registry().migration(&head.agent).is_some() {
            run.submit(Command::Migrate).await?;
        }
        Ok(Handle::new(run))
    }
}

fn launch<A: Agent>(id: &str, input: A::Input) -> Result<Launch, Error> {
    Ok(Launch::agent(A::NAME).id(id).input(to_json(input, Error::InvalidInput)?))
}

impl Until {
    /// Holds when the predicate does, on the context or a part of it. A context that is no `C` never matches.
    pub fn context<C: DeserializeOwned>(holds: impl Fn(&C) -> bool + Send + Sync + 'static) -> Self {
        Self(Breakpoint::Closure(Arc::new(move |_, _, context| context.decode().is_ok_and(|context| holds(&context)))))
    }
}

fn to_json(value: impl Serialize, error: fn(String) -> Error) -> Result<Json, Error> {
    let json = finite::check(&value).and_then(|()| serde_json::to_value(value));
    json.map_err(|why| error(format!("the value is not JSON: {why}")))
}

/// A run of agent `A`. Dropping a handle does nothing to the run.
pub struct Handle<A> {
    run: Run,
    agent: PhantomData<fn() -> A>,
}

/// An emitted event, with its place in the run's stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Emitted<E> {
    /// Give it to [`Handle::events_after`] to go on from here, in this process or another.
    pub cursor: String,
    /// The step that emitted it.
    pub step: u64,
    /// The event.
    pub event: E,
}

impl<A: Agent> Handle<A> {
    fn new(run: Run) -> Self {
        Self { run, agent: PhantomData }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        self.run.id()
    }

    /// The same run without its types, for its history, its built-in events, `pause`, `resume` and `retry`.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Delivers an event, which is durable on return. One that nothing takes is an [`Error::NotAccepted`].
    pub async fn send(&self, event: A::Event) -> Result<(), Error> {
        self.run.send(to_json(event, Error::InvalidEvent)?).await
    }

    /// As [`send`](Self::send), but a repeat of the key changes nothing and succeeds. Says whether this was the first.
    pub async fn send_once(&self, key: &str, event: A::Event) -> Result<bool, Error> {
        Ok(!self.run.deliver(Delivery::new(to_json(event, Error::InvalidEvent)?).key(key)).await?.duplicate)
    }

    /// As [`send`](Self::send), and gives the state that this very event led to, whatever has happened since.
    ///
    /// Where no [step](crate::Delivered::step) is known to have taken the event, as in a paused run, it gives the state
    /// that the run is in.
    pub async fn apply(&self, event: A::Event) -> Result<RunState<A::Context>, Error> {
        match self.run.deliver(Delivery::new(to_json(event, Error::InvalidEvent)?)).await?.step {
            Some(step) => self.state_at(step).await,
            None => self.state().await,
        }
    }

    /// Where the run stands now.
    pub async fn state(&self) -> Result<RunState<A::Context>, Error> {
        let mut view = self.run.view().await?;
        if view.status.is_ended() {
            ended::update_view::<A>(&self.run, &mut view).await?;
        }
        RunState::of(view)
    }

    /// Where the run stood after an earlier step.
    pub async fn state_at(&self, step: u64) -> Result<RunState<A::Context>, Error> {
        RunState::of(self.run.view_at(step).await?)
    }

    /// Waits until the run has ended, is paused, or has nothing in flight, and says where it stands.
    pub async fn settled(&self) -> Result<RunState<A::Context>, Error> {
        self.run.settle(Duration::ZERO).await?;
        self.state().await
    }

    /// Waits for the run's end. A run that failed or was cancelled gives an [`Error::Failed`].
    pub async fn output(&self) -> Result<A::Output, Error> {
        let output = self.run.outcome().await?;
        match stored(codec::output, &output) {
            Ok(output) => Ok(output),
            Err(_) => stored(codec::output, &ended::update_output::<A>(&self.run, output).await?),
        }
    }

    /// Gives its latest child of this name, which must be a run of `C`. An item of `each` is called `name[index]`.
    pub async fn child<C: Agent>(&self, name: &str) -> Result<Handle<C>, Error> {
        let latest = self.child_ids(Filter::default()).await?.into_iter().rfind(|(called, _)| called == name);
        let missing = || Error::NotFound(format!("the run `{}` has no child `{name}`", self.id()));
        self.run.coordinator.get(&latest.ok_or_else(missing)?.1).await
    }

    /// Gives its children that are runs of `C`, ended or not, oldest first and each with its name.
    pub async fn children<C: Agent>(&self) -> Result<Vec<(String, Handle<C>)>, Error> {
        let mut children = Vec::new();
        for (name, id) in self.child_ids(Filter::default().agent(C::NAME)).await? {
            children.push((name, self.run.coordinator.get(&id).await?));
        }
        Ok(children)
    }

    async fn child_ids(&self, filter: Filter) -> Result<Vec<(String, String)>, Error> {
        let (mut found, mut filter) = (Vec::new(), filter.parent(self.id()));
        loop {
            let page = self.run.coordinator.summaries(filter.clone()).await?;
            found.extend(page.items.into_iter().map(|child| (child.name.unwrap_or_default(), child.id)));
            let Some(cursor) = page.next else { return Ok(found) };
            filter = filter.after(cursor);
        }
    }

    /// Cancels the run and its descendants.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.run.cancel().await
    }

    /// A new, paused run from an earlier step, with the context as `change` leaves it. This run is untouched.
    pub async fn fork(&self, step: u64, id: &str, change: impl FnOnce(&mut A::Context)) -> Result<Self, Error> {
        let before = self.run.view_at(step).await?.context;
        let mut context = stored(codec::context, &before.clone().into())?;
        change(&mut context);
        let after = to_json(context, Error::InvalidInput)?;
        let fields = before.as_object().into_iter().chain(after.as_object()).flat_map(|fields| fields.keys());
        let changed = fields.filter(|field| before[field] != after[field]).map(|field| (field, after[field].clone()));
        Ok(Self::new(self.run.fork(Fork { is_typed: true, ..Fork::at(step).id(id).set(changed.collect()) }).await?))
    }

    /// All that the run has emitted and will emit, in order. The stream ends when the run does.
    pub fn events(&self) -> BoxStream<'static, Result<A::Emit, Error>> {
        self.events_after(None).map_ok(|emitted| emitted.event).boxed()
    }

    /// As [`events`](Self::events), with cursors, from just after one of them or from the start.
    pub fn events_after(&self, cursor: Option<&str>) -> BoxStream<'static, Result<Emitted<A::Emit>, Error>> {
        let follow = cursor.map_or_else(Follow::default, |cursor| Follow::default().after(cursor));
        self.own_frames(follow).map(|frame| emitted(frame?)).boxed()
    }

    fn own_frames(&self, follow: Follow) -> BoxStream<'static, Result<Frame, Error>> {
        self.run.events(follow).try_filter(|frame| future::ready(!frame.built_in)).boxed()
    }

    /// As [`on`](Self::on), for the emitted event whose payload is a `P`.
    pub fn on_event<P: Payload<A::Emit>>(
        &self,
        handler: impl Fn(P) + Send + Sync + 'static,
    ) -> Result<Listener, Error> {
        self.on(P::TYPE, move |event| {
            if let Some(payload) = P::from_event(event) {
                handler(payload);
            }
        })
    }

    /// Calls `handler` with each event of this `type`, or with `*` of any, that the run has emitted and will emit.
    ///
    /// The calls come in order, on a thread that may block. However slow the handler is, and even if it panics, the
    /// run goes on as it would have, and the handler still gets the later events.
    pub fn on(&self, kind: &str, handler: impl Fn(A::Emit) + Send + Sync + 'static) -> Result<Listener, Error> {
        let kinds = shape::events::<A::Emit>().map_err(Error::InvalidEvent)?;
        if kind != "*" && !kinds.contains_key(kind) {
            return Err(Error::InvalidEvent(unknown("emitted event", kind, kinds.keys())));
        }
        let (mut frames, kind, handler) = (self.own_frames(Follow::default()), kind.to_owned(), Arc::new(handler));
        Ok(Listener(tokio::spawn(async move {
            while let Some(frame) = frames.try_next().await? {
                if kind == "*" || frame.event["type"] == *kind {
                    let (handler, event) = (handler.clone(), emitted(frame)?.event);
                    if let Err(panic) = tokio::task::spawn_blocking(move || handler(event)).await {
                        tracing::warn!(event = kind, "a handler failed: {panic}");
                    }
                }
            }
            Ok(())
        })))
    }
}

fn emitted<E: DeserializeOwned>(frame: Frame) -> Result<Emitted<E>, Error> {
    let event = stored(codec::event, &frame.event.into())?;
    Ok(Emitted { cursor: frame.id.unwrap_or_default(), step: frame.step, event })
}

impl<A> Clone for Handle<A> {
    fn clone(&self) -> Self {
        Self { run: self.run.clone(), agent: PhantomData }
    }
}

impl<A: Agent> std::fmt::Debug for Handle<A> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").field("agent", &A::NAME).field("id", &self.id()).finish()
    }
}

/// A handler given to [`Handle::on`]. It listens until the run ends, even if this is dropped.
#[derive(Debug)]
pub struct Listener(JoinHandle<Result<(), Error>>);

impl Listener {
    /// Waits until the run has ended and the handler has had all its events.
    pub async fn finished(self) -> Result<(), Error> {
        self.0.await.map_err(|why| Error::Unavailable(format!("the listener stopped: {why}")))?
    }

    /// Stops listening. A call that is under way finishes.
    pub fn stop(self) {
        self.0.abort();
    }
}
