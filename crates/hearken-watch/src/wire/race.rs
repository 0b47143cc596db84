//! Waits for response headers, with a second try beside a late first one.
//!
//! Late headers mean a dead connection or a server that is queueing. The first try keeps its place
//! in that queue, while a second one on a fresh connection finds out which it is.

use std::{future, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::Response;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use kube_client::client::Body;
use tokio::time::{Instant, sleep_until};

use super::{Wire, request};
use crate::{
    TroubleKind, countdown::Countdown, cursor::Request, failure::Failure, signal::Listener,
};

const SECOND: Duration = Duration::from_secs(1);
/// In seconds. Priority and fairness may hold a request for 15, and a list may then take 60.
const WATCH_DEADLINE: u32 = 20;
const LIST_DEADLINE: u32 = 75;
/// In seconds: when lateness is trouble for a retry, and when for any try.
const LATE: u32 = 3;
const VERY_LATE: u32 = 8;

pub(super) struct Race {
    window: Duration,
    first: Attempt,
    hedge: Option<Attempt>,
    clock: Countdown,
    seconds: u32,
    answers: Listener,
}

struct Attempt {
    response: BoxFuture<'static, Result<Response<Body>, Failure>>,
    connection: Connection,
    sent: Instant,
}

pub(super) struct Answer {
    pub(super) response: Response<Body>,
    pub(super) connection: Connection,
    pub(super) sent: Instant,
    pub(super) window: Duration,
    pub(super) overtook: bool,
}

pub(super) enum Progress {
    Late { very: bool },
    Answered(Box<Answer>),
    Failed(Failure),
}

/// The connection that carries a request, if the client is built on hyper-util.
#[derive(Clone)]
pub(super) struct Connection(Option<CaptureConnection>);

impl Connection {
    pub(super) fn poison(&self) {
        if let Some(capture) = &self.0
            && let Some(connected) = &*capture.connection_metadata()
        {
            connected.poison();
        }
    }
}

impl Attempt {
    fn send(wire: &Wire, request: &Request, window: Duration) -> Self {
        let mut request = request::build(&wire.scope, request, window);
        let connection = Connection(request.as_mut().ok().map(capture_connection));
        wire.shared.state.lock().status.counters.requests += 1;
        let client = wire.client.clone();
        let response = async move {
            let request = request.map_err(|error| Failure::from_code(400, &error.to_string()))?;
            client.send(request).await.map_err(|error| Failure::from_error(&error))
        };
        Self { response: response.boxed(), connection, sent: Instant::now() }
    }

    fn answer(&self, response: Response<Body>, window: Duration, overtook: bool) -> Progress {
        let (connection, sent) = (self.connection.clone(), self.sent);
        Progress::Answered(Box::new(Answer { response, connection, sent, window, overtook }))
    }
}

impl Race {
    pub(super) fn start(wire: &Wire, request: &Request) -> Self {
        let window = match request {
            Request::Watch { stagger, at_most, .. } => {
                wire.share.window(*stagger, at_most.unwrap_or(Duration::MAX))
            }
            // Only a streamed list uses this. It is closed as soon as it is complete.
            _ => Duration::from_secs(600),
        };
        Self {
            window,
            first: Attempt::send(wire, request, window),
            hedge: None,
            clock: Countdown::new(Instant::now(), SECOND),
            seconds: 0,
            answers: wire.share.answers(),
        }
    }

    /// Cancel-safe. Not to be called again after an answer or a failure.
    pub(super) async fn next(&mut self, wire: &Wire, request: &Request) -> Progress {
        let progress = self.wait(wire, request).await;
        if let (Progress::Answered(answer), Request::Watch { .. }) = (&progress, request) {
            wire.share.answered(answer.sent.elapsed(), Instant::now());
        }
        progress
    }

    async fn wait(&mut self, wire: &Wire, request: &Request) -> Progress {
        loop {
            let hedge = async {
                match &mut self.hedge {
                    Some(hedge) => (&mut hedge.response).await,
                    None => future::pending().await,
                }
            };
            tokio::select! {
                biased;
                result = &mut self.first.response => return match result {
                    Ok(response) => self.first.answer(response, self.window, false),
                    Err(failure) => Progress::Failed(failure),
                },
                // A hedge that fails changes nothing: the first try may still be queued.
                result = hedge => if let (Some(hedge), Ok(response)) = (self.hedge.take(), result) {
                    let overtook = response.status().is_success();
                    return hedge.answer(response, self.window, overtook);
                },
                () = sleep_until(self.clock.next()) => {
                    if let Some(progress) = self.tick(wire, request, Instant::now()) {
                        return progress;
                    }
                }
            }
        }
    }

    fn tick(&mut self, wire: &Wire, request: &Request, now: Instant) -> Option<Progress> {
        if !self.clock.expired(now) {
            return None;
        }
        self.clock = Countdown::new(now, SECOND);
        self.seconds += 1;
        if self.seconds == if request.is_streamed() { WATCH_DEADLINE } else { LIST_DEADLINE } {
            self.poison();
            let detail = format!("no answer in {} s", self.seconds);
            return Some(Progress::Failed(Failure::new(TroubleKind::Stalled, &detail)));
        }
        let waited = SECOND * self.seconds;
        if self.should_hedge(wire, request, now) && wire.share.try_hedge(waited, now) {
            self.poison();
            self.hedge = Some(Attempt::send(wire, request, self.window));
        }
        let very = self.seconds == VERY_LATE;
        (very || self.seconds == LATE).then_some(Progress::Late { very })
    }

    /// The pool may hold more dead connections, so hedges come at 1, 2 and 4 s. After that each gets
    /// 4 s, and while no sibling has an answer either, they take turns.
    fn should_hedge(&mut self, wire: &Wire, request: &Request, now: Instant) -> bool {
        match self.seconds {
            // A list has no headers until the server has read it.
            1 => request.is_streamed(),
            2 => true,
            seconds if seconds.is_multiple_of(if self.hedge.is_some() { 4 } else { 2 }) => {
                self.answers.take_change() || wire.share.try_turn(now).is_ok()
            }
            _ => false,
        }
    }

    fn poison(&self) {
        self.hedge.iter().chain([&self.first]).for_each(|attempt| attempt.connection.poison());
    }
}
