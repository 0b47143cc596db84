//! What requests and the keeper share: the current generation, and the record of how it fares.

use std::{sync::Arc, time::Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    Error, SourceStatus, Status, TroubleKind,
    limits::{RETIREMENT_GAP, Timeouts},
    login::{Access, Login},
    refresh::{Outcome, Refresh, Verdict},
    status::Troubles,
    transport::Pool,
};

/// tokio's clock, which tests can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Credentials, and the connections made with them.
#[derive(Clone)]
pub(crate) struct Generation {
    number: u64,
    /// The latest login that gave these credentials.
    pub serial: u64,
    pub access: Arc<Access>,
    pub pool: Arc<Pool>,
    expires_at: Option<Timestamp>,
}

pub(crate) struct Ledger {
    pub refresh: Refresh,
    sources: Vec<SourceStatus>,
    troubles: Troubles,
    retirements: u64,
    retired_at: Option<Instant>,
}

impl Ledger {
    pub(crate) fn new(names: Vec<String>) -> Self {
        let status = |name| SourceStatus { name, logins: 0, failures: 0 };
        Self {
            refresh: Refresh::new(names.len(), fastrand::u64(..), now()),
            sources: names.into_iter().map(status).collect(),
            troubles: Troubles::default(),
            retirements: 0,
            retired_at: None,
        }
    }

    pub(crate) fn failed(&mut self, source: usize, error: &Error, costly: bool) {
        self.refresh.finish(source, Outcome::Failed, costly, now());
        let status = &mut self.sources[source];
        status.failures += 1;
        let cause = format!("cannot log in with source {:?}: {error}", status.name);
        self.troubles.raise(TroubleKind::LoginFailing, source, cause);
    }

    /// `replaces` is the expiry of the credentials in use.
    fn logged_in(
        &mut self,
        source: usize,
        login: &Login,
        replaces: Option<Timestamp>,
        costly: bool,
    ) {
        let left = |expiry: Timestamp| expiry.duration_since(Timestamp::now());
        let lifetime = login.expires_at.map(|expiry| left(expiry).try_into().unwrap_or_default());
        let outcome = match lifetime {
            Some(lifetime) if login.expires_at == replaces => Outcome::SameExpiry { lifetime },
            _ => Outcome::LoggedIn { lifetime },
        };
        self.refresh.finish(source, outcome, costly, now());
        self.sources[source].logins += 1;
        self.troubles.clear(|kind, of| match kind {
            TroubleKind::Unauthorized => false,
            TroubleKind::LoginFailing => of >= source,
            TroubleKind::StaleRoots => of != source || login.stale_roots.is_none(),
        });
        if let Some(error) = &login.stale_roots {
            let cause = format!("{error}; keeping the last good roots");
            self.troubles.raise(TroubleKind::StaleRoots, source, cause);
        }
    }

    fn announce(&self, generation: &Generation) {
        tracing::info!(
            source = self.sources[self.refresh.active()].name,
            generation = generation.number,
            server = generation.access.route.server.to_string(),
            expires_at = generation.expires_at.map(tracing::field::display),
            "logged in"
        );
    }
}

pub(crate) struct Shared {
    /// Replaced only under the ledger's lock, so that the two agree.
    current: ArcSwap<Generation>,
    pub ledger: Mutex<Ledger>,
    pub timeouts: Timeouts,
    pub wake_keeper: Notify,
    login_ended: watch::Sender<()>,
}

impl Shared {
    pub(crate) fn new(
        mut ledger: Ledger,
        source: usize,
        login: Login,
        costly: bool,
        timeouts: Timeouts,
    ) -> Self {
        ledger.logged_in(source, &login, None, costly);
        let first = Generation {
            number: 1,
            serial: ledger.refresh.serial(),
            pool: Arc::new(Pool::new(login.dialer)),
            access: Arc::new(login.access),
            expires_at: login.expires_at,
        };
        ledger.announce(&first);
        Self {
            current: ArcSwap::from_pointee(first),
            ledger: Mutex::new(ledger),
            timeouts,
            wake_keeper: Notify::new(),
            login_ended: watch::Sender::new(()),
        }
    }

