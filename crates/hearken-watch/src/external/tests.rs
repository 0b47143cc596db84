use futures::{FutureExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, advance};

use super::*;
use crate::{Event, RawObject, Trouble, TroubleKind, Verb};

const SECOND: Duration = Duration::from_secs(1);
const BOUND: Duration = Duration::from_secs(10);

/// A stream whose messages the test writes, and which is polled only when the test says so.
struct Script {
    sender: mpsc::UnboundedSender<Message>,
    checkpoints: Checkpoints,
    events: Events,
    monitor: Monitor,
}

fn watch() -> ExternalWatch {
    ExternalWatch::new(&ApiResource::erase::<ConfigMap>(&()), BOUND)
}

fn object() -> RawObject {
    RawObject::from_json(br#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"}}"#)
        .unwrap()
}

fn failing(kind: TroubleKind) -> Message {
    Message::Failing { kind, verb: Verb::Watch, detail: "ask\nagain".into() }
}

impl Script {
    fn synced(watch: ExternalWatch) -> Self {
        let mut script = Self::start(watch);
        script.play([Event::Synced.into()]);
        script
    }

    fn start(watch: ExternalWatch) -> Self {
        let ((sender, messages), mut given) = (mpsc::unbounded(), None);
        let (events, monitor) = watch.start(|checkpoints| {
            given = Some(checkpoints);
            messages
        });
        Self { sender, checkpoints: given.unwrap(), events, monitor }
    }

    fn send(&self, messages: impl IntoIterator<Item = Message>) {
        messages.into_iter().for_each(|message| self.sender.unbounded_send(message).unwrap());
    }

    fn poll(&mut self) -> Option<Event> {
        self.events.next().now_or_never().flatten()
    }

    /// Sends the messages, and returns the events that come of them.
    fn play(&mut self, messages: impl IntoIterator<Item = Message>) -> Vec<Event> {
        self.send(messages);
        std::iter::from_fn(|| self.poll()).collect()
    }

    fn trouble(&self) -> Option<Trouble> {
        self.monitor.status().trouble
    }
}

#[tokio::test(start_paused = true)]
async fn events_pass_unchanged_and_are_counted() {
    let mut script = Script::start(watch());
    let events = [
        Event::applied(object(), true),
        Event::Synced,
        Event::deleted(object()),
        Event::RolledBack,
        Event::vanished(Some("shop"), "b", "u"),
        Event::Synced,
    ];
    assert!(!script.monitor.status().synced);
    assert_eq!(script.play(events.clone().map(Message::from)), events);
    let status = script.monitor.status();
    assert_eq!((status.synced, status.bound, status.proven_at), (true, Some(BOUND), None));
    assert_eq!(
        (status.counters.events, status.counters.rollbacks, status.counters.relists),
        (3, 1, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_waits_for_a_later_checkpoint_and_for_the_consumer() {
    let mut script = Script::synced(watch());
    let early = script.checkpoints.take();
    assert_eq!(script.checkpoints.requested().now_or_never(), None);
    let mut catch_up = script.monitor.catch_up().boxed();
    assert_eq!(script.checkpoints.requested().now_or_never(), Some(()));
    let late = script.checkpoints.take();
    assert_eq!(script.checkpoints.requested().now_or_never(), None);

    script.send([Message::Current(early), Event::deleted(object()).into(), Message::Current(late)]);
    assert!(script.poll().is_some());
    assert_eq!((&mut catch_up).now_or_never(), None);
    assert_eq!(script.poll(), None);
    assert_eq!(catch_up.now_or_never(), Some(()));
}

#[tokio::test(start_paused = true)]
async fn a_missed_bound_is_a_stall_until_a_fresh_proof() {
    let mut script = Script::synced(watch());
    advance(5 * SECOND).await;
    let (proof, proven_at) = (script.checkpoints.take(), Instant::now());
    advance(4 * SECOND).await;
    script.play([Message::Current(proof)]);
    advance(5 * SECOND).await;
    let stale = script.checkpoints.take();
    script.play([Event::deleted(object()).into()]);
    assert_eq!((script.trouble(), script.monitor.status().proven_at), (None, Some(proven_at)));

    advance(SECOND).await;
    let stall = script.trouble().expect("it shows with no poll");
    assert_eq!((stall.kind, stall.since), (TroubleKind::Stalled, proven_at + BOUND));
    advance(BOUND).await;
    script.play([Message::Recovered, Message::Current(stale)]);
    assert_eq!(script.trouble().unwrap().kind, TroubleKind::Stalled);

    let fresh = script.checkpoints.take();
    script.play([Message::Current(fresh)]);
    assert_eq!(script.trouble(), None);
}

#[tokio::test(start_paused = true)]
async fn a_first_list_may_be_long_but_not_silent() {
    let mut script = Script::start(watch());
    advance(2 * BOUND).await;
    for _ in 0..3 {
        assert_eq!(script.trouble(), None);
        script.play([Event::applied(object(), true).into()]);
        advance(BOUND - SECOND).await;
    }
    advance(SECOND).await;
    assert_eq!(script.trouble().unwrap().kind, TroubleKind::Stalled);

    let mut silent = Script::start(watch());
    silent.poll();
    advance(BOUND).await;
    assert_eq!(silent.trouble().unwrap().kind, TroubleKind::Stalled);
}

#[tokio::test(start_paused = true)]
async fn a_reported_trouble_keeps_its_cause_and_start_until_it_ends() {
    let (mut script, began) = (Script::synced(watch()), Instant::now());
    script.play([failing(TroubleKind::Unauthorized)]);
    advance(2 * BOUND).await;
    script.play([failing(TroubleKind::Forbidden)]);
    let trouble = script.trouble().unwrap();
    assert_eq!(trouble.since, began);
    assert!(trouble.to_string().starts_with("cannot watch configmaps: forbidden (403: ask again)"));

    let proof = script.checkpoints.take();
    script.play([Message::Current(proof), Message::Recovered]);
    assert_eq!(script.trouble(), None);
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_is_not_served_is_caught_up_with_and_still_has_a_bound() {
    for (watch, quiet) in [(watch(), false), (watch().optional(), true)] {
        let mut script = Script::synced(watch);
        let catch_up = script.monitor.catch_up();
        let checkpoint = script.checkpoints.take();
        script.play([Message::NotServed(checkpoint)]);
        assert_eq!(catch_up.now_or_never(), Some(()));
        let trouble = script.trouble().unwrap();
        assert_eq!((trouble.kind, trouble.quiet), (TroubleKind::NotFound, quiet));
        assert!(!script.monitor.status().synced);

        advance(BOUND).await;
        assert!(!script.trouble().unwrap().quiet);
        script.play([Event::Synced.into()]);
        assert_eq!((script.monitor.status().synced, script.trouble()), (true, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_ends_is_a_trouble_and_its_events_do_not_end() {
    let mut script = Script::synced(watch());
    script.sender.close_channel();
    assert_eq!(script.events.next().now_or_never(), None);
    assert!(script.trouble().unwrap().to_string().contains("has ended"));
}
