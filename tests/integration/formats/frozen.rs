//! The frozen stores in tests/formats. The services suite includes this module by `#[path]`.

#[path = "added.rs"]
mod added;
#[path = "runs.rs"]
pub mod runs;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use dormouse::store::{self, Store};
use dormouse::{Coordinator, Status};
use serde_json::json;
use tempfile::TempDir;

use crate::support::project_path;

pub const VERSIONS: [&str; 2] = ["v1", "v2"];

/// The scheme of each local store, and its name in a version's folder.
pub const LOCAL: [(&str, &str); 3] = [("file:", "file"), ("", "sled"), ("redb:", "store.redb")];

/// Gives a version's folder. An absolute path stands for itself.
pub fn folder_of(version: &str) -> PathBuf {
    project_path("tests/formats").join(version)
}

/// A copy of a version's folder, since opening a store changes it.
pub fn thaw(version: &str) -> TempDir {
    let (frozen, copy) = (folder_of(version).join("."), TempDir::new().unwrap());
    assert!(Command::new("cp").arg("-R").arg(frozen).arg(copy.path()).status().unwrap().success());
    copy
}

/// Copies a version's runs into an empty store, and finishes them there.
pub async fn finish_copy(version: &str, empty: Arc<dyn Store>) {
    let folder = thaw(version);
    let frozen = store::open(&format!("file:{}", folder.path().join("file").display())).await.unwrap();
    store::copy(&frozen, &empty).await.unwrap();
    frozen.close().await;
    runs::finish(empty, version).await;
}

/// Opens each of a version's local stores, and finishes its runs.
pub async fn finish_local(version: &str) {
    let folder = thaw(version);
    for (scheme, name) in LOCAL {
        let url = format!("{scheme}{}", folder.path().join(name).display());
        runs::finish(store::open(&url).await.unwrap(), version).await;
        // The local stores of version 1 were closed in order.
        if version != "v1" {
            finish_leased(&url).await;
        }
    }
}

/// Finishes the run that the store's last process was driving when it was killed.
pub async fn finish_leased(url: &str) {
    let coordinator = Coordinator::builder().store(store::open(url).await.unwrap()).start().await.unwrap();
    let leased = coordinator.run("leased").await.unwrap();
    leased.send(json!({"type": "GO"})).await.unwrap();
    assert_eq!(leased.view().await.unwrap().status, Status::Done);
    coordinator.shutdown().await;
}
