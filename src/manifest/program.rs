//! Joins the agents, tools and models of a manifest and its includes into one program.

use std::path::Path;
use std::sync::Arc;

use super::agent::{self, Callables};
use super::bundle::{Bundle, Parsed};
use super::document::Node;
use super::item::{Item, Report};
use super::{memory, model, pasted, shapes, tool};
use crate::diagnostic::{Finding, code};
use crate::machine::data::limits::Limits;
use crate::machine::data::value::{Map, Str};
use crate::machine::definition::expression::Place;
use crate::machine::definition::program::Program;

/// Each agent has its own table of the requests and actors that it sees, and a file is compiled for each name that it
/// is given. So a small manifest could otherwise stand for more than memory holds.
const MOST_REPEATED: usize = 16 << 20;
const BYTES_PER_CALLABLE: usize = 32;

/// With findings, the program is what could be made of the rest: fit for lint, and never run.
pub fn compile(parsed: Parsed) -> (Program, Vec<Finding>) {
    let Parsed { bundle, documents, report } = parsed;
    let source = bundle.encode();
    let hash = blake3::hash(&source).to_hex()[..32].into();
    let mut linker = Linker {
        bundle: &bundle,
        documents: &documents,
        report: &report,
        version: version(&documents),
        program: Program { hash, source, ..Program::default() },
        names: Map::default(),
        joined: Vec::new(),
        repeated: 0,
    };
    linker.link();
    let mut program = linker.program;
    for (name, replacement) in &bundle.models {
        let replaced = model::replace(program.models.get(name).map(|known| &**known), replacement);
        program.models.insert(name.clone(), Arc::new(replaced));
    }
    (program, bundle.present(report.into_findings()))
}

/// Of the content alone, so that comments, layout, the folder and `--model` leave it the same.
fn version(documents: &[Option<Node>]) -> Str {
    let mut hasher = blake3::Hasher::new();
    for document in documents.iter().flatten() {
        hasher.update(document.to_value().to_string().as_bytes());
    }
    hasher.finalize().to_hex()[..16].into()
}

struct Linker<'a> {
    bundle: &'a Bundle,
    documents: &'a [Option<Node>],
    report: &'a Report,
    version: Str,
    program: Program,
    /// Where each name is defined, under its kind and itself.
    names: Map<Place>,
    /// The files that are part of the program, with what they offer their agents.
    joined: Vec<Option<Callables>>,
    repeated: usize,
}

