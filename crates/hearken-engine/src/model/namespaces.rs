//! Which namespaces are served.

use std::{collections::BTreeSet, fmt};

use hearken_registry::{check_label, check_namespace};
use kube_core::{Expression, Selector};
use wildmatch::WildMatch;

/// The namespaces that an operator serves. The default is the one that its client names.
///
/// Cluster-scoped kinds are served whole, whatever this says.
///
/// The log warns of a name, glob or selector that matches no namespace.
///
/// More than three namespaces share one cluster-wide watch of each kind, if the operator has the
/// right, which `manifests` grants for globs and selectors. Objects in other namespaces reach no
/// handler, store, index or log. Without the right, each namespace has a watch of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Namespaces(Scope);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Scope {
    #[default]
    ClientDefault,
    All,
    Matching(Vec<String>),
    Labelled(String),
}

impl Namespaces {
    /// Every namespace, with one watch for each kind. It needs cluster-wide rights.
    pub fn all() -> Self {
        Self(Scope::All)
    }

    /// The namespaces that any of `patterns` matches.
    ///
    /// A pattern is a list of names and globs, joined by commas, where `!` excludes:
    /// `team-*,!team-test`. The last one that matches decides, and a pattern that begins with
    /// `!` starts from all namespaces. Plain names need no cluster-wide right; anything else
    /// needs list and watch on namespaces, which are then followed as they come and go.
    pub fn matching(patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Scope::Matching(patterns.into_iter().map(Into::into).collect()))
    }

    /// The namespaces that a label selector such as `team=a,!legacy` matches, followed as they
    /// come and go. It needs list and watch on namespaces.
    pub fn labelled(selector: impl Into<String>) -> Self {
        Self(Scope::Labelled(selector.into()))
    }

    /// The namespaces, if they are given by plain names alone.
    pub fn literal(&self) -> Option<Vec<&str>> {
        let Scope::Matching(patterns) = &self.0 else { return None };
        let terms = patterns.iter().flat_map(|pattern| terms(pattern));
        terms.map(|term| (!term.contains(['*', '?', '!'])).then_some(term)).collect()
    }

    /// The patterns, if this is [`matching`](Self::matching).
    pub fn patterns(&self) -> Option<&[String]> {
        if let Scope::Matching(patterns) = &self.0 { Some(patterns) } else { None }
    }

    /// The selector, if this is [`labelled`](Self::labelled) with a valid one.
    pub fn labels(&self) -> Option<Selector> {
        parse_selector(self.selector()?)
    }

    /// Whether this is [`all`](Self::all).
    pub fn is_all(&self) -> bool {
        self.0 == Scope::All
    }

    /// The watches that each kind needs, unless they depend on what the cluster holds.
    pub(crate) fn fixed(&self, default: &str) -> Option<BTreeSet<Option<String>>> {
        match &self.0 {
            Scope::All => Some([None].into()),
            Scope::ClientDefault => Some([Some(default.to_owned())].into()),
            _ => Some(self.literal()?.into_iter().map(|name| Some(name.to_owned())).collect()),
        }
    }

    pub(crate) fn selector(&self) -> Option<&str> {
        if let Scope::Labelled(selector) = &self.0 { Some(selector) } else { None }
    }

    pub(crate) fn includes(&self, namespace: &str) -> bool {
        let Scope::Matching(patterns) = &self.0 else { return true };
        patterns.iter().any(|pattern| {
            terms(pattern).fold(pattern.trim_start().starts_with('!'), |included, term| {
                let glob = term.strip_prefix('!').unwrap_or(term);
                if WildMatch::new(glob).matches(namespace) { glob == term } else { included }
            })
        })
    }

    /// The selector, or the names and globs, that stand for none of the namespaces that are served.
    pub(crate) fn unmatched(&self, served: &BTreeSet<String>) -> Vec<&str> {
        let Scope::Matching(patterns) = &self.0 else {
            return Vec::from_iter(self.selector().filter(|_| served.is_empty()));
        };
        if served.is_empty() {
            return patterns.iter().map(String::as_str).collect();
        }
        let wanted =
            patterns.iter().flat_map(|pattern| terms(pattern)).filter(|t| !t.starts_with('!'));
        wanted
            .filter(|glob| !served.iter().any(|name| WildMatch::new(glob).matches(name)))
            .collect()
    }

    pub(crate) fn mistakes(&self) -> Vec<String> {
        match &self.0 {
            Scope::Matching(patterns) if patterns.is_empty() => {
                vec!["no namespace is given".into()]
            }
            Scope::Matching(patterns) => {
                let bad = patterns.iter().flat_map(|pattern| terms(pattern)).filter(|term| {
                    let glob = term.strip_prefix('!').unwrap_or(term);
                    check_namespace(&glob.replace(['*', '?'], "x")).is_err()
                });
                bad.filter_map(|term| check_namespace(term).err()).collect()
            }
            Scope::Labelled(selector) if parse_selector(selector).is_none() => {
                vec![format!(
                    "bad namespace selector {selector:?}: write it like \"team=a,!legacy\""
                )]
            }
            _ => Vec::new(),
        }
    }
}

