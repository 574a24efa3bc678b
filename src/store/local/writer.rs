//! The thread that opens the engine, and decides and writes commits. Whatever is queued when it wakes shares one sync.
//!
//! Only reopening can tell what a failed write left, so the writer reopens the engine after one. It then refuses
//! commits until the disk has room, while reads go on.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};
use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;

use super::engine::{Engine, Fault};
use super::location::Location;
use super::rebuild::{self, Rebuild};
use super::seal::{self, SEAL_KEY, Seal};
use super::watermark::Watermark;
use super::{damage, disk};
use crate::store::{Commit, Compacted, StoreError, Verdict, Write, keys};

/// How often a writer that refuses commits looks for room.
const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);

/// What the writer shares with the readers.
pub(super) struct State {
    pub location: Location,
    engine: RwLock<Result<Box<dyn Engine>, StoreError>>,
    /// Set by a reader whose read failed, so that the writer checks the files.
    read_error: Mutex<Option<StoreError>>,
    /// Why commits are refused, while they are.
    write_error: Mutex<Option<StoreError>>,
}

impl State {
    pub fn with_engine<T>(&self, action: impl FnOnce(&dyn Engine) -> Result<T, Fault>) -> Result<T, StoreError> {
        let engine = self.engine.read();
        action(&**engine.as_ref().map_err(Clone::clone)?).map_err(|fault| {
            let error = self.location.error(fault);
            *self.read_error.lock() = Some(error.clone());
            error
        })
    }

    pub fn ready(&self) -> Result<(), StoreError> {
        self.write_error.lock().clone().map_or(Ok(()), Err)?;
        self.with_engine(|_| Ok(()))
    }

    fn take_engine(&self, reason: StoreError) -> Option<Box<dyn Engine>> {
        std::mem::replace(&mut *self.engine.write(), Err(reason)).ok()
    }
}

pub(super) type Reply<T> = oneshot::Sender<Result<T, StoreError>>;

pub(super) enum Task {
    Commit(Job),
    Compact(Reply<Compacted>),
}

pub(super) struct Job {
    pub commits: Vec<Commit>,
    pub receipt: Option<Receipt>,
    pub reply: Reply<Vec<Verdict>>,
}

/// Asks that a record of a job's verdicts be written with it, for a sender that may miss the reply.
pub(in crate::store) struct Receipt {
    pub key: String,
    pub record: MakeRecord,
}

type MakeRecord = Box<dyn FnOnce(&[Verdict]) -> Vec<u8> + Send>;

pub(super) struct Writer {
    pub state: Arc<State>,
    seal: Seal,
    watermark: File,
    /// When to look for room next, while commits are refused.
    recover_at: Option<Instant>,
}

impl Writer {
    pub fn open(location: Location) -> Result<Self, StoreError> {
        let (engine, seal, watermark) = open_engine(&location)?;
        let state = State {
            location,
            engine: RwLock::new(Ok(engine)),
            read_error: Mutex::default(),
            write_error: Mutex::default(),
        };
        Ok(Self { state: Arc::new(state), seal, watermark, recover_at: None })
    }

