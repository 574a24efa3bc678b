//! Plain values that every other part uses.

pub mod caller;
pub mod duration;
pub mod failure;
mod instance;
pub mod json;
pub mod labels;
pub mod limits;
mod map;
pub mod message;
pub mod names;
pub mod quota;
pub mod schema;
pub mod unknown;
pub mod usage;
pub mod value;
