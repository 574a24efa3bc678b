//! Wakes those who follow a tree. They read what happened from the store, so a slow one loses nothing that is stored.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::backlog::Backlog;
use crate::machine::data::duration::Millis;
use crate::machine::data::value::Str;
use crate::machine::state::path::Path;
use crate::machine::state::snapshot::Id;

/// One writing of a reply. If its call is made again, that is another draft.
#[derive(Serialize, Deserialize)]
pub struct Draft {
    pub id: u64,
    pub run: Path,
    pub job: Id,
    pub call_id: Str,
    pub name: Str,
    /// The run's latest step when the call was dispatched.
    pub step: u64,
    /// When the job began.
    pub since: Millis,
    /// Whether the run is a tool loop, which writes for its parent.
    pub is_in_loop: bool,
}

/// A stretch of a draft's text.
#[derive(Clone, Serialize, Deserialize)]
pub struct Delta {
    pub draft: Arc<Draft>,
    /// How many bytes come before it.
    pub offset: usize,
    pub text: String,
    pub at: Millis,
}

/// A run, and the id of one of its calls.
type CallKey = (Path, Str);
/// The calls of a tree that stream, each with its text so far.
type Drafts = HashMap<CallKey, Option<Delta>>;

#[derive(Clone, Default)]
pub struct Signals {
    followed: Arc<Mutex<HashMap<Str, Weak<Signal>>>>,
    drafts: Arc<Mutex<HashMap<Str, Drafts>>>,
}

pub struct Signal {
    /// After any commit.
    pub commits: watch::Sender<()>,
    /// After a commit that ended a run, and when the tree fails.
    pub ends: watch::Sender<()>,
    listeners: Mutex<Vec<Weak<Backlog<Delta>>>>,
    uid: Str,
    all: Signals,
}

/// While this lives, a call's deltas are published, and its text so far is kept.
pub struct Streaming<'a> {
    signals: &'a Signals,
    call: CallKey,
}

impl Signals {
    pub fn follow(&self, uid: &str) -> Arc<Signal> {
        let mut all = self.followed.lock();
        all.get(uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (commits, ends) = (watch::Sender::new(()), watch::Sender::new(()));
            let signal =
                Arc::new(Signal { commits, ends, listeners: Mutex::default(), uid: uid.into(), all: self.clone() });
            all.insert(signal.uid.clone(), Arc::downgrade(&signal));
            signal
        })
    }

    fn followed(&self, uid: &str) -> Option<Arc<Signal>> {
        self.followed.lock().get(uid).and_then(Weak::upgrade)
    }

    pub fn committed(&self, uid: &str, ended: bool) {
        let Some(signal) = self.followed(uid) else { return };
        signal.commits.send_replace(());
        if ended {
            signal.ends.send_replace(());
        }
    }

    pub fn begin_streaming(&self, run: &Path, call_id: Str) -> Streaming<'_> {
        let call = (run.clone(), call_id);
        self.drafts.lock().entry(run.uid().into()).or_default().insert(call.clone(), None);
        Streaming { signals: self, call }
    }

    /// Adds to the text so far of a call that streams, and tells its tree's followers.
    pub fn publish(&self, delta: Delta) {
        let run = &delta.draft.run;
        {
            let (mut drafts, call) = (self.drafts.lock(), (run.clone(), delta.draft.call_id.clone()));
            let Some(so_far) = drafts.get_mut(run.uid()).and_then(|calls| calls.get_mut(&call)) else { return };
            match so_far {
                _ if delta.offset == 0 => *so_far = Some(delta.clone()),
                Some(whole) if whole.draft.id == delta.draft.id && whole.text.len() == delta.offset => {
                    whole.text.push_str(&delta.text);
                    whole.at = delta.at;
                }
                _ => return,
            }
        }
        let Some(signal) = self.followed(run.uid()) else { return };
        for listener in signal.listeners.lock().iter().filter_map(Weak::upgrade) {
            listener.add(delta.clone());
        }
    }

    /// Gives the text so far of each reply that is being written for a tree.
    pub fn drafts(&self, uid: &str) -> Vec<Delta> {
        self.drafts.lock().get(uid).into_iter().flat_map(HashMap::values).flatten().cloned().collect()
    }
}

impl Drop for Streaming<'_> {
    fn drop(&mut self) {
        let (mut drafts, uid) = (self.signals.drafts.lock(), self.call.0.uid());
        let Some(calls) = drafts.get_mut(uid) else { return };
        calls.remove(&self.call);
        if calls.is_empty() {
            drafts.remove(uid);
        }
    }
}

impl Signal {
    /// Gives the tree's deltas from now on. After a gap in them, the listener must fetch the text so far.
    pub fn deltas(&self) -> Arc<Backlog<Delta>> {
        let (mut listeners, backlog) = (self.listeners.lock(), Arc::default());
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&backlog));
        backlog
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let mut all = self.all.followed.lock();
        if all.get(&self.uid).is_some_and(|signal| signal.strong_count() == 0) {
            all.remove(&self.uid);
        }
    }
}
