//! Bounds what requests hold: the size of one body, the memory of all that are being answered, and their connections.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes, HttpBody};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::connections;
use super::error::{ApiResult, Refusal};
use crate::Error;

const MAX_BODY: usize = 16 << 20;
const BUDGET: usize = 256 << 20;
/// What a request counts for before its body, so that at most 8,192 are answered at once.
const REQUEST: usize = 32 << 10;
/// How long a body may stall.
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Budget {
    bytes: Arc<Semaphore>,
    slots: Arc<Semaphore>,
}

/// Counts a request as open. A handler whose answer outlasts it, as an event stream does, keeps a clone.
#[derive(Clone)]
pub struct Slot {
    _permit: Arc<OwnedSemaphorePermit>,
}

/// A request's body, with the room that the request holds until it is answered.
pub struct Admitted {
    pub body: Bytes,
    slot: Slot,
    memory: OwnedSemaphorePermit,
}

impl Default for Budget {
    fn default() -> Self {
        // Some connections stay free for health checks, metrics and refusals.
        let connections = connections::limit();
        Self { bytes: Arc::new(Semaphore::new(BUDGET)), slots: Arc::new(Semaphore::new(connections - connections / 8)) }
    }
}

fn busy() -> Error {
    Error::Busy("the server is answering as many requests as it can hold; try again".to_owned())
}

impl Budget {
    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Error> {
        let bytes = u32::try_from(bytes).map_err(|_| busy())?;
        self.bytes.clone().try_acquire_many_owned(bytes).map_err(|_| busy())
    }

    fn take_slot(&self) -> Result<Slot, Error> {
        let permit = self.slots.clone().try_acquire_owned().map_err(|_| busy())?;
        Ok(Slot { _permit: Arc::new(permit) })
    }

    async fn read(&self, chunks: &mut BodyDataStream, declared: u64) -> ApiResult<(Vec<u8>, OwnedSemaphorePermit)> {
        let too_large = || Error::TooLarge("the body is larger than the limit of 16 MiB".to_owned()).into();
        let stalled = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body stalled for 30 seconds");
        if declared > MAX_BODY as u64 {
            return Err(too_large());
        }
        let (mut bytes, mut held) = (Vec::new(), self.take(REQUEST)?);
        while let Some(chunk) = timeout(BODY_TIMEOUT, chunks.next()).await.map_err(stalled)? {
            let chunk = chunk.map_err(|error| Refusal::invalid_input(format_args!("the body broke off: {error}")))?;
            if bytes.len() + chunk.len() > MAX_BODY {
                return Err(too_large());
            }
            held.merge(self.take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, held))
    }

    /// Finds room for a request, and reads its body.
    pub async fn admit(&self, headers: &HeaderMap, body: Body) -> ApiResult<Admitted> {
        let declared = body.size_hint().lower();
        let mut chunks = body.into_data_stream();
        let admitted = async { Ok((self.take_slot()?, self.read(&mut chunks, declared).await?)) };
        match admitted.await {
            Ok((slot, (bytes, memory))) => Ok(Admitted { body: bytes.into(), slot, memory }),
            Err(refusal) => {
                // Most clients read no answer until they have written all, and would see only a broken pipe.
                if !headers.contains_key(header::EXPECT) {
                    tokio::spawn(timeout(BODY_TIMEOUT, async move { while let Some(Ok(_)) = chunks.next().await {} }));
                }
                Err(refusal)
            }
        }
    }
}

impl Admitted {
    /// Has the request answered.
    pub async fn run(self, mut parts: Parts, next: Next) -> Response {
        let Self { body, slot, memory: _held } = self;
        parts.extensions.insert(slot.clone());
        let mut request = Request::from_parts(parts, Body::from(body));
        DefaultBodyLimit::disable().apply(&mut request);
        next.run(request).await
    }
}

/// The middleware for a route that has no gate.
pub async fn admit(State(budget): State<Budget>, request: Request, next: Next) -> ApiResult<Response> {
    let (parts, body) = request.into_parts();
    let admitted = budget.admit(&parts.headers, body).await?;
    Ok(admitted.run(parts, next).await)
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;

    use super::*;

    async fn read(budget: &Budget, size: usize) -> Result<OwnedSemaphorePermit, StatusCode> {
        let read = budget.read(&mut Body::from(vec![0; size]).into_data_stream(), 0).await;
        read.map(|(_, held)| held).map_err(|refusal| refusal.into_response().status())
    }

    #[tokio::test]
    async fn a_full_server_is_busy_until_a_request_ends() {
        let budget = Budget { bytes: Arc::new(Semaphore::new(2 * REQUEST + 100)), ..Budget::default() };
        let first = read(&budget, 60).await.unwrap();
        assert_eq!(read(&budget, 60).await.unwrap_err(), StatusCode::TOO_MANY_REQUESTS);
        drop(first);
        assert!(read(&budget, 60).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_of_undeclared_length_has_the_same_limit() {
        assert_eq!(read(&Budget::default(), MAX_BODY + 1).await.unwrap_err(), StatusCode::PAYLOAD_TOO_LARGE);
    }
}
