//! The version of the stored format, and bringing an older store up to it.
//!
//! Format 2 reads every record of format 1, and adds the index. So a migration rewrites nothing: it stamps the new
//! version, which older binaries refuse, and then builds the index in numbered batches. Each batch creates the key of
//! its number. So a migration that is killed goes on after its last batch, and of several processes that migrate at
//! once only one commits each batch. None of them touches a run before the last batch is in.

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};

use super::index::{self, List, TreeIndex, Wait, WaitKind};
use super::reader::{JournalReader, PAGE, plain};
use super::records::{FORMAT_VERSION, RunMetadata};
use super::{codec, keys};
use crate::error::Error;
use crate::machine::definition::agent::Agent;
use crate::machine::definition::registry::Definition;
use crate::machine::state::path::Path;
use crate::machine::state::protocol::AgentRef;
use crate::store::{Scan, Write, refuse_unfinished_copy};

/// How many trees a batch indexes, and how many of them are read at once.
const BATCH_TREES: usize = 512;
const CONCURRENT_TREES: usize = 16;

/// Finds agents. What a run waits for cannot be told without its agent.
#[async_trait]
pub trait Agents: Sync {
    async fn find(&self, agent: &AgentRef) -> Result<Definition, Error>;
}

/// Reads the store's version, and refuses one that is too new. A store that no coordinator has opened has none.
pub async fn version(journal: &JournalReader) -> Result<Option<u32>, Error> {
    refuse_unfinished_copy(&*journal.store).await?;
    match journal.get::<u32>(keys::FORMAT).await? {
        Some(newer) if newer > FORMAT_VERSION => Err(Error::Unavailable(format!(
            "the store has format version {newer}, and this Dormouse reads up to version {FORMAT_VERSION}: upgrade Dormouse"
        ))),
        version => Ok(version),
    }
}

/// Stamps a store with today's version if it has none, and refuses one that is too new.
pub async fn stamp(journal: &JournalReader) -> Result<(), Error> {
    if version(journal).await?.is_none() {
        journal.commit(vec![Write::Create(keys::FORMAT.to_owned(), codec::plain(&FORMAT_VERSION))]).await?;
    }
    Ok(())
}

/// Makes a store ready for a coordinator: stamps a new one, and migrates an older one.
pub async fn open(journal: &JournalReader, agents: &dyn Agents) -> Result<(), Error> {
    stamp(journal).await?;
    if let Some(old @ ..FORMAT_VERSION) = version(journal).await? {
        tracing::warn!("migrating the store from format {old} to {FORMAT_VERSION}, which older versions cannot open");
        let [version, flag, (first, start)] = unindexed();
        let writes = vec![Write::Create(first, start), Write::Put(version.0, version.1), Write::Put(flag.0, flag.1)];
        journal.commit(writes).await?;
    }
    while index_next_batch(journal, agents).await? {}
    resolve_unknown_waits(journal, agents).await
}

/// Lists the entries of a store that has today's format, and whose index is still to be built.
pub(super) fn unindexed() -> [(String, Vec<u8>); 3] {
    [
        (keys::FORMAT.to_owned(), codec::plain(&FORMAT_VERSION)),
        (keys::MIGRATING.to_owned(), Vec::new()),
        (keys::migration_batch(0), codec::plain(&None::<Path>)),
    ]
}

/// Indexes the trees after those of the last batch. Returns false once the index is whole.
async fn index_next_batch(journal: &JournalReader, agents: &dyn Agents) -> Result<bool, Error> {
    // Read before the flag: if the flag is still there afterwards, this is not the batch that ended the migration.
    let last_batch = journal.store.scan(Scan::new(keys::MIGRATION_BATCHES, 1).reversed()).await?;
    let Some((key, bytes)) = last_batch.first() else { return Ok(false) };
    if journal.store.get(keys::MIGRATING).await?.is_none() {
        return Ok(false);
    }
    let number = keys::number_in(key).ok_or_else(|| Error::damaged(key, "its key has no number"))?;
    let after: Option<Path> = plain(key, bytes)?;
    let roots: Vec<_> = journal.roots(after.as_ref(), true).take(BATCH_TREES).try_collect().await?;
    let last_root = roots.last().map(|(root, _)| root);
    let mut writes = vec![Write::Create(keys::migration_batch(number + 1), codec::plain(&last_root))];
    for some in roots.chunks(CONCURRENT_TREES) {
        let mut trees = Vec::new();
        for (root, head) in some {
            match head {
                Ok(head) => trees.push(index_tree(journal, agents, root, head)),
                Err(error) => tracing::error!(%error, "a run is left out of filtered lists"),
            }
        }
        writes.extend(try_join_all(trees).await?.into_iter().flatten());
    }
    if roots.len() < BATCH_TREES {
        writes.push(Write::Delete(keys::MIGRATING.to_owned()));
    } else {
        tracing::info!("indexed {} runs", (number + 1) * BATCH_TREES as u64);
    }
    journal.commit(writes).await?;
    Ok(true)
}

