//! What a start would do for the objects that exist.

use hearken_registry::{Cause, Forecast, HandlerSet, Situation};
use hearken_watch::RawObject;
use jiff::Timestamp;
use kube_client::Client;

use super::{Survey, SurveyError, label, objects::presence};
use crate::{Callback, cluster::Version, error::guard, report::redact};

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

impl Survey<'_> {
    /// The calls that a start would make if each succeeded, for each object that would get any or
    /// be parked. It only lists objects and asks filters, so it cannot foresee what follows from
    /// the handlers' own edits.
    ///
    /// # Errors
    /// A list failed.
    pub async fn plan(&self, client: &Client) -> Result<Vec<ObjectPlan>, SurveyError> {
        let (mut plans, now) = (Vec::new(), Timestamp::now());
        for (kind, set) in self.handled() {
            self.visit(client, kind, |raw| {
                let (calls, parked) =
                    foresee(&set, &raw, now).unwrap_or_else(|why| (Vec::new(), Some(why)));
                if !calls.is_empty() || parked.is_some() {
                    plans.push(ObjectPlan {
                        kind: kind.resource.kind.clone(),
                        resource: label(kind),
                        namespace: raw.namespace().map(str::to_owned),
                        name: raw.name().to_owned(),
                        calls,
                        parked,
                    });
                }
            })
            .await?;
        }
        Ok(plans)
    }
}

fn foresee(
    set: &HandlerSet<Callback>,
    raw: &RawObject,
    now: Timestamp,
) -> Result<(Vec<PlannedCall>, Option<String>), String> {
    let object = Version::parse(raw.clone()).map_err(|error| error.to_string())?.object;
    let mut situation = Situation::at(now);
    situation.presence = match presence(set, &object) {
        Some(presence) => presence,
        None => return Ok((Vec::new(), None)),
    };
    let forecast = guard(|| Forecast::of(set, &object, situation, |h, o| (h.action.fits)(o)));
    let forecast = forecast.map_err(|error| redact(&format!("a filter {error}"), &object))?;
    let calls = forecast.calls.into_iter().map(|(position, at)| PlannedCall {
        handler: set[position].id.clone(),
        cause: set[position].cause,
        at,
    });
    Ok((calls.collect(), forecast.parked.map(|parked| parked.to_string())))
}
