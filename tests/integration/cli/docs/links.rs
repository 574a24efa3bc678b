//! The manual's links lead somewhere, and its index leads to every page.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::follow::pages;
use crate::support::{Sandbox, project_path};

static BLOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?ms)^ *```.*?^ *```$").unwrap());
static HEADING: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^#+ (.*)$").unwrap());
static PUNCTUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[^\w -]").unwrap());

fn without_blocks(page: &Path) -> String {
    BLOCK.replace_all(&fs::read_to_string(page).unwrap(), "").into_owned()
}

/// The target of each link and image that stays inside the project.
fn links(page: &Path) -> Vec<String> {
    let [code, link] = [r"`[^`]*`", r"\]\(([^)]*)\)"].map(|pattern| Regex::new(pattern).unwrap());
    let prose = code.replace_all(&without_blocks(page), "").into_owned();
    link.captures_iter(&prose).map(|found| found[1].to_owned()).filter(|target| !target.contains("://")).collect()
}

/// The anchor of each heading, as GitHub makes it: in lower case, without punctuation, and numbered when it repeats.
fn anchors(page: &Path) -> Vec<String> {
    let mut repeats = HashMap::new();
    let mut anchors = Vec::new();
    for found in HEADING.captures_iter(&without_blocks(page)) {
        let anchor = PUNCTUATION.replace_all(&found[1].to_lowercase(), "").replace(' ', "-");
        let earlier = repeats.entry(anchor.clone()).or_insert(0);
        anchors.push(if *earlier == 0 { anchor } else { format!("{anchor}-{earlier}") });
        *earlier += 1;
    }
    anchors
}

fn broken_links(page: &Path) -> Vec<String> {
    let resolves = |link: &str| {
        let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
        let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
        target.exists() && (anchor.is_empty() || anchors(&target).iter().any(|found| found == anchor))
    };
    links(page).into_iter().filter(|link| !resolves(link)).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut broken = Vec::new();
    let elsewhere = ["sdk/python/README.md", "sdk/typescript/README.md", "tests/formats/README.md"].map(project_path);
    for page in pages().into_iter().chain(elsewhere) {
        broken.extend(broken_links(&page).iter().map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_missing_file_or_heading_is_noticed() {
    let folder = Sandbox::new();
    folder.write("guides/b.md", "# 1. Use `it`, now\n## Twice\n## Twice\n```sh\n# comment\n```\n");
    folder.write(
        "a.md",
        "# Top\n[a](#top) [b](guides/b.md#1-use-it-now) [c](guides/b.md#twice-1) [d](https://example.com) `[e](code)`\n\
         [f](#bottom) ![g](gone.png) [h](guides/b.md#comment)\n",
    );
    assert_eq!(broken_links(&folder.path("a.md")), ["#bottom", "gone.png", "guides/b.md#comment"]);
}

#[test]
fn every_page_is_in_the_index() {
    let (docs, index) = (project_path("docs"), project_path("docs/README.md"));
    let listed: Vec<_> = links(&index).iter().map(|link| docs.join(link)).collect();
    let mut unlisted = pages();
    unlisted.retain(|page| page.starts_with(&docs) && *page != index && !listed.contains(page));
    assert!(unlisted.is_empty(), "docs/README.md does not link to {unlisted:?}");
}
