//! Daemons.

use std::{sync::Arc, time::Instant};

use hearken::{Context, Daemon, Delete, Live};
use hearken_tests::{Result, Widget};
use kube::ResourceExt as _;
use serde_json::json;

use crate::support::*;

async fn wait(_: Live<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, "started");
    note(&cx, format!("{:?}", cx.stopped().await));
    Ok(())
}

#[tokio::test]
async fn a_daemon_follows_its_object_and_flushes_as_it_goes() -> Result<()> {
    async fn mirror(mut widget: Live<Widget>, cx: Context) -> hearken::Result<()> {
        loop {
            cx.status(json!({ "size": widget.get().spec.size }));
            cx.flush().await?;
            tokio::select! {
                _ = widget.changed() => {}
                _ = cx.stopped() => return Ok(()),
            }
        }
    }
    let (lab, operator, _) = set_up().await?;
    run(operator.on(Daemon::new("mirror", mirror)), async {
        lab.widgets().create("a", 0).await?;
        for size in [1, 2, 1] {
            lab.widgets().resize("a", size).await?;
            let widget = lab.widgets().handled("a", size).await?;
            assert!(widget.finalizers().is_empty() && widget.annotations().is_empty());
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_daemon_is_told_why_it_must_stop() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let ours = json!({ "metadata": { "labels": { "ours": "yes" } }, "spec": { "size": 1 } });
    let daemon = Daemon::new("wait", wait).label("ours", "yes").having("spec.size", 1);
    let widgets = lab.widgets();
    run(operator.on(daemon), async {
        widgets.create_from("a", ours.clone()).await?;
        journal.next(&["started"]).await?;
        for (edit, line) in [
            (annotations(json!({ PAUSE: "true" })), "Paused"),
            (annotations(json!({ PAUSE: null })), "started"),
            (labels(json!({ "ours": null })), "Left"),
            (ours.clone(), "started"),
            (json!({ "spec": { "size": 2 } }), "Left"),
            (ours.clone(), "started"),
        ] {
            widgets.patch("a", edit).await?;
            journal.next(&[line]).await?;
        }
        widgets.delete("a").await?;
        journal.next(&["Deleted"]).await?;
        widgets.create_from("a", ours.clone()).await?;
        journal.next(&["started"]).await
    })
    .await?;
    journal.next(&["Shutdown"]).await
}

#[tokio::test]
async fn a_daemon_is_told_of_a_hand_over_and_starts_on_the_new_owner() -> Result<()> {
    let lab = hearken_tests::Lab::start().await?;
    let replica = async |journal: &Journal| {
        let source = hearken::vault::Source::config(lab.kubeconfig().config().await?);
        let operator = hearken::Operator::new("lab.example.com").login(source).shards(2);
        anyhow::Ok(operator.state(journal.clone()).on(Daemon::new("wait", wait)))
    };
    let (first, second) = (Journal::default(), Journal::default());
    // Enough that both shards have some, whatever the namespace is called.
    lab.widgets().create_many("a", 32, json!({ "spec": { "size": 1 } })).await?;
    run_unsynced(replica(&first).await?, async {
        first.saw("started", 32).await?;
        run_unsynced(replica(&second).await?, async {
            second.saw("started", 1).await?;
            let handed_over = first.times("HandOver");
            assert!(*handed_over.last().unwrap() <= second.times("started")[0]);
            second.saw("started", handed_over.len()).await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_deaf_daemon_is_cancelled_after_its_grace_and_before_delete_handlers() -> Result<()> {
    struct Farewell(Arc<Journal>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.note("cancelled");
        }
    }
    async fn deaf(widget: Live<Widget>, cx: Context) -> hearken::Result<()> {
        let _farewell = Farewell(cx.state()?);
        wait(widget, cx).await?;
        std::future::pending().await
    }
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Daemon::new("deaf", deaf).grace(SOON * 10))
        .on(Delete::<Widget>::new("deleted", log));
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["started"]).await?;
        let before = Instant::now();
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        assert!(journal.times("cancelled")[0] - before >= SOON * 10);
        journal.next(&["Deleted", "cancelled", "deleted a"]).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_daemon_that_blocks_its_thread_is_abandoned() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = Arc::new(parking_lot::Mutex::new(released));
    let block = Daemon::new("block", move |_: Live<Widget>, cx| {
        let released = Arc::clone(&released);
        async move {
            note(&cx, "started");
            let _ended = tokio::task::block_in_place(|| released.lock().recv());
            Ok(())
        }
    });
    run(operator.on(block.grace(SOON).finalizer()), async {
        let _release = release;
        lab.widgets().create("a", 1).await?;
        journal.next(&["started"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        assert!(events(&lab, 1).await?[0].starts_with("Warning DaemonAbandoned"));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_daemon_restarts_after_an_error_or_a_panic_but_not_after_success() -> Result<()> {
    async fn flaky(_: Live<Widget>, cx: Context) -> hearken::Result<()> {
        let step = cx.step("once", async { Ok(cx.failures()) }).await?;
        note(&cx, format!("run {}, step from run {step}", cx.failures()));
        match cx.failures() {
            0 => Err("no luck".into()),
            1 => panic!("worse luck"),
            _ => Ok(()),
        }
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Daemon::new("flaky", flaky).backoff(SOON, NEVER)), async {
        lab.widgets().create("a", 1).await?;
        let runs = [0, 1, 2].map(|run| format!("run {run}, step from run 0"));
        journal.next(&runs.each_ref().map(String::as_str)).await?;
        lab.widgets().resize("a", 2).await?;
        journal.quiet().await
    })
    .await
}
