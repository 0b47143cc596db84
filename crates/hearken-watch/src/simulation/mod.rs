//! Whole streams against a simulated server, on virtual time.

mod freshness;
mod pages;
mod server;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio::{
    task::{JoinSet, unconstrained},
    time::{Instant, sleep},
};

use self::server::{Fault, Server};
use crate::{Budget, Event, Monitor, RawObject, TroubleKind, Verb, Watch};

/// Streams that share a budget, each with a consumer that checks and applies its events.
#[derive(Default)]
struct Operator {
    server: Server,
    monitors: Vec<Monitor>,
    /// What the first stream has told.
    mirror: Arc<Mutex<BTreeMap<String, RawObject>>>,
    catch_ups: Arc<Mutex<Vec<CatchUp>>>,
    tasks: JoinSet<()>,
}

/// A catch-up under way, and the server's version when it was asked for.
type CatchUp = (BoxFuture<'static, ()>, usize);

impl Operator {
    fn start(streams: usize, pause: Duration) -> Self {
        let (mut operator, budget) = (Self::default(), Budget::default());
        let client = operator.server.client();
        for index in 0..streams {
            let watch = Watch::of::<ConfigMap>(client.clone()).budget(&budget).page_size(2);
            let (mut events, monitor) = watch.start();
            let mirror = if index == 0 { Arc::clone(&operator.mirror) } else { Arc::default() };
            let (server, catch_ups) = (operator.server.clone(), Arc::clone(&operator.catch_ups));
            operator.monitors.push(monitor);
            operator.tasks.spawn(async move {
                while let Some(event) = events.next().await {
                    if event == Event::RolledBack && server.state().restored {
                        mirror.lock().clear();
                        continue;
                    }
                    check_resolved(&mut catch_ups.lock(), &mirror.lock(), &server);
                    apply(&mut mirror.lock(), event);
                    if !pause.is_zero() {
                        sleep(pause).await;
                    }
                }
            });
        }
        operator
    }

    async fn settled(streams: usize) -> Self {
        let operator = Self::start(streams, Duration::ZERO);
        seconds(0.1).await;
        operator
    }

    fn troubles(&self) -> Vec<TroubleKind> {
        self.monitors.iter().filter_map(|monitor| Some(monitor.status().trouble?.kind)).collect()
    }

    async fn requests_in(&self, length: f64) -> Vec<(Instant, bool)> {
        self.server.state().requests.clear();
        seconds(length).await;
        self.server.state().requests.clone()
    }

    async fn stays_untroubled(&self, length: f64) {
        for _ in 0..(length * 4.0) as u32 {
            seconds(0.25).await;
            assert_eq!(self.troubles(), []);
        }
    }

    fn holds(&self, name: &str) -> bool {
        self.mirror.lock().contains_key(name)
    }
}

fn apply(mirror: &mut BTreeMap<String, RawObject>, event: Event) {
    match event {
        Event::Applied { object, .. } => {
            if let Some(held) = mirror.insert(object.name().into(), object.clone()) {
                assert_eq!(held.uid(), object.uid(), "replaced without a word");
                assert!(version(&held) < version(&object), "repeated or out of order");
            }
        }
        Event::Deleted { object } => {
            assert_eq!(mirror.remove(object.name()).unwrap().uid(), object.uid())
        }
        Event::Vanished { name, uid, .. } => assert_eq!(mirror.remove(&name).unwrap().uid(), uid),
        Event::Synced => {}
        Event::RolledBack => panic!("nothing was restored"),
    }
}

fn version(object: &RawObject) -> usize {
    object.resource_version().parse().unwrap()
}

async fn seconds(length: f64) {
    sleep(Duration::from_secs_f64(length)).await;
}

#[tokio::test(start_paused = true)]
async fn idle_streams_keep_to_the_budget_and_raise_no_alarm() {
    let operator = Operator::settled(20).await;
    for _ in 0..50 {
        assert!(operator.requests_in(20.0).await.len() <= 24);
    }
    let operator = Operator::settled(500).await;
    let requests = operator.requests_in(240.0).await;
    let renewals = requests.iter().filter(|(_, watch)| *watch).count();
    assert!((1900..=2000).contains(&renewals), "{renewals}");
    assert!((30..=37).contains(&(requests.len() - renewals)), "{} in all", requests.len());
    for status in operator.monitors.iter().map(Monitor::status) {
        assert_eq!((status.trouble, status.counters.stalls, status.counters.relists), (None, 0, 0));
        assert!(status.proven_at.unwrap().elapsed() <= status.bound.unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn frozen_streams_resume_within_seven_seconds() {
    for (streams, offset) in [(1, 0.0), (1, 2.0), (1, 4.8), (5, 11.0), (500, 61.5)] {
        let operator = Operator::settled(streams).await;
        seconds(offset).await;
        operator.server.state().epoch += 1;
        operator.server.write("a", false);
        seconds(6.9).await;
        assert!(operator.holds("a"));
        assert_eq!(operator.troubles(), []);
        assert!(operator.monitors.iter().all(|monitor| monitor.status().counters.events == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_raises_no_alarm() {
    let operator = Operator::start(1, Duration::from_secs(30));
    for name in ["a", "b", "c", "d"] {
        seconds(20.0).await;
        operator.monitors[0].expect("u", &operator.server.write(name, false).to_string());
    }
    seconds(200.0).await;
    let counters = operator.monitors[0].status().counters;
    assert_eq!((counters.events, counters.stalls, counters.relists), (4, 0, 0));

    for name in 0..40 {
        operator.server.write(&format!("n{name}"), false);
    }
    operator.stays_untroubled(1300.0).await;
    assert!(operator.holds("n39"));
}

#[tokio::test(start_paused = true)]
async fn an_overdue_echo_renews_the_watch_and_a_timely_one_costs_nothing() {
    let operator = Operator::settled(1).await;
    let (server, monitor) = (&operator.server, &operator.monitors[0]);
    let written = server.write("a", false).to_string();
    monitor.expect("u", &written);
    seconds(0.1).await;
    monitor.expect("u", &written);
    assert_eq!(operator.requests_in(4.0).await, []);

    seconds(1.0).await;
    server.state().epoch += 1;
    monitor.expect("u", &server.write("b", false).to_string());
    seconds(2.2).await;
    assert!(operator.holds("b"));
}

#[tokio::test(start_paused = true)]
async fn streams_share_their_retries_and_recover_together() {
    let outages = [
        (Fault::Refuse, TroubleKind::Network, 2.0, 20),
        (Fault::Status(401), TroubleKind::Unauthorized, 2.0, 20),
        (Fault::Hang, TroubleKind::Stalled, 6.0, 400),
    ];
    for (fault, kind, recovery, most) in outages {
        let operator = Operator::settled(50).await;
        operator.server.state().fault = Some(fault);
        seconds(70.0).await;
        assert_eq!(operator.troubles(), [kind; 50]);
        let requests = operator.requests_in(30.0).await;
        assert!(requests.len() <= most, "{fault:?}: {}", requests.len());
        assert!(requests.windows(2).all(|pair| (pair[1].0 - pair[0].0).as_secs_f64() <= recovery));
        operator.server.state().fault = None;
        seconds(recovery + 1.9).await;
        assert_eq!(operator.troubles(), [], "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_is_one_steady_trouble_without_relists() {
    let operator = Operator::start(1, Duration::ZERO);
    operator.server.state().fault = Some(Fault::ForbidWatch);
    seconds(0.05).await;
    let trouble = operator.monitors[0].status().trouble.unwrap();
    assert_eq!((trouble.kind, trouble.verb), (TroubleKind::Forbidden, Verb::Watch));
    let requests = operator.requests_in(100.0).await;
    assert!(requests.len() < 100 && requests.iter().all(|(_, watch)| *watch));
    assert_eq!(operator.monitors[0].status().trouble, Some(trouble));
    operator.server.state().fault = None;
    seconds(2.0).await;
    assert_eq!(operator.troubles(), []);
}

#[tokio::test(start_paused = true)]
async fn no_lasting_fault_loops_hot_or_goes_unreported() {
    let faults = [
        (Fault::EndAtOnce, TroubleKind::Network, 140),
        (Fault::EndlessLine, TroubleKind::TooLarge, 70),
        (Fault::Status(410), TroubleKind::Server { code: 410 }, 12),
        (Fault::Status(429), TroubleKind::Throttled, 20),
        (Fault::Status(502), TroubleKind::Server { code: 502 }, 30),
    ];
    for (fault, kind, most) in faults {
        let operator = Operator::settled(1).await;
        operator.server.state().fault = Some(fault);
        let requests = operator.requests_in(60.0).await.len();
        assert!(requests <= most, "{fault:?}: {requests}");
        assert_eq!(operator.troubles(), [kind]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_page_is_refused_at_its_limit() {
    let operator = Operator::start(1, Duration::ZERO);
    operator.server.state().fault = Some(Fault::EndlessPage);
    seconds(0.15).await;
    let trouble = operator.monitors[0].status().trouble.unwrap();
    assert!(trouble.to_string().contains("exceeds 128 MiB"), "{trouble}");
}

#[tokio::test(start_paused = true)]
async fn random_faults_lose_and_repeat_nothing() {
    use Fault::*;
    let faults = [Refuse, Hang, Status(401), Status(410), Status(429), Status(504), EndAtOnce];
    for seed in 0..100 {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut operator = Operator::start(1, Duration::from_millis(rng.u64(..3) * 100));
        let (server, monitor) = (operator.server.clone(), operator.monitors[0].clone());
        for _ in 0..120 {
            match rng.u8(..20) {
                0 => server.state().fault = rng.choice(faults),
                1..=3 => server.state().fault = None,
                4 => server.state().epoch += 1,
                5 => {
                    let mut state = server.state();
                    state.compacted = state.version();
                }
                6 => server.state().latency = Duration::from_millis(rng.u64(..400)),
                7..=9 => {
                    let catch_up = (monitor.catch_up().boxed(), server.state().version());
                    operator.catch_ups.lock().push(catch_up);
                }
                _ => {
                    let written = server.write(&rng.u8(..6).to_string(), rng.u8(..3) == 0);
                    monitor.expect("u", &written.to_string());
                }
            }
            sleep(Duration::from_millis(rng.u64(..40).pow(2))).await;
            operator.assert_proof_is_true();
        }
        server.state().fault = None;
        seconds(90.0).await;
        let now = server.state().version();
        assert_current(&operator.mirror.lock(), &server, now);
        let status = monitor.status();
        assert_eq!(status.trouble, None);
        check_resolved(&mut operator.catch_ups.lock(), &operator.mirror.lock(), &server);
        assert!(operator.catch_ups.lock().is_empty(), "a catch-up never resolved");
        assert!(operator.tasks.try_join_next().is_none(), "the consumer failed");
    }
}

#[test]
fn one_seed_gives_one_order_of_events() {
    let run = || {
        fastrand::seed(7);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(trace_an_outage())
    };
    let first = run();
    assert_eq!(first.iter().filter(|line| line.contains("Vanished")).count(), 8 * 10);
    assert_eq!(first, run());
}

/// What eight streams yield, and when, if ten objects are deleted during an outage.
async fn trace_an_outage() -> Vec<String> {
    let (server, budget, began) = (Server::default(), Budget::default(), Instant::now());
    let write_all = |delete| (0..10).map(|name| server.write(&name.to_string(), delete)).max();
    write_all(false);
    let (trace, mut tasks) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    for index in 0..8 {
        let (events, _) = Watch::of::<ConfigMap>(server.client()).budget(&budget).start();
        let trace = Arc::clone(&trace);
        tasks.spawn(events.for_each(move |event| {
            trace.lock().push(format!("{:?} {index} {event:?}", began.elapsed()));
            std::future::ready(())
        }));
    }
    seconds(1.0).await;
    server.state().fault = Some(Fault::Refuse);
    seconds(30.0).await;
    let version = write_all(true).unwrap();
    server.state().compacted = version;
    server.state().fault = None;
    seconds(30.0).await;
    trace.lock().clone()
}

fn check_resolved(
    pending: &mut Vec<CatchUp>,
    mirror: &BTreeMap<String, RawObject>,
    server: &Server,
) {
    let resolved = |(catch_up, _): &mut CatchUp| unconstrained(catch_up).now_or_never().is_some();
    for (_, asked) in pending.extract_if(.., resolved) {
        assert_current(mirror, server, asked);
    }
}

/// Each name must be in a state that it has had at version `since` or later.
fn assert_current(mirror: &BTreeMap<String, RawObject>, server: &Server, since: usize) {
    let state = server.state();
    for name in (0..6).map(|name| name.to_string()) {
        let held = mirror.get(&name).map(RawObject::resource_version);
        let matches = |at| state.version_of(&name, at) == held;
        assert!((since..=state.version()).any(matches), "{name} is stale at {held:?}");
    }
}
