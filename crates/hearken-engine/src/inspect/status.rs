//! Which objects are in trouble, from what is stored on them.

use hearken_registry::{Cause, Object, SetbackKind};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;

use super::{
    InspectError, Inspector, conditions,
    rehearsal::{Rehearsal, first_news},
};
use crate::{
    handler::Callback,
    model::{
        Code as _, Reason, Served, Trouble, Version, elapsed, guard, managers, outline, redact,
    },
};

/// An object that is in trouble.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectStatus {
    /// Its kind, such as `Widget`.
    pub kind: String,
    /// Its resource, such as `widgets.example.com`.
    pub resource: String,
    /// Its namespace, unless the kind is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// The worst of its troubles.
    pub state: ObjectState,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// The id of the handler that has the trouble, if one has.
    pub handler: Option<String>,
    /// The error, or what it waits for. It holds no Secret data, and may hold any character.
    pub reason: String,
    /// Since when that has been so. For a parked or paused object, it is the time of its last write.
    pub since: Option<Timestamp>,
    /// When the handler is tried again, if that is stored. It may have passed.
    pub next_try: Option<Timestamp>,
}

/// The ways for an object to be in trouble, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ObjectState {
    /// Its deletion is overdue, and nothing below explains that.
    Terminating,
    /// A handler waits for something.
    Waiting,
    /// A handler or a filter has failed, and will be retried.
    Failing,
    /// A handler has given up.
    GaveUp,
    /// It has the annotation that pauses it.
    Paused,
    /// Its content or its state cannot be read.
    Parked,
}

impl ObjectState {
    /// A fixed word for it, which is that of the metrics where they have one.
    pub fn as_str(self) -> &'static str {
        ["terminating", "waiting", "failing", "gave_up", "paused", "parked"][self as usize]
    }
}

/// One trouble of an object.
struct Finding {
    state: ObjectState,
    handler: Option<usize>,
    reason: String,
    since: Option<Timestamp>,
    next_try: Option<Timestamp>,
}

impl Inspector<'_> {
    /// Shows `each` every object that is in trouble, and gives the number of objects that it looked
    /// at. It holds one page of a list at a time, and needs no running operator.
    ///
    /// An object with work that has yet to be tried is not in trouble.
    ///
    /// # Errors
    /// A list failed. The other kinds have been looked at all the same.
    pub async fn status(
        &self,
        client: &Client,
        mut each: impl FnMut(ObjectStatus),
    ) -> Result<usize, InspectError> {
        let (mut count, mut listed) = (0, Ok(()));
        for kind in self.handled() {
            let visit = self.visit(client, kind, |raw| {
                count += usize::from(self.examine(kind, &raw, &mut each).is_some());
            });
            listed = listed.and(visit.await);
        }
        listed.map(|()| count)
    }

    /// The handlers whose failures [`status`](Self::status) cannot see, since nothing of them is stored.
    pub fn unseen_by_status(&self) -> Vec<String> {
        let unseen = self.handled().flat_map(|kind| {
            let unseen = kind.set.iter().filter(|handler| match handler.cause {
                _ if !kind.set.writes() => true,
                Cause::Reconcile => !handler.action.derives_conditions(),
                cause => {
                    matches!(cause, Cause::Timer | Cause::Daemon | Cause::Resume | Cause::RawEvent)
                }
            });
            unseen.map(move |handler| format!("{} {:?} on {kind}", handler.cause, handler.id))
        });
        unseen.collect()
    }

    /// `None` if the operator would never hear of the object.
    fn examine(
        &self,
        kind: &Served<Callback>,
        raw: &RawObject,
        each: &mut impl FnMut(ObjectStatus),
    ) -> Option<()> {
        let (news, now) = (first_news(kind, raw)?, Timestamp::now());
        let trouble = Rehearsal::trouble_of(kind, raw, news, now);
        let version = Version::parse(raw.clone())
            .unwrap_or_else(|_| Version { object: outline(&kind.resource, raw), raw: raw.clone() });
        let terminating = version.object.is_terminating();
        let other = match terminating {
            true => self.overdue_deletion(kind, &version.object, now),
            false => from_conditions(kind, &version),
        };
        let findings = other.into_iter().chain(trouble.and_then(|it| from_machine(it, raw)));
        if let Some(worst) = findings.max_by_key(|finding| finding.state) {
            each(ObjectStatus {
                kind: kind.resource.kind.clone(),
                resource: kind.label.clone(),
                namespace: raw.namespace().map(str::to_owned),
                name: raw.name().to_owned(),
                state: worst.state,
                terminating,
                handler: worst.handler.map(|position| kind.set[position].id.clone()),
                reason: redact(&worst.reason, &version.object),
                since: worst.since,
                next_try: worst.next_try,
            });
        }
        Some(())
    }

    /// A deletion is overdue once it is as old as any other work that counts as late.
    fn overdue_deletion(
        &self,
        kind: &Served<Callback>,
        object: &Object,
        now: Timestamp,
    ) -> Option<Finding> {
        let since = object.head()["metadata"]["deletionTimestamp"].as_str()?.parse().ok();
        let since = since.filter(|at| elapsed(*at, now) >= self.setup.settings.queue_alarm)?;
        let (ours, others): (Vec<_>, Vec<_>) =
            object.finalizers().partition(|name| kind.set.owns_finalizer(name));
        let matching =
            Vec::from_iter((0..kind.set.len()).filter(|at| {
                matches!(guard(|| kind.set[*at].filter.accepts(object)), Ok(Ok(true)))
            }));
        let reason = match (ours.is_empty(), others.is_empty()) {
            (true, _) if matching.is_empty() => return None,
            (false, _) => "our finalizer holds it, and its cleanup has not finished".to_owned(),
            (true, false) => format!("the finalizers of others hold it: {}", others.join(", ")),
            (true, true) => "no finalizer holds it, so it waits for Kubernetes".to_owned(),
        };
        let mut cleanups = matching.into_iter().filter(|at| kind.set[*at].cause.is_deletion());
        let handler = cleanups.next().filter(|_| !ours.is_empty() && cleanups.next().is_none());
        let state = ObjectState::Terminating;
        Some(Finding { state, handler, reason, since: Some(since), next_try: None })
    }
}

fn from_machine(trouble: Trouble, raw: &RawObject) -> Option<Finding> {
    let state = match trouble.reason {
        Reason::Waiting => ObjectState::Waiting,
        Reason::Failing | Reason::WriteFailing => ObjectState::Failing,
        Reason::GaveUp => ObjectState::GaveUp,
        Reason::Paused => ObjectState::Paused,
        Reason::Parked => ObjectState::Parked,
        // The first is as it should be, and only a running engine can meet the rest.
        Reason::Left | Reason::Unwatched | Reason::Slowed | Reason::Blocked => return None,
    };
    Some(match trouble.setback {
        Some(it) => Finding {
            state,
            handler: Some(it.handler),
            since: it.since,
            next_try: it.retry_at,
            reason: it.message,
        },
        None => {
            let since = managers::last_write(raw);
            Finding { state, handler: None, reason: trouble.detail, since, next_try: None }
        }
    })
}

fn from_conditions(kind: &Served<Callback>, version: &Version) -> Option<Finding> {
    let conditions::Complaint { handler, kind, message, since } =
        conditions::complaint(kind, version)?;
    let state = match kind {
        SetbackKind::Waiting => ObjectState::Waiting,
        SetbackKind::Failing => ObjectState::Failing,
        SetbackKind::GaveUp => ObjectState::GaveUp,
    };
    Some(Finding { state, handler, reason: message, since, next_try: None })
}
