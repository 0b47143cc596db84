//! Mutation and validation, and what differs between them.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use kube_core::ApiResource;

use crate::api::Object;

/// The two phases of admission, each with its own kind of configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Mutating,
    Validating,
}

impl Phase {
    pub(crate) const ALL: [Self; 2] = [Self::Mutating, Self::Validating];

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Mutating => "mutate",
            Self::Validating => "validate",
        }
    }

    pub(crate) fn object(self, name: &str) -> Object {
        let resource = match self {
            Self::Mutating => ApiResource::erase::<MutatingWebhookConfiguration>(&()),
            Self::Validating => ApiResource::erase::<ValidatingWebhookConfiguration>(&()),
        };
        Object { resource, namespace: None, name: name.into() }
    }
}
