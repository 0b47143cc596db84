use http::{Method, header::CONTENT_TYPE};
use kube_client::{Client, Config};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{
    error::{Context as _, Result},
    runtime::PATIENCE,
};

/// The kit's own requests. They are plain JSON, so they fit any version of k8s-openapi.
///
/// A client dies with the runtime that made it, so each operation makes its own.
pub(crate) struct Admin {
    client: Client,
}

impl Admin {
    pub(crate) fn new(config: &Config) -> Result<Self> {
        let mut config = config.clone();
        config.read_timeout = Some(PATIENCE);
        Ok(Self { client: Client::try_from(config).cannot("build a client")? })
    }

    pub(crate) fn without_retries(config: &Config) -> Result<Self> {
        let mut config = config.clone();
        config.default_retry = false;
        Self::new(&config)
    }

    pub(crate) async fn text(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, Vec::new()).await.cannot(format_args!("get {path}"))
    }

    /// The object at `path`, if there is one.
    pub(crate) async fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.send(Method::GET, path, Vec::new()).await {
            Err(error) if has_code(&error, 404) => Ok(None),
            answer => parse(&answer.cannot(format_args!("get {path}"))?).map(Some),
        }
    }

    pub(crate) async fn post(&self, path: &str, object: &Value) -> Result<Value> {
        let answer = self.send(Method::POST, path, object.to_string().into()).await;
        parse(&answer.cannot(format_args!("post to {path}"))?)
    }

    /// Sends a merge patch, unless the object has gone or has left the version that it names.
    pub(crate) async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        match self.send(Method::PATCH, path, patch.to_string().into()).await {
            Err(error) if has_code(&error, 404) || has_code(&error, 409) => Ok(()),
            answer => answer.map(drop).cannot(format_args!("patch {path}")),
        }
    }

    /// Deletes the object at `path`, if there is one.
    pub(crate) async fn delete(&self, path: &str) -> Result<()> {
        match self.send(Method::DELETE, path, Vec::new()).await {
            Err(error) if has_code(&error, 404) => Ok(()),
            answer => answer.map(drop).cannot(format_args!("delete {path}")),
        }
    }

    /// Whether the server answers these credentials with 401.
    pub(crate) async fn is_rejected(&self) -> Result<bool> {
        match self.send(Method::GET, "/api", Vec::new()).await {
            Err(error) if has_code(&error, 401) => Ok(true),
            answer => answer.map(|_| false).cannot("try a token"),
        }
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> kube_client::Result<String> {
        let request = request(method, path, body).map_err(kube_client::Error::HttpError)?;
        self.client.request_text(request).await
    }
}

/// A request with a body of JSON. A `PATCH` is a merge patch.
pub(crate) fn request<B>(method: Method, path: &str, body: B) -> http::Result<http::Request<B>> {
    let patches = method == Method::PATCH;
    let json = if patches { "application/merge-patch+json" } else { "application/json" };
    http::Request::builder().method(method).uri(path).header(CONTENT_TYPE, json).body(body)
}

/// Escapes a name for use as one segment of a path.
pub(crate) fn segment(name: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, RESERVED).to_string()
}

fn has_code(error: &kube_client::Error, code: u16) -> bool {
    matches!(error, kube_client::Error::Api(status) if status.code == code)
}

fn parse(answer: &str) -> Result<Value> {
    serde_json::from_str(answer).cannot("parse the API server's answer")
}
