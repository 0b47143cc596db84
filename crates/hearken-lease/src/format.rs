//! What a Lease stores. Later releases must go on reading this.
//!
//! This is version 1. With more than one shard, each replica also announces itself in a
//! *membership Lease*.
//!
//! ```yaml
//! apiVersion: coordination.k8s.io/v1
//! kind: Lease
//! metadata:
//!   name: widgets.example.com-shard-3
//!   labels:
//!     hearken-operator: widgets.example.com
//!   annotations:
//!     hearken-layout: '{"v":1,"shards":12,"namespaces":"lab,shop"}'
//! spec:
//!   holderIdentity: operator-7d9c-x2b4_5f0c3a91d27e8b46
//!   leaseDurationSeconds: 15
//!   leaseTransitions: 2
//!   acquireTime: "2026-01-05T10:00:00.000000Z"
//!   renewTime: "2026-01-05T10:20:02.000000Z"
//! ```
//!
//! | Part | Rule |
//! |---|---|
//! | `STEM` | The operator's name, if that is a DNS subdomain of at most 63 characters without `-shard-` or `-member-`. Otherwise its first 46 characters in lower case, with `-` for all but ASCII letters and digits, then `-` and the name's hash; leading `-` are dropped. |
//! | Names | `STEM` for shard 0, `STEM-shard-I` for the others, and `STEM-member-HASH` for a membership Lease, with the hash of the replica's identity. The label's value is `STEM`. |
//! | `STEM-shard-takeover` | Its holder asks all others to stand by. It then holds `STEM`, as a leader of one shard. |
//! | `STEM-shard-standby` | With one shard, its holder offers to replace a deaf leader. |
//! | `STEM-shard-pause` | Nobody holds it. The operator is paused while it has the annotation `hearken-pause`, whatever the value. Its `hearken-layout` has the namespaces that the command `pause` was given. |
//! | `hearken-pause` | JSON with the time, the host and the reason: `{"since":"2026-01-05T10:00:00Z","by":"laptop","reason":""}`. |
//! | `hearken-pause-confirmed` | On the same Lease, the last 512 replicas that have paused, each with the work that it still has under way: `[{"replica":"operator-7d9c-x2b4_5f0c3a91d27e8b46","running":0}]`. |
//! | `holderIdentity` | The host name, `_` and 16 random hex digits. A released Lease has none. |
//! | `namespaces` | Sorted and joined with commas, or `*` for all. Past 200 bytes it is cut, and ends in `#` and the hash of the whole. |
//! | `deaf` | Optional, in `hearken-layout`: the sorted names of the holder's failing checks, such as `["watch/widgets.example.com/shop"]`. More than 16 are stored as `["*"]`. |
//! | `takeOver` | Optional, in `hearken-layout`: `true` if the holder runs with `--take-over`. |
//! | Unknown names | A Lease with the label and any other name is ignored. |
//! | Unknown fields | Ignored in `hearken-layout`. Other labels and annotations are kept. |
//! | Another `v`, or damaged JSON | Its holder counts as a replica that differs. |
//! | No `hearken-layout` | Its holder counts as a leader of one shard, so another election library's Lease of the same name is waited out. |
//! | Hash | 64-bit FNV-1a of the UTF-8 bytes, then MurmurHash3's 64-bit finalizer. In text it is 16 hex digits. |
//! | An object's shard | The hash of `NAMESPACE/NAME`, modulo N. The namespace is empty for a cluster-scoped object. |
//!
//! A replica deletes its membership Lease when it stops or stands by, and the holder of shard 0
//! deletes those that have expired. All other Leases are released, never deleted.

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde::{Deserialize, Serialize};

use crate::{deafness::Deafness, hash::hash, names::LABEL, timings::Timings};

const ANNOTATION: &str = "hearken-layout";
const VERSION: u32 = 1;
const MAX_NAMESPACES_TEXT: usize = 200;

