//! Performs the cursor's decisions, inside the poll of the stream.

use std::{future, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube_client::Client;
use tokio::time::{Instant, sleep_until};

use crate::{
    Budget, Event, Events, Monitor,
    cursor::{Cursor, Lane, Output, Reply},
    monitor::{Bound, Shared},
    settings::{Policy, Scope},
    signal::Listener,
    trouble,
    wire::{Exchange, Wire},
};

struct Driver {
    cursor: Cursor,
    wire: Arc<Wire>,
    /// Indexed by [`Lane`].
    lanes: [Option<Exchange>; 3],
    stalls: Listener,
    storage_reads: Listener,
    /// When the last event was yielded.
    yielded: Option<Instant>,
    on_stall: Option<Arc<dyn Fn() + Send + Sync>>,
}

pub(crate) fn start(
    client: Client,
    scope: Scope,
    policy: Policy,
    budget: Budget,
    on_stall: Option<Arc<dyn Fn() + Send + Sync>>,
) -> (Events, Monitor) {
    let subject = trouble::subject(&scope.resource, scope.namespace.as_deref());
    let share = budget.join();
    let cursor = Cursor::new(policy, &subject, share.phase, fastrand::u64(..));
    let shared = Shared::new(subject, Bound::Budget(budget));
    let monitor = Monitor(Arc::clone(&shared));
    let (stalls, storage_reads) = (share.stalls(), share.storage_reads());
    let wire = Arc::new(Wire { client, scope, share, shared });
    let (lanes, yielded) = Default::default();
    let driver = Box::new(Driver { cursor, wire, lanes, stalls, storage_reads, yielded, on_stall });
    let events = stream::unfold(driver, |mut driver| async { Some((driver.next().await, driver)) });
    (Events(events.boxed()), monitor)
}

impl Driver {
    async fn next(&mut self) -> Event {
        self.cursor.on_pause(self.yielded.map_or(Duration::ZERO, |at| at.elapsed()));
        loop {
            while let Some(output) = self.cursor.output() {
                if let Some(event) = self.perform(output) {
                    self.lanes[Lane::Main as usize].iter_mut().for_each(Exchange::nudge);
                    self.yielded = Some(Instant::now());
                    return event;
                }
            }
            let (ticket, echo_owed) = {
                let mut state = self.wire.shared.state.lock();
                state.echoes.reached(self.cursor.version());
                (state.ticket, state.echoes.is_owed())
            };
            let siblings = self.wire.share.siblings();
            if !self.cursor.advance(ticket, echo_owed, siblings, Instant::now()) {
                self.wire.shared.report(self.cursor.trouble());
                self.wait().await;
                self.wire.shared.report(self.cursor.trouble());
            }
        }
    }

    async fn wait(&mut self) {
        // A body that is always ready must not keep the runtime's other tasks from running.
        tokio::task::consume_budget().await;
        let [main, side, read] = &mut self.lanes;
        let [first, second] = self.cursor.lanes();
        let (pages, watch) = if first == Lane::Main { (main, side) } else { (side, main) };
        let deadline = self.cursor.deadline();
        let silence = async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => future::pending().await,
            }
        };
        // Silence comes last, so that it is never taken for a fact while there is something to read.
        tokio::select! {
            biased;
            () = self.stalls.changed() => self.cursor.renew(Instant::now()),
            reply = reply(read) => self.cursor.on_reply(Lane::Read, reply, Instant::now()),
            reply = reply(pages) => self.cursor.on_reply(first, reply, Instant::now()),
            reply = reply(watch) => self.cursor.on_reply(second, reply, Instant::now()),
            () = silence => self.cursor.on_silence(Instant::now()),
            () = self.storage_reads.changed() => {}
            () = self.wire.shared.wake.notified() => {}
        }
    }

    fn perform(&mut self, output: Output) -> Option<Event> {
        let Wire { scope, share, shared, .. } = &*self.wire;
        match output {
            Output::Event(event) => {
                if event == Event::RolledBack {
                    tracing::warn!(
                        "the storage of {} was restored; listing again",
                        shared.subject()
                    );
                }
                shared.record(&event, !(scope.labels.is_empty() && scope.fields.is_empty()));
                return Some(event);
            }
            Output::Send { lane, request, wait } => {
                self.lanes[lane as usize] = Some(Exchange::new(&self.wire, request, wait));
            }
            Output::Cancel(lane) => self.lanes[lane as usize] = None,
            Output::Poison(lane) => self.lanes[lane as usize].iter().for_each(Exchange::poison),
            Output::Stalled => {
                tracing::debug!("a request for {} stalled", shared.subject());
                shared.state.lock().status.counters.stalls += 1;
                // On an overloaded server some of many streams always look stalled. Dropping every
                // connection for each of them would let none finish its list.
                if share.stalled(Instant::now()) {
                    self.on_stall.iter().for_each(|hook| hook());
                }
            }
            Output::ForgetEchoes => shared.state.lock().echoes.forget(),
            Output::Proven(mark) => {
                let status = &mut shared.state.lock().status;
                status.proven_at = status.proven_at.max(Some(mark.at));
                shared.grant(mark.ticket);
            }
            Output::Renewed => {
                if share.try_read(Instant::now()) {
                    self.cursor.read_storage(Instant::now());
                }
            }
            Output::StorageRead(sent) => share.read_storage(sent),
            Output::Repaired => {
                tracing::warn!("the watch of {} missed changes; listing again", shared.subject());
                shared.state.lock().status.counters.audit_repairs += 1;
            }
            Output::Unserved { ticket } => {
                shared.state.lock().status.synced = false;
                shared.grant(ticket);
            }
        }
        None
    }
}

async fn reply(lane: &mut Option<Exchange>) -> Reply {
    match lane {
        Some(exchange) => exchange.next().await,
        None => future::pending().await,
    }
}
