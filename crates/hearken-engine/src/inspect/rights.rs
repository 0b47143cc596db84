//! RBAC rights, as data.

use std::collections::{BTreeMap, BTreeSet};

use hearken_registry::{Kind, check_namespace};
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube_core::{Resource, discovery::Scope};

/// A right that your own code needs, beyond those that follow from the handlers.
///
/// ```
/// # use hearken_engine::Right;
/// use k8s_openapi::api::core::v1::{Pod, Secret};
///
/// Right::to::<Pod>(["create"]).subresource("eviction");
/// Right::to::<Secret>(["get"]).named("licence").in_own_namespace();
/// Right::new("metrics.k8s.io", "nodes", ["list"]).cluster_wide();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Right {
    group: String,
    resource: String,
    /// None means every object.
    names: Vec<String>,
    verbs: Vec<String>,
    place: Place,
    delegated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Place {
    Served,
    Own,
    Namespace(String),
    Cluster,
}

impl Right {
    /// These verbs on a resource, in the namespaces that are served. The core group is `""`.
    pub fn new(
        group: impl Into<String>,
        resource: impl Into<String>,
        verbs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let verbs = verbs.into_iter().map(Into::into).collect();
        let (group, resource) = (group.into(), resource.into());
        Self { group, resource, names: Vec::new(), verbs, place: Place::Served, delegated: false }
    }

    /// These verbs on `K`: in the namespaces that are served, or cluster-wide if `K` is.
    pub fn to<K: Resource<DynamicType = (), Scope: 'static>>(
        verbs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let right = Self::new(K::group(&()), K::plural(&()), verbs);
        match Kind::of::<K>() {
            Some(Kind::Exact(_, Scope::Cluster)) => right.cluster_wide(),
            _ => right,
        }
    }

    /// On a subresource, such as `status` or `scale`.
    pub fn subresource(self, subresource: &str) -> Self {
        Self { resource: format!("{}/{subresource}", self.resource), ..self }
    }

    /// Only on the object with this name. Call it again for more.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.names.push(name.into());
        self
    }

    /// In the namespaces that are served, even for a cluster-scoped kind, as `bind` on a
    /// ClusterRole may be.
    pub fn in_served_namespaces(self) -> Self {
        Self { place: Place::Served, ..self }
    }

    /// Only in this namespace.
    pub fn in_namespace(self, namespace: impl Into<String>) -> Self {
        Self { place: Place::Namespace(namespace.into()), ..self }
    }

    /// Only in the namespace that the operator is installed in.
    pub fn in_own_namespace(self) -> Self {
        Self { place: Place::Own, ..self }
    }

    /// In all namespaces, or on a resource that has none.
    pub fn cluster_wide(self) -> Self {
        Self { place: Place::Cluster, ..self }
    }

    /// A right that the operator hands on, in the roles that it writes or binds. The API server
    /// lets it do so because it holds the right itself, so it needs neither `escalate` nor `bind`.
    pub fn delegated(self) -> Self {
        Self { delegated: true, ..self }
    }

    /// What is wrong with it, if anything.
    pub fn mistake(&self) -> Option<String> {
        let mistake = match &self.place {
            _ if self.resource.is_empty() => "it needs a resource".to_owned(),
            _ if self.verbs.is_empty() || self.verbs.iter().any(String::is_empty) => {
                "it needs verbs".to_owned()
            }
            Place::Namespace(namespace) => check_namespace(namespace).err()?,
            _ => return None,
        };
        Some(format!("the right on {:?}: {mistake}", self.resource))
    }
}

/// What a rule is about. No namespace means all of them, and no name means every object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subject {
    pub(super) namespace: Option<String>,
    pub(super) group: String,
    pub(super) resource: String,
    pub(super) name: Option<String>,
}

/// One verb on one subject, which is what an access review asks about.
pub(super) type Grant = (Subject, String);

pub(super) fn covers((wide, wide_verb): &Grant, (narrow, verb): &Grant) -> bool {
    let text = |wide: &String, narrow: &String| wide == "*" || wide == narrow;
    let option = |wide: &Option<String>, narrow| wide.is_none() || wide == narrow;
    option(&wide.namespace, &narrow.namespace)
        && option(&wide.name, &narrow.name)
        && text(&wide.group, &narrow.group)
        && text(&wide.resource, &narrow.resource)
        && text(wide_verb, verb)
}

