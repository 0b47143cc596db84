use std::cmp::Ordering;

/// Orders two resource versions of one kind.
///
/// The API server's versions are decimals of any length. An aggregated API may use anything, and
/// such versions are either equal or have no order, which is `None`.
///
/// ```
/// # use hearken_watch::compare_versions;
/// # use std::cmp::Ordering;
/// assert_eq!(compare_versions("9", "10"), Some(Ordering::Less));
/// assert_eq!(compare_versions("a", "a"), Some(Ordering::Equal));
/// assert_eq!(compare_versions("a", "b"), None);
/// assert_eq!(compare_versions("07", "8"), None);
/// ```
pub fn compare_versions(a: &str, b: &str) -> Option<Ordering> {
    if is_decimal(a) && is_decimal(b) {
        Some(a.len().cmp(&b.len()).then_with(|| a.cmp(b)))
    } else {
        (a == b).then_some(Ordering::Equal)
    }
}

/// Whether `a` is known to come before `b`.
pub(crate) fn precedes(a: &str, b: &str) -> bool {
    compare_versions(a, b) == Some(Ordering::Less)
}

/// Whether `a` is known to come no later than `b`.
pub(crate) fn is_up_to(a: &str, b: &str) -> bool {
    is_decimal(b) && (a == b || precedes(a, b))
}

pub(crate) fn is_decimal(version: &str) -> bool {
    matches!(version.as_bytes(), [b'1'..=b'9', rest @ ..] if rest.iter().all(u8::is_ascii_digit))
}
