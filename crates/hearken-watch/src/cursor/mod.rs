//! The watch as a pure state machine: replies and the time go in, [`Output`]s come out.

mod audit;
mod early;
mod following;
mod freshness;
mod listing;
mod message;
mod page_size;
mod side;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

pub(crate) use self::message::{Frame, Lane, Mark, Output, Page, Reply, Request};
use self::{
    early::EarlyWatch,
    following::{Open, Streak},
    freshness::Freshness,
    listing::Listing,
    page_size::PageSize,
    side::Side,
};
use crate::{
    Event, ListStrategy, Trouble, TroubleKind, Verb,
    budget::Siblings,
    failure::Failure,
    health::{Health, Proof, Wait},
    settings::Policy,
    table::Table,
};

/// A restarting server or its proxy can answer 404 for a moment, which must not empty the caches.
const NOT_FOUND_TO_VANISH: u32 = 4;

pub(crate) struct Cursor {
    policy: Policy,
    phase: Phase,
    /// Where the next watch resumes.
    version: String,
    table: Table,
    health: Health,
    streak: Streak,
    side: Side,
    freshness: Freshness,
    page_size: PageSize,
    siblings: Siblings,
    /// Failures of streamed lists that count against trying another.
    streaming_strikes: u32,
    /// The highest catch-up tickets handed out and honoured.
    wanted: u64,
    granted: u64,
    outputs: VecDeque<Output>,
}

enum Phase {
    New,
    Listing(Listing),
    Connecting,
    Open(Open),
}

impl Cursor {
    /// `phase`, from 0 to 1, spreads the audits of streams that start together.
    pub(crate) fn new(policy: Policy, subject: &Arc<str>, phase: f64, seed: u64) -> Self {
        let health = |seed| Health::new(Arc::clone(subject), policy.optional, seed);
        Self {
            policy,
            phase: Phase::New,
            version: String::new(),
            table: Table::default(),
            health: health(seed),
            streak: Streak::default(),
            side: Side::new(health(!seed), phase, PageSize::new(policy.page_size)),
            freshness: Freshness::new(health(seed.rotate_left(32))),
            page_size: PageSize::new(policy.page_size),
            siblings: Siblings::default(),
            streaming_strikes: 0,
            wanted: 0,
            granted: 0,
            outputs: VecDeque::new(),
        }
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// The lanes of a watch and of pages, the pages' first. A busy watch is always ready, and would
    /// keep them waiting.
    pub(crate) fn lanes(&self) -> [Lane; 2] {
        match self.phase {
            Phase::Listing(_) => [Lane::Main, Lane::Side],
            _ => [Lane::Side, Lane::Main],
        }
    }

    pub(crate) fn trouble(&self) -> Option<&Trouble> {
        self.health.trouble().or(self.side.health.trouble()).or(self.freshness.trouble())
    }

    pub(crate) fn output(&mut self) -> Option<Output> {
        let output = self.outputs.pop_front();
        if output.is_none() {
            // A list page or a sweep can leave it large.
            self.outputs.shrink_to(16);
        }
        output
    }

    /// Takes note of what the monitor's users want, and starts whatever is due. To be called each
    /// time before waiting. Returns whether there are outputs to carry out first.
    pub(crate) fn advance(
        &mut self,
        ticket: u64,
        echo_owed: bool,
        siblings: Siblings,
        now: Instant,
    ) -> bool {
        (self.wanted, self.siblings) = (ticket, siblings);
        self.side.await_echo(echo_owed, now);
        match self.phase {
            Phase::New => self.list(self.policy.strategy, Wait::default(), now),
            Phase::Open(_) => self.start_side(now),
            Phase::Listing(_) => self.start_early_watch(now),
            Phase::Connecting => {}
        }
        self.review_freshness(now);
        !self.outputs.is_empty()
    }

    /// When to call [`on_silence`](Self::on_silence) if nothing comes. Until a watch is open, the
    /// request under way has deadlines of its own.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let recovering = self.health.is_failing() || self.health.trouble().is_some();
        let own = match &self.phase {
            Phase::Open(open) => [Some(open.deadline(recovering)), self.side.deadline()],
            Phase::Listing(listing) => {
                [listing.early.as_ref().and_then(EarlyWatch::deadline), None]
            }
            Phase::New | Phase::Connecting => [None, None],
        };
        own.into_iter().flatten().chain(self.freshness_deadline()).min()
    }

