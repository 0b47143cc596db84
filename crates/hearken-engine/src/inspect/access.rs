//! What the engine needs of a cluster, and whether it is there.

use std::collections::BTreeSet;

use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_registry::Kind;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_client::Client;
use serde_json::{Value, json};

use super::{InspectError, Inspector, Right, Rights, rights::Grant};
use crate::{
    cluster::{offers, send},
    handler::{Link, Relation},
    model::{EventLevel, Failure, Version, guard},
    topology::resolve,
};

const REVIEWS_AT_ONCE: usize = 8;

impl Inspector<'_> {
    /// The rights that the engine uses when it is installed in the namespace `home`.
    pub fn rights(&self, home: &str) -> Rights {
        let setup = self.setup;
        let fixed = setup.namespaces.fixed(home);
        // Namespaces that come and go cannot be given Roles in advance.
        let mut rights = Rights::new(home, fixed.clone().unwrap_or_else(|| [None].into()));
        if fixed.is_none() {
            rights.add(&Right::new("", "namespaces", ["list", "watch"]).cluster_wide());
        }
        let links = setup.links(&self.kinds);

        for kind in &self.kinds {
            let (group, plural) = (&kind.resource.group, &kind.resource.plural);
            let namespaced = kind.namespaced;
            let to = |verbs: &[&str]| {
                let right = Right::new(group, plural, verbs.iter().copied());
                if namespaced { right } else { right.cluster_wide() }
            };
            // Even a single object is read with a list.
            rights.add(&to(&["list", "watch"]));
            if kind.set.iter().any(|handler| handler.action.uses_clusters) {
                rights.add(&Right::new("", "secrets", ["list", "watch"]));
            }
            if setup.storage.is_none() {
                continue;
            }
            if kind.set.writes() {
                rights.add(&to(&["patch"]));
                // The status of Kubernetes' own kinds belongs to its own controllers.
                if hearken_registry::is_custom_group(group) {
                    rights.add(&to(&["patch"]).subresource("status"));
                }
            }
            if links
                .iter()
                .any(|link| link.source.id == kind.id && matches!(*link.relation, Relation::Owns))
            {
                rights.add(&to(&["create", "patch", "delete"]));
            }
            // Some servers ask for this before a child may hold up its owner's deletion.
            let has_children =
                |link: &Link| link.is_mirrored && matches!(*link.relation, Relation::Owns);
            if links.iter().any(|link| link.dependent.id == kind.id && has_children(link)) {
                rights.add(&to(&["update"]).subresource("finalizers"));
            }
            if kind.is_handled() && setup.settings.events != EventLevel::Off {
                let events = Right::new("events.k8s.io", "events", ["create"]);
                rights.add(&if namespaced { events } else { events.in_namespace("default") });
            }
        }
        rights
    }

    /// The further rights that the existing objects need, because they refer to something in a
    /// namespace that may not be served. A kind that cannot be listed is passed over.
    pub async fn rights_for_references(&self, client: &Client) -> Vec<Right> {
        let mut rights = Vec::new();
        for link in self.setup.links(&self.kinds) {
            let Relation::Refers(references) = &*link.relation else { continue };
            let (filter, mut namespaces) =
                (&link.dependent.set[link.handler].filter, BTreeSet::new());
            let _reported_as_a_missing_right = self
                .visit(client, &link.dependent, |raw| {
                    let Ok(Version { object, .. }) = Version::parse(raw) else { return };
                    let names = guard(|| {
                        filter.accepts(&object).ok()?.then(|| references(&object).ok())?
                    });
                    let names = names.into_iter().flatten().flatten();
                    namespaces.extend(names.filter_map(|name| name.namespace().map(str::to_owned)));
                })
                .await;
            let watch = Right::new(
                &link.source.resource.group,
                &link.source.resource.plural,
                ["list", "watch"],
            );
            rights.extend(
                namespaces.into_iter().map(|namespace| watch.clone().in_namespace(namespace)),
            );
        }
        rights
    }

    /// One sentence for each required kind, and each version of `crds`, that is not served, and
    /// for each field that a handler selects by and the cluster does not.
    ///
    /// # Errors
    /// Discovery failed.
    pub async fn missing_kinds(
        &self,
        client: &Client,
        crds: &[CustomResourceDefinition],
    ) -> Result<BTreeSet<String>, InspectError> {
        let offers = offers(client).await;
        let offers = offers.map_err(|failure| InspectError::cannot("discover kinds", failure))?;
        let unsupported = self.unsupported_fields(client).await;
        let required = self.kinds.iter().filter(|kind| kind.users().any(|h| !h.optional));
        let handled = required.map(|kind| {
            (
                kind.label.clone(),
                &kind.resource.plural,
                &kind.resource.version,
                &kind.resource.group,
            )
        });
        let declared = crds.iter().map(|crd| &crd.spec).flat_map(|spec| {
            let (plural, group) = (&spec.names.plural, &spec.group);
            let served = spec.versions.iter().filter(|version| version.served);
            served.map(move |version| (format!("{plural}.{group}"), plural, &version.name, group))
        });
        let missing = handled.chain(declared).filter_map(|(label, plural, version, group)| {
            resolve(&Kind::named(format!("{plural}.{version}.{group}")), &offers).err()?;
            Some(format!("the cluster does not serve {label} at {version}: install its CRD"))
        });
        Ok(missing.chain(self.problems.iter().cloned()).chain(unsupported).collect())
    }
}

impl Rights {
    /// Those of these rights that the cluster denies to the client, or else to the service
    /// account with this namespace and name.
    ///
    /// # Errors
    /// An access review failed. To ask for another takes `create` on `subjectaccessreviews`.
    pub async fn denied(
        &self,
        client: &Client,
        account: Option<(&str, &str)>,
    ) -> Result<Self, InspectError> {
        let reviews = stream::iter(self.grants.clone()).map(|grant| async move {
            Ok::<_, Failure>((!is_allowed(client, account, &grant).await?).then_some(grant))
        });
        let denied: Result<Vec<_>, _> = reviews.buffered(REVIEWS_AT_ONCE).try_collect().await;
        let denied = denied.map_err(|failure| InspectError::cannot("review access", failure))?;
        let mut rights = self.clone();
        rights.grants = denied.into_iter().flatten().collect();
        Ok(rights)
    }
}

pub(super) async fn is_allowed(
    client: &Client,
    account: Option<(&str, &str)>,
    (on, verb): &Grant,
) -> Result<bool, Failure> {
    let (resource, subresource) = on.resource.split_once('/').unwrap_or((&on.resource, ""));
    let mut spec = json!({ "resourceAttributes": {
        "namespace": on.namespace, "group": on.group, "name": on.name,
        "resource": resource, "subresource": subresource, "verb": verb,
    }});
    let mut kind = "SelfSubjectAccessReview";
    if let Some((namespace, name)) = account {
        kind = "SubjectAccessReview";
        spec["user"] = format!("system:serviceaccount:{namespace}:{name}").into();
        let peers = format!("system:serviceaccounts:{namespace}");
        spec["groups"] = json!(["system:authenticated", "system:serviceaccounts", peers]);
    }
    let review = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec });
    let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
    let request = http::Request::post(path).header("content-type", "application/json");
    let request = request.body(review.to_string().into_bytes()).map_err(Failure::other)?;
    let answer: Value =
        hearken_json::from_slice(&send(client, request).await?).map_err(Failure::other)?;
    Ok(answer["status"]["allowed"] == true)
}
