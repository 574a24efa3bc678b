//! The rules for keys and commits that every backend shares.

use foldhash::{HashMap, HashMapExt};

use super::{Commit, StoreError, Verdict, Write};

const MAX_KEY_BYTES: usize = 1024;

/// Holds the version of the stored format. It is all that a coordinator leaves in a store without runs.
pub(super) const FORMAT: &str = "format";

/// Whether `key` belongs to the backend, and so stays out of scans.
pub(super) fn is_reserved(key: &[u8]) -> bool {
    key.starts_with(b"!")
}

/// Refuses a group that writes a key which some backend could not keep.
pub(super) fn check(commits: &[Commit]) -> Result<(), StoreError> {
    for key in commits.iter().flat_map(|commit| &commit.writes).map(Write::key) {
        let fault = if key.len() > MAX_KEY_BYTES {
            "is longer than 1024 bytes"
        } else if key.contains('\0') {
            "contains NUL"
        } else if is_reserved(key.as_bytes()) {
            "starts with `!`, which is reserved"
        } else {
            continue;
        };
        return Err(StoreError::permanent(format!("the key {:?} {fault}", &key[..key.floor_char_boundary(80)])));
    }
    Ok(())
}

/// Decides the verdicts of commits applied in order, given which keys exist before the first.
pub(super) fn decide<'a>(
    commits: impl Iterator<Item = &'a Commit>,
    mut exists: impl FnMut(&'a str) -> Result<bool, StoreError>,
) -> Result<Vec<Verdict>, StoreError> {
    let mut written = HashMap::<&str, bool>::new();
    let mut verdicts = Vec::new();
    'commits: for commit in commits {
        for write in &commit.writes {
            if let Write::Create(key, _) = write
                && written.get(key.as_str()).map_or_else(|| exists(key), |present| Ok(*present))?
            {
                verdicts.push(Verdict::Stale);
                continue 'commits;
            }
        }
        written.extend(commit.writes.iter().map(|write| (write.key(), write.value().is_some())));
        verdicts.push(Verdict::Committed);
    }
    Ok(verdicts)
}

/// Works out what `writes` leave under each key that they touch.
#[cfg(any(test, feature = "file", feature = "postgres", feature = "redis"))]
pub(super) fn last_writes<'a>(writes: impl Iterator<Item = &'a Write>) -> HashMap<&'a str, Option<&'a [u8]>> {
    writes.map(|write| (write.key(), write.value())).collect()
}

/// Decodes a stored key.
pub(super) fn text(key: impl Into<Vec<u8>>) -> Result<String, StoreError> {
    String::from_utf8(key.into()).map_err(|error| {
        StoreError::new(format!("the stored key {:?} is damaged", String::from_utf8_lossy(error.as_bytes())))
    })
}
