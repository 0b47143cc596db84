//! A replica whose worker writes to a journal that all replicas of a test share.

use std::{sync::Arc, time::Duration};

use hearken_lease::{Elector, ElectorBuilder, Ownership, TroubleKind, Worker};
use hearken_testkit::ControlPlane;
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

pub(crate) const OPERATOR: &str = "widgets.example.com";
pub(crate) const SEC: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub(crate) fn until(mut done: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        let began = Instant::now();
        while !done() {
            assert!(began.elapsed() < PATIENCE, "gave up waiting at {caller}");
            sleep(SEC / 50).await;
        }
    }
}

type Journal = Arc<Mutex<Vec<(&'static str, &'static str, u32)>>>;

pub(crate) struct Site {
    pub(crate) plane: &'static ControlPlane,
    pub(crate) namespace: String,
    journal: Journal,
    /// Drains wait while this is false.
    pub(crate) may_drain: watch::Sender<bool>,
}

impl Site {
    pub(crate) async fn new() -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        let namespace = plane.namespace("lease").await.unwrap();
        Self { plane, namespace, journal: Journal::default(), may_drain: watch::Sender::new(true) }
    }

    /// Leases that outlast the test, so that whatever happens is not due to expiry.
    pub(crate) fn lasting(&self, client: Client) -> ElectorBuilder {
        Elector::builder(client, &self.namespace, OPERATOR)
            .timings(600 * SEC, 300 * SEC, SEC)
            .drain_timeout(PATIENCE)
    }

    pub(crate) fn brief(&self, client: Client) -> ElectorBuilder {
        self.lasting(client).timings(9 * SEC, 6 * SEC, SEC)
    }

    pub(crate) fn start(&self, name: &'static str, builder: ElectorBuilder) -> Replica {
        self.run(name, builder.identity_prefix(name).build().unwrap())
    }

    pub(crate) fn run(&self, name: &'static str, elector: Elector) -> Replica {
        let (ownership, (stop, stopped)) = (elector.ownership(), oneshot::channel());
        let (journal, may_drain) = (self.journal.clone(), self.may_drain.subscribe());
        let deaf_to = Arc::<Mutex<_>>::default();
        let worker = Scribe {
            name,
            journal,
            may_drain,
            deaf_to: deaf_to.clone(),
            ownership: elector.ownership(),
        };
        let (mut task, running) = (JoinSet::new(), elector.clone());
        task.spawn(async move { running.run(&worker, stopped).await });
        Replica { elector, ownership, deaf_to, stop: Some(stop), task }
    }

    /// What the workers were told about one shard, in order.
    pub(crate) fn story(&self, shard: u32) -> String {
        let journal = self.journal.lock();
        let entries = journal.iter().filter(|entry| entry.2 == shard);
        entries.map(|(who, what, _)| format!("{who} {what}")).collect::<Vec<_>>().join(", ")
    }

    pub(crate) fn api(&self) -> Api<Lease> {
        Api::namespaced(self.plane.client(), &self.namespace)
    }

    /// Renews a Lease for its holder as every release does: with an update that changes only the time.
    pub(crate) async fn renew(&self, name: &str) {
        let mut lease = self.api().get(name).await.unwrap();
        lease.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::now()));
        self.api().replace(name, &Default::default(), &lease).await.unwrap();
    }

    pub(crate) async fn lease_names(&self) -> Vec<String> {
        let leases = self.api().list(&Default::default()).await.unwrap();
        leases.into_iter().filter_map(|lease| lease.metadata.name).collect()
    }
}

pub(crate) struct Replica {
    pub(crate) elector: Elector,
    pub(crate) ownership: Ownership,
    pub(crate) deaf_to: Arc<Mutex<Vec<String>>>,
    stop: Option<oneshot::Sender<()>>,
    task: JoinSet<()>,
}

impl Replica {
    pub(crate) fn held(&self) -> usize {
        self.ownership.status().held.len()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.ownership.status().is_ready()
    }

    pub(crate) async fn trouble(&self, kind: TroubleKind) -> String {
        let mut trouble = None;
        until(|| {
            trouble = self.ownership.status().trouble.filter(|trouble| trouble.kind == kind);
            trouble.is_some()
        })
        .await;
        trouble.unwrap().to_string()
    }

    pub(crate) async fn stop(&mut self) {
        self.stop = None;
        timeout(PATIENCE, self.task.join_next()).await.unwrap().unwrap().unwrap();
    }

    pub(crate) async fn kill(&mut self) {
        self.task.shutdown().await;
    }
}

struct Scribe {
    name: &'static str,
    journal: Journal,
    may_drain: watch::Receiver<bool>,
    deaf_to: Arc<Mutex<Vec<String>>>,
    ownership: Ownership,
}

impl Scribe {
    fn note(&self, what: &'static str, shard: u32, held: bool) {
        let what = if self.ownership.holds(shard) == held { what } else { "MISINFORMED" };
        self.journal.lock().push((self.name, what, shard));
    }
}

impl Worker for Scribe {
    fn acquired(&self, shard: u32) {
        self.note("acquired", shard, true);
    }

    async fn drain(&self, shard: u32) {
        self.may_drain.clone().wait_for(|may| *may).await.unwrap();
        self.note("drained", shard, true);
    }

    fn lost(&self, shard: u32) {
        self.note("lost", shard, false);
    }

    fn deaf_to(&self) -> Vec<String> {
        self.deaf_to.lock().clone()
    }
}
