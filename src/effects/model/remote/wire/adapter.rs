//! What every adapter does.

use serde_json::Value as Json;

use super::reply::Received;
use super::request::WireRequest;
use crate::effects::model::provider::Deltas;

pub trait Adapter: Sync {
    /// Gives the path below the base URL, and the query that the API adds to it.
    fn endpoint(&self, request: &WireRequest<'_>) -> (String, Option<&'static str>);

    /// Gives the headers that the API demands, with the one that carries the key.
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)>;

    /// Writes the request's body. It fails for content that the API cannot carry.
    fn body(&self, request: &WireRequest<'_>) -> Result<Json, String>;

    /// Starts to read a streamed response.
    fn assembler(&self) -> Box<dyn Assembler>;

    /// Reads a whole response.
    fn read(&self, response: &Json) -> Received;
}

/// Puts a stream's events together into the response that would have come whole.
///
/// Both kinds of response then go through [`Adapter::read`], so they cannot disagree.
pub trait Assembler: Send {
    /// Takes the data of the next event, and passes the answer's new text to `deltas`.
    fn push(&mut self, data: &str, deltas: Deltas<'_>) -> serde_json::Result<Progress>;

    fn finish(self: Box<Self>, deltas: Deltas<'_>) -> Json;
}

pub enum Progress {
    More,
    /// The event was the stream's last.
    Ended,
    /// The event was this error, which ends the stream.
    Failed(Json),
}
