//! The Widget's second version.

use hearken::{
    Versions,
    webhook::{Address, Webhooks},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;

use crate::{Widget, WidgetSpec};

/// The version in which `spec.size` is called `spec.replicas`.
pub mod v2 {
    use std::collections::BTreeMap;

    use kube::CustomResource;
    use schemars::JsonSchema;
    use serde::{Deserialize, Serialize};

    use crate::WidgetStatus;

    /// What is asked of a Widget.
    #[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
    #[kube(group = "lab.example.com", version = "v2", kind = "Widget", namespaced)]
    #[kube(status = "WidgetStatus", doc = "The kind that the reference operator handles.")]
    #[kube(attr = "allow(missing_docs, reason = \"the derive documents no field\")")]
    pub struct WidgetSpec {
        /// The create and update handlers copy it to `status.size`.
        pub replicas: i64,
        /// Ballast.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub payload: Option<BTreeMap<String, String>>,
        /// `panic`, `hang`, `slow` or `retry`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub behave: Option<String>,
        /// The name of a ConfigMap.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub settings: Option<String>,
    }
}

impl From<Widget> for v2::Widget {
    fn from(Widget { metadata, spec, status }: Widget) -> Self {
        let WidgetSpec { size, payload, behave, settings } = spec;
        Self {
            metadata,
            spec: v2::WidgetSpec { replicas: size, payload, behave, settings },
            status,
        }
    }
}

impl From<v2::Widget> for Widget {
    fn from(v2::Widget { metadata, spec, status }: v2::Widget) -> Self {
        let v2::WidgetSpec { replicas, payload, behave, settings } = spec;
        Self { metadata, spec: WidgetSpec { size: replicas, payload, behave, settings }, status }
    }
}

/// Both versions. Their schemas accept anything, as that of [`widget_crd`](crate::widget_crd) does.
pub fn widget_versions() -> Versions<v2::Widget> {
    Versions::new().version::<Widget>().edit_crd(|crd| {
        for schema in crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()) {
            schema.open_api_v3_schema = Some(JSONSchemaProps {
                type_: Some("object".to_owned()),
                x_kubernetes_preserve_unknown_fields: Some(true),
                ..JSONSchemaProps::default()
            });
        }
    })
}

/// Webhooks with no admission handlers, which the API server finds at this port of 127.0.0.1.
pub fn loopback_webhooks(port: u16) -> Webhooks {
    Webhooks::new("lab.example.com")
        .manage_configurations(false)
        .listen(([127, 0, 0, 1], port))
        .address(Address::url(format!("https://127.0.0.1:{port}")))
}
