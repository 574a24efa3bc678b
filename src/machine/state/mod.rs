//! What is stored of a run: its snapshot, the changes that lead to it, and the messages that it takes.

pub mod change;
pub mod chat;
pub mod diff;
pub mod estimate;
mod jobs;
mod message;
pub mod outline;
mod owner;
pub mod path;
pub mod prompt;
pub mod protocol;
pub mod queue;
mod run;
pub mod snapshot;
pub mod undo;
