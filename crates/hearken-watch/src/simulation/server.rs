//! An API server in memory, for tests on virtual time.

use std::{
    collections::{BTreeMap, HashMap},
    io, iter,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future, stream, stream::BoxStream};
use http::{Request, Response};
use http_body_util::StreamBody;
use kube_client::{Client, client::Body};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};

type Chunks = BoxStream<'static, io::Result<Bytes>>;

#[derive(Clone, Default)]
pub(super) struct Server(Arc<(Mutex<State>, Notify)>);

#[derive(Default)]
pub(super) struct State {
    /// Whether each change is a deletion, and its object. Its version is its index plus 2.
    log: Vec<(bool, Value)>,
    /// When each of them was stored.
    stored: Vec<Instant>,
    pub(super) compacted: usize,
    pub(super) restored: bool,
    /// How far writes to other kinds have moved the version that a one-item list shows.
    pub(super) other_kinds: usize,
    /// How many times a second a watch gets a piece of a line, if lines come in ten pieces.
    pub(super) pieces_per_second: Option<u32>,
    /// Pages of more objects than this fail so.
    pub(super) long_pages: Option<(usize, PageFault)>,
    /// The limit of each page that was asked for.
    pub(super) limits: Vec<usize>,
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
    /// Watches get nothing and end on time, and lists hang.
    NoStorage,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum PageFault {
    StopsShort,
    BreaksHalfway,
    FallsSilent,
    Trickles,
    Endless,
    LateReset,
    LateStatus(u16),
}

impl State {
    pub(super) fn version(&self) -> usize {
        self.log.len() + 1
    }

    /// The version that it had just before this moment.
    pub(super) fn version_before(&self, moment: Instant) -> usize {
        self.stored.partition_point(|at| *at < moment) + 1
    }

    pub(super) fn restore(&mut self, version: usize) {
        self.log.truncate(version - 1);
        self.stored.truncate(version - 1);
        self.restored = true;
    }

    /// The version that an object had when the server's was `at`, if it existed.
    pub(super) fn version_of(&self, name: &str, at: usize) -> Option<&str> {
        let (deleted, object) =
            self.log[..at - 1].iter().rfind(|(_, object)| object["metadata"]["name"] == name)?;
        object["metadata"]["resourceVersion"].as_str().filter(|_| !deleted)
    }

    fn objects_at(&self, version: usize) -> BTreeMap<String, Value> {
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
        state.stored.push(Instant::now());
        self.0.1.notify_waiters();
        version
    }

    /// Ends an outage.
    pub(super) fn heal(&self) {
        self.state().fault = None;
        self.0.1.notify_waiters();
    }

    pub(super) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let query = form_urlencoded::parse(request.uri().query().unwrap().as_bytes());
            let (server, query) = (server.clone(), query.into_owned().collect());
            async move {
                let (status, chunks) = server.answer(query).await?;
                let frames = chunks.map(|chunk| chunk.map(http_body::Frame::data));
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
        match (fault, watch) {
            (Some(Fault::Refuse), _) => return Err(io::ErrorKind::ConnectionRefused.into()),
            (Some(Fault::Hang), _) => return future::pending().await,
            (Some(Fault::NoStorage), false) => {
                let deadline = Instant::now() + Duration::from_secs(20);
                while self.state().fault.is_some() {
                    if timeout_at(deadline, self.0.1.notified()).await.is_err() {
                        return Ok((504, text(String::new())));
                    }
                }
            }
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
        self.state().limits.push(number("limit"));
        let long_pages = self.state().long_pages;
        if let Some((_, fault)) = long_pages.filter(|(most, _)| number("limit") > *most) {
            return fault.answer().await;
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
        let shown = version + if limit == 1 { state.other_kinds } else { 0 };
        let metadata = json!({"resourceVersion": shown.to_string(), "continue": more});
        (version >= state.compacted).then(|| json!({"metadata": metadata, "items": items}))
    }

    /// On a slow link it ends on time with changes unsent, as the real one does. On a fast one they
    /// are in the buffers by then.
    fn follow(self, from: usize, end: Instant) -> Chunks {
        let (epoch, server) = (self.state().epoch, self.clone());
        let lines = stream::unfold((self, from), move |(server, at)| async move {
            loop {
                if server.state().epoch != epoch {
                    future::pending::<()>().await;
                }
                let (next, latency) = {
                    let state = server.state();
                    let has_storage = !matches!(state.fault, Some(Fault::NoStorage));
                    (state.log.get(at - 1).filter(|_| has_storage).cloned(), state.latency)
                };
                let is_buffered = next.is_some() && server.state().pieces_per_second.is_none();
                if Instant::now() >= end && !is_buffered {
                    return None;
                }
                if let Some((deleted, object)) = next {
                    if !latency.is_zero() {
                        sleep(latency).await;
                    }
                    let kind = if deleted { "DELETED" } else { "MODIFIED" };
                    let line = format!("{}\n", json!({"type": kind, "object": object}));
                    return Some((line, (server, at + 1)));
                }
                timeout_at(end, server.0.1.notified()).await.ok();
            }
        });
        let send = move |line: String| match server.state().pieces_per_second {
            None => text(line),
            Some(rate) => {
                let pieces = iter::repeat_n(" ".to_owned(), 9).chain([line]);
                paced(stream::iter(pieces), Duration::from_secs(1) / rate)
            }
        };
        lines.flat_map(send).boxed()
    }
}

impl PageFault {
    async fn answer(self) -> io::Result<(u16, Chunks)> {
        let (half, reset) = (text(r#"{"items":["#.into()), io::ErrorKind::ConnectionReset.into());
        if let Self::LateReset | Self::LateStatus(_) = self {
            sleep(Duration::from_secs(60)).await;
        }
        Ok(match self {
            Self::StopsShort => (200, half),
            Self::BreaksHalfway => (200, half.chain(stream::iter([Err(reset)])).boxed()),
            Self::FallsSilent => (200, half.chain(stream::pending()).boxed()),
            Self::Trickles => (200, paced(stream::repeat(" ".into()), Duration::from_secs(1))),
            Self::Endless => (200, endless()),
            Self::LateReset => return Err(reset),
            Self::LateStatus(code) => (code, text(String::new())),
        })
    }
}

fn text(text: String) -> Chunks {
    stream::iter([Ok(text.into())]).boxed()
}

fn endless() -> Chunks {
    stream::repeat(Bytes::from(vec![b' '; 1 << 20])).map(Ok).boxed()
}

fn paced(pieces: impl Stream<Item = String> + Send + 'static, pause: Duration) -> Chunks {
    pieces.then(move |piece| sleep(pause).map(|()| Ok(piece.into()))).boxed()
}
