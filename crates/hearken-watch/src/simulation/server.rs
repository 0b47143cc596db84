//! An API server in memory, for tests on virtual time.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, future, stream, stream::BoxStream};
use http::{Request, Response};
use http_body_util::StreamBody;
use kube_client::{Client, client::Body};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

type Chunks = BoxStream<'static, Bytes>;

#[derive(Clone, Default)]
pub(super) struct Server(Arc<(Mutex<State>, Notify)>);

#[derive(Default)]
pub(super) struct State {
    /// Whether each change is a deletion, and its object. Its version is its index plus 2.
    log: Vec<(bool, Value)>,
    pub(super) compacted: usize,
    /// Raising it freezes the responses that are open.
    pub(super) epoch: u32,
    pub(super) latency: Duration,
    pub(super) fault: Option<Fault>,
    /// When each request came, and whether it was a watch.
    pub(super) requests: Vec<(Instant, bool)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Refuse,
    Hang,
    Status(u16),
    ForbidWatch,
    EndAtOnce,
    EndlessLine,
    EndlessPage,
}

impl State {
    pub(super) fn version(&self) -> usize {
        self.log.len() + 1
    }

    pub(super) fn objects_at(&self, version: usize) -> BTreeMap<String, Value> {
        let mut objects = BTreeMap::new();
        for (deleted, object) in &self.log[..version - 1] {
            let name = object["metadata"]["name"].as_str().unwrap().to_owned();
            if *deleted {
                objects.remove(&name)
            } else {
                objects.insert(name, object.clone())
            };
        }
        objects
    }
}

impl Server {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock()
    }

    /// Creates, edits or deletes an object, and returns the new version.
    pub(super) fn write(&self, name: &str, delete: bool) -> usize {
        let mut state = self.state();
        let (version, held) = (state.version() + 1, state.objects_at(state.version()).remove(name));
        let deleted = delete && held.is_some();
        let uid = held.map_or(json!(format!("u{version}")), |held| held["metadata"]["uid"].clone());
        let metadata = json!({"name": name, "uid": uid, "resourceVersion": version.to_string()});
        state.log.push((deleted, json!({ "metadata": metadata })));
        self.0.1.notify_waiters();
        version
    }

    pub(super) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let query = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            let (server, query) = (server.clone(), query.into_owned().collect());
            async move {
                let (status, chunks) = server.answer(query).await?;
                let frames = chunks.map(|chunk| io::Result::Ok(http_body::Frame::data(chunk)));
                let retry_after = if status == 429 { 3 } else { 0 };
                let response =
                    Response::builder().status(status).header("retry-after", retry_after);
                io::Result::Ok(response.body(StreamBody::new(frames)).unwrap())
            }
        });
        Client::new(service, "default")
    }

    async fn answer(self, query: HashMap<String, String>) -> io::Result<(u16, Chunks)> {
        let watch = query.contains_key("watch");
        self.state().requests.push((Instant::now(), watch));
        let (fault, latency) = {
            let state = self.state();
            (state.fault, state.latency)
        };
        let text = |text: String| stream::iter([text.into()]).boxed();
        let endless = || stream::repeat(vec![b' '; 1 << 20].into()).boxed();
        match (fault, watch) {
            (Some(Fault::Refuse), _) => return Err(io::ErrorKind::ConnectionRefused.into()),
            (Some(Fault::Hang), _) => return future::pending().await,
            (Some(Fault::Status(code)), _) => return Ok((code, text("not JSON".into()))),
            (Some(Fault::ForbidWatch), true) => return Ok((403, text(String::new()))),
            (Some(Fault::EndAtOnce), true) => return Ok((200, text(String::new()))),
            (Some(Fault::EndlessLine), true) | (Some(Fault::EndlessPage), false) => {
                return Ok((200, endless()));
            }
            _ => {}
        }
        let number = |key: &str| query[key].parse::<usize>().unwrap();
        if watch {
            let from = number("resourceVersion");
            if from < self.state().compacted {
                return Ok((200, text("{\"type\":\"ERROR\",\"object\":{\"code\":410}}\n".into())));
            }
            let end = Instant::now() + Duration::from_secs(number("timeoutSeconds") as u64);
            return Ok((200, self.follow(from, end)));
        }
        let page = self.page(query.get("continue"), number("limit"));
        sleep(latency).await;
        Ok(page.map_or((410, text(String::new())), |page| (200, text(page.to_string()))))
    }

    fn page(&self, token: Option<&String>, limit: usize) -> Option<Value> {
        let state = self.state();
        let (version, skip) =
            token.map_or((state.version(), 0), |t| serde_json::from_str(t).unwrap());
        let objects = state.objects_at(version);
        let more =
            (skip + limit < objects.len()).then(|| json!([version, skip + limit]).to_string());
        let items: Vec<_> = objects.values().skip(skip).take(limit).collect();
        let metadata = json!({"resourceVersion": version.to_string(), "continue": more});
        (version >= state.compacted).then(|| json!({"metadata": metadata, "items": items}))
    }

    fn follow(self, from: usize, end: Instant) -> Chunks {
        let epoch = self.state().epoch;
        let lines = stream::unfold((self, from), move |(server, at)| async move {
            loop {
                if server.state().epoch != epoch {
                    future::pending::<()>().await;
                }
                let (next, latency) = {
                    let state = server.state();
                    (state.log.get(at - 1).cloned(), state.latency)
                };
                if let Some((deleted, object)) = next {
                    sleep(latency).await;
                    let kind = if deleted { "DELETED" } else { "MODIFIED" };
                    let line = format!("{}\n", json!({"type": kind, "object": object}));
                    return Some((line.into(), (server, at + 1)));
                }
                if Instant::now() >= end {
                    return None;
                }
                timeout_at(end, server.0.1.notified()).await.ok();
            }
        });
        lines.boxed()
    }
}
