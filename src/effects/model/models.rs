//! Finds the provider for a model's name, and makes one call.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::endpoint::Endpoint;
use super::exchange::{Expectation, ModelCall};
use super::provider::{Deltas, Error, Provider, Reply};
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::code;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::program::ModelConfig;
use crate::machine::state::prompt::{Answer, Fault, Prompt};

/// Keeps the due time of a retry within range.
const LONGEST_WAIT: Duration = Duration::from_hours(365 * 24);

type Resolver = Box<dyn Fn(&str) -> Option<Arc<dyn Provider>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Models {
    registered: HashMap<String, Arc<dyn Provider>>,
    pub endpoints: Map<Endpoint>,
    resolver: Option<Resolver>,
    #[cfg(feature = "models")]
    remote: super::remote::Remote,
}

enum Route {
    Host(Arc<dyn Provider>),
    BuiltIn(Box<ModelConfig>),
}

impl Models {
    pub fn register(&mut self, name: &str, provider: Arc<dyn Provider>) {
        self.registered.insert(name.to_owned(), provider);
    }

    pub fn set_resolver(&mut self, resolve: impl Fn(&str) -> Option<Arc<dyn Provider>> + Send + Sync + 'static) {
        self.resolver = Some(Box::new(resolve));
    }

    /// Gives the endpoints as a program holds its models.
    pub fn configs(&self) -> impl Iterator<Item = (Str, Arc<ModelConfig>)> {
        self.endpoints.iter().map(|(name, endpoint)| (name.clone(), Arc::new(endpoint.config.clone())))
    }

    pub fn knows(&self, name: &str, config: Option<&ModelConfig>) -> bool {
        self.route(name, config).is_some()
    }

    /// A registered provider beats the manifest, so that a test can replace any model.
    fn route(&self, name: &str, config: Option<&ModelConfig>) -> Option<Route> {
        let registered = |name: &str| self.registered.get(name).cloned().map(Route::Host);
        let resolved = |name: &str| self.resolver.as_ref()?(name).map(Route::Host);
        // An endpoint's key goes only to its own address, whatever a stored manifest says of that name.
        let config = self.endpoints.get(name).map(|endpoint| &endpoint.config).or(config);
        registered(name).or_else(|| match config {
            Some(config) if ModelConfig::PROVIDERS.contains(&&*config.provider) => {
                Some(Route::BuiltIn(Box::new(config.clone())))
            }
            Some(ModelConfig { provider, model, .. }) => {
                let name = format!("{provider}/{model}");
                registered(&name).or_else(|| resolved(&name))
            }
            None => resolved(name).or_else(|| ModelConfig::parse(name).map(Box::new).map(Route::BuiltIn)),
        })
    }

    /// `config` is the manifest's entry for the prompt's model.
    pub async fn ask(
        &self,
        config: Option<&ModelConfig>,
        prompt: &Prompt,
        on_delta: &(dyn Fn(&str) + Send + Sync),
    ) -> (Result<Answer, Fault>, Usage) {
        let call = match ModelCall::new(prompt, config) {
            Ok(call) => call,
            Err(failure) => return (Err(failure.into()), Usage::default()),
        };
        let expectation = Expectation::of(&call);
        let reply = self.reply(config, call, Deltas(on_delta)).await;
        let price = config.and_then(|config| config.price);
        let usage = match &reply {
            Ok(reply) => Usage::of_tokens(reply.tokens(), price),
            Err(error) if error.failure.code() == code::OUT_OF_RESOURCES => Usage::default(),
            Err(error) => Usage::of_tokens(error.tokens, price),
        };
        match reply.and_then(|reply| expectation.read(reply)).map_err(|error| fault(&prompt.model, error)) {
            Err(fault) if fault.is_rate_limit() => (Err(fault), Usage::default()),
            answer => (answer, usage),
        }
    }

    async fn reply(&self, config: Option<&ModelConfig>, call: ModelCall, deltas: Deltas<'_>) -> Result<Reply, Error> {
        match self.route(&call.request.model, config) {
            Some(Route::Host(provider)) => provider.ask(call.request, deltas).await,
            #[cfg(feature = "models")]
            Some(Route::BuiltIn(config)) => {
                let source = self.endpoints.get(call.request.model.as_str()).and_then(|endpoint| endpoint.key.as_ref());
                let key = match source {
                    Some(source) => {
                        Some(source().await.map_err(|why| Error::new(format_args!("it has no key: {why}")))?)
                    }
                    None => None,
                };
                self.remote.ask(&config, key.as_deref(), call, deltas).await
            }
            #[cfg(not(feature = "models"))]
            Some(Route::BuiltIn(config)) => {
                Err(Error::new(format_args!("the provider `{}` needs the `models` feature", config.provider)))
            }
            None => Err(Error::new("it names no built-in provider, and the host does not know it")),
        }
    }
}

fn fault(model: &str, Error { mut failure, retry_after, .. }: Error) -> Fault {
    failure.message = format!("model `{model}`: {}", failure.message).into();
    Fault { failure, retry_after: retry_after.map(|wait| wait.min(LONGEST_WAIT).as_millis() as Millis) }
}
