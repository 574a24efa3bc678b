//! Moving runs to a new version of their agent, and asking beforehand whether they fit.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Coordinator, Filter, Run, Status};
use crate::error::Error;
use crate::machine::definition::migration::Renames;
use crate::machine::definition::registry::Definition;
use crate::machine::state::protocol::AgentRef;
use crate::machine::state::snapshot::Snapshot;
use crate::manifest::Manifest;
use crate::runtime::command::Command;
use crate::runtime::upgrade::{Candidate, Plan};

/// The version that runs are to move to.
#[derive(Clone)]
#[must_use]
pub struct Upgrade {
    manifest: Option<Manifest>,
    renames: Renames,
}

impl Upgrade {
    /// Moves each run to the agent of the same name in `manifest`.
    pub fn to(manifest: &Manifest) -> Self {
        Self { manifest: Some(manifest.clone()), renames: Renames::new() }
    }

    /// Moves the runs of Rust agents to the code and the migrations that this coordinator has. Each run also does that
    /// by itself when it is next needed.
    pub fn to_code() -> Self {
        Self { manifest: None, renames: Renames::new() }
    }

    /// Says that the manifest calls the state or node `old` by the name `new`. States are given by their whole dotted
    /// paths, and take their descendants along.
    pub fn rename(mut self, old: &str, new: &str) -> Self {
        self.renames.push((old.into(), new.into()));
        self
    }

    fn target(&self, agent: &str) -> Result<Option<Definition>, Error> {
        let Some(manifest) = &self.manifest else {
            let why = "the states of a Rust agent are renamed by its migration, with `Migration::rename`";
            return if self.renames.is_empty() { Ok(None) } else { Err(Error::InvalidInput(why.to_owned())) };
        };
        definition_in(manifest, agent).map(Some)
    }
}

/// Finds the agent of a manifest that the runs of the agent `name` would move to.
pub(super) fn definition_in(Manifest { program }: &Manifest, name: &str) -> Result<Definition, Error> {
    let agent =
        program.agents.get(name).ok_or_else(|| Error::Conflict(format!("the manifest has no agent `{name}`")))?;
    Ok(Definition { program: program.clone(), agent: agent.clone() })
}

/// What an [`Upgrade`] would do to one run.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct UpgradeCheck {
    /// The run's id.
    pub id: String,
    /// Its agent's name.
    pub agent: String,
    /// Whether it would move, or is there already.
    pub fits: bool,
    /// Why it would not.
    pub reason: Option<String>,
    /// What the move would set off, such as a new timer that is already overdue.
    pub notes: Vec<String>,
}

impl Run {
    /// Moves the run to a new version of its agent, as one step. A manifest's run must be waiting or paused.
    ///
    /// # Errors
    /// [`Error::Conflict`] names what does not fit, and nothing has changed.
    pub async fn upgrade_with(&self, upgrade: &Upgrade) -> Result<(), Error> {
        let shared = self.coordinator.engine();
        let head = shared.journal.head_again(&self.path).await?;
        let command = match upgrade.target(&head.agent.name)? {
            Some(new) => {
                shared.catalog.keep(&new.program.hash, &new.program.source).await?;
                match upgrade.renames.is_empty() {
                    true => Command::Upgrade(new.reference()),
                    false => Command::UpgradeRenaming(new.reference(), upgrade.renames.clone()),
                }
            }
            None if head.agent.program.is_empty() => Command::Migrate,
            None => return Err(not_rust(self.id())),
        };
        self.submit(command).await?;
        Ok(())
    }

    /// Says what [`upgrade_with`](Self::upgrade_with) would do, and changes nothing.
    pub async fn check_upgrade(&self, upgrade: &Upgrade) -> Result<UpgradeCheck, Error> {
        Ok(self.dry_run(upgrade).await?.0)
    }

    /// Gives the agent and the snapshot of a fork at `step`. The run may have changed its version since.
    pub(super) async fn fit_for_fork(&self, step: u64, snapshot: Snapshot) -> Result<(AgentRef, Snapshot), Error> {
        let (shared, path) = (self.coordinator.engine(), &self.path);
        let (head, root) = (shared.journal.head_again(path).await?, shared.journal.head_again(&path.root()).await?);
        let limits = &root.terms.limits;
        let tree = &root.tree_value();
        let run =
            Candidate { shared, tree, path, head: &head, snapshot: &snapshot, steps: step + 1, limits, script: None };
        let is_stale = !head.agent.program.is_empty() && run.was_upgraded_later().await?;
        let new = if is_stale { Some(self.definition().await?) } else { None };
        match run.resume(None, new.as_ref()).await {
            Ok(Some(plan)) => Ok((plan.agent, plan.fitted.snapshot)),
            Ok(None) => Ok((head.agent, snapshot)),
            Err(Error::Conflict(why)) => {
                Err(Error::Conflict(format!("step {step} was taken under an earlier version, and {why}")))
            }
            Err(error) => Err(error),
        }
    }

