//! The middleware that finds a request's caller, and refuses what the caller's role does not name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::RequestPartsExt;
use axum::extract::{MatchedPath, NestedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::file::Access;
use super::jwt::Rejection;
use super::redact;
use super::role::{Action, Grant, Role};
use super::routes::{self, Need};
use super::scoped::Scoped;
use super::webhooks::{self, Webhooks};
use crate::machine::definition::chat::MESSAGE;
use crate::server::admission::Budget;
use crate::server::error::{ApiResult, Refusal};
use crate::server::extract::{Path, Query};
use crate::{Caller, Coordinator, Error};

pub type Authenticate = Box<dyn Fn(Parts) -> BoxFuture<'static, Option<Caller>> + Send + Sync>;

/// The ways in which a caller may be known. With none, anyone may do anything.
#[derive(Default)]
pub struct Credentials {
    /// Hashes compare in constant time, and this way the token itself is not kept.
    pub token: Option<blake3::Hash>,
    pub access: Option<Access>,
    pub authenticate: Option<Authenticate>,
}

pub struct Gate {
    credentials: Credentials,
    coordinator: Coordinator,
    anonymous: Arc<Grant>,
    budget: Budget,
}

impl Credentials {
    /// Whether only a bearer token gets a request in. A program's own check may go by a cookie.
    pub fn need_token(&self) -> bool {
        (self.token.is_some() || self.access.is_some()) && self.authenticate.is_none()
    }

    pub fn webhooks(&self) -> Webhooks {
        self.access.as_ref().map(|access| access.webhooks.clone()).unwrap_or_default()
    }
}

impl Gate {
    pub fn new(credentials: Credentials, coordinator: Coordinator, budget: Budget) -> Arc<Self> {
        if let Some(access) = &credentials.access {
            access.warn_of_unknown_agents(&coordinator);
        }
        Arc::new(Self { credentials, coordinator, anonymous: Arc::new(Grant::anonymous()), budget })
    }

    async fn identify(&self, parts: &Parts) -> ApiResult<Arc<Grant>> {
        let Credentials { token, access, authenticate } = &self.credentials;
        if let Some(authenticate) = authenticate {
            if let Some(caller) = authenticate(parts.clone()).await {
                return self.grant(caller, None);
            }
        } else if token.is_none() && access.is_none() {
            return Ok(self.anonymous.clone());
        }
        let given = bearer_token(&parts.headers)
            .ok_or_else(|| Refusal::unauthorized("this route needs the header `Authorization: Bearer TOKEN`"))?;
        let hash = blake3::hash(given.as_bytes());
        if *token == Some(hash) {
            return Ok(self.anonymous.clone());
        }
        let wrong = || Refusal::unauthorized("the bearer token is wrong");
        let access = access.as_ref().ok_or_else(wrong)?;
        if let Some((_, caller)) = access.callers.iter().find(|(token, _)| *token == hash) {
            return self.grant(caller.clone(), None);
        }
        let (jwt, role_source) = access.jwt.as_ref().ok_or_else(wrong)?;
        let claims = Box::pin(jwt.verify(given)).await.map_err(|rejection| match rejection {
            Rejection::Invalid(why) => Refusal::unauthorized(why),
            Rejection::Unavailable => {
                Error::Unavailable("the keys of the token's issuer cannot be fetched".to_owned()).into()
            }
        })?;
        let role = access
            .role_in(role_source, &claims)
            .ok_or_else(|| Refusal::forbidden("the token names no role of this server"))?;
        let name = claims["sub"]
            .as_str()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Refusal::unauthorized("the token's `sub` is empty"))?;
        // Guards and the audit log know a caller by name alone.
        if name.starts_with(webhooks::PREFIX) || access.callers.iter().any(|(_, caller)| caller.name == name) {
            return Err(Refusal::forbidden("the token's `sub` is the name of another caller of this server"));
        }
        let lifetime = claims["exp"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let expires = lifetime.and_then(|lifetime| SystemTime::UNIX_EPOCH.checked_add(lifetime));
        self.grant(Caller::new(name.to_owned()).role(role).claims(claims), expires)
    }

    fn grant(&self, caller: Caller, expires: Option<SystemTime>) -> ApiResult<Arc<Grant>> {
        let role = match &self.credentials.access {
            Some(access) => caller.role.as_ref().and_then(|role| access.roles.get(role)).cloned(),
            None => Some(Arc::new(Role::unrestricted())),
        };
        let role = role.ok_or_else(|| Refusal::forbidden("the caller has no role of this server"))?;
        Grant::new(caller, role, expires).map(Arc::new).map_err(Refusal::forbidden)
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
}

/// What the gate has learnt of a request's route.
struct Route {
    pattern: String,
    need: Need,
    parameters: HashMap<String, String>,
}

impl Route {
    async fn of(parts: &mut Parts) -> ApiResult<Self> {
        let matched = parts.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
        let nesting = parts.extensions.get::<NestedPath>().map_or("", |path| path.as_str().trim_end_matches('/'));
        let pattern = matched.strip_prefix(nesting).unwrap_or_default().to_owned();
        let Path(parameters) = parts.extract().await?;
        Ok(Self { need: routes::need(&parts.method, &pattern), pattern, parameters })
    }

    fn bulk_action(&self) -> ApiResult<Action> {
        self.parameter("action")
            .and_then(Action::parse)
            .ok_or_else(|| Refusal::forbidden("the caller's role names no such action"))
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }
}

/// Lets a request in if its caller may make it, and the server has room for it.
pub async fn enter(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    let restricted = check_route(&gate, &mut parts).await?;
    let admitted = gate.budget.admit(&parts.headers, body).await?;
    let mut redacts = false;
    if let Some((scoped, route)) = restricted {
        Box::pin(check_request(&scoped, &route, &mut parts, &admitted.body)).await?;
        redacts = route.need.answers_with_run() && !scoped.can_read();
    }
    let response = admitted.run(parts, next).await;
    Ok(if redacts { redact::answer(response).await } else { response })
}

/// As [`enter`], for a route that reads no body and must answer however full the server is.
pub async fn enter_when_full(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> ApiResult<Response> {
    let (mut parts, body) = request.into_parts();
    check_route(&gate, &mut parts).await?;
    Ok(next.run(Request::from_parts(parts, body)).await)
}

/// Finds the caller, and checks that the caller may use the route. Gives `None` for one who may do anything.
async fn check_route(gate: &Gate, parts: &mut Parts) -> ApiResult<Option<(Scoped, Route)>> {
    let scoped = Scoped::new(&gate.coordinator, gate.identify(parts).await?);
    if scoped.grant().is_unrestricted() {
        parts.extensions.insert(scoped);
        return Ok(None);
    }
    parts.extensions.insert(scoped.clone());
    let route = Route::of(parts).await?;
    match route.need {
        // A send is checked once its event's type is known, so that the audit log has that.
        Need::SignIn | Need::Action(Action::Send) => {}
        Need::Action(action) => scoped.require(action, route.parameter("id")).await?,
        Need::Bulk => scoped.require(route.bulk_action()?, None).await?,
        Need::Everything => {
            return Err(Refusal::forbidden("this route is only for a role that can do all, on all runs"));
        }
    }
    Ok(Some((scoped, route)))
}

/// Checks what the query and the body ask for beyond the route's own action.
async fn check_request(scoped: &Scoped, route: &Route, parts: &mut Parts, body: &[u8]) -> ApiResult<()> {
    /// Unlike a JSON value, this refuses a field that is given twice.
    #[derive(Default, Deserialize)]
    struct Asked {
        r#type: Option<String>,
        until: Option<IgnoredAny>,
        upgrade: Option<IgnoredAny>,
    }
    let asked = || match body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(body) {
        [] => Ok(Asked::default()),
        json => serde_json::from_slice(json).map_err(|error| Refusal::invalid_input(format_args!("the body: {error}"))),
    };
    let id = route.parameter("id");
    if route.need == Need::Action(Action::Send) && !scoped.grant().sends_every_event() {
        let kind = match route.parameter("type") {
            Some(kind) => kind.to_owned(),
            None if route.pattern == "/messages" => MESSAGE.to_owned(),
            None => asked()?.r#type.unwrap_or_default(),
        };
        scoped.require_sending(&kind, id).await?;
    }
    let Query::<Vec<(String, String)>>(query) = parts.extract().await?;
    if query.iter().any(|(name, value)| name == "upgrade" && value != "false") {
        scoped.require(Action::Upgrade, id).await?;
    }
    // The handlers refuse a parameter that is given twice.
    let agent = query.iter().find(|(name, _)| name == "agent").map(|(_, agent)| agent.as_str());
    match route.pattern.as_str() {
        "/inbox" => scoped.require_agent(Action::Read, agent).await,
        "/bulk/{action}" => scoped.require_agent(route.bulk_action()?, agent).await,
        "/runs/{id}/retry" if asked()?.upgrade.is_some() => scoped.require(Action::Upgrade, id).await,
        // Whether a condition pauses the run tells of its context.
        "/runs/{id}/resume" if asked()?.until.is_some() => scoped.require(Action::Read, id).await,
        _ => Ok(()),
    }
}
