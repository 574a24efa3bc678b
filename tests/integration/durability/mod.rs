//! What must not go wrong, checked against the built binary with real processes, signals and files.

mod children;
mod crash;
mod data;
mod events;
mod graphs;
mod recovery;
mod timers;
mod tools;
mod trips;

use dormouse::store::{self, Scan, Store};

use crate::support::Sandbox;

/// A value of `--store` for each backend that needs no server.
const LOCAL_STORES: [&str; 3] = ["sled", "redb:runs.redb", "file:runs"];

/// Opens a sandbox's default store behind the binary's back, and gives `work` all that it holds.
fn with_records<T>(sandbox: &Sandbox, work: impl AsyncFnOnce(&dyn Store, Vec<(String, Vec<u8>)>) -> T) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = store::SledStore::open(sandbox.path(".dormouse")).unwrap();
        let result = work(&store, store.scan(Scan::new("", 1_000_000)).await.unwrap()).await;
        store.close().await;
        result
    })
}
