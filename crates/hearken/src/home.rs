//! The namespace for the operator's own objects: its Leases, and its webhooks' Secret.

use crate::Operator;

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

impl Operator {
    /// Where this process counts as installed, unless that is the client's default namespace.
    pub(crate) fn own_namespace(&self) -> Option<String> {
        let pod = std::fs::read_to_string(POD_NAMESPACE).ok();
        pod.map(|name| name.trim().to_owned()).or_else(|| self.first_namespace())
    }

    pub(crate) fn first_namespace(&self) -> Option<String> {
        Some((*self.namespaces.literal()?.first()?).to_owned())
    }
}
