//! What is wrong with a manifest or a script, and where.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::Serialize;

use crate::machine::definition::expression::Place;

/// Past this many, findings stop helping, and each costs a search for the nearest name.
pub const MOST_FINDINGS: usize = 200;

pub mod code {
    pub const BAD_DEFINITION: &str = "bad-definition";
    pub const BAD_EXPRESSION: &str = "bad-expression";
    pub const BAD_SCHEMA: &str = "bad-schema";
    pub const DEAD_END: &str = "dead-end";
    pub const DECIDE_ALLOWS_HUMAN_EVENT: &str = "decide-allows-human-event";
    pub const DECIDE_WITHOUT_EVENTS: &str = "decide-without-events";
    pub const FINAL_WITHOUT_OUTPUT: &str = "final-without-output";
    pub const LIKELY_MISTAKE: &str = "likely-mistake";
    pub const MISSING_FINAL: &str = "missing-final";
    pub const NO_EFFECT: &str = "no-effect";
    pub const SYNTAX: &str = "syntax";
    pub const TOO_LARGE: &str = "too-large";
    pub const UNBOUNDED_MODEL_LOOP: &str = "unbounded-model-loop";
    pub const UNBOUNDED_TREE: &str = "unbounded-tree";
    pub const UNDECLARED_EVENT: &str = "undeclared-event";
    pub const UNEXPANDED_VARIABLE: &str = "unexpanded-variable";
    pub const UNHANDLED_ROUTE: &str = "unhandled-route";
    pub const UNKNOWN_ACTION: &str = "unknown-action";
    pub const UNKNOWN_FIELD: &str = "unknown-field";
    pub const UNKNOWN_GUARD: &str = "unknown-guard";
    pub const UNKNOWN_KEY: &str = "unknown-key";
    pub const UNKNOWN_MODEL: &str = "unknown-model";
    pub const UNKNOWN_NAME: &str = "unknown-name";
    pub const UNKNOWN_REDUCER: &str = "unknown-reducer";
    pub const UNKNOWN_SOURCE: &str = "unknown-source";
    pub const UNKNOWN_TARGET: &str = "unknown-target";
    pub const UNKNOWN_TOOL: &str = "unknown-tool";
    pub const UNREACHABLE_STATE: &str = "unreachable-state";
    pub const UNREADABLE: &str = "unreadable";
    pub const WRITE_CONFLICT: &str = "write-conflict";
}

/// Whether a [`Finding`] stops a manifest from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The manifest does not run.
    Error,
    /// The manifest runs, but probably not as its author meant.
    Warning,
}

/// One mistake in a manifest or a script. Its `Display` shows the source line and the likely fix.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// A stable code, such as `unknown-target`.
    pub code: &'static str,
    /// Whether it stops the manifest from running.
    pub severity: Severity,
    /// What is wrong, followed by the likely fix.
    pub message: String,
    /// The keys that lead to the mistake, such as `states.review.on.APPROVE`.
    pub path: String,
    /// Counts from 1, and is 0 where there is no line to point at.
    pub line: u32,
    /// In characters, from 1.
    pub column: u32,
    /// The manifest, or the Rust source file that made the definition.
    pub file: String,
    /// Where the fix begins in `message`.
    #[serde(skip)]
    fix: Option<usize>,
    /// The source around the mistake, and the mistake's offset in it.
    #[serde(skip)]
    excerpt: Option<(String, usize)>,
}

impl Finding {
    pub(crate) fn error(code: &'static str, place: &Place, message: impl fmt::Display) -> Self {
        Self {
            code,
            severity: Severity::Error,
            message: message.to_string(),
            path: place.path.to_string(),
            line: place.line,
            column: place.column,
            file: place.file.to_string(),
            fix: None,
            excerpt: None,
        }
    }

    pub(crate) fn warning(code: &'static str, place: &Place, message: impl fmt::Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, place, message) }
    }

