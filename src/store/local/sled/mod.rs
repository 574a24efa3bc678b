//! The default store, on sled 0.34.
//!
//! sled is slow to write a key, and rewrites its neighbours too. So a group of commits is synced as one record of a
//! write-ahead log (`wal`), and kept in memory (`changes`). A checkpoint later moves the net effect of many groups to
//! sled (`tree`), where neighbouring entries share one of sled's values (`block`).
//!
//! sled takes a damaged message for the end of its own log, and erases what follows when it opens. So its files are
//! first read without sled (`log`, `pages`). That is why its version is pinned.

mod block;
mod changes;
mod chunks;
mod engine;
mod format;
mod log;
mod pages;
mod tree;
mod wal;

pub(super) use self::format::SledFormat;
