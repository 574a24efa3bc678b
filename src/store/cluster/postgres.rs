//! PostgreSQL as the server of a cluster. The exchange is a function in `postgres.sql`.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{ConnectOptions, Connection, Executor, PgConnection, PgPool};

use super::address::Address;
use super::postgres_options::{self, Options};
use super::postgres_reads::Reads;
use super::server::{Exchange, LAYOUT, MAIL_LIMIT, Outcome, Server, ServerError};
use super::store::ClusterStore;
use crate::store::StoreError;
use crate::store::scan::KeyRange;

const MIGRATIONS: [&str; LAYOUT as usize] = [include_str!("postgres.sql"), include_str!("postgres-2.sql")];
const READ_VERSION: &str = "SELECT coalesce(max(version), 0) FROM dormouse_schema";
/// For reads and notifications, one of which listens. Exchanges have a further connection.
const POOL_SIZE: u32 = 8;

pub async fn open(url: &str) -> Result<ClusterStore, StoreError> {
    let Address { url, settings } = Address::parse(url, &postgres_options::NAMES)?;
    let options = Options::parse(url).map_err(|cause| settings.error(cause))?;
    let first_connection = async {
        let (mut writer, version) = connect_writer(&options).await?;
        match version {
            LAYOUT => {}
            0 => migrate(&mut writer).await?,
            // Migrating stops the nodes of the earlier version, which only reading must not do.
            _ => return Ok(None),
        }
        Ok(Some(writer))
    };
    let writer = Mutex::new(settings.connect(first_connection).await?);
    let reconnected = Arc::new(Mutex::new(Instant::now()));
    let pool = pool_options(reconnected.clone()).connect_lazy_with(options.driver.clone());
    let reads = Reads::start(pool.clone());
    Ok(ClusterStore::start(Postgres { options, pool, reads, writer, reconnected }, settings))
}

fn pool_options(reconnected: Arc<Mutex<Instant>>) -> PgPoolOptions {
    PgPoolOptions::new()
        .max_connections(POOL_SIZE)
        .test_before_acquire(false)
        .before_acquire(move |_, connection| {
            Box::pin(std::future::ready(Ok(connection.age <= reconnected.lock().elapsed())))
        })
        .after_connect(|connection, _| {
            Box::pin(async move {
                // Reads are planned once, and that plan must follow the index even if the tables were small.
                let settings = "SET plan_cache_mode = force_generic_plan; SET jit = off;
                    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off";
                connection.execute(settings).await?;
                Ok(())
            })
        })
}

/// Makes a connection for exchanges, and reads the version of the schema. That needs no right but reading.
async fn connect_writer(options: &Options) -> Result<(PgConnection, i32), ServerError> {
    let connected = tokio::time::timeout(options.connect_timeout, options.driver.connect()).await;
    let mut connection = connected.map_err(|_| ServerError::timed_out())?.map_err(|cause| {
        let mut error = ServerError::from(cause);
        if options.requires_channel_binding && error.message.contains("certificate") {
            error.message += "; `channel_binding=require` is met by `sslmode=verify-full`, so give `sslrootcert`";
        }
        error
    })?;
    // Exchanges and migrations must see what the transactions that they waited for have committed.
    connection.execute("SET default_transaction_isolation = 'read committed'").await?;
    let mut version = 0;
    if sqlx::query_scalar("SELECT to_regclass('dormouse_schema') IS NOT NULL").fetch_one(&mut connection).await? {
        version = sqlx::query_scalar(READ_VERSION).fetch_one(&mut connection).await?;
    }
    ServerError::check_layout(version)?;
    Ok((connection, version))
}

/// Brings the schema up to date.
async fn migrate(connection: &mut PgConnection) -> Result<(), ServerError> {
    let mut transaction = connection.begin().await?;
    let prepare = "SET LOCAL client_min_messages = warning;
        SET LOCAL idle_in_transaction_session_timeout = '20s';
        SELECT pg_advisory_xact_lock(hashtext('dormouse_schema'));
        CREATE TABLE IF NOT EXISTS dormouse_schema (version integer PRIMARY KEY)";
    transaction.execute(prepare).await?;
    let version: i32 = sqlx::query_scalar(READ_VERSION).fetch_one(&mut *transaction).await?;
    for (migration, number) in MIGRATIONS.into_iter().zip(1..).filter(|(_, number)| *number > version) {
        transaction.execute(migration).await?;
        sqlx::query("INSERT INTO dormouse_schema VALUES ($1)").bind(number).execute(&mut *transaction).await?;
    }
    transaction.commit().await?;
    ServerError::check_layout(version)
}

struct Postgres {
    options: Options,
    pool: PgPool,
    reads: Reads,
    /// Taken for each exchange and put back after success, so that a broken or abandoned one is never used again.
    writer: Mutex<Option<PgConnection>>,
    /// When the writer last connected. After a failover, the pool's older connections lead to the wrong server.
    reconnected: Arc<Mutex<Instant>>,
}

impl Postgres {
    async fn take_writer(&self) -> Result<PgConnection, ServerError> {
        if let Some(writer) = self.writer.lock().take() {
            return Ok(writer);
        }
        let (mut writer, version) = connect_writer(&self.options).await?;
        *self.reconnected.lock() = Instant::now();
        if version < LAYOUT {
            migrate(&mut writer).await?;
        }
        Ok(writer)
    }
}

