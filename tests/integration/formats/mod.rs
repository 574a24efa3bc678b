//! Stores that released versions wrote still open, and their runs finish.

mod disk;
#[allow(dead_code, reason = "only the other suite writes stores")]
mod frozen;
mod index;
mod labels;
mod metered;
mod migration;
mod rescue;

use dormouse::store;

use self::frozen::{VERSIONS, finish_copy, finish_local};

#[tokio::test(flavor = "multi_thread")]
async fn each_local_store_of_each_version_opens_and_finishes() {
    for version in VERSIONS {
        finish_local(version).await;
        finish_copy(version, store::open("memory:").await.unwrap()).await;
    }
}
