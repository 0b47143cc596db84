//! What the Lease of a pause stores. Later releases must go on reading this.

use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use super::{Confirmation, Pause};

const PAUSE: &str = "hearken-pause";
const CONFIRMED: &str = "hearken-pause-confirmed";
/// The most of a reason that is stored or shown.
pub(crate) const TEXT_CHARS: usize = 256;
/// Each process that starts during a pause adds one, so the oldest must go in the end.
const MOST_CONFIRMATIONS: usize = 512;

/// One that cannot be read still pauses, since working against somebody's will is the worse mistake.
pub(crate) fn pause(lease: &Lease) -> Option<Pause> {
    Some(hearken_json::from_str(annotation(lease, PAUSE)?).unwrap_or_default())
}

/// Earlier confirmations go, since they may be from processes that have ended.
pub(crate) fn set_pause(lease: &mut Lease, pause: Option<&Pause>) {
    let annotations = lease.metadata.annotations.get_or_insert_default();
    annotations.retain(|key, _| key != PAUSE && key != CONFIRMED);
    if let Some(pause) = pause {
        annotate(lease, PAUSE, pause);
    }
}

pub(crate) fn confirmations(lease: &Lease) -> Vec<Confirmation> {
    let text = annotation(lease, PAUSE).and(annotation(lease, CONFIRMED));
    text.and_then(|text| hearken_json::from_str(text).ok()).unwrap_or_default()
}

/// The Lease with this confirmation, unless it has that already.
pub(super) fn confirmed(lease: &Lease, confirmation: Confirmation) -> Option<Lease> {
    let mut all = confirmations(lease);
    if all.contains(&confirmation) {
        return None;
    }
    all.retain(|other| other.replica != confirmation.replica);
    all.push(confirmation);
    let mut lease = lease.clone();
    annotate(&mut lease, CONFIRMED, &all[all.len().saturating_sub(MOST_CONFIRMATIONS)..]);
    Some(lease)
}

fn annotation<'a>(lease: &'a Lease, key: &str) -> Option<&'a str> {
    lease.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

fn annotate(lease: &mut Lease, key: &str, value: impl Serialize) {
    let text = serde_json::to_string(&value).unwrap_or_default();
    lease.metadata.annotations.get_or_insert_default().insert(key.into(), text);
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;

    fn by(replica: impl ToString, running: usize) -> Confirmation {
        Confirmation { replica: replica.to_string(), running }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let mut lease = Lease::default();
        let since = Some(Timestamp::UNIX_EPOCH);
        set_pause(&mut lease, Some(&Pause { since, by: "laptop".into(), reason: "why".into() }));
        for confirmation in [by("a", 2), by("b", 0), by("a", 0)] {
            lease = confirmed(&lease, confirmation).unwrap();
        }
        assert_eq!(confirmed(&lease, by("b", 0)), None);
        let stored = json!({
            "hearken-pause": r#"{"since":"1970-01-01T00:00:00Z","by":"laptop","reason":"why"}"#,
            "hearken-pause-confirmed":
                r#"[{"replica":"b","running":0},{"replica":"a","running":0}]"#,
        });
        assert_eq!(json!(lease.metadata.annotations), stored);
        set_pause(&mut lease, None);
        assert_eq!(json!(lease.metadata.annotations), json!({}));
    }

    #[test]
    fn a_crash_loop_does_not_fill_the_lease() {
        let mut lease = Lease::default();
        set_pause(&mut lease, Some(&Pause::default()));
        for process in 0..=MOST_CONFIRMATIONS {
            lease = confirmed(&lease, by(process, 0)).unwrap();
        }
        let kept = confirmations(&lease);
        assert_eq!((kept.len(), &kept[0]), (MOST_CONFIRMATIONS, &by(1, 0)));
    }
}
