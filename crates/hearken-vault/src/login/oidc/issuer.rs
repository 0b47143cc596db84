//! Trades a refresh token for an ID token.

use std::path::Path;

use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header, request::Builder};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::Value;

use super::{ID_TOKEN, REFRESH_TOKEN};
use crate::{
    Error,
    error::chain,
    limits::{CREDENTIAL_BYTES, REDIRECTS},
    login::{Reader, decode, headers::basic},
    transport::{Dialer, Pool, Proxy, Route, is_loopback, server_url},
};

/// The errors of RFC 6749. Anything else in an issuer's answer could echo a secret.
const KNOWN_ERRORS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

type Roots = Option<Vec<Vec<u8>>>;

impl Reader {
    /// Puts the new tokens in the memory, and returns the ID token.
    pub(super) async fn refresh(&mut self, refresh_token: &str) -> Result<String, Error> {
        let (issuer, id) =
            (self.oidc.required("idp-issuer-url")?, self.oidc.required("client-id")?);
        let secret = self.oidc.setting("client-secret");
        let roots =
            self.issuer_roots().await.map_err(|e| e.at("config.idp-certificate-authority"))?;

        let endpoint = self.token_endpoint(&issuer, &roots).await;
        let endpoint = endpoint.map_err(|error| error.at("config.idp-issuer-url"))?;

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
        let mut answer = self.fetch(request, &endpoint, form(grant), &roots).await?;
        if !answer.status().is_success() {
            let secret = secret.as_deref().map(|secret| ("client_secret", secret));
            let body = form(grant.into_iter().chain([("client_id", id.as_str())]).chain(secret));
            answer = self.fetch(post(), &endpoint, body, &roots).await?;
        }
        let (status, answer) = (answer.status(), answer.into_body());
        if !status.is_success() {
            let code = KNOWN_ERRORS.iter().find(|&&code| answer["error"] == code);
            let code = code.map(|code| format!(", {code}")).unwrap_or_default();
            return Err(Error::login(format!("the issuer refused the refresh ({status}{code})")));
        }
        let text = |key: &str| answer[key].as_str().filter(|text| !text.is_empty());
        if let Some(rotated) = text("refresh_token") {
            self.oidc.current.insert(REFRESH_TOKEN.to_owned(), rotated.to_owned());
        }
        let token = text("id_token").ok_or_else(|| Error::login("the issuer sent no id_token"))?;
        self.oidc.current.insert(ID_TOKEN.to_owned(), token.to_owned());
        Ok(token.to_owned())
    }

    async fn token_endpoint(&self, issuer: &str, roots: &Roots) -> Result<Uri, Error> {
        let issuer = issuer.trim_end_matches('/');
        let mut url = server_url(&format!("{issuer}/.well-known/openid-configuration"))?;
        for _ in 0..REDIRECTS {
            let answer = self.fetch(Request::builder(), &url, String::new(), roots).await?;
            let status = answer.status();
            let location = answer.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
            if let Some(location) = location.filter(|_| status.is_redirection()) {
                url = redirected(&url, location)?;
                continue;
            }
            let endpoint = answer.body()["token_endpoint"].as_str();
            return server_url(endpoint.filter(|_| status == StatusCode::OK).ok_or_else(|| {
                Error::login(format!("the issuer's discovery ({status}) names no token_endpoint"))
            })?);
        }
        Err(Error::login("the issuer's discovery redirects too often"))
    }

    async fn issuer_roots(&mut self) -> Result<Roots, Error> {
        let pem = if let Some(data) = self.oidc.setting("idp-certificate-authority-data") {
            decode::base64(&data)?
        } else if let Some(file) = self.oidc.setting("idp-certificate-authority") {
            self.files.read(Path::new(&file)).await?
        } else {
            return Ok(None);
        };
        decode::roots(&pem).map(Some)
    }

    /// One request on a connection of its own, under the login's deadline. An answer that is not
    /// JSON reads as null.
    async fn fetch(
        &self,
        request: Builder,
        url: &Uri,
        body: String,
        roots: &Roots,
    ) -> Result<Response<Value>, Error> {
        let server = url.clone();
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
        let (head, body) = response.into_parts();
        let body = Limited::new(body, CREDENTIAL_BYTES).collect().await;
        let body = body.map_err(|error| failed(chain(&*error)))?.to_bytes();
        Ok(Response::from_parts(head, serde_json::from_slice(&body).unwrap_or_default()))
    }
}

fn redirected(from: &Uri, location: &str) -> Result<Uri, Error> {
    match (from.scheme(), from.authority()) {
        (Some(scheme), Some(host)) if location.starts_with('/') => {
            server_url(&format!("{scheme}://{host}{location}"))
        }
        _ => server_url(location),
    }
}

fn form<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}
