//! What the webhooks need in a cluster, as data, and how to take them out again.

use std::collections::BTreeMap;

use kube_client::Client;
use serde_json::{Value, json};

use crate::{
    Error, Rule, Webhooks,
    address::{Place, SERVICE_PORT},
    certificates::Source,
    configuration::definition,
    phase::Phase,
};

/// What must be in the cluster for the webhooks to work, from [`Webhooks::installation`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Installation {
    /// The rights that a running replica uses.
    pub rules: Vec<Rule>,
    /// The rights that [`Webhooks::uninstall`] uses. A replica does not need them.
    pub uninstall_rules: Vec<Rule>,
    /// The port that the container listens on.
    pub port: u16,
    /// The Service, unless the address is a URL.
    pub service: Option<Value>,
    /// The webhook configurations that have handlers, with no `caBundle`.
    pub configurations: Vec<Value>,
    /// Whether the replicas create the configurations. If not, they belong in the manifests.
    pub managed: bool,
}

impl Webhooks {
    /// Describes an installation whose Pods have `pod_labels`. It makes no request.
    ///
    /// `namespace` applies unless [`namespace`](Self::namespace) set one.
    pub fn installation(
        &self,
        namespace: &str,
        pod_labels: &BTreeMap<String, String>,
    ) -> Installation {
        let namespace = self.namespace_or(namespace);
        let mut rules = Vec::new();
        if let Source::SelfSigned(settings) = &self.source {
            rules.push(settings.object(namespace).rule(&["get", "create", "patch"]));
        }
        rules.extend(self.tended().map(|phase| {
            let creates = self.managed && self.has(phase);
            let verbs: &[_] = if creates { &["get", "create", "patch"] } else { &["get", "patch"] };
            phase.object(&self.name).rule(verbs)
        }));
        let service = match &self.address {
            Place::Url(_) => None,
            Place::Service(name) => Some(json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": { "name": name, "namespace": namespace },
                "spec": {
                    "selector": pod_labels,
                    "ports": [
                        { "name": "webhook", "port": SERVICE_PORT, "targetPort": self.listen.port() },
                    ],
                },
            })),
        };
        let configurations = Phase::ALL.into_iter().filter(|&phase| self.has(phase)).map(|phase| {
            let mut object = phase.object(&self.name).blank();
            object["webhooks"] = definition::webhooks(self, phase, namespace).into();
            object
        });
        let removed = self.removed().map(|phase| phase.object(&self.name).rule(&["delete"]));
        Installation {
            rules,
            uninstall_rules: removed.collect(),
            port: self.listen.port(),
            service,
            configurations: configurations.collect(),
            managed: self.managed,
        }
    }

    /// Deletes the managed configurations, and names those that there were.
    ///
    /// Stop the replicas first, or they put them back. The Secret is left to its namespace.
    pub async fn uninstall(&self, client: &Client, dry_run: bool) -> Result<Vec<String>, Error> {
        let mut deleted = Vec::new();
        for object in self.removed().map(|phase| phase.object(&self.name)) {
            let existed = object.delete(client, dry_run).await;
            if existed.map_err(|setback| Error::Api { message: setback.to_string() })? {
                deleted.push(object.to_string());
            }
        }
        Ok(deleted)
    }

    fn removed(&self) -> impl Iterator<Item = Phase> {
        Phase::ALL.into_iter().filter(|_| self.managed)
    }
}
