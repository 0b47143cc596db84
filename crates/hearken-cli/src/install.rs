//! What an operator needs in a cluster: the one list behind `manifests`, `chart` and `check`.

use std::collections::BTreeMap;

use hearken_engine::{Inspector, Right, Rights};
use hearken_registry::check_namespace;
use serde_json::{Value, json};

use crate::Description;

/// The longest label value, and the longest name of a container.
const NAME_CHARS: usize = 63;
pub(crate) const NAME_LABEL: &str = "app.kubernetes.io/name";
/// The container's port for probes and metrics.
pub(crate) const PROBE_PORT_NAME: &str = "probes";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-home")]
pub(crate) struct Home {
    /// The namespace that the operator itself runs in [default: the first -n, if all are plain names]
    #[arg(id = "hearken-install-namespace", long = "install-namespace")]
    #[arg(env = "HEARKEN_INSTALL_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = |name: &str| check_namespace(name).map(|()| name.to_owned()))]
    pub(crate) install_namespace: Option<String>,
}

/// The name that `manifests` gives to the Deployment and the ServiceAccount of an operator.
pub fn deployment_name(operator: &str) -> String {
    let name = String::from_iter(operator.chars().take(NAME_CHARS));
    name.replace('.', "-").trim_end_matches('-').to_owned()
}

/// An operator in the namespace that it is installed in.
pub(crate) struct Installation<'a> {
    pub(crate) operator: &'a Description,
    pub(crate) home: String,
}

impl Installation<'_> {
    pub(crate) fn name(&self) -> String {
        deployment_name(&self.operator.name)
    }

    /// Installations in two namespaces must not share a role.
    pub(crate) fn role_name(&self) -> String {
        format!("{}:{}", self.name(), self.home)
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        [(NAME_LABEL.to_owned(), self.name())].into()
    }

    /// An object with the operator's name, in its namespace.
    pub(crate) fn namesake(&self, api_version: &str, kind: &str) -> Value {
        self.object(api_version, kind, &self.name(), Some(&self.home))
    }

    pub(crate) fn object(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        namespace: Option<&str>,
    ) -> Value {
        let mut metadata = json!({ "name": name, "labels": self.labels() });
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata })
    }

    #[cfg(feature = "webhook")]
    pub(crate) fn webhooks(&self) -> Option<hearken_webhook::Installation> {
        let webhooks = self.operator.webhooks.clone()?.service_account(self.name());
        Some(webhooks.installation(&self.home, &self.labels()))
    }

    pub(crate) fn rights(&self, inspector: &Inspector<'_>) -> Rights {
        let operator = self.operator;
        let mut rights = inspector.rights(&self.home);
        operator.rights.iter().for_each(|right| rights.add(right));
        if operator.needs_one_worker {
            let namespace = operator.lease_namespace.as_deref().unwrap_or(&self.home);
            let rules = match operator.standalone {
                true => vec![hearken_lease::PauseWatch::rule(&operator.name)],
                false => hearken_lease::rules(operator.shards),
            };
            for rule in rules {
                rights.add_rule(Some(namespace), &rule);
            }
        }
        #[cfg(feature = "webhook")]
        for rule in self.webhooks().into_iter().flat_map(|webhooks| webhooks.rules) {
            rights.add_rule(rule.namespace.clone().as_deref(), &rule.into());
        }
        // With this, a Job can run `migrate` as the operator's account.
        for kind in operator.conversions() {
            let status = Right::new("apiextensions.k8s.io", "customresourcedefinitions", ["patch"]);
            rights.add(&status.subresource("status").named(kind.name()).cluster_wide());
        }
        rights
    }
}
