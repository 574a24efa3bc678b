//! Publishing the text of a model's reply while it is being written.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::machine::state::path::Path;
use crate::machine::state::protocol::BuiltIn;
use crate::machine::step::jobs::call::Target;
use crate::runtime::host::CallRequest;
use crate::runtime::owner::{self, Topic};
use crate::runtime::shared::Shared;
use crate::runtime::signals::{Delta, Draft, Streaming};

/// Publishes the text of one call while it lives.
pub struct Writing<'a> {
    shared: &'a Shared,
    draft: Arc<Draft>,
    length: AtomicUsize,
    _streaming: Streaming<'a>,
}

impl<'a> Writing<'a> {
    /// `None` for a call that is not a model's.
    pub fn begin(shared: &'a Shared, run: &Path, request: &CallRequest) -> Option<Self> {
        let CallRequest { call, agent, step, .. } = request;
        let Target::Model(_) = call.target else { return None };
        let draft = Arc::new(Draft {
            id: uuid::Uuid::now_v7().as_u64_pair().1,
            run: run.clone(),
            job: call.job,
            call_id: call.id().into(),
            name: call.name.clone(),
            step: *step,
            since: call.at,
            is_in_loop: agent.built_in == Some(BuiltIn::ToolLoop),
        });
        let _streaming = shared.signals.begin_streaming(run, draft.call_id.clone());
        Some(Self { shared, draft, length: AtomicUsize::new(0), _streaming })
    }

    pub fn add(&self, text: &str) {
        if !text.is_empty() {
            let offset = self.length.fetch_add(text.len(), Ordering::Relaxed);
            self.shared.signals.publish(Delta {
                draft: self.draft.clone(),
                offset,
                text: text.to_owned(),
                at: self.shared.now(),
            });
        }
    }
}

/// Makes a call for another coordinator's tree, and passes its deltas on to that coordinator meanwhile.
pub async fn while_passing_on<T>(
    shared: &Shared,
    run: &Path,
    request: &CallRequest,
    call: impl Future<Output = T>,
) -> T {
    if !matches!(&request.call.target, Target::Model(prompt) if prompt.stream) {
        return call.await;
    }
    let (signal, call_id) = (shared.signals.follow(run.uid()), request.call.id());
    let live = signal.deltas();
    let pass_on = async {
        loop {
            let taken = live.next().await;
            let deltas = if taken.has_gap { shared.signals.drafts(run.uid()) } else { taken.items.into() };
            let is_own = |delta: &Delta| delta.draft.run == *run && delta.draft.call_id == call_id;
            let own: Vec<_> = deltas.into_iter().filter(is_own).collect();
            if !own.is_empty() {
                drop(owner::ask::<()>(shared, run, Topic::Deltas, &own).await);
            }
        }
    };
    tokio::select! {
        made = call => made,
        never = pass_on => never,
    }
}
