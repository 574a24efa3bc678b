//! Every key in the store. These are part of the stored format.

use super::codec::hex_hash;
use crate::machine::data::duration::Millis;
use crate::machine::state::path::{Path, Sortable};
use crate::machine::state::snapshot::Id;

pub const FORMAT: &str = "format";
/// Heads of root runs, oldest first.
pub const ROOTS: &str = "r/";
/// Runs with work in flight, and their unread messages.
pub const ACTIVE: &str = "a/";
/// Runs with a parked call.
pub const PARKED: &str = "q/";
/// Calls and runs that wait for their turn, by queue.
pub const QUEUES: &str = "g/q/";
/// What has been used of each rate and concurrency limit.
pub const LEDGERS: &str = "g/l/";
/// The next timer of every idle run, soonest first.
pub const TIMERS: &str = "t/";
/// Ended trees, oldest first.
pub const ENDED: &str = "e/";
pub const CHILDREN: &str = "c/";
pub const STEPS: &str = "j/";
pub const CHECKPOINTS: &str = "s/";
/// What the memory tools keep.
pub const MEMORY: &str = "memory/";
pub const PAUSED: &str = "m/";
pub const IDS: &str = "i/";
pub const INDEX: &str = "x/";
pub const SCHEDULES: &str = "schedule/";
/// Present while the index is being built.
pub const MIGRATING: &str = "migrating";
pub const MIGRATION_BATCHES: &str = "migration/2/";
pub const WORKERS: &str = "workers/";
/// The steps in which the runs of Rust agents emitted events.
pub const FEEDS: &str = "f/";

/// The kinds of key that go on with a run's path. A tree is all of these that start with its uid.
pub const BY_TREE: &[char] = &['a', 'b', 'c', 'd', 'h', 'j', 'k', 'l', 'm', 'n', 'o', 'q', 's', 'u', 'v', 'w', 'y'];

/// As `format!`, but with room for a whole key from the start. Growing the text took most of the time of making one.
macro_rules! key {
    ($($format:tt)*) => {{
        let mut key = String::with_capacity(80);
        std::fmt::Write::write_fmt(&mut key, format_args!($($format)*)).expect("writing to memory does not fail");
        key
    }};
}
pub(super) use key;

fn time(at: Millis) -> Sortable {
    Sortable(at.max(0).unsigned_abs())
}

/// A manifest or a script, by its hash.
pub fn source(hash: &str) -> String {
    key!("p/{hash}")
}

pub fn worker(id: &str) -> String {
    key!("{WORKERS}{id}")
}

/// Claims an id that a user chose.
pub fn id(id: &str) -> String {
    key!("{IDS}{id}")
}

pub fn head(path: &Path) -> String {
    match path.as_str().rsplit_once('.') {
        Some((parent, ordinal)) => key!("c/{parent}/{ordinal}"),
        None => key!("{ROOTS}{path}"),
    }
}

pub fn path_of_head(key: &str) -> Path {
    Path::new(key.get(2..).unwrap_or_default().replace('/', "."))
}

pub fn children(parent: &Path) -> String {
    key!("c/{parent}/")
}

pub fn descendants(path: &Path) -> String {
    key!("c/{path}")
}

pub fn journal(path: &Path) -> String {
    key!("j/{path}/")
}

/// Takes in the steps of a run and of its descendants.
pub fn steps_within(path: &Path) -> String {
    key!("{STEPS}{path}")
}

pub fn step(path: &Path, step: u64) -> String {
    key!("j/{path}/{}", Sortable(step))
}

pub fn snapshot(path: &Path) -> String {
    key!("s/{path}")
}

/// The run as it stood before its oldest step, once it has been trimmed.
pub fn base(path: &Path) -> String {
    key!("s/{path}/base")
}

/// The number of that step.
pub fn first_step(path: &Path) -> String {
    key!("s/{path}/first")
}

/// The position of the oldest entry of a trimmed log.
pub fn log_start(uid: &str) -> String {
    key!("s/{uid}/log")
}

/// Lists the keys that a child which has ended may have, beside those under [`prefixes_of_ended_run`].
pub fn of_ended_run(path: &Path) -> [String; 5] {
    [head(path), snapshot(path), base(path), first_step(path), usage(path)]
}

pub fn prefixes_of_ended_run(path: &Path) -> [String; 3] {
    [journal(path), call_marks(path), key!("k/{path}/")]
}

/// The order of the steps of a tree's children.
pub fn log(uid: &str) -> String {
    key!("l/{uid}/")
}

pub fn log_entry(uid: &str, position: u64) -> String {
    key!("l/{uid}/{}", Sortable(position))
}

/// As a prefix, it also takes in the run's inbox and its descendants.
pub fn active(path: &Path) -> String {
    key!("{ACTIVE}{path}")
}

pub fn inbox(path: &Path) -> String {
    key!("{ACTIVE}{path}/")
}

pub fn message(path: &Path, number: u64) -> String {
    key!("{ACTIVE}{path}/{}", Sortable(number))
}

