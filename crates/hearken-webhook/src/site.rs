//! Where one installation of the webhooks runs, and what it serves.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::Value;

use crate::{Scope, Webhooks};

const POD_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

/// The settings that have a default which only a client, or an installer, knows.
#[derive(Clone)]
pub(crate) struct Site {
    /// The namespace of the Pods, the Service and the Secret.
    pub(crate) namespace: String,
    pub(crate) scope: Scope,
    /// The service accounts that the Pods may run as.
    pub(crate) accounts: BTreeSet<String>,
    /// What tells the Pods where no account is known.
    pub(crate) pod_labels: BTreeMap<String, String>,
    /// Whether this process runs in a Pod, and not on a laptop.
    pub(crate) in_pod: bool,
}

impl Site {
    pub(crate) fn new(webhooks: &Webhooks, default_namespace: &str) -> Self {
        Self {
            namespace: webhooks.namespace.as_deref().unwrap_or(default_namespace).to_owned(),
            scope: webhooks.scope.clone().unwrap_or_default().resolve(default_namespace),
            accounts: webhooks.accounts.clone(),
            pod_labels: BTreeMap::new(),
            in_pod: false,
        }
    }

    /// Adds the account of the Pod that this process runs in, if it runs in one.
    ///
    /// The API server could say who we are, but a webhook that is down may block that request too.
    pub(crate) fn in_this_pod(mut self) -> Self {
        let token = std::fs::read_to_string(POD_TOKEN).unwrap_or_default();
        self.accounts.extend(account_of(&token, &self.namespace));
        // The kubelet sets this even where it mounts no token.
        self.in_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        self
    }
}

/// The service account that a token is for, if that is in `namespace`.
fn account_of(token: &str, namespace: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    let claims: Value = hearken_json::from_slice(&claims).ok()?;
    let prefix = format!("system:serviceaccount:{namespace}:");
    claims["sub"].as_str()?.strip_prefix(&prefix).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_names_its_account() {
        let claims = r#"{"aud":["a"],"sub":"system:serviceaccount:shop:from-a-chart"}"#;
        let token = format!("header.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims));
        assert_eq!(account_of(&token, "shop").as_deref(), Some("from-a-chart"));
        assert_eq!(account_of(&token, "lab"), None);
        assert_eq!(account_of("", "shop"), None);
    }
}
