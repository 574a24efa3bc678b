//! Local stores whose files are damaged.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use dormouse::store::{self, Commit, DAMAGED, MemoryStore, Scan, Store, Write};
use dormouse::{Coordinator, Launch, Manifest};
use fastrand::Rng;
use serde_json::json;

use super::peers::open;
use crate::support::{Sandbox, project_path};

const NOTES: &str = r#"
context: {notes: []}
reducers: {notes: append}
initial: open
states:
  open: {on: {NOTE: {patch: {notes: "{{ event.text }}"}}, END: end}, after: {9d: end}}
  end: {type: final, output: "{{ input }}"}
"#;

/// The scheme of each local store, and its name in a folder.
const SLED: (&str, &str) = ("", "sled");
const REDB: (&str, &str) = ("redb:", "store.redb");
const FILE: (&str, &str) = ("file:", "file");

type Entries = BTreeMap<String, Vec<u8>>;
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn url((scheme, name): (&str, &str), folder: &Path) -> String {
    format!("{scheme}{}", folder.join(name).display())
}

async fn entries(store: &dyn Store) -> Entries {
    store.scan(Scan::new("", usize::MAX)).await.unwrap().into_iter().collect()
}

/// Reads every file under `folder` but for the locks.
pub fn read_files(folder: &Path) -> Files {
    let mut files = Files::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(read_files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else if entry.path().is_file() && !name.ends_with("lock") {
            files.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    files
}

fn write_files(files: &Files) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
        fs::write(folder.path().join(path), bytes).unwrap();
    }
    folder
}

/// Fills a store with runs in two sessions. Gives its entries, and its files as a kill and as a close leave them.
async fn store_runs(kind: (&str, &str)) -> (Entries, [Files; 2]) {
    let folder = tempfile::tempdir().unwrap();
    let url = url(kind, folder.path());
    for session in 0..2 {
        let builder = Coordinator::builder().store(open(&url).await).manifest(Manifest::parse(NOTES).unwrap());
        let coordinator = builder.start().await.unwrap();
        for number in 0..6 {
            let input = json!(format!("{session}{number}").repeat([10, 300, 1500][number % 3]));
            let run =
                coordinator.launch(Launch::entry().id(format!("r{session}{number}")).input(input)).await.unwrap().run;
            run.send(json!({"type": "NOTE", "text": number})).await.unwrap();
            if number % 2 == 0 {
                run.send(json!({"type": "END"})).await.unwrap();
            }
        }
        coordinator.shutdown().await;
    }
    let store = open(&url).await;
    for number in 0..6 {
        let writes = vec![Write::Put(format!("x/{}", number % 4), vec![number; 5000 >> number])];
        store.commit(vec![Commit::new("", writes)]).await.unwrap();
    }
    let (written, killed) = (entries(&store).await, read_files(folder.path()));
    store.close().await;
    (written, [killed, read_files(folder.path())])
}

/// Flips a bit in one file or cuts it, and says how. Most of some files is unused zeros, which it avoids.
fn damage(files: &mut Files, rng: &mut Rng) -> String {
    let mut filled = Vec::from_iter(files.iter_mut().filter(|(_, bytes)| !bytes.is_empty()));
    filled.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes.len()));
    let chosen = if rng.u8(..3) > 0 { 0 } else { rng.usize(..filled.len()) };
    let (path, bytes) = filled.swap_remove(chosen);
    let at = (0..1000).map(|_| rng.usize(..bytes.len())).find(|at| bytes[*at] != 0).unwrap_or(0);
    match rng.u8(..20) {
        0 => bytes.clear(),
        1..=4 => bytes.truncate(at),
        5 => bytes[at % 64] ^= 1 << rng.u8(..8),
        _ => bytes[at] ^= 1 << rng.u8(..8),
    }
    format!("{} at {at}, now {} bytes long", path.display(), bytes.len())
}

/// Counts the values that are marked as damaged, after checking that all else is as it was written.
#[track_caller]
fn count_damaged(found: &Entries, written: &Entries, what: &str) -> usize {
    assert!(found.keys().eq(written.keys()), "{what}: keys were lost or made up");
    assert!(found.iter().all(|(key, value)| value == DAMAGED || *value == written[key]), "{what}: a value changed");
    found.values().filter(|value| *value == DAMAGED).count()
}

