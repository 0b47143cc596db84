//! Kubernetes' rules for names, checked before anything reaches a URL or a selector.

fn is_name(text: &str, limit: usize, edge: fn(char) -> bool, inner: &str) -> bool {
    text.len() <= limit
        && text.starts_with(edge)
        && text.ends_with(edge)
        && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_dns_label(text: &str) -> bool {
    is_name(text, 63, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_dns_name(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

fn is_label_text(text: &str) -> bool {
    is_name(text, 63, |c| c.is_ascii_alphanumeric(), "-_.")
}

pub(crate) fn is_qualified_name(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => is_dns_name(prefix) && is_label_text(name),
        None => is_label_text(key),
    }
}

/// Checks that a name can prefix annotations and be a label value and a field manager.
pub fn check_operator_name(name: &str) -> Result<(), String> {
    if name.len() <= 63 && is_dns_name(name) {
        return Ok(());
    }
    Err(format!(
        "bad operator name {name:?}: use a lower-case DNS name of at most 63 characters, \
         such as \"widgets.example.com\""
    ))
}

/// Checks the name of a namespace.
pub fn check_namespace(name: &str) -> Result<(), String> {
    if is_dns_label(name) {
        return Ok(());
    }
    Err(format!("bad namespace {name:?}: use at most 63 lower-case letters, digits and dashes"))
}

/// Checks a label's key and, if given, its value.
pub fn check_label(key: &str, value: Option<&str>) -> Result<(), String> {
    match value {
        _ if !is_qualified_name(key) => Err(format!("bad label key {key:?}")),
        Some(value) if !value.is_empty() && !is_label_text(value) => {
            Err(format!("bad value {value:?} for label {key:?}"))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selector_syntax_is_not_a_label() {
        assert_eq!(check_label("app.kubernetes.io/name", Some("My_app.1")), Ok(()));
        assert_eq!(check_label("a", Some("")), Ok(()));
        for (key, value) in [("a,b", None), ("!a", None), ("a/b/c", None), ("a", Some("x,y=z"))] {
            assert!(check_label(key, value).is_err(), "{key} {value:?}");
        }
    }

    #[test]
    fn names_follow_dns() {
        assert_eq!(check_operator_name("lab.example.com"), Ok(()));
        for name in ["", "Lab", "a..b", "a/b", "-a", &"a.".repeat(32)] {
            assert!(check_operator_name(name).is_err(), "{name}");
        }
        assert!(check_namespace("a.b").is_err());
    }
}