/// How a replica divides the work. Only replicas with equal layouts may work at the same time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    v: u32,
    pub(crate) shards: u32,
    pub(crate) namespaces: String,
}

impl Layout {
    pub(crate) fn new(shards: u32, namespaces: &BTreeSet<String>) -> Self {
        let mut text = namespaces.iter().map(String::as_str).collect::<Vec<_>>().join(",");
        if namespaces.is_empty() {
            text.push('*');
        } else if text.len() > MAX_NAMESPACES_TEXT {
            let start = &text[..text.floor_char_boundary(MAX_NAMESPACES_TEXT)];
            text = format!("{start}#{:016x}", hash(&[&text]));
        }
        Self { v: VERSION, shards, namespaces: text }
    }

    /// Marks `lease` as one of the operator's, with this layout.
    pub(crate) fn stamp(&self, lease: &mut Lease, label: &str, notes: &Notes) {
        let text = serde_json::to_string(&Annotation { layout: self, notes }).unwrap_or_default();
        lease.metadata.annotations.get_or_insert_default().insert(ANNOTATION.into(), text);
        lease.metadata.labels.get_or_insert_default().insert(LABEL.into(), label.into());
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.shards == 1 { "" } else { "s" };
        write!(f, "{} shard{plural} over namespaces {:?}", self.shards, self.namespaces)
    }
}

/// What a Lease says of its holder's layout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Stamp {
    Known(Layout),
    /// Written by another election library.
    Absent,
    /// Damaged, or from a later format.
    Unreadable,
}

impl Stamp {
    pub(crate) fn agrees_with(&self, ours: &Layout) -> bool {
        match self {
            Self::Known(theirs) => theirs == ours,
            Self::Absent => ours.shards == 1,
            Self::Unreadable => false,
        }
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(layout) => layout.fmt(f),
            Self::Absent => f.write_str("plain leader election"),
            Self::Unreadable => f.write_str("a layout that this release cannot read"),
        }
    }
}

/// What a Lease says of its holder beside the layout. It is stored in the same annotation, which a
/// holder of any release overwrites whole, so it never describes an earlier holder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Notes {
    #[serde(skip_serializing_if = "Deafness::is_none")]
    pub(crate) deaf: Deafness,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) take_over: bool,
}

#[derive(Serialize)]
struct Annotation<'a> {
    #[serde(flatten)]
    layout: &'a Layout,
    #[serde(flatten)]
    notes: &'a Notes,
}

/// One version of a Lease. Its timestamps are left out, since no decision trusts another's clock.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) version: String,
    pub(crate) holder: Option<String>,
    pub(crate) duration: Duration,
    pub(crate) stamp: Stamp,
    pub(crate) notes: Notes,
    /// Kept so that an update preserves what others added.
    pub(crate) lease: Arc<Lease>,
}

impl Record {
    pub(crate) fn read(lease: Lease, default_duration: Duration) -> Self {
        let spec = lease.spec.as_ref();
        let holder = spec.and_then(|s| s.holder_identity.clone()).filter(|h| !h.is_empty());
        let seconds = spec.and_then(|s| s.lease_duration_seconds?.try_into().ok());
        let duration = seconds.map_or(default_duration, Duration::from_secs).min(Timings::LONGEST);
        let text = lease.metadata.annotations.as_ref().and_then(|all| all.get(ANNOTATION));
        let stamp = match text.map(|text| hearken_json::from_str::<Layout>(text)) {
            None => Stamp::Absent,
            Some(Ok(layout)) if layout.v == VERSION => Stamp::Known(layout),
            Some(_) => Stamp::Unreadable,
        };
        let notes = text.and_then(|text| hearken_json::from_str(text).ok()).unwrap_or_default();
        let version = lease.metadata.resource_version.clone().unwrap_or_default();
        Self { version, holder, duration, stamp, notes, lease: Arc::new(lease) }
    }
}