/// A run with a call that waits to be made, and needs no memory meanwhile.
pub fn parked(path: &Path) -> String {
    key!("{PARKED}{path}")
}

/// Goes before the keys that are set aside while their run is paused and its tree is closed.
pub fn shelf(root: &Path) -> String {
    key!("h/{root}/")
}

/// How many runs a tree with a limit on them has started.
pub fn run_count(root: &Path) -> String {
    key!("n/{root}")
}

/// What the checks of a tree read under `done`. Every tree whose root has a `never` has it.
pub fn successes(root: &Path) -> String {
    key!("n/{root}/done")
}

/// A child that takes events from outside.
pub fn waiting(path: &Path) -> String {
    key!("w/{path}")
}

pub fn paused(path: &Path) -> String {
    key!("{PAUSED}{path}")
}

/// What a run and its descendants have used.
pub fn usage(path: &Path) -> String {
    key!("u/{path}")
}

pub fn timer(due: Millis, path: &Path) -> String {
    key!("{TIMERS}{}/{path}", time(due))
}

pub fn tree_timers(uid: &str) -> String {
    key!("d/{uid}/")
}

pub fn tree_timer(due: Millis, path: &Path) -> String {
    key!("d/{}/{}/{path}", path.uid(), time(due))
}

pub fn ended(at: Millis, root: &Path) -> String {
    key!("{ENDED}{}/{root}", time(at))
}

pub fn dedup(path: &Path, key: &str) -> String {
    key!("k/{path}/{}", hex_hash(key, 32))
}

/// An `atMostOnce` call that has started.
pub fn started(path: &Path, job: Id, turn: u32) -> String {
    key!("o/{path}/{job}/{turn}")
}

/// A call that has written to memory.
pub fn memory_receipt(path: &Path, job: Id) -> String {
    key!("o/{path}/{job}/memory")
}

/// Takes in the keys of [`started`] and of [`memory_receipt`].
pub fn call_marks(path: &Path) -> String {
    key!("o/{path}/")
}

pub fn job_in(call_mark: &str) -> Option<Id> {
    call_mark.split('/').nth(2)?.parse().ok()
}

/// Takes in the dedup keys of a run and of its descendants.
pub fn dedup_keys(path: &Path) -> String {
    key!("k/{path}")
}

pub fn blocks(uid: &str) -> String {
    key!("b/{uid}/")
}

pub fn hash_in(block: &str) -> Option<u128> {
    u128::from_str_radix(block.rsplit('/').next()?, 16).ok()
}

/// Bytes that several of a tree's records share.
pub fn block(uid: &str, hash: u128) -> String {
    key!("b/{uid}/{hash:032x}")
}

/// What a run in the inbox waits for. As a prefix, it also takes in the run's descendants.
pub fn wait(path: &Path) -> String {
    key!("y/{path}")
}

/// The agents of a tree's children, and how they have ended.
pub fn child_kinds(uid: &str) -> String {
    key!("v/{uid}")
}

/// Holds the last root that a batch of the migration has indexed.
pub fn migration_batch(number: u64) -> String {
    key!("{MIGRATION_BATCHES}{}", Sortable(number))
}

/// Says whether a key is one that building the index afresh would write.
pub fn is_derived(key: &str) -> bool {
    [INDEX, "v/", "y/", MIGRATION_BATCHES].iter().any(|kind| key.starts_with(kind)) || key == FORMAT || key == MIGRATING
}

/// Says whether a key belongs to the store as a whole.
pub fn is_store_wide(key: &str) -> bool {
    [FEEDS, "p/", "z/", LEDGERS, MEMORY, MIGRATION_BATCHES, SCHEDULES, WORKERS].iter().any(|kind| key.starts_with(kind))
        || key == FORMAT
        || key == MIGRATING
}

/// Gives the root of the tree that a key names.
pub fn tree_of(key: &str) -> Option<Path> {
    let kind = key.get(..2)?;
    let path = match kind {
        TIMERS | ENDED | INDEX => key.rsplit('/').next()?,
        _ if key.starts_with(QUEUES) => key.rsplit('/').next()?,
        _ if kind == ROOTS || (kind.starts_with(BY_TREE) && kind.ends_with('/')) => key.split('/').nth(1)?,
        _ => return None,
    };
    Some(Path::new(path).root())
}

/// The run in a key that has its path right after its kind.
pub fn path_in(key: &str) -> Path {
    Path::new(key.split('/').nth(1).unwrap_or_default())
}

/// The number that ends the key of a step, a log entry or an inbox message.
pub fn number_in(key: &str) -> Option<u64> {
    Sortable::parse(key.split('/').nth(2)?)
}

/// The time and the run that end the key of a timer or an ended tree.
pub fn time_in(key: &str) -> Option<(Millis, Path)> {
    let mut parts = key.rsplit('/');
    let path = Path::new(parts.next()?);
    Some((Sortable::parse(parts.next()?)?.try_into().ok()?, path))
}
