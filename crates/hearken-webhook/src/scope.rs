//! The namespaces that the webhooks apply to.

use std::{collections::BTreeSet, fmt};

use kube_core::{Expression, Selector};
use serde_json::json;
use wildmatch::WildMatch;

/// The API server keeps each namespace's name in this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// The cluster's own Pods and the nodes' heartbeats must never wait for a webhook that is down.
const SYSTEM: [&str; 2] = ["kube-node-lease", "kube-system"];

/// The namespaces whose objects are reviewed, for [`Webhooks::scope`](crate::Webhooks::scope).
///
/// `kube-system` and `kube-node-lease` are in a scope only if it, or a handler's
/// [`namespace_labels`](crate::Handler::namespace_labels), names them. A Namespace counts as being
/// in itself. Other cluster-scoped objects are always reviewed.
///
/// Under a selector, a Namespace's labels after the change decide. Handlers never see these objects
/// in the replicas' own namespace:
///
/// - The replicas' service account, and the Pods and workloads that run as it.
/// - The webhook's Service and its endpoints.
/// - The certificate's Secret. With `Files`, that means every Secret of type `kubernetes.io/tls`.
/// - The ConfigMap `kube-root-ca.crt`.
/// - Leases with the label `hearken-operator`. Leases that the account writes are exempt in every
///   namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope(Choice);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
enum Choice {
    #[default]
    All,
    ClientDefault,
    Matching(Vec<Vec<Term>>),
    Labelled(Selector),
}

/// A name or a glob, which takes namespaces in or out.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    includes: bool,
    glob: String,
}

impl Scope {
    /// Every namespace.
    pub fn all() -> Self {
        Self(Choice::All)
    }

    /// The client's default namespace, or the one given to
    /// [`installation`](crate::Webhooks::installation).
    pub fn client_default() -> Self {
        Self(Choice::ClientDefault)
    }

    /// The namespaces that any of `patterns` matches, as an operator's `-n` takes them.
    ///
    /// A pattern is a list of names and globs, joined by commas, where `!` excludes:
    /// `team-*,!team-test`. The last one that matches decides, and a pattern that begins with `!`
    /// starts from all namespaces.
    pub fn matching(patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let term = |text: &str| match text.trim().strip_prefix('!') {
            Some(glob) => Term { includes: false, glob: glob.to_owned() },
            None => Term { includes: true, glob: text.trim().to_owned() },
        };
        let patterns = patterns.into_iter().map(|it| it.as_ref().split(',').map(term).collect());
        Self(Choice::Matching(patterns.collect()))
    }

    /// The namespaces that have these labels. It needs `list` on namespaces.
    pub fn labelled(selector: impl Into<Selector>) -> Self {
        Self(Choice::Labelled(selector.into()))
    }

    /// The other methods take a scope that has been through this one.
    pub(crate) fn resolve(&self, client_default: &str) -> Self {
        match self.0 {
            Choice::ClientDefault => Self::matching([client_default]),
            _ => self.clone(),
        }
    }

    pub(crate) fn labels(&self) -> Option<&Selector> {
        if let Choice::Labelled(selector) = &self.0 { Some(selector) } else { None }
    }

    /// Each name and glob, unless it is not given by those.
    pub(crate) fn globs(&self) -> Option<Vec<&str>> {
        Some(self.patterns()?.iter().flatten().map(|term| term.glob.as_str()).collect())
    }

    /// Whether a namespace is in it as far as its name tells, for a handler with these labels.
    pub(crate) fn includes(&self, namespace: &str, handler: &Selector) -> bool {
        let matches = |terms: &Vec<Term>| {
            let last = terms.iter().rfind(|term| WildMatch::new(&term.glob).matches(namespace));
            last.map_or(starts_from_all(terms), |term| term.includes)
        };
        !self.left_out(handler).contains(namespace)
            && self.patterns().is_none_or(|patterns| patterns.iter().any(matches))
    }

    /// The `namespaceSelector` of a handler with these labels of its own.
    pub(crate) fn selector(&self, handler: &Selector) -> Selector {
        let by_name = match self.names() {
            Some(names) => Some(Expression::In(NAME_LABEL.into(), names)),
            None => Some(self.left_out(handler))
                .filter(|names| !names.is_empty())
                .map(|names| Expression::NotIn(NAME_LABEL.into(), names)),
        };
        let by_label = self.labels().cloned().unwrap_or_default();
        by_name.into_iter().chain(by_label).chain(handler.clone()).collect()
    }

    /// The globs in CEL, since a selector has none. A list of the namespaces that match now would
    /// miss the first objects of a new one.
    pub(crate) fn condition(&self) -> Option<String> {
        let patterns = self.patterns().filter(|_| self.names().is_none())?;
        let any = Vec::from_iter(patterns.iter().map(|terms| in_cel(terms))).join(" || ");
        Some(format!("!has(request.namespace) || {any}"))
    }

    fn patterns(&self) -> Option<&[Vec<Term>]> {
        if let Choice::Matching(patterns) = &self.0 { Some(patterns) } else { None }
    }

    /// The namespaces, if they are given by plain names alone.
    fn names(&self) -> Option<BTreeSet<String>> {
        let plain = |term: &Term| term.includes && !term.glob.contains(['*', '?']);
        let terms = self.patterns()?.iter().flatten();
        terms.map(|term| plain(term).then(|| term.glob.clone())).collect()
    }

    /// The system's namespaces that are not asked for by name.
    fn left_out(&self, handler: &Selector) -> BTreeSet<String> {
        let terms = self.patterns().into_iter().flatten().flatten();
        let mut named = Vec::from_iter(terms.filter(|it| it.includes).map(|it| it.glob.clone()));
        for expression in self.labels().into_iter().chain([handler]).cloned().flatten() {
            match expression {
                Expression::Equal(key, name) if key == NAME_LABEL => named.push(name),
                Expression::In(key, names) if key == NAME_LABEL => named.extend(names),
                _ => {}
            }
        }
        SYSTEM.map(String::from).into_iter().filter(|name| !named.contains(name)).collect()
    }
}

fn starts_from_all(terms: &[Term]) -> bool {
    terms.first().is_some_and(|first| !first.includes)
}

/// The last term that matches decides, so the last comes first. `&&` binds tighter than `||`.
fn in_cel(terms: &[Term]) -> String {
    terms.iter().fold(String::new(), |earlier, term| {
        let regex = format!("^{}$", term.glob.replace('?', ".").replace('*', ".*"));
        let matches = format!("request.namespace.matches({})", json!(regex));
        match (term.includes, earlier.is_empty()) {
            (true, true) => matches,
            (true, false) => format!("{matches} || {earlier}"),
            (false, true) => format!("!{matches}"),
            (false, false) => format!("!{matches} && ({earlier})"),
        }
    })
}

/// The same for any two that choose the same namespaces in the same way.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let term = |term: &Term| format!("{}{}", if term.includes { "" } else { "!" }, term.glob);
        let pattern = |terms: &Vec<Term>| Vec::from_iter(terms.iter().map(term)).join(",");
        match &self.0 {
            Choice::All => f.write_str("all namespaces"),
            Choice::ClientDefault => f.write_str("the client's default namespace"),
            Choice::Labelled(selector) => write!(f, "namespaces labelled {selector}"),
            Choice::Matching(patterns) => {
                let sorted = self.names().unwrap_or_else(|| patterns.iter().map(pattern).collect());
                f.write_str(&Vec::from_iter(sorted).join(" "))
            }
        }
    }
}
