//! Moving everything from one store to another.

use super::error::Kind;
use super::keys::FORMAT;
use super::{Commit, DAMAGED, Entries, Scan, Store, StoreError, Verdict, Write};

const MAX_PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 8 << 20;
/// In the copy until it is verified, so that nobody takes a part for the whole.
const UNFINISHED: &str = "unfinished-copy";

/// What [`copy`] wrote and verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// The number of keys.
    pub entries: u64,
    /// The size of their values.
    pub bytes: u64,
}

/// Copies all of `from` into the empty store `to`, then reads both again and compares them.
///
/// # Errors
/// If `to` is not empty, if either store fails, if a value is damaged, or if they differ afterwards, as they do when a coordinator writes to
/// `from` meanwhile. What was written to `to` stays there, and coordinators refuse it.
pub async fn copy(from: &dyn Store, to: &dyn Store) -> Result<Copied, StoreError> {
    let not_empty = || StoreError::new("the store to copy to is not empty");
    refuse_unfinished_copy(from).await?;
    refuse_unfinished_copy(to).await?;
    if to.scan(Scan::new("", 2)).await?.iter().any(|(key, _)| key != FORMAT) {
        return Err(not_empty());
    }
    let write = |writes| async move {
        let verdicts = to.commit(vec![Commit::new("", writes)]).await?;
        if verdicts == [Verdict::Committed] { Ok(()) } else { Err(not_empty()) }
    };
    write(vec![Write::Create(UNFINISHED.into(), Vec::new()), Write::Delete(FORMAT.into())]).await?;
    let mut pages = Pages::default();
    while let Some(page) = pages.next(from).await? {
        if let Some((key, _)) = page.iter().find(|(_, value)| value == DAMAGED) {
            let message =
                format!("the stored record `{key}` is damaged; `dormouse copy --salvage` copies what is whole");
            return Err(StoreError::of(Kind::Damaged, message));
        }
        write(page.into_iter().map(|(key, value)| Write::Create(key, value)).collect()).await?;
    }
    let copied = compare(from, to).await?;
    write(vec![Write::Delete(UNFINISHED.into())]).await?;
    Ok(copied)
}

pub(crate) async fn refuse_unfinished_copy(store: &dyn Store) -> Result<(), StoreError> {
    match store.get(UNFINISHED).await? {
        Some(_) => {
            Err(StoreError::new("the store holds a copy that is unfinished or failed; delete it and copy again"))
        }
        None => Ok(()),
    }
}

async fn compare(from: &dyn Store, to: &dyn Store) -> Result<Copied, StoreError> {
    let (mut pages, mut copied) = (Pages::default(), Copied::default());
    loop {
        let after = pages.after.clone();
        let original = pages.next(from).await?.unwrap_or_default();
        let wanted = original.len().max(1);
        let mut written = to.scan(Scan::new("", wanted + 1).after(after.as_deref())).await?;
        written.retain(|(key, _)| key != UNFINISHED);
        written.truncate(wanted);
        if written != original {
            let same = original.iter().zip(&written).take_while(|(a, b)| a == b).count();
            let key = [original.get(same), written.get(same)].into_iter().flatten().map(|(key, _)| key).min();
            return Err(StoreError::new(format!(
                "the copy differs from the original at {:?}; stop whatever writes to either, and copy to an empty store",
                key.map_or("", String::as_str)
            )));
        }
        if original.is_empty() {
            return Ok(copied);
        }
        copied.entries += original.len() as u64;
        copied.bytes += size(&original) as u64;
    }
}

/// Reads a store in pages that grow while their values are small.
#[derive(Default)]
struct Pages {
    after: Option<String>,
    limit: usize,
}

impl Pages {
    async fn next(&mut self, store: &dyn Store) -> Result<Option<Entries>, StoreError> {
        let page = store.scan(Scan::new("", self.limit.max(1)).after(self.after.as_deref())).await?;
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.after = Some(last.clone());
        self.limit = if size(&page) < PAGE_BYTES { (page.len() * 2).min(MAX_PAGE_ENTRIES) } else { page.len() / 2 };
        Ok(Some(page))
    }
}

fn size(entries: &Entries) -> usize {
    entries.iter().map(|(_, value)| value.len()).sum()
}
