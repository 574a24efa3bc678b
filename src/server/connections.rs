//! Accepts connections, and bounds how many there are and how long a client can hold one without using it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const MAX_CONNECTIONS: usize = 32_768;
/// Longer than the 60 s after which common proxies drop an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// Takes the place of [`IDLE_TIMEOUT`] while a new client waits for a connection.
const IDLE_TIMEOUT_WHEN_FULL: Duration = Duration::from_secs(1);
/// How long a client may read nothing of an answer that is waiting for it.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// How many connections may be open. A quarter of the process's files are left to the store and to calls.
pub fn limit() -> usize {
    let files = getrlimit(Resource::Nofile).current.and_then(|files| usize::try_from(files).ok());
    files.map_or(MAX_CONNECTIONS, |files| (files - files / 4).min(MAX_CONNECTIONS))
}

/// What the accept loop tells every connection.
#[derive(Default)]
struct Signals {
    full: Notify,
    shutdown: CancellationToken,
}

/// Serves `router` until `shutdown` completes, and then until the requests under way are answered.
pub async fn serve(mut listener: TcpListener, router: Router, shutdown: impl Future<Output = ()>) {
    let (slots, signals) = (Arc::new(Semaphore::new(limit())), Arc::new(Signals::default()));
    let connections = TaskTracker::new();
    let accept = async {
        loop {
            let (socket, _) = Listener::accept(&mut listener).await;
            let slot = take_slot(&slots, &signals).await;
            // Without this, a small frame of an event stream waits for the acknowledgement of the one before.
            let _ = socket.set_nodelay(true);
            let (router, signals) = (router.clone(), signals.clone());
            connections.spawn(async move {
                serve_connection(socket, router, &signals).await;
                drop(slot);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    signals.shutdown.cancel();
    connections.close();
    connections.wait().await;
}

/// Waits for room for one more connection, asking idle ones to close meanwhile.
async fn take_slot(slots: &Arc<Semaphore>, signals: &Signals) -> OwnedSemaphorePermit {
    loop {
        if let Ok(Ok(slot)) = timeout(IDLE_TIMEOUT_WHEN_FULL / 10, slots.clone().acquire_owned()).await {
            return slot;
        }
        signals.full.notify_waiters();
    }
}

async fn serve_connection(socket: impl AsyncRead + AsyncWrite + Send + 'static, router: Router, signals: &Signals) {
    let mut socket = TimeoutStream::new(socket);
    socket.set_write_timeout(Some(WRITE_TIMEOUT));
    let (routes, last_request) = (TowerToHyperService::new(router), Mutex::new(Instant::now()));
    let service = service_fn(|request| {
        *last_request.lock() = Instant::now();
        routes.call(request)
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(Box::pin(socket)), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = idle(&last_request, signals) => {}
        () = signals.shutdown.cancelled() => {}
    }
    // This closes an idle connection now. A long wait or an event stream goes on to its end.
    connection.as_mut().graceful_shutdown();
    if let Err(error) = connection.await {
        tracing::debug!("a connection broke off: {error}");
    }
}

/// Completes when a connection has gone too long without a new request.
async fn idle(last_request: &Mutex<Instant>, signals: &Signals) {
    loop {
        let since = *last_request.lock();
        sleep_until(since + IDLE_TIMEOUT_WHEN_FULL).await;
        tokio::select! {
            () = sleep_until(since + IDLE_TIMEOUT) => {}
            () = signals.full.notified() => {}
        }
        if *last_request.lock() == since {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::sleep;

    use super::*;

    /// Sends these bytes and reads nothing. Gives how long the server kept the connection, and what it had written.
    async fn send_and_stall(request: &str) -> (Duration, String) {
        let slow = async || {
            sleep(10 * IDLE_TIMEOUT).await;
            "late"
        };
        let router = Router::new().route("/", get("short")).route("/long", get("x".repeat(100_000)));
        let (mut client, socket) = duplex(1024);
        client.write_all(request.as_bytes()).await.unwrap();
        let (started, signals) = (Instant::now(), Signals::default());
        let served = serve_connection(socket, router.route("/slow", get(slow)), &signals);
        timeout(100 * IDLE_TIMEOUT, served).await.expect("the connection was never closed");
        let mut answer = String::new();
        client.read_to_string(&mut answer).await.unwrap();
        (started.elapsed(), answer)
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_with_no_request_under_way_is_closed() {
        for sent in ["", "GET / HT", "GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\n\r\nGET / HT"] {
            assert_eq!(send_and_stall(sent).await.0.as_secs(), IDLE_TIMEOUT.as_secs(), "{sent:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_reads_is_dropped() {
        assert_eq!(send_and_stall("GET /long HTTP/1.1\r\n\r\n").await.0.as_secs(), WRITE_TIMEOUT.as_secs());
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_wait_is_not_idle() {
        assert!(send_and_stall("GET /slow HTTP/1.1\r\n\r\n").await.1.ends_with("late"));
    }
}
