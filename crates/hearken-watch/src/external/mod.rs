//! Events and a monitor for a stream that the caller has written.

mod driver;
mod message;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use kube_core::ApiResource;

pub use self::message::{Checkpoint, Checkpoints, Message};
use crate::{
    Events, Monitor,
    monitor::{Bound, Shared},
    trouble,
};

/// Turns a stream of your own into what [`Watch::start`](crate::Watch::start) returns, with its
/// freshness.
///
/// The stream yields [`Message`]s: its events, its troubles, and proofs that it is current. Events
/// are passed on unchanged, so the stream must yield [`Synced`](crate::Event::Synced) after each
/// list, and tell of every object that is gone. If the stream ends, that is a trouble for good.
/// [`Monitor::expect`] does nothing.
///
/// This one asks some source for its changes every 5 s, and at once when a catch-up waits:
///
/// ```
/// use std::time::Duration;
///
/// use futures::{StreamExt, stream};
/// use hearken_watch::{Checkpoints, Event, ExternalWatch, Message, TroubleKind, Verb};
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::core::ApiResource;
///
/// # async fn read_changes() -> std::io::Result<Vec<Event>> { Ok(vec![Event::Synced]) }
/// async fn poll(checkpoints: &mut Checkpoints) -> Vec<Message> {
///     tokio::time::timeout(Duration::from_secs(5), checkpoints.requested()).await.ok();
///     let checkpoint = checkpoints.take();
///     match read_changes().await {
///         Ok(events) => {
///             let proof = [Message::Recovered, Message::Current(checkpoint)];
///             events.into_iter().map(Message::Event).chain(proof).collect()
///         }
///         Err(error) => {
///             let detail = error.to_string();
///             vec![Message::Failing { kind: TroubleKind::Network, verb: Verb::List, detail }]
///         }
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// let resource = ApiResource::erase::<ConfigMap>(&());
/// let watch = ExternalWatch::new(&resource, Duration::from_secs(10));
/// let (events, monitor) = watch.start(|checkpoints| {
///     let rounds = stream::unfold(checkpoints, |mut checkpoints| async {
///         Some((poll(&mut checkpoints).await, checkpoints))
///     });
///     rounds.flat_map(stream::iter)
/// });
///
/// let so_far: Vec<Event> = events.take_until(monitor.catch_up()).collect().await;
/// assert_eq!(so_far, [Event::Synced]);
/// assert!(monitor.status().proven_at.is_some());
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing is watched until `start` is called"]
pub struct ExternalWatch {
    subject: Arc<str>,
    bound: Duration,
    optional: bool,
}

impl ExternalWatch {
    /// A watch of the kind `resource`, whose latest proof of being current is never as old as `bound`.
    ///
    /// Whenever it is, [`Monitor::status`] shows a [stall](crate::TroubleKind::Stalled), even if
    /// nothing polls the stream. The time counts from the first poll. Until the stream is
    /// [synced](crate::Status::synced) each event starts it anew, so a long first list is no stall.
    pub fn new(resource: &ApiResource, bound: Duration) -> Self {
        Self { subject: trouble::subject(resource, None), bound, optional: false }
    }

    /// Says that the kind may well not be served, as [`Watch::optional`](crate::Watch::optional) does.
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Makes the stream with `open`. It is polled only while the [`Events`] are.
    pub fn start<S>(self, open: impl FnOnce(Checkpoints) -> S) -> (Events, Monitor)
    where
        S: Stream<Item = Message> + Send + 'static,
    {
        let shared = Shared::new(self.subject, Bound::Stated(self.bound));
        let messages = open(Checkpoints::new(Arc::clone(&shared))).boxed();
        (driver::events(messages, Arc::clone(&shared), self.optional), Monitor(shared))
    }
}
