//! Getting the text of replies that are still being written to listeners at other coordinators.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::engine::Engine;
use super::error::TreeError;
use super::owner::{self, Topic};
use super::shared::Shared;
use super::signals::{Delta, Draft};
use crate::machine::state::path::Path;

/// How long an owner holds a listener's question open while nothing happens.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How often a listener looks for the owner of a tree that has none.
const OWNER_SEARCH: Duration = Duration::from_millis(200);

/// Whose drafts a listener gets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Audience {
    pub run: Path,
    pub children: bool,
}

impl Audience {
    pub fn hears(&self, Draft { run, is_in_loop, .. }: &Draft) -> bool {
        *run == self.run
            || (self.children && run.is_within(&self.run))
            || (*is_in_loop && run.parent().as_ref() == Some(&self.run))
    }

    /// Gives the text so far of each draft that this coordinator has.
    pub fn text_so_far(&self, shared: &Shared) -> Vec<Delta> {
        let mut drafts = shared.signals.drafts(self.run.uid());
        drafts.retain(|delta| self.hears(&delta.draft));
        drafts
    }
}

/// What a listener asks the owner of a tree for.
#[derive(Serialize, Deserialize)]
pub struct Wanted {
    audience: Audience,
    /// How many bytes it has of each draft.
    heard: Vec<(u64, usize)>,
}

/// What the owner of a tree tells a listener elsewhere. With no deltas, it may mean that the tree has committed.
#[derive(Serialize, Deserialize)]
pub struct News {
    deltas: Vec<Delta>,
    /// The drafts that are being written.
    open: Vec<u64>,
}

/// Waits until the tree has text that the listener lacks, or commits.
pub(super) async fn news(engine: &Engine, Wanted { audience, heard }: &Wanted) -> Result<News, TreeError> {
    if !engine.trees.contains(audience.run.uid()) {
        return Err(TreeError::Elsewhere);
    }
    let signal = engine.signals.follow(audience.run.uid());
    let (live, mut commits) = (signal.deltas(), signal.commits.subscribe());
    let heard: HashMap<_, _> = heard.iter().copied().collect();
    let so_far = audience.text_so_far(engine);
    let open = so_far.iter().map(|delta| delta.draft.id).collect();
    let unheard = |whole: Delta| {
        let offset = heard.get(&whole.draft.id).copied().unwrap_or(0);
        let text = whole.text.get(offset..).filter(|rest| !rest.is_empty())?.to_owned();
        Some(Delta { offset, text, ..whole })
    };
    let mut deltas: Vec<_> = so_far.into_iter().filter_map(unheard).collect();
    let mut timeout = std::pin::pin!(sleep(LONGEST_WAIT));
    while deltas.is_empty() {
        tokio::select! {
            biased;
            taken = live.next() => {
                // The listener's next question fetches the text so far.
                if taken.has_gap {
                    break;
                }
                deltas.extend(taken.items.into_iter().filter(|delta| audience.hears(&delta.draft)));
            }
            _ = commits.changed() => break,
            () = &mut timeout => break,
        }
    }
    Ok(News { deltas, open })
}

/// Fetches the deltas of a tree whenever another coordinator owns it. An empty batch says that the store may have news.
pub fn from_owner(engine: Arc<Engine>, audience: Audience) -> BoxStream<'static, Vec<Delta>> {
    if engine.journal.store.peers().is_none() {
        return stream::pending().boxed();
    }
    stream::unfold((engine, audience, HashMap::default()), |(engine, audience, mut heard)| async move {
        let News { deltas, open } = ask_owner(&engine, &audience, &heard).await;
        heard.retain(|draft, _| open.contains(draft));
        heard.extend(deltas.iter().map(|delta| (delta.draft.id, delta.offset + delta.text.len())));
        Some((deltas, (engine, audience, heard)))
    })
    .boxed()
}

async fn ask_owner(engine: &Engine, audience: &Audience, heard: &HashMap<u64, usize>) -> News {
    let question = Wanted { audience: audience.clone(), heard: heard.clone().into_iter().collect() };
    loop {
        if !engine.trees.contains(audience.run.uid())
            && let Ok(Some(news)) = owner::ask(engine, &audience.run, Topic::Drafts, &question).await
        {
            return news;
        }
        sleep(OWNER_SEARCH).await;
    }
}
