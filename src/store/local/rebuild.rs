//! New files for a local store, which take the place of its old ones: after damage, and to compact it.

use std::fs;
use std::path::PathBuf;

use uuid::Uuid;

use super::disk;
use super::engine::{Engine, Fault};
use super::location::Location;
use super::seal::Audit;
use crate::store::{Entries, Scan, Write};

/// How much is gathered for one sync.
const GROUP_BYTES: usize = 8 << 20;
/// Starts the names of the folders in which damaged files are kept.
const KEPT: &str = "damaged-";

/// A new database in a scratch folder, which is removed when this is dropped.
pub(super) struct Rebuild<'a> {
    location: &'a Location,
    scratch: PathBuf,
}

impl<'a> Rebuild<'a> {
    /// Writes entries, as they are stored, to a new database. Fails unless they match the seal among them.
    pub fn write(
        location: &'a Location,
        entries: impl Iterator<Item = Result<(String, Vec<u8>), Fault>>,
    ) -> Result<Self, Fault> {
        let rebuild = Self { location, scratch: location.peers.join("rebuilding") };
        if rebuild.scratch.exists() {
            fs::remove_dir_all(&rebuild.scratch)?;
        }
        fs::create_dir(&rebuild.scratch)?;
        let engine = location.format.open(&rebuild.scratch.join("new"))?;
        let (mut audit, mut group, mut bytes) = (Audit::default(), Vec::new(), 0);
        for entry in entries {
            let (key, stored) = entry?;
            audit.add(key.as_bytes(), &stored);
            bytes += key.len() + stored.len();
            group.push(Write::Create(key, stored));
            if bytes >= GROUP_BYTES {
                engine.write(std::mem::take(&mut group))?;
                bytes = 0;
            }
        }
        if !group.is_empty() {
            engine.write(group)?;
        }
        engine.close()?;
        audit.problem(0).map_or(Ok(rebuild), |problem| Err(problem.into()))
    }

    /// Copies the store's present files to a folder beside them, and gives that.
    pub fn keep_old_files(&self) -> Result<PathBuf, Fault> {
        let old = self.scratch.join("old");
        fs::create_dir(&old)?;
        for file in self.location.format.files(self.location.path())? {
            if let Some(name) = file.file_name()
                && file.exists()
            {
                fs::copy(&file, old.join(name))?;
                disk::sync(&old.join(name))?;
            }
        }
        disk::sync(&old)?;
        let kept = self.location.watermark.with_file_name(format!("{KEPT}{}", Uuid::now_v7()));
        disk::rename(&old, &kept)?;
        Ok(kept)
    }

    /// Puts the new files in the place of the store's, which must be closed.
    pub fn install(self) -> Result<(), Fault> {
        self.location.format.replace(self.location.path(), &self.scratch.join("new"))
    }
}

impl Drop for Rebuild<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

/// Removes the damaged files that earlier rebuilds have kept.
pub(super) fn remove_kept_files(location: &Location) -> Result<(), Fault> {
    for path in disk::list(&location.watermark.with_file_name(""))? {
        let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix(KEPT));
        if id.is_some_and(|id| id.parse::<Uuid>().is_ok()) {
            fs::remove_dir_all(path)?;
        }
    }
    Ok(())
}

/// Reads all of an engine's entries a page at a time, and its reserved ones last.
pub(super) fn entries(engine: &dyn Engine) -> impl Iterator<Item = Result<(String, Vec<u8>), Fault>> {
    ["", "!"].into_iter().flat_map(move |prefix| {
        let (mut page, mut after) = (Entries::new().into_iter(), None);
        std::iter::from_fn(move || {
            if page.len() == 0 {
                match engine.scan(Scan::new(prefix, 64).after(after.as_deref())) {
                    Ok(next) => page = next.into_iter(),
                    Err(fault) => return Some(Err(fault)),
                }
                after = Some(page.as_slice().last()?.0.clone());
            }
            page.next().map(Ok)
        })
    })
}