/// Gives the writes that add a tree to the index.
async fn index_tree(
    journal: &JournalReader,
    agents: &dyn Agents,
    root: &Path,
    head: &RunMetadata,
) -> Result<Vec<Write>, Error> {
    let mut children = journal.descendants(root, None);
    let mut child = children.try_next().await?;
    // Most trees of an old store are lone runs that have ended, and those have nothing more to read.
    let is_plain = child.is_none() && head.ended.is_some();
    let mut index = if is_plain { TreeIndex::new(root.clone()) } else { TreeIndex::load(journal, root, head).await? };
    index.forget_stored();
    index.note_head(root, head);
    index.note_wait(root, read_wait(journal, agents, root, head).await?, true);
    while let Some((path, head)) = child {
        if let Ok(head) = head {
            index.note_head(&path, &head);
            index.note_wait(&path, read_wait(journal, agents, &path, &head).await?, true);
        }
        child = children.try_next().await?;
    }
    let mut writes = Vec::new();
    index.update(&mut writes);
    Ok(writes)
}

async fn read_wait(
    journal: &JournalReader,
    agents: &dyn Agents,
    path: &Path,
    head: &RunMetadata,
) -> Result<Option<Wait>, Error> {
    if head.ended.is_some() {
        return Ok(None);
    }
    let run = match journal.replay(path, u64::MAX).await {
        Ok(run) => run.at,
        // It takes no event, and says so when it is looked at.
        Err(Error::Damaged(_)) => return Ok(None),
        Err(error) => return Err(error),
    };
    if let Some(built_in) = head.agent.built_in {
        return Ok(Wait::of(Agent::built_in(built_in), &run.snapshot, run.at));
    }
    match agents.find(&head.agent).await {
        Ok(definition) => Ok(Wait::of(&definition.agent, &run.snapshot, run.at)),
        Err(error @ Error::Unavailable(_)) => Err(error),
        Err(_) => Ok(Some(Wait::unknown(head, run.at))),
    }
}

/// Finishes the inbox for agents that this process has, and that the one which built the index lacked.
async fn resolve_unknown_waits(journal: &JournalReader, agents: &dyn Agents) -> Result<(), Error> {
    for term in index::terms(journal, List::Inbox(WaitKind::Unknown), None).await? {
        let mut entries = journal.entries(term, None, 1);
        let mut runs: Vec<Path> = Vec::new();
        while let Some((key, _)) = entries.try_next().await? {
            let Some((_, run)) = keys::time_in(&key) else { continue };
            // All runs under one term have one agent.
            if runs.is_empty() && !has_agent(journal, agents, &run).await {
                break;
            }
            runs.push(run);
        }
        runs.sort_unstable();
        let trees: Vec<&[Path]> = runs.chunk_by(is_same_tree).collect();
        for some in trees.chunks(PAGE) {
            let mut resolving = Vec::new();
            for runs in some {
                resolving.push(resolve_in_tree(journal, agents, runs));
            }
            try_join_all(resolving).await?;
        }
    }
    Ok(())
}

fn is_same_tree(a: &Path, b: &Path) -> bool {
    a.uid() == b.uid()
}

async fn has_agent(journal: &JournalReader, agents: &dyn Agents, run: &Path) -> bool {
    match journal.head(run).await {
        Ok(Some(head)) => agents.find(&head.agent).await.is_ok(),
        // Leave it to the next run to tell.
        _ => true,
    }
}

/// Other coordinators may be at work by now, so this takes the tree's lease. A tree that one of them owns is left to
/// its next step, or to the next start.
async fn resolve_in_tree(journal: &JournalReader, agents: &dyn Agents, runs: &[Path]) -> Result<(), Error> {
    let (root, peers) = (runs[0].root(), journal.store.peers());
    if let Some(peers) = peers
        && !peers.acquire(root.as_str(), false).await?
    {
        return Ok(());
    }
    let resolved = async {
        let mut index = TreeIndex::load(journal, &root, &journal.head_again(&root).await?).await?;
        for run in runs {
            index.note_wait(run, read_wait(journal, agents, run, &journal.head_again(run).await?).await?, false);
        }
        let mut writes = Vec::new();
        index.update(&mut writes);
        journal.commit_for(root.as_str(), writes).await
    };
    let resolved = resolved.await;
    if let Some(peers) = peers {
        peers.release(root.as_str()).await;
    }
    match resolved {
        Err(error @ Error::Unavailable(_)) => Err(error),
        _ => Ok(()),
    }
}
