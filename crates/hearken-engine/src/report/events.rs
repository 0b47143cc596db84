//! Kubernetes Events, posted in the background so that they never hold up a handler.

use std::time::Duration;

use hearken_registry::Object;
use hearken_supervisor::Stop;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        core::v1::{Event as CoreEvent, EventSource, ObjectReference},
        events::v1::Event,
    },
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta, Time},
};
use kube_client::{Api, Client, api::PostParams};
use kube_runtime::events::Reporter;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use super::limiter::Limiter;
use crate::model::{EventLevel, with_causes};

/// Past this many waiting Events, new ones are dropped. The log still has every failure.
const BACKLOG: usize = 1024;
/// The API's limits, in bytes.
const REASON_BYTES: usize = 128;
const NOTE_BYTES: usize = 1024;
const POST_DEADLINE: Duration = Duration::from_secs(10);
/// How long a shutdown waits for the last Events.
const LAST_POSTS: Duration = Duration::from_secs(1);

pub(crate) type Notes = mpsc::Receiver<Note>;

pub(crate) struct Note {
    /// The client of whoever posted it, so that a former owner's Events are not sent.
    client: Client,
    regarding: ObjectReference,
    pub(crate) level: EventLevel,
    pub(crate) reason: String,
    pub(crate) message: String,
}

pub(crate) struct Recorder {
    level: EventLevel,
    notes: mpsc::Sender<Note>,
}

impl Recorder {
    pub(crate) fn new(level: EventLevel) -> (Self, Notes) {
        let (notes, receiver) = mpsc::channel(BACKLOG);
        (Self { level, notes }, receiver)
    }

    pub(crate) fn post(
        &self,
        client: &Client,
        object: &Object,
        level: EventLevel,
        reason: &str,
        message: &str,
    ) {
        // An Event about an Event could lead to another, without end.
        if level > self.level || object.kind() == "Event" {
            return;
        }
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let regarding = ObjectReference {
            api_version: object.head()["apiVersion"].as_str().map(str::to_owned),
            kind: Some(object.kind().to_owned()),
            namespace: object.namespace().map(str::to_owned),
            name: Some(object.name().to_owned()),
            uid: Some(object.uid().to_owned()),
            ..ObjectReference::default()
        };
        let (reason, message) = (cut(reason, REASON_BYTES), cut(message, NOTE_BYTES));
        if self
            .notes
            .try_send(Note { client: client.clone(), regarding, level, reason, message })
            .is_err()
        {
            tracing::debug!("an Event was dropped: too many are waiting");
        }
    }
}

/// Posts the Events that come, and for a moment after `stop` those that wait.
pub(crate) async fn publish(
    operator: &str,
    notes: &mut Notes,
    now: impl Fn() -> Timestamp,
    stop: &Stop,
) {
    let reporter = format!("{operator}/hearken").as_str().into();
    let mut poster =
        Poster { reporter, prefer_core: false, warned: false, limiter: Limiter::default() };
    let post_all = async {
        loop {
            tokio::select! {
                biased;
                Some(note) = notes.recv() => poster.post(note, now()).await,
                () = stop.wait() => return,
            }
        }
    };
    tokio::select! {
        biased;
        () = async { stop.wait().await; tokio::time::sleep(LAST_POSTS).await } => {}
        () = post_all => {}
    }
}

struct Poster {
    reporter: Reporter,
    /// Use core Events first: `events.k8s.io` was forbidden.
    prefer_core: bool,
    warned: bool,
    limiter: Limiter,
}

impl Poster {
    async fn post(&mut self, note: Note, now: Timestamp) {
        let source = (&note.regarding.uid, note.level == EventLevel::Warning);
        let text = (&note.reason, &note.message);
        if !self.limiter.allows(source, text, Instant::now()) {
            return;
        }
        let mut result = self.send(&note, self.prefer_core, now).await;
        if matches!(result, Err((Some(403), _)))
            && self.send(&note, !self.prefer_core, now).await.is_ok()
        {
            (self.prefer_core, result) = (!self.prefer_core, Ok(()));
        }
        match result {
            Ok(()) => {
                self.limiter.posted(source, text, Instant::now());
                self.warned = false;
            }
            Err((_, error)) if !std::mem::replace(&mut self.warned, true) => {
                tracing::warn!(error, "cannot post Events; handling goes on without them");
            }
            Err(_) => {}
        }
    }

    async fn send(
        &self,
        note: &Note,
        core: bool,
        now: Timestamp,
    ) -> Result<(), (Option<u16>, String)> {
        let (client, params) = (note.client.clone(), PostParams::default());
        let namespace = note.regarding.namespace.as_deref().unwrap_or("default");
        let post = async {
            match core {
                true => Api::namespaced(client, namespace)
                    .create(&params, &self.core_event(note, now))
                    .await
                    .map(drop),
                false => Api::namespaced(client, namespace)
                    .create(&params, &self.event(note, now))
                    .await
                    .map(drop),
            }
        };
        match timeout(POST_DEADLINE, post).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(kube_client::Error::Api(status))) => Err((Some(status.code), status.message)),
            Ok(Err(error)) => Err((None, with_causes(&error))),
            Err(late) => Err((None, late.to_string())),
        }
    }

    fn event(&self, note: &Note, now: Timestamp) -> Event {
        let Reporter { controller, instance } = self.reporter.clone();
        Event {
            metadata: metadata(),
            regarding: Some(note.regarding.clone()),
            type_: Some(format!("{:?}", note.level)),
            reason: Some(note.reason.clone()),
            note: Some(note.message.clone()),
            action: Some("Handle".to_owned()),
            event_time: Some(MicroTime(now)),
            reporting_instance: instance.or_else(|| Some(controller.clone())),
            reporting_controller: Some(controller),
            ..Event::default()
        }
    }

    fn core_event(&self, note: &Note, now: Timestamp) -> CoreEvent {
        CoreEvent {
            metadata: metadata(),
            involved_object: note.regarding.clone(),
            type_: Some(format!("{:?}", note.level)),
            reason: Some(note.reason.clone()),
            message: Some(note.message.clone()),
            source: Some(EventSource {
                component: Some(self.reporter.controller.clone()),
                host: None,
            }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..CoreEvent::default()
        }
    }
}

/// The name owes nothing to the object's, which may be too long for it or hold a colon.
fn metadata() -> ObjectMeta {
    ObjectMeta {
        name: Some(format!("hearken.{:016x}", fastrand::u64(..))),
        ..ObjectMeta::default()
    }
}
