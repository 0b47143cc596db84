//! Passes a response's body on, under the rules that hit it.

use std::{collections::VecDeque, future::pending, time::Duration};

use bytes::{Bytes, BytesMut};
use http_body::Frame;
use http_body_util::{BodyExt as _, Full, StreamBody, combinators::UnsyncBoxBody};
use serde::Deserialize;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Rule,
    fault::{Action, Body as BodyFault},
    state::Ticket,
};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(crate) type Body = UnsyncBoxBody<Bytes, BoxError>;

/// How many pieces a delay holds back before the upstream has to wait.
const READ_AHEAD: usize = 4096;

enum Piece {
    Data(Bytes),
    End,
    Broken(BoxError),
}

struct Relay {
    /// `None` once it has ended, or nothing more of it will be sent.
    upstream: Option<Body>,
    /// Whether the body is a watch's lines of JSON, which are passed on whole.
    events: bool,
    unfinished_line: BytesMut,
    queue: VecDeque<(Instant, Piece)>,
    halve: bool,
    stalled: bool,
    delay: Option<(Duration, Rule)>,
    swallow: Vec<(bool, Rule)>,
    frozen: CancellationToken,
    ticket: Ticket,
}

pub(crate) fn full(body: Bytes) -> Body {
    Full::new(body).map_err(BoxError::from).boxed_unsync()
}

pub(super) fn relay(
    upstream: Body,
    events: bool,
    ticket: Ticket,
    frozen: CancellationToken,
) -> Body {
    let relay = Relay {
        upstream: Some(upstream),
        events,
        unfinished_line: BytesMut::new(),
        queue: VecDeque::new(),
        halve: false,
        stalled: false,
        delay: None,
        swallow: Vec::new(),
        frozen,
        ticket,
    };
    let frames = futures::stream::unfold(relay, |mut relay| async move {
        match relay.next().await {
            Piece::Data(data) => Some((Ok(Frame::data(data)), relay)),
            Piece::Broken(error) => Some((Err(error), relay)),
            Piece::End => None,
        }
    });
    StreamBody::new(futures::StreamExt::fuse(frames)).boxed_unsync()
}

impl Relay {
    async fn next(&mut self) -> Piece {
        while !self.stalled {
            // Half of a plain body is known only once all of it is here.
            let gathering = self.halve && !self.events && self.upstream.is_some();
            let arrival = self.queue.front().map(|(arrival, _)| *arrival).filter(|_| !gathering);
            let room = gathering || self.queue.len() < READ_AHEAD;
            tokio::select! {
                biased;
                () = self.frozen.cancelled() => self.stalled = true,
                Some(rule) = self.ticket.body_rules.recv() => self.apply(rule),
                () = due(arrival, self.delay.as_ref()) => {
                    if let Some(piece) = self.pop() {
                        return piece;
                    }
                }
                piece = read(self.upstream.as_mut()), if room => self.push(piece),
            }
        }
        self.upstream = None;
        pending().await
    }

    fn apply(&mut self, rule: Rule) {
        let Action::Body(fault) = rule.action().clone() else { return };
        match fault {
            BodyFault::Stall => self.stalled = true,
            BodyFault::Half => self.halve = true,
            BodyFault::Delay(delay) => self.delay = Some((delay, rule)),
            BodyFault::Swallow { bookmarks } => self.swallow.push((bookmarks, rule)),
            BodyFault::EndWith(last) => {
                self.upstream = None;
                let last = Some(last).filter(|last| !last.is_empty()).map(Piece::Data);
                let pieces = last.into_iter().chain([Piece::End]);
                self.queue = pieces.map(|piece| (Instant::now(), piece)).collect();
            }
        }
    }

    fn push(&mut self, piece: Piece) {
        let now = Instant::now();
        match piece {
            Piece::Data(data) if self.events => {
                for part in data.split_inclusive(|&byte| byte == b'\n') {
                    self.unfinished_line.extend_from_slice(part);
                    if part.ends_with(b"\n") {
                        let line = self.unfinished_line.split().freeze();
                        if !self.swallows(&line) {
                            self.queue.push_back((now, Piece::Data(line)));
                        }
                    }
                }
            }
            Piece::Data(_) => self.queue.push_back((now, piece)),
            Piece::End | Piece::Broken(_) => {
                self.upstream = None;
                if !self.unfinished_line.is_empty() {
                    self.queue.push_back((now, Piece::Data(self.unfinished_line.split().freeze())));
                }
                self.queue.push_back((now, piece));
            }
        }
    }

    fn pop(&mut self) -> Option<Piece> {
        let (_, piece) = self.queue.pop_front()?;
        if !self.halve {
            return Some(piece);
        }
        self.stalled = true;
        let Piece::Data(first) = piece else { return None };
        let mut whole = BytesMut::from(first);
        for (_, piece) in self.queue.drain(..) {
            if let (Piece::Data(data), false) = (piece, self.events) {
                whole.extend_from_slice(&data);
            }
        }
        whole.truncate(whole.len() / 2);
        Some(Piece::Data(whole.freeze()))
    }

    fn swallows(&self, line: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: &'a str,
        }
        self.swallow.iter().filter(|(_, rule)| !rule.is_lifted()).any(|&(bookmarks, _)| {
            match serde_json::from_slice(line) {
                Ok(Event { r#type: "ADDED" | "MODIFIED" | "DELETED" }) => true,
                Ok(Event { r#type: "BOOKMARK" }) => bookmarks,
                _ => false,
            }
        })
    }
}

/// Waits until the piece that came at `arrival` may go. With no piece, it waits for ever.
async fn due(arrival: Option<Instant>, delay: Option<&(Duration, Rule)>) {
    let Some(arrival) = arrival else { return pending().await };
    if let Some((delay, rule)) = delay {
        let _ = timeout(delay.saturating_sub(arrival.elapsed()), rule.lifted()).await;
    }
}

async fn read(upstream: Option<&mut Body>) -> Piece {
    let Some(upstream) = upstream else { return pending().await };
    loop {
        match upstream.frame().await.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) if !data.is_empty() => return Piece::Data(data),
            Some(Ok(_)) => {}
            Some(Err(error)) => return Piece::Broken(error),
            None => return Piece::End,
        }
    }
}
