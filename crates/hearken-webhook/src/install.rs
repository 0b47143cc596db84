//! What the webhooks need in a cluster, as data, and how to take them out again.

use std::collections::BTreeMap;

use kube_client::Client;
use kube_core::params::ListParams;
use serde_json::{Value, json};

use crate::{
    Error, Rule, Webhooks,
    address::{Place, SERVICE_PORT},
    api::{Object, Setback},
    certificates::Source,
    configuration::{
        definition,
        owner::{Owner, second_name},
    },
    conversion,
    phase::Phase,
    site::Site,
};

/// What must be in the cluster for the webhooks to work, from [`Webhooks::installation`].
///
/// | A replica's rights on | Verbs |
/// |---|---|
/// | The self-signed certificate's Secret, in `resourceNames` | get, create, patch |
/// | The configurations, by both names | get, patch, and create if it manages one that has handlers |
/// | Namespaces, for a scope of labels | list |
/// | A CRD with versions, by name | get, patch |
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
    /// The CRDs of the kinds that have [versions](Webhooks::versions), with no `caBundle`.
    pub crds: Vec<Value>,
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
        let site = Site { pod_labels: pod_labels.clone(), ..Site::new(self, namespace) };
        let namespace = site.namespace.as_str();
        let names = [self.name.clone(), second_name(&self.name, namespace)];
        let mut rules = Vec::new();
        if let Source::SelfSigned(settings) = &self.source {
            rules.push(settings.object(namespace).rule(&["get", "create", "patch"]));
        }
        for phase in self.tended() {
            let creates = self.managed && self.has(phase);
            let verbs: &[_] = if creates { &["get", "create", "patch"] } else { &["get", "patch"] };
            rules.extend(names.iter().map(|name| phase.object(name).rule(verbs)));
        }
        let reviews_by_label = site.scope.labels().filter(|_| !self.hooks.is_empty());
        rules.extend(reviews_by_label.map(|_| Object::namespaces().rule(&["list"])));
        let crd_rules = self
            .conversions
            .iter()
            .map(|kind| conversion::definition::object(kind.name()).rule(&["get", "patch"]));
        rules.extend(crd_rules.clone());
        let crds = self.conversions.iter();
        let crds = crds.map(|kind| conversion::definition::crd(kind, &self.address, namespace));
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
            object["webhooks"] = definition::webhooks(self, phase, &site).into();
            object
        });
        let removed = self.removed().flat_map(|phase| {
            let deleted = names.iter().map(move |name| phase.object(name).rule(&["delete"]));
            deleted.chain([phase.object("").rule(&["list"])])
        });
        Installation {
            rules,
            uninstall_rules: removed.chain(crd_rules).collect(),
            port: self.listen.port(),
            service,
            configurations: configurations.collect(),
            crds: crds.collect(),
            managed: self.managed,
        }
    }

    /// Deletes the managed configurations, and names those that there were. Those of an
    /// installation with another [scope](Self::scope) and [namespace](Self::namespace) stay.
    ///
    /// Stop the replicas first, or they put them back. The Secret is left to its namespace, and
    /// CRDs to [`remove_conversion`](Self::remove_conversion).
    pub async fn uninstall(&self, client: &Client, dry_run: bool) -> Result<Vec<String>, Error> {
        let failed = |setback: Setback| Error::Api { message: setback.to_string() };
        let scope = Site::new(self, client.default_namespace()).scope.to_string();
        let mut deleted = Vec::new();
        for phase in self.removed() {
            // An administrator's client does not tell where we are installed, and so our name.
            let all = phase.object("").list(client, &ListParams::default()).await;
            let all = all.map_err(failed)?;
            let ours = all.iter().filter_map(|it| self.name_if_ours(it, &scope));
            for object in Vec::from_iter(ours.map(|name| phase.object(name))) {
                if object.delete(client, dry_run).await.map_err(failed)? {
                    deleted.push(object.to_string());
                }
            }
        }
        Ok(deleted)
    }

    fn name_if_ours<'a>(&self, configuration: &'a Value, scope: &str) -> Option<&'a str> {
        let name = configuration["metadata"]["name"].as_str()?;
        let Some(owner) = Owner::of(configuration) else {
            return (name == self.name).then_some(name);
        };
        if name != self.name && name != second_name(&self.name, owner.namespace) {
            return None;
        }
        let is_ours = self.is_installation(&owner, scope);
        if !is_ours {
            tracing::warn!(name, serves = owner.scope, "left another installation's webhooks");
        }
        is_ours.then_some(name)
    }

    pub(crate) fn is_installation(&self, owner: &Owner<'_>, scope: &str) -> bool {
        owner.scope == scope || self.namespace.as_deref() == Some(owner.namespace)
    }

    fn removed(&self) -> impl Iterator<Item = Phase> {
        Phase::ALL.into_iter().filter(|_| self.managed)
    }
}
