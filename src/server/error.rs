//! Every refusal, as `{"error": {"code", "message"}}` with its status.

use std::fmt::Display;

use axum::Json;
use axum::extract::OriginalUri;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::Error;

pub type ApiResult<T> = Result<T, Refusal>;

/// Why a request was not carried out.
#[derive(Debug, Serialize, ToSchema)]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    #[schema(inline)]
    error: Reason,
}

#[derive(Debug, Serialize, ToSchema)]
struct Reason {
    /// A stable code, such as `not-found`.
    code: String,
    /// The cause, for people.
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        Self { status, error: Reason { code: code.to_owned(), message: message.to_string() } }
    }

    pub fn unauthorized(message: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn forbidden(message: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn invalid_input(message: impl Display) -> Self {
        Error::InvalidInput(message.to_string()).into()
    }

    pub fn invalid_event(message: impl Display) -> Self {
        Error::InvalidEvent(message.to_string()).into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidEvent(_) | Error::InvalidInput(_) | Error::Manifest(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::NotAccepted(_) | Error::Conflict(_) | Error::Failed(_) => StatusCode::CONFLICT,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Damaged(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        if status.is_server_error() {
            tracing::warn!(code = error.code(), "{error}");
        }
        Self::new(status, error.code(), &error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

pub async fn no_route(OriginalUri(uri): OriginalUri) -> Refusal {
    Error::NotFound(format!("there is no route {}; /openapi.json lists them", uri.path())).into()
}

pub async fn wrong_method(method: Method, OriginalUri(uri): OriginalUri) -> Refusal {
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "wrong-method", format_args!("{} does not take {method}", uri.path()))
}
