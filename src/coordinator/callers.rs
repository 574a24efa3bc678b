//! Sending commands on someone's behalf, and the audit log that records them.

use std::time::Duration;

use futures::future::BoxFuture;

use super::Coordinator;
use crate::error::Error;
use crate::journal::audit::{self, AuditRecord, clip};
use crate::machine::data::caller::Caller;
use crate::machine::data::duration::Millis;
use crate::query::audit::{AuditFilter, read};
use crate::runtime::command::Sender;
use crate::view::audit::AuditPage;

impl Coordinator {
    /// Gives a handle whose commands are sent on behalf of `caller`, as are those of every run that it gives.
    ///
    /// Expressions see the caller as `caller`, each step that a command causes records the name as `by`, and the
    /// [audit log](Self::audit) lists the command. The handle checks no permissions.
    #[must_use]
    pub fn as_caller(&self, caller: Caller) -> Self {
        Self(self.0.clone(), Some(caller.to_json().into()))
    }

    /// Lists a page of the audit log, newest first. Commands that were sent with no caller are not in it.
    pub async fn audit(&self, filter: AuditFilter) -> Result<AuditPage, Error> {
        read(&self.engine().journal, filter).await
    }

    /// Deletes the entries of the audit log that are at least this old, and counts them.
    pub async fn prune_audit(&self, older_than: Duration) -> Result<u64, Error> {
        let age = older_than.as_millis().try_into().unwrap_or(Millis::MAX);
        audit::delete_until(&self.engine().journal, self.engine().now().saturating_sub(age)).await
    }

    /// Adds to the audit log that this handle's caller was refused, for a program that checks permissions itself.
    ///
    /// Without a caller it does nothing. If the store fails, that is logged, since the request is refused either way.
    pub async fn record_refusal(&self, action: &str, run_id: Option<&str>, code: &str) {
        self.record_refused_event(action, run_id, None, code).await;
    }

    /// As [`record_refusal`](Self::record_refusal), with the type of the event if one was to be sent.
    pub(crate) async fn record_refused_event(
        &self,
        action: &str,
        run_id: Option<&str>,
        event: Option<&str>,
        code: &str,
    ) {
        if let Some(draft) = self.draft(action, run_id) {
            self.append_refusal(AuditRecord { event: event.map(clip), ..draft }, code).await;
        }
    }

    /// Says who sends a command to the run with this id, if anyone is named.
    pub(super) fn sender(&self, run_id: &str) -> Option<Sender> {
        Some(Sender { caller: self.1.clone()?, run_id: clip(run_id) })
    }

    /// Begins the entry for a command of this handle's caller, if it has one.
    pub(super) fn draft(&self, action: &str, run_id: Option<&str>) -> Option<AuditRecord> {
        let draft = self.sender("")?.draft(action, self.engine().now());
        Some(AuditRecord { run: run_id.map(clip), ..draft })
    }

    /// Waits for a command, and adds `draft` to the audit log if it is refused. One that is taken logs itself.
    pub(super) async fn audit_refusal<T>(
        &self,
        draft: Option<AuditRecord>,
        command: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let result = command.await;
        match (draft, &result) {
            // The first may have been taken after all, and writing down the second would add to the load.
            (_, Err(Error::Unavailable(_) | Error::Busy(_))) => {}
            (Some(draft), Err(error)) => self.append_refusal(draft, error.code()).await,
            _ => {}
        }
        result
    }

    fn append_refusal<'a>(&'a self, draft: AuditRecord, code: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let record = AuditRecord { result: clip(code), ..draft };
            if let Err(error) = audit::append(&self.engine().journal, &record).await {
                tracing::error!(%error, by = %record.by, action = %record.action, code, "a refusal is not in the audit log");
            }
        })
    }
}
