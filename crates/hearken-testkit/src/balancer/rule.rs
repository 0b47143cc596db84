use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use tokio_util::sync::CancellationToken;

use super::{Fault, Matcher, Request, fault::Action};
use crate::{error::Result, runtime::wait_until};

/// A [`Fault`] in force on a [`Balancer`](crate::Balancer). Dropping this value does not lift it.
#[derive(Clone, Debug)]
pub struct Rule {
    inner: Arc<Inner>,
}

#[derive(Debug)]
struct Inner {
    matcher: Matcher,
    action: Action,
    matched: AtomicUsize,
    lifted: CancellationToken,
}

impl Rule {
    pub(super) fn new(matcher: Matcher, Fault { action }: Fault) -> Self {
        let (matched, lifted) = (AtomicUsize::new(0), CancellationToken::new());
        Self { inner: Arc::new(Inner { matcher, action, matched, lifted }) }
    }

    /// How many requests the rule has hit.
    pub fn hits(&self) -> usize {
        let Inner { matcher, matched, .. } = &*self.inner;
        matched.load(SeqCst).saturating_sub(matcher.skip).min(matcher.times)
    }

    /// Waits until the rule has hit `count` requests, for three minutes at most.
    pub async fn wait_for_hits(&self, count: usize) -> Result<()> {
        let what = format!("a rule has hit {count} requests");
        wait_until(&what, || std::future::ready(Ok(self.hits() >= count))).await
    }

    /// Stops the rule from hitting more requests, and ends its delays and its swallowing.
    pub fn lift(&self) {
        self.inner.lifted.cancel();
    }

    pub(super) fn is_lifted(&self) -> bool {
        self.inner.lifted.is_cancelled()
    }

    pub(super) async fn lifted(&self) {
        self.inner.lifted.cancelled().await;
    }

    pub(super) fn action(&self) -> &Action {
        &self.inner.action
    }

    pub(super) fn acts_on_body(&self) -> bool {
        matches!(self.action(), Action::Body(_))
    }

    /// Counts `request` if it matches, and says whether the rule hits it.
    pub(super) fn claim(&self, request: &Request) -> bool {
        let Inner { matcher, matched, .. } = &*self.inner;
        if self.is_lifted() || !matcher.matches(request) {
            return false;
        }
        matched
            .fetch_add(1, SeqCst)
            .checked_sub(matcher.skip)
            .is_some_and(|hit| hit < matcher.times)
    }
}