/// The same for any two that serve the same namespaces in the same way.
impl fmt::Display for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Scope::ClientDefault => f.write_str("the client's default namespace"),
            Scope::All => f.write_str("all namespaces"),
            Scope::Labelled(selector) => write!(f, "namespaces labelled {selector}"),
            Scope::Matching(patterns) => {
                let all = || patterns.iter().map(String::as_str).collect();
                let sorted = BTreeSet::from_iter(self.literal().unwrap_or_else(all));
                f.write_str(&Vec::from_iter(sorted).join(" "))
            }
        }
    }
}

fn terms(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split(',').map(str::trim)
}

/// Reads `key`, `!key`, `key=value`, `key!=value` and `key in (a,b)`, joined by commas.
fn parse_selector(selector: &str) -> Option<Selector> {
    let mut in_set = false;
    let requirements = selector.split(|c| {
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set
    });
    requirements.map(|requirement| parse_requirement(requirement.trim())).collect()
}

fn parse_requirement(text: &str) -> Option<Expression> {
    let key = |key: &str| check_label(key.trim(), None).is_ok().then(|| key.trim().to_owned());
    let value =
        |it: &str| check_label("key", Some(it.trim())).is_ok().then(|| it.trim().to_owned());
    if let Some((head, values)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values = values.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim_end().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, one)) = text.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(one)?));
    }
    if let Some((name, one)) = text.split_once("==").or(text.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(one)?));
    }
    match text.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(text).map(Expression::Exists),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_term_that_matches_decides() {
        let served = |patterns: &[&str]| {
            let scope = Namespaces::matching(patterns.iter().copied());
            let all = ["default", "team-a", "team-b", "team-test"].into_iter();
            all.filter(|name| scope.includes(name)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(served(&["team-*, !*-test"]), "team-a team-b");
        assert_eq!(served(&["!team-*,team-b"]), "default team-b");
        assert_eq!(served(&["default", "team-?,!team-a"]), "default team-b");
    }

    #[test]
    fn only_plain_names_are_literal() {
        assert_eq!(Namespaces::matching(["b,a", "c"]).literal(), Some(vec!["b", "a", "c"]));
        assert_eq!(Namespaces::matching(["b,a", "c"]).to_string(), "a b c");
        assert_eq!(Namespaces::matching(["a", "!b"]).literal(), None);
    }

    #[test]
    fn bad_names_and_selectors_are_mistakes() {
        assert_eq!(Namespaces::matching(["a/b", "ok-*", "", "A"]).mistakes().len(), 3);
        let parsed = parse_selector("a==b, !c,d!=e,f in (g, h),i notin (j),k.io/l").unwrap();
        assert_eq!(parsed.to_string(), "a=b,!c,d!=e,f in (g,h),i notin (j),k.io/l");
        assert_eq!(
            ["", "a=b=c", "a in (b", "a b", "a,,b"].into_iter().find_map(parse_selector),
            None
        );
    }
}
