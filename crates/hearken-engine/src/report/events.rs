//! Kubernetes Events, posted in the background so that they never hold up a handler.

use std::{
    collections::HashMap,
    hash::{BuildHasher as _, RandomState},
    sync::Arc,
    time::Duration,
};

use hearken_registry::Object;
use hearken_supervisor::{BoxError, Stop};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event as CoreEvent, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube_client::{Api, Client, api::PostParams};
use kube_runtime::events::{self, Event, EventType, Reporter};
use tokio::{
    sync::{Mutex, mpsc},
    time::{Instant, timeout},
};

use crate::{EventLevel, core::Core, error::with_causes};

/// Past this many waiting Events, new ones are dropped. The log still has every failure.
const BACKLOG: usize = 1024;
/// The API's limits, in bytes.
const REASON_BYTES: usize = 128;
const NOTE_BYTES: usize = 1024;
/// The same Event about the same object is posted once in this long.
const QUIET: Duration = Duration::from_secs(300);
const REMEMBERED: usize = 4096;
const POST_DEADLINE: Duration = Duration::from_secs(10);
/// How long a shutdown waits for the last Events.
const LAST_POSTS: Duration = Duration::from_secs(1);

pub(crate) type Notes = mpsc::Receiver<Note>;

pub(crate) struct Note {
    /// The client of whoever posted it, so that a former owner's Events are not sent.
    client: Client,
    regarding: ObjectReference,
    pub(crate) event: Event,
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
        let event = Event {
            type_: if level == EventLevel::Warning {
                EventType::Warning
            } else {
                EventType::Normal
            },
            reason: cut(reason, REASON_BYTES),
            note: Some(cut(message, NOTE_BYTES)),
            action: "Handle".to_owned(),
            secondary: None,
        };
        let regarding = ObjectReference {
            api_version: object.head()["apiVersion"].as_str().map(str::to_owned),
            kind: Some(object.kind().to_owned()),
            namespace: object.namespace().map(str::to_owned),
            name: Some(object.name().to_owned()),
            uid: Some(object.uid().to_owned()),
            ..ObjectReference::default()
        };
        if self.notes.try_send(Note { client: client.clone(), regarding, event }).is_err() {
            tracing::debug!(reason, "an Event was dropped: too many are waiting");
        }
    }
}

pub(crate) async fn publish(
    core: Arc<Core>,
    notes: Arc<Mutex<Notes>>,
    stop: Stop,
) -> Result<(), BoxError> {
    let mut notes = notes.lock().await;
    let mut poster = Poster::new(&core.operator.name);
    let post_all = async {
        loop {
            tokio::select! {
                biased;
                Some(note) = notes.recv() => poster.post(note).await,
                () = stop.wait() => return,
            }
        }
    };
    tokio::select! {
        () = post_all => {}
        () = async { stop.wait().await; tokio::time::sleep(LAST_POSTS).await } => {}
    }
    Ok(())
}

struct Poster {
    reporter: Reporter,
    /// Use core Events first: `events.k8s.io` was forbidden.
    prefer_core: bool,
    warned: bool,
    hasher: RandomState,
    posted: HashMap<u64, Instant>,
}

impl Poster {
    fn new(operator: &str) -> Self {
        let (reporter, hasher) =
            (format!("{operator}/hearken").as_str().into(), RandomState::new());
        Self { reporter, prefer_core: false, warned: false, hasher, posted: HashMap::new() }
    }

    async fn post(&mut self, note: Note) {
        let key = self.hasher.hash_one((&note.regarding.uid, &note.event.reason, &note.event.note));
        if self.posted.get(&key).is_some_and(|at| at.elapsed() < QUIET) {
            return;
        }
        let mut result = self.send(&note, self.prefer_core).await;
        // Besides the right, the newer API may lack a valid name: it is made from the object's.
        if let Err((Some(code @ (403 | 422)), _)) = result
            && self.send(&note, !self.prefer_core).await.is_ok()
        {
            self.prefer_core ^= code == 403;
            result = Ok(());
        }
        match result {
            Ok(()) => {
                if self.posted.len() >= REMEMBERED {
                    self.posted.clear();
                }
                self.posted.insert(key, Instant::now());
                self.warned = false;
            }
            Err((_, error)) if !std::mem::replace(&mut self.warned, true) => {
                tracing::warn!(error, "cannot post Events; handling goes on without them");
            }
            Err(_) => {}
        }
    }

    async fn send(&self, note: &Note, core: bool) -> Result<(), (Option<u16>, String)> {
        let post = async {
            if core {
                let namespace = note.regarding.namespace.as_deref().unwrap_or("default");
                let events = Api::namespaced(note.client.clone(), namespace);
                return events.create(&PostParams::default(), &self.as_core(note)).await.map(drop);
            }
            // A recorder folds later Events into the first whatever their message, and needs the
            // right to patch for that, so each Event gets a new one.
            let recorder = events::Recorder::new(note.client.clone(), self.reporter.clone());
            recorder.publish(&note.event, &note.regarding).await
        };
        match timeout(POST_DEADLINE, post).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(kube_client::Error::Api(status))) => Err((Some(status.code), status.message)),
            Ok(Err(error)) => Err((None, with_causes(&error))),
            Err(late) => Err((None, late.to_string())),
        }
    }

    fn as_core(&self, note: &Note) -> CoreEvent {
        let now = Some(Time(Timestamp::now()));
        CoreEvent {
            metadata: ObjectMeta {
                generate_name: Some("hearken-".to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: note.regarding.clone(),
            type_: Some(format!("{:?}", note.event.type_)),
            reason: Some(note.event.reason.clone()),
            message: note.event.note.clone(),
            source: Some(EventSource {
                component: Some(self.reporter.controller.clone()),
                host: None,
            }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..CoreEvent::default()
        }
    }
}
