//! Reading a paged or streamed list, and emitting its differences from the table.

use tokio::time::Instant;

use super::{Cursor, EarlyWatch, Frame, Lane, Mark, Output, Page, Phase, Reply, Request, emit};
use crate::{
    Event, ListStrategy, RawObject, TroubleKind, Verb,
    failure::Failure,
    health::{Proof, Wait},
    version::{is_up_to, precedes},
};

/// A refusal counts this much, and any other failure of a streamed list one.
const STRIKES_OUT: u32 = 2;

pub(super) struct Listing {
    began: Mark,
    /// Of the page that is being read. `None` while the list is streamed.
    token: Option<String>,
    /// From the first page of the first list on.
    pub(super) early: Option<EarlyWatch>,
}

impl Cursor {
    pub(super) fn list(&mut self, strategy: ListStrategy, wait: Wait, now: Instant) {
        let streamed = strategy == ListStrategy::Streamed && self.streaming_strikes < STRIKES_OUT;
        let token = (!streamed).then(String::new);
        self.phase = Phase::Listing(Listing { began: self.mark(now), token, early: None });
        self.side.abandon();
        self.cancel_read();
        self.outputs.extend([Output::Cancel(Lane::Side), Output::ForgetEchoes]);
        self.table.begin_round();
        self.request_list(wait, now);
    }

    fn request_list(&mut self, wait: Wait, now: Instant) {
        let mark = self.mark(now);
        let Phase::Listing(listing) = &mut self.phase else { return };
        let request = match &listing.token {
            Some(token) => {
                if token.is_empty() {
                    listing.began = mark;
                }
                Request::List { token: token.clone(), limit: self.page_size.ask(wait, now) }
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

    fn on_page(&mut self, mut page: Page, now: Instant) {
        let is_first_list = self.next_proof().is_none();
        let Phase::Listing(Listing { token: Some(token), early, began }) = &mut self.phase else {
            return;
        };
        if page.repeats(token) {
            return self.list_failed(&Failure::endless_list(), now);
        }
        // Without a version, a watch would begin with every object.
        if is_first_list && early.is_none() && !page.version.is_empty() {
            *early = Some(EarlyWatch::new(&page.version, began.at));
        }
        token.clone_from(&page.token);
        self.page_size.on_page(&page, now);
        early.iter().for_each(|early| page.objects.retain(|it| !early.has_overtaken(it)));
        self.health.listed();
        self.streak.not_found = 0;
        if precedes(&page.version, &self.version)
            || !page.objects.into_iter().all(|object| self.accept(object))
        {
            self.rolled_back(now);
        } else if page.token.is_empty() {
            self.complete(page.version, now);
        } else {
            // Ahead of this page's events, so that the server works while our consumer does.
            self.request_list(Wait::default(), now);
            self.outputs.rotate_right(1);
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

    /// Applies a listed object, unless it gives a restore away. It can do so even when the
    /// server's version has since passed the cursor.
    fn accept(&mut self, object: RawObject) -> bool {
        let held = self.table.get(object.identity().key());
        let older = held.is_some_and(|held| {
            held.uid() == object.uid() && precedes(object.resource_version(), held.version())
        });
        let is_news = held.is_none_or(|held| held.text != object.identity().text);
        let rewritten =
            is_news && self.side.unaudited && is_up_to(object.resource_version(), &self.version);
        if !(older || rewritten) {
            self.table.apply(object, true, emit(&mut self.outputs));
        }
        !(older || rewritten)
    }

    fn complete(&mut self, version: String, now: Instant) {
        let Phase::Listing(Listing { began, early, .. }) = &mut self.phase else { return };
        let began = *began;
        self.version = early.take().and_then(EarlyWatch::into_progress).unwrap_or(version);
        self.outputs.push_back(Output::Cancel(Lane::Side));
        self.table.sweep(emit(&mut self.outputs));
        self.outputs.push_back(Output::Event(Event::Synced));
        self.prove(began, now);
        self.side.listed(self.policy.audit_interval, self.streak.repairs > 0, now);
        self.watch(Wait::default(), now);
    }

    fn list_failed(&mut self, failure: &Failure, now: Instant) {
        self.leave_if_stalled(Lane::Main, failure);
        let Phase::Listing(listing) = &self.phase else { return };
        let Some(token) = &listing.token else { return self.fall_back(failure, now) };
        if failure.is_expiry() {
            return self.expired(failure, Verb::List, now);
        }
        if self.page_size.shrink_for(failure) && failure.kind == TroubleKind::TooLarge {
            return self.request_list(Wait::default(), now);
        }
        // The pages so far may be from before a restore.
        if !token.is_empty() {
            self.side.on_outage();
        }
        // A restored or different server may refuse the token for good.
        let token_refused = !token.is_empty()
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