impl<'a> Linker<'a> {
    fn root(&self, file: usize) -> Option<Item<'a>> {
        Some(Item::root(self.documents.get(file)?.as_ref()?, &self.bundle.files[file].name, self.report))
    }

    fn link(&mut self) {
        self.joined = (0..self.documents.len()).map(|file| self.open(file)).collect();
        let Some(root) = self.root(0) else { return };
        self.program.limits = limits(&root);
        self.program.schedules = super::schedule::read(&root);
        if agent::has_body(&root) {
            let stem = Path::new(&*self.bundle.files[0].name).file_stem().unwrap_or_default().to_string_lossy();
            let name = root.name_of("id").unwrap_or_else(|| stem.into());
            self.include(&name, 0, &root);
            self.program.entry = Some(name);
        } else if !root.is_list()
            && ["agents", "tools", "models", pasted::SERVERS].iter().all(|key| root.get(key).is_none())
        {
            root.refuse(
                "the manifest defines nothing",
                "write `initial` and `states`, `start` and `nodes`, or `agents`",
            );
        }
        for file in 0..self.documents.len() {
            if let (Some(root), Some(callables)) = (self.root(file), self.joined[file].clone()) {
                self.add_agents(&root, file, &callables);
            }
        }
        if !agent::has_body(&root) {
            self.program.entry = self.entry(&root).map(|(name, _)| name.clone());
        }
    }

    /// Reads what a file shares.
    fn open(&mut self, file: usize) -> Option<Callables> {
        let root = self.root(file)?;
        if let Some(servers) = root.given(pasted::SERVERS) {
            pasted::refuse_servers(&servers);
            Item::root(&pasted::without_servers(root.node), &self.bundle.files[file].name, self.report)
                .check(&shapes::MANIFEST);
        } else {
            root.check(&shapes::MANIFEST);
        }
        root.text_of("$schema");
        if file > 0 {
            self.program.included_schedules.extend(super::schedule::read(&root).into_values().map(|one| one.place));
            limits(&root);
        }
        if !agent::has_body(&root) {
            let of_an_agent = [
                "initial",
                "start",
                "context",
                "schemas",
                "reducers",
                "on",
                "invoke",
                "concurrency",
                "priority",
                "checks",
                "labels",
                "bind",
            ];
            root.forbid(
                &of_an_agent,
                "a file with neither `states` nor `nodes`",
                "add one of them, or move it into an agent",
            );
        }
        Some(self.share(&root, file, Callables::default()))
    }

    fn share(&mut self, owner: &Item<'a>, file: usize, inherited: Callables) -> Callables {
        for (name, item) in owner.entries_of("models") {
            if self.claim("model", name, item.key_place(), &item) {
                self.program.models.insert(name.clone(), Arc::new(model::read(&item)));
            }
        }
        for (name, item) in owner.entries_of("tools") {
            if name == pasted::SERVERS && ["command", "http", "mcp"].iter().all(|key| item.get(key).is_none()) {
                pasted::refuse_servers(&item);
            } else if memory::is_built_in(name, &item) {
                for (name, tool) in memory::read(&item) {
                    if self.claim("tool", &name, item.key_place(), &item) {
                        self.program.tools.insert(name, Arc::new(tool));
                    }
                }
            } else if self.claim("tool", name, item.key_place(), &item)
                && let Some(tool) = tool::read(&item, Path::new(&*self.bundle.files[file].folder))
            {
                self.program.tools.insert(name.clone(), Arc::new(tool));
            }
        }
        inherited.extended(owner)
    }

    /// Whether the name is new. The same definition reached twice is no clash.
    fn claim(&mut self, kind: &str, name: &str, defined: Place, by: &Item<'_>) -> bool {
        let Some(first) = self.names.get(&*format!("{kind} {name}")) else {
            self.names.insert(format!("{kind} {name}").into(), defined);
            return true;
        };
        if *first != defined {
            by.refuse(
                format_args!("the {kind} `{name}` is already defined at {}:{}", first.file, first.line),
                "rename one",
            );
        }
        false
    }

    fn may_repeat(&mut self, bytes: usize, by: &Item<'_>) -> bool {
        if self.repeated <= MOST_REPEATED {
            self.repeated += bytes;
            if self.repeated > MOST_REPEATED {
                let why = format_args!("the agents repeat more than the limit of {} MiB", MOST_REPEATED >> 20);
                let fix = "move requests and actors into the agents that use them, and give each file one name";
                self.report.add(|| Finding::error(code::TOO_LARGE, &by.key_place(), why).fix(fix));
            }
        }
        self.repeated <= MOST_REPEATED
    }

    fn add_agents(&mut self, owner: &Item<'a>, file: usize, callables: &Callables) {
        for (name, item) in owner.entries_of("agents") {
            if let Some(path) = item.node.as_text() {
                if let Some(&included) = self.bundle.files[file].includes.get(path) {
                    self.include(name, included, &item);
                }
            } else if self.claim("agent", name, item.key_place(), &item)
                && self.may_repeat(callables.count() * BYTES_PER_CALLABLE, &item)
            {
                let callables = self.share(item.check(&shapes::AGENT), file, callables.clone());
                self.define(name, &item, &callables);
                self.add_agents(&item, file, &callables);
            }
        }
    }

    /// Gives `name` to a file's own agent, or else to its entry. A file of only tools or models gives no agent.
    fn include(&mut self, name: &Str, mut file: usize, by: &Item<'a>) {
        // Entries that point at each other come to no end.
        for _ in 0..self.documents.len() {
            if !self.may_repeat(self.bundle.files[file].text.len(), by) {
                return;
            }
            let (Some(root), Some(callables)) = (self.root(file), self.joined[file].clone()) else { return };
            let (item, callables) = match (!agent::has_body(&root)).then(|| self.entry(&root)) {
                None => (root, callables),
                Some(None) => return,
                // The file's own `agents` define it under this name.
                Some(Some((entry, _))) if entry == name && by.place().file != root.place().file => return,
                Some(Some((_, item))) => {
                    match item.node.as_text().map(|path| self.bundle.files[file].includes.get(path)) {
                        None => (item.clone(), callables.extended(&item)),
                        Some(None) => return,
                        Some(Some(&next)) => {
                            file = next;
                            continue;
                        }
                    }
                }
            };
            if self.claim("agent", name, item.key_place(), by) {
                self.define(name, &item, &callables);
            }
            return;
        }
        by.refuse("these files' entries lead to each other, and never to an agent", "point `entry` at an agent");
    }

    fn define(&mut self, name: &Str, item: &Item<'a>, callables: &Callables) {
        self.program.agents.insert(name.clone(), Arc::new(agent::read(name, &self.version, item, callables)));
    }

    /// The agent that a file with no agent of its own names as `entry`, else its only one.
    fn entry(&self, root: &Item<'a>) -> Option<(&'a Str, Item<'a>)> {
        let agents = root.entries_of("agents");
        let Some(entry) = root.get("entry") else { return agents.first().filter(|_| agents.len() == 1).cloned() };
        let wanted = entry.name()?;
        let found = agents.iter().find(|(name, _)| **name == wanted).cloned();
        if found.is_none() {
            let unknown =
                Finding::error(code::UNKNOWN_SOURCE, &entry.place(), format_args!("`agents` has no `{wanted}`"));
            self.report.add(|| unknown.suggest(&wanted, agents.iter().map(|(name, _)| &***name)));
        }
        found
    }
}

fn limits(root: &Item<'_>) -> Limits {
    let default = Limits::default();
    let Some(limits) = root.get("limits") else { return default };
    limits.check(&shapes::LIMITS);
    Limits {
        steps: limits.count_of("steps", 1).unwrap_or(default.steps),
        model_calls: limits.count_of("modelCalls", 0).unwrap_or(default.model_calls),
        tokens: limits.count_of("tokens", 0),
        cost: limits.amount_of("cost"),
        depth: limits.count_of("depth", 0).unwrap_or(default.depth),
        runs: limits.count_of("runs", 1),
        total_model_calls: limits.count_of("totalModelCalls", 0),
    }
}
