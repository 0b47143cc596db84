//! Writes that fail, are forbidden, or race with somebody else's.

use std::{cell::Cell, future::ready, sync::Arc, time::Duration};

use hearken::{Context, Create, RawEvent, Update};
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Alarm, Lab, Result, Widget, Widgets, eventually};
use kube::ResourceExt as _;
use serde_json::json;

use crate::rig::{Diary, STATE, during, embedded, event, events, in_styles, recorded, reference};

in_styles!(a_failed_write_is_retried_without_another_call: handlers, reconcile);
async fn a_failed_write_is_retried_without_another_call(style: &str) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, style).start().await?);
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;

    for (size, fault) in [(2, Fault::api_status(500)), (3, Fault::reset_reply())] {
        lab.writes_settled().await?;
        let write = |subresource: Option<&'static str>| {
            Matcher::write().resource("widgets").when(move |r| r.subresource() == subresource)
        };
        let status = lab.balancer().inject(write(Some("status")).times(2), fault.clone());
        let state = lab.balancer().inject(write(None).times(2), fault);
        widgets.resize("a", size).await?;
        widgets.handled("a", size).await?;
        assert!(status.hits() > 0);
        if style == "handlers" {
            recorded(&lab, "a", size).await?;
            assert!(state.hits() > 0);
        }
    }
    lab.writes_settled().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2", "update 3"]);
    operator.ready().await.map(drop)
}

#[tokio::test]
async fn a_failing_write_backs_off_even_while_raw_events_wait() -> Result<()> {
    let (lab, diary) = (Lab::builder().balancer().start().await?, Diary::default());
    let create = |_: Arc<Widget>, cx: Context| {
        cx.status(json!({ "size": 1 }));
        ready(Ok(()))
    };
    let operator = (embedded(&lab).await?.on(Create::new("create", create)))
        .on(RawEvent::<Widget>::new("event", diary.handler()));
    let status = Matcher::write().path_contains("/status");
    let failing = lab.balancer().inject(status, Fault::api_status(500));
    during(operator, async {
        lab.widgets().create("a", 1).await?;
        failing.wait_for_hits(1).await?;
        lab.widgets().resize("a", 2).await?;
        let (began, before) = (std::time::Instant::now(), failing.hits());
        tokio::time::sleep(Duration::from_secs(3)).await;
        let tries = (failing.hits() - before) as u64;
        assert!(tries <= 6 + began.elapsed().as_secs(), "it tried {tries} times");
        failing.lift();
        lab.widgets().handled("a", 1).await?;
        diary.saw("event a", 2).await
    })
    .await
}

#[tokio::test]
async fn a_proxys_403_is_an_alarm_and_its_stray_404_loses_no_status() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, "handlers").start().await?);
    let status = || Matcher::write().path_contains("/status");
    let alarm = Alarm::arm(&operator, "writes", &["cannot write", "403"]).await?;
    let refusing = lab.balancer().inject(status(), Fault::status(403));
    widgets.create("a", 1).await?;
    alarm.raised().await?;
    refusing.lift();
    widgets.handled("a", 1).await?;

    let stray = lab.balancer().inject(status().times(1), Fault::status(404));
    widgets.resize("a", 2).await?;
    widgets.handled("a", 2).await?;
    assert_eq!(stray.hits(), 1);
    assert_eq!(operator.history("a"), ["create 1", "update 2"]);
    Ok(())
}

#[tokio::test]
async fn a_status_that_cannot_be_written_does_not_block_deletion() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, "handlers").start().await?);
    let failing =
        lab.balancer().inject(Matcher::write().path_contains("/status"), Fault::api_status(500));
    widgets.create("a", 1).await?;
    failing.wait_for_hits(1).await?;
    widgets.delete("a").await?;
    widgets.gone("a").await?;
    assert_eq!(operator.history("a"), ["create 1", "delete 1"]);
    Ok(())
}

#[tokio::test]
async fn a_long_call_prolongs_no_alarm_and_an_edit_behind_it_is_reported() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (widgets, operator) = (lab.widgets(), reference(&lab, "handlers").start().await?);
    let alarm = Alarm::arm(&operator, "writes", &["cannot write"]).await?;
    let failing =
        lab.balancer().inject(Matcher::write().resource("widgets"), Fault::api_status(500));
    widgets.create_from("a", json!({ "spec": { "size": 1, "behave": "hang" } })).await?;
    alarm.raised().await?;
    failing.lift();
    operator.called("create", "a", 1).await?;
    alarm.cleared().await?;
    widgets.resize("a", 2).await?;
    event(&lab, "a", &["an edit waits for handler \"created\""]).await.map(drop)
}

