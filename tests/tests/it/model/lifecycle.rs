//! Code that belongs to the operator as a whole.

use std::sync::{
    Arc, RwLock,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use hearken::{Cache, Context, Create, Error, OperatorContext, RunError, prometheus_client};
use hearken_tests::{Result, Widget};
use prometheus_client::{metrics::counter::Counter, registry::Registry};

use super::support::*;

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
