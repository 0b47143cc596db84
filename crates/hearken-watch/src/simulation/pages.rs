//! Pages that are too long for the server, for the link or for us.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::timeout;

use super::{
    Operator, assert_current, seconds,
    server::{Fault, PageFault, Server},
};
use crate::{Event, Events, Monitor, Watch};

fn start(objects: usize) -> (Server, Events, Monitor) {
    let server = Server::default();
    for name in 0..objects {
        server.write(&name.to_string(), false);
    }
    let (events, monitor) = Watch::of::<ConfigMap>(server.client()).start();
    (server, events, monitor)
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(400), work).await.unwrap()
}

async fn list(events: &mut Events) -> usize {
    soon(events.take_while(|event| std::future::ready(*event != Event::Synced)).count()).await
}

#[tokio::test(start_paused = true)]
async fn however_a_long_page_fails_lists_and_audits_ask_for_smaller_ones() {
    use PageFault::*;
    let late = [LateReset, LateStatus(504), LateStatus(502), LateStatus(500)];
    for fault in [StopsShort, BreaksHalfway, FallsSilent, Trickles, Endless].into_iter().chain(late)
    {
        println!("{fault:?}");
        let (server, mut events, monitor) = start(100);
        server.state().long_pages = Some((200, fault));
        assert_eq!(list(&mut events).await, 100);
        tokio::select! {
            () = soon(monitor.catch_up()) => {}
            event = events.next() => panic!("{event:?}"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pages_grow_again_while_they_are_small_and_quick() {
    let (server, mut events, _) = start(200);
    server.state().long_pages = Some((10, PageFault::StopsShort));
    events.next().await;
    server.state().long_pages = None;
    assert_eq!(list(&mut events).await, 199);
    assert_eq!(server.state().limits, [500, 62, 7, 14, 28, 56, 112]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_is_away_is_no_reason_for_smaller_pages() {
    for fault in [Fault::Refuse, Fault::Status(429), Fault::Status(503)] {
        let (server, mut events, _) = start(3);
        server.state().fault = Some(fault);
        assert!(timeout(Duration::from_secs(30), events.next()).await.is_err());
        server.heal();
        assert_eq!(list(&mut events).await, 3);
        assert_eq!(server.state().limits, [500]);
    }
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_slow_first_list_arrive_before_its_end_and_in_order() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut operator = Operator::start(1, Duration::ZERO);
        let server = operator.server.clone();
        (0..40).for_each(|name| _ = server.write(&name.to_string(), false));
        server.state().latency = Duration::from_millis(200);
        seconds(1.0).await;
        server.write("last", false);
        seconds(0.3).await;
        assert!(operator.holds("last") && !operator.monitors[0].status().synced);

        for _ in 0..50 {
            match rng.u8(..20) {
                0 => {
                    let mut state = server.state();
                    (state.compacted, state.epoch) = (state.version(), state.epoch + 1);
                }
                1 => server.state().fault = Some(Fault::Refuse),
                2..=6 => server.state().fault = None,
                _ => _ = server.write(&rng.u8(..6).to_string(), rng.bool()),
            }
            seconds(rng.f64() / 4.0).await;
        }
        server.heal();
        seconds(90.0).await;
        let now = server.state().version();
        assert_current(&operator.mirror.lock(), &server, now);
        assert_eq!(operator.monitors[0].status().trouble, None);
        assert!(operator.tasks.try_join_next().is_none(), "the consumer failed");
    }
}
