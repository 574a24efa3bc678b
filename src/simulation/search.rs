//! Trying a range of seeds. It goes on after one that fails, and says how far it has come.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use parking_lot::Mutex;

/// The binary's allocator, with which seeds take less time.
#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const REPORT_EVERY: Duration = Duration::from_secs(15);

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Gives the range in `DORMOUSE_SEEDS`, or else the usual one.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("DORMOUSE_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("DORMOUSE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Tries each seed, and then panics if any has failed. A seed fails by a panic, even one that the runtime catches.
pub fn search(seeds: Range<u64>, mut simulate: impl FnMut(u64)) {
    watch_for_panics();
    let progress = Mutex::new((seeds.start, Vec::new()));
    let report = || {
        let (next, failed) = &*progress.lock();
        println!("seeds {}..{next} are done, and these fail: {failed:?}", seeds.start);
    };
    std::thread::scope(|scope| {
        let (_searching, ended) = channel::<()>();
        // On a thread of its own, so that it also names a seed that never ends.
        scope.spawn(move || {
            while ended.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                report();
            }
        });
        for seed in seeds.clone() {
            let passed = catch_unwind(AssertUnwindSafe(|| simulate(seed))).is_ok() & !HAS_PANICKED.take();
            let (next, failed) = &mut *progress.lock();
            *next = seed + 1;
            if !passed {
                println!("seed {seed} fails");
                failed.push(seed);
            }
        }
    });
    report();
    assert_eq!(progress.lock().1, [0_u64; 0], "these seeds fail");
}

/// The panics that the simulation causes on purpose do not reach this hook.
fn watch_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            print(panic);
        }));
    });
}
