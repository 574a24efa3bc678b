//! A state's fingerprint. It leaves out what cannot change the future: ids, counters, the time of day, and data that
//! influences no decision.

use std::hash::{BuildHasher, Hash, Hasher};

use super::flows::{LENGTH, Slot};
use super::influence::Influence;
use crate::machine::data::value::{Str, Value};
use crate::machine::definition::source::ECHO;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::{Id, Job, NodeResult, Outcome, Owner, Phase, Snapshot, Timer};
use crate::verify::world::{Run, Watch, World};

/// Long enough that two of a million states do not meet by chance.
pub type Fingerprint = u128;

/// Two 64-bit hashes side by side.
pub struct Fingerprinter([foldhash::quality::FoldHasher<'static>; 2]);

impl Hasher for Fingerprinter {
    fn finish(&self) -> u64 {
        self.0[0].finish()
    }

    fn write(&mut self, bytes: &[u8]) {
        for half in &mut self.0 {
            half.write(bytes);
        }
    }
}

impl Fingerprinter {
    pub fn new() -> Self {
        Self([1, 2].map(|seed| foldhash::quality::FixedState::with_seed(seed).build_hasher()))
    }

    pub fn add(&mut self, part: impl Hash) -> &mut Self {
        part.hash(self);
        self
    }

    /// Unlike `Value`'s own hash, it tells every two values apart.
    fn value(&mut self, value: Option<&Value>) -> &mut Self {
        self.add(value.map(std::mem::discriminant));
        match value {
            Some(Value::List(items)) => {
                items.iter().fold(self.add(items.len()), |hasher, item| hasher.value(Some(item)))
            }
            Some(Value::Map(map)) => {
                map.iter().fold(self.add(map.len()), |hasher, (key, part)| hasher.add(key).value(Some(part)))
            }
            scalar => self.add(scalar),
        }
    }

    /// The part at `keys`. Where they lead into a list or a text, all of that, unless only its length counts.
    fn part(&mut self, value: Option<&Value>, keys: &[Str]) -> &mut Self {
        let is_length = matches!(keys, [key] if &**key == LENGTH);
        match (value, keys) {
            (Some(Value::Map(map)), [key, rest @ ..]) => {
                self.add(is_length.then_some(map.len())).part(map.get(key), rest)
            }
            (Some(Value::List(items)), _) if is_length => self.add((true, items.len())),
            (Some(Value::Text(text)), _) if is_length => self.add((false, text.chars().count())),
            _ => self.value(value),
        }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::from(self.0[0].finish()) << 64 | Fingerprint::from(self.0[1].finish())
    }
}

pub fn fingerprint<W: Watch>(world: &World<W>, influence: &Influence) -> Fingerprint {
    let mut hasher = Fingerprinter::new();
    for (name, &count) in &world.facts.done {
        hasher.add((name, influence.exact_count(name, count)));
    }
    hasher.add(WorldHasher { world, influence }.run(world.root())).fingerprint()
}

struct WorldHasher<'a, W> {
    world: &'a World<W>,
    influence: &'a Influence,
}

impl<W: Watch> WorldHasher<'_, W> {
    fn run(&self, run: &Run) -> Fingerprint {
        let (snapshot, agent) = (&run.snapshot, &run.definition.agent.name);
        let mut hasher = Fingerprinter::new();
        hasher.add((&snapshot.state, &snapshot.history));
        if run.built_in.is_none() {
            for (slot, value) in [(Slot::Context, &snapshot.context), (Slot::Input, &snapshot.origin.input)] {
                for keys in self.influence.of(agent, &slot).into_iter().flat_map(|parts| parts.keys()) {
                    let is_past = slot == Slot::Context && self.influence.is_past_ceiling(agent, value, keys);
                    hasher.add(is_past).part(Some(value).filter(|_| !is_past), keys);
                }
            }
        }
        self.undos(&mut hasher, run);
        match run.outcome() {
            Some(Outcome::Failed(failure)) => return hasher.add((failure.code(), failure.message())).fingerprint(),
            Some(outcome) => return hasher.add(std::mem::discriminant(outcome)).fingerprint(),
            None => {}
        }
        snapshot.deferred.iter().fold(&mut hasher, |hasher, event| hasher.value(Some(event)));
        for (node, result) in snapshot.results.iter() {
            self.result(hasher.add(node), agent, result);
        }
        for ((due, _), timer) in &snapshot.timers {
            match timer {
                Timer::After(state, position, _) => hasher.add((due - self.world.now, state, position)),
                Timer::Send { to, event, id, .. } => hasher.add((due - self.world.now, to, id)).value(Some(event)),
                Timer::Job(_) => continue,
            };
        }
        let results_matter = self.influence.influences(agent, &Slot::Result(None));
        // Sums, so that the order in which things were started does not count.
        let invocations = snapshot.invocations.iter().map(|(&id, each)| {
            let mut hasher = Fingerprinter::new();
            hasher.add((each.started, each.list.as_list().map(<[_]>::len))).value(Some(&each.event));
            hasher.value(Some(&each.list).filter(|_| self.influence.influences(agent, &Slot::Item)));
            owner(&mut hasher, snapshot, &each.owner);
            for ((_, index), output) in snapshot.items.range((id, 0)..(id + 1, 0)).filter(|_| results_matter) {
                hasher.add(index).value(Some(output));
            }
            hasher.fingerprint()
        });
        let jobs = snapshot.jobs.iter().map(|(&id, job)| self.job(run, id, job));
        hasher.add(invocations.chain(jobs).fold(0, Fingerprint::wrapping_add)).fingerprint()
    }

    fn undos(&self, hasher: &mut Fingerprinter, run: &Run) {
        let snapshot = &run.snapshot;
        // A root that has ended will undo nothing more.
        if run.path.is_root() && snapshot.end.is_some() {
            return;
        }
        let child = |path: &Path| self.world.runs.get(path).map(|child| self.run(child));
        for undo in snapshot.undos.values() {
            hasher.add((&undo.name, &undo.src, undo.failure.is_some()));
            hasher.add(undo.child.map(|(_, ordinal)| child(&run.path.child(ordinal))));
            let parts = self.influence.of(&run.definition.agent.name, &Slot::Arguments(undo.src.clone()));
            for keys in parts.into_iter().flat_map(|parts| parts.keys()) {
                hasher.part(Some(&undo.input), keys);
            }
        }
        for (path, work) in &snapshot.stopping {
            hasher.add((&work.name, child(path)));
        }
        match snapshot.unwinding.as_ref().map(|unwinding| (&unwinding.outcome, unwinding.reached)) {
            Some((Outcome::Failed(failure), reached)) => hasher.add((failure.code(), failure.message(), reached)),
            other => hasher.add(other.is_some()),
        };
    }

    fn result(&self, hasher: &mut Fingerprinter, agent: &str, result: &NodeResult) {
        let parts = self.influence.of(agent, &Slot::Context);
        hasher.add((&result.signal, result.deadline, &result.unset, result.error.as_ref().map(|error| error.code())));
        for (field, value) in result.assign.iter().chain(&result.patch) {
            for keys in parts
                .into_iter()
                .flat_map(|parts| parts.keys())
                .filter(|keys| keys.first().is_none_or(|first| first == field))
            {
                hasher.add(field).part(Some(value), keys.get(1..).unwrap_or_default());
            }
        }
    }

    fn job(&self, run: &Run, id: Id, job: &Job) -> Fingerprint {
        let mut hasher = Fingerprinter::new();
        let progress = &job.progress;
        hasher.add((
            &job.src,
            std::mem::discriminant(&progress.phase),
            progress.failures,
            progress.conversation.fallbacks,
        ));
        hasher.add(progress.chat_control());
        hasher.add(progress.timer.map(|(due, _)| due - self.world.now));
        owner(&mut hasher, &run.snapshot, &job.owner);
        // A tool loop numbers its calls, and would never come back to a state.
        if run.built_in.is_none() {
            hasher.add(&job.name);
        }
        if &*job.src == ECHO || progress.phase != Phase::Call || self.influence.watches_calls {
            let parts = self.influence.of(&run.definition.agent.name, &Slot::Arguments(job.src.clone()));
            parts
                .into_iter()
                .flat_map(|parts| parts.keys())
                .fold(&mut hasher, |hasher, keys| hasher.part(Some(&job.input), keys));
        }
        hasher.add(self.world.child_doing(run, id).map(|child| self.run(child))).fingerprint()
    }
}

fn owner(hasher: &mut Fingerprinter, run: &Snapshot, of: &Owner) {
    hasher.add(std::mem::discriminant(of));
    match of {
        Owner::State(path, position) => (path, position).hash(hasher),
        Owner::Spawn(number) | Owner::BuiltIn(number) => number.hash(hasher),
        Owner::Undo(_) => {}
        Owner::Item(id, index) => {
            if let Some(each) = run.invocations.get(id) {
                owner(hasher.add(index), run, &each.owner);
            }
        }
    }
}