/// What a replica writes about itself.
#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) identity: String,
    pub(crate) layout: Layout,
    pub(crate) timings: Timings,
    pub(crate) takes_over: bool,
}

impl Holder {
    /// Takes or renews `lease`.
    pub(crate) fn sign(&self, lease: &mut Lease, label: &str, notes: &Notes, mut now: Timestamp) {
        self.layout.stamp(lease, label, notes);
        let spec = lease.spec.get_or_insert_default();
        // The server drops an update that changes nothing, and nobody would see that renewal.
        if spec.renew_time.as_ref().is_some_and(|t| t.0.as_microsecond() == now.as_microsecond()) {
            now = now.saturating_add(SignedDuration::from_micros(1)).unwrap_or(now);
        }
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = Some(MicroTime(now));
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = Some(MicroTime(now));
        spec.lease_duration_seconds = Some(self.timings.duration.as_secs_f64().ceil() as i32);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn layout() -> Layout {
        Layout::new(12, &["shop".into(), "lab".into()].into())
    }

    fn holder() -> Holder {
        Holder {
            identity: "pod_1".into(),
            layout: layout(),
            timings: Timings::default(),
            takes_over: false,
        }
    }

    #[test]
    fn notes_are_stored_beside_the_layout_and_replaced_with_it() {
        let mut lease = Lease::default();
        let notes = Notes { deaf: Deafness::new(["watch/b", "watch/a"]), take_over: true };
        for (notes, text) in
            [(notes, r#","deaf":["watch/a","watch/b"],"takeOver":true"#), (Notes::default(), "")]
        {
            holder().sign(&mut lease, "widgets", &notes, Timestamp::UNIX_EPOCH);
            let stored = format!(r#"{{"v":1,"shards":12,"namespaces":"lab,shop"{text}}}"#);
            assert_eq!(lease.metadata.annotations.as_ref().unwrap()[ANNOTATION], stored);
            let record = Record::read(lease.clone(), Duration::ZERO);
            assert_eq!((record.stamp, record.notes), (Stamp::Known(layout()), notes));
        }
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let mut lease = Lease::default();
        for _ in 0..2 {
            holder().sign(&mut lease, "widgets", &Notes::default(), Timestamp::UNIX_EPOCH);
        }
        let stored = json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {
                "labels": { "hearken-operator": "widgets" },
                "annotations": { "hearken-layout": r#"{"v":1,"shards":12,"namespaces":"lab,shop"}"# },
            },
            "spec": {
                "holderIdentity": "pod_1",
                "leaseDurationSeconds": 15,
                "leaseTransitions": 0,
                "acquireTime": "1970-01-01T00:00:00.000000Z",
                "renewTime": "1970-01-01T00:00:00.000001Z",
            },
        });
        assert_eq!(serde_json::to_value(&lease).unwrap(), stored);
    }

    #[test]
    fn new_fields_are_ignored_and_new_versions_disagree() {
        for (text, agrees) in [
            (r#"{"v":1,"shards":12,"namespaces":"lab,shop","later":true}"#, true),
            (r#"{"v":1,"shards":12,"namespaces":"lab,shop","deaf":7}"#, true),
            (r#"{"v":2,"shards":12,"namespaces":"lab,shop"}"#, false),
            (r#"{"v":1,"shards":12,"namespaces":"lab"}"#, false),
            ("[", false),
        ] {
            let mut lease = Lease::default();
            lease.metadata.annotations = Some([(ANNOTATION.into(), text.into())].into());
            assert_eq!(Record::read(lease, Duration::ZERO).stamp.agrees_with(&layout()), agrees);
        }
    }

    #[test]
    fn long_lists_of_namespaces_stay_short_and_distinct() {
        let layout = |n| Layout::new(1, &(1000..n).map(|n| format!("team-{n}")).collect());
        assert_ne!(layout(3000), layout(3001));
        assert_eq!(layout(3000).namespaces.len(), MAX_NAMESPACES_TEXT + 17);
    }
}
