//! Code that belongs to the operator as a whole.

use std::{
    sync::{
        Arc, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use hearken::{
    Cache, Context, Create, Error, Namespaces, Operator, OperatorContext, RunError,
    prometheus_client, vault::Source,
};
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, runtime::watcher};
use prometheus_client::{metrics::counter::Counter, registry::Registry};

use crate::support::*;

/// Notes `line`, and says how often it had been noted before.
fn mark(cx: &OperatorContext, line: &str) -> hearken::Result<usize> {
    let journal = cx.state::<Journal>()?;
    journal.note(line);
    Ok(journal.times(line).len() - 1)
}

#[tokio::test]
async fn startup_comes_first_and_cleanup_last() -> Result<()> {
    async fn greet(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, *cx.state::<&str>()?);
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    let operator = operator
        .on(Create::new("greet", greet))
        .on(Cache::<Widget>::new())
        .on_shutdown("first", |cx| async move { mark(&cx, "cleanup 1").map(drop) })
        .on_shutdown("second", |cx| async move { mark(&cx, "cleanup 2").map(drop) })
        .on_startup("connect", |cx| async move {
            if mark(&cx, "startup")? == 0 {
                return Err(Error::retry_after(SOON, "not yet"));
            }
            cx.client().apiserver_version().await?;
            cx.set_state("hello");
            Ok(())
        })
        .on_synced("count", |cx| async move {
            mark(&cx, &format!("synced {}", cx.store::<Widget>()?.len())).map(drop)
        })
        .task("poll", |cx| async move {
            if mark(&cx, "task")? == 0 {
                return Err("try again".into());
            }
            cx.stopped().await;
            mark(&cx, "task stopped").map(drop)
        });
    run(operator, async {
        let mut lines = journal.take(6).await;
        lines[2..].sort();
        assert_eq!(lines, ["startup", "startup", "hello", "synced 1", "task", "task"]);
        Ok(())
    })
    .await?;
    journal.next(&["task stopped", "cleanup 1", "cleanup 2"]).await
}

#[tokio::test]
async fn a_permanent_error_ends_the_operator_and_only_a_started_one_cleans_up() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let broken = |_| async { Err(Error::permanent("no licence")) };
    let with_cleanup = |operator: hearken::Operator| {
        let operator = operator.on(Create::<Widget>::new("created", log));
        operator.on_shutdown("close", |cx| async move { mark(&cx, "cleanup").map(drop) })
    };
    let patience = || tokio::time::sleep(hearken_tests::PATIENCE);
    let error = with_cleanup(first).on_startup("check", broken).run(patience()).await.unwrap_err();
    assert_eq!(error.to_string(), "startup handler \"check\" failed: no licence");
    journal.next(&[]).await?;

    let (second, journal) = operator(&lab).await?;
    let error = with_cleanup(second).task("check", broken).run(patience()).await.unwrap_err();
    assert!(matches!(error, RunError::Task { .. }), "{error}");
    assert!(error.to_string().ends_with("no licence"), "{error}");
    journal.next(&["cleanup"]).await
}

#[tokio::test]
async fn the_users_checks_and_metrics_are_served_beside_ours() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (mut registry, made) = (Registry::default(), Counter::<u64>::default());
    registry.register("gadgets_made", "Gadgets made", made.clone());
    let up = Arc::new(AtomicBool::new(true));
    let database = Arc::clone(&up);
    let operator = operator
        .on(Create::<Widget>::new("created", log))
        .metrics(Arc::new(RwLock::new(registry)))
        .liveness_check("pulse", || async { Ok("steady") })
        .readiness_check("database", move || {
            std::future::ready(database.load(SeqCst).then_some(()).ok_or("it is down".into()))
        });
    let (operator, probes) = with_probes(operator)?;
    run(operator, async {
        answers(probes, "/readyz", 200, "").await?;
        up.store(false, SeqCst);
        answers(probes, "/readyz", 500, "database failed: it is down").await?;
        answers(probes, "/livez?verbose", 200, "steady").await?;
        made.inc();
        lab.widgets().create("a", 1).await?;
        journal.next(&["created a"]).await?;
        answers(probes, "/metrics", 200, "gadgets_made_total 1").await?;
        answers(probes, "/metrics", 200, "handler=\"created\"").await
    })
    .await
}

#[tokio::test]
async fn mistakes_about_replicas_and_streams_come_before_a_login() -> Result<()> {
    let events = futures::stream::pending::<watcher::Result<watcher::Event<Widget>>>;
    let [short, long] = [1, 2].map(Duration::from_secs);
    let operator = Operator::new("lab.example.com")
        .login(Source::kubeconfig("/nowhere/kubeconfig"))
        .read_only()
        .on(Create::new("created", log::<Widget>))
        .leader_task("lead", |_| async { Ok(()) })
        .stream(events())
        .stream(events())
        .shards(257)
        .lease_timings(short, long, short);
    let error = operator.run(std::future::pending::<()>()).await.unwrap_err().to_string();
    for mistake in ["two streams", "cannot elect a leader", "not 257", "must exceed"] {
        assert!(error.contains(mistake), "{mistake:?} is missing from {error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lease_lasts_as_long_as_it_was_told_to() -> Result<()> {
    let lab = Lab::start().await?;
    let [duration, renew_deadline, retry] = [44, 30, 3].map(Duration::from_secs);
    let operator = Operator::new("lab.example.com")
        .login(Source::config(lab.kubeconfig().config().await?))
        .namespaces(Namespaces::matching([lab.namespace()]))
        .lease_namespace(lab.namespace())
        .lease_timings(duration, renew_deadline, retry)
        .on(Create::<Widget>::new("created", |_, _| async { Ok(()) }));
    let leases = Api::<Lease>::namespaced(lab.client(), lab.namespace());
    run(operator, async {
        let seconds = eventually("a Lease is held", || async {
            let mut specs =
                leases.list(&Default::default()).await?.into_iter().flat_map(|l| l.spec);
            Ok(specs.find_map(|spec| spec.lease_duration_seconds))
        });
        assert_eq!(seconds.await?, 44);
        Ok(())
    })
    .await
}
