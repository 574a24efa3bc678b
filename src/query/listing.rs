//! Lists of runs, a page at a time.

use std::future::ready;

use futures::future::{BoxFuture, try_join_all};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

use super::reading::{self, outline};
use super::selector::Selector;
use super::{status, summary};
use crate::error::Error;
use crate::journal::reader::{JournalReader, PAGE};
use crate::journal::records::RunMetadata;
use crate::journal::{damaged, index};
use crate::machine::data::labels::has_all;
use crate::machine::state::path::Path;
use crate::runtime::engine::Engine;
use crate::view::{RunSummary, RunView, Status};

/// How many items a page has by default.
pub const DEFAULT_LIMIT: usize = 100;
/// How many runs are read at once.
const CONCURRENT: usize = 16;

/// Which runs [`Coordinator::list`](crate::Coordinator::list) gives. By default: the 100 newest root runs.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter {
    selector: Selector,
    parent: Option<String>,
    name: Option<String>,
    all: bool,
    reversed: bool,
    after: Option<String>,
    limit: Option<usize>,
}

impl From<Selector> for Filter {
    fn from(selector: Selector) -> Self {
        Self { selector, ..Self::default() }
    }
}

impl Filter {
    /// Only runs with this status.
    pub fn status(self, status: Status) -> Self {
        Self { selector: self.selector.status(status), ..self }
    }

    /// Only runs of this agent.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { selector: self.selector.agent(name), ..self }
    }

    /// Only runs whose tree has this label. A run must have all the labels that are named.
    pub fn label(self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Self { selector: self.selector.label(name, value), ..self }
    }

    /// The children of the run with this id, oldest first, in place of root runs.
    pub fn parent(self, id: impl Into<String>) -> Self {
        Self { parent: Some(id.into()), ..self }
    }

    /// Only children whose name contains this text, in any case. It needs [`Self::parent`] or [`Self::all`].
    pub fn name(self, text: impl Into<String>) -> Self {
        Self { name: Some(text.into().to_lowercase()), ..self }
    }

    /// Each root is followed by its descendants.
    pub fn all(self) -> Self {
        Self { all: true, ..self }
    }

    /// In the other order: the oldest root first, or the newest child of a [parent](Self::parent).
    pub fn reversed(self) -> Self {
        Self { reversed: true, ..self }
    }

    /// Goes on from the [`Page::next`] of an earlier page.
    pub fn after(self, cursor: impl Into<String>) -> Self {
        Self { after: Some(cursor.into()), ..self }
    }

    /// At most this many runs.
    pub fn limit(self, runs: usize) -> Self {
        Self { limit: Some(runs.max(1)), ..self }
    }

    fn may_pick(&self, head: &RunMetadata) -> bool {
        let has_name = |text: &String| head.name.as_ref().is_some_and(|name| name.to_lowercase().contains(text));
        self.selector.may_pick(head) && self.name.as_ref().is_none_or(has_name)
    }
}

/// Part of a list of runs.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Page {
    /// The runs.
    pub items: Vec<RunView>,
    /// For [`Filter::after`], if there are more.
    pub next: Option<String>,
}

/// Part of a list of runs, each in short.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Summaries {
    /// The runs.
    pub items: Vec<RunSummary>,
    /// For [`Filter::after`], if there are more.
    pub next: Option<String>,
}

pub fn list(engine: &Engine, filter: Filter) -> BoxFuture<'_, Result<Page, Error>> {
    Box::pin(async move {
        let (picked, next) = pick(&engine.journal, &filter).await?;
        let mut items = Vec::new();
        for run in picked {
            let shown = outline(&run.path, &run.head, run.status);
            let view = match run.damage {
                Some(why) => Err(Error::Damaged(why)),
                None => reading::view(engine, &run.path, run.head, None).await,
            };
            match view {
                Ok(view) => items.extend(filter.selector.picks_status(view.status).then_some(view)),
                Err(Error::Damaged(why)) => items.push(RunView { blocked: Some(why), ..shown }),
                Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Page { items, next })
    })
}

pub fn summaries(journal: &JournalReader, filter: Filter) -> BoxFuture<'_, Result<Summaries, Error>> {
    Box::pin(async move {
        let (picked, next) = pick(journal, &filter).await?;
        let mut items = Vec::new();
        for some in picked.chunks(CONCURRENT) {
            let mut reads = Vec::new();
            for run in some {
                reads.push(summarise(journal, run));
            }
            items.extend(try_join_all(reads).await?.into_iter().flatten());
        }
        Ok(Summaries { items, next })
    })
}

