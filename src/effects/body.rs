//! Reads the body of an HTTP response in bounded memory, whole or as server-sent events.

use reqwest::Response;

use crate::machine::data::value::MAX_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the response is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Lost(reqwest::Error),
    #[cfg(any(feature = "models", feature = "mcp"))]
    #[error("nothing came for {} s", .0.as_secs())]
    Stalled(std::time::Duration),
    #[cfg(any(feature = "models", feature = "mcp"))]
    #[error("{0}")]
    Damaged(String),
}

pub async fn read(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Error::Lost)? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err(Error::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Reads events until the body ends, or nothing at all has come for `longest_silence`. An error is the last item.
#[cfg(any(feature = "models", feature = "mcp"))]
pub fn events(
    response: Response,
    longest_silence: std::time::Duration,
) -> impl futures::Stream<Item = Result<sse_stream::Sse, Error>> + Send {
    use std::task::{Poll, ready};

    use futures::{StreamExt, TryStreamExt, stream};
    use tokio::time::{Instant, sleep};

    // A model's stream wraps each token in some 200 bytes.
    const MOST_BYTES: usize = 8 * MAX_BYTES;
    // This lets go of the headers, which would keep the connection's first buffer alive.
    let mut body = Box::pin(response.bytes_stream());
    // Putting one timer off takes no lock, as a new timer for each chunk would.
    let (mut silence, mut read) = (Box::pin(sleep(longest_silence)), 0);
    let chunks = stream::poll_fn(move |context| {
        let Poll::Ready(chunk) = body.poll_next_unpin(context) else {
            ready!(silence.as_mut().poll(context));
            return Poll::Ready(Some(Err(Error::Stalled(longest_silence))));
        };
        if let Some(deadline) = Instant::now().checked_add(longest_silence) {
            silence.as_mut().reset(deadline);
        }
        Poll::Ready(chunk.map(|chunk| {
            let chunk = chunk.map_err(Error::Lost)?;
            read += chunk.len();
            if read > MOST_BYTES { Err(Error::TooLarge) } else { Ok(chunk) }
        }))
    });
    // Some servers leave out the blank line after their last event.
    let chunks = chunks.chain(stream::iter([Ok("\n\n".into())]));
    let events = sse_stream::SseStream::from_bytes_stream(chunks).map_err(|error| match error {
        sse_stream::Error::Body(cause) => {
            cause.downcast().map_or_else(|other| Error::Damaged(other.to_string()), |own| *own)
        }
        other => Error::Damaged(other.to_string()),
    });
    let mut has_failed = false;
    events.take_while(move |event| std::future::ready(!std::mem::replace(&mut has_failed, event.is_err())))
}
