//! Makes one call to a built-in provider, and sends it again in another form if the provider refuses that one.

use std::cell::LazyCell;

use super::quirks::{self, KnownQuirks};
use super::request::{self, HttpRequest};
use super::service::Service;
use super::tool_names::ToolNames;
use super::wire::{self, Quirk};
use super::{ollama, reply, transport};
use crate::effects::descriptors;
use crate::effects::model::exchange::ModelCall;
use crate::effects::model::provider::{Deltas, Error, Reply};
use crate::effects::web::{LazyClient, Redirects};
use crate::machine::definition::program::ModelConfig;

#[derive(Default)]
pub struct Remote {
    http: LazyClient,
    known_quirks: KnownQuirks,
}

impl Remote {
    pub async fn ask(
        &self,
        config: &ModelConfig,
        key: Option<&str>,
        mut call: ModelCall,
        deltas: Deltas<'_>,
    ) -> Result<Reply, Error> {
        let _descriptors = descriptors::reserve(descriptors::CONNECTION).map_err(Error::from_failure)?;
        let service = Service::of(config, key).map_err(Error::new)?;
        // A redirect would carry the key's header to another host.
        let http = self.http.get(Redirects::None).map_err(Error::new)?;
        let names = ToolNames::new(&call.request.tools);
        let build = |quirks: &[Quirk]| request::build(&service, &call, &names, quirks);

        let mut quirks = self.known_quirks.recall(&service, &call.request);
        let (response, api, envelope, ollama_tokens) = loop {
            let HttpRequest { api, url, body, envelope } = build(&quirks).map_err(Error::new)?;
            let ollama_tokens = service.is_ollama().then(|| ollama::estimate_tokens(&body));
            match transport::send(&http, &service, url, body).await {
                Ok(response) => break (response, api, envelope, ollama_tokens),
                Err(refusal) => quirks.push(next_quirk(&refusal, &quirks, build).ok_or(refusal)?),
            }
        };
        self.known_quirks.remember(&service, &call.request, &quirks);

        // The conversation will not be sent again, and a stream may last long.
        (call.request.messages, call.turn_options) = (Vec::new(), Vec::new());
        let received = transport::receive(response, &service, wire::adapter(api), call.request.stream, deltas).await?;
        let mut reply = reply::read(received, &service, &call, &names, envelope)?;
        if let Some(tokens) = ollama_tokens {
            reply.warning = ollama::check_context(&http, &service, tokens).await;
        }
        if let Some(warning) = &reply.warning {
            tracing::warn!(model = call.request.model, "{warning}");
        }
        Ok(reply)
    }
}

/// Finds the first quirk that the refusal points to, and that changes the request which was built with `tried`.
fn next_quirk(
    refusal: &Error,
    tried: &[Quirk],
    build: impl Fn(&[Quirk]) -> Result<HttpRequest, String>,
) -> Option<Quirk> {
    let refused = LazyCell::new(|| build(tried));
    let mut untried = quirks::suggested_by(refusal).into_iter().filter(|quirk| !tried.contains(quirk));
    untried.find(|&quirk| {
        let changed = build(&[tried, &[quirk]].concat());
        changed.is_ok() && changed != *refused
    })
}
