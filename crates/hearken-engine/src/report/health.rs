//! Whether the engine is keeping up, and when to stop trying.

use std::{collections::HashSet, sync::Arc, time::Duration};

use hearken_supervisor::{BoxError, Fatal, Stop};
use hearken_watch::{Monitor, Trouble, TroubleKind};
use tokio::time::{Instant, sleep};

use crate::{core::Core, work::Class};

const TICK: Duration = Duration::from_secs(1);
/// How often a lasting 403 leads to a new login, in case the source now has a better identity.
const RELOGIN: Duration = Duration::from_secs(15);

/// One thing that must be in order for the operator to be ready.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// Such as `watch/widgets.example.com/shop`, `queue` or `writes`.
    pub name: String,
    /// What is wrong, if anything is.
    pub problem: Option<String>,
}

/// The operator was locked out for longer than
/// [`access_deadline`](crate::Settings::access_deadline).
#[derive(Clone, Debug, thiserror::Error)]
#[error("giving up after {} s: {trouble}", waited.as_secs())]
pub struct AccessError {
    waited: Duration,
    trouble: Trouble,
}

pub(crate) fn checks(core: &Core) -> Vec<Check> {
    let mut checks = Vec::new();
    let mut watch = |name: String, monitor: Option<Monitor>, busy: Duration| {
        let status = monitor.map(|monitor| monitor.status());
        let problem = match status.as_ref().and_then(|status| status.trouble.as_ref()) {
            // The stream is not being polled, so it cannot know.
            _ if busy >= core.settings.queue_alarm => {
                Some(format!("a filter or an index has blocked it for {} s", busy.as_secs()))
            }
            Some(trouble) => (!trouble.quiet).then(|| trouble.to_string()),
            None if status.as_ref().is_some_and(|status| status.synced) => None,
            None => Some("the first list is not complete".to_owned()),
        };
        checks.push(Check { name, problem });
    };
    if let follower @ Some(_) = core.plan.follower.lock().clone() {
        watch("namespaces".to_owned(), follower, Duration::ZERO);
    }
    for kind in core.plan.kinds() {
        for feed in kind.feeds() {
            watch(format!("watch/{}", feed.path(&kind)), feed.monitor(), feed.busy_for());
        }
    }
    if !core.plan.is_made() {
        let problem = Some("kinds and namespaces are not known yet".to_owned());
        checks.push(Check { name: "watch".to_owned(), problem });
    }
    checks.extend(own_checks(core));
    checks
}

/// The checks that nothing else logs. A watch logs its own troubles.
fn own_checks(core: &Core) -> Vec<Check> {
    let named = core.plan.named.lock().clone().into_iter();
    let mut checks = Vec::from_iter(
        named.map(|(kind, problem)| Check { name: format!("discovery/{kind}"), problem }),
    );

    let load = core.board.load();
    let (waiting, since) = load.waiting[Class::Fresh as usize];
    let waited =
        since.map(|since| since.elapsed()).filter(|waited| *waited >= core.settings.queue_alarm);
    let problem = waited.map(|waited| {
        let oldest = load.calls.iter().min_by_key(|(_, since)| *since);
        let oldest = oldest
            .map(|(call, since)| format!("; {call} has run for {} s", since.elapsed().as_secs()));
        let oldest = oldest.unwrap_or_default();
        format!("{waiting} changes wait for a worker, the first for {} s{oldest}", waited.as_secs())
    });
    checks.push(Check { name: "queue".to_owned(), problem });
    let problem = (!load.failing.is_empty()).then(|| load.failing.join("; "));
    checks.push(Check { name: "writes".to_owned(), problem });
    checks
}

/// Logs alarms as they start and end, and ends the operator once it has been locked out too long.
pub(crate) async fn watchdog(core: Arc<Core>, stop: Stop) -> Result<(), BoxError> {
    let mut alarmed = HashSet::new();
    let mut last_login: Option<Instant> = None;
    loop {
        tokio::select! {
            () = stop.wait() => return Ok(()),
            () = sleep(TICK) => {}
        }
        // Troubles come and go without an event, and they decide what is waited for.
        core.note_progress();
        for Check { name, problem } in own_checks(&core) {
            match problem {
                Some(cause) if alarmed.insert(name.clone()) => {
                    tracing::warn!(check = name, cause, "not ready")
                }
                None if alarmed.remove(&name) => tracing::info!(check = name, "in order again"),
                _ => {}
            }
        }

        let follower = core.plan.follower.lock().as_ref().map(|m| (true, vec![m.status().trouble]));
        let kinds = core.plan.kinds();
        let kinds =
            kinds.iter().map(|k| (!k.optional, k.feeds().iter().map(|f| f.trouble()).collect()));
        for (required, troubles) in kinds.chain(follower) {
            let forbidden =
                troubles.iter().flatten().any(|trouble| trouble.kind == TroubleKind::Forbidden);
            if forbidden && last_login.is_none_or(|at| at.elapsed() >= RELOGIN) {
                last_login = Some(Instant::now());
                (core.on_forbidden)();
            }
            if let Some(trouble) = lockout(required, troubles)
                && let waited = trouble.since.elapsed()
                && waited >= core.settings.access_deadline
            {
                return Err(Fatal::new(AccessError { waited, trouble }).into());
            }
        }
    }
}

/// What shuts us out of a kind, given each of its watches' troubles: a 401 anywhere, or a 403
/// everywhere on a kind that is required. A restart would cure nothing else.
fn lockout(required: bool, troubles: Vec<Option<Trouble>>) -> Option<Trouble> {
    let is = |trouble: &Option<Trouble>, kind| trouble.as_ref().is_some_and(|t| t.kind == kind);
    if required && troubles.iter().all(|trouble| is(trouble, TroubleKind::Forbidden)) {
        return troubles.into_iter().flatten().max_by_key(|trouble| trouble.since);
    }
    let rejected = troubles.into_iter().filter(|trouble| is(trouble, TroubleKind::Unauthorized));
    rejected.flatten().min_by_key(|trouble| trouble.since)
}