    /// Whether it stops the manifest from running.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub(crate) fn fix(mut self, fix: impl fmt::Display) -> Self {
        self.fix = Some(self.message.len());
        self.message = format!("{}; {fix}", self.message);
        self
    }

    /// Offers the nearest of the `known` names, or lists them if none is near.
    pub(crate) fn suggest<'a>(self, written: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const LISTED: usize = 24;
        let known: Vec<_> = known.into_iter().collect();
        match nearest(written, known.iter().copied()) {
            Some(near) => self.fix(format_args!("did you mean `{near}`?")),
            None if known.is_empty() || known.len() > LISTED => self,
            None => self.fix(format_args!("use one of `{}`", known.join("`, `"))),
        }
    }

    /// Keeps the part of the file's `text` that `Display` shows. A JSON file may be one line of megabytes.
    pub(crate) fn quote(&mut self, text: &str) {
        const AROUND: usize = 120;
        let Some(line) = (self.line as usize).checked_sub(1).and_then(|index| text.lines().nth(index)) else { return };
        let before = (self.column as usize).saturating_sub(1);
        let skipped = before.saturating_sub(AROUND);
        let excerpt: String = line.chars().skip(skipped).take(2 * AROUND).collect();
        let offset = excerpt.char_indices().nth(before - skipped).map_or(excerpt.len(), |(offset, _)| offset);
        self.excerpt = Some((excerpt, offset));
    }
}

/// The known name that `written` most likely misspells.
pub fn nearest<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST: usize = 100;
    let written = written.to_lowercase();
    let allowed = (written.chars().count() + 1) / 3;
    let comparable = |name: &&str| written.len() <= LONGEST && name.len().abs_diff(written.len()) <= 4 * allowed;
    let distances =
        known.into_iter().filter(comparable).map(|name| (strsim::osa_distance(&written, &name.to_lowercase()), name));
    distances.filter(|(distance, _)| *distance <= allowed).min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// Adds the nearest of the `known` names to a message, if one is near.
pub(crate) fn with_hint<'a>(why: String, written: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    match nearest(written, known) {
        Some(near) => format!("{why}; did you mean `{near}`?"),
        None => why,
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let halves = self.fix.and_then(|end| Some((self.message.get(..end)?, self.message.get(end + 2..)?)));
        let level = if self.is_error() { Level::ERROR } else { Level::WARNING };
        let title = level.primary_title(halves.map_or(&*self.message, |(problem, _)| problem)).id(self.code);
        let mut group = Group::with_title(title);
        let mut shown_column = 0;
        if let Some((line, start)) = &self.excerpt {
            let word = line[*start..].find([':', ',', '}', ']']).unwrap_or(line.len() - start);
            let quoted = line[*start..].strip_prefix('"').and_then(|rest| rest.find('"')).map(|end| end + 2);
            let mark = AnnotationKind::Primary.span(*start..start + quoted.unwrap_or(word));
            let snippet = Snippet::source(line).line_start(self.line as usize).annotation(mark);
            group = group.element(snippet.path(&self.file));
            shown_column = line[..*start].chars().count() + 1;
        } else if self.line > 0 && self.file.ends_with(".rs") {
            group =
                group.element(Origin::path(format!("{}:{}:{}, at {}", self.file, self.line, self.column, self.path)));
        } else if let Some(origin) = [&self.path, &self.file].into_iter().find(|origin| !origin.is_empty()) {
            group = group.element(Origin::path(origin));
        }
        let group = group.elements(halves.map(|(_, fix)| Level::HELP.message(fix)));
        // The renderer counts columns from the start of the excerpt, which may not be the start of the line.
        let place = |column: usize| format!("--> {}:{}:{column}", self.file, self.line);
        f.write_str(&Renderer::plain().render(&[group]).replacen(&place(shown_column), &place(self.column as usize), 1))
    }
}

/// A manifest or a script that cannot be used, with everything that was found wrong in it.
#[derive(Clone)]
pub struct ManifestError {
    findings: Vec<Finding>,
}

impl ManifestError {
    pub(crate) fn new(findings: Vec<Finding>) -> Self {
        Self { findings }
    }

    /// Every finding, in the order of the files.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

impl From<Finding> for ManifestError {
    fn from(finding: Finding) -> Self {
        Self::new(vec![finding])
    }
}

impl fmt::Display for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.findings.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n\n"))
    }
}

/// The same as `Display`, so that `?` in `main` and `unwrap` show the source lines.
impl fmt::Debug for ManifestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{self}")
    }
}

impl std::error::Error for ManifestError {}
