//! Refusing a misspelt name in a test, which would otherwise pass with nothing tested.

use crate::diagnostic::nearest;
use crate::dsl::draft::unknown;
use crate::error::Error;
use crate::machine::data::names::without_index;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::registry::Registry;
use crate::machine::definition::source::Source;

/// Checks that some agent has a node, a piece of work or a tool of this name.
pub fn check(registry: &Registry, name: &str) -> Result<(), Error> {
    let name = without_index(name);
    let (mut known, mut has_unknown_children) = (Vec::<Str>::new(), false);
    for definition in registry.agents.values() {
        if Source::find(name, definition, registry).is_some_and(|source| matches!(source, Source::Tool(_, _, Some(_))))
        {
            return Ok(());
        }
        let agent = &definition.agent;
        known.extend(agent.requests.values().flat_map(|request| request.tools.iter().cloned()));
        for invoke in agent.invokes.iter().flat_map(|invoke| [Some(invoke), invoke.undo.as_deref()]).flatten() {
            let id = invoke.id.as_ref().map(|id| id.constant().map(Value::to_text));
            has_unknown_children |= invoke.report.is_some() || id == Some(None);
            known.extend(id.flatten().into_iter().chain([invoke.src.clone()]));
        }
    }
    // A spawned child gets its name only as the run goes, so there a name is refused only if it looks misspelt.
    let may_be_a_child = has_unknown_children && nearest(name, known.iter().map(Str::as_str)).is_none();
    if may_be_a_child || known.iter().any(|known| known == name) {
        return Ok(());
    }
    Err(Error::InvalidInput(unknown("node, work or tool called", name, &known)))
}
