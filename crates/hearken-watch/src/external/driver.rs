//! Passes the caller's events on, and applies its other messages to the monitor.

use std::{future, sync::Arc};

use futures::{StreamExt, stream, stream::BoxStream};
use tokio::time::{Instant, timeout_at};

use super::{Checkpoint, Message};
use crate::{
    Event, Events, TroubleKind, Verb,
    failure::Failure,
    health::{Health, Proof},
    monitor::Shared,
};

struct Driver {
    messages: BoxStream<'static, Message>,
    shared: Arc<Shared>,
    health: Health,
}

pub(super) fn events(
    messages: BoxStream<'static, Message>,
    shared: Arc<Shared>,
    optional: bool,
) -> Events {
    let health = Health::new(Arc::clone(shared.subject()), optional, fastrand::u64(..));
    let driver = Driver { messages, shared, health };
    let events = stream::unfold(driver, |mut driver| async { Some((driver.next().await, driver)) });
    Events(events.boxed())
}

impl Driver {
    async fn next(&mut self) -> Event {
        self.shared.state.lock().alive_at.get_or_insert_with(Instant::now);
        while let Some(message) = self.message().await {
            let event = self.accept(message);
            self.shared.report(self.health.trouble());
            if let Some(event) = event {
                return event;
            }
        }
        self.raise(&Failure::ended_stream(), Verb::Watch);
        self.shared.report(self.health.trouble());
        future::pending().await
    }

    async fn message(&mut self) -> Option<Message> {
        // A stream that is always ready must not keep the runtime's other tasks from running.
        tokio::task::consume_budget().await;
        if let Some(deadline) = self.shared.deadline() {
            match timeout_at(deadline, self.messages.next()).await {
                Ok(message) => return message,
                // The monitor shows a missed bound by itself. This logs it.
                Err(_missed) => self.shared.report(self.health.trouble()),
            }
        }
        self.messages.next().await
    }

    fn accept(&mut self, message: Message) -> Option<Event> {
        match message {
            Message::Event(event) => {
                self.record(&event);
                return Some(event);
            }
            Message::Current(checkpoint) => self.prove(checkpoint),
            Message::NotServed(checkpoint) => {
                self.shared.state.lock().status.synced = false;
                self.raise(&Failure::new(TroubleKind::NotFound, ""), Verb::List);
                self.prove(checkpoint);
            }
            Message::Failing { kind, verb, detail } => {
                self.raise(&Failure::new(kind, &detail), verb)
            }
            Message::Recovered => self.health.proved(Proof::Accepted),
        }
        None
    }

    fn record(&mut self, event: &Event) {
        let is_listing = !self.shared.state.lock().status.synced;
        if is_listing {
            self.shared.state.lock().alive_at = Some(Instant::now());
        }
        let not_served = self.health.trouble().is_some_and(|t| t.kind == TroubleKind::NotFound);
        if not_served && *event == Event::Synced {
            self.health.proved(Proof::Accepted);
        }
        self.shared.record(event, false);
    }

    fn prove(&self, Checkpoint { at, ticket }: Checkpoint) {
        {
            let state = &mut *self.shared.state.lock();
            state.status.proven_at = state.status.proven_at.max(Some(at));
            state.alive_at = state.alive_at.max(Some(at));
        }
        // Whoever the catch-up wakes must find the status up to date.
        self.shared.report(self.health.trouble());
        self.shared.grant(ticket);
    }

    fn raise(&mut self, failure: &Failure, verb: Verb) {
        self.health.raise(failure, verb, Proof::Accepted, Instant::now());
    }
}
