//! Raw events, which each of their handlers hears once, in order.

use std::sync::Arc;

use hearken_registry::{Call, Cause, Outcome, Verdict};
use hearken_watch::RawObject;

use super::{MOST_EVENTS, Machine, Purpose, Report, Step, lifecycle::QueuedEvent};
use crate::model::{Code, Error, EventType, Version, guard, redact};

impl<A: Code> Machine<'_, A> {
    pub(super) fn queue_event(&mut self, event: EventType, object: Option<RawObject>) {
        let object = object.unwrap_or_else(|| self.life.object.clone());
        let events = &mut self.life.memory.pending().events;
        events.truncate(MOST_EVENTS - 1);
        events.push_back(QueuedEvent { event, object, next_handler: 0 });
    }

    /// The next call for the events that were waiting as the turn began. Those that come later
    /// wait for the next turn, so that an endless stream of them starves no other handler.
    pub(super) fn next_event(&mut self) -> Option<Step> {
        let waiting = self.life.memory.pending.as_ref().map_or(0, |pending| pending.events.len());
        self.tally.events.get_or_insert(waiting);
        while self.tally.events > Some(0) && !self.conditions.held && self.slowed_until().is_none()
        {
            let queued = self.life.memory.pending().events.pop_front()?;
            let Some(call) = self.next_listener(&queued) else {
                self.tally.events = self.tally.events.map(|left| left - 1);
                continue;
            };
            let exists =
                queued.object.uid() == self.life.object.uid() && !self.life.memory.is_gone();
            let event = match queued.event {
                EventType::Deleted if exists => EventType::Left,
                event => event,
            };
            let rest = QueuedEvent { next_handler: call.handler + 1, ..queued };
            self.life.memory.pending().events.push_front(rest);
            return Some(self.start_call(call, Purpose::Event(event)));
        }
        None
    }

    fn next_listener(&mut self, queued: &QueuedEvent) -> Option<Call> {
        let set = &self.kind.set;
        let object = Version::parse(queued.object.clone()).ok()?.object;
        let handlers = set.iter().enumerate().skip(queued.next_handler);
        for (position, handler) in handlers.filter(|(_, handler)| handler.cause == Cause::RawEvent)
        {
            let call = Call::new(position, handler, &object, self.now);
            let wanted = guard(|| {
                let accepted = !set.is_paused(&object) && handler.filter.accepts(&object)?;
                Ok::<_, Error>(accepted && handler.action.fits(&object).map(|()| true)?)
            });
            match wanted.flatten() {
                Ok(true) => return Some(call),
                Ok(false) => {}
                Err(error) => {
                    self.conclude_event(call, error.outcome(redact(&error.to_string(), &object)))
                }
            }
        }
        None
    }

    /// A raw event is never retried.
    pub(super) fn conclude_event(&mut self, call: impl Into<Arc<Call>>, outcome: Outcome) {
        let verdict = if outcome.is_failure() { Verdict::GiveUp } else { Verdict::Done };
        self.reports.push(Report::Concluded { call: call.into(), outcome, verdict });
    }
}
