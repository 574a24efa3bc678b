//! Checks a store's files before an engine opens them, since opening may drop what follows a damaged spot.

use std::path::PathBuf;

use super::engine::Fault;
use super::location::Location;
use super::rebuild::Rebuild;
use super::seal::Audit;
use super::watermark::Watermark;
use crate::store::error::Kind;
use crate::store::memory::Table;
use crate::store::{StoreError, keys};

const PROBLEMS_SHOWN: usize = 3;

/// What could be read from damaged files.
pub(in crate::store) struct Remains {
    /// The entries as they are stored.
    pub table: Table,
    pub problems: Vec<String>,
    /// Whether the seal proves that every entry is there, even if the bytes of some are damaged.
    pub is_complete: bool,
}

/// Checks all of a store's files, unless another process has them open, and reads them if they are damaged.
pub(in crate::store) fn read_if_damaged(location: &Location) -> Result<Option<Remains>, StoreError> {
    let Some(_lock) = location.try_lock()? else { return Ok(None) };
    let read = || inspect(location, Watermark { closed: None, ..read_watermark(location)? });
    read().map_err(|fault| location.error(fault))
}

/// Returns once the files are safe to open. Damaged files are rebuilt if every entry is still there, and are
/// otherwise refused and left as they are.
pub(super) fn check(location: &Location) -> Result<(), StoreError> {
    let read = || inspect(location, read_watermark(location)?);
    let Some(remains) = read().map_err(|fault| location.error(fault))? else { return Ok(()) };
    let problems = remains.problems[..remains.problems.len().min(PROBLEMS_SHOWN)].join("; ");
    if !remains.is_complete {
        let message = location.error(format!(
            "it is damaged and has lost commits: {problems}. Its files were left as they are: restore a backup, or save \
             what is whole with `dormouse copy --salvage`. If you put older files here on purpose, delete {}",
            location.watermark.display()
        ));
        return Err(StoreError::of(Kind::Damaged, message));
    }
    let kept = rebuild(location, remains.table)
        .map_err(|fault| location.error(format!("it is damaged ({problems}), and rebuilding it failed: {fault}")))?;
    let rebuilt = format!(
        "it was damaged ({problems}) and has been rebuilt with all its commits. `dormouse fsck` names any run that was \
         hit, and the old files are in {}",
        kept.display()
    );
    tracing::warn!("{}", location.error(rebuilt));
    Ok(())
}

fn read_watermark(location: &Location) -> Result<Watermark, Fault> {
    // Deleting a store that is one file leaves its watermark behind.
    if !location.path().try_exists()? {
        return Ok(Watermark::default());
    }
    Ok(Watermark::read(&location.watermark)?)
}

fn inspect(location: &Location, watermark: Watermark) -> Result<Option<Remains>, Fault> {
    let problems = location.format.verify(location.path(), watermark)?;
    if problems.is_empty() {
        return Ok(None);
    }
    let table = location.format.salvage(location.path())?;
    // Without a watermark, an earlier state of the store would pass too.
    let is_complete = watermark.batches > 0 && Audit::of(&table).problem(watermark.batches).is_none();
    Ok(Some(Remains { table, problems, is_complete }))
}

/// Writes the entries to new files in place of the damaged ones, and gives the folder in which those are kept.
fn rebuild(location: &Location, table: Table) -> Result<PathBuf, Fault> {
    let entries = table.0.into_iter().map(|(key, stored)| Ok((keys::text(key)?, stored)));
    let rebuild = Rebuild::write(location, entries)?;
    let kept = rebuild.keep_old_files()?;
    rebuild.install()?;
    Ok(kept)
}