type Bytes = Vec<u8>;
type OutcomeRow = (bool, bool, Vec<Bytes>, Vec<String>, Vec<String>, Vec<Bytes>, Vec<i64>, Vec<Bytes>);

#[async_trait]
impl Server for Postgres {
    async fn get(&self, key: &str) -> Result<Option<Bytes>, ServerError> {
        let range = KeyRange { low: key.into(), high: [key.as_bytes(), &[0]].concat() };
        Ok(self.reads.scan(range, 1, false).await?.pop().map(|(_, value)| value))
    }

    async fn scan(&self, range: &KeyRange, limit: i64, reverse: bool) -> Result<Vec<(Bytes, Bytes)>, ServerError> {
        self.reads.scan(range.clone(), limit, reverse).await
    }

    async fn owner(&self, tree: &str) -> Result<Option<String>, ServerError> {
        let query = sqlx::query_scalar("SELECT node FROM dormouse_leases WHERE tree = $1");
        Ok(query.bind(tree).fetch_optional(&self.pool).await?)
    }

    async fn leased_except(&self, node: &str) -> Result<Vec<String>, ServerError> {
        let query = sqlx::query_scalar("SELECT tree FROM dormouse_leases WHERE node <> $1");
        Ok(query.bind(node).fetch_all(&self.pool).await?)
    }

    async fn exchange(&self, exchange: &Exchange<'_>) -> Result<Outcome, ServerError> {
        fn columns<'a>(entries: &[(&'a str, &'a [u8])]) -> (Vec<&'a [u8]>, Vec<&'a [u8]>) {
            entries.iter().map(|(key, value)| (key.as_bytes(), *value)).unzip()
        }
        let mut writer = self.take_writer().await?;
        let (creates, puts) = (columns(&exchange.writes.creates), columns(&exchange.writes.puts));
        let (recipients, messages): (Vec<&str>, Vec<&[u8]>) =
            exchange.messages.iter().map(|(recipient, message)| (recipient.as_str(), message.as_slice())).unzip();
        let query = sqlx::query_as(
            "SELECT * FROM dormouse_exchange($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)",
        )
        .bind(exchange.node)
        .bind(exchange.serial)
        .bind(exchange.lease.as_millis() as i64)
        .bind(exchange.reaps)
        .bind(exchange.profile)
        .bind(exchange.retired)
        .bind(exchange.releases)
        .bind(exchange.claims)
        .bind(creates.0)
        .bind(creates.1)
        .bind(puts.0)
        .bind(puts.1)
        .bind(Vec::from_iter(exchange.writes.deletes.iter().map(|key| key.as_bytes())))
        .bind(recipients)
        .bind(messages)
        .bind(exchange.read)
        .bind(MAIL_LIMIT as i64);
        // The row comes before the commit does. Only `fetch_all` is sure to wait for the end of the reply.
        let rows: Vec<OutcomeRow> = query.fetch_all(&mut writer).await?;
        let (done, alive, conflicts, granted, nodes, profiles, numbers, mail) =
            rows.into_iter().next().ok_or(sqlx::Error::RowNotFound)?;
        *self.writer.lock() = Some(writer);
        let (members, mail) = (nodes.into_iter().zip(profiles).collect(), numbers.into_iter().zip(mail).collect());
        Ok(Outcome { done, alive, is_full: false, is_refused: false, conflicts, granted, members, mail })
    }

    async fn last_serial(&self, node: &str) -> Result<i64, ServerError> {
        let query = sqlx::query_scalar("SELECT serial FROM dormouse_nodes WHERE id = $1");
        Ok(query.bind(node).fetch_optional(&self.pool).await?.unwrap_or(0))
    }

    async fn notify(&self, nodes: &[String]) -> Result<(), ServerError> {
        // Apart from the exchange, because a transaction that notifies commits under a global lock; and with no sync.
        let notify = "SELECT set_config('synchronous_commit', 'off', true), pg_notify('dormouse', unnest($1::text[]))";
        sqlx::query(notify).bind(nodes).execute(&self.pool).await?;
        Ok(())
    }

    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str) + Sync)) -> Result<(), ServerError> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        listener.listen("dormouse").await?;
        loop {
            heard(listener.recv().await?.payload());
        }
    }

    async fn close(&self) {
        let writer = self.writer.lock().take();
        if let Some(writer) = writer {
            let _ = writer.close().await;
        }
        self.pool.close().await;
    }
}

impl From<sqlx::Error> for ServerError {
    fn from(error: sqlx::Error) -> Self {
        let is_transient = match &error {
            // A lost connection, a deadlock, too many clients, a restart, or a primary that has become a standby.
            sqlx::Error::Database(error) => error
                .code()
                .is_some_and(|code| ["08", "40", "53300", "57", "25006"].iter().any(|class| code.starts_with(class))),
            sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut => true,
            _ => false,
        };
        let message = error.as_database_error().map_or_else(|| error.to_string(), |error| error.message().to_owned());
        Self { message, is_transient }
    }
}
