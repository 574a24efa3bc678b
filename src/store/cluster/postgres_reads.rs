//! Reads on PostgreSQL. Those that gather while one statement is under way share the next.

use std::mem::take;
use std::time::Duration;

use sqlx::PgPool;
use tokio::sync::{mpsc, oneshot};

use super::server::ServerError;
use crate::store::scan::KeyRange;

const MAX_BATCH: usize = 256;
/// After this long the next statement starts on another connection, so that a large read holds up few others.
const MAX_WAIT: Duration = Duration::from_millis(20);

const READ: &str = "SELECT number, key, value
    FROM unnest($1::bytea[], $2::bytea[], $3::bigint[], $4::boolean[])
        WITH ORDINALITY AS reads (low, high, most, is_reversed, number),
    LATERAL (
        (SELECT key, value FROM dormouse_entries
        WHERE NOT is_reversed AND key >= low AND key < high ORDER BY key LIMIT most)
        UNION ALL
        (SELECT key, value FROM dormouse_entries
        WHERE is_reversed AND key >= low AND key < high ORDER BY key DESC LIMIT most)
    ) AS found";

type Rows = Vec<(Vec<u8>, Vec<u8>)>;

struct Read {
    range: KeyRange,
    limit: i64,
    reverse: bool,
    reply: oneshot::Sender<Result<Rows, ServerError>>,
}

/// The queue of a task that ends when this is dropped.
pub(super) struct Reads(mpsc::UnboundedSender<Read>);

impl Reads {
    pub fn start(pool: PgPool) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
                let answered = tokio::spawn(answer(pool.clone(), take(&mut batch)));
                let _ = tokio::time::timeout(MAX_WAIT, answered).await;
            }
        });
        Self(sender)
    }

    pub async fn scan(&self, range: KeyRange, limit: i64, reverse: bool) -> Result<Rows, ServerError> {
        let (reply, replied) = oneshot::channel();
        // A read that is not taken drops its reply.
        let _ = self.0.send(Read { range, limit, reverse, reply });
        replied.await.map_err(|_| sqlx::Error::PoolClosed)?
    }
}

async fn answer(pool: PgPool, mut reads: Vec<Read>) {
    let query = sqlx::query_as::<_, (i64, Vec<u8>, Vec<u8>)>(READ)
        .bind(Vec::from_iter(reads.iter_mut().map(|read| take(&mut read.range.low))))
        .bind(Vec::from_iter(reads.iter_mut().map(|read| take(&mut read.range.high))))
        .bind(Vec::from_iter(reads.iter().map(|read| read.limit)))
        .bind(Vec::from_iter(reads.iter().map(|read| read.reverse)));
    let rows = tokio::select! {
        biased;
        rows = query.fetch_all(&pool) => rows.map_err(ServerError::from),
        // A server that has gone silent must not keep the connection.
        () = abandoned(&mut reads) => return,
    };
    let mut found = vec![Rows::new(); reads.len()];
    let outcome = rows.map(|rows| {
        for (number, key, value) in rows {
            found[number as usize - 1].push((key, value));
        }
    });
    for (read, mut rows) in reads.into_iter().zip(found) {
        // SQL promises no order across a join.
        rows.sort_unstable_by(|(a, _), (b, _)| if read.reverse { b.cmp(a) } else { a.cmp(b) });
        let _ = read.reply.send(outcome.clone().map(|()| rows));
    }
}

/// Waits until nobody wants any of the answers.
async fn abandoned(reads: &mut [Read]) {
    for read in reads {
        read.reply.closed().await;
    }
}
