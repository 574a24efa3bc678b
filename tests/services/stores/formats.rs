//! The runs of each released format finish on the servers too. The stores of a new one are written here.

use std::path::Path;
use std::process::Command;

use dormouse::store::{self, MemoryStore};

use super::database::{Database, Kind};
use super::frozen::{LOCAL, VERSIONS, finish_copy, finish_leased, finish_local, folder_of, runs};
use crate::support::{Process, Sandbox, wait_until};

const SLEEPER: &str =
    "{id: sleeper, initial: asleep, states: {asleep: {on: {GO: done}, after: {36500d: done}}, done: {type: final}}}";

#[tokio::test(flavor = "multi_thread")]
async fn the_runs_of_each_version_finish() {
    for version in VERSIONS {
        for kind in [Kind::Postgres, Kind::Redis] {
            let database = Database::start(kind);
            finish_copy(version, store::open(&database.url("")).await.unwrap()).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_postgres_layout_of_each_version_opens_and_finishes() {
    for version in VERSIONS {
        finish_layout(version, thaw_postgres(version)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_frozen_redis_layout_of_each_version_opens_and_finishes() {
    for version in VERSIONS {
        finish_layout(version, thaw_redis(version)).await;
    }
}

fn thaw_postgres(version: &str) -> Database {
    let database = Database::start(Kind::Postgres);
    let mut restore = Command::new("psql");
    restore.args(["-Xq1", "-v", "ON_ERROR_STOP=1", "-f"]).arg(folder_of(version).join("postgres.sql"));
    Process::spawn(restore.arg(database.url(""))).wait().exits(0);
    database
}

fn thaw_redis(version: &str) -> Database {
    Database::start_with(Kind::Redis, |folder| {
        std::fs::copy(folder_of(version).join("redis.rdb"), folder.join("dump.rdb")).unwrap();
        // Redis ignores a dump while it keeps an append-only file.
        vec!["--appendonly".to_owned(), "no".to_owned()]
    })
}

async fn finish_layout(version: &str, database: Database) {
    let url = database.url("lease=2s");
    runs::finish(store::open(&url).await.unwrap(), version).await;
    finish_leased(&url).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "writes the stores of a new version"]
async fn freeze() {
    let version = std::env::var("DORMOUSE_FREEZE").unwrap();
    let folder = folder_of(&version);
    // A frozen store is never written again.
    if !folder.join("file").exists() {
        write_stores(&folder).await;
    }
    finish_local(&version).await;
    finish_layout(&version, thaw_postgres(&version)).await;
    finish_layout(&version, thaw_redis(&version)).await;
}

async fn write_stores(folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    // A manifest is stored with the folder in which its tools run, which must exist on every machine.
    std::env::set_current_dir("/").unwrap();
    let written = runs::begin(folder).await;

    for (scheme, name) in LOCAL {
        fill(&format!("{scheme}{}", folder.join(name).display()), &written).await;
    }
    let postgres = Database::start(Kind::Postgres);
    fill(&postgres.url("lease=1s"), &written).await;
    dump_postgres(&postgres, &folder.join("postgres.sql"));
    let redis = Database::start(Kind::Redis);
    fill(&redis.url("lease=1s"), &written).await;
    assert_eq!(redis.redis(&["SAVE"]), "OK");
    std::fs::copy(redis.folder.path().join("dump.rdb"), folder.join("redis.rdb")).unwrap();
}

/// Copies the runs to a store, and kills a process on it. What that leaves, such as a lease, is part of the layout.
async fn fill(url: &str, runs: &MemoryStore) {
    let store = store::open(url).await.unwrap();
    store::copy(runs, &store).await.unwrap();
    store.close().await;
    drop(store);

    let sandbox = Sandbox::with_store(url);
    let script = format!("exec dormouse run /dev/stdin --id leased --wait forever <<'END'\n{SLEEPER}\nEND");
    let process = Process::spawn(sandbox.program("sh").args(["-c", &script]).current_dir("/"));
    wait_until("the run to start", || process.stderr().contains("asleep"));
    process.kill();
}

fn dump_postgres(database: &Database, path: &Path) {
    let mut dump = Command::new("pg_dump");
    dump.args(["--no-owner", "--no-privileges", "--inserts", &database.url("")]);
    let dumped = Process::spawn(&mut dump).wait().exits(0).stdout;
    // Older versions of psql do not know these commands.
    let lines = dumped
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
    std::fs::write(path, String::from_iter(lines)).unwrap();
}
