//! Writes for which the API server asks a second question, because they hand out power.
//!
//! The right that answers it is never granted unasked. Without a name it covers every role or
//! signer, and only the program's author knows the names.

use std::fmt;

use kube_client::Client;

use super::{
    InspectError, Rights,
    access::is_allowed,
    rights::{Grant, Subject, covers},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const CERTIFICATES: &str = "certificates.k8s.io";

/// A write to `resource` also takes `verb` on one of `targets`, which are in the same group.
#[derive(Debug, PartialEq, Eq)]
struct Guard {
    group: &'static str,
    resource: &'static str,
    namespaced: bool,
    verb: &'static str,
    targets: &'static [&'static str],
}

const fn guard(
    group: &'static str,
    resource: &'static str,
    verb: &'static str,
    targets: &'static [&'static str],
) -> Guard {
    Guard { group, resource, namespaced: false, verb, targets }
}

static GUARDS: [Guard; 7] = [
    Guard { namespaced: true, ..guard(RBAC, "rolebindings", "bind", &["roles", "clusterroles"]) },
    guard(RBAC, "clusterrolebindings", "bind", &["clusterroles"]),
    Guard { namespaced: true, ..guard(RBAC, "roles", "escalate", &["roles"]) },
    guard(RBAC, "clusterroles", "escalate", &["clusterroles"]),
    guard(CERTIFICATES, "certificatesigningrequests/approval", "approve", &["signers"]),
    guard(CERTIFICATES, "certificatesigningrequests/status", "sign", &["signers"]),
    guard(CERTIFICATES, "clustertrustbundles", "attest", &["signers"]),
];

/// A write that takes a further right, such as `bind` for a RoleBinding, which the program has not
/// declared. `Display` says what to declare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Escalation {
    guard: &'static Guard,
    namespace: Option<String>,
}

impl Escalation {
    fn grant(&self, resource: &str, verb: &str, name: Option<String>) -> Grant {
        let (namespace, group) = (self.namespace.clone(), self.guard.group.to_owned());
        (Subject { namespace, group, resource: resource.to_owned(), name }, verb.to_owned())
    }

    /// Whether `rights` have one of the verbs on one of the resources, for any object at all.
    fn is_among(&self, rights: &Rights, resources: &[&str], verbs: &[&str]) -> bool {
        let pairs = resources.iter().flat_map(|it| verbs.iter().map(move |verb| (it, verb)));
        pairs.into_iter().any(|(resource, verb)| {
            let is_it =
                |held: &Grant| covers(held, &self.grant(resource, verb, held.0.name.clone()));
            rights.grants.iter().any(is_it)
        })
    }

    fn is_declared(&self, rights: &Rights) -> bool {
        let delegates = [&None, &self.namespace].iter().any(|it| rights.delegating.contains(*it));
        (self.guard.group == RBAC && delegates)
            || self.is_among(rights, self.guard.targets, &[self.guard.verb])
    }
}

impl fmt::Display for Escalation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Guard { group, resource, verb, targets, .. } = self.guard;
        write!(f, "writing {resource}")?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in namespace {namespace:?}"))?;
        write!(f, " also takes `{verb}` on {} of {group}", targets.join(" or "))?;
        match (*group, *verb) {
            (RBAC, "bind") => f.write_str(
                ", or every right in the role. Declare `bind` on each role by name with `needs`, \
                 or the role's rights with `Right::delegated`",
            ),
            (RBAC, _) => f.write_str(
                ", or every right in the role. Declare those rights with `needs` and \
                 `Right::delegated`; `escalate` would let the operator grant anything",
            ),
            _ => f.write_str(". Declare it for each signer by name with `needs`"),
        }
    }
}

impl Rights {
    /// The writes among these rights that take a further one, which is not among them.
    pub fn escalations(&self) -> Vec<Escalation> {
        let mut namespaces = Vec::from_iter(self.grants.iter().map(|(on, _)| &on.namespace));
        // The grants are sorted by namespace, and the cluster-wide ones come first.
        namespaces.dedup();
        let mut found = Vec::new();
        for guard in &GUARDS {
            for &namespace in namespaces.iter().filter(|it| guard.namespaced || it.is_none()) {
                let write = Escalation { guard, namespace: namespace.clone() };
                if !write.is_among(self, &[guard.resource], &["create", "update", "patch"]) {
                    continue;
                }
                found.extend(Some(write).filter(|write| !write.is_declared(self)));
                if namespace.is_none() {
                    break;
                }
            }
        }
        found
    }

    /// Those [`escalations`](Self::escalations) for which the client, or else this service account,
    /// does not have the further right on every object either.
    ///
    /// # Errors
    /// An access review failed, as for [`denied`](Self::denied).
    pub async fn denied_escalations(
        &self,
        client: &Client,
        account: Option<(&str, &str)>,
    ) -> Result<Vec<Escalation>, InspectError> {
        let mut denied = Vec::new();
        for escalation in self.escalations() {
            for target in escalation.guard.targets {
                let grant = escalation.grant(target, escalation.guard.verb, None);
                let allowed = is_allowed(client, account, &grant).await;
                if !allowed.map_err(|failure| InspectError::cannot("review access", failure))? {
                    denied.push(escalation);
                    break;
                }
            }
        }
        Ok(denied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Right;

    fn open(declared: &[Right]) -> Vec<String> {
        let mut rights = Rights::new("home", ["a", "b"].map(|it| Some(it.to_owned())).into());
        declared.iter().for_each(|right| rights.add(right));
        let describe = |it: &Escalation| {
            format!("{} {}", it.guard.verb, it.namespace.as_deref().unwrap_or("cluster"))
        };
        rights.escalations().iter().map(describe).collect()
    }

    #[test]
    fn a_further_right_must_be_declared_wherever_the_write_is() {
        let bindings = || Right::new(RBAC, "rolebindings", ["patch"]);
        let bind = || Right::new(RBAC, "clusterroles", ["bind"]).named("view");
        let pods = || Right::new("", "pods", ["get"]).delegated();
        assert_eq!(open(&[Right::new(RBAC, "rolebindings", ["list", "delete"])]), [""; 0]);
        assert_eq!(open(&[bindings()]), ["bind a", "bind b"]);
        assert_eq!(open(&[bindings(), bind().in_namespace("a")]), ["bind b"]);
        assert_eq!(open(&[bindings(), bind().cluster_wide()]), [""; 0]);
        assert_eq!(open(&[bindings().cluster_wide(), bind()]), ["bind cluster"]);
        assert_eq!(open(&[bindings(), pods().in_namespace("b")]), ["bind a"]);
        assert_eq!(
            open(&[Right::new(RBAC, "*", ["create"]), bind()]),
            ["escalate a", "escalate b"]
        );

        let approval = Right::new(CERTIFICATES, "certificatesigningrequests", ["update"]);
        let approval = approval.subresource("approval").cluster_wide();
        assert_eq!(open(&[approval, pods().cluster_wide()]), ["approve cluster"]);
    }
}
