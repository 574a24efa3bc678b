//! Calls that no worker has taken, and that wait in a queue of the store. Any coordinator finds them there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::error::Error;
use crate::journal::{codec, queues, upkeep};
use crate::machine::data::value::Str;
use crate::runtime::command::{Answer, Command, Request};
use crate::runtime::engine::Engine;
use crate::runtime::pool::queue::{ParkedCall, QUEUE_PREFIX, Queue};
use crate::runtime::routing;
use crate::runtime::shared::Shared;

/// How often the store is searched while a worker polls here.
const SEARCH_EVERY: Duration = Duration::from_millis(100);
/// How many calls of a queue one search finds.
const PAGE: usize = 256;

/// Has a parked call start again at this coordinator. Returns false if it is no longer parked, or its run is held.
pub async fn unpark(engine: &Arc<Engine>, ParkedCall { run, job, entry }: &ParkedCall) -> Result<bool, Error> {
    let command = Command::Admit { job: *job, entry: entry.clone() };
    match routing::submit(engine, Request::new(run.clone(), command)).await {
        // Its run is gone, and so cannot take it out of the queue.
        Err(Error::NotFound(_)) => {
            queues::discard(&engine.journal, entry).await?;
            Ok(false)
        }
        answer => Ok(answer? == Answer::Applied),
    }
}

/// Offers parked calls to the workers that poll here, for ever.
pub async fn search(engine: Arc<Engine>) {
    let (workers, patience) = (&engine.workers, engine.settings.worker_timeout);
    let mut known = HashMap::default();
    loop {
        workers.pool.forget_claims(patience);
        if workers.roster.present(patience).is_empty() {
            workers.pool.keep_parked(&[]);
            workers.queues.search_is_due().await;
            continue;
        }
        let pause = match offer_parked(&engine, &mut known).await {
            Ok(()) => SEARCH_EVERY,
            Err(error) => {
                tracing::warn!(%error, "a search for the calls of workers failed, and is tried again");
                engine.settings.sweep_every
            }
        };
        drop(timeout(pause, workers.queues.search_is_due()).await);
    }
}

/// `known` has the queues that have been read, by name. One that is damaged is `None`.
async fn offer_parked(shared: &Shared, known: &mut HashMap<Str, Option<Arc<Queue>>>) -> Result<(), Error> {
    let names = queues::names(&shared.journal, QUEUE_PREFIX).await?;
    shared.workers.pool.keep_parked(&names);
    known.retain(|name, _| names.contains(name));
    for name in &names {
        if !known.contains_key(name) {
            let queue = match read_queue(shared, name).await {
                Err(error @ Error::Damaged(_)) => {
                    tracing::error!(%error, "no worker can get the calls of a queue");
                    None
                }
                read => Some(Arc::new(read?)),
            };
            known.insert(name.clone(), queue);
        }
        if let Some(Some(queue)) = known.get(name)
            && shared.workers.roster.serves(queue, shared.settings.worker_timeout)
        {
            let waiters = queues::waiters(&shared.journal, name, None).take(PAGE);
            let calls = waiters.map_ok(|waiter| ParkedCall { run: waiter.run, job: waiter.job, entry: waiter.entry });
            shared.workers.pool.set_parked(queue, calls.try_collect::<VecDeque<_>>().await?);
        }
    }
    Ok(())
}

async fn read_queue(shared: &Shared, name: &Str) -> Result<Queue, Error> {
    let stored = upkeep::read_source(&shared.journal, name).await?;
    Ok(Queue {
        name: name.clone(),
        demand: codec::from_plain(&stored).map_err(|why| upkeep::damaged_source(name, why))?,
    })
}
