//! Sends one request, and reads its response, whole or as a stream.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use reqwest::{Client, Response};
use serde_json::Value as Json;
use sse_stream::Sse;
use url::Url;

use super::errors;
use super::service::Service;
use super::wire::{Adapter, Piece, Progress, Received, Stop, error_in};
use crate::effects::model::provider::{Deltas, Error};
use crate::effects::{body, descriptors, web};
use crate::machine::data::json;

/// A stream that says nothing for this long has stalled.
const LONGEST_SILENCE: Duration = Duration::from_mins(5);
/// How long a server gets to end its response after the last event.
const LINGER: Duration = Duration::from_secs(2);

/// Gives the response once its status has come and is good.
pub async fn send(http: &Client, service: &Service, url: Url, body: Json) -> Result<Response, Error> {
    let request = http.post(url).json(&body).headers(service.headers.clone());
    // A model may think for minutes, and the tree of values is many times the size of its text.
    drop(body);
    let response = request.send().await.map_err(|error| match descriptors::shortage(&error) {
        Some(failure) => Error::from_failure(failure),
        None => errors::interrupted(service, body::Error::Lost(error)),
    })?;
    if !response.status().is_success() {
        let (status, headers) = (response.status(), response.headers().clone());
        let body = body::read(response).await.unwrap_or_default();
        return Err(errors::bad_status(service, status, &headers, &String::from_utf8_lossy(&body)));
    }
    Ok(response)
}

/// `wants_stream` says whether the request asked for one.
pub async fn receive(
    response: Response,
    service: &Service,
    adapter: &dyn Adapter,
    wants_stream: bool,
    deltas: Deltas<'_>,
) -> Result<Received, Error> {
    let media_type = web::media_type(response.headers()).unwrap_or_default();
    let is_whole = media_type.ends_with("json") || media_type == "text/html";
    if media_type == "text/event-stream" || (wants_stream && !is_whole) {
        return read_stream(service, adapter, response, deltas).await;
    }
    let body = body::read(response).await.map_err(|error| errors::interrupted(service, error))?;
    let whole = match serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)) {
        Ok(whole) => whole,
        Err(why) if media_type.ends_with("json") => return Err(errors::damaged(service, &why)),
        Err(_) => return Err(errors::unreadable(service, &media_type)),
    };
    json::check_integers(&body).map_err(errors::inexact)?;
    let received = read(adapter, &whole);
    // A server may answer whole although it was asked to stream.
    if wants_stream {
        for piece in &received.pieces {
            if let Piece::Text { text, .. } = piece {
                deltas.send_unless_empty(text);
            }
        }
    }
    Ok(received)
}

async fn read_stream(
    service: &Service,
    adapter: &dyn Adapter,
    response: Response,
    deltas: Deltas<'_>,
) -> Result<Received, Error> {
    let mut assembler = adapter.assembler();
    let mut events = body::events(response, LONGEST_SILENCE).boxed();
    let mut reported = None;
    while let Some(event) = events.next().await {
        let event = event.map_err(|error| errors::interrupted(service, error))?;
        let data = match event.data.as_deref().map(str::trim) {
            None | Some("") => continue,
            Some("[DONE]") => break,
            Some(data) => data,
        };
        json::check_integers(data.as_bytes()).map_err(errors::inexact)?;
        match assembler.push(data, deltas).map_err(|why| errors::damaged(service, &why))? {
            Progress::More => continue,
            Progress::Ended => {}
            Progress::Failed(error) => reported = Some(error),
        }
        break;
    }
    keep_connection(events);
    let mut received = read(adapter, &assembler.finish(deltas));
    if let Some(error) = reported {
        received.stop = Stop::Failed(error);
    }
    Ok(received)
}

/// Reads a stream to its end in the background. Dropping it before then would close its connection.
fn keep_connection(mut events: BoxStream<'static, Result<Sse, body::Error>>) {
    let Ok(reservation) = descriptors::reserve(descriptors::CONNECTION) else { return };
    tokio::spawn(tokio::time::timeout(LINGER, async move {
        while events.next().await.is_some() {}
        drop(reservation);
    }));
}

fn read(adapter: &dyn Adapter, response: &Json) -> Received {
    let mut received = adapter.read(response);
    if let Some(error) = error_in(response) {
        received.stop = Stop::Failed(error);
    }
    received
}
