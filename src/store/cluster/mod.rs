//! Stores on a database server, which any number of coordinators share as nodes.
//!
//! A lease names a node, and lasts while that node renews its own record by the server's clock. Every write is part of
//! a numbered exchange that the server checks against this record: that fences off a node which was given up, and lets
//! one that missed a reply ask again without the exchange being applied twice.

mod address;
mod messages;
mod node;
mod plan;
#[cfg(feature = "postgres")]
pub(super) mod postgres;
#[cfg(feature = "postgres")]
mod postgres_options;
#[cfg(feature = "postgres")]
mod postgres_reads;
#[cfg(feature = "redis")]
pub(super) mod redis;
mod server;
#[cfg(test)]
pub(crate) mod simulated;
mod store;
mod sync_loop;
