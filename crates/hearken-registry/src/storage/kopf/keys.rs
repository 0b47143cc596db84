//! The annotation keys that kopf makes from ids.

use base64::{Engine as _, engine::general_purpose::STANDARD_NO_PAD};
use blake2::{Blake2b, Digest as _, digest::consts::U4};

use crate::Object;

pub(super) const DOMAIN: &str = "kopf.zalando.org";
pub(super) const DIFF_BASE: &str = "last-handled-configuration";
pub(super) const TOUCH: &str = "touch-dummy";
pub(super) const MARKER: &str = "kopf-managed";

const NAME_CHARS: usize = 63;

/// Whether every kopf operator knows this prefix for kopf's without a marker.
pub(super) fn is_kopfs(prefix: &str) -> bool {
    prefix.strip_suffix(DOMAIN).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// The annotation that tells other operators to ignore this prefix, if kopf writes one.
pub(super) fn marker(prefix: &str) -> Option<String> {
    (!prefix.starts_with("kopf.")).then(|| format!("{prefix}/{MARKER}"))
}

/// A Deployment's annotations are copied to its ReplicaSets, which therefore use other keys.
pub(super) fn on(object: &Object, id: &str) -> String {
    let mut owners = object.meta("ownerReferences").as_array().into_iter().flatten();
    let copied = object.kind() == "ReplicaSet" && owners.any(|owner| owner["kind"] == "Deployment");
    format!("{id}{}", if copied { "-ofDRS" } else { "" })
}

/// The current key, and then the first format's if it is wanted and differs.
pub(super) fn keys(prefix: &str, id: &str, v1: bool) -> Vec<String> {
    let safe = id.replace('/', ".").replace(['<', '>'], "_");
    let chars = safe.chars().count();
    let key = |room: isize, hashed: &str| {
        if chars.cast_signed() <= room {
            return format!("{prefix}/{safe}");
        }
        let suffix = suffix(hashed);
        let kept = room - suffix.len().cast_signed();
        // As in a Python slice, a negative count is taken from the end.
        let kept = usize::try_from(kept).unwrap_or_else(|_| chars.saturating_add_signed(kept));
        format!("{prefix}/{}{suffix}", String::from_iter(safe.chars().take(kept)))
    };
    let room = NAME_CHARS.cast_signed();
    let mut keys = vec![key(room, id)];
    keys.extend(v1.then(|| key(room - prefix.len().cast_signed() - 1, &safe)));
    keys.dedup();
    keys
}

fn suffix(text: &str) -> String {
    let hash = STANDARD_NO_PAD.encode(Blake2b::<U4>::digest(text));
    format!("-{}", hash.replace('+', "-").replace('/', "."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(prefix: &str, id: &str) -> Vec<String> {
        let name = |key: &String| key.strip_prefix(&format!("{prefix}/")).unwrap().to_owned();
        keys(prefix, id, true).iter().map(name).collect()
    }

    #[test]
    fn keys_are_those_that_kopf_makes() {
        let (a, x) = (|n| "a".repeat(n), |n| "x".repeat(n));
        for (id, expected) in [
            ("fn/spec.size".to_owned(), vec!["fn.spec.size".to_owned()]),
            ("outer.<locals>.inner".to_owned(), vec!["outer._locals_.inner".to_owned()]),
            (a(46), vec![a(46)]),
            (a(47), vec![a(47), format!("{}-L2I79Q", a(39))]),
            (
                format!("create_fn/{}", x(45)),
                vec![format!("create_fn.{}", x(45)), format!("create_fn.{}-aZxpTQ", x(29))],
            ),
            (
                format!("create_fn/{}", x(60)),
                vec![format!("create_fn.{}-GlVsjg", x(46)), format!("create_fn.{}-kOeA1w", x(29))],
            ),
        ] {
            assert_eq!(names(DOMAIN, &id), expected, "{id}");
        }
        assert_eq!([suffix("1"), suffix("11")], ["-.JQsBw", "-W-tuAA"]);
    }

    #[test]
    fn a_long_prefix_stores_the_diff_base_twice() {
        let prefix = "a-rather-long-operator-name.example.com";
        assert_eq!(names(prefix, DIFF_BASE), [DIFF_BASE, "last-handled-con-a.A3qw"]);
        assert_eq!(keys(prefix, DIFF_BASE, false).len(), 1);
    }

    #[test]
    fn a_prefix_that_leaves_no_room_cuts_from_the_end() {
        let expected = format!("abcdef{}", suffix("abcdefgh"));
        assert_eq!(names(&"p".repeat(57), "abcdefgh"), ["abcdefgh", &expected]);
    }

    #[test]
    fn only_a_deployments_replica_set_has_keys_of_its_own() {
        let owned_by = |kind| {
            let metadata = json!({ "ownerReferences": [{ "kind": kind }] });
            on(&Object::new(json!({ "kind": "ReplicaSet", "metadata": metadata })), DIFF_BASE)
        };
        assert_eq!(owned_by("Deployment"), "last-handled-configuration-ofDRS");
        assert_eq!(owned_by("Rollout"), DIFF_BASE);
    }
}
