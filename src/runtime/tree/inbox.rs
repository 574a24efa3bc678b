//! The input that waits for one run. It is kept here and not in the actor's mailbox, so that a panic loses none.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use crate::error::Error;
use crate::machine::data::caller;
use crate::machine::data::duration::Millis;
use crate::machine::data::usage::Usage;
use crate::machine::data::value::Value;
use crate::machine::state::protocol::{Message, Reply};
use crate::machine::state::queue::Queued;
use crate::machine::state::snapshot::Id;
use crate::runtime::command::{Answer, Command, Sender};

pub type ReplyTo = oneshot::Sender<Result<Answer, Error>>;

#[derive(Clone)]
pub enum Payload {
    /// A message that is also in the run's stored inbox, under this number.
    Message(u64, Message),
    CallResult(Box<Reply>, Usage),
    /// A call has not started, and is to wait in a queue.
    NoRoom {
        job: Id,
        turn: u32,
        queued: Box<Queued>,
    },
    Command(Command),
}

impl Payload {
    pub fn is_cancel_message(&self) -> bool {
        matches!(self, Self::Message(_, message) if message.is_cancel())
    }

    /// Says whether this pauses or cancels its run.
    pub fn is_stop(&self) -> bool {
        self.is_cancel_message() || matches!(self, Self::Command(command) if command.is_stop())
    }

    fn is_finished_work(&self) -> bool {
        matches!(self, Self::CallResult(..) | Self::Message(_, Message::Reply(_) | Message::Ended(..)))
    }

    /// Says whether this begins or revives its run. A stop that overtook it would be lost.
    fn is_beginning(&self) -> bool {
        matches!(
            self,
            Self::Message(_, Message::Start(_) | Message::Retry | Message::RetryWith(_))
                | Self::Command(Command::Create(_) | Command::Retry | Command::RetryWith(_))
        )
    }
}

pub struct Envelope {
    pub payload: Payload,
    /// When it arrived, or 0 if it was stored or held: it then comes before any timer.
    pub arrived: Millis,
    pub reply_to: Option<ReplyTo>,
    pub sender: Option<Box<Sender>>,
}

impl From<Payload> for Envelope {
    fn from(payload: Payload) -> Self {
        Self { payload, arrived: 0, reply_to: None, sender: None }
    }
}

#[derive(Default)]
pub struct RunInbox {
    queue: VecDeque<Envelope>,
    /// Messages that were set aside. They are older than all in the queue.
    held: VecDeque<Envelope>,
    /// What the actor is taking now.
    current: Option<Envelope>,
    /// How many in the queue are a pause or a cancel.
    stops: usize,
}

impl RunInbox {
    pub fn len(&self) -> usize {
        self.queue.len() + self.held.len()
    }

    pub fn push(&mut self, envelope: Envelope) {
        self.stops += usize::from(envelope.payload.is_stop());
        self.queue.push_back(envelope);
    }

    pub fn first(&self) -> Option<&Envelope> {
        self.queue.front()
    }

    /// Makes the first envelope the current one, and gives a copy of what it holds.
    pub fn begin(&mut self) -> Option<Payload> {
        self.current = self.queue.pop_front();
        let payload = self.current.as_ref()?.payload.clone();
        self.stops -= usize::from(payload.is_stop());
        Some(payload)
    }

    /// Removes the current envelope.
    pub fn finish(&mut self) -> Option<Envelope> {
        self.current.take()
    }

    /// Puts the current envelope back, for the next actor to take.
    pub fn rewind(&mut self) {
        if let Some(current) = self.current.take() {
            self.stops += usize::from(current.payload.is_stop());
            self.queue.push_front(current);
        }
    }

    /// Puts the current envelope behind all the others.
    pub fn postpone(&mut self) {
        if let Some(current) = self.current.take() {
            self.push(current);
        }
    }

    pub fn has_message(&self) -> bool {
        self.queue.iter().any(|envelope| matches!(envelope.payload, Payload::Message(..)))
    }

    /// Sets aside the messages at the front other than a cancel, so that what is behind them gets through.
    pub fn set_aside(&mut self) {
        let is_held = |envelope: &mut Envelope| {
            matches!(envelope.payload, Payload::Message(..)) && !envelope.payload.is_cancel_message()
        };
        while let Some(envelope) = self.queue.pop_front_if(is_held) {
            self.held.push_back(Envelope { arrived: 0, ..envelope });
        }
    }

    /// Gives who sent the current envelope: a command, or an event that was held.
    pub fn current_caller(&self) -> Option<Value> {
        let current = self.current.as_ref()?;
        match &current.payload {
            Payload::Message(_, Message::Event(kept)) => caller::unsign(kept).1,
            _ => Some(current.sender.as_ref()?.caller.clone()),
        }
    }

    /// Says whether the current envelope is the start of a child.
    pub fn is_starting(&self) -> bool {
        matches!(&self.current, Some(Envelope { payload: Payload::Message(_, Message::Start(_)), .. }))
    }

    pub fn has_stop(&self) -> bool {
        self.stops > 0
    }

    pub fn has_stop_command(&self) -> bool {
        let is_stop = |envelope: &Envelope| matches!(&envelope.payload, Payload::Command(command) if command.is_stop());
        self.has_stop() && self.queue.iter().any(is_stop)
    }

    pub fn has_cancel_message(&self) -> bool {
        self.has_stop() && self.queue.iter().any(|envelope| envelope.payload.is_cancel_message())
    }

    /// Moves the first pause or cancel forward. It stays behind finished work, which may have to be undone, unless
    /// the run `is_looping` and so would never take that.
    pub fn promote_stop(&mut self, is_looping: bool) {
        let matters = |envelope: &Envelope| envelope.payload.is_stop() || envelope.payload.is_beginning();
        let Some(from) = self.queue.iter().position(matters) else { return };
        let last_result = self.queue.range(..from).rposition(|envelope| envelope.payload.is_finished_work());
        let to = match last_result {
            Some(last) if !is_looping => last + 1,
            _ => 0,
        };
        if self.queue[from].payload.is_stop()
            && let Some(stop) = self.queue.remove(from)
        {
            self.queue.insert(to, stop);
        }
    }

    pub fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// Puts the messages that were set aside back at the front.
    pub fn release_held(&mut self) {
        while let Some(envelope) = self.held.pop_back() {
            self.queue.push_front(envelope);
        }
    }

    /// Puts the messages that were read from the store at the front. They are older than any that are only in memory.
    pub fn add_stored(&mut self, stored: Vec<(u64, Message)>) {
        self.release_held();
        let last = stored.last().map(|(number, _)| *number);
        self.queue.retain(|envelope| !matches!(envelope.payload, Payload::Message(number, _) if Some(number) <= last));
        for (number, message) in stored.into_iter().rev() {
            self.queue.push_front(Payload::Message(number, message).into());
        }
        self.stops = self.queue.iter().filter(|envelope| envelope.payload.is_stop()).count();
    }

    /// Says whether the actor has taken all that it may take.
    #[cfg(test)]
    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.current.is_none()
    }

    /// Lists the numbers of the messages other than cancels, in the order in which they would be taken.
    #[cfg(test)]
    pub fn message_numbers(&self) -> impl Iterator<Item = u64> {
        self.held.iter().chain(&self.queue).filter_map(|envelope| match envelope.payload {
            Payload::Message(number, _) if !envelope.payload.is_cancel_message() => Some(number),
            _ => None,
        })
    }
}
