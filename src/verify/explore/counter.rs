//! Recognising counters. One that only grows, and is only compared with numbers, decides nothing more once it has passed
//! the greatest of them. So all its higher values are one state, and a loop that counts its rounds ends.

use std::sync::LazyLock;

use regex::Regex;

use crate::machine::definition::expression::Expr;

/// What may stand on either side of a comparison without being a part of it.
static BEFORE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\{\{|\(|\b(and|or|not|if|else))\s*$").expect("the pattern is fixed"));
static AFTER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(?:[<>]=?|[=!]=)\s*(\d+(?:\.\d+)?)\s*(?:\}\}|\)|(?:and|or|if|else)\b)")
        .expect("the pattern is fixed")
});

/// The greatest number that an expression compares `root.field` with. `None` if it may do anything else with it.
pub fn compared_with(text: &str, root: &str, field: &str) -> Option<f64> {
    let path = format!("{root}.{field}");
    let mut mentions = text.match_indices(&path).peekable();
    // Another spelling, such as `context['rounds']`.
    if mentions.peek().is_none() || text.matches(root).count() != text.matches(&format!("{root}.")).count() {
        return None;
    }
    mentions.try_fold(0.0, |most: f64, (at, _)| {
        let found = AFTER.captures(&text[at + path.len()..]).filter(|_| BEFORE.is_match(&text[..at]))?;
        Some(most.max(found[1].parse().ok()?))
    })
}

/// Whether a write adds a fixed amount to its field: through the reducer `sum`, or as `{{ context.field + 1 }}`.
pub fn counts_up(field: &str, value: &Expr, is_summed: bool) -> bool {
    let amount = || {
        if is_summed {
            return value.constant()?.as_number()?.as_f64();
        }
        let inner = value.source()?.as_str()?.strip_prefix("{{")?.strip_suffix("}}")?;
        let added = inner.trim().strip_prefix("context.")?.strip_prefix(field)?.trim_start().strip_prefix('+')?;
        added.trim().parse::<u32>().ok().map(f64::from)
    };
    amount().is_some_and(|amount| amount >= 0.0)
}
