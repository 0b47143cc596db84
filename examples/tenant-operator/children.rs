//! What each child looks like. Hearken adds the namespace and the owner reference.

use hearken::Result;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{Secret, Service},
};
use kube::ResourceExt as _;
use rand::distr::{Alphanumeric, SampleString as _};
use serde_json::{Value, from_value, json};

use super::Tenant;

/// The name of the database's Secret, Service and StatefulSet.
pub(super) fn database_name(tenant: &Tenant) -> String {
    format!("{}-database", tenant.name_any())
}

pub(super) fn password() -> Result<Secret> {
    let password = ("password".to_owned(), Alphanumeric.sample_string(&mut rand::rng(), 32));
    Ok(Secret { string_data: Some([password].into()), ..Secret::default() })
}

pub(super) fn database_service(tenant: &Tenant) -> Result<Service> {
    Ok(from_value(json!({
        "metadata": { "name": database_name(tenant) },
        "spec": {
            "clusterIP": "None",
            "selector": labels(tenant, "database"),
            "ports": [{ "port": 5432 }],
        },
    }))?)
}

pub(super) fn database(tenant: &Tenant) -> Result<StatefulSet> {
    let (name, labels) = (database_name(tenant), labels(tenant, "database"));
    let container = json!({
        "name": "postgres",
        "image": "postgres:17",
        "env": [
            password_as("POSTGRES_PASSWORD", tenant),
            { "name": "PGDATA", "value": "/data/postgres" },
        ],
        "readinessProbe": { "tcpSocket": { "port": 5432 } },
        "volumeMounts": [{ "name": "data", "mountPath": "/data" }],
    });
    let claim = json!({
        "metadata": { "name": "data" },
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
        },
    });
    Ok(from_value(json!({
        "metadata": { "name": name },
        "spec": {
            "serviceName": name,
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
            "volumeClaimTemplates": [claim],
            // The data goes with its password, or a namesake would find a database it cannot open.
            "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "Delete" },
        },
    }))?)
}

pub(super) fn migration(tenant: &Tenant) -> Result<Job> {
    let pod = json!({ "restartPolicy": "Never", "containers": [container(tenant, "migrate")] });
    Ok(from_value(json!({
        "metadata": { "name": format!("{}-migration", tenant.name_any()) },
        "spec": { "ttlSecondsAfterFinished": 3600, "template": { "spec": pod } },
    }))?)
}

/// It has no name, so it gets the Tenant's. It sets no `replicas`, so an autoscaler may.
pub(super) fn app(tenant: &Tenant) -> Result<Deployment> {
    let (labels, mut container) = (labels(tenant, "app"), container(tenant, "serve"));
    container["envFrom"] =
        json!([{ "configMapRef": { "name": tenant.spec.settings, "optional": true } }]);
    Ok(from_value(json!({ "spec": {
        "selector": { "matchLabels": labels },
        "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
    }}))?)
}

fn container(tenant: &Tenant, command: &str) -> Value {
    json!({
        "name": command,
        "image": tenant.spec.image,
        "args": [command],
        "env": [
            { "name": "PGHOST", "value": database_name(tenant) },
            { "name": "PGUSER", "value": "postgres" },
            password_as("PGPASSWORD", tenant),
        ],
    })
}

fn password_as(variable: &str, tenant: &Tenant) -> Value {
    let source = json!({ "name": database_name(tenant), "key": "password" });
    json!({ "name": variable, "valueFrom": { "secretKeyRef": source } })
}

fn labels(tenant: &Tenant, component: &str) -> Value {
    json!({ "tenants.example.com/tenant": tenant.name_any(), "app.kubernetes.io/component": component })
}
