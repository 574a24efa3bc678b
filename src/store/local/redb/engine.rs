//! An open redb database.

use std::path::Path;

use ::redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::store::keys;
use crate::store::local::disk;
use crate::store::local::engine::{Engine, Fault};
use crate::store::scan::{KeyRange, directed};
use crate::store::{Entries, Scan, Write};

pub(super) const ENTRIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("dormouse");
pub(super) const CACHE_BYTES: usize = 64 << 20;

pub(super) struct Redb(Database);

impl Redb {
    pub fn open(file: &Path) -> Result<Self, Fault> {
        let mut builder = Database::builder();
        builder.set_cache_size(CACHE_BYTES);
        if !file.exists() {
            // Made under another name, so that a kill cannot leave half a database.
            let unfinished = file.with_added_extension("new");
            std::fs::File::create(&unfinished)?;
            drop(builder.create(&unfinished)?);
            disk::rename(&unfinished, file)?;
        }
        let is_locked = |error: &_| matches!(error, ::redb::DatabaseError::DatabaseAlreadyOpen);
        let store = Self(disk::retry_while_locked(|| builder.create(file), is_locked)?);
        store.write(Vec::new())?;
        Ok(store)
    }
}

impl Engine for Redb {
    fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        let table = self.0.begin_read()?.open_table(ENTRIES)?;
        Ok(table.get(key.as_bytes())?.map(|value| value.value().to_vec()))
    }

    fn scan(&self, scan: Scan<'_>) -> Result<Entries, Fault> {
        let Some(range) = KeyRange::of(&scan) else { return Ok(Vec::new()) };
        let table = self.0.begin_read()?.open_table(ENTRIES)?;
        directed(table.range(range.low.as_slice()..range.high.as_slice())?, scan.reverse)
            .filter(|entry| !entry.as_ref().is_ok_and(|(key, _)| scan.hides(key.value())))
            .take(scan.limit)
            .map(|entry| {
                let (key, value) = entry?;
                Ok((keys::text(key.value())?, value.value().to_vec()))
            })
            .collect()
    }

    fn write(&self, writes: Vec<Write>) -> Result<(), Fault> {
        let transaction = self.0.begin_write()?;
        let mut table = transaction.open_table(ENTRIES)?;
        for write in &writes {
            match write.value() {
                Some(value) => table.insert(write.key().as_bytes(), value)?,
                None => table.remove(write.key().as_bytes())?,
            };
        }
        drop(table);
        Ok(transaction.commit()?)
    }
}
