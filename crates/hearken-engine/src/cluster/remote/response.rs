//! Bounds what a response from another cluster can put in our memory, and in an object's status.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt as _, TryStreamExt as _, future::BoxFuture, stream::try_unfold};
use http::{Response, StatusCode, header::CONTENT_LENGTH, request::Parts};
use http_body_util::{BodyExt as _, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use kube_client::client::Body;
use serde_json::{Value, json};

use super::{
    footprint::Footprint,
    share::{Claim, Share},
};
use crate::model::{BoxError, Redactor};

/// A refusal that is longer than this is told by its code alone.
const REFUSAL_BYTES: usize = 8 << 10;

pub(crate) type ResponseBody = UnsyncBoxBody<Bytes, BoxError>;

/// A response that has no end, and is read line by line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Streaming {
    Watch,
    Log,
}

impl Streaming {
    pub(crate) fn of(request: &Parts) -> Option<Self> {
        let query = request.uri.query().unwrap_or_default();
        form_urlencoded::parse(query.as_bytes()).find_map(|(key, value)| match (&*key, &*value) {
            ("watch", "true" | "1") => Some(Self::Watch),
            ("follow", "true" | "1") => Some(Self::Log),
            _ => None,
        })
    }
}

/// The memory that a text will take, claimed as it arrives.
struct Held(Claim, Footprint);

impl Held {
    fn new(memory: &Arc<Share>) -> Self {
        Self(memory.claim(), Footprint::default())
    }

    fn add(&mut self, piece: &[u8]) -> Result<(), BoxError> {
        let error = "the cluster sends more at once than we hold for it: read long lists in pages";
        self.0.grow(self.1.add(piece)).then_some(()).ok_or_else(|| error.into())
    }

    fn clear(&mut self) {
        self.0.release();
        self.1 = Footprint::default();
    }
}

/// The line of a stream that has yet to end.
struct Line {
    held: Held,
    /// In a watch of Secrets: who learns them, and the text so far.
    secrets: Option<(Redactor, Vec<u8>)>,
}

impl Line {
    fn add(&mut self, piece: &[u8]) -> Result<(), BoxError> {
        self.held.add(piece)?;
        if let Some((_, text)) = &mut self.secrets {
            text.extend_from_slice(piece);
        }
        if piece.ends_with(b"\n") { self.end() } else { Ok(()) }
    }

    fn end(&mut self) -> Result<(), BoxError> {
        if let Some((redactor, text)) = &mut self.secrets {
            redactor.learn_remote(&std::mem::take(text))?;
        }
        self.held.clear();
        Ok(())
    }
}

/// Reads a response to its end. kube quotes the body of a refusal in its error, so only a short
/// `Status` is passed on as it came. `redactor` learns the Secrets in it.
pub(crate) async fn read_whole(
    response: Response<Body>,
    memory: &Arc<Share>,
    redactor: Option<Redactor>,
) -> Result<Response<Body>, BoxError> {
    let (mut head, body) = response.into_parts();
    let (mut chunks, mut held, mut bytes) =
        (body.into_data_stream(), Held::new(memory), Vec::new());
    while let Some(chunk) = chunks.try_next().await? {
        held.add(&chunk)?;
        bytes.extend_from_slice(&chunk);
    }
    if let Some(redactor) = redactor {
        redactor.learn_remote(&bytes)?;
    }
    let is_answer = head.status.is_success() || head.status == StatusCode::SWITCHING_PROTOCOLS;
    if !is_answer && !is_short_status(&bytes) {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": head.status.as_u16(),
            "message": format!("the server answered {}", head.status),
        });
        bytes = status.to_string().into_bytes();
        head.headers.remove(CONTENT_LENGTH);
    }
    Ok(Response::from_parts(head, bytes.into()))
}

fn is_short_status(body: &[u8]) -> bool {
    body.len() <= REFUSAL_BYTES
        && hearken_json::from_slice::<Value>(body).is_ok_and(|it| it["kind"] == "Status")
}

/// Passes a body on until `end` completes. A watch then ends cleanly, so that it is resumed. A
/// line counts as held in memory until it is complete. `redactor` then learns the Secret in it.
pub(crate) fn stream(
    body: Body,
    kind: Streaming,
    memory: &Arc<Share>,
    redactor: Option<Redactor>,
    end: BoxFuture<'static, ()>,
) -> ResponseBody {
    let secrets = redactor.map(|redactor| (redactor, Vec::new()));
    let open = (BodyStream::new(body), Line { held: Held::new(memory), secrets }, end);
    let frames = try_unfold(open, move |(mut frames, mut line, mut end)| async move {
        let next = tokio::select! {
            biased;
            () = &mut end => match kind {
                Streaming::Watch => None,
                Streaming::Log => return Err("the connection to the cluster was closed".into()),
            },
            next = frames.next() => next.transpose()?,
        };
        let Some(frame) = next else {
            // kube also decodes a last line that has no end.
            line.end()?;
            return Ok(None);
        };
        let data = frame.data_ref().map_or(&[][..], |data| &data[..]);
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            line.add(piece)?;
        }
        Ok::<_, BoxError>(Some((frame, (frames, line, end))))
    });
    StreamBody::new(frames).boxed_unsync()
}
