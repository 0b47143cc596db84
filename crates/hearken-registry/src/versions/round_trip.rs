//! Whether an object comes back from every other version as it was.

use std::fmt;

use serde_json::Value;

use super::{conversions::Conversions, sample::Sample, version::Fault};
use crate::diff;

/// For each version.
const SAMPLES: u64 = 256;

/// A round trip that went wrong. It names the field, and quotes the object.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RoundTripError(pub(super) String);

/// A test that returns the error prints this.
impl fmt::Debug for RoundTripError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn of_samples(conversions: &Conversions) -> Result<(), RoundTripError> {
    if let Some(mistake) = conversions.mistakes().pop() {
        return Err(RoundTripError(mistake));
    }
    for version in conversions.versions() {
        let kind = &conversions.crd().spec.names.kind;
        let mut samples = Vec::from_iter((0..SAMPLES).map(|seed| Sample::new(version, kind, seed)));
        // A conversion may refuse what the API server would have refused before it.
        samples.retain(|Sample { object, is_valid }| {
            let is_refused = |to| matches!(conversions.attempt(object, to), Err(Fault::Refused(_)));
            conversions.known(object).is_ok() && (*is_valid || !conversions.names().any(is_refused))
        });
        if samples.is_empty() {
            return Err(RoundTripError(format!(
                "no object that was made from the schema of {} fits its type and its conversions; \
                 give `check_round_trip` objects of your own",
                version.name
            )));
        }
        // The smallest object that fails is the easiest to understand.
        samples.sort_by_cached_key(|sample| sample.object.to_string().len());
        samples.iter().try_for_each(|sample| of_object(conversions, &sample.object))?;
    }
    Ok(())
}

pub(super) fn of_object(conversions: &Conversions, object: &Value) -> Result<(), RoundTripError> {
    let failed = |what: String| RoundTripError(format!("{what}\nThe object was {object}"));
    let home = conversions.versions().find(|version| object["apiVersion"] == version.api_version);
    let home = &home.ok_or_else(|| failed("it is of none of these versions".to_owned()))?.name;
    for other in conversions.names().filter(|other| *other != home.as_str()) {
        let trip = || {
            let there = conversions.pruned(conversions.attempt(object, other)?);
            let back = conversions.pruned(conversions.attempt(&there, home)?);
            Ok::<_, Fault>((conversions.known(object)?, conversions.known(&back)?))
        };
        let way = format!("on the way from {home} to {other} and back");
        let (before, after) = trip().map_err(|fault| match fault {
            Fault::Unfit(cause) | Fault::Refused(cause) => {
                failed(format!("a conversion fails {way}: {cause}"))
            }
            Fault::Panicked => failed(format!("a conversion panics {way}")),
        })?;
        if let Some(field) = diff(Some(&before), Some(&after)).into_iter().next() {
            let [old, new] = [field.old, field.new].map(Option::unwrap_or_default);
            let fate = if new.is_null() { "is lost" } else { "changes" };
            return Err(failed(format!("{} {fate} {way}: {old} becomes {new}", field.path)));
        }
    }
    Ok(())
}