/// Gives `None` for a run that has just been deleted.
async fn summarise(journal: &JournalReader, run: &Picked) -> Result<Option<RunSummary>, Error> {
    let read = match &run.damage {
        Some(why) => Err(Error::Damaged(why.clone())),
        None => summary::read(journal, &run.path, &run.head, run.status).await,
    };
    match read {
        Ok(summary) => Ok(Some(summary)),
        Err(Error::Damaged(why)) => {
            Ok(Some(RunSummary { damaged: Some(why), ..summary::outline(&run.path, &run.head, run.status) }))
        }
        Err(Error::NotFound(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A run that may belong on the page, with its head if that came with it.
type Candidate = (Path, Option<Result<RunMetadata, Error>>);
type Candidates = BoxStream<'static, Result<Candidate, Error>>;

/// A run that belongs on the page.
pub struct Picked {
    pub path: Path,
    pub head: RunMetadata,
    pub status: Status,
    /// Why its head cannot be read. `head` is then a stand-in.
    damage: Option<String>,
}

/// Lists all the roots that a selector picks, newest first. Each is checked only a page before it is given.
pub fn roots(journal: JournalReader, selector: Selector) -> BoxStream<'static, Result<Picked, Error>> {
    let pages = stream::try_unfold((journal, Some(Filter::from(selector))), |(journal, filter)| async move {
        let Some(filter) = filter else { return Ok::<_, Error>(None) };
        let (picked, next) = pick(&journal, &filter).await?;
        Ok(Some((stream::iter(picked).map(Ok), (journal, next.map(|cursor| filter.after(cursor))))))
    });
    pages.try_flatten().boxed()
}

/// Finds the runs of a page, and the cursor of the next.
async fn pick(journal: &JournalReader, filter: &Filter) -> Result<(Vec<Picked>, Option<String>), Error> {
    let limit = filter.limit.unwrap_or(DEFAULT_LIMIT);
    let (mut candidates, mut picked) = (candidates(journal, filter).await?, Vec::new());
    while picked.len() <= limit {
        let mut checks = Vec::new();
        while checks.len() <= (limit - picked.len()).min(CONCURRENT)
            && let Some(candidate) = candidates.try_next().await?
        {
            checks.push(check(journal, filter, candidate));
        }
        if checks.is_empty() {
            return Ok((picked, None));
        }
        picked.extend(try_join_all(checks).await?.into_iter().flatten());
        // A local store answers without ever waiting.
        tokio::task::coop::consume_budget().await;
    }
    picked.truncate(limit);
    let next = picked.last().map(|last| last.path.to_string());
    Ok((picked, next))
}

/// Decides on a candidate by the run itself: the index may name too many, and the run may have moved on since.
async fn check(journal: &JournalReader, filter: &Filter, (path, head): Candidate) -> Result<Option<Picked>, Error> {
    let head = match head {
        Some(head) => head.map(Some),
        None => journal.head(&path).await,
    };
    let (head, damage) = match head {
        Ok(Some(head)) if filter.may_pick(&head) => (head, None),
        Ok(_) => return Ok(None),
        // Only its labels can rule it out, and it must not vanish.
        Err(Error::Damaged(why)) => (damaged::stand_in_head(journal, &path).await?, Some(why)),
        Err(error) => return Err(error),
    };
    if !filter.selector.labels.is_empty() {
        match damaged::labels(journal, &path, &head).await {
            Ok(labels) if has_all(&labels, &filter.selector.labels) => {}
            Ok(_) | Err(Error::NotFound(_)) => return Ok(None),
            Err(error) => return Err(error),
        }
    }
    let status = status::of_run(journal, &path, &head).await?;
    Ok((damage.is_some() || filter.selector.picks_status(status)).then_some(Picked { path, head, status, damage }))
}

async fn candidates(journal: &JournalReader, filter: &Filter) -> Result<Candidates, Error> {
    let Filter { selector, all, reversed, .. } = filter;
    let after = filter.after.as_deref().map(parse_cursor).transpose()?;
    if let Some(parent) = &filter.parent {
        let parent = journal.locate(parent).await?;
        let children = match reversed {
            true => journal.newest_children(&parent, after.as_ref()),
            false => journal.children(&parent, after.as_ref(), PAGE),
        };
        return Ok(children.map_ok(with_head).fuse().boxed());
    }
    if filter.name.is_some() && !all {
        return Err(Error::InvalidInput("only children have names: ask for those of a parent, or for all".to_owned()));
    }
    let after_root = after.as_ref().map(Path::root);
    let roots: Candidates = if *selector == Selector::default() {
        journal.roots(after_root.as_ref(), !reversed).map_ok(with_head).boxed()
    } else {
        let lists = selector.lists(*all);
        let term = index::rarest(journal, lists[0], selector.terms()).await?;
        let roots = index::trees(journal, &lists, term.as_ref(), after_root.as_ref(), !reversed).await?;
        roots.map_ok(|root| (root, None)).boxed()
    };
    if !all {
        return Ok(roots.fuse().boxed());
    }
    let rest_of_tree = match &after {
        Some(after) => journal.descendants(&after.root(), (!after.is_root()).then_some(after)),
        None => stream::empty().boxed(),
    };
    let journal = journal.clone();
    let trees = roots.map_ok(move |root: Candidate| {
        let descendants = journal.descendants(&root.0, None).map_ok(with_head);
        stream::once(ready(Ok(root))).chain(descendants)
    });
    Ok(rest_of_tree.map_ok(with_head).chain(trees.try_flatten()).fuse().boxed())
}

fn with_head((path, head): (Path, Result<RunMetadata, Error>)) -> Candidate {
    (path, Some(head))
}

/// Says whether part of a cursor, such as a run's path, may go into a key of the store.
pub(super) fn is_key_part(text: &str) -> bool {
    text.len() <= 512 && text.bytes().all(|byte| byte == b'.' || byte.is_ascii_alphanumeric())
}

fn parse_cursor(text: &str) -> Result<Path, Error> {
    if !is_key_part(text) {
        return Err(Error::InvalidInput("that is not a cursor of this list".to_owned()));
    }
    Ok(Path::new(text))
}
