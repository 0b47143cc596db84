//! Whether the engine is keeping up, and when to stop trying.
//!
//! A watch's check also fails once a filter or an index has blocked it for `queue_alarm`. The
//! watches of objects that have left (`watch/…/left`), and of references outside the served
//! namespaces, do not fail for a missing right. Nor does `children` outside those namespaces.
//!
//! A change that has just happened is *fresh*, and what a replica finds as it starts is *backlog*.
//! Fresh changes get most of the workers' turns, and only they fail `queue`. A found object counts
//! as fresh if it shows a change that nobody has handled, such as a pending deletion.
//!
//! These troubles affect only some objects:
//!
//! | Trouble | What happens |
//! |---|---|
//! | A handler or a filter fails, panics or times out, or the server refuses a handler's edits | The object gets an Event, and is retried with backoff. |
//! | The server refuses Hearken's state or finalizer, or a webhook is unreachable | The object waits, with an Event. If it is being deleted, its cleanup goes on without the state. |
//! | An object or its stored state cannot be read | The object is *parked*: it gets an Event, and is not handled until you repair it. |
//! | The server sends a warning | It is logged once. After a write, the object gets the Event `ServerWarning`. |
//! | A kind in a store is no longer served | Handlers wait for it, and the operator is not ready. The store keeps its contents. |
//! | A namespace is no longer served, and access to it is gone | A warning names the objects that keep Hearken's finalizer or state. Run `release`. |

use std::{collections::BTreeMap, time::Duration};

use hearken_watch::{Trouble, TroubleKind};

use super::{Snapshot, WatchSnapshot, WatchUse};
use crate::model::{Class, Late, Settings};

/// A check names this many causes.
const MOST_CAUSES: usize = 5;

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

pub(crate) fn checks(snapshot: &Snapshot, settings: &Settings) -> Vec<Check> {
    let watches = snapshot.watches.iter().filter_map(|watch| check_watch(watch, settings));
    let unplanned = (!snapshot.planned).then(|| Check {
        name: "watch".to_owned(),
        problem: Some("kinds and namespaces are not known yet".to_owned()),
    });
    watches.chain(unplanned).chain(own_checks(snapshot, settings)).collect()
}

fn check_watch(watch: &WatchSnapshot, settings: &Settings) -> Option<Check> {
    let mut name = format!("watch/{}", watch.kind);
    name.extend(watch.namespace.iter().flat_map(|namespace| ["/", namespace]));
    let trouble = trouble(watch);
    match watch.used_for {
        WatchUse::Scope => name = "namespaces".to_owned(),
        WatchUse::Kind { .. } => {}
        // These come and go, and a right that they lack is the trouble of the objects that need them.
        _ if trouble.is_none_or(|trouble| trouble.kind == TroubleKind::Forbidden) => return None,
        WatchUse::Leftovers => name.push_str("/left"),
        WatchUse::Dependencies => {}
    }
    let problem = match trouble {
        // The stream is not being polled, so it cannot know.
        _ if watch.busy_for >= settings.queue_alarm => {
            Some(format!("a filter or an index has blocked it for {} s", watch.busy_for.as_secs()))
        }
        Some(trouble) => (!trouble.quiet).then(|| trouble.to_string()),
        None if watch.status.as_ref().is_some_and(|status| status.synced) => None,
        None => Some("the first list is not complete".to_owned()),
    };
    Some(Check { name, problem })
}

fn trouble(watch: &WatchSnapshot) -> Option<&Trouble> {
    watch.status.as_ref()?.trouble.as_ref()
}

/// The checks that nothing else logs. A watch logs its own troubles.
pub(crate) fn own_checks(snapshot: &Snapshot, settings: &Settings) -> Vec<Check> {
    let discovery = snapshot.discovery.iter();
    let mut checks = Vec::from_iter(discovery.map(|(kind, problem)| Check {
        name: format!("discovery/{kind}"),
        problem: problem.clone(),
    }));

    // Only fresh changes count, since a backlog is normal after a start or a take-over. The backlog
    // goes by the most recently written. Edits that this replica saw as a standby in the last 60 s,
    // and listed objects that look changed, count as fresh, though later changes pass them.
    let (waiting, waited) = snapshot.load.queues[Class::Fresh as usize];
    let problem = (waiting > 0 && waited >= settings.queue_alarm).then(|| {
        let oldest = snapshot.calls.iter().max_by_key(|(_, age)| *age);
        let oldest = oldest.map(|(call, age)| format!("; {call} has run for {} s", age.as_secs()));
        let oldest = oldest.unwrap_or_default();
        format!("{waiting} changes wait for a worker, the first for {} s{oldest}", waited.as_secs())
    });
    checks.push(Check { name: "queue".to_owned(), problem });
    checks.push(Check { name: "writes".to_owned(), problem: late_writes(snapshot) });
    checks.push(Check { name: "children".to_owned(), problem: snapshot.denial.clone() });
    checks
}

fn late_writes(snapshot: &Snapshot) -> Option<String> {
    let extent = |Late { objects, oldest, age }: &Late| {
        format!("objects that wait: {objects}; {} has for {} s", oldest.name, age.as_secs())
    };
    let failing = snapshot.load.failing.iter().take(MOST_CAUSES);
    let failing = failing.map(|(late, cause)| format!("{cause} [{}]", extent(late)));
    let unanswered = snapshot.load.unanswered.iter().map(|late| {
        let kind = snapshot.kinds.iter().find(|(id, _)| *id == late.oldest.kind);
        let kind = kind.map_or("an object", |(_, label)| label);
        format!("cannot write {kind} yet: the API server has not answered [{}]", extent(late))
    });
    let causes = Vec::from_iter(failing.chain(unanswered));
    (!causes.is_empty()).then(|| causes.join("; "))
}

/// Whether a watch that the operator is meant to have is forbidden, or else the error to end with
/// if it has been shut out of a kind for too long: by a 401 anywhere, or by a 403 everywhere on a
/// kind that is required. A restart would cure nothing else.
pub(crate) fn lockout(snapshot: &Snapshot, settings: &Settings) -> Result<bool, AccessError> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for watch in &snapshot.watches {
        let required = match watch.used_for {
            WatchUse::Scope => true,
            WatchUse::Kind { required } => required,
            WatchUse::Leftovers | WatchUse::Dependencies => continue,
        };
        kinds.entry((&watch.kind, required)).or_default().push(trouble(watch));
    }
    let mut any_forbidden = false;
    for ((_, required), troubles) in kinds {
        let of = |kind| troubles.iter().flatten().filter(move |trouble| trouble.kind == kind);
        let forbidden = of(TroubleKind::Forbidden).count();
        any_forbidden |= forbidden > 0;
        let shut_out = match required && forbidden == troubles.len() {
            true => of(TroubleKind::Forbidden).max_by_key(|trouble| trouble.since),
            false => of(TroubleKind::Unauthorized).min_by_key(|trouble| trouble.since),
        };
        if let Some(&trouble) = shut_out.filter(|it| it.since.elapsed() >= settings.access_deadline)
        {
            return Err(AccessError { waited: trouble.since.elapsed(), trouble: trouble.clone() });
        }
    }
    Ok(any_forbidden)
}
