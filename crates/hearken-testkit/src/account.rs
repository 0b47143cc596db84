use std::fmt;

use kube_client::Config;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use crate::{
    admin::{Admin, segment},
    error::{Error, Result},
    files::{hex, unique},
    runtime::wait_until,
};

/// An identity for an operator, from
/// [`ControlPlane::service_account`](crate::ControlPlane::service_account).
#[derive(Clone, Debug)]
pub struct ServiceAccount {
    pub(crate) admin: Config,
    namespace: String,
    name: String,
}

impl ServiceAccount {
    pub(crate) async fn create(admin: Config, namespace: &str, name: &str) -> Result<Self> {
        let account = Self { admin, namespace: namespace.into(), name: name.into() };
        let object = json!({ "metadata": { "name": name } });
        Admin::new(&account.admin)?.post(&account.path("serviceaccounts"), &object).await?;
        Ok(account)
    }

    /// The account's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The account's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name by which the API server knows it: `system:serviceaccount:<namespace>:<name>`.
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Issues a token for a day. It is bound to a new Secret in the account's namespace.
    pub async fn token(&self) -> Result<Token> {
        let admin = Admin::new(&self.admin)?;
        let (secrets, secret) = (self.path("secrets"), unique("token"));
        admin.post(&secrets, &json!({ "metadata": { "name": secret } })).await?;
        let request = json!({ "spec": {
            "expirationSeconds": 24 * 60 * 60,
            "boundObjectRef": { "apiVersion": "v1", "kind": "Secret", "name": secret },
        }});
        let path = format!("{}/{}/token", self.path("serviceaccounts"), segment(&self.name));
        let answer = admin.post(&path, &request).await?;
        let value = answer["status"]["token"].as_str();
        Ok(Token {
            value: value.ok_or_else(|| Error::new("the API server issued no token"))?.into(),
            secret_path: format!("{secrets}/{secret}"),
            admin: self.admin.clone(),
        })
    }

    fn path(&self, resource: &str) -> String {
        format!("/api/v1/namespaces/{}/{resource}", segment(&self.namespace))
    }
}

/// A service account's bearer token, which can be revoked. `Debug` shows only its fingerprint.
#[derive(Clone)]
pub struct Token {
    value: String,
    secret_path: String,
    admin: Config,
}

impl Token {
    /// The token itself.
    pub fn expose(&self) -> &str {
        &self.value
    }

    /// What [`Request::token_fingerprint`](crate::Request::token_fingerprint) gives for this token.
    pub fn fingerprint(&self) -> String {
        fingerprint(self.value.as_bytes())
    }

    /// Revokes the token, and waits until the API server rejects it.
    ///
    /// That takes up to 10 s, for which the server remembers a token that it has accepted.
    pub async fn revoke(&self) -> Result<()> {
        self.delete_secret().await?;
        let mut config = self.admin.clone();
        config.auth_info.token = Some(self.value.as_str().into());
        let holder = Admin::new(&config)?;
        wait_until("the revoked token is rejected", || holder.is_rejected()).await
    }

    /// Deletes the Secret that the token is bound to: [`revoke`](Self::revoke) without the wait.
    pub async fn delete_secret(&self) -> Result<()> {
        Admin::new(&self.admin)?.delete(&self.secret_path).await
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("fingerprint", &self.fingerprint()).finish_non_exhaustive()
    }
}

pub(crate) fn fingerprint(token: &[u8]) -> String {
    hex(&Sha256::digest(token)[..6])
}
