//! The driver of [`Refresh`](crate::refresh::Refresh). All logins happen here, one at a time, so
//! a request that is cancelled never takes a login down with it.

use std::{sync::Arc, time::Instant};

use crate::{
    Error, ErrorKind,
    generation::{Ledger, Shared, now},
    limits::{FILE_POLL, Timeouts},
    login::Reader,
};

pub(crate) struct Keeper {
    pub shared: Arc<Shared>,
    readers: Vec<Reader>,
}

impl Keeper {
    /// Logs in at the first source that works, and returns its default namespace too.
    pub(crate) async fn start(
        mut readers: Vec<Reader>,
        names: Vec<String>,
        timeouts: Timeouts,
    ) -> Result<(Self, String), Error> {
        let mut failures: Vec<(Error, bool)> = Vec::new();
        for (source, reader) in readers.iter_mut().enumerate() {
            let mut result = reader.log_in(true, None).await;
            // Other failures would only repeat themselves, but a plugin may well hang just once.
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Timeout) {
                result = reader.log_in(true, None).await;
            }
            let login = match result {
                Ok(login) => login,
                Err(error) => {
                    failures.push((error, reader.is_costly()));
                    continue;
                }
            };
            let mut ledger = Ledger::new(names);
            for (failed, (error, costly)) in failures.iter().enumerate() {
                ledger.failed(failed, error, *costly);
            }
            let namespace = login.namespace.clone();
            let shared = Shared::new(ledger, source, login, reader.is_costly(), timeouts);
            return Ok((Self { shared: Arc::new(shared), readers }, namespace));
        }
        if let [(error, _)] = failures.as_slice() {
            return Err(error.clone());
        }
        let causes =
            names.iter().zip(&failures).map(|(name, (error, _))| format!("{name}: {error}"));
        let causes = causes.collect::<Vec<_>>().join("; ");
        let kind = failures.first().map_or(ErrorKind::Config, |(error, _)| error.kind());
        Err(Error::new(kind, format!("no source gives credentials: {causes}")))
    }

    pub(crate) async fn run(mut self) {
        let mut poll_at = now() + FILE_POLL;
        loop {
            if poll_at <= now() {
                self.poll_files().await;
                poll_at = now() + FILE_POLL;
            }
            let attempt = self.shared.ledger.lock().refresh.start(now());
            let Some(attempt) = attempt else {
                self.rest(poll_at).await;
                continue;
            };
            let reader = &mut self.readers[attempt.source];
            let result = reader.log_in(attempt.reuse, attempt.patience).await;
            self.shared.finish_login(attempt.source, result, reader.is_costly());
        }
    }

    async fn poll_files(&self) {
        // A change at a lesser source is no reason to leave a better one.
        let active = self.shared.ledger.lock().refresh.active();
        for (source, reader) in self.readers.iter().enumerate().take(active + 1) {
            if reader.files_changed().await {
                self.shared.ledger.lock().refresh.files_changed(source);
            }
        }
    }

    async fn rest(&self, poll_at: Instant) {
        let next = self.shared.ledger.lock().refresh.next();
        let until = next.map_or(poll_at, |(at, _)| at.min(poll_at));
        let _ = tokio::time::timeout_at(until.into(), self.shared.wake_keeper.notified()).await;
    }
}
