//! One adapter for each API. An adapter only translates: it does no I/O, and decides nothing about retries.

mod adapter;
mod anthropic;
mod chat;
mod gemini;
mod json;
mod reply;
mod request;
mod responses;
mod think;

pub use adapter::{Adapter, Progress};
pub use json::error_in;
pub use reply::{Received, Stop};
pub use request::{Api, Call, CallResult, Media, Part, Piece, Quirk, Source, Tool, Turn, WireRequest};

pub fn adapter(api: Api) -> &'static dyn Adapter {
    match api {
        Api::OpenAi | Api::Compatible => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Anthropic => &anthropic::Anthropic,
        Api::Gemini => &gemini::Gemini,
    }
}
