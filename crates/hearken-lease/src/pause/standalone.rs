//! Follows the pause for a process that takes part in no election, and so has no watch on Leases.
//!
//! It reads the one Lease, and waits on a watch for a sign that it should read again. A full watch
//! would need rights on all Leases, take a share of the budget, and raise alarms where those rights
//! were never given.

use std::{convert::Infallible, fmt, pin::pin, sync::Arc, time::Duration};

use futures::AsyncBufReadExt as _;
use http::{HeaderValue, header::ACCEPT_ENCODING};
use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::PolicyRule};
use kube_client::{
    Api, Client, Error, ResourceExt as _,
    api::{ListParams, WatchParams},
    core::Request,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Follower, Pausable};
use crate::{
    names::{Key, Names, host},
    store::{GROUP, root_cause},
};

const SECOND: Duration = Duration::from_secs(1);
/// The server may hold a request for 15 s before it answers.
const READ_DEADLINE: Duration = Duration::from_secs(20);
// Each window costs two requests: a read and a watch.
/// Under the minute after which many load balancers drop a quiet connection.
const WINDOW_SECONDS: u32 = 55;
/// A watch that has fallen silent must not hide the end of a pause for long.
const PAUSED_WINDOW_SECONDS: u32 = 5;
const RETRY: Duration = Duration::from_secs(5);
const REFUSED_RETRY: Duration = Duration::from_secs(60);

/// Follows the [`Pause`](crate::Pause) of an operator that holds no Lease. Clones share their state.
#[derive(Clone)]
pub struct PauseWatch {
    api: Api<Lease>,
    name: String,
    trouble: Arc<Mutex<Option<String>>>,
}

struct Failure {
    /// The right, or the kind itself, is missing.
    refused: bool,
    cause: String,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(status) => {
                Self { refused: matches!(status.code, 403 | 404), cause: status.message.clone() }
            }
            error => Self { refused: false, cause: root_cause(&error) },
        }
    }
}

impl PauseWatch {
    /// For the pause of `operator` in `namespace`. No request is sent yet.
    pub fn new(client: Client, namespace: &str, operator: &str) -> Self {
        let trouble = Some("it is not known yet whether the operator is paused".to_owned());
        Self {
            api: Api::namespaced(client, namespace),
            name: Names::new(operator).of(&Key::Pause),
            trouble: Arc::new(trouble.into()),
        }
    }

    /// The RBAC rule that it needs in that namespace.
    pub fn rule(operator: &str) -> PolicyRule {
        PolicyRule {
            api_groups: Some(vec![GROUP.into()]),
            resources: Some(vec!["leases".into()]),
            resource_names: Some(vec![Names::new(operator).of(&Key::Pause)]),
            verbs: ["list", "watch", "update"].map(String::from).into(),
            ..PolicyRule::default()
        }
    }

    /// Why the work may be held back although no pause is stored.
    pub fn not_ready(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Keeps `work` informed, for ever. If its first read is forbidden, it says that there is no
    /// pause, and asks again every minute. Cancel safe.
    pub async fn run(&self, work: &impl Pausable) -> Infallible {
        let identity = host().unwrap_or_default();
        let (mut follower, mut last) = (Follower::new(work, &identity), None);
        let mut was_failing = false;
        loop {
            let began = Instant::now();
            match self.round(&mut follower, work).await {
                Ok(version) => {
                    was_failing = false;
                    // A watch that ends at once, with nothing changed, must not make a hot loop.
                    if std::mem::replace(&mut last, version.clone()) == version {
                        sleep_until(began + SECOND).await;
                    }
                }
                Err(failure) => {
                    let is_news = !std::mem::replace(&mut was_failing, true);
                    sleep(self.on_failure(&failure, is_news, &mut follower)).await;
                }
            }
        }
    }

    /// Reads the Lease, and waits until it may have changed. Gives the version that it read.
    async fn round(
        &self,
        follower: &mut Follower<'_>,
        work: &impl Pausable,
    ) -> Result<Option<String>, Failure> {
        let fields = format!("metadata.name={}", self.name);
        let late = |_| Failure { refused: false, cause: format!("no answer in {READ_DEADLINE:?}") };
        let params = ListParams::default().fields(&fields);
        let list = timeout(READ_DEADLINE, self.api.list(&params)).await.map_err(late)??;
        let lease = list.items.first();
        let confirmation = follower.follow(lease, Instant::now());
        *self.trouble.lock() = None;
        if let Some(confirmation) = confirmation {
            follower.on_confirmed(Follower::confirm(&self.api, confirmation).await);
        }

        let seconds = match follower.is_paused() {
            // The end of that work is to be confirmed too.
            Some(true) if work.running() > 0 => 1,
            Some(true) => PAUSED_WINDOW_SECONDS,
            _ => WINDOW_SECONDS,
        };
        let params = WatchParams::default().fields(&fields).timeout(seconds).disable_bookmarks();
        let from = list.metadata.resource_version.as_deref().unwrap_or_default();
        timeout(SECOND * (seconds + 2), self.await_sign(&params, from)).await.unwrap_or(Ok(()))?;
        Ok(lease.and_then(Lease::resource_version))
    }

    /// Whatever the watch says, and however it ends, the next read tells the truth.
    async fn await_sign(&self, params: &WatchParams, from: &str) -> Result<(), Error> {
        let request = Request::new(self.api.resource_url()).watch(params, from);
        let mut request = request.map_err(Error::BuildRequest)?;
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let client = self.api.clone().into_client();
        let mut events = pin!(client.request_stream(request).await?);
        let _event_or_end = events.fill_buf().await;
        Ok(())
    }

    /// Gives the time until the next try.
    fn on_failure(
        &self,
        failure: &Failure,
        is_news: bool,
        follower: &mut Follower<'_>,
    ) -> Duration {
        let (lease, cause) = (&self.name, format!("{:.400}", failure.cause));
        if failure.refused && follower.is_paused() != Some(true) {
            if is_news {
                tracing::info!(lease, "`pause` cannot reach this process; `check` names the right");
            }
            follower.follow(None, Instant::now());
            *self.trouble.lock() = None;
            return REFUSED_RETRY;
        }
        tracing::debug!(lease, cause, "cannot follow the pause");
        if follower.is_paused() == Some(false) {
            return RETRY;
        }
        if is_news {
            tracing::warn!(lease, "no call starts until it is known that there is no pause");
        }
        *self.trouble.lock() = Some(format!("cannot read the pause in Lease {lease:?}: {cause}"));
        SECOND
    }
}

impl fmt::Debug for PauseWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PauseWatch").field("lease", &self.name).finish_non_exhaustive()
    }
}
