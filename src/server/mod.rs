//! The HTTP API, its event streams and the inspector, as an [`axum::Router`].
//!
//! ```no_run
//! use dormouse::{Coordinator, Manifest, server::Api};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let coordinator = Coordinator::builder().manifest(Manifest::load("agent.yaml")?).start().await?;
//! let app = axum::Router::new().nest("/dormouse", Api::new(coordinator).router());
//! axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, app).await?;
//! # Ok(())
//! # }
//! ```

mod access;
mod admission;
mod ag_ui;
mod agents;
mod answer;
mod audit;
mod built_in_events;
mod bulk;
mod calls;
mod connections;
mod conversations;
mod error;
mod events;
mod extract;
mod guard;
mod health;
mod inbox;
mod inspector;
mod metrics;
mod openapi;
mod recording;
mod runs;
mod schedules;
mod stream;
mod upgrade;
mod workers;

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{FromRef, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::net::TcpListener;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub use self::access::Access;
use self::access::gate::{self, Credentials, Gate};
use self::access::{Unscoped, me, webhooks};
use self::admission::Budget;
use self::guard::Guard;
pub use self::guard::Origin;
use self::metrics::Metrics;
use crate::{Caller, Coordinator};

/// Builds the routes that `dormouse serve` serves.
///
/// With no [`token`](Self::token) or [`access`](Self::access), they answer only requests addressed to a loopback name, and none that a page of
/// another origin makes.
#[must_use]
pub struct Api {
    coordinator: Coordinator,
    guard: Guard,
    credentials: Credentials,
}

impl Api {
    /// The routes for this coordinator's agents and runs.
    pub fn new(coordinator: Coordinator) -> Self {
        Self { coordinator, guard: Guard::default(), credentials: Credentials::default() }
    }

    /// Requires this bearer token everywhere but at `/healthz`, `/readyz` and the inspector's static files.
    pub fn token(mut self, token: &str) -> Self {
        self.credentials.token = Some(blake3::hash(token.as_bytes()));
        self
    }

    /// Admits the callers of an access file, each to what its role allows. A [`token`](Self::token) still allows everything.
    ///
    /// Pass [`Access::variables`] to [`Builder::hide_env`](crate::Builder::hide_env), so that no tool gets the secrets.
    pub fn access(mut self, access: Access) -> Self {
        self.credentials.access = Some(access);
        self
    }

    /// Finds the caller of each request by a check of your own. If that gives `None`, the bearer token is tried.
    ///
    /// With an [`access`](Self::access) file, the caller's role must be one of its roles. Without, it may do everything.
    pub fn authenticate<F>(mut self, check: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Caller>> + Send + 'static,
    {
        self.credentials.authenticate = Some(Box::new(move |request| Box::pin(check(request))));
        self
    }

    /// Admits requests from pages of this origin, with CORS, and requests addressed to its host.
    pub fn allow_origin(mut self, origin: Origin) -> Self {
        self.guard.origins.push(origin);
        self
    }

    /// Admits any `Host` with no token, for when a proxy or your own middleware decides who may call.
    pub fn allow_anonymous(mut self) -> Self {
        self.guard.any_host = true;
        self
    }

    /// Serves the routes until `shutdown` completes and the requests under way are answered.
    ///
    /// Unlike [`axum::serve()`], it limits the number of connections, and closes those that are idle or never read.
    /// Event streams end when the coordinator stops, so shut that down too.
    pub async fn serve(self, listener: TcpListener, shutdown: impl Future<Output = ()>) {
        connections::serve(listener, self.router(), shutdown).await;
    }

    /// The routes, to serve as they are or to nest under a path of your own.
    pub fn router(self) -> Router {
        let guard = Arc::new(Guard { needs_token: self.credentials.need_token(), ..self.guard });
        let (webhooks, budget) = (Extension(self.credentials.webhooks()), Budget::default());
        let gate = Gate::new(self.credentials, self.coordinator.clone(), budget.clone());
        let shared = Shared { coordinator: self.coordinator, metrics: Arc::default() };
        let (open, mut document) =
            OpenApiRouter::new().routes(routes!(health::health)).routes(routes!(health::ready)).split_for_parts();
        let (guarded, described) = guarded_routes().split_for_parts();
        document.merge(described);
        let (never_busy, described) = OpenApiRouter::new().routes(routes!(metrics::get_metrics)).split_for_parts();
        document.merge(described);
        let (signed, described) = OpenApiRouter::new().routes(routes!(webhooks::receive_webhook)).split_for_parts();
        document.merge(described);

        // Each layer costs every request some allocations and a clone of all below it, so there are few.
        let mut router = guarded
            .merge(openapi::route(document))
            .route_layer(from_fn_with_state(gate.clone(), gate::enter))
            .merge(never_busy.route_layer(from_fn_with_state(gate, gate::enter_when_full)))
            .merge(signed.route_layer(webhooks).route_layer(from_fn_with_state(budget, admission::admit)))
            .merge(open)
            .merge(inspector::routes())
            .fallback(error::no_route)
            .method_not_allowed_fallback(error::wrong_method);
        if let Some(cors) = guard.cors() {
            router = router.layer(cors);
        }
        router.layer(from_fn_with_state((guard, shared.metrics.clone()), guard_and_count)).with_state(shared)
    }
}

/// The outermost middleware, which every request and every answer passes.
async fn guard_and_count(
    State((guard, metrics)): State<(Arc<Guard>, Arc<Metrics>)>,
    request: Request,
    next: Next,
) -> Response {
    let pattern = request.extensions().get::<MatchedPath>().cloned();
    let (method, started) = (request.method().clone(), Instant::now());
    let source = guard::refuse_foreign(&guard, &request);
    let mut response = match source {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    guard::add_security_headers(response.headers_mut());
    metrics.count(&method, pattern.as_ref(), response.status(), started.elapsed());
    response
}

fn guarded_routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(conversations::post_message))
        .routes(routes!(conversations::get_conversation))
        .routes(routes!(runs::start_run, runs::list_runs))
        .routes(routes!(runs::get_run, runs::delete_run))
        .routes(routes!(runs::get_history))
        .routes(routes!(calls::list_calls))
        .routes(routes!(recording::get_recording))
        .routes(routes!(runs::cancel_run))
        .routes(routes!(runs::pause_run))
        .routes(routes!(runs::resume_run))
        .routes(routes!(runs::retry_run))
        .routes(routes!(runs::fork_run))
        .routes(routes!(upgrade::upgrade_run))
        .routes(routes!(bulk::act_on_many))
        .routes(routes!(inbox::list_inbox))
        .routes(routes!(events::send_event))
        .routes(routes!(events::send_webhook))
        .routes(routes!(stream::stream_events))
        .routes(routes!(ag_ui::run_agent))
        .routes(routes!(workers::register_worker, workers::list_workers))
        .routes(routes!(workers::remove_worker))
        .routes(routes!(workers::poll_for_calls))
        .routes(routes!(audit::list_audit))
        .routes(routes!(schedules::list_schedules))
        .routes(routes!(schedules::pause_schedule))
        .routes(routes!(schedules::resume_schedule))
        .routes(routes!(schedules::trigger_schedule))
        .routes(routes!(me::get_me))
        .routes(routes!(agents::list_agents))
        .routes(routes!(agents::get_agent_graph))
        .routes(routes!(agents::get_run_graph))
}

#[derive(Clone)]
struct Shared {
    coordinator: Coordinator,
    metrics: Arc<Metrics>,
}

impl FromRef<Shared> for Unscoped {
    fn from_ref(shared: &Shared) -> Self {
        Self(shared.coordinator.clone())
    }
}
