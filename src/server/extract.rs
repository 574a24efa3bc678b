//! Reads the parts of a request, refusing in the API's own shape.

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use url::form_urlencoded;
use utoipa::IntoParams;

use super::access::Scoped;
use super::error::{ApiResult, Refusal};
use crate::{Delivery, Run, parse_json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The text of a JSON object, whatever the `Content-Type` says. An empty body is an empty object.
///
/// Inputs and events go to the coordinator as text, because a large one takes many times its size as a `Value`.
pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let mut bytes = Bytes::from_request(request, state).await.map_err(Refusal::invalid_input)?;
        if bytes.is_empty() {
            return Ok(Self(Bytes::from_static(b"{}")));
        }
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes = bytes.slice(BYTE_ORDER_MARK.len()..);
        }
        let json: &RawValue = serde_json::from_slice(&bytes)
            .map_err(|why| Refusal::invalid_input(format_args!("invalid JSON: {why}")))?;
        if !json.get().starts_with('{') {
            return Err(Refusal::invalid_input("the body must be a JSON object"));
        }
        Ok(Self(bytes))
    }
}

impl RawBody {
    pub fn decode<'de, T: Deserialize<'de>>(&'de self) -> ApiResult<T> {
        decode(&mut serde_json::Deserializer::from_slice(&self.0))
    }

    /// Makes an event of this type, with the body as its payload.
    pub fn to_event(&self, kind: &str) -> ApiResult<Delivery> {
        let kind = serde_json::value::to_raw_value(kind).map_err(Refusal::invalid_input)?;
        let mut fields: RawFields<'_> = self.decode()?;
        fields.insert("type".to_owned(), &kind);
        Ok(Delivery::from_json(&serde_json::to_vec(&fields).map_err(Refusal::invalid_input)?)?)
    }
}

/// An object whose values are still text.
pub type RawFields<'a> = IndexMap<String, &'a RawValue>;

/// A small JSON object, read into its type.
pub struct Body<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let RawBody(bytes) = RawBody::from_request(request, state).await?;
        decode(parse_json(&bytes)?).map(Self)
    }
}

/// Options that may be given in the query or in the body. A body that is no object has none.
///
/// `dryRun` is never one of them, and is refused in the body as [`NoDryRun`] refuses it in the query.
pub struct Options<T>(Vec<T>);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequest<S> for Options<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let (mut parts, body) = request.into_parts();
        let Query(in_query) = Query::from_request_parts(&mut parts, state).await?;
        let bytes =
            Bytes::from_request(Request::from_parts(parts, body), state).await.map_err(Refusal::invalid_input)?;
        let mut given = vec![in_query];
        if bytes.contains(&b'{') {
            let body = parse_json(&bytes)?;
            if !matches!(body["dryRun"], Value::Null | Value::Bool(false)) {
                return Err(no_dry_run());
            }
            given.push(decode(body)?);
        }
        Ok(Self(given))
    }
}

impl<T> Options<T> {
    /// Tells whether a flag is set in either place.
    pub fn any(&self, flag: impl Fn(&T) -> Option<bool>) -> bool {
        self.0.iter().any(|given| flag(given) == Some(true))
    }
}

/// Says that a route has no dry run, and refuses `?dryRun`: to ignore it would be to do the real thing.
pub struct NoDryRun;

impl<S: Send + Sync> FromRequestParts<S> for NoDryRun {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let mut query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        if query.any(|(name, value)| name == "dryRun" && value != "false") { Err(no_dry_run()) } else { Ok(Self) }
    }
}

fn no_dry_run() -> Refusal {
    Refusal::invalid_input("this route has no `dryRun`; `upgrade` and those under `/bulk` do")
}

/// Reads a body's fields, naming the one that is wrong.
fn decode<'de, T: Deserialize<'de>>(body: impl serde::Deserializer<'de>) -> ApiResult<T> {
    serde_path_to_error::deserialize(body).map_err(|error| Refusal::invalid_input(format_args!("the body: {error}")))
}

pub struct Query<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|rejection| Refusal::invalid_input(rejection.body_text()))
    }
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LabelQuery {
    /// Only runs with this label, written as `NAME=VALUE`. It may be repeated, and a run must then have them all.
    #[param(rename = "label", nullable = false)]
    _label: Option<Vec<String>>,
}

/// A query, and apart from it the name and value of each `label`, which unlike other parameters may be repeated.
pub struct Labelled<T>(pub T, pub Vec<(String, String)>);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Labelled<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> ApiResult<Self> {
        let (mut labels, mut rest) = (Vec::new(), form_urlencoded::Serializer::new(String::new()));
        for (key, text) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            if key != "label" {
                rest.append_pair(&key, &text);
            } else if let Some((name, value)) = text.split_once('=') {
                labels.push((name.to_owned(), value.to_owned()));
            } else {
                return Err(Refusal::invalid_input(format_args!("`label` must be NAME=VALUE, not `{text:.100}`")));
            }
        }
        let rest = format!("/?{}", rest.finish()).parse().map_err(Refusal::invalid_input)?;
        let query = extract::Query::try_from_uri(&rest).map_err(|why| Refusal::invalid_input(why.body_text()))?;
        Ok(Self(query.0, labels))
    }
}

pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| Refusal::invalid_input(rejection.body_text()))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RunId {
    /// The run's id.
    pub id: String,
}

/// The run that the path names.
pub struct PathRun(pub Run);

impl<S: Send + Sync> FromRequestParts<S> for PathRun {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
        let Path(RunId { id }) = Path::from_request_parts(parts, state).await?;
        Ok(Self(Scoped::from_request_parts(parts, state).await?.run(&id).await?))
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> ApiResult<Option<&'a str>> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| Refusal::invalid_input(format_args!("the header {name} is not UTF-8")))
}
