//! What is happening in the trees that a command drives, on stderr.

mod lines;
mod tree;

use std::collections::{BTreeMap, HashSet};
use std::convert::Infallible;
use std::time::Duration;

use console::Term;
use dormouse::{Coordinator, Follow, Frame, Run};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use tokio::time::MissedTickBehavior;

use crate::globals::Globals;
use crate::{stderr, text};
use tree::Tree;

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// How many frames go into one write.
const BATCH: usize = 256;

enum Style {
    Quiet,
    Json,
    Lines,
    Tree(Tree),
}

pub struct Progress {
    coordinator: Coordinator,
    style: Style,
    /// By id: each root, and the last of its frames that was shown.
    roots: BTreeMap<String, (Run, Option<String>)>,
    /// What runs have been said to wait for. A batch would say each thing thousands of times.
    reasons: HashSet<String>,
}

impl Progress {
    pub fn new(coordinator: &Coordinator, globals: &Globals) -> Self {
        let style = if globals.quiet {
            Style::Quiet
        } else if stderr::is_json() {
            Style::Json
        } else if Term::stderr().is_term() && std::env::var_os("TERM").is_some_and(|name| name != "dumb") {
            Style::Tree(Tree::default())
        } else {
            Style::Lines
        };
        Self { coordinator: coordinator.clone(), style, roots: BTreeMap::new(), reasons: HashSet::new() }
    }

    /// A tree that cannot be read is left out: whoever drives it meets the error too, and reports it.
    pub async fn watch(&mut self, run: &Run, from_start: bool) {
        if !matches!(self.style, Style::Quiet)
            && let Ok(root) = run.root().await
            && let Ok(cursor) = if from_start { Ok(None) } else { root.cursor().await.map(Some) }
        {
            self.roots.insert(root.id().to_owned(), (root, cursor));
        }
    }

    /// Shows events as they come, until it is dropped.
    pub async fn show(&mut self) -> Infallible {
        let mut batches = self.frames(Follow::default()).chain(stream::pending()).ready_chunks(BATCH);
        let mut ticks = tokio::time::interval(REDRAW_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(frames) = batches.next() => self.take(frames),
                _ = ticks.tick(), if matches!(self.style, Style::Tree(_)) => self.draw().await,
            }
        }
    }

    /// Shows what is left.
    pub async fn catch_up(&mut self) {
        let mut batches = self.frames(Follow::default().stored()).ready_chunks(BATCH);
        while let Some(frames) = batches.next().await {
            self.take(frames);
        }
        self.draw().await;
    }

    /// Each with its root's id. An error only ends the progress.
    fn frames(&self, follow: Follow) -> BoxStream<'static, (String, Frame)> {
        let follow = if matches!(self.style, Style::Json) { follow } else { follow.brief() };
        let streams = self.roots.iter().map(|(id, (root, cursor))| {
            let (id, follow) = (id.clone(), cursor.iter().fold(follow.clone().children(), Follow::after));
            root.events(follow).filter_map(move |frame| future::ready(frame.ok().map(|frame| (id.clone(), frame))))
        });
        stream::select_all(streams).boxed()
    }

    fn take(&mut self, frames: Vec<(String, Frame)>) {
        let mut written = String::new();
        for (root, frame) in frames {
            let name = if frame.run == root { &frame.run } else { &frame.name };
            let is_queued = frame.built_in && frame.event["type"] == "run.queued";
            let is_repeat = is_queued && !self.reasons.insert(frame.event["reason"].to_string());
            let line = match &mut self.style {
                Style::Quiet => None,
                Style::Json => Some(text::json(&frame)),
                _ if is_repeat => None,
                Style::Lines => lines::line(name, &frame),
                Style::Tree(tree) => {
                    tree.see(&frame);
                    lines::is_remark(&frame).then(|| lines::line(name, &frame)).flatten()
                }
            };
            written.extend(line.map(|line| line + "\n"));
            if let Some((_, cursor)) = self.roots.get_mut(&root) {
                *cursor = frame.id.or(cursor.take());
            }
        }
        if !written.is_empty() {
            stderr::write(&written);
        }
    }

    async fn draw(&self) {
        if let Style::Tree(tree) = &self.style {
            tree.draw(&self.coordinator, self.roots.keys()).await;
        }
    }
}