    /// Also says whether the upgrade is meant for such a run at all.
    fn dry_run<'a>(&'a self, upgrade: &'a Upgrade) -> BoxFuture<'a, Result<(UpgradeCheck, bool), Error>> {
        Box::pin(async move {
            let shared = self.coordinator.engine();
            let (journal, path) = (&shared.journal, &self.path);
            let (head, root) = (journal.head_again(path).await?, journal.head_again(&path.root()).await?);
            let (stored, is_paused) =
                (journal.replay(path, u64::MAX).await?.at, journal.pauses(path).await?.hold(path));
            let script = shared.catalog.script(root.terms.script.as_ref()).await?;
            let (snapshot, limits, script) = (&stored.snapshot, &root.terms.limits, script.as_deref());
            let tree = &root.tree_value();
            let run = Candidate { shared, tree, path, head: &head, snapshot, steps: stored.steps, limits, script };

            let is_meant = match upgrade.manifest {
                _ if snapshot.end.is_some() || head.agent.built_in.is_some() => false,
                Some(_) => is_paused || !run.is_at_work().await?,
                None => head.agent.program.is_empty(),
            };
            let (reason, notes) = match plan(run, upgrade, is_paused).await {
                Ok(plan) => (None, plan.map(|plan| plan.fitted.notes).unwrap_or_default()),
                Err(Error::Conflict(why)) => (Some(why), Vec::new()),
                Err(error) => return Err(error),
            };
            let (id, agent) = (self.id().to_owned(), head.agent.label().to_owned());
            Ok((UpgradeCheck { id, agent, fits: reason.is_none(), reason, notes }, is_meant))
        })
    }
}

async fn plan(run: Candidate<'_>, upgrade: &Upgrade, is_paused: bool) -> Result<Option<Plan>, Error> {
    match upgrade.target(&run.head.agent.name)? {
        Some(new) => {
            run.shared.catalog.check_runnable(&new, run.script)?;
            run.move_to(new, &upgrade.renames, is_paused).await
        }
        None if !run.head.agent.program.is_empty() => Err(not_rust(&run.head.id)),
        None if run.snapshot.end.is_some() => Ok(None),
        None => run.follow_code().await,
    }
}

fn not_rust(id: &str) -> Error {
    Error::Conflict(format!("`{id}` is the run of a manifest, so only a manifest can upgrade it"))
}

impl Coordinator {
    /// Says what an upgrade would do to each run that it is meant for, children included, and changes nothing.
    ///
    /// For a manifest, those are the waiting and paused runs of its agents. For [`Upgrade::to_code`], they are all the
    /// unfinished runs of Rust agents; build the coordinator with [`recover(false)`](crate::Builder::recover), so that
    /// it moves none of them meanwhile.
    pub async fn check_upgrade(&self, upgrade: &Upgrade) -> Result<Vec<UpgradeCheck>, Error> {
        let (mut checks, mut seen) = (Vec::new(), BTreeSet::new());
        for status in [Status::Running, Status::Paused, Status::Waiting] {
            let mut filter = Some(Filter::default().all().status(status));
            while let Some(current) = filter.take() {
                let page = self.summaries(current.clone()).await?;
                for view in page.items {
                    let has_agent =
                        upgrade.manifest.as_ref().is_none_or(|new| new.program.agents.contains_key(&*view.agent));
                    if has_agent && seen.insert(view.id.clone()) {
                        checks.extend(self.check_one(view.id, view.agent, upgrade).await?);
                    }
                }
                filter = page.next.map(|cursor| current.after(cursor));
            }
        }
        Ok(checks)
    }

    async fn check_one(&self, id: String, agent: String, upgrade: &Upgrade) -> Result<Option<UpgradeCheck>, Error> {
        match async { self.run(&id).await?.dry_run(upgrade).await }.await {
            Ok((check, is_meant)) => Ok(is_meant.then_some(check)),
            Err(Error::NotFound(_)) => Ok(None),
            // One run's trouble, such as a rename that its version has no state for, must not hide the others' answers.
            Err(Error::Damaged(why) | Error::InvalidInput(why)) => {
                Ok(Some(UpgradeCheck { id, agent, fits: false, reason: Some(why), notes: Vec::new() }))
            }
            Err(error) => Err(error),
        }
    }
}
