//! Reading runs from the store. All that is read here is durable, and none of it needs the tree's lease.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;

use super::codec::{self, ALL_FIELDS, Blocks, Decoded, Fields};
use super::keys;
use super::records::{Checkpoint, LogEntry, Record, RunMetadata, StepChanges, StepOutline, end_in};
use super::trimmed::too_old;
use crate::error::Error;
use crate::machine::data::duration::Millis;
use crate::machine::data::failure::Failure;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::Message;
use crate::machine::state::snapshot::Outcome;
use crate::store::{Commit, DAMAGED, Scan, Store, Verdict, Write};

pub const PAGE: usize = 256;
/// How many blocks are read at once.
const CONCURRENT_BLOCKS: usize = 16;
/// The longest id, in bytes.
pub const MAX_ID: usize = 200;

pub type Entries = BoxStream<'static, Result<(String, Vec<u8>), Error>>;
/// Runs with their heads. A damaged head does not end the list.
pub type Heads = BoxStream<'static, Result<(Path, Result<RunMetadata, Error>), Error>>;

#[derive(Clone)]
pub struct JournalReader {
    pub store: Arc<dyn Store>,
}

/// A run put together from its checkpoint and the steps after it.
#[derive(Default)]
pub struct Replayed {
    pub at: Checkpoint,
    /// What the checkpoint and the later steps took to read.
    pub checkpoint_weight: usize,
    pub journal_weight: usize,
    /// The blocks that were read.
    pub blocks: Blocks,
}

impl Checkpoint {
    /// Moves on past the run's next step.
    pub(super) fn apply(&mut self, record: Record) {
        self.questions.record(self.steps, &record);
        for change in record.changes {
            self.snapshot.apply(change);
        }
        self.steps += 1;
        self.at = record.at;
    }
}

/// The paused runs of a tree.
#[derive(Default)]
pub struct Pauses(pub Vec<Path>);

impl Pauses {
    pub fn hold(&self, path: &Path) -> bool {
        self.0.iter().any(|paused| path.is_within(paused))
    }
}

