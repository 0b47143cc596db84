//! Operators made of the single crates' public API. Nothing here uses the `hearken` crate.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::channel::mpsc;
use hearken_engine::{Context, Create, Delete, Engine, Handle, Registry, StopReason, Update};
use hearken_lease::{Elector, Ownership, Worker};
use hearken_probe::{Check, Endpoint, Probes};
use hearken_registry::{AnnotationStorage, Storage as _};
use hearken_supervisor::{Child, Supervisor};
use hearken_tests::{Lab, Metrics, Result, Widget, eventually, until};
use hearken_vault::{Source, Vault};
use hearken_watch::{Event, ExternalWatch, Message, RawObject, TroubleKind, Verb, Watch};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, ResourceExt as _, api::ApiResource};
use serde_json::json;

const NAME: &str = "parts.example.com";

async fn copy_size(widget: Arc<Widget>, cx: Context) -> hearken_engine::Result<()> {
    cx.status(json!({ "size": widget.spec.size }));
    Ok(())
}

fn handlers() -> Registry {
    Registry::new().on(Create::new("created", copy_size)).on(Update::new("updated", copy_size))
}

async fn vault(lab: &Lab) -> Result<Vault> {
    let source = Source::config(lab.kubeconfig().config().await?);
    Ok(Vault::builder().source(source).connect().await?)
}

/// Runs the tasks for as long as `test` takes, and expects them to stop cleanly.
async fn during(tasks: Supervisor, test: impl Future<Output = Result<()>>) -> Result<()> {
    let mut outcome = None;
    let report = tasks.run(async { outcome = Some(test.await) }).await?;
    assert!(report.is_clean(), "{report}");
    outcome.expect("the tasks ended before they were asked to")
}

/// What the engine asks of the Leases.
struct Leases(Ownership);

impl hearken_engine::Ownership for Leases {
    fn shard_of(&self, namespace: Option<&str>, name: &str) -> u32 {
        self.0.shard_of(namespace, name)
    }

    fn holds(&self, shard: u32) -> bool {
        self.0.holds(shard)
    }
}

/// What the Leases tell the engine.
struct Shards(Handle);

impl Worker for Shards {
    fn acquired(&self, shard: u32) {
        self.0.acquired(shard);
    }

    async fn drain(&self, shard: u32) {
        self.0.drain(shard, StopReason::HandOver).await;
    }

    fn lost(&self, shard: u32) {
        self.0.lost(shard);
    }
}

fn readiness(vault: &Vault, ownership: &Ownership, engine: &Handle) -> Vec<Check> {
    let parts = [
        ("credentials".to_owned(), vault.status().not_ready()),
        ("lease".to_owned(), ownership.status().not_ready()),
    ];
    let engine = engine.checks().into_iter().map(|check| (check.name, check.problem));
    let check = |(name, problem): (String, Option<String>)| match problem {
        Some(cause) => Check::failed(name, cause),
        None => Check::ok(name),
    };
    parts.into_iter().chain(engine).map(check).collect()
}

