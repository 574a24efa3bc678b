//! Drives runs: takes their steps in actors, commits them in groups, and only then acts on them.
//!
//! | part | job |
//! |---|---|
//! | `tree` | the state of a root run and its descendants, behind one lock |
//! | `run` | the actor that takes one run's steps |
//! | `calls` | making the calls that durable steps ask for |
//! | `limits` | rates and concurrency limits that all nodes share |
//! | `background` | the loops: committing, observers, hibernation, sweeps, restarting actors |
//! | [`engine`] | joins the parts, and carries out what trees ask for |
//! | [`startup`], [`routing`], [`waiting`] | the ways in |

mod background;
pub mod backlog;
mod calls;
pub mod catalog;
pub mod command;
pub mod counters;
pub mod drafts;
pub mod engine;
mod error;
mod fair;
pub mod host;
mod limits;
mod owner;
mod pace;
mod peers;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "workers poll only over HTTP"))]
pub mod pool;
pub mod routing;
mod run;
pub mod settings;
pub mod shared;
pub mod signals;
mod spans;
pub mod startup;
mod tool_versions;
mod tree;
pub mod upgrade;
pub mod waiting;
mod wire;
#[cfg_attr(not(feature = "server"), allow(dead_code, reason = "workers poll only over HTTP"))]
pub mod workers;

pub use background::retention::prune;
pub use background::sweep::interrupted;
pub use background::trimming::trim;
