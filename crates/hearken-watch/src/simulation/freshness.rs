//! Streams that are behind though no request fails, and streams that only look so.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{Operator, assert_current, seconds, server::Fault};
use crate::{Monitor, TroubleKind};

impl Operator {
    /// The first stream must have yielded all that was stored before its `proven_at`.
    pub(super) fn assert_proof_is_true(&self) {
        if let Some(proven) = self.monitors[0].status().proven_at {
            let version = self.server.state().version_before(proven);
            assert_current(&self.mirror.lock(), &self.server, version);
        }
    }

    /// How many seconds pass until `condition` holds. No proof may be false meanwhile.
    async fn time_until(&self, condition: impl Fn() -> bool) -> f64 {
        let began = Instant::now();
        while !condition() {
            assert!(began.elapsed().as_secs() < 100, "{:?}", self.monitors[0].status());
            seconds(0.25).await;
            self.assert_proof_is_true();
        }
        began.elapsed().as_secs_f64()
    }

    fn is_current(&self) -> bool {
        let version = self.server.state().version();
        self.mirror.lock().values().any(|object| super::version(object) == version)
    }

    fn staleness(&self) -> Duration {
        let of = |monitor: &Monitor| monitor.status().proven_at.unwrap().elapsed();
        self.monitors.iter().map(of).max().unwrap()
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_on_a_slow_link_is_reported_until_it_is_worked_off() {
    // Each takes 40 s. In the last, one change takes longer than a window.
    for (changes, pieces_per_second) in [(80, 20), (40, 10), (4, 1)] {
        for offset in [0.0, 2.0, 4.7] {
            let operator = Operator::settled(1).await;
            seconds(10.0 + offset).await;
            operator.server.state().pieces_per_second = Some(pieces_per_second);
            let last = (0..changes).map(|_| operator.server.write("0", false)).max().unwrap();
            operator.monitors[0].expect("u", &last.to_string());

            let raised = operator.time_until(|| !operator.troubles().is_empty()).await;
            assert!(raised <= 13.0, "{raised}");
            let steady = || {
                assert!(operator.is_current() || operator.troubles() == [TroubleKind::Behind]);
                operator.is_current()
            };
            assert!(raised + operator.time_until(steady).await <= 42.0);
            assert!(operator.time_until(|| operator.troubles().is_empty()).await <= 3.0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_without_its_storage_is_reported_in_time_by_any_number_of_streams() {
    for (streams, offset) in [(1, 0.0), (1, 3.0), (3, 1.0), (20, 30.0), (20, 33.0), (500, 70.0)] {
        let operator = Operator::settled(streams).await;
        seconds(offset).await;
        operator.server.state().fault = Some(Fault::NoStorage);
        seconds(0.01).await;
        operator.server.write("0", false);
        let raised = operator.time_until(|| !operator.troubles().is_empty()).await;
        assert!(raised <= 13.0, "{streams} streams: {raised}");
        assert_eq!(operator.troubles()[0], TroubleKind::Behind);
        operator.time_until(|| operator.troubles().len() == streams).await;

        operator.server.heal();
        let ended = operator.time_until(|| operator.troubles().is_empty()).await;
        assert!(operator.holds("0") && ended <= 12.0, "{streams} streams: {ended}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_stream_is_current_at_one_more_request_for_each_window() {
    let operator = Operator::settled(1).await;
    operator.server.state().requests.clear();
    for _ in 0..600 {
        operator.server.write("0", false);
        seconds(0.05).await;
        assert!(operator.troubles().is_empty() && operator.staleness().as_secs() < 6);
    }
    assert!(operator.server.state().requests.len() <= 12);
}

/// Storage's version is then one that the stream never reaches, as another kind has moved it.
#[tokio::test(start_paused = true)]
async fn a_change_in_the_last_moment_of_a_long_window_raises_no_alarm() {
    let operator = Operator::settled(100).await;
    operator.server.state().other_kinds = 1000;
    seconds(58.0).await;
    for _ in 0..60 {
        seconds(0.05).await;
        operator.server.write("0", false);
    }
    operator.stays_untroubled(130.0).await;
    assert!(operator.staleness() <= operator.monitors[0].status().bound.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_has_passed_the_cursor_is_found_without_a_storm() {
    for streams in [1, 500] {
        let operator = Operator::settled(streams).await;
        let server = &operator.server;
        let snapshot = ["0", "1"].map(|name| server.write(name, false))[1];
        for _ in 0..5 {
            server.write("1", false);
        }
        seconds(1.0).await;
        server.state().fault = Some(Fault::Refuse);
        server.state().epoch += 1;
        seconds(70.0).await;
        server.state().restore(snapshot);
        let edit = server.write("0", false);
        for _ in 0..10 {
            server.write("1", false);
        }
        server.heal();

        let mut lists = BTreeMap::<u64, usize>::new();
        let began = Instant::now();
        for (at, _) in operator.requests_in(14.0).await.into_iter().filter(|(_, watch)| !watch) {
            *lists.entry((at - began).as_secs()).or_default() += 1;
        }
        // An audit and a relist for each, from 50 streams a second.
        assert!(lists.values().all(|count| *count <= 125), "{lists:?}");
        assert_eq!(super::version(&operator.mirror.lock()["0"]), edit);
        assert!(operator.monitors.iter().all(|monitor| monitor.status().counters.rollbacks == 1));
        assert_eq!(operator.troubles(), []);
    }
}
