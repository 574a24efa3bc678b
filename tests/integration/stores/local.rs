//! The local stores, through the `Store` trait.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use dormouse::store::{
    self, Commit, FileStore, MemoryStore, RedbStore, Scan, SledStore, Store, Verdict, Write, conformance,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::peers::{self, create, open, peers, until};

fn urls(folder: &Path) -> [String; 3] {
    let folder = folder.display();
    [format!("{folder}/sled"), format!("file:{folder}/file"), format!("redb:{folder}/runs.redb")]
}

async fn put(store: &dyn Store, key: &str, value: &[u8]) {
    store.commit(vec![Commit::new("", vec![Write::Put(key.into(), value.into())])]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_conforms() {
    let store = MemoryStore::new();
    conformance::check(async || store.clone()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sled_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conformance::check(async || SledStore::open(folder.path().join("new/folder")).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redb_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conformance::check(async || RedbStore::open(folder.path().join("new/runs.redb")).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn files_conform() {
    let folder = tempfile::tempdir().unwrap();
    conformance::check(async || FileStore::open(folder.path()).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_of_a_store_in_a_deep_folder_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("deep/".repeat(60));
    let _primary = open(path.to_str().unwrap()).await;
    conformance::check(async || open(path.to_str().unwrap()).await).await;
    let mode = |name| path.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("peers"), mode("peers/socket")), (0o700, 0o600));
}

#[tokio::test(flavor = "multi_thread")]
async fn coordinators_share_each_local_store() {
    let folder = tempfile::tempdir().unwrap();
    for url in urls(folder.path()) {
        peers::check(&url).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_short_visits_at_once_lose_and_repeat_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [url, ..] = urls(folder.path());
    let visitors = (0..6).map(|_| {
        let url = url.clone();
        tokio::spawn(async move {
            for _ in 0..5 {
                let store = open(&url).await;
                while !peers(&store).acquire("tree", false).await.unwrap() {
                    tokio::task::yield_now().await;
                }
                let count = store.scan(Scan::new("", 99)).await.unwrap().len();
                assert_eq!(create(&store, "tree", &format!("visit/{count}")).await, Verdict::Committed);
                store.close().await;
            }
        })
    });
    futures::future::try_join_all(visitors).await.unwrap();
    assert_eq!(open(&url).await.scan(Scan::new("", 99)).await.unwrap().len(), 30);
}

/// Another process, which holds the tree `theirs` and commits numbered pairs of large values.
struct Writer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    acknowledged: Option<u64>,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "the body of the process that other tests start"]
async fn writer_process() {
    let Ok(url) = std::env::var("WRITER_STORE") else { return };
    let store = open(&url).await;
    assert!(peers(&store).acquire("theirs", false).await.unwrap());
    for number in store.scan(Scan::new("a/", usize::MAX)).await.unwrap().len().. {
        let pair = ["a", "b"].map(|half| Write::Create(format!("{half}/{number:06}"), vec![number as u8; 9000]));
        match store.commit(vec![Commit::new("theirs", pair.into())]).await {
            Ok(verdicts) => assert_eq!(verdicts, [Verdict::Committed]),
            Err(_) => {
                // redb doubles its file, so the limit stops it well before the room runs out.
                assert!(store.ready().await.is_err() || url.starts_with("redb:"), "it must not be ready");
                assert_eq!(store.get("a/000000").await.unwrap(), Some(vec![0; 9000]), "reads must go on");
                println!("\nrefused");
                let put = vec![Commit::new("theirs", vec![Write::Put("recovered".into(), vec![0; 4 << 20])])];
                until("there is room", async || store.commit(put.clone()).await.is_ok()).await;
                return store.ready().await.unwrap();
            }
        }
        println!("\n{number}");
    }
}

impl Writer {
    fn start(url: &str, file_size_limit: &str) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", r#"trap '' XFSZ; ulimit -S -f "$0"; exec "$@""#, file_size_limit])
            .arg(std::env::current_exe().unwrap())
            .args(["stores::local::writer_process", "--exact", "--ignored", "--nocapture"])
            .env("WRITER_STORE", url)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process, acknowledged: None }
    }

    /// Reads up to the next acknowledgement or refusal.
    async fn next(&mut self) -> Option<String> {
        loop {
            let line = self.lines.next_line().await.unwrap()?;
            self.acknowledged = line.parse().ok().or(self.acknowledged);
            if line == "refused" || line.parse::<u64>().is_ok() {
                return Some(line);
            }
        }
    }

    async fn kill(&mut self) {
        self.process.kill().await.unwrap();
        while self.next().await.is_some() {}
    }

    async fn assert_whole(&self, store: &dyn Store) {
        let half =
            async |prefix| store.scan(Scan::new(prefix, usize::MAX)).await.unwrap().into_iter().map(|entry| entry.1);
        let (a, b) = (Vec::from_iter(half("a/").await), Vec::from_iter(half("b/").await));
        assert!(a == b, "a commit is torn");
        assert!(a.len() as u64 > self.acknowledged.unwrap(), "an acknowledged commit is lost");
        assert!(a.iter().enumerate().all(|(number, value)| *value == [number as u8; 9000]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_primary_loses_nothing_and_its_clients_go_on_with_their_leases() {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(7);
    for (url, round) in urls(folder.path()).iter().flat_map(|url| (0..5).map(move |round| (url, round))) {
        let mut writer = Writer::start(url, "unlimited");
        writer.next().await.unwrap();
        let clients = [("x", open(url).await), ("y", open(url).await)];
        let work = clients.iter().map(async |(tree, store)| {
            assert!(peers(store).acquire(tree, false).await.unwrap());
            // Until the killed primary's tree is free, and once more. A repeated commit would be stale.
            let mut is_over = false;
            for number in 0.. {
                assert_eq!(create(store, tree, &format!("{tree}/{round}/{number}")).await, Verdict::Committed);
                if is_over {
                    break;
                }
                is_over = store.get(&format!("killed/{round}")).await.unwrap().is_some();
            }
        });
        let kill = async {
            let begun = async |tree| clients[0].1.get(&format!("{tree}/{round}/0")).await.unwrap().is_some();
            until("both clients commit", async || begun("x").await && begun("y").await).await;
            tokio::time::sleep(std::time::Duration::from_micros(rng.u64(..20_000))).await;
            writer.kill().await;
            assert!(peers(&clients[0].1).acquire("theirs", false).await.unwrap());
            assert!(!peers(&clients[0].1).acquire("y", false).await.unwrap());
            put(&clients[1].1, &format!("killed/{round}"), b"").await;
        };
        tokio::join!(futures::future::join_all(work), kill);
        writer.assert_whole(&clients[1].1).await;
        for (_, store) in clients {
            store.close().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_during_a_checkpoint_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [url, ..] = urls(folder.path());
    let logs = || {
        let names = std::fs::read_dir(&url).unwrap().map(|entry| entry.unwrap().file_name());
        names.filter(|name| name.as_encoded_bytes().starts_with(b"wal.")).max()
    };
    for commits in [0, 1, 3, 9] {
        let mut writer = Writer::start(&url, "unlimited");
        writer.next().await.unwrap();
        // A checkpoint starts a new file.
        let first = logs();
        while logs() == first {
            writer.next().await.unwrap();
        }
        for _ in 0..commits {
            writer.next().await.unwrap();
        }
        writer.kill().await;
        let store = open(&url).await;
        writer.assert_whole(&store).await;
        store.close().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_disk_refuses_is_an_error_and_earlier_data_stays_whole() {
    let folder = tempfile::tempdir().unwrap();
    for url in urls(folder.path()) {
        let mut writer = Writer::start(&url, "4096");
        while writer.next().await.expect("the writer must report the error") != "refused" {}
        writer.kill().await;
        let store = open(&url).await;
        writer.assert_whole(&store).await;
        assert_eq!(create(&store, "", "later").await, Verdict::Committed);
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_store_takes_commits_again_once_the_disk_has_room() {
    use rustix::process::{Pid, Resource, getrlimit, prlimit};

    let folder = tempfile::tempdir().unwrap();
    for url in urls(folder.path()) {
        let mut writer = Writer::start(&url, "4096");
        while writer.next().await.expect("the writer must report the error") != "refused" {}
        let process = Pid::from_raw(writer.process.id().unwrap() as i32);
        prlimit(process, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
        assert!(writer.process.wait().await.unwrap().success());
        let store = open(&url).await;
        writer.assert_whole(&store).await;
        assert!(store.get("recovered").await.unwrap().is_some());
    }
}

#[tokio::test]
async fn a_store_is_not_opened_while_a_client_of_an_earlier_version_lives() {
    let folder = tempfile::tempdir().unwrap();
    let url = folder.path().to_str().unwrap();
    open(url).await.close().await;
    let client = std::fs::File::create(folder.path().join("peers/0198c0de-0000-7000-8000-000000000000")).unwrap();
    client.lock().unwrap();
    let error = store::open(url).await.err().unwrap().to_string();
    assert!(error.contains("another version of Dormouse"), "{error}");
    client.unlock().unwrap();
    open(url).await.close().await;
}

#[tokio::test]
async fn the_file_store_is_readable_json_and_names_a_damaged_line() {
    let folder = tempfile::tempdir().unwrap();
    let record = json!({"state": ["review"], "big": u64::MAX});
    let store = FileStore::open(folder.path()).unwrap();
    put(&store, "run", &rmp_serde::to_vec(&record).unwrap()).await;
    put(&store, "packed", b"\x91\xD4\x01\x07").await;
    store.close().await;
    let data: Value = serde_json::from_slice(&std::fs::read(folder.path().join("data.json")).unwrap()).unwrap();
    assert_eq!(data["packed"]["record"], json!([{"$extension": [1, "Bw=="]}]));
    assert_eq!(data["run"]["record"], record);

    // As a store from before there were checksums.
    let folder = tempfile::tempdir().unwrap();
    let data = json!({"packed": {"record": data["packed"]["record"]}, "run": {"record": record}});
    std::fs::write(folder.path().join("data.json"), data.to_string()).unwrap();
    let reopen = |changes: &str| {
        std::fs::write(folder.path().join("changes.jsonl"), changes).unwrap();
        FileStore::open(folder.path())
    };
    let store = reopen("\u{FEFF}{\"packed\": null, \"note\": {\"text\": \"é\"}}\r\n{\"run\": nu").unwrap();
    let keys = store.scan(Scan::new("", 9)).await.unwrap().into_iter().map(|(key, _)| key);
    assert_eq!(Vec::from_iter(keys), ["note", "run"]);
    store.close().await;
    let error = reopen("{}\n{\"run\": nu\n").unwrap_err().to_string();
    assert!(error.contains("line 2 of changes.jsonl is damaged"), "{error}");
}

#[tokio::test]
async fn a_copy_is_exact_and_needs_an_empty_store() {
    let folder = tempfile::tempdir().unwrap();
    let original = MemoryStore::new();
    let writes = (0..3000).map(|number| Write::Put(format!("key/{number}"), vec![number as u8; number % 7]));
    original.commit(vec![Commit::new("", writes.collect())]).await.unwrap();
    let target = open(&urls(folder.path())[0]).await;
    assert_eq!(store::copy(&original, &target).await.unwrap().entries, 3000);
    assert!(target.scan(Scan::new("", 9999)).await.unwrap() == original.scan(Scan::new("", 9999)).await.unwrap());
    assert!(store::copy(&original, &target).await.unwrap_err().to_string().contains("not empty"));
}

#[tokio::test]
async fn a_copy_that_differs_is_reported() {
    /// Loses the key `b`.
    struct Lossy(MemoryStore);

    #[async_trait::async_trait]
    impl Store for Lossy {
        async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, store::StoreError> {
            self.0.get(key).await
        }

        async fn scan(&self, scan: Scan<'_>) -> Result<Vec<(String, Vec<u8>)>, store::StoreError> {
            self.0.scan(scan).await
        }

        async fn commit(&self, mut commits: Vec<Commit>) -> Result<Vec<Verdict>, store::StoreError> {
            commits[0].writes.push(Write::Delete("b".into()));
            self.0.commit(commits).await
        }
    }

    let original = MemoryStore::new();
    for key in ["a", "b", "c"] {
        put(&original, key, b"1").await;
    }
    let target = MemoryStore::new();
    let error = store::copy(&original, &Lossy(target.clone())).await.unwrap_err().to_string();
    assert!(error.contains("differs from the original at \"b\""), "{error}");
    let error = dormouse::Coordinator::builder().store(target).start().await.unwrap_err().to_string();
    assert!(error.contains("a copy that is unfinished"), "{error}");
}

#[tokio::test]
async fn a_key_that_some_backend_could_not_keep_is_refused() {
    for (key, fault) in [("a\0b".into(), "NUL"), ("é".repeat(513), "1024 bytes"), ("!a".to_owned(), "reserved")] {
        let error = MemoryStore::new().commit(vec![Commit::new("", vec![Write::Delete(key)])]).await.unwrap_err();
        assert!(error.to_string().contains(fault) && error.is_permanent(), "{error}");
    }
}

#[tokio::test]
async fn a_wrong_store_is_refused_with_its_cause_and_without_its_password() {
    let folder = tempfile::tempdir().unwrap();
    let [sled, file, redb] = urls(folder.path());
    for url in [&sled, &file, &redb] {
        open(url).await.close().await;
    }
    // None of these gets as far as a connection.
    for (url, cause) in [
        ("", "path is empty"),
        ("file:", "path is empty"),
        (&format!("file:{sled}"), "it is a sled store"),
        (&file["file:".len()..], "it is a file store"),
        (&redb["redb:".len()..], "is a file, not a folder"),
        (&format!("redb:{sled}"), "it is a folder"),
        ("mysql://me:hunter2@db.invalid/runs", "cannot open a `mysql:` store"),
        ("jdbc:postgresql://db.invalid/runs?password=hunter2", "cannot open a `jdbc:` store"),
        ("me:hunter2@db.invalid/runs", "give a folder"),
        ("host=db.invalid password=hunter2:x", "cannot open such a store"),
        ("postgres:me:hunter2@db.invalid/runs", "malformed"),
        ("postgres://me:hunter2/x@db.invalid/runs", "malformed"),
        ("postgres://me:1/hunter2@db.invalid/runs", "malformed"),
        ("postgres://me:1?hunter2=@db.invalid/runs", "malformed"),
        ("redis://me:1#hunter2@db.invalid", "malformed"),
        ("postgres://me:hunter2@db.invalid/runs?passwd=hunter2", "unknown option `passwd`"),
        ("postgres://me:hunter2@db.invalid/runs?connect_timeout=soon", "takes whole seconds"),
        ("postgres://me:hunter2@db.invalid/runs?channel_binding=require&sslmode=disable", "need TLS"),
        ("redis://:hunter2@db.invalid?expire=soon", "`expire` takes a duration"),
        ("redis://:hunter2@db.invalid?lease=1ms", "200ms or more"),
    ] {
        let error = store::open(url).await.err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
}