/// The rights of one installation. None implies another, so each rule is needed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rights {
    home: String,
    served: BTreeSet<Option<String>>,
    pub(super) grants: BTreeSet<Grant>,
    /// The namespaces in which some right is [delegated](Right::delegated).
    pub(super) delegating: BTreeSet<Option<String>>,
}

impl Rights {
    pub(super) fn new(home: &str, served: BTreeSet<Option<String>>) -> Self {
        Self { home: home.to_owned(), served, grants: BTreeSet::new(), delegating: BTreeSet::new() }
    }

    /// Adds a right.
    pub fn add(&mut self, right: &Right) {
        let namespaces = match &right.place {
            Place::Served => self.served.clone(),
            Place::Own => [Some(self.home.clone())].into(),
            Place::Namespace(namespace) => [Some(namespace.clone())].into(),
            Place::Cluster => [None].into(),
        };
        if right.delegated {
            self.delegating.extend(namespaces.iter().cloned());
        }
        let every = right.names.is_empty().then_some(None);
        let names = Vec::from_iter(right.names.iter().map(Some).chain(every));
        let places =
            namespaces.iter().flat_map(|place| names.iter().map(move |name| (place, name)));
        for (namespace, name) in places {
            let Right { group, resource, verbs, .. } = right.clone();
            let subject =
                Subject { namespace: namespace.clone(), group, resource, name: name.cloned() };
            for grant in verbs.into_iter().map(|verb| (subject.clone(), verb)) {
                if !self.grants.iter().any(|known| covers(known, &grant)) {
                    self.grants.retain(|known| !covers(&grant, known));
                    self.grants.insert(grant);
                }
            }
        }
    }

    /// Adds a rule about resources, in one namespace or else cluster-wide.
    pub fn add_rule(&mut self, namespace: Option<&str>, rule: &PolicyRule) {
        let place = namespace.map_or(Place::Cluster, |name| Place::Namespace(name.to_owned()));
        let names = rule.resource_names.clone().unwrap_or_default();
        for group in rule.api_groups.iter().flatten() {
            for resource in rule.resources.iter().flatten() {
                let right = Right::new(group, resource, &rule.verbs);
                self.add(&Right { names: names.clone(), place: place.clone(), ..right });
            }
        }
    }

    /// The rules of each namespace's Role, and under `None` those of the ClusterRole.
    pub fn rules(&self) -> BTreeMap<Option<String>, Vec<PolicyRule>> {
        let mut verbs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (subject, verb) in self.grants.iter().cloned() {
            verbs.entry(subject).or_default().push(verb);
        }
        let mut roles: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (Subject { namespace, group, resource, name }, verbs) in verbs {
            roles.entry(namespace).or_default().push(PolicyRule {
                api_groups: Some(vec![group]),
                resources: Some(vec![resource]),
                resource_names: name.map(|name| vec![name]),
                verbs,
                ..PolicyRule::default()
            });
        }
        roles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_that_another_implies_is_left_out_in_either_order() {
        let pods = |verbs: &[&str]| Right::new("", "pods", verbs.iter().copied());
        let mut all = [
            pods(&["get", "list"]),
            pods(&["get", "delete"])
                .named("one")
                .named("two")
                .cluster_wide()
                .in_served_namespaces(),
            pods(&["list"]).cluster_wide(),
            Right::new("apps", "deployments", ["get"]).in_own_namespace(),
            Right::new("apps", "*", ["*"]).in_namespace("home"),
        ];
        for _ in 0..2 {
            let mut rights = Rights::new("home", [Some("a".to_owned())].into());
            all.iter().for_each(|right| rights.add(right));
            let grants = rights.grants.iter().map(|(on, verb)| {
                format!("{verb} {} {:?} {:?}", on.resource, on.name, on.namespace)
            });
            let expected = [
                r#"list pods None None"#,
                r#"get pods None Some("a")"#,
                r#"delete pods Some("one") Some("a")"#,
                r#"delete pods Some("two") Some("a")"#,
                r#"* * None Some("home")"#,
            ];
            assert_eq!(Vec::from_iter(grants), expected);
            all.reverse();
        }
    }
}
