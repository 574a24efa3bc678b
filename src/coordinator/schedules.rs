//! Registering schedules, looking at them, and steering them.

use super::scheduler::{describe, launch};
use super::{Builder, Coordinator, Launched};
use crate::dsl::schedule::Schedule;
use crate::error::Error;
use crate::journal::audit::{self, AuditRecord};
use crate::journal::schedules::{self, Firing, FiringResult, ScheduleState, StoredTiming};
use crate::machine::data::duration::{self, Millis};
use crate::machine::data::value::Str;
use crate::machine::definition::registry::Registry;
use crate::machine::definition::schedule::{Timing, Zone, check_name, run_id, spell};
use crate::machine::step::check_start;
use crate::manifest::Manifest;
use crate::view::schedule::{ScheduleView, ScheduledRun};

const NEXT_TIMES: usize = 5;

impl Builder {
    /// Starts the run `NAME@DUE` at each of a schedule's times: once, however many coordinators share the store.
    ///
    /// A coordinator that does not [recover](Self::recover) starts none.
    #[track_caller]
    pub fn schedule(mut self, name: &str, schedule: Schedule) -> Self {
        match check_name(name).and_then(|()| schedule.compile()) {
            Ok(schedule) => {
                if self.registry.schedules.insert(name.into(), schedule).is_some() {
                    self.rust.mistake(name, format_args!("the schedule `{name}` is registered twice"));
                }
            }
            Err(why) => self.rust.mistake(name, why),
        }
        self
    }
}

/// Adds the manifests' schedules to those from Rust, and gives each its agent. Lint has checked the manifests' own.
pub fn link(registry: &mut Registry, manifests: &[Manifest], entry: Option<&Str>, now: Millis) -> Result<(), Error> {
    for (name, schedule) in &mut registry.schedules {
        let wrong = |why: &dyn std::fmt::Display| Error::InvalidInput(format!("the schedule `{name}`: {why}"));
        let agent = schedule.agent.as_ref().or(entry).cloned().ok_or_else(|| wrong(&"name the agent to start"))?;
        let known = registry.agents.get(&agent).ok_or_else(|| wrong(&format_args!("no agent is called `{agent}`")))?;
        let input = schedule.input_for(schedule.timing.next_after(now).unwrap_or(now)).map_err(|why| wrong(&why))?;
        check_start(&known.agent, &input).map_err(|refusal| wrong(&Error::refused(refusal)))?;
        schedule.agent = Some(agent);
    }
    for Manifest { program } in manifests {
        for (name, schedule) in &program.schedules {
            let mut schedule = schedule.clone();
            schedule.agent = schedule.agent.or_else(|| program.entry.clone());
            if registry.schedules.insert(name.clone(), schedule).is_some() {
                return Err(Error::InvalidInput(format!("two schedules are called `{name}`")));
            }
        }
    }
    Ok(())
}

impl Coordinator {
    /// Lists this coordinator's schedules, and those that only the store knows, by name.
    pub async fn schedules(&self) -> Result<Vec<ScheduleView>, Error> {
        let mut names = schedules::names(&self.engine().journal).await?;
        names.extend(self.registry().schedules.keys().cloned());
        let mut views = Vec::new();
        for name in names {
            views.push(self.schedule(&name).await?);
        }
        Ok(views)
    }

    /// Shows one schedule.
    pub async fn schedule(&self, name: &str) -> Result<ScheduleView, Error> {
        let (_, state) = self.schedule_state(name).await?;
        let own = self.registry().schedules.get(name);
        let definition = own.map_or(state.definition, describe);
        let (cron, zone, every, timing) = match &definition.timing {
            StoredTiming::Cron(cron, zone) => {
                let timing = Zone::named(zone).and_then(|zone| Timing::cron(cron, zone));
                (Some(cron.to_string()), Some(zone.to_string()), None, timing)
            }
            StoredTiming::Every(interval) => (None, None, Some(duration::spell(*interval)), Timing::every(*interval)),
        };
        let from = state.cursor.max(Some(self.engine().now()));
        let times = std::iter::successors(from, |time| timing.as_ref().ok()?.next_after(*time));
        let next = times.skip(1).take(NEXT_TIMES).map(spell).collect();
        let mut last = Vec::new();
        for firing in state.history {
            last.push(self.scheduled_run(name, firing).await?);
        }
        Ok(ScheduleView {
            name: name.to_owned(),
            agent: definition.agent.into(),
            cron,
            zone,
            every,
            overlap: definition.overlap.into(),
            catch_up: definition.catch_up.into(),
            paused: state.paused,
            defined: own.is_some(),
            next,
            queued: state.starting.into_iter().chain(state.queue).map(spell).collect(),
            last,
        })
    }

