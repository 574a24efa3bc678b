//! What a database server must do for a cluster. All of a node's writes go through one atomic call, the exchange.

use std::time::Duration;

use async_trait::async_trait;

use crate::store::scan::KeyRange;

/// The version of what nodes keep on a server. The first exchange of a node moves an earlier layout on to this one,
/// which the nodes of earlier versions cannot write to.
pub(super) const LAYOUT: i32 = 2;

/// The most messages that one exchange fetches.
pub(super) const MAIL_LIMIT: usize = 256;

#[async_trait]
pub(super) trait Server: Send + Sync + 'static {
    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, ServerError>;

    async fn scan(&self, range: &KeyRange, limit: i64, reverse: bool) -> Result<Vec<(Vec<u8>, Vec<u8>)>, ServerError>;

    /// Finds the node that has the lease of `tree`.
    async fn owner(&self, tree: &str) -> Result<Option<String>, ServerError>;

    /// Lists the trees of all nodes but this one.
    async fn leased_except(&self, node: &str) -> Result<Vec<String>, ServerError>;

    async fn exchange(&self, exchange: &Exchange<'_>) -> Result<Outcome, ServerError>;

    /// Reads the serial of the last exchange of `node` that the server remembers, or 0.
    async fn last_serial(&self, node: &str) -> Result<i64, ServerError>;

    /// Tells nodes that they have mail. They may never hear it.
    async fn notify(&self, nodes: &[String]) -> Result<(), ServerError>;

    /// Reports the node named by each notification, until the connection fails.
    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<(), ServerError>;

    async fn close(&self) {}
}

/// Carried out once, and only if the node is alive and `serial` follows its last. It also renews the node's leases.
pub(super) struct Exchange<'a> {
    pub node: &'a str,
    /// 1 registers the node.
    pub serial: i64,
    pub lease: Duration,
    /// Whether to end the nodes whose time has run out, and so free their trees.
    pub reaps: bool,
    pub profile: &'a [u8],
    /// Nodes to forget: earlier sessions of this one, or itself when it leaves.
    pub retired: &'a [String],
    pub releases: &'a [String],
    pub claims: &'a [String],
    pub writes: &'a Writes<'a>,
    /// Each with the node that it is for.
    pub messages: &'a [(String, Vec<u8>)],
    /// Messages to this node that it has taken in.
    pub read: &'a [i64],
}

/// The net effect of a group, each list sorted by key. None of it is applied if a key to create exists.
#[derive(Default)]
pub(super) struct Writes<'a> {
    pub creates: Vec<(&'a str, &'a [u8])>,
    pub puts: Vec<(&'a str, &'a [u8])>,
    /// Applied last.
    pub deletes: Vec<&'a str>,
}

pub(super) struct Outcome {
    /// Whether the exchange was carried out, now or by an earlier attempt.
    pub done: bool,
    /// Whether the node still has its leases.
    pub alive: bool,
    /// Whether the server has no room for more entries.
    pub is_full: bool,
    /// Whether the writes were left out for that reason. Writes that only delete never are.
    pub is_refused: bool,
    /// The keys to create that exist.
    pub conflicts: Vec<Vec<u8>>,
    /// The claims that the node holds.
    pub granted: Vec<String>,
    /// The living nodes and their profiles.
    pub members: Vec<(String, Vec<u8>)>,
    pub mail: Vec<(i64, Vec<u8>)>,
}

#[derive(Clone)]
pub(super) struct ServerError {
    pub message: String,
    /// Whether trying again may help.
    pub is_transient: bool,
}

impl ServerError {
    pub fn timed_out() -> Self {
        Self { message: "the server does not answer".into(), is_transient: true }
    }

    /// Refuses a layout that a later Dormouse made.
    pub fn check_layout(version: i32) -> Result<(), Self> {
        if version <= LAYOUT {
            return Ok(());
        }
        let message =
            format!("its layout has version {version}, and this Dormouse knows only up to {LAYOUT}; upgrade it");
        Err(Self { message, is_transient: false })
    }
}