impl JournalReader {
    pub async fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        self.store.get(key).await?.map(|bytes| plain(key, &bytes)).transpose()
    }

    /// Makes a commit of writes that belong to no tree, and so need no lease. Returns false if it was stale.
    pub(super) async fn commit(&self, writes: Vec<Write>) -> Result<bool, Error> {
        self.commit_for("", writes).await
    }

    /// As [`Self::commit`], for a tree whose lease the caller holds, and which has no other commit under way.
    pub(super) async fn commit_for(&self, tree: &str, writes: Vec<Write>) -> Result<bool, Error> {
        Ok(self.store.commit(vec![Commit::new(tree, writes)]).await? == [Verdict::Committed])
    }

    /// Lists every entry under `prefix` and past `after`. Reads `page` entries at first, and more each time.
    pub fn entries(&self, prefix: String, after: Option<String>, page: usize) -> Entries {
        self.scan(prefix, after, page, false)
    }

    /// As [`Self::entries`], in either direction.
    pub(super) fn scan(&self, prefix: String, after: Option<String>, page: usize, reverse: bool) -> Entries {
        let pages = stream::try_unfold(Some((self.store.clone(), prefix, after, page)), move |next| async move {
            let Some((store, prefix, after, page)) = next else { return Ok::<_, Error>(None) };
            let scan = Scan::new(&prefix, page).after(after.as_deref());
            let entries = store.scan(if reverse { scan.reversed() } else { scan }).await?;
            let last = entries.get(page - 1).map(|(key, _)| key.clone());
            let next = last.map(|last| (store, prefix, Some(last), (page * 4).min(PAGE)));
            Ok(Some((stream::iter(entries.into_iter().map(Ok)), next)))
        });
        pages.try_flatten().boxed()
    }

    pub async fn keys(&self, prefix: String) -> Result<Vec<String>, Error> {
        self.entries(prefix, None, PAGE).map_ok(|(key, _)| key).try_collect().await
    }

    /// Counts the numbered entries under `prefix`.
    pub async fn count(&self, prefix: &str) -> Result<u64, Error> {
        let last = self.store.scan(Scan::new(prefix, 1).reversed()).await?;
        Ok(last.first().and_then(|(key, _)| keys::number_in(key)).map_or(0, |last| last + 1))
    }

    pub async fn head(&self, path: &Path) -> Result<Option<RunMetadata>, Error> {
        self.get(&keys::head(path)).await
    }

    /// Reads the head of a run that was found earlier.
    pub async fn head_again(&self, path: &Path) -> Result<RunMetadata, Error> {
        self.head(path).await?.ok_or_else(Error::pruned)
    }

    /// Finds the run with this id. A run that was given no id goes by its path.
    pub async fn find(&self, id: &str) -> Result<Option<(Path, RunMetadata)>, Error> {
        let is_path = id.len() >= 32 && id.bytes().all(|byte| byte == b'.' || byte.is_ascii_alphanumeric());
        let path = match self.get(&keys::id(id)).await? {
            Some(path) => path,
            None if is_path => Path::new(id),
            None => return Ok(None),
        };
        Ok(self.head(&path).await?.filter(|head| &*head.id == id).map(|head| (path, head)))
    }

    /// Finds the path of a run that a user has named, even if its head or the claim of its id is damaged.
    pub async fn locate(&self, id: &str) -> Result<Path, Error> {
        let not_found = || Error::NotFound(format!("no run has the id `{id:.MAX_ID$}`"));
        if id.len() > MAX_ID || id.contains(char::is_control) {
            return Err(not_found());
        }
        let is_damaged = match self.find(id).await {
            Ok(Some((path, _))) => return Ok(path),
            Ok(None) => false,
            Err(Error::Damaged(_)) => true,
            Err(error) => return Err(error),
        };
        match self.get::<Path>(&keys::id(id)).await {
            Ok(Some(root)) if is_damaged || self.head(&root).await?.is_some() => Ok(root),
            // A claim is written and deleted together with its head.
            Ok(Some(root)) if self.store.get(&keys::id(id)).await?.is_some() => Err(missing(&keys::head(&root))),
            Ok(None) if is_damaged => Ok(Path::new(id)),
            Ok(_) => Err(not_found()),
            Err(damage @ Error::Damaged(_)) => self.search_roots(id).await?.ok_or(damage),
            Err(error) => Err(error),
        }
    }

    async fn search_roots(&self, id: &str) -> Result<Option<Path>, Error> {
        let mut roots = self.roots(None, true);
        while let Some((root, head)) = roots.try_next().await? {
            if head.is_ok_and(|head| head.id == id) {
                return Ok(Some(root));
            }
        }
        Ok(None)
    }

    /// Finds the id that was chosen for a root. This reads all ids, and is for a root whose head is damaged.
    pub async fn claimed_id(&self, root: &Path) -> Result<Option<Str>, Error> {
        let (mut claims, wanted) = (self.entries(keys::IDS.to_owned(), None, PAGE), codec::plain(root));
        while let Some((key, owner)) = claims.try_next().await? {
            if owner == wanted {
                return Ok(Some(key[keys::IDS.len()..].into()));
            }
        }
        Ok(None)
    }

    /// Gives the id of a run's parent. A child's id is its path.
    pub async fn parent_id(&self, path: &Path) -> Result<Option<String>, Error> {
        match path.parent() {
            Some(root) if root.is_root() => Ok(Some(self.head_again(&root).await?.id.into())),
            parent => Ok(parent.map(|parent| parent.to_string())),
        }
    }

    pub async fn usage(&self, path: &Path) -> Result<Usage, Error> {
        Ok(self.get(&keys::usage(path)).await?.unwrap_or_default())
    }

    pub async fn pauses(&self, path: &Path) -> Result<Pauses, Error> {
        Ok(Pauses(self.keys(keys::paused(&path.root())).await?.iter().map(|key| keys::path_in(key)).collect()))
    }

    /// Says whether the run or a descendant has work in flight that no pause holds.
    pub async fn is_active(&self, path: &Path, pauses: &Pauses) -> Result<bool, Error> {
        // A call that moves from one index to the other between two reads is found by the third.
        Ok(self.lists_unpaused(keys::active(path), pauses).await?
            || self.is_parked(path, pauses).await?
            || self.lists_unpaused(keys::active(path), pauses).await?)
    }

    /// Says whether the run or a descendant has a parked call that no pause holds.
    pub async fn is_parked(&self, path: &Path, pauses: &Pauses) -> Result<bool, Error> {
        self.lists_unpaused(keys::parked(path), pauses).await
    }

    async fn lists_unpaused(&self, prefix: String, pauses: &Pauses) -> Result<bool, Error> {
        let mut entries = self.entries(prefix, None, 1);
        while let Some((key, _)) = entries.try_next().await? {
            if !pauses.hold(&keys::path_in(&key)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Lists the runs within `path` that have work in flight, paused or not. A run may come more than once.
    pub async fn at_work_within(&self, path: &Path) -> Result<Vec<Path>, Error> {
        let (active, parked) = tokio::try_join!(self.keys(keys::active(path)), self.keys(keys::parked(path)))?;
        Ok(active.iter().chain(&parked).map(|key| keys::path_in(key)).collect())
    }

    /// Lists the next timers of a tree's idle runs, soonest first.
    pub fn timers(&self, uid: &str) -> impl Stream<Item = Result<(Millis, Path), Error>> + Send + Unpin + use<> {
        self.entries(keys::tree_timers(uid), None, 1)
            .try_filter_map(|(key, _)| std::future::ready(Ok(keys::time_in(&key))))
    }

    pub async fn inbox(&self, path: &Path) -> Result<Vec<(u64, Message)>, Error> {
        let (mut entries, mut messages) = (self.entries(keys::inbox(path), None, PAGE), Vec::new());
        let mut blocks = Blocks::default();
        while let Some((key, bytes)) = entries.try_next().await? {
            let number = keys::number_in(&key).ok_or_else(|| Error::damaged(&key, "its key has no number"))?;
            messages.push((number, self.decode(path, key, bytes, &mut blocks, ALL_FIELDS).await?.0));
        }
        Ok(messages)
    }

    pub async fn record(&self, path: &Path, step: u64, blocks: &mut Blocks) -> Result<Record, Error> {
        self.part_of_step(path, step, blocks, ALL_FIELDS).await
    }

    pub(super) async fn part_of_step<T: DeserializeOwned>(
        &self,
        path: &Path,
        step: u64,
        blocks: &mut Blocks,
        fields: Fields,
    ) -> Result<T, Error> {
        let key = keys::step(path, step);
        let bytes = self.store.get(&key).await?.ok_or_else(|| missing(&key))?;
        Ok(self.decode(path, key, bytes, blocks, fields).await?.0)
    }

    /// Reads why a run failed, from the step that ended it.
    pub async fn failure(&self, path: &Path, step: u64) -> Result<Option<Failure>, Error> {
        let StepChanges { changes } =
            self.part_of_step(path, step, &mut Blocks::default(), |field| field == "changes").await?;
        Ok(match end_in(&changes).map(|end| &end.outcome) {
            Some(Outcome::Failed(failure)) => Some(failure.clone()),
            _ => None,
        })
    }

    /// Reads the number of a run's latest step, and where that left it.
    pub async fn last_step(&self, path: &Path, head: &RunMetadata) -> Result<(u64, StepOutline), Error> {
        let last = self.store.scan(Scan::new(&keys::journal(path), 1).reversed()).await?.pop();
        let step = last.as_ref().and_then(|(key, _)| keys::number_in(key));
        self.check_length(path, head, step.map_or(0, |step| step.saturating_add(1))).await?;
        let (key, bytes) = last.unwrap_or_default();
        let (outline, _) = self.decode(path, key, bytes, &mut Blocks::default(), |field| field == "state").await?;
        Ok((step.unwrap_or_default(), outline))
    }

    /// Fails if a run has fewer steps than its head, which was read earlier, shows that it took.
    async fn check_length(&self, path: &Path, head: &RunMetadata, steps: u64) -> Result<(), Error> {
        if steps > head.ended.map_or(0, |ended| ended.step) {
            return Ok(());
        }
        // A deletion takes the root's head first.
        self.head_again(&path.root()).await?;
        Err(missing(&keys::step(path, steps)))
    }

    /// Reads at most `limit` records from step `from` on, each with its weight.
    pub async fn records(
        &self,
        path: &Path,
        from: u64,
        limit: usize,
        blocks: &mut Blocks,
    ) -> Result<Vec<(Record, usize)>, Error> {
        self.decode_all(path, &self.stored_steps(path, from, limit).await?, blocks, ALL_FIELDS).await
    }

    /// Lists the states that at most `limit` steps entered, from step `from` on. It reads no large value.
    #[cfg(feature = "server")]
    pub async fn entered(&self, path: &Path, from: u64, limit: usize) -> Result<Vec<Str>, Error> {
        #[derive(serde::Deserialize)]
        struct Entered {
            #[serde(default)]
            entered: Vec<Str>,
        }
        let stored = self.stored_steps(path, from, limit).await?;
        let steps =
            self.decode_all::<Entered>(path, &stored, &mut Blocks::default(), |field| field == "entered").await?;
        Ok(steps.into_iter().flat_map(|(step, _)| step.entered).collect())
    }

    async fn stored_steps(&self, path: &Path, from: u64, limit: usize) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let (prefix, after) = (keys::journal(path), from.checked_sub(1).map(|last| keys::step(path, last)));
        let entries = self.store.scan(Scan::new(&prefix, limit).after(after.as_deref())).await?;
        for (offset, (key, _)) in entries.iter().enumerate() {
            let step = from.saturating_add(offset as u64);
            if keys::number_in(key) != Some(step) {
                return Err(missing(&keys::step(path, step)));
            }
        }
        Ok(entries)
    }

    /// Counts the children of a run that have started.
    pub async fn child_count(&self, path: &Path) -> Result<u64, Error> {
        self.count(&keys::children(path)).await
    }

    /// Counts the steps that a run has taken.
    pub async fn step_count(&self, path: &Path) -> Result<u64, Error> {
        self.count(&keys::journal(path)).await
    }

    /// Counts the steps that the children in a tree have taken.
    pub async fn log_length(&self, uid: &str) -> Result<u64, Error> {
        self.count(&keys::log(uid)).await
    }

    /// Reads at most `limit` entries of a tree's log, from position `from` on.
    pub async fn log(&self, uid: &str, from: u64, limit: usize) -> Result<Vec<LogEntry>, Error> {
        let (prefix, after) = (keys::log(uid), from.checked_sub(1).map(|last| keys::log_entry(uid, last)));
        let entries = self.store.scan(Scan::new(&prefix, limit).after(after.as_deref())).await?;
        let mut log = Vec::with_capacity(entries.len());
        for ((key, bytes), position) in entries.iter().zip(from..) {
            if keys::number_in(key) != Some(position) {
                return Err(missing(&keys::log_entry(uid, position)));
            }
            log.push(plain(key, bytes)?);
        }
        Ok(log)
    }

    /// Lists the descendants of a run that take events from outside.
    pub fn event_takers(&self, path: &Path) -> BoxStream<'static, Result<Path, Error>> {
        self.entries(format!("{}.", keys::waiting(path)), None, PAGE).map_ok(|(key, _)| keys::path_in(&key)).boxed()
    }

    pub fn roots(&self, after: Option<&Path>, newest_first: bool) -> Heads {
        self.heads(keys::ROOTS.to_owned(), after, PAGE, newest_first)
    }

    /// Lists the children of a run, newest first.
    pub fn newest_children(&self, parent: &Path, after: Option<&Path>) -> Heads {
        self.heads(keys::children(parent), after, PAGE, true)
    }

    /// Lists the children of a run, oldest first. `page` is how many are likely to be wanted.
    pub fn children(&self, parent: &Path, after: Option<&Path>, page: usize) -> Heads {
        self.heads(keys::children(parent), after, page, false)
    }

    /// Lists the descendants of a root, each one's children side by side.
    pub fn descendants(&self, root: &Path, after: Option<&Path>) -> Heads {
        self.heads(keys::descendants(root), after, PAGE, false)
    }

    fn heads(&self, prefix: String, after: Option<&Path>, page: usize, reverse: bool) -> Heads {
        let entries = self.scan(prefix, after.map(keys::head), page, reverse);
        entries.map_ok(|(key, bytes)| (keys::path_of_head(&key), plain(&key, &bytes))).boxed()
    }

    /// Replays the first `steps` steps of a run, or all of them if it has fewer.
    pub async fn replay(&self, path: &Path, steps: u64) -> Result<Replayed, Error> {
        let key = keys::snapshot(path);
        let mut checkpoint = self.store.get(&key).await?;
        loop {
            let replayed = self.replay_from(path, checkpoint.clone(), steps).await;
            if !matches!(replayed, Err(Error::Damaged(_))) {
                return replayed;
            }
            // The run may have moved on to a newer checkpoint meanwhile, and had what the older one needs trimmed.
            let newest = self.store.get(&key).await?;
            if newest == checkpoint {
                return replayed;
            }
            checkpoint = newest;
        }
    }

    async fn replay_from(&self, path: &Path, checkpoint: Option<Vec<u8>>, steps: u64) -> Result<Replayed, Error> {
        let (mut run, key) = (Replayed::default(), keys::snapshot(path));
        if let Some(bytes) = checkpoint {
            let (checkpoint, weight): (Checkpoint, _) =
                self.decode(path, key, bytes, &mut run.blocks, ALL_FIELDS).await?;
            if checkpoint.steps <= steps {
                run.at = checkpoint;
                run.checkpoint_weight = weight;
            } else {
                run.at = self.base(path).await?.at;
            }
            if run.at.steps > steps {
                return Err(too_old(run.at.steps));
            }
        }
        while run.at.steps < steps {
            let limit = (steps - run.at.steps).min(PAGE as u64) as usize;
            let stored = self.stored_steps(path, run.at.steps, limit).await?;
            // The changes hold all of a step's input that lasts.
            let records: Vec<(Record, _)> =
                self.decode_all(path, &stored, &mut run.blocks, |field| field != "input").await?;
            let is_last = records.len() < limit;
            for (record, weight) in records {
                run.at.apply(record);
                run.journal_weight += weight;
            }
            if is_last {
                break;
            }
        }
        Ok(run)
    }

    /// Replays all of a run, and fails if steps are missing that its head implies.
    pub async fn replay_all(&self, path: &Path, head: &RunMetadata) -> Result<Replayed, Error> {
        let run = self.replay(path, u64::MAX).await?;
        self.check_length(path, head, run.at.steps).await?;
        Ok(run)
    }

    pub(super) async fn decode<T: DeserializeOwned>(
        &self,
        path: &Path,
        key: String,
        bytes: Vec<u8>,
        blocks: &mut Blocks,
        fields: Fields,
    ) -> Result<(T, usize), Error> {
        Ok(self.decode_all(path, &[(key, bytes)], blocks, fields).await?.remove(0))
    }

    /// Decodes records that may be packed, each with its weight. The blocks that they need are read together.
    pub(super) async fn decode_all<T: DeserializeOwned>(
        &self,
        path: &Path,
        entries: &[(String, Vec<u8>)],
        blocks: &mut Blocks,
        fields: Fields,
    ) -> Result<Vec<(T, usize)>, Error> {
        let mut records: Vec<_> = entries.iter().map(|_| None).collect();
        loop {
            // Each block that is needed, with a record that needs it.
            let mut needs = BTreeMap::new();
            for ((key, bytes), record) in entries.iter().zip(&mut records) {
                if record.is_some() {
                    continue;
                }
                match codec::decode(intact(key, bytes)?, blocks, fields).map_err(|why| Error::damaged(key, why))? {
                    Decoded::Record(decoded, weight) => *record = Some((decoded, weight)),
                    Decoded::Needs(hashes) => needs.extend(hashes.into_iter().map(|hash| (hash, key))),
                }
            }
            if needs.is_empty() {
                return Ok(records.into_iter().flatten().collect());
            }
            let needs = Vec::from_iter(needs);
            for some in needs.chunks(CONCURRENT_BLOCKS) {
                let mut reads = Vec::new();
                for &(hash, key) in some {
                    reads.push(self.block(path, hash, key));
                }
                blocks.extend(try_join_all(reads).await?);
            }
        }
    }

    async fn block(&self, path: &Path, hash: u128, needed_by: &str) -> Result<(u128, Vec<u8>), Error> {
        match self.store.get(&keys::block(path.uid(), hash)).await? {
            Some(block) if codec::hash(&block) == hash => Ok((hash, block)),
            _ => Err(Error::damaged(needed_by, format_args!("its block {hash:032x} is missing or damaged"))),
        }
    }
}

/// Decodes a record that is never packed.
pub(super) fn plain<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, Error> {
    codec::from_plain(intact(key, bytes)?).map_err(|why| Error::damaged(key, why))
}

/// Fails for a value that the store has marked as damaged.
pub(super) fn intact<'a>(key: &str, bytes: &'a [u8]) -> Result<&'a [u8], Error> {
    if bytes == DAMAGED { Err(failed_checksum(key)) } else { Ok(bytes) }
}

pub(super) fn failed_checksum(key: &str) -> Error {
    Error::damaged(key, "it does not match its checksum")
}

pub(super) fn missing(key: &str) -> Error {
    Error::damaged(key, "it is missing")
}
