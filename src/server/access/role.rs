//! What a role allows, and what that comes to for one caller.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::template::Template;
use crate::Caller;

/// Something that a role can be allowed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Read,
    Start,
    Send,
    Stream,
    Pause,
    Resume,
    Cancel,
    Retry,
    Fork,
    Upgrade,
    Delete,
    Audit,
    Metrics,
    Work,
}

impl Action {
    pub const ALL: [Self; 14] = {
        use Action::*;
        [Read, Start, Send, Stream, Pause, Resume, Cancel, Retry, Fork, Upgrade, Delete, Audit, Metrics, Work]
    };

    pub fn parse(name: &str) -> Option<Self> {
        Self::deserialize(Value::from(name)).ok()
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

pub struct Role {
    pub can: BTreeSet<Action>,
    /// The agents of the roots that it reaches. `None` is all.
    pub agents: Option<BTreeSet<String>>,
    /// The types of the events that it may send. `None` is all.
    pub events: Option<BTreeSet<String>>,
    pub labels: BTreeMap<String, Template>,
}

impl Role {
    pub fn unrestricted() -> Self {
        Self { can: Action::ALL.into(), agents: None, events: None, labels: BTreeMap::new() }
    }
}

/// A role as it applies to one request.
pub struct Grant {
    /// `None` on a server that does not tell callers apart.
    pub caller: Option<Caller>,
    pub role: Arc<Role>,
    /// Forced on the runs that the caller starts. Runs without them are hidden.
    pub labels: BTreeMap<String, String>,
    /// When the caller's token runs out.
    pub expires: Option<SystemTime>,
}

impl Grant {
    pub fn anonymous() -> Self {
        Self { caller: None, role: Arc::new(Role::unrestricted()), labels: BTreeMap::new(), expires: None }
    }

    /// Works out the role's labels for `caller`.
    pub fn new(caller: Caller, role: Arc<Role>, expires: Option<SystemTime>) -> Result<Self, String> {
        let fields = caller.to_json();
        let mut labels = BTreeMap::new();
        for (name, template) in &role.labels {
            let value = template
                .render(&fields)
                .map_err(|why| format!("the caller has no value for the label `{name}`: {why}"))?;
            labels.insert(name.clone(), value);
        }
        Ok(Self { caller: Some(caller), role, labels, expires })
    }

    pub fn can(&self, action: Action) -> bool {
        self.role.can.contains(&action)
    }

    pub fn reaches_agent(&self, name: &str) -> bool {
        self.role.agents.as_ref().is_none_or(|agents| agents.contains(name))
    }

    /// Gives the role's agent, if it reaches just one.
    pub fn only_agent(&self) -> Option<&str> {
        let agents = self.role.agents.as_ref()?;
        if agents.len() == 1 { agents.first().map(String::as_str) } else { None }
    }

    pub fn sees_every_run(&self) -> bool {
        self.labels.is_empty() && self.role.agents.is_none()
    }

    pub fn sends_every_event(&self) -> bool {
        self.can(Action::Send) && self.role.events.is_none()
    }

    pub fn is_unrestricted(&self) -> bool {
        self.sees_every_run() && self.role.events.is_none() && self.role.can.len() == Action::ALL.len()
    }
}
