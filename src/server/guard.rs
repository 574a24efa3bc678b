//! What keeps foreign pages out: the `Host` and `Origin` checks, CORS and the security headers.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use tower_http::cors::{AllowHeaders, CorsLayer};
use url::Url;

use super::answer::PREFERENCE_APPLIED;
use super::error::{ApiResult, Refusal};
use crate::Error;

/// Where a web page comes from: a scheme, a host and perhaps a port, such as `https://app.example.com`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(Url);

impl FromStr for Origin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_bare = |url: &Url| url.as_str().strip_suffix('/') == Some(&url.origin().ascii_serialization());
        Url::parse(text).ok().filter(is_bare).map(Self).ok_or_else(|| {
            Error::InvalidInput(format!(
                "`{text}` is not an origin, such as https://app.example.com or http://localhost:3000"
            ))
        })
    }
}

impl Origin {
    fn is_served_by(&self, host: &Authority) -> bool {
        let name = self.0.host_str().unwrap_or_default();
        let same_name = name.eq_ignore_ascii_case(host.host()) || (is_loopback(name) && is_loopback(host.host()));
        same_name && (self.0.port() == host.port_u16() || self.0.port_or_known_default() == host.port_u16())
    }
}

#[derive(Default)]
pub struct Guard {
    pub needs_token: bool,
    pub origins: Vec<Origin>,
    pub any_host: bool,
}

impl Guard {
    /// Checks the `Host`, because an attacker's DNS can point a foreign name at loopback.
    fn admits_host(&self, host: &Authority) -> bool {
        let is_allowed =
            |origin: &Origin| origin.0.host_str().is_some_and(|name| name.eq_ignore_ascii_case(host.host()));
        self.any_host || is_loopback(host.host()) || self.origins.iter().any(is_allowed)
    }

    pub fn cors(&self) -> Option<CorsLayer> {
        let origins = self.origins.iter().filter_map(|origin| origin.0.origin().ascii_serialization().parse().ok());
        let layer = CorsLayer::new()
            .allow_origin(origins.collect::<Vec<HeaderValue>>())
            .allow_methods([Method::GET, Method::POST, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([header::ETAG, header::RETRY_AFTER, PREFERENCE_APPLIED])
            .max_age(Duration::from_secs(600));
        (!self.origins.is_empty()).then_some(layer)
    }
}

fn is_loopback(name: &str) -> bool {
    let address = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

pub fn refuse_foreign(guard: &Guard, request: &Request) -> ApiResult<()> {
    // A browser never adds a bearer token by itself, so a foreign page gains nothing where one is needed.
    if guard.needs_token {
        return Ok(());
    }
    let text = |name: HeaderName| request.headers().get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let foreign = |what: &str, value: &str| {
        let why = format!("the {what} `{value}` is not allowed; admit it with --allow-origin, or set DORMOUSE_TOKEN");
        Refusal::forbidden(why)
    };
    let named = text(header::HOST).or_else(|| request.uri().authority().map(|authority| authority.as_str().into()));
    let admit =
        |named: &str| named.parse().ok().filter(|host| guard.admits_host(host)).ok_or_else(|| foreign("host", named));
    let host = named.as_deref().map(admit).transpose()?;
    if let Some(named) = text(header::ORIGIN) {
        let is_own = |origin: &Origin| host.as_ref().is_some_and(|host| origin.is_served_by(host));
        if !named.parse().is_ok_and(|origin| guard.origins.contains(&origin) || is_own(&origin)) {
            return Err(foreign("origin", &named));
        }
    }
    Ok(())
}

/// Keeps a browser from running, framing or reinterpreting anything that a run has written.
pub fn add_security_headers(headers: &mut HeaderMap) {
    const POLICY: &str = "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; \
        style-src 'self' 'unsafe-inline'; base-uri 'self'; form-action 'none'; frame-ancestors 'none'";
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

#[cfg(test)]
mod tests {
    use super::Origin;

    #[test]
    fn an_origin_is_a_scheme_and_a_host_and_nothing_more() {
        assert_eq!("https://App.example:443/".parse::<Origin>().unwrap(), "https://app.example".parse().unwrap());
        for text in ["*", "null", "app.example", "localhost:3000", "https://app.example/path", "https://me@app.example"]
        {
            assert!(text.parse::<Origin>().is_err(), "{text}");
        }
    }

    #[test]
    fn another_port_is_another_origin() {
        let served = |origin: &str, host: &str| origin.parse::<Origin>().unwrap().is_served_by(&host.parse().unwrap());
        assert!(served("http://localhost:8080", "127.0.0.1:8080") && served("http://[::1]:8080", "[::1]:8080"));
        assert!(served("https://app.example", "app.example") && served("https://app.example", "app.example:443"));
        assert!(!served("http://localhost:3000", "localhost:8080") && !served("http://localhost:3000", "localhost"));
        assert!(!served("http://localhost.app.example:8080", "localhost:8080"));
    }
}
