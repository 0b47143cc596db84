//! Passes a stored pause on to the work, and confirms that it has.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, Error, ResourceExt as _, api::PostParams};
use tokio::time::{Instant, timeout};

use super::{Confirmation, Pausable, Pause, format};
use crate::store::root_cause;

/// How long a confirmation may take, and so how soon one that has not shown is sent again.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Follower<'a> {
    work: &'a dyn Pausable,
    identity: &'a str,
    /// What the work was last told, once it has been told anything.
    told: Option<Option<Pause>>,
    /// The version that the last confirmation was written against, and when.
    sent: Option<(Option<String>, Instant)>,
    has_warned: bool,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(work: &'a dyn Pausable, identity: &'a str) -> Self {
        Self { work, identity, told: None, sent: None, has_warned: false }
    }

    /// `None` until it has been shown what is stored.
    pub(super) fn is_paused(&self) -> Option<bool> {
        self.told.as_ref().map(Option::is_some)
    }

    /// Takes in the Lease, if there is one. Gives what to [`confirm`](Self::confirm), if anything.
    pub(crate) fn follow(&mut self, lease: Option<&Lease>, now: Instant) -> Option<Lease> {
        self.tell(lease.and_then(format::pause));
        let lease = lease.filter(|_| self.is_paused() == Some(true))?;
        let version = lease.resource_version();
        if self.sent.as_ref().is_some_and(|(base, at)| *base == version && now < *at + PATIENCE) {
            return None;
        }
        let confirmation =
            Confirmation { replica: self.identity.to_owned(), running: self.work.running() };
        let confirmed = format::confirmed(lease, confirmation)?;
        self.sent = Some((version, now));
        Some(confirmed)
    }

    fn tell(&mut self, pause: Option<Pause>) {
        if self.told.as_ref() == Some(&pause) {
            return;
        }
        self.work.set_pause(pause.as_ref());
        match &pause {
            Some(pause) => tracing::warn!("no call starts until `resume`: the operator is {pause}"),
            None if self.is_paused() == Some(true) => tracing::info!("the operator is resumed"),
            None => {}
        }
        (self.told, self.has_warned) = (Some(pause), false);
    }

    /// Writes what [`follow`](Self::follow) gave, and gives the cause if that failed.
    pub(crate) async fn confirm(api: &Api<Lease>, lease: Lease) -> Option<String> {
        let (name, params) = (lease.name_any(), PostParams::default());
        match timeout(PATIENCE, api.replace(&name, &params, &lease)).await {
            Ok(Ok(_)) => None,
            // Another replica came first. The version that it made leads to the next try.
            Ok(Err(Error::Api(status))) if status.code == 409 => None,
            Ok(Err(error)) => Some(root_cause(&error)),
            Err(_) => Some(format!("no answer in {PATIENCE:?}")),
        }
    }

    /// Takes in the end of a [`confirm`](Self::confirm).
    pub(crate) fn on_confirmed(&mut self, failure: Option<String>) {
        if let Some(cause) = failure.filter(|_| !self.has_warned) {
            self.has_warned = true;
            tracing::warn!(cause, "the pause holds, but cannot be confirmed on its Lease");
        }
    }
}
