//! Whether every owner has the children that it should.

use std::collections::HashMap;

use anyhow::{Context as _, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cluster::Cluster,
    population::{GREETING, name},
};

/// In the order of their owners.
pub(super) type Passwords = Vec<String>;

#[derive(Deserialize)]
struct Child {
    metadata: Meta,
    #[serde(default)]
    data: HashMap<String, String>,
    #[serde(default)]
    spec: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    name: String,
    #[serde(default)]
    owner_references: Vec<Value>,
}

/// The objects of one resource, by name.
struct Children(&'static str, HashMap<String, Child>);

impl Children {
    async fn list(cluster: &Cluster, api: &str, resource: &'static str) -> Result<Self> {
        let path = format!("{api}/namespaces/{}/{resource}", cluster.lab.namespace());
        let all: Vec<Child> = cluster.list(path).await?;
        Ok(Self(
            resource,
            all.into_iter().map(|child| (child.metadata.name.clone(), child)).collect(),
        ))
    }

    fn expect(&self, name: &str, owner: &str, right: impl Fn(&Child) -> bool) -> Result<&Child> {
        let Self(resource, all) = self;
        let child = all.get(name).with_context(|| format!("{resource}/{name} is missing"))?;
        let owners = &child.metadata.owner_references;
        ensure!(
            owners.iter().any(|o| o["name"] == owner),
            "{resource}/{name} is not owned by {owner}"
        );
        ensure!(right(child), "{resource}/{name} has the wrong content");
        Ok(child)
    }
}

/// `ready` tells whether the Deployments are ready, and so whether the last child must exist.
pub(super) async fn children(cluster: &Cluster, ready: bool) -> Result<Passwords> {
    let (maps, secrets, services, deployments, ()) = tokio::try_join!(
        Children::list(cluster, "/api/v1", "configmaps"),
        Children::list(cluster, "/api/v1", "secrets"),
        Children::list(cluster, "/api/v1", "services"),
        Children::list(cluster, "/apis/apps/v1", "deployments"),
        cluster.check_widgets(0),
    )?;
    let data =
        [("size", "1"), ("greeting", GREETING)].map(|(key, value)| (key.into(), value.into()));
    let data = HashMap::from(data);
    let check = |owner: String| {
        let marker = format!("{owner}-ready");
        maps.expect(&owner, &owner, |map| map.data == data)?;
        services.expect(&owner, &owner, |service| service.spec["clusterIP"] == "None")?;
        deployments.expect(&owner, &owner, |deployment| deployment.spec["replicas"] == 1)?;
        if ready {
            maps.expect(&marker, &owner, |map| map.data.is_empty())?;
        } else {
            ensure!(!maps.1.contains_key(&marker), "configmaps/{marker} was made too soon");
        }
        let secret =
            secrets.expect(&owner, &owner, |secret| secret.data.contains_key("password"))?;
        Ok(secret.data["password"].clone())
    };
    (0..cluster.case.objects()).map(name).map(check).collect()
}
