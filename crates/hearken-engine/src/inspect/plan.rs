//! What a start would do for the objects that exist.

use hearken_registry::Cause;
use jiff::Timestamp;
use kube_client::Client;

use super::{
    InspectError, Inspector,
    rehearsal::{Rehearsal, first_news},
};
use crate::{
    model::{Reason, Version, redact},
    object::Lifecycle,
};

/// What a start would do for one object.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectPlan {
    /// Its kind, such as `Widget`.
    pub kind: String,
    /// Its resource, such as `widgets.example.com`.
    pub resource: String,
    /// Its namespace, unless the kind is cluster-scoped.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
    /// The calls, in order. A handler that repeats, such as a timer, is here once.
    pub calls: Vec<PlannedCall>,
    /// Why nothing more would be done for it.
    pub parked: Option<String>,
    /// A handler that would not be called because it has given up, with its last error.
    pub gave_up: Option<String>,
    /// Why it is paused.
    pub paused: Option<String>,
}

/// A call that would be made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlannedCall {
    /// The handler's id.
    pub handler: String,
    /// Why it would run.
    pub cause: Cause,
    /// When, if it must wait for a retry or a delay.
    pub at: Option<Timestamp>,
}

impl Inspector<'_> {
    /// The calls that a start would make if each succeeded, for each object that would get any, be
    /// parked, is paused, or has a handler that gave up. It only lists objects and asks filters, so it
    /// cannot foresee what follows from the handlers' own edits.
    ///
    /// # Errors
    /// A list failed.
    pub async fn plan(&self, client: &Client) -> Result<Vec<ObjectPlan>, InspectError> {
        let (mut plans, now) = (Vec::new(), Timestamp::now());
        for kind in self.handled() {
            self.check_selector(client, kind).await?;
            self.visit(client, kind, |raw| {
                let Some(news) = first_news(kind, &raw) else { return };
                let Rehearsal { calls, parked, .. } =
                    Rehearsal::of(kind, Lifecycle::new(raw.clone()), news, false, now);
                let calls = Vec::from_iter(calls.into_iter().map(|(call, at)| PlannedCall {
                    handler: call.id().to_owned(),
                    cause: call.cause,
                    at: (at > now).then_some(at),
                }));
                let trouble = first_news(kind, &raw)
                    .and_then(|news| Rehearsal::trouble_of(kind, &raw, news, now));
                let [gave_up, paused] = [Reason::GaveUp, Reason::Paused].map(|reason| {
                    let trouble = trouble.as_ref().filter(|it| it.reason == reason)?;
                    Some(redact(&trouble.detail, &Version::parse(raw.clone()).ok()?.object))
                });
                if !calls.is_empty() || parked.is_some() || gave_up.is_some() || paused.is_some() {
                    plans.push(ObjectPlan {
                        kind: kind.resource.kind.clone(),
                        resource: kind.label.clone(),
                        namespace: raw.namespace().map(str::to_owned),
                        name: raw.name().to_owned(),
                        calls,
                        parked,
                        gave_up,
                        paused,
                    });
                }
            })
            .await?;
        }
        Ok(plans)
    }
}
