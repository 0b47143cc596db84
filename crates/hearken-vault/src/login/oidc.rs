//! The `oidc` auth provider: trades a refresh token for an ID token.

use std::{collections::HashMap, path::Path, time::Duration};

use bytes::Bytes;
use http::{Request, StatusCode, header, request::Builder};
use http_body_util::{BodyExt, Full, Limited};
use jiff::Timestamp;
use kube_client::config::AuthProviderConfig;
use secrecy::SecretString;
use serde_json::Value;

use super::{Reader, expiry, pem, resolve::basic};
use crate::{
    Error,
    error::chain,
    limits::CREDENTIAL_BYTES,
    transport::{Dialer, Pool, Proxy, Route, is_loopback, server_url},
};

/// A token this close to its expiry may be past it by the server's clock.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

/// The errors of RFC 6749. Anything else in an issuer's answer could echo a secret.
const KNOWN_ERRORS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// The newest tokens. The kubeconfig is never written, and issuers rotate refresh tokens.
#[derive(Default)]
pub(super) struct Memory {
    configured: HashMap<String, String>,
    id_token: Option<String>,
    refresh_token: Option<String>,
}

impl Memory {
    fn setting(&self, key: &str) -> Option<String> {
        self.configured.get(key).filter(|value| !value.is_empty()).cloned()
    }

    fn required(&self, key: &str) -> Result<String, Error> {
        self.setting(key).ok_or_else(|| Error::config(format!("config.{key} is not set")))
    }
}

impl Reader {
    pub(super) async fn oidc(
        &mut self,
        provider: &AuthProviderConfig,
        reuse: bool,
    ) -> Result<SecretString, Error> {
        if provider.name != "oidc" {
            let name = &provider.name;
            return Err(Error::config(format!("{name:?} is not supported; use its exec plugin")));
        }
        self.ask("the OIDC issuer".to_owned());
        let memory = &mut self.oidc;
        let edited = memory.configured != provider.config;
        if edited {
            memory.configured.clone_from(&provider.config);
            memory.id_token = memory.setting("id-token");
            memory.refresh_token = memory.setting("refresh-token");
        }
        let lasts = |token: &str| {
            expiry::of_token(token).is_none_or(|expiry| expiry > Timestamp::now() + CLOCK_SKEW)
        };
        match (memory.id_token.clone(), memory.refresh_token.clone()) {
            (Some(token), _) if (reuse || edited) && lasts(&token) => Ok(token.into()),
            (_, Some(refresh_token)) => self.refresh(&refresh_token).await,
            (Some(token), None) => Ok(token.into()),
            (None, None) => Err(Error::config("config needs an id-token or a refresh-token")),
        }
    }

    async fn refresh(&mut self, refresh_token: &str) -> Result<SecretString, Error> {
        let (issuer, id) =
            (self.oidc.required("idp-issuer-url")?, self.oidc.required("client-id")?);
        let secret = self.oidc.setting("client-secret");
        let roots =
            self.issuer_roots().await.map_err(|e| e.at("config.idp-certificate-authority"))?;

        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let found = self.fetch(Request::builder(), &url, String::new(), &roots).await;
        let (status, discovery) = found.map_err(|error| error.at("config.idp-issuer-url"))?;
        let endpoint = discovery["token_endpoint"].as_str().ok_or_else(|| {
            Error::login(format!("the issuer's discovery ({status}) names no token_endpoint"))
        })?;

        let post = || {
            Request::builder()
                .method("POST")
                .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")
        };
        let grant = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
        // Issuers take the client's credentials either in a header or in the form.
        let escape =
            |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let client = basic(&escape(&id), &escape(secret.as_deref().unwrap_or_default()))?;
        let request = post().header(header::AUTHORIZATION, client);
        let (mut status, mut answer) = self.fetch(request, endpoint, form(grant), &roots).await?;
        if matches!(status.as_u16(), 400 | 401 | 403) {
            let secret = secret.as_deref().map(|secret| ("client_secret", secret));
            let body = form(grant.into_iter().chain([("client_id", id.as_str())]).chain(secret));
            (status, answer) = self.fetch(post(), endpoint, body, &roots).await?;
        }
        if !status.is_success() {
            let code = KNOWN_ERRORS.iter().find(|&&code| answer["error"] == code);
            let code = code.map(|code| format!(", {code}")).unwrap_or_default();
            return Err(Error::login(format!("the issuer refused the refresh ({status}{code})")));
        }
        let text = |key: &str| answer[key].as_str().filter(|text| !text.is_empty());
        if let Some(rotated) = text("refresh_token") {
            self.oidc.refresh_token = Some(rotated.to_owned());
        }
        let token = text("id_token").ok_or_else(|| Error::login("the issuer sent no id_token"))?;
        self.oidc.id_token = Some(token.to_owned());
        Ok(token.into())
    }

    async fn issuer_roots(&mut self) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let pem = if let Some(data) = self.oidc.setting("idp-certificate-authority-data") {
            pem::from_base64(&data)?
        } else if let Some(file) = self.oidc.setting("idp-certificate-authority") {
            self.files.read(Path::new(&file)).await?
        } else {
            return Ok(None);
        };
        pem::roots(&pem).map(Some)
    }

    /// One request on a connection of its own, under the login's deadline. An answer that is not
    /// JSON reads as null.
    async fn fetch(
        &self,
        request: Builder,
        url: &str,
        body: String,
        roots: &Option<Vec<Vec<u8>>>,
    ) -> Result<(StatusCode, Value), Error> {
        let server = server_url(url)?;
        if server.scheme_str() != Some("https") && !is_loopback(&server) {
            return Err(Error::config("the issuer must use https"));
        }
        let failed = |cause: String| Error::login(format!("cannot ask the issuer: {cause}"));
        let request = request.uri(server.clone()).header(header::ACCEPT, "application/json");
        let request = request.body(Full::new(Bytes::from(body))).map_err(|e| failed(chain(&e)))?;
        let proxy = Proxy::from_environment(&self.env, &server)?;
        let route = Route { server, proxy, roots: roots.clone(), ..Route::default() };
        let lease = Pool::new(Dialer::new(route, self.timeouts.connect)?).lease();
        let client = lease.client().await.map_err(|error| failed(error.to_string()))?;
        let response = client.request(request).await.map_err(|error| failed(chain(&error)))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), CREDENTIAL_BYTES).collect().await;
        let body = body.map_err(|error| failed(chain(&*error)))?.to_bytes();
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn form<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
