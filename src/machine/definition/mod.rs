//! Agents as data, from a manifest or from Rust.

pub mod acceptable;
pub mod action;
pub mod agent;
#[cfg_attr(not(feature = "cron"), path = "no_calendar.rs")]
mod calendar;
pub mod chart;
pub mod chat;
pub mod check;
pub mod expression;
pub mod flow;
pub mod graph;
pub mod memory;
pub mod migration;
pub mod outline;
pub mod program;
pub mod reducer;
pub mod registry;
pub mod schedule;
pub mod script;
pub mod source;
pub mod state_set;
