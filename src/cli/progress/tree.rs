//! The live tree of runs on a terminal.

use std::collections::{HashMap, HashSet};

use console::{Term, style, truncate_str};
use dormouse::{Coordinator, Frame, RunView, Status};

use crate::{describe, stderr, text};

/// How much of a model's streamed text is shown.
const TAIL: usize = 60;

#[derive(Default)]
pub struct Tree {
    /// By run: its last event, or the end of what a model is writing for it.
    latest: HashMap<String, String>,
    streaming: HashSet<String>,
}

/// A run that is still to be drawn.
struct Branch {
    id: String,
    /// The lines to the left of its own name, and of its children's.
    prefix: String,
    indent: String,
}

impl Tree {
    pub fn see(&mut self, frame: &Frame) {
        match frame.event["type"].as_str().unwrap_or_default() {
            _ if !frame.built_in => drop(self.latest.insert(frame.run.clone(), text::event(&frame.event))),
            "model.delta" => {
                let latest = self.latest.entry(frame.run.clone()).or_default();
                if self.streaming.insert(frame.run.clone()) {
                    latest.clear();
                }
                latest.push_str(&text::line(&frame.event["text"].as_str().unwrap_or_default().replace('\n', " ")));
                latest.drain(..latest.char_indices().nth_back(TAIL).map_or(0, |(start, _)| start));
            }
            "step.started" if self.streaming.remove(&frame.run) => drop(self.latest.remove(&frame.run)),
            "run.completed" | "run.failed" | "run.cancelled" => drop(self.latest.remove(&frame.run)),
            _ => {}
        }
    }

    /// Reads only as many runs as the terminal has room for.
    pub async fn draw(&self, coordinator: &Coordinator, roots: impl DoubleEndedIterator<Item = &String>) {
        let (height, width) = Term::stderr().size();
        let room = usize::from(height).saturating_sub(2).max(1);
        let root = |id: &String| Branch { id: id.clone(), prefix: String::new(), indent: String::new() };
        let mut pending: Vec<_> = roots.rev().map(root).collect();
        let mut lines = Vec::new();
        while let Some(branch) = pending.pop() {
            if lines.len() + 1 >= room && !pending.is_empty() {
                lines.push(format!("… and {} more", pending.len() + 1));
                break;
            }
            let Ok(run) = async { coordinator.run(&branch.id).await?.view().await }.await else { continue };
            lines.push(self.line(&branch.prefix, &run));
            pending.extend(children(&run, &branch.indent, room.saturating_sub(lines.len() + pending.len())).rev());
        }
        let width = usize::from(width).saturating_sub(1);
        stderr::set_live(lines.iter().map(|line| truncate_str(line, width, "…").into_owned()).collect());
    }

    fn line(&self, prefix: &str, run: &RunView) -> String {
        let name = style(text::short(run.name.as_deref().unwrap_or(&run.id), 40)).for_stderr().bold();
        let status = describe::status(run.status).for_stderr();
        let detail = match &run.error {
            Some(error) => text::short(&error.to_string(), 200),
            None => self.latest.get(&run.id).cloned().unwrap_or_default(),
        };
        format!("{prefix}{name}  {status}  {}  {}", describe::states(&run.state), style(detail).for_stderr().dim())
    }
}

/// Where there is no room for all, those that are done give way.
fn children(run: &RunView, indent: &str, room: usize) -> impl DoubleEndedIterator<Item = Branch> {
    let crowded = run.children.len() > room;
    let shown: Vec<_> = run.children.iter().filter(|child| !(crowded && child.status == Status::Done)).collect();
    let last = shown.len().saturating_sub(1);
    shown.into_iter().enumerate().map(move |(position, child)| {
        let (fork, stem) = if position == last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        Branch { id: child.id.clone(), prefix: format!("{indent}{fork}"), indent: format!("{indent}{stem}") }
    })
}