#[tokio::test]
async fn the_single_crates_make_an_operator_that_elects_handles_and_reports() -> Result<()> {
    let lab = Lab::start().await?;
    let vault = vault(&lab).await?;
    let elector = Elector::builder(vault.client(), lab.namespace(), NAME).build()?;
    let ownership = elector.ownership();
    let storage = Arc::new(AnnotationStorage::new(NAME));
    let finalizer = storage.finalizer().unwrap().to_owned();

    let watch = Watch::of::<Widget>(vault.client()).namespace(lab.namespace());
    let deleted = Delete::<Widget>::new("deleted", |_, _| async { Ok(()) });
    let (engine_tasks, engine) = Engine::new(NAME, handlers().on(deleted))
        .storage(storage)
        .stream(ApiResource::erase::<Widget>(&()), watch.start())
        .ownership(Arc::new(Leases(ownership.clone())))
        .start(vault.client())?;

    let shards = Shards(engine.clone());
    let checked = ownership.clone();
    let probes = Probes::new().readiness(move || readiness(&vault, &checked, &engine));
    let server = probes.bind(&"http://127.0.0.1:0".parse::<Endpoint>()?).await?;
    let probes = hearken_tests::Probes::new(server.local_addr());
    assert!(ownership.status().not_ready().is_some(), "the Leases are unread");

    let tasks = Supervisor::new("operator")
        .child(Child::once("probes", |stop| async move {
            server.run(stop).await;
            Ok::<(), Infallible>(())
        }))
        .child(engine_tasks)
        .child(Child::once("leases", |stop| async move {
            elector.run(&shards, stop).await;
            Ok::<(), Infallible>(())
        }));
    during(tasks, async {
        let widgets = lab.widgets();
        widgets.create("a", 1).await?;
        widgets.handled("a", 1).await?;
        widgets.resize("a", 2).await?;
        assert_eq!(widgets.handled("a", 2).await?.finalizers(), [finalizer]);
        widgets.delete("a").await?;
        widgets.gone("a").await?;

        let leases = Api::<Lease>::namespaced(lab.client(), lab.namespace());
        let leases = leases.list(&Default::default()).await?.into_iter();
        let holders = Vec::from_iter(leases.filter_map(|lease| lease.spec?.holder_identity));
        assert_eq!(holders, [ownership.status().identity]);

        let passing =
            || async { Ok(Some(probes.get("/readyz?verbose").await?).filter(|it| it.passed())) };
        let ready = eventually("it is ready", passing).await?.body;
        for check in ["[+]credentials ok", "[+]lease ok", "[+]watch/widgets.lab.example.com"] {
            assert!(ready.contains(check), "{ready}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_hand_made_watch_shows_its_freshness_and_trouble_through_the_engine() -> Result<()> {
    const BOUND: Duration = Duration::from_secs(5);
    let lab = Lab::start().await?;
    let resource = ApiResource::erase::<Widget>(&());
    let ((sender, messages), mut checkpoints) = (mpsc::unbounded(), None);
    let watch = ExternalWatch::new(&resource, BOUND).start(|given| {
        checkpoints = Some(given);
        messages
    });
    let mut checkpoints = checkpoints.unwrap();
    let send = |message: Message| sender.unbounded_send(message).unwrap();
    let mut prove = || send(Message::Current(checkpoints.take()));

    let client = vault(&lab).await?.client();
    let (tasks, engine) = Engine::new(NAME, handlers()).stream(resource, watch).start(client)?;
    let mut registry = prometheus_client::registry::Registry::default();
    engine.register_metrics(&mut registry);
    let metric = |name: &str, labels: &[&str]| {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        Metrics { text }.sum(&format!("hearken_watch_{name}"), labels)
    };
    let problems = || Vec::from_iter(engine.checks().into_iter().filter_map(|it| it.problem));

    during(tasks, async {
        let widget = lab.widgets().create("a", 1).await?;
        assert!(!problems().is_empty(), "nothing is listed yet");
        send(Event::applied(RawObject::from_resource(&widget)?, true).into());
        send(Event::Synced.into());
        lab.widgets().handled("a", 1).await?;
        let mut is_current = || {
            prove();
            let staleness = metric("staleness_seconds", &[]);
            problems().is_empty() && staleness.is_some_and(|age| age < BOUND.as_secs_f64())
        };
        until("the watch is current", &mut is_current).await?;
        assert_eq!(metric("bound_seconds", &[]), Some(BOUND.as_secs_f64()));

        // With no more proofs, it misses its bound.
        until("the stall shows", || metric("trouble", &["stalled"]) == Some(1.0)).await?;
        assert!(metric("staleness_seconds", &[]).unwrap() >= BOUND.as_secs_f64());
        assert_eq!(problems().len(), 1);
        until("the watch is current again", &mut is_current).await?;

        let detail = "the relay is down".to_owned();
        send(Message::Failing { kind: TroubleKind::Network, verb: Verb::Watch, detail });
        until("the trouble shows", || problems().concat().contains("the relay is down")).await?;
        assert_eq!(metric("trouble", &["network"]), Some(1.0));
        send(Message::Recovered);
        until("the trouble is over", &mut is_current).await?;
        assert_eq!(metric("trouble", &[]), None);
        Ok(())
    })
    .await
}
