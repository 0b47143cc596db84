//! `widget-operator --style children`, with `owns` and server-side apply.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc};

use hearken_tests::Widget;
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec},
        core::v1::{
            ConfigMap, Container, PodSpec, PodTemplateSpec, Secret, Service, ServicePort,
            ServiceSpec,
        },
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, Client, Resource, ResourceExt as _,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    runtime::{Controller, controller::Action, reflector::ObjectRef, watcher},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;

use crate::announce;

pub(crate) struct Apis {
    widgets: Api<Widget>,
    config_maps: Api<ConfigMap>,
    secrets: Api<Secret>,
    services: Api<Service>,
    deployments: Api<Deployment>,
}

impl Apis {
    pub(crate) fn new(client: &Client, namespace: &str) -> Self {
        Self {
            widgets: Api::namespaced(client.clone(), namespace),
            config_maps: Api::namespaced(client.clone(), namespace),
            secrets: Api::namespaced(client.clone(), namespace),
            services: Api::namespaced(client.clone(), namespace),
            deployments: Api::namespaced(client.clone(), namespace),
        }
    }
}

pub(crate) fn watch(controller: Controller<Widget>, apis: &Apis) -> Controller<Widget> {
    let widgets = controller.store();
    let readers = move |settings: ConfigMap| {
        let all = widgets.state().into_iter();
        all.filter(move |widget| widget.spec.settings == settings.metadata.name)
            .map(|widget| ObjectRef::from_obj(&*widget))
    };
    controller
        .owns(apis.config_maps.clone(), watcher::Config::default())
        .owns(apis.secrets.clone(), watcher::Config::default())
        .owns(apis.services.clone(), watcher::Config::default())
        .owns(apis.deployments.clone(), watcher::Config::default())
        .watches(apis.config_maps.clone(), watcher::Config::default(), readers)
}

pub(crate) async fn reconcile(widget: Arc<Widget>, apis: Arc<Apis>) -> kube::Result<Action> {
    announce("reconcile", &widget);
    let (name, size) = (widget.name_any(), widget.spec.size);

    let mut data = BTreeMap::from([("size".to_owned(), size.to_string())]);
    if let Some(settings) = &widget.spec.settings {
        let settings = apis.config_maps.get_opt(settings).await?;
        data.extend(settings.and_then(|settings| settings.data?.remove_entry("greeting")));
    }
    let metadata = owned(&widget, name.clone());
    apply(&apis.config_maps, ConfigMap { metadata, data: Some(data), ..ConfigMap::default() })
        .await?;
    if apis.secrets.get_opt(&name).await?.is_none() {
        apis.secrets.create(&PostParams::default(), &secret(&widget)).await?;
    }
    apply(&apis.services, service(&widget)).await?;
    if is_ready(&apply(&apis.deployments, deployment(&widget)).await?) {
        let metadata = owned(&widget, format!("{name}-ready"));
        apply(&apis.config_maps, ConfigMap { metadata, ..ConfigMap::default() }).await?;
    }

    if widget.status.as_ref().and_then(|status| status.size) != Some(size) {
        let patch = Patch::Merge(json!({ "status": { "size": size } }));
        apis.widgets.patch_status(&name, &PatchParams::default(), &patch).await?;
    }
    Ok(Action::await_change())
}

async fn apply<K>(api: &Api<K>, child: K) -> kube::Result<K>
where
    K: Resource + Clone + Debug + DeserializeOwned + Serialize,
{
    let params = PatchParams::apply("lab.example.com").force();
    api.patch(&child.name_any(), &params, &Patch::Apply(&child)).await
}

fn is_ready(deployment: &Deployment) -> bool {
    let wanted = deployment.spec.replicas;
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && [status.replicas, status.updated_replicas, status.available_replicas] == [wanted; 3]
    })
}

fn owned(widget: &Widget, name: String) -> ObjectMeta {
    let owner_references = widget.controller_owner_ref(&()).map(|owner| vec![owner]);
    ObjectMeta { name: Some(name), owner_references, ..ObjectMeta::default() }
}

fn labels(widget: &Widget) -> Option<BTreeMap<String, String>> {
    Some([("widget".to_owned(), widget.name_any())].into())
}

fn secret(widget: &Widget) -> Secret {
    let password = (0..32).map(|_| fastrand::alphanumeric()).collect();
    Secret {
        metadata: owned(widget, widget.name_any()),
        string_data: Some([("password".to_owned(), password)].into()),
        ..Secret::default()
    }
}

fn service(widget: &Widget) -> Service {
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        selector: labels(widget),
        ports: Some(vec![ServicePort { port: 80, ..ServicePort::default() }]),
        ..ServiceSpec::default()
    };
    Service { metadata: owned(widget, widget.name_any()), spec: Some(spec), status: None }
}

fn deployment(widget: &Widget) -> Deployment {
    let container =
        Container { name: "widget".into(), image: Some("widget:1".into()), ..Container::default() };
    let spec = DeploymentSpec {
        replicas: widget.spec.size.try_into().ok(),
        selector: LabelSelector { match_labels: labels(widget), match_expressions: None },
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: labels(widget), ..ObjectMeta::default() }),
            spec: Some(PodSpec { containers: vec![container], ..PodSpec::default() }),
        },
        ..DeploymentSpec::default()
    };
    Deployment { metadata: owned(widget, widget.name_any()), spec, status: None }
}