in_styles!(forbidden_writes_raise_an_alarm_and_other_namespaces_work: handlers, reconcile);
async fn forbidden_writes_raise_an_alarm_and_other_namespaces_work(style: &str) -> Result<()> {
    let read = Permission::new("lab.example.com", "widgets", ["get", "list", "watch"]);
    let lab = Lab::builder().rights([read]).start().await?;
    let write = Permission::new("lab.example.com", "*", ["patch"]);
    let write = lab.account().grant(lab.namespace(), [write]).await?;
    let other = lab.plane().namespace("other").await?;
    lab.account().grant(&other, [Permission::all()]).await?;
    let (widgets, others) = (lab.widgets(), Widgets::new(lab.client(), &other));
    let operator = reference(&lab, style).args(["-n", &other]).start().await?;
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    if style == "handlers" {
        recorded(&lab, "a", 1).await?;
    }

    let words = ["cannot write", "widgets", "patch", lab.namespace()];
    let alarm = Alarm::arm(&operator, "writes", &words).await?;
    write.remove().await?;
    widgets.resize("a", 2).await?;
    alarm.raised().await?;
    others.create("b", 1).await?;
    others.handled("b", 1).await?;
    operator.probes().expect("/livez").await?;

    write.restore().await?;
    widgets.handled("a", 2).await?;
    alarm.cleared().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2"]);
    Ok(())
}

in_styles!(a_forbidden_namespace_raises_an_alarm_and_the_other_works: handlers, reconcile, observe);
async fn a_forbidden_namespace_raises_an_alarm_and_the_other_works(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let closed = lab.plane().namespace("closed").await?;
    Widgets::new(lab.client(), &closed).create("hidden", 1).await?;
    let operator = reference(&lab, style).args(["-n", &closed]).spawn()?;
    let words = ["widgets", "list", &closed];
    let alarm = Alarm::from_start(&operator, "forbidden", &words);
    alarm.raised().await?;
    lab.widgets().create("a", 1).await?;
    operator.called("create", "a", 1).await?;
    operator.probes().expect("/livez").await?;

    lab.account().grant(&closed, [Permission::all()]).await?;
    operator.called("create", "hidden", 1).await?;
    alarm.cleared().await.map(drop)
}

/// Edits the Widget `a` without pause until `test` ends, and gives its last size. The operator's
/// writes are slowed, so that they lose every race.
async fn while_edited(lab: &Lab, test: impl Future<Output = Result<()>>) -> Result<i64> {
    let slow = Fault::delay_request(Duration::from_millis(50));
    lab.balancer().inject(Matcher::write().resource("widgets"), slow);
    let (widgets, done, mut size) = (lab.widgets(), Cell::new(false), 1);
    let edit = async {
        while !done.get() {
            size += 1;
            widgets.resize("a", size).await?;
        }
        anyhow::Ok(())
    };
    tokio::try_join!(edit, async { test.await.map(|()| done.set(true)) })?;
    Ok(size)
}

/// Waits until an annotation of the Widget `a` has had eight different values.
async fn keeps_changing(lab: &Lab, annotation: &str) -> Result<()> {
    let mut last = None;
    for _ in 0..8 {
        let next = eventually("the state is written again", || async {
            let widget = lab.widgets().get("a").await?.unwrap();
            Ok(widget.annotations().get(annotation).cloned().filter(|s| Some(s) != last.as_ref()))
        });
        last = Some(next.await?);
    }
    Ok(())
}

#[tokio::test]
async fn an_object_that_is_edited_without_pause_still_gets_its_state_written() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = reference(&lab, "handlers").start().await?;
    lab.widgets().create("a", 1).await?;
    let size = while_edited(&lab, keeps_changing(&lab, STATE)).await?;
    lab.widgets().handled("a", size).await?;
    recorded(&lab, "a", size).await?;

    let sizes = Vec::from_iter(operator.calls().iter().map(|call| call.size));
    assert!(sizes.is_sorted_by(|earlier, later| earlier < later), "{sizes:?}");
    assert_eq!(operator.warnings(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn endless_edits_that_no_handler_wants_are_no_trouble() -> Result<()> {
    let (lab, diary) = (Lab::builder().balancer().start().await?, Diary::default());
    lab.widgets().create("a", 1).await?;
    let emptied = Update::<Widget>::new("emptied", diary.handler()).field("spec.size");
    during(embedded(&lab).await?.on(emptied.changed_to(json!(0))), async {
        while_edited(&lab, keeps_changing(&lab, "embedded.example.com/hearken-state")).await?;
        lab.widgets().resize("a", 0).await?;
        diary.saw("emptied a", 1).await
    })
    .await?;
    assert_eq!(events(&lab, "a").await?, [""; 0]);
    Ok(())
}
