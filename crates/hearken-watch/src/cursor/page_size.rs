//! How many objects to ask for in a page. The API counts objects, but memory and the server's
//! timeout depend on bytes.

use std::time::Duration;

use tokio::time::Instant;

use super::Page;
use crate::{failure::Failure, health::Wait};

/// A page below both of these could be twice as long, with a wide margin to any limit.
const SMALL: usize = 2 << 20;
const QUICK: Duration = Duration::from_secs(2);

/// It outlasts a list, so that the next one need not fail in the same way.
pub(super) struct PageSize {
    limit: u32,
    most: u32,
    asked: Option<Instant>,
}

impl PageSize {
    pub(super) fn new(most: u32) -> Self {
        Self { limit: most, most, asked: None }
    }

    /// The limit of a page that is asked for now.
    pub(super) fn ask(&mut self, wait: Wait, now: Instant) -> u32 {
        self.asked = Some(now + wait.delay);
        self.limit
    }

    pub(super) fn on_page(&mut self, page: &Page, now: Instant) {
        let bytes = || page.objects.iter().map(|object| object.json().len()).sum::<usize>();
        // The last page may be short, and says nothing of a full one.
        if !page.token.is_empty()
            && self.asked.is_some_and(|at| now < at + QUICK)
            && bytes() < SMALL
        {
            self.limit = self.limit.saturating_mul(2).min(self.most);
        }
    }

    /// Returns whether a smaller page may avoid this failure, and then makes the next one smaller.
    pub(super) fn shrink_for(&mut self, failure: &Failure) -> bool {
        let helps = failure.overlong && self.limit > 1;
        if helps {
            self.limit = (self.limit / 8).max(1);
        }
        helps
    }
}
