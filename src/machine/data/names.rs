//! Names with parts: dotted ones, as of states, event types and paths, and those of the items of a `forEach`.

/// Tests whether `name` is `outer`, or goes on from it with a dot.
pub fn is_under(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// Gives the name of the invocation that an item, `name[index]`, belongs to.
pub fn without_index(name: &str) -> &str {
    name.strip_suffix(']').and_then(|item| item.rsplit_once('[')).map_or(name, |(name, _)| name)
}
