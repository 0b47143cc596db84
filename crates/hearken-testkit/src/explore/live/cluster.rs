//! Makes a run's writes, one at a time, and reads back what each has done.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Response, StatusCode,
    header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION},
};
use http_body_util::BodyExt as _;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Halt;
use crate::{
    ControlPlane,
    admin::request,
    balancer::{BoxError, Upstream},
    error::{Context as _, Error, Result},
    explore::model::{
        collector::Chore,
        journal::{Author, Journal},
        key::{Key, Kind, Target},
    },
    runtime::PATIENCE,
};

pub(super) struct Cluster {
    upstream: Upstream,
    bearer: HeaderValue,
    pub(super) home: String,
    confined: bool,
    turn: tokio::sync::Mutex<()>,
    pub(super) journal: Mutex<Journal>,
    /// Leases are renewed all the time, so they stay out of the journal.
    leases: Mutex<BTreeSet<String>>,
    namespaced: Mutex<BTreeMap<Kind, bool>>,
}

/// The right to write. While it is held, nothing changes.
pub(super) struct Turn<'a> {
    cluster: &'a Cluster,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl Cluster {
    /// Creates the run's namespace.
    pub(super) async fn open(plane: &ControlPlane, confined: bool) -> Result<Self> {
        let (home, bearer) =
            (crate::files::unique("run"), format!("Bearer {}", plane.admin_token()));
        let cluster = Self {
            upstream: plane.upstream()?,
            bearer: bearer.parse().cannot("form a header")?,
            journal: Mutex::new(Journal::new(&home)),
            home,
            confined,
            turn: tokio::sync::Mutex::default(),
            leases: Mutex::default(),
            namespaced: Mutex::default(),
        };
        let namespace = json!({ "metadata": { "name": cluster.home } });
        cluster.call(Method::POST, "/api/v1/namespaces", &namespace).await?;
        Ok(cluster)
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn { cluster: self, _held: self.turn.lock().await }
    }

    pub(super) async fn perform(&self, author: Author, chore: Chore) -> Result<(), Halt> {
        let request = self.request(chore.method, &chore.target.path(), &chore.body)?;
        self.turn().await.write(author, chore.target, request).await.map(drop)
    }

    /// Narrows a list or a watch of all namespaces to the run's own, if the run is confined.
    pub(super) async fn confine(
        &self,
        target: &Target,
        request: &mut http::Request<Bytes>,
    ) -> Result<()> {
        let Key { kind, namespace, name } = &target.key;
        if !self.confined || namespace.is_some() || !name.is_empty() {
            return Ok(());
        }
        if !self.namespaced.lock().contains_key(kind) {
            let served = self.read(&target.api_path()).await?.unwrap_or_default();
            let mut served = served["resources"].as_array().into_iter().flatten();
            let is_namespaced =
                served.any(|it| it["name"] == *kind.plural && it["namespaced"] == true);
            self.namespaced.lock().insert(kind.clone(), is_namespaced);
        }
        if self.namespaced.lock().get(kind) == Some(&true) {
            let mut target = target.clone();
            target.key.namespace = Some(self.home.clone());
            let uri = format!("{}?{}", target.path(), request.uri().query().unwrap_or_default());
            *request.uri_mut() = uri.parse().cannot("form a URL")?;
        }
        Ok(())
    }

    /// Deletes the Leases of an operator that was killed, so that the next need not wait them out.
    pub(super) async fn expire_leases(&self) -> Result<()> {
        let leases = std::mem::take(&mut *self.leases.lock());
        for lease in leases {
            self.call(Method::DELETE, &lease, &json!({})).await?;
        }
        Ok(())
    }

    /// Removes all that the run has created, whatever holds it, and then its namespace.
    pub(super) async fn close(&self) -> Result<()> {
        let _turn = self.turn().await;
        self.expire_leases().await?;
        let home =
            Key { kind: Kind::new("", "namespaces"), namespace: None, name: self.home.clone() };
        let mut left = vec![Target::new(home, "v1")];
        left.extend({
            let journal = self.journal.lock();
            let living = journal.creations().filter(|(_, object)| journal.exists(object));
            Vec::from_iter(living.map(|(_, object)| object.target()))
        });
        for target in left.into_iter().rev() {
            let path = target.path();
            self.call(Method::DELETE, &path, &json!({ "propagationPolicy": "Background" })).await?;
            if target.key.kind.is("", "namespaces") {
                let bare = json!({ "metadata": { "name": target.key.name } });
                self.call(Method::PUT, &format!("{path}/finalize"), &bare).await?;
            } else {
                self.call(Method::PATCH, &path, &json!({ "metadata": { "finalizers": null } }))
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn read(&self, path: &str) -> Result<Option<Value>> {
        self.call(Method::GET, path, &Value::Null).await
    }

    /// Gives `None` for a 404.
    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Option<Value>> {
        let response = self.send(self.request(method.clone(), path, body)?).await?;
        match response.status() {
            StatusCode::NOT_FOUND => Ok(None),
            status if status.is_success() => {
                serde_json::from_slice(response.body()).cannot(format_args!("parse {path}"))
            }
            status => Err(Error::new(format!("cannot {method} {path}: {status}"))),
        }
    }

    fn request(&self, method: Method, path: &str, body: &Value) -> Result<http::Request<Bytes>> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let mut request = request(method, path, body).cannot("form a request")?;
        request.headers_mut().insert(AUTHORIZATION, self.bearer.clone());
        Ok(request)
    }

    async fn send(&self, request: http::Request<Bytes>) -> Result<Response<Bytes>> {
        let action = format!("{} {}", request.method(), request.uri().path());
        let exchange = async {
            let (parts, body) = self.upstream.send(request).await?.into_parts();
            Ok(Response::from_parts(parts, body.collect().await?.to_bytes()))
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await.cannot(&action)?;
        answer.map_err(|error: BoxError| Error::new(format!("cannot {action}: {error}")))
    }
}

impl Turn<'_> {
    /// A reply may hold only metadata, or an object that the write has just removed. So what a
    /// write has done is told by reading before and after it.
    pub(super) async fn write(
        &self,
        author: Author,
        target: Target,
        mut request: http::Request<Bytes>,
    ) -> Result<Response<Bytes>, Halt> {
        let (cluster, method) = (self.cluster, request.method().clone());
        if cluster.confined && target.key.namespace.as_ref() != Some(&cluster.home) {
            return Err(Halt::Outside(target.key));
        }
        if method == Method::POST {
            // The reply holds the new object's name. A client that prefers protobuf takes JSON too.
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json"));
            request.headers_mut().remove(ACCEPT_ENCODING);
        }
        let is_election = author == Author::Operator && target.key.kind.is_lease();
        if !is_election {
            self.read_if_unknown(&target).await?;
        }
        let response = cluster.send(request).await?;

        let touched = self.touched(&method, &target, &response);
        if is_election {
            cluster.leases.lock().extend(touched.iter().map(Target::path));
            return Ok(response);
        }
        let mut now = Vec::new();
        for touched in touched {
            now.push((touched.key.clone(), cluster.read(&touched.path()).await?));
        }
        let answered = (response.status().as_u16(), Instant::now());
        cluster.journal.lock().record((author, method, target), answered, now);
        Ok(response)
    }

    /// Reads an object that the run has not touched yet, in case it was there before.
    async fn read_if_unknown(&self, target: &Target) -> Result<()> {
        let (cluster, key) = (self.cluster, &target.key);
        if !key.name.is_empty()
            && !cluster.journal.lock().objects.contains_key(key)
            && let Some(json) =
                cluster.read(&Target::new(key.clone(), &target.version).path()).await?
        {
            cluster.journal.lock().found(key.clone(), json);
        }
        Ok(())
    }

    /// An object is always read in the version in which it was first seen.
    fn touched(&self, method: &Method, target: &Target, response: &Response<Bytes>) -> Vec<Target> {
        let journal = self.cluster.journal.lock();
        let mut key = target.key.clone();
        if key.name.is_empty() && method == Method::DELETE {
            let members = journal.objects.values().filter(|object| object.key.named("") == key);
            return members.map(|object| object.target()).collect();
        }
        if key.name.is_empty() {
            let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            let Some(name) = reply["metadata"]["name"].as_str() else { return Vec::new() };
            key.name = name.into();
        }
        let known = journal.objects.get(&key).map(|object| object.target());
        vec![known.unwrap_or_else(|| Target::new(key, &target.version))]
    }
}
