//! The way from a `kube::Client` to the model: latencies, faults and open watches.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt as _, stream::BoxStream};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};
use kube_client::Client;
use tokio::{
    sync::Notify,
    time::{sleep, timeout_at},
};

use crate::{
    Fault, Kind, Rule,
    faults::Fate,
    journal::{Apply, Author, Moment, Page},
    server::{Request, Verb, Watcher},
    widget::NAMESPACE,
    world::{Shared, World},
};

type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;

/// A client of an empty model that has no faults, for comparing it with a real server.
pub fn model_client() -> Client {
    Link::open(&World::new(0, None), 0).client()
}

/// One process's way to the server.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) world: Shared,
    pub(crate) process: usize,
}

impl Link {
    pub(crate) fn open(world: &Shared, replica: usize) -> Self {
        let processes = &mut world.lock().network.processes;
        processes.push(Some(replica));
        Self { world: Arc::clone(world), process: processes.len() - 1 }
    }

    pub(crate) fn client(&self) -> Client {
        let link = self.clone();
        Client::new(tower::service_fn(move |request| link.clone().exchange(request)), NAMESPACE)
    }

    async fn exchange(
        self,
        request: http::Request<kube_client::client::Body>,
    ) -> io::Result<http::Response<Body>> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(io::Error::other)?;
        let Some(request) = Request::parse(&head, &body) else {
            let problem = format!("the model cannot answer {} {}", head.method, head.uri);
            self.world.lock().violate(Rule::Model.broken(problem));
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.travel().await;
        let reads_version = head.uri.query().is_some_and(|query| query.contains("&timeout="));
        let answer = self.arrive(request, reads_version);
        self.travel().await;
        let (code, body) = answer?;
        let mut response = http::Response::builder().status(code);
        if code == 429 {
            response = response.header(http::header::RETRY_AFTER, 1);
        }
        response.body(body).map_err(io::Error::other)
    }

    /// Never completes for a process that has ended.
    async fn travel(&self) {
        let latency = self.world.lock().latency(self.process);
        sleep(latency).await;
        if !self.world.lock().network.is_alive(self.process) {
            std::future::pending().await
        }
    }

    /// `reads_version` marks the list with which a watch checks that the server reaches its storage.
    fn arrive(&self, request: Request, reads_version: bool) -> io::Result<(u16, Body)> {
        let (mut world, process) = (self.world.lock(), self.process);
        let (now, fate) = (world.moment(), world.fate(process, &request));
        let is_routine = reads_version
            || request.key.kind == Kind::Lease
            || matches!(request.verb, Verb::Watch { .. });
        if !is_routine {
            world.journal.last_request = now;
        }
        if !is_routine && let Verb::List { token, .. } = &request.verb {
            world.journal.wake_ups.push(now);
            let page = Page { at: now, process, kind: request.key.kind, is_first: token.is_none() };
            world.journal.pages.extend(request.selector.is_empty().then_some(page));
        }
        let is_reply_lost = matches!(fate, Fate::ReplyLost);
        let answer = match (fate, &request.verb) {
            (Fate::Served, &Verb::Watch { from, timeout, bookmarks }) => {
                world.network.watches.push((process, request.key.kind, now));
                let stream = Stream {
                    link: self.clone(),
                    news: world.news_of(request.key.kind),
                    watcher: Watcher::new(request, from),
                    opened: now,
                    ends_ms: now.ms + timeout.as_millis() as u64,
                    bookmarks,
                    phase: Phase::Opening,
                };
                return Ok((200, Either::Right(StreamBody::new(stream.frames()))));
            }
            (Fate::Served | Fate::ReplyLost, _) => {
                Some(world.handle(&request, Author::Process(process)))
            }
            (Fate::Refused(refusal), _) => Some(Err(refusal)),
            (Fate::Unreachable, _) => None,
        };
        let landed = matches!(answer, Some(Ok(_))) && !request.dry_run;
        let answer = answer.filter(|_| !is_reply_lost);
        if let Verb::Apply { body, .. } = &request.verb {
            let (key, body, was_answered) = (request.key.clone(), body.clone(), answer.is_some());
            world.journal.applies.push(Apply { at: now, process, key, body, landed, was_answered });
        }
        let answer = answer.map(|answer| answer.unwrap_or_else(|no| (no.code, no.text())));
        // What a write changed is in the trace already.
        let (verb, key) = (request.verb.name(), &request.key);
        match &answer {
            Some((200 | 201, _)) if is_routine || (request.verb.writes() && !request.dry_run) => {}
            Some((code, _)) => world.trace(format_args!("p{process} {verb} {key}: {code}")),
            None => world.trace(format_args!("p{process} {verb} {key}: no reply")),
        }
        let (code, body) = answer.ok_or(io::ErrorKind::ConnectionReset)?;
        Ok((code, Either::Left(Full::from(body))))
    }
}

/// The body of a watch's response.
struct Stream {
    link: Link,
    watcher: Watcher,
    news: Arc<Notify>,
    opened: Moment,
    ends_ms: u64,
    bookmarks: bool,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    Opening,
    Following,
    Ended,
}

enum Next {
    Send(io::Result<String>),
    Wait { until_ms: u64 },
    End,
}

impl Stream {
    fn frames(self) -> BoxStream<'static, io::Result<Frame<Bytes>>> {
        let frames = futures::stream::unfold(self, async |mut stream| {
            loop {
                match stream.next() {
                    Next::End => return None,
                    Next::Send(lines) => {
                        return Some((lines.map(|l| Frame::data(l.into())), stream));
                    }
                    Next::Wait { until_ms } => {
                        let until = stream.link.world.lock().instant(until_ms);
                        if timeout_at(until, stream.news.notified()).await.is_ok() {
                            stream.link.travel().await;
                        }
                    }
                }
            }
        });
        frames.fuse().boxed()
    }

    fn next(&mut self) -> Next {
        const HOUR: u64 = 3_600_000;
        let (world, process) = (self.link.world.lock(), self.link.process);
        let (now, key) = (world.ms(), &self.watcher.request.key);

        if self.phase == Phase::Ended {
            return Next::End;
        }
        if world.is_silenced(process, self.opened) {
            return Next::Wait { until_ms: now + HOUR };
        }
        let suffers = |fault| world.suffers_until(process, fault).is_some();
        if suffers(Fault::Cut) || (suffers(Fault::Deaf) && key.kind == Kind::Widget) {
            self.phase = Phase::Ended;
            return Next::Send(Err(io::ErrorKind::ConnectionReset.into()));
        }
        match world.suffers_until(process, Fault::Delay(key.kind)) {
            Some(_) if now >= self.ends_ms => return Next::End,
            Some(until) => return Next::Wait { until_ms: until.min(self.ends_ms) },
            None => {}
        }
        let just_opened = std::mem::replace(&mut self.phase, Phase::Following) == Phase::Opening;
        match self.watcher.advance(&world.server, just_opened) {
            Ok(lines) if !lines.is_empty() => Next::Send(Ok(lines)),
            Ok(_) if now < self.ends_ms => Next::Wait { until_ms: self.ends_ms },
            Ok(_) if !self.bookmarks => Next::End,
            Ok(_) => {
                self.phase = Phase::Ended;
                Next::Send(Ok(self.watcher.bookmark()))
            }
            Err(expired) => {
                world.trace(format_args!("p{process} watch {}: 410", self.watcher.request.key));
                self.phase = Phase::Ended;
                Next::Send(Ok(expired))
            }
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.world.lock().network.watches.retain(|(.., opened)| *opened != self.opened);
    }
}
