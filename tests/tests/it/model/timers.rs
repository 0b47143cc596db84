//! Timers. A busy machine can only delay a tick, so these tests check that none comes early.

use std::{sync::Arc, time::Instant};

use hearken::{Context, Error, Timer};
use hearken_tests::{Result, Widget};
use kube::ResourceExt as _;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_timer_ticks_after_its_delay_and_writes_nothing() -> Result<()> {
    async fn slow(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, "tick");
        tokio::time::sleep(SOON * 2).await;
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Timer::new("slow", slow).interval(SOON * 2).initial_delay(SOON * 6))
        .on(Timer::<Widget>::new("once", log));
    run(operator, async {
        let before = Instant::now();
        let created = lab.widgets().create("a", 1).await?;
        journal.saw("tick", 3).await?;
        let ticks = journal.times("tick");
        assert!(ticks[0] - before >= SOON * 6);
        assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] >= SOON * 4), "{ticks:?}");
        assert_eq!(journal.times("once a").len(), 1);
        let now = lab.widgets().get("a").await?.unwrap();
        assert_eq!(now.resource_version(), created.resource_version());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_sharp_timer_drops_the_ticks_that_it_overran() -> Result<()> {
    async fn overrun(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, "tick");
        tokio::time::sleep(SOON * 5).await;
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Timer::new("sharp", overrun).interval(SOON * 4).sharp()), async {
        let before = Instant::now();
        lab.widgets().create("a", 1).await?;
        journal.saw("tick", 3).await?;
        // Making up for the missed ticks would start the third after 10.
        assert!(journal.times("tick")[2] - before >= SOON * 16);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_idle_timer_fires_once_after_each_edit() -> Result<()> {
    async fn settled(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.status(json!({ "size": widget.spec.size }));
        log(widget, cx).await
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Timer::new("idle", settled).idle(SOON * 4)), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["idle a"]).await?;
        journal.quiet().await?;
        let before = Instant::now();
        lab.widgets().resize("a", 2).await?;
        journal.saw("idle a", 1).await?;
        assert!(journal.times("idle a")[0] - before >= SOON * 4);
        journal.next(&["idle a"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_timer_outlasts_errors_holds_its_object_if_asked_and_ends_with_it() -> Result<()> {
    async fn fail(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, "tick");
        Err(Error::permanent("no luck"))
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Timer::new("fail", fail).interval(SOON).finalizer()), async {
        lab.widgets().create("a", 1).await?;
        journal.saw("tick", 3).await?;
        assert_eq!(lab.widgets().get("a").await?.unwrap().finalizers().len(), 1);
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        journal.take(0).await;
        journal.quiet().await
    })
    .await
}