async fn no_damage_is_silent(kind: (&str, &str)) {
    let (written, states) = store_runs(kind).await;
    let (mut refused, mut named, mut harmless) = (0, 0, 0);
    for seed in 0..200 {
        let mut files = states[seed % 2].clone();
        let what = format!("seed {seed}, {}", damage(&mut files, &mut Rng::with_seed(seed as u64)));
        let folder = write_files(&files);
        let url = url(kind, folder.path());
        let read = async {
            let store = store::open(&url).await?;
            let found = store.scan(Scan::new("", usize::MAX)).await;
            store.close().await;
            found.map(Entries::from_iter)
        };
        match read.await {
            Ok(found) => match count_damaged(&found, &written, &what) {
                0 => harmless += 1,
                1 => named += 1,
                more => panic!("{what}: {more} records are damaged"),
            },
            Err(error) => {
                assert!(error.is_damaged() && error.to_string().contains("has lost commits"), "{what}: {error}");
                refused += 1;
                let left = read_files(folder.path());
                let salvaged = store::salvage(&url).await.unwrap();
                assert!(!salvaged.is_complete && !salvaged.problems.is_empty(), "{what}: {salvaged:?}");
                assert!(
                    store::open(&url).await.is_err() && read_files(folder.path()) == left,
                    "{what}: it has changed"
                );
                // sled finds damage to an old page only once it is open, and has then added to its log.
                let is_kept = |(path, bytes): (&PathBuf, &Vec<u8>)| left.get(path) == Some(bytes);
                assert!(files.iter().all(is_kept) || kind == SLED && seed % 2 == 1, "{what}: the bytes were not kept");
            }
        }
    }
    println!("{kind:?}: {refused} refused, {named} with one record named, {harmless} harmless");
    assert!(refused > 10 && named > 10, "too little was hit: {refused} refused, {named} named");
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_bit_or_cut_is_silent_on_sled() {
    no_damage_is_silent(SLED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_bit_or_cut_is_silent_on_redb() {
    no_damage_is_silent(REDB).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_flipped_bit_or_cut_is_silent_in_files() {
    no_damage_is_silent(FILE).await;
}

/// Changes the first byte of `text` wherever it is in the files.
fn flip_all(files: &mut Files, text: &str) {
    let mut count = 0;
    for bytes in files.values_mut() {
        while let Some(at) = bytes.windows(text.len()).position(|window| window == text.as_bytes()) {
            bytes[at] ^= 1;
            count += 1;
        }
    }
    assert!(count > 0, "`{text}` is not in the files");
}

#[test]
fn a_damaged_record_is_named_and_affects_only_its_run() {
    for kind in [SLED, REDB, FILE] {
        let sandbox = Sandbox::new();
        let url = url(kind, &sandbox.path("runs"));
        sandbox.write("m.yaml", NOTES);
        for id in ["a", "b", "c"] {
            sandbox.json(&["run", "m.yaml", "--store", &url, "--id", id, "--input", &format!("\"input of {id}\"")]);
        }
        let mut files = read_files(&sandbox.path("runs"));
        flip_all(&mut files, "input of b");
        let folder = write_files(&files);
        let url = self::url(kind, folder.path());

        let refusal = sandbox.refusal(1, "damaged", &["show", "b", "--store", &url]);
        assert!(refusal.contains("the stored record `"), "{kind:?}: {refusal}");
        for id in ["a", "c"] {
            assert_eq!(sandbox.json(&["send", id, "END", "--store", &url])["output"], format!("input of {id}"));
        }
        assert!(sandbox.run(&["copy", "--from", &url, "--to", "copy"]).exits(1).stderr.contains("is damaged"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_records_at_the_very_end_of_sled_cost_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&url(SLED, folder.path())).await;
    // Each takes a block, so every message of the checkpoint is hit.
    let value = |key: u8| [&b"the value"[..], &[key; 3000]].concat();
    let writes = (0..6).map(|key| Write::Put(key.to_string(), value(key)));
    store.commit(vec![Commit::new("", writes.collect())]).await.unwrap();
    store.close().await;
    let mut files = read_files(folder.path());
    flip_all(&mut files, "the value");
    let folder = write_files(&files);
    let salvaged = store::salvage(&url(SLED, folder.path())).await.unwrap();
    assert!(salvaged.is_complete, "{salvaged:?}");
    assert_eq!(Vec::from_iter(entries(&salvaged.store).await.into_values()), [DAMAGED; 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_has_lost_a_sector_gives_up_most_of_its_entries() {
    for kind in [SLED, REDB, FILE] {
        let folder = tempfile::tempdir().unwrap();
        let store = open(&url(kind, folder.path())).await;
        for hundred in 0..10 {
            let write = |number| Write::Put(format!("key/{number:04}"), format!("value-{number:04}").repeat(30).into());
            let writes = (hundred * 100..hundred * 100 + 100).map(write).collect();
            store.commit(vec![Commit::new("", writes)]).await.unwrap();
        }
        let (written, mut files) = (entries(&store).await, read_files(folder.path()));
        store.close().await;
        for bytes in files.values_mut() {
            while let Some(at) = bytes.windows(10).position(|window| window == b"value-0250") {
                bytes[at / 4096 * 4096..(at + 10).next_multiple_of(4096)].fill(0);
            }
        }
        let folder = write_files(&files);
        let url = url(kind, folder.path());

        assert!(store::open(&url).await.err().unwrap().is_damaged());
        let salvaged = store::salvage(&url).await.unwrap();
        let found = entries(&salvaged.store).await;
        let whole = found.iter().filter(|(key, value)| written.get(*key) == Some(*value)).count();
        assert!((880..1000).contains(&whole) && !salvaged.is_complete, "{kind:?}: {whole} entries are whole");
        assert!(read_files(folder.path()) == files, "{kind:?}: the files have changed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_from_before_checksums_is_not_cut_short_by_opening_it() {
    let frozen = read_files(&project_path("tests/formats/v1"));
    for (kind, file) in [(SLED, "sled/db"), (REDB, "store.redb")] {
        let mut files = Files::from([(file.into(), frozen[Path::new(file)].clone())]);
        flip_all(&mut files, "changes");
        let folder = write_files(&files);
        let url = url(kind, folder.path());
        assert!(store::open(&url).await.err().unwrap().is_damaged(), "{kind:?}");
        assert!(read_files(folder.path()) == files, "{kind:?}: the files have changed");
        assert!(entries(&store::salvage(&url).await.unwrap().store).await.len() > 20, "{kind:?}");
    }
}

/// Splits, merges, reused segments and a snapshot at each opening must not be taken for damage.
#[tokio::test(flavor = "multi_thread")]
async fn a_busy_sled_store_is_found_whole() {
    let (folder, model, mut rng) = (tempfile::tempdir().unwrap(), MemoryStore::new(), Rng::with_seed(3));
    let url = url(SLED, folder.path());
    for session in 0..4 {
        let store = open(&url).await;
        for _ in 0..10 {
            let write = |_| match format!("{}/{}", "k".repeat(rng.usize(..3) * 200), rng.u16(..300)) {
                key if rng.u8(..4) < session => Write::Delete(key),
                key => Write::Put(key, vec![rng.u8(..); rng.usize(..9000)]),
            };
            let group = vec![Commit::new("", (0..100).map(write).collect())];
            model.commit(group.clone()).await.unwrap();
            store.commit(group).await.unwrap();
        }
        store.close().await;
        let salvaged = store::salvage(&url).await.unwrap();
        assert_eq!(salvaged.problems, [""; 0]);
        assert!(entries(&salvaged.store).await == entries(&model).await);
        salvaged.store.close().await;
    }
}

/// Each session starts from the files of the last, as a kill or a close left them.
#[tokio::test(flavor = "multi_thread")]
async fn the_log_and_the_blocks_of_a_sled_store_read_as_one_map() {
    let (mut files, model, mut rng) = (Files::new(), MemoryStore::new(), Rng::with_seed(4));
    let key = |rng: &mut Rng| format!("{}/{}", ["a", "b", "format"][rng.usize(..3)], rng.u16(..400));
    for session in 0..8 {
        let folder = write_files(&files);
        let store = open(&url(SLED, folder.path())).await;
        for _ in 0..8 {
            let commit = |_| {
                let length = [30, 30, 30, 300, 300, 5000][rng.usize(..6)];
                let (key, value) = (key(&mut rng), vec![rng.u8(..); rng.usize(..length)]);
                let write = match rng.u8(..12) {
                    roll if roll < session => Write::Delete(key),
                    11 => Write::Create(key, value),
                    _ => Write::Put(key, value),
                };
                Commit::new("", vec![write])
            };
            let mut group = Vec::from_iter((0..80).map(commit));
            // Writing the format makes a checkpoint at once.
            if rng.u8(..5) == 0 {
                group.push(Commit::new("", vec![Write::Put("format".into(), vec![session])]));
            }
            assert_eq!(store.commit(group.clone()).await.unwrap(), model.commit(group).await.unwrap());
            for _ in 0..10 {
                let key = key(&mut rng);
                let scan = Scan::new(&key[..rng.usize(..4)], rng.usize(..40)).after(rng.bool().then_some(key.as_str()));
                let scan = if rng.bool() { scan.reversed() } else { scan };
                assert!(store.scan(scan).await.unwrap() == model.scan(scan).await.unwrap(), "{scan:?}");
                assert!(store.get(&key).await.unwrap() == model.get(&key).await.unwrap(), "{key}");
            }
        }
        assert!(entries(&store).await == entries(&model).await);
        files = read_files(folder.path());
        store.close().await;
        if session % 3 == 2 {
            files = read_files(folder.path());
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_may_end_in_a_torn_record_but_not_lack_an_acknowledged_one() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&url(SLED, folder.path())).await;
    let mut states = Vec::new();
    for key in ["a", "b", "c"] {
        store.commit(vec![Commit::new("", vec![Write::Put(key.into(), vec![1; 50])])]).await.unwrap();
        states.push(read_files(folder.path()));
    }
    let (log, synced) = (Path::new("sled/wal.1"), Path::new("sled/synced"));
    let reopen = async |state: usize, change: &dyn Fn(&mut Files)| {
        let mut files = states[state].clone();
        change(&mut files);
        let folder = write_files(&files);
        let store = store::open(&url(SLED, folder.path())).await?;
        let keys = String::from_iter(entries(&store).await.into_keys());
        store.close().await;
        Ok::<_, store::StoreError>(keys)
    };
    let end = |state: usize| states[state][log].iter().rposition(|byte| *byte != 0).unwrap() + 1;
    for length in (end(1)..end(2)).step_by(13) {
        let cut = |files: &mut Files| {
            let mut bytes = states[2][log][..length].to_vec();
            bytes.resize(length + length % 2 * 1000, 0);
            files.insert(log.into(), bytes);
        };
        assert_eq!(reopen(1, &cut).await.unwrap(), "ab");
        assert!(reopen(2, &cut).await.unwrap_err().is_damaged());
    }
    assert!(reopen(2, &|files: &mut Files| drop(files.remove(log))).await.unwrap_err().is_damaged());

    // After a power cut `synced` may lag, and then a later record shows that an earlier one was acknowledged.
    let lose_second = |files: &mut Files| {
        files.insert(synced.into(), states[0][synced].clone());
        files.get_mut(log).unwrap()[end(0)..end(1)].fill(0);
    };
    assert!(reopen(2, &lose_second).await.unwrap_err().is_damaged());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_snapshot_that_sled_did_not_finish_is_ignored() {
    let (written, [killed, _]) = store_runs(SLED).await;
    let folder = write_files(&killed);
    fs::write(folder.path().join("sled/snap.00000000FFFFFFFF.generating"), b"half").unwrap();
    assert!(entries(&open(&url(SLED, folder.path())).await).await == written);
}

/// Version 0.1.0 knows neither the log nor blocks. If it found no format, it would take the store for a new one.
#[tokio::test(flavor = "multi_thread")]
async fn sled_itself_has_the_format_as_soon_as_it_is_committed() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(&url(SLED, folder.path())).await;
    let writes = ["before", "format", "later"].map(|key| Write::Put(key.into(), vec![2]));
    store.commit(vec![Commit::new("", writes.into())]).await.unwrap();
    let killed = write_files(&read_files(folder.path()));
    let stored = sled::open(killed.path().join("sled")).unwrap().get("format").unwrap().unwrap();
    // The value, its checksum, and the mark of a value that is whole.
    assert_eq!((stored[0], stored.len(), stored[9]), (2, 10, 0));
}
