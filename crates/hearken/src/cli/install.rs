//! What an operator needs in a cluster: the one list behind both `manifests` and `check`.

use std::collections::BTreeMap;

use hearken_engine::{Engine, Right, Rights, Inspector};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;

use crate::Operator;

/// The longest label value, and the longest name of a container.
const NAME_CHARS: usize = 63;

/// What the program has declared, since no handler shows it.
#[derive(Default)]
pub(crate) struct Declared {
    pub(super) crds: Vec<CustomResourceDefinition>,
    pub(super) rights: Vec<Right>,
}

impl Operator {
    /// Declares the CRD of `K`, which `manifests` then prints and `check` looks for.
    pub fn crd<K: CustomResourceExt>(self) -> Self {
        self.crd_definition(K::crd())
    }

    /// [`crd`](Self::crd), for a definition that is written by hand or has several versions.
    pub fn crd_definition(mut self, crd: CustomResourceDefinition) -> Self {
        self.declared.crds.push(crd);
        self
    }

    /// Declares a right that your own code uses, which `manifests` then grants and `check` asks
    /// about. What Hearken itself does for the handlers needs no declaring.
    pub fn needs(mut self, right: Right) -> Self {
        self.declared.rights.push(right);
        self
    }
}

/// An operator in the namespace that it is installed in.
pub(super) struct Installation<'a> {
    pub(super) operator: &'a Operator,
    pub(super) engine: &'a Engine,
    pub(super) home: String,
}

impl Installation<'_> {
    /// The name of the Deployment and of the ServiceAccount.
    pub(super) fn name(&self) -> String {
        let name = String::from_iter(self.operator.name.chars().take(NAME_CHARS));
        name.replace('.', "-").trim_end_matches('-').to_owned()
    }

    /// Installations in two namespaces must not share a role.
    pub(super) fn role_name(&self) -> String {
        format!("{}:{}", self.name(), self.home)
    }

    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        [("app.kubernetes.io/name".to_owned(), self.name())].into()
    }

    #[cfg(feature = "webhook")]
    pub(super) fn webhooks(&self) -> Option<hearken_webhook::Installation> {
        Some(self.operator.webhooks.as_ref()?.installation(&self.home, &self.labels()))
    }

    pub(super) fn rights(&self, inspector: &Inspector<'_>) -> Rights {
        let Operator { replicas, declared, .. } = self.operator;
        let mut rights = inspector.rights(&self.home);
        declared.rights.iter().for_each(|right| rights.add(right));
        if self.operator.elects(self.engine) {
            let namespace = replicas.namespace.as_deref().unwrap_or(&self.home);
            for rule in hearken_lease::rules(replicas.shards.unwrap_or(1)) {
                rights.add_rule(Some(namespace), &rule);
            }
        }
        #[cfg(feature = "webhook")]
        for rule in self.webhooks().into_iter().flat_map(|webhooks| webhooks.rules) {
            rights.add_rule(rule.namespace.clone().as_deref(), &rule.into());
        }
        rights
    }
}
