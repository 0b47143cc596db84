//! Which installation a configuration belongs to, where several have the same name. No I/O.
//!
//! Configurations are cluster-scoped. The first installation gets the webhooks' name, and each
//! further one appends its namespace.

use serde_json::Value;

use crate::{Scope, site::Site};

const NAMESPACE: &str = "hearken-webhook/namespace";
const SCOPE: &str = "hearken-webhook/scope";
const IN_POD: &str = "hearken-webhook/in-pod";

/// The name for the installation in `namespace`, if another has `name`.
pub(crate) fn second_name(name: &str, namespace: &str) -> String {
    format!("{name}.{namespace}")
}

/// The annotations that make a configuration this installation's.
pub(crate) fn annotations(site: &Site) -> [(&'static str, String); 2] {
    [(NAMESPACE, site.namespace.clone()), (SCOPE, site.scope.to_string())]
}

/// The annotation that says where a configuration's owner runs.
pub(super) fn place(site: &Site) -> (&'static str, String) {
    (IN_POD, site.in_pod.to_string())
}

/// Whether replicas in Pods answer for a configuration. Where that is not noted, a Service says so.
pub(super) fn is_deployed(configuration: &Value) -> bool {
    let first = &configuration["webhooks"][0];
    match configuration["metadata"]["annotations"][IN_POD].as_str() {
        Some(in_pod) => in_pod == "true" && !first.is_null(),
        None => !first["clientConfig"]["service"].is_null(),
    }
}

/// What [`annotations`] say.
pub(crate) struct Owner<'a> {
    pub(crate) namespace: &'a str,
    pub(crate) scope: &'a str,
}

impl<'a> Owner<'a> {
    pub(crate) fn of(configuration: &'a Value) -> Option<Self> {
        let annotation = |key| configuration["metadata"]["annotations"][key].as_str();
        Some(Self { namespace: annotation(NAMESPACE)?, scope: annotation(SCOPE)? })
    }
}

/// The namespace of the installation that has this configuration, if that is another one.
///
/// One that serves the same namespaces from elsewhere is the same installation: it is being moved,
/// or run on a laptop.
pub(super) fn other<'a>(configuration: &'a Value, site: &Site) -> Option<&'a str> {
    let (namespace, serves_the_same) = match Owner::of(configuration) {
        Some(owner) => (owner.namespace, owner.scope == site.scope.to_string()),
        // It was applied by hand, or by a release whose webhooks served every namespace.
        None => {
            let service = &configuration["webhooks"][0]["clientConfig"]["service"];
            (service["namespace"].as_str()?, site.scope == Scope::all())
        }
    };
    (namespace != site.namespace && !serves_the_same).then_some(namespace)
}
