//! Reading a paged or streamed list, and emitting its differences from the table.

use tokio::time::Instant;

use super::{Cursor, Frame, Lane, Mark, Output, Page, Phase, Reply, Request, emit};
use crate::{
    Event, ListStrategy, RawObject, TroubleKind, Verb,
    failure::Failure,
    health::{Proof, Wait},
    version::precedes,
};

/// A refusal counts this much, and any other failure of a streamed list one.
const STRIKES_OUT: u32 = 2;

pub(super) struct Listing {
    began: Mark,
    /// `None` while the list is streamed.
    paging: Option<Paging>,
}

/// The page that is being read.
pub(super) struct Paging {
    pub(super) token: String,
    pub(super) limit: u32,
}

impl Paging {
    pub(super) fn new(limit: u32) -> Self {
        Self { token: String::new(), limit }
    }

    /// Returns whether a smaller page may avoid this failure, and then asks for one.
    pub(super) fn shrink_for(&mut self, failure: &Failure) -> bool {
        let helps = failure.kind == TroubleKind::TooLarge && self.limit > 1;
        if helps {
            self.limit = (self.limit / 8).max(1);
        }
        helps
    }
}

impl Cursor {
    pub(super) fn list(&mut self, strategy: ListStrategy, wait: Wait, now: Instant) {
        let streamed = strategy == ListStrategy::Streamed && self.streaming_strikes < STRIKES_OUT;
        let paging = (!streamed).then(|| Paging::new(self.policy.page_size));
        self.phase = Phase::Listing(Listing { began: self.mark(now), paging });
        self.side.abandon();
        self.outputs.extend([Output::CancelSide, Output::ForgetEchoes]);
        self.table.begin_round();
        self.request_list(wait, now);
    }

    fn request_list(&mut self, wait: Wait, now: Instant) {
        let mark = self.mark(now);
        let Phase::Listing(listing) = &mut self.phase else { return };
        let request = match &listing.paging {
            Some(Paging { token, limit }) => {
                if token.is_empty() {
                    listing.began = mark;
                }
                Request::List { token: token.clone(), limit: *limit }
            }
            None => Request::StreamedList,
        };
        self.send(Lane::Main, request, wait);
    }

    pub(super) fn on_list_reply(&mut self, reply: Reply, now: Instant) {
        match reply {
            Reply::Page(page) => self.on_page(page, now),
            Reply::Frames(frames) => self.on_list_frames(frames, now),
            Reply::Failed(failure) => self.list_failed(&failure, now),
            Reply::Ended => {
                self.list_failed(&Failure::new(TroubleKind::Network, "the list ended early"), now);
            }
            Reply::Opened { .. } | Reply::Late { .. } | Reply::Overtaken => {}
        }
    }

    fn on_page(&mut self, page: Page, now: Instant) {
        let Phase::Listing(Listing { paging: Some(paging), .. }) = &mut self.phase else { return };
        if page.repeats(&paging.token) {
            return self.list_failed(&Failure::endless_list(), now);
        }
        paging.token.clone_from(&page.token);
        self.health.listed();
        self.streak.not_found = 0;
        if precedes(&page.version, &self.version)
            || !page.objects.into_iter().all(|object| self.accept(object))
        {
            self.rolled_back(now);
        } else if page.token.is_empty() {
            self.complete(page.version, now);
        } else {
            self.request_list(Wait::default(), now);
        }
    }

    fn on_list_frames(&mut self, frames: Vec<Frame>, now: Instant) {
        for frame in frames {
            match frame {
                Frame::Applied(object) => {
                    if !self.accept(object) {
                        return self.rolled_back(now);
                    }
                }
                Frame::Deleted(object) => self.table.delete(object, emit(&mut self.outputs)),
                Frame::Bookmark { ends_list: false, .. } => {}
                Frame::Bookmark { version, .. } if precedes(&version, &self.version) => {
                    return self.rolled_back(now);
                }
                Frame::Bookmark { version, .. } => {
                    self.streaming_strikes = 0;
                    self.health.listed();
                    return self.complete(version, now);
                }
                Frame::Failed(failure) => return self.list_failed(&failure, now),
            }
        }
    }

    /// Applies a listed object, unless it has gone back in time. That gives a restore away even
    /// when the server's version has since passed the cursor.
    fn accept(&mut self, object: RawObject) -> bool {
        let older = self.table.get(object.identity().key()).is_some_and(|held| {
            held.uid() == object.uid() && precedes(object.resource_version(), held.version())
        });
        if !older {
            self.table.apply(object, true, emit(&mut self.outputs));
        }
        !older
    }

    fn complete(&mut self, version: String, now: Instant) {
        let Phase::Listing(Listing { began, .. }) = self.phase else { return };
        self.version = version;
        self.table.sweep(emit(&mut self.outputs));
        self.outputs.push_back(Output::Event(Event::Synced));
        self.prove(began);
        self.side.listed(self.policy.audit_interval, self.streak.repairs > 0, now);
        self.watch(true, Wait::default());
    }

    fn list_failed(&mut self, failure: &Failure, now: Instant) {
        self.leave_if_stalled(Lane::Main, failure);
        let Phase::Listing(listing) = &mut self.phase else { return };
        let Some(paging) = &mut listing.paging else { return self.fall_back(failure, now) };
        if failure.is_expiry() {
            return self.expired(failure, Verb::List, now);
        }
        if paging.shrink_for(failure) {
            return self.request_list(Wait::default(), now);
        }
        // A restored or different server may refuse the token for good.
        let token_refused = !paging.token.is_empty()
            && matches!(failure.kind, TroubleKind::Server { code: 400 | 500 | 504 });
        let wait = self.health.failed(failure, Verb::List, Proof::Accepted, now);
        if self.vanish_if_unserved(failure) {
            self.list(ListStrategy::Paged, wait, now);
        } else if token_refused && self.health.trouble().is_some() {
            self.relist(ListStrategy::Paged, wait.delay, now);
        } else {
            self.request_list(wait, now);
        }
    }

    /// Pages after any failure of a streamed list. If the fault is real, that will report it.
    fn fall_back(&mut self, failure: &Failure, now: Instant) {
        self.streaming_strikes += match failure.kind {
            // 500 is the answer of a server whose etcd is too old.
            TroubleKind::Server { code: 400 | 405 | 422 | 500 | 501 } => STRIKES_OUT,
            TroubleKind::Stalled | TroubleKind::Malformed | TroubleKind::TooLarge => 1,
            _ => 0,
        };
        self.list(ListStrategy::Paged, Wait { delay: failure.retry_after, shared: false }, now);
    }
}