    /// Serves the queue until its sender is dropped, and then closes the engine.
    pub fn run(mut self, queue: &Receiver<Task>) {
        loop {
            let wait = self.recover_at.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
            match queue.recv_timeout(wait) {
                Ok(first) => self.serve(std::iter::once(first).chain(queue.try_iter())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if self.recover_at.is_some_and(|at| at <= Instant::now()) {
                self.recover();
            }
        }
        if let Err(fault) = self.close() {
            tracing::debug!("{}", self.state.location.error(format!("its next opening will check it: {fault}")));
        }
    }

    fn serve(&mut self, tasks: impl Iterator<Item = Task>) {
        let (mut jobs, mut compactions) = (Vec::new(), Vec::new());
        for task in tasks {
            match task {
                Task::Commit(job) => jobs.push(job),
                Task::Compact(reply) => compactions.push(reply),
            }
        }
        let read_error = self.state.read_error.lock().take();
        if let Some(error) = read_error {
            self.reopen(error);
        }
        let outcome = self.state.ready().and_then(|()| self.apply(&mut jobs));
        for (position, job) in jobs.into_iter().enumerate() {
            let _ = job.reply.send(outcome.as_ref().map(|verdicts| verdicts[position].clone()).map_err(Clone::clone));
        }
        for reply in compactions {
            let _ = reply.send(self.compact());
        }
    }

    /// Moves the entries to new files. Reads go on until those are ready, and commits wait.
    fn compact(&mut self) -> Result<Compacted, StoreError> {
        let state = self.state.clone();
        let location = &state.location;
        let bytes_before = location.file_sizes().sum();
        let rebuild = state.with_engine(|engine| Rebuild::write(location, rebuild::entries(engine)))?;
        let compacting = location.error("it is being compacted");
        drop(state.take_engine(compacting.clone()));
        let installed = rebuild.install().and_then(|()| rebuild::remove_kept_files(location));
        self.reopen(compacting);
        installed.map_err(|fault| location.error(fault))?;
        state.with_engine(|_| Ok(Compacted { bytes_before, bytes_after: location.file_sizes().sum() }))
    }

    fn apply(&mut self, jobs: &mut [Job]) -> Result<Vec<Vec<Verdict>>, StoreError> {
        let commits = jobs.iter().flat_map(|job| &job.commits);
        let exists = |key| self.state.with_engine(|engine| Ok(engine.get(key)?.is_some()));
        let mut decided = keys::decide(commits, exists)?.into_iter();
        let verdicts: Vec<Vec<Verdict>> =
            jobs.iter().map(|job| decided.by_ref().take(job.commits.len()).collect()).collect();

        let writes = take_writes(jobs, &verdicts);
        if writes.is_empty() {
            return Ok(verdicts);
        }
        let mut seal = self.seal;
        let batch = self.state.with_engine(|engine| seal_batch(engine, &mut seal, writes))?;
        let written = self.state.with_engine(|engine| {
            engine.write(batch)?;
            Ok(Watermark { batches: seal.batches, closed: None }.write(&self.watermark)?)
        });
        if let Err(error) = written {
            self.refuse_commits(&error);
            self.reopen(error.clone());
            return Err(error);
        }
        self.seal = seal;
        Ok(verdicts)
    }

    fn refuse_commits(&mut self, cause: &StoreError) {
        let error = StoreError::new(format!("{cause}; it takes no commits until it can write again"));
        if self.state.write_error.lock().replace(error.clone()).is_none() {
            tracing::error!("{error}");
        }
        self.recover_at = Some(Instant::now() + RECOVERY_INTERVAL);
    }

    /// Checks the files and opens them again. Until then, reads fail with `cause`.
    fn reopen(&mut self, cause: StoreError) {
        drop(self.state.take_engine(cause));
        *self.state.read_error.lock() = None;
        let engine = open_engine(&self.state.location).map(|(engine, seal, watermark)| {
            self.seal = seal;
            self.watermark = watermark;
            engine
        });
        match &engine {
            Ok(_) => {}
            Err(error) if error.is_damaged() => {
                tracing::error!("{error}");
                *self.state.write_error.lock() = Some(error.clone());
                self.recover_at = None;
            }
            Err(error) => self.refuse_commits(error),
        }
        *self.state.engine.write() = engine;
    }

    /// Takes commits again if the disk has room.
    fn recover(&mut self) {
        let location = &self.state.location;
        if disk::check_room(&location.peers.join("room"), location.file_sizes().max().unwrap_or(0)).is_err() {
            self.recover_at = Some(Instant::now() + RECOVERY_INTERVAL);
            return;
        }
        if let Err(cause) = self.state.with_engine(|_| Ok(())) {
            self.reopen(cause);
        }
        if self.state.with_engine(|_| Ok(())).is_ok() {
            tracing::info!("{}", self.state.location.error("it takes commits again"));
            *self.state.write_error.lock() = None;
            self.recover_at = None;
        }
    }

    fn close(&self) -> Result<(), Fault> {
        let Some(engine) = self.state.take_engine(self.state.location.error("it is closed")) else { return Ok(()) };
        if let Some(error) = self.state.read_error.lock().take() {
            return Err(error.into());
        }
        Watermark { batches: self.seal.batches, closed: engine.close()? }.write(&self.watermark)?;
        Ok(self.watermark.sync_data()?)
    }
}

fn open_engine(location: &Location) -> Result<(Box<dyn Engine>, Seal, File), StoreError> {
    damage::check(location)?;
    let open = || -> Result<_, Fault> {
        let file = File::options().create(true).write(true).truncate(false).open(&location.watermark)?;
        // From here on the files change, so they are no longer as they were closed.
        let batches = if location.path().exists() { Watermark::read(&location.watermark)?.batches } else { 0 };
        Watermark { batches, closed: None }.write(&file)?;
        let engine = location.format.open(location.path())?;
        let seal = read_seal(&*engine)?;
        Ok((engine, seal, file))
    };
    open().map_err(|fault| location.error(fault))
}

/// Reads the seal, or computes it for a store from before there were seals.
fn read_seal(engine: &dyn Engine) -> Result<Seal, Fault> {
    if let Some(stored) = engine.get(SEAL_KEY)? {
        return Ok(Seal::decode(&stored).ok_or("the record of its commits cannot be read")?);
    }
    let mut seal = Seal::default();
    for entry in rebuild::entries(engine) {
        let (key, stored) = entry?;
        seal.replace(0, seal::digest(key.as_bytes(), &stored));
    }
    Ok(seal)
}

/// Takes the writes of the commits that are not stale out of `jobs`.
fn take_writes(jobs: &mut [Job], verdicts: &[Vec<Verdict>]) -> Vec<Write> {
    let mut writes = Vec::new();
    for (job, verdicts) in jobs.iter_mut().zip(verdicts) {
        let earlier = writes.len();
        for (commit, verdict) in job.commits.drain(..).zip(verdicts) {
            if *verdict == Verdict::Committed {
                writes.extend(commit.writes);
            }
        }
        if let Some(receipt) = job.receipt.take()
            && writes.len() > earlier
        {
            writes.push(Write::Put(receipt.key, (receipt.record)(verdicts)));
        }
    }
    writes
}

/// Makes the batch for an engine: each value has its checksum, and the seal comes last.
///
/// The seal needs to know what each write replaces. The engine is told too: a write to an absent key becomes a
/// [`Write::Create`], or nothing if it deletes.
fn seal_batch(engine: &dyn Engine, seal: &mut Seal, mut writes: Vec<Write>) -> Result<Vec<Write>, Fault> {
    for write in &mut writes {
        write.add_checksum();
    }
    let (mut digests, mut were_absent) = (HashMap::with_capacity(writes.len()), Vec::with_capacity(writes.len()));
    for write in &writes {
        let key = write.key();
        let digest = |stored: &[u8]| seal::digest(key.as_bytes(), stored);
        let new = write.value().map(digest);
        let old = match digests.insert(key, new) {
            Some(old) => old,
            None if matches!(write, Write::Create(..)) => None,
            None => engine.get(key)?.as_deref().map(digest),
        };
        seal.replace(old.unwrap_or(0), new.unwrap_or(0));
        were_absent.push(old.is_none());
    }
    drop(digests);
    let mut batch = Vec::with_capacity(writes.len() + 1);
    for (write, was_absent) in writes.into_iter().zip(were_absent) {
        match (write.into_parts(), was_absent) {
            ((key, Some(value)), true) => batch.push(Write::Create(key, value)),
            ((key, Some(value)), false) => batch.push(Write::Put(key, value)),
            ((key, None), false) => batch.push(Write::Delete(key)),
            ((_, None), true) => {}
        }
    }
    batch.push(seal.next_batch());
    Ok(batch)
}