    pub(crate) fn current(&self) -> Arc<Generation> {
        self.current.load_full()
    }

    pub(crate) fn finish_login(&self, source: usize, result: Result<Login, Error>, costly: bool) {
        let mut ledger = self.ledger.lock();
        match result {
            Ok(login) => self.install(&mut ledger, source, login, costly),
            Err(error) => ledger.failed(source, &error, costly),
        }
        self.login_ended.send_replace(());
    }

    fn install(&self, ledger: &mut Ledger, source: usize, login: Login, costly: bool) {
        let old = self.current();
        let was_rejected = ledger.refresh.is_rejected();
        ledger.logged_in(source, &login, old.expires_at, costly);
        let (serial, expires_at) = (ledger.refresh.serial(), login.expires_at);
        if login.access == *old.access {
            if was_rejected {
                // The fault may lie with one server behind a balancer. Open watches can stay.
                old.pool.redial();
            }
            self.current.store(Arc::new(Generation { serial, expires_at, ..(*old).clone() }));
            return;
        }
        let new = Generation {
            number: old.number + 1,
            serial,
            pool: Arc::new(old.pool.successor(login.dialer)),
            access: Arc::new(login.access),
            expires_at,
        };
        ledger.announce(&new);
        // In this order, so that the watches find the new generation when they resume.
        self.current.store(Arc::new(new));
        old.pool.end_watches();
    }

    pub(crate) fn retire_connections(&self) {
        let mut ledger = self.ledger.lock();
        if ledger.retired_at.is_some_and(|at| now() < at + RETIREMENT_GAP) {
            return;
        }
        ledger.retired_at = Some(now());
        ledger.retirements += 1;
        let old = self.current();
        let pool = Arc::new(Pool::new(old.pool.dialer()));
        self.current.store(Arc::new(Generation { pool, ..(*old).clone() }));
        old.pool.condemn();
        tracing::debug!("retired the connections");
    }

    pub(crate) fn accepted(&self, serial: u64) {
        let mut ledger = self.ledger.lock();
        if ledger.refresh.accepted(serial) {
            self.wake_keeper.notify_one();
        }
        if serial == ledger.refresh.serial() {
            let active = ledger.refresh.active();
            ledger.troubles.clear(|kind, of| kind == TroubleKind::Unauthorized || of > active);
        }
    }

    /// Asks for a login after a 401, and says whether one has succeeded in time for a replay.
    pub(crate) async fn log_in_after(&self, serial: u64) -> bool {
        let since = now();
        let mut ended = self.login_ended.subscribe();
        if self.ledger.lock().refresh.rejected(serial) {
            self.wake_keeper.notify_one();
        }
        loop {
            let verdict = self.ledger.lock().refresh.verdict(serial, since, now());
            match verdict {
                Verdict::Replay => return true,
                Verdict::GiveUp => return false,
                Verdict::Wait(until) => {
                    let _ = tokio::time::timeout_at(until.into(), ended.changed()).await;
                }
            }
        }
    }

    /// Notes a 401 that goes to the caller.
    pub(crate) fn still_rejected(&self, serial: u64) {
        let mut ledger = self.ledger.lock();
        if ledger.refresh.rejected(serial) {
            let name = &ledger.sources[ledger.refresh.active()].name;
            let cause = format!("the server rejects the credentials of source {name:?} (401)");
            // One trouble, however many sources take turns at being rejected.
            ledger.troubles.raise(TroubleKind::Unauthorized, 0, cause);
            self.wake_keeper.notify_one();
        }
    }

    pub(crate) fn status(&self) -> Status {
        let ledger = self.ledger.lock();
        let current = self.current.load();
        Status {
            source: ledger.sources[ledger.refresh.active()].name.clone(),
            generation: current.number,
            expires_at: current.expires_at,
            sources: ledger.sources.clone(),
            retirements: ledger.retirements,
            trouble: ledger.troubles.gravest(),
        }
    }
}
