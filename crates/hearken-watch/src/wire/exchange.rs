//! One request, from the wait before it to the end of its body.

use std::{future, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{Response, header::RETRY_AFTER};
use http_body_util::BodyExt;
use kube_client::client::Body;
use kube_core::Status;
use tokio::time::{Instant, sleep_until};

use super::{
    Wire,
    lines::Lines,
    parse,
    race::{Answer, Connection, Progress, Race},
};
use crate::{
    TroubleKind,
    compact::Compactor,
    countdown::Countdown,
    cursor::{Frame, Reply, Request},
    failure::Failure,
    health::Wait,
};

const MIB: usize = 1 << 20;
/// etcd stores about 1.5 MiB an object, and JSON escapes can make that six times as long.
const MAX_LINE: usize = 16 * MIB;
/// A longer page is asked for again in smaller parts.
const MAX_PAGE: usize = 16 * MIB;
/// For when there is nothing smaller to ask for. An aggregated API may ignore the limit.
const MAX_SMALLEST_PAGE: usize = 128 * MIB;
const MAX_ERROR: usize = 64 << 10;
/// How long the body of a list may pause, and how long one page may take in all.
const LIST_SILENCE: Duration = Duration::from_secs(5);
const PAGE_DEADLINE: Duration = Duration::from_secs(120);
/// A page that fails after this long may have met a timeout, the server's or a proxy's.
const SLOW_FAILURE: Duration = Duration::from_secs(2);
/// An error's body only adds detail to its status.
const ERROR_DEADLINE: Duration = Duration::from_millis(500);

pub(crate) struct Exchange {
    wire: Arc<Wire>,
    request: Request,
    state: State,
    connection: Option<Connection>,
    sent: Instant,
    /// What a [`nudge`](Self::nudge) has brought.
    early: Option<Reply>,
}

enum State {
    Waiting(BoxFuture<'static, ()>),
    Racing(Box<Race>),
    Answered(Box<Answer>),
    Streaming { body: Body, lines: Lines, compactor: Compactor, silence: Option<Countdown> },
    Collecting(BoxFuture<'static, Reply>),
    Done,
}

impl Exchange {
    pub(crate) fn new(wire: &Arc<Wire>, request: Request, wait: Wait) -> Self {
        let (waiter, earliest) = (Arc::clone(wire), Instant::now() + wait.delay);
        let wait = async move {
            if wait.shared {
                waiter.share.turn(earliest).await;
            } else if !wait.delay.is_zero() {
                sleep_until(earliest).await;
            }
        };
        Self {
            wire: Arc::clone(wire),
            request,
            state: State::Waiting(wait.boxed()),
            connection: None,
            sent: earliest,
            early: None,
        }
    }

    pub(crate) fn poison(&self) {
        self.connection.iter().for_each(Connection::poison);
    }

    /// Sends the request for a page, and leaves its body unread. Only polling sends a request, and
    /// nothing waits for this one until the consumer has taken the whole page before it.
    pub(crate) fn nudge(&mut self) {
        if matches!(self.request, Request::List { .. }) && self.early.is_none() {
            self.early = self.headers().now_or_never().flatten();
        }
    }

    /// Waits for the response's headers, unless there is something to tell first. Cancel-safe.
    async fn headers(&mut self) -> Option<Reply> {
        if let State::Waiting(wait) = &mut self.state {
            wait.await;
            self.sent = Instant::now();
            self.state = State::Racing(Box::new(Race::start(&self.wire, &self.request)));
        }
        let State::Racing(race) = &mut self.state else { return None };
        match race.next(&self.wire, &self.request).await {
            Progress::Late { very } => Some(Reply::Late { very }),
            Progress::Failed(failure) => Some(self.end(Reply::Failed(failure))),
            Progress::Answered(answer) => {
                let overtook = answer.overtook;
                self.state = State::Answered(answer);
                overtook.then_some(Reply::Overtaken)
            }
        }
    }

    /// Cancel-safe. After the last reply it never resolves.
    pub(crate) async fn next(&mut self) -> Reply {
        if let Some(reply) = self.early.take() {
            return reply;
        }
        loop {
            let last = match &mut self.state {
                State::Waiting(_) | State::Racing(_) => match self.headers().await {
                    Some(reply) => return reply,
                    None => continue,
                },
                State::Answered(_) => match self.open() {
                    Some(opened) => return opened,
                    None => continue,
                },
                State::Streaming { body, lines, compactor, silence } => {
                    match chunk(body, silence).await {
                        Ok(Some(chunk)) => return Reply::Frames(frames(&chunk, lines, compactor)),
                        // An unfinished line is dropped, and comes again after the cursor.
                        Ok(None) => Reply::Ended,
                        Err(failure) => Reply::Failed(failure),
                    }
                }
                State::Collecting(reply) => reply.await,
                State::Done => future::pending().await,
            };
            return self.end(last);
        }
    }

    fn end(&mut self, mut last: Reply) -> Reply {
        if let Reply::Failed(failure) = &mut last {
            failure.overlong |= is_timeout(failure.kind, self.sent.elapsed());
        }
        self.state = State::Done;
        last
    }

    /// Starts to read the answer's body.
    fn open(&mut self) -> Option<Reply> {
        let State::Answered(answer) = std::mem::replace(&mut self.state, State::Done) else {
            return None;
        };
        let Answer { response, connection, sent, window, .. } = *answer;
        self.connection = Some(connection);
        if !response.status().is_success() {
            self.state = State::Collecting(refusal(response).map(Reply::Failed).boxed());
            return None;
        }
        self.wire.share.reachable();
        let (body, compactor) = (response.into_body(), self.compactor());
        if !self.request.is_streamed() {
            let limit = match self.request {
                Request::List { limit: 2.., .. } | Request::Audit { limit: 2.., .. } => MAX_PAGE,
                _ => MAX_SMALLEST_PAGE,
            };
            self.state = State::Collecting(page(body, limit, compactor).boxed());
            return None;
        }
        // A watch may be quiet. The cursor judges it by when it ends.
        let listing = self.request == Request::StreamedList;
        let silence = listing.then(|| Countdown::new(Instant::now(), LIST_SILENCE));
        self.state = State::Streaming { body, lines: Lines::new(MAX_LINE), compactor, silence };
        Some(Reply::Opened { sent, window })
    }

    fn compactor(&self) -> Compactor {
        let scope = &self.wire.scope;
        let is_yielded = !matches!(self.request, Request::Audit { .. } | Request::Head);
        Compactor::new(&scope.resource).keep_managed_fields(scope.managed_fields && is_yielded)
    }
}

fn is_timeout(kind: TroubleKind, waited: Duration) -> bool {
    match kind {
        TroubleKind::Server { code: 504 } => true,
        TroubleKind::Server { code: 500.. } | TroubleKind::Network | TroubleKind::Stalled => {
            waited >= SLOW_FAILURE
        }
        _ => false,
    }
}

fn frames(chunk: &[u8], lines: &mut Lines, compactor: &mut Compactor) -> Vec<Frame> {
    let mut frames = Vec::new();
    let fed = lines.feed(chunk, |line| {
        if !line.trim_ascii().is_empty() {
            frames.push(parse::frame(line, compactor));
        }
    });
    if fed.is_err() {
        let detail = format!("a watch event exceeds {} MiB", MAX_LINE / MIB);
        frames.push(Frame::Failed(Failure::new(TroubleKind::TooLarge, &detail)));
    }
    frames
}

/// The next bytes of a body, or `None` at its end. Cancel-safe.
async fn chunk(
    body: &mut Body,
    silence: &mut Option<Countdown>,
) -> Result<Option<bytes::Bytes>, Failure> {
    loop {
        let frame = match silence {
            None => body.frame().await,
            Some(countdown) => tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = sleep_until(countdown.next()) => {
                    if countdown.expired(Instant::now()) {
                        return Err(Failure::new(TroubleKind::Stalled, "the list stopped halfway"));
                    }
                    continue;
                }
            },
        };
        let Some(frame) = frame else { return Ok(None) };
        // HTTP/2 may end a body with an empty frame, which is no sign of a change on its way.
        if let Ok(data) = frame.map_err(|error| Failure::from_error(&error))?.into_data()
            && !data.is_empty()
        {
            if let Some(countdown) = silence {
                *countdown = Countdown::new(Instant::now(), LIST_SILENCE);
            }
            return Ok(Some(data));
        }
    }
}

async fn collect(mut body: Body, limit: usize) -> Result<Vec<u8>, Failure> {
    let began = Instant::now();
    let (mut bytes, mut silence) = (Vec::new(), Some(Countdown::new(began, LIST_SILENCE)));
    while let Some(chunk) = chunk(&mut body, &mut silence).await? {
        if bytes.len() + chunk.len() > limit {
            let detail = format!("a list page exceeds {} MiB", limit / MIB);
            return Err(Failure::new(TroubleKind::TooLarge, &detail));
        }
        if began.elapsed() > PAGE_DEADLINE {
            return Err(Failure::new(TroubleKind::Network, "a list page arrives too slowly"));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// A server that runs out of time halfway resets the stream or closes the connection. Behind a proxy
/// that can also look like silence, or like JSON that stops short.
async fn page(body: Body, limit: usize, mut compactor: Compactor) -> Reply {
    let page = collect(body, limit).await.and_then(|bytes| parse::page(&bytes, &mut compactor));
    page.map_or_else(|failure| Reply::Failed(Failure { overlong: true, ..failure }), Reply::Page)
}

/// The HTTP status decides. The body need not be JSON, nor ever arrive.
async fn refusal(response: Response<Body>) -> Failure {
    let (head, body) = response.into_parts();
    let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = retry_after.and_then(|seconds| seconds.trim().parse().ok()).unwrap_or(0);
    let body = tokio::time::timeout(ERROR_DEADLINE, collect(body, MAX_ERROR)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    let status: Status = hearken_json::from_slice(&body).unwrap_or_default();
    Failure::from_status(&status.with_code(head.status.as_u16())).retry_after(retry_after)
}