    pub(crate) fn on_reply(&mut self, lane: Lane, reply: Reply, now: Instant) {
        match (lane, reply, &self.phase) {
            (_, Reply::Overtaken, _) => {
                self.outputs.push_back(Output::Stalled);
                self.side.unchecked = true;
            }
            (Lane::Side, reply, Phase::Listing(_)) => self.on_early_reply(reply),
            (Lane::Side, reply, _) => self.on_side_reply(reply, now),
            (Lane::Read, reply, _) => self.on_read_reply(reply, now),
            (Lane::Main, Reply::Late { very }, phase) => {
                let verb = if let Phase::Listing(_) = phase { Verb::List } else { Verb::Watch };
                if verb == Verb::Watch {
                    self.side.on_outage();
                }
                if very || self.health.is_failing() {
                    let late = Failure::new(TroubleKind::Stalled, "the server does not answer");
                    self.health.raise(&late, verb, Proof::Accepted, now);
                }
            }
            (Lane::Main, reply, Phase::Listing(_)) => self.on_list_reply(reply, now),
            (Lane::Main, reply, _) => self.on_watch_reply(reply, now),
        }
    }

    fn mark(&self, now: Instant) -> Mark {
        Mark { at: now, ticket: self.wanted }
    }

    fn send(&mut self, lane: Lane, request: Request, wait: Wait) {
        self.outputs.push_back(Output::Send { lane, request, wait });
    }

    fn leave_if_stalled(&mut self, lane: Lane, failure: &Failure) {
        if failure.kind == TroubleKind::Stalled {
            self.outputs.extend([Output::Poison(lane), Output::Stalled]);
        }
    }

    /// Returns whether the failure confirms that the kind is not served, and its objects are gone.
    fn vanish_if_unserved(&mut self, failure: &Failure) -> bool {
        let count = &mut self.streak.not_found;
        *count = if failure.kind == TroubleKind::NotFound { count.saturating_add(1) } else { 0 };
        if *count < NOT_FOUND_TO_VANISH {
            return false;
        }
        self.table.begin_round();
        self.table.sweep(emit(&mut self.outputs));
        // It may come back from other storage, with other versions.
        self.version.clear();
        self.outputs.push_back(Output::Unserved { ticket: self.wanted });
        true
    }

    /// Lists again. The first time is at once; relists that lead nowhere back off.
    fn relist(&mut self, strategy: ListStrategy, at_least: Duration, now: Instant) {
        let futile = self.streak.relists;
        self.streak.relists = futile.saturating_add(1);
        let backoff = match futile {
            0 => Duration::ZERO,
            _ => self.health.backoff(futile.saturating_add(2), Duration::from_secs(30)),
        };
        self.list(strategy, Wait { delay: backoff.max(at_least), shared: false }, now);
    }

    /// An expiry is routine, unless no relist gets ahead of it.
    fn expired(&mut self, failure: &Failure, verb: Verb, now: Instant) {
        if self.streak.relists >= 2 {
            self.health.raise(failure, verb, Proof::Held, now);
        }
        self.relist(self.policy.strategy, failure.retry_after, now);
    }

    fn rolled_back(&mut self, now: Instant) {
        self.version.clear();
        self.table.forget_versions();
        self.outputs.push_back(Output::Event(Event::RolledBack));
        // The server's watch cache, which a streamed list reads, may predate the restore.
        self.relist(ListStrategy::Paged, Duration::ZERO, now);
    }
}

fn emit(outputs: &mut VecDeque<Output>) -> impl FnMut(Event) {
    |event| outputs.push_back(Output::Event(event))
}
