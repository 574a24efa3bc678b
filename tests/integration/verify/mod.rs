//! Checking an agent before it runs, drawing it, and upgrading its runs.

mod agents;
mod charts;
mod checks;
mod diagrams;
mod enforcement;
mod explore;
mod graphs;
mod reduction;
mod rust;
mod upgrade;

use dormouse::verify::{self, Simulation};
use dormouse::{Manifest, Script};

/// Simulates a script whose `expect` must hold.
#[track_caller]
fn check(manifest: &str, script: &str) -> Simulation {
    assert!(script.contains("expect"), "the script expects nothing");
    let simulation = verify::simulate(&Manifest::parse(manifest).unwrap(), &Script::parse(script).unwrap()).unwrap();
    assert!(simulation.passed(), "{simulation:#?}");
    simulation
}

#[test]
fn one_expected_event_is_a_list_of_one() {
    let script = Script::parse("expect: {emitted: {type: PAID}}").unwrap();
    let passes = |state: &str| {
        let manifest = Manifest::parse(&format!("{{initial: over, states: {{over: {state}}}}}")).unwrap();
        verify::simulate(&manifest, &script).unwrap().passed()
    };
    assert!(passes("{type: final, entry: {emit: PAID}}"));
    assert!(!passes("{type: final}"));
}
