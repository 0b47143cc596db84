//! Code that panics or hangs for one object costs the others nothing.

use std::{future::ready, time::Duration};

use hearken::{Context, Create, Daemon, Index, Live, Lookup};
use hearken_tests::{Alarm, Gap, Lab, Result, Widget, eventually};
use kube::ResourceExt as _;
use serde_json::json;

use crate::rig::{Diary, during, embedded, event, in_styles, reference};

/// The default.
const WORKERS: usize = 32;

fn panic_if_told(widget: &Widget, place: &str) {
    assert_ne!(widget.spec.behave.as_deref(), Some(place), "told to panic");
}

in_styles!(a_panic_in_a_handler_is_retried_and_spares_the_rest: handlers, reconcile);
async fn a_panic_in_a_handler_is_retried_and_spares_the_rest(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    widgets.create_from("bad", json!({ "spec": { "size": 1, "behave": "panic" } })).await?;
    let first = operator.called("create", "bad", 1).await?;
    let third = operator.nth_call("it is retried", 3, |call| call.name == "bad").await?;
    assert!(third.at - first.at > Duration::from_millis(500), "it did not back off");
    event(&lab, "bad", &["HandlerFailed", "asks for a panic"]).await?;
    operator.logged(&["bad", "will be retried", "asks for a panic"]).await?;
    let metrics = operator.probes().metrics().await?;
    assert!(metrics.sum("hearken_handler_calls_total", &["outcome=\"retry\""]) >= Some(2.0));

    widgets.create("well", 1).await?;
    widgets.handled("well", 1).await?;
    operator.probes().expect("/readyz").await?;
    widgets.patch("bad", json!({ "spec": { "behave": null } })).await?;
    widgets.handled("bad", 1).await.map(drop)
}

#[tokio::test]
async fn a_panic_in_a_filter_an_index_or_a_daemon_spares_the_rest() -> Result<()> {
    let (lab, diary, names) = (Lab::start().await?, Diary::default(), Lookup::new());
    let noted = diary.clone();
    let daemon = move |mut widget: Live<Widget>, cx: Context| {
        noted.note_call(&cx);
        async move {
            panic_if_told(&widget.get(), "daemon");
            cx.stopped().await;
            Ok(())
        }
    };
    let operator = (embedded(&lab).await?.on(Daemon::new("daemon", daemon)))
        .on(Create::new("create", diary.handler()).when(|widget| {
            panic_if_told(widget, "filter");
            true
        }))
        .on(Index::filling("names", &names, |widget: &Widget| {
            panic_if_told(widget, "index");
            [(widget.name_any(), ())]
        }));

    during(operator, async {
        let widgets = lab.widgets();
        for (place, reason) in
            [("filter", "FilterFailed"), ("index", "NotIndexed"), ("daemon", "HandlerFailed")]
        {
            widgets.create_from(place, json!({ "spec": { "size": 1, "behave": place } })).await?;
            event(&lab, place, &[reason, "told to panic"]).await?;
        }
        widgets.create("well", 1).await?;
        diary.saw("create well", 1).await?;
        diary.saw("daemon well", 1).await?;
        diary.saw("daemon daemon", 2).await?;
        assert_eq!(names.keys(), ["daemon", "filter", "well"]);
        assert_eq!(diary.count("create filter"), 0);

        for name in ["index", "filter"] {
            widgets.patch(name, json!({ "spec": { "behave": null } })).await?;
        }
        diary.saw("create filter", 1).await?;
        assert_eq!(names.keys(), ["daemon", "filter", "index", "well"]);
        assert_eq!(diary.count("daemon well"), 1);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_object_whose_filter_panics_loses_its_daemon_and_frees_its_name() -> Result<()> {
    let (lab, diary) = (Lab::start().await?, Diary::default());
    let noted = diary.clone();
    let daemon = move |_: Live<Widget>, cx: Context| {
        let diary = noted.clone();
        async move {
            diary.note("started");
            diary.note(format!("{:?}", cx.stopped().await));
            Ok(())
        }
    };
    let operator = embedded(&lab).await?.on(Daemon::new("daemon", daemon)).on(Create::new(
        "create",
        |_, _| ready(Ok(())),
    )
    .when(|widget| {
        panic_if_told(widget, "filter");
        true
    }));
    during(operator, async {
        lab.widgets().create("a", 1).await?;
        diary.saw("started", 1).await?;
        lab.widgets().patch("a", json!({ "spec": { "behave": "filter" } })).await?;
        event(&lab, "a", &["FilterFailed"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().create("a", 2).await?;
        diary.saw("started", 2).await?;
        assert_eq!(diary.lines(), ["started", "Deleted", "started"]);
        Ok(())
    })
    .await
}

in_styles!(more_hung_handlers_than_workers_starve_nobody: handlers, reconcile);
async fn more_hung_handlers_than_workers_starve_nobody(style: &str) -> Result<()> {
    const HUNG: usize = WORKERS + 8;
    let lab = Lab::start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    widgets.create_many("hung", HUNG, json!({ "spec": { "size": 1, "behave": "hang" } })).await?;
    widgets.create("well", 1).await?;
    widgets.handled("well", 1).await?;

    eventually("the metrics show the hung calls and their age", || async {
        let metrics = operator.probes().metrics().await?;
        let running = metrics.sum("hearken_calls_running", &[]);
        let oldest = metrics.sum("hearken_oldest_call_seconds", &[]);
        Ok((running == Some(HUNG as f64) && oldest > Some(3.0)).then_some(()))
    })
    .await?;
    widgets.delete("hung-0").await?;
    widgets.gone("hung-0").await
}

#[tokio::test]
async fn a_change_that_waits_ten_seconds_for_a_worker_raises_an_alarm() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, "handlers").start().await?);
    let alarm = Alarm::arm(&operator, "queue", &["wait for a worker", "hung-"]).await?;
    // They all arrive at once, and hung calls free their workers after 5 s: the last waits 20 s.
    let gap = Gap::open(&lab, &["widgets"]).await?;
    let hung = json!({ "spec": { "size": 1, "behave": "hang" } });
    widgets.create_many("hung", 4 * WORKERS, hung).await?;
    widgets.create("well", 1).await?;
    let began = std::time::Instant::now();
    gap.close();

    assert!(alarm.raised().await?.at - began >= Duration::from_secs(10));
    operator.probes().expect("/livez").await?;
    widgets.handled("well", 1).await?;
    operator.ready().await.map(drop)
}