    async fn scheduled_run(&self, name: &str, Firing { due, result }: Firing) -> Result<ScheduledRun, Error> {
        let (result, reason) = match result {
            FiringResult::Started => ("started", None),
            FiringResult::Triggered => ("triggered", None),
            FiringResult::Skipped(other) => ("skipped", Some(format!("`{}` had not ended", run_id(name, other)))),
            FiringResult::Missed(first) if first == due => ("missed", Some("it was not served in time".to_owned())),
            FiringResult::Missed(first) => ("missed", Some(format!("so were all its times since {}", spell(first)))),
            FiringResult::Refused(why) => ("refused", Some(why.into())),
        };
        let (run, mut status) = (reason.is_none().then(|| run_id(name, due)), None);
        if let Some(id) = &run {
            match async { self.run(id).await?.summary().await }.await {
                Ok(summary) => status = Some(summary.status),
                Err(Error::NotFound(_) | Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(ScheduledRun { due: spell(due), result: result.to_owned(), run, status, reason })
    }

    /// Keeps a schedule from starting runs, at every coordinator. Runs that it has started go on.
    pub async fn pause_schedule(&self, name: &str) -> Result<(), Error> {
        self.change_schedule(name, |state| state.paused = true).await?;
        self.audit_schedule("pause-schedule", name).await
    }

    /// Lets a paused schedule go on from now. The times that passed during the pause get no runs.
    pub async fn resume_schedule(&self, name: &str) -> Result<(), Error> {
        let resume = |state: &mut ScheduleState| {
            if std::mem::take(&mut state.paused) {
                state.cursor = state.cursor.map(|cursor| cursor.max(self.engine().now()));
            }
        };
        self.change_schedule(name, resume).await?;
        self.audit_schedule("resume-schedule", name).await
    }

    /// Starts a schedule's run at once, whatever its pause and its `overlap` say.
    ///
    /// `due` is the time that the run is for, in RFC 3339; by default now. A time that has a run already gives that run.
    pub async fn trigger_schedule(&self, name: &str, due: Option<&str>) -> Result<Launched, Error> {
        let schedule = self.registry().schedules.get(name).ok_or_else(|| no_schedule(name))?;
        let due = match due.map(|text| (text, text.parse::<jiff::Timestamp>())) {
            None => self.engine().now(),
            Some((_, Ok(time))) => time.as_millisecond(),
            Some((text, Err(_))) => {
                return Err(Error::InvalidInput(format!("`{text:.80}` is not a time such as 2026-03-01T01:00:00Z")));
            }
        };
        let start = launch(name, schedule, due)?;
        let launched = self.audit_refusal(self.draft("start", start.id.as_deref()), self.create(start)).await?;
        let note = |state: &mut ScheduleState| {
            let has_run = |firing: &Firing| matches!(firing.result, FiringResult::Started | FiringResult::Triggered);
            if !state.history.iter().any(|firing| firing.due == due && has_run(firing)) {
                state.note(due, FiringResult::Triggered);
            }
        };
        self.change_schedule(name, note).await?;
        Ok(launched)
    }

    /// Deletes what the store has of a schedule: its pause, its queue and its last times. Its runs stay.
    ///
    /// A coordinator that still has the schedule begins it afresh.
    pub async fn forget_schedule(&self, name: &str) -> Result<(), Error> {
        if check_name(name).is_err() || !schedules::delete(&self.engine().journal, name).await? {
            return Err(Error::NotFound(format!("the store has no schedule `{name:.100}`")));
        }
        self.audit_schedule("forget-schedule", name).await
    }

    /// Refuses to give a new run an id that is one of a schedule's to give. Whoever took one would displace its run.
    pub(super) async fn refuse_scheduled_id(&self, id: Option<&str>) -> Result<(), Error> {
        let Some((id, (name, due))) = id.and_then(|id| Some((id, id.split_once('@')?))) else { return Ok(()) };
        if self.registry().schedules.contains_key(name)
            && due.parse::<jiff::Timestamp>().is_ok()
            && self.engine().journal.find(id).await?.is_none()
        {
            return Err(Error::InvalidInput(format!(
                "only the schedule `{name}` can start a run with the id `{id:.200}`"
            )));
        }
        Ok(())
    }

    /// Applies a change until a reading shows that it has been made. So a second time it must change nothing.
    async fn change_schedule(&self, name: &str, change: impl Fn(&mut ScheduleState)) -> Result<(), Error> {
        loop {
            let (stored, before) = self.schedule_state(name).await?;
            let mut state = before.clone();
            change(&mut state);
            if state == before {
                return Ok(());
            }
            schedules::propose(&self.engine().journal, name, stored, &state).await?;
        }
    }

    /// Reads a schedule's state. One of this coordinator's that has none yet gets its first.
    async fn schedule_state(&self, name: &str) -> Result<(schedules::Stored, ScheduleState), Error> {
        check_name(name).map_err(|_| no_schedule(name))?;
        let stored = schedules::read(&self.engine().journal, name).await?;
        let own = self.registry().schedules.get(name);
        let first = || own.map(|schedule| ScheduleState { definition: describe(schedule), ..ScheduleState::default() });
        let state = stored.state.clone().or_else(first).ok_or_else(|| no_schedule(name))?;
        Ok((stored, state))
    }

    async fn audit_schedule(&self, action: &str, name: &str) -> Result<(), Error> {
        let Some(draft) = self.draft(action, None) else { return Ok(()) };
        audit::append(&self.engine().journal, &AuditRecord { event: Some(name.into()), result: "done".into(), ..draft })
            .await
    }
}

fn no_schedule(name: &str) -> Error {
    Error::NotFound(format!("no schedule is called `{name:.100}`"))
}
