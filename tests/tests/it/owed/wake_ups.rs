//! A change that concerns a handler leads to a call that begins after it.

use std::sync::Arc;

use futures::channel::mpsc::{self, UnboundedSender};
use hearken::{
    Action, Context, Create, Daemon, Error, Live, ObjectRef, RawEvent, Reconcile, RunError, Timer,
};
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt as _};
use serde_json::json;

use crate::support::*;

/// The ConfigMap `related`, which concerns the Widget `a` in every way there is.
struct Related<'a> {
    lab: &'a Lab,
    channel: UnboundedSender<ObjectRef<Widget>>,
}

/// Lets the reconciler hear of that ConfigMap in one of these ways.
fn relate<'a>(
    lab: &'a Lab,
    how: &str,
    handler: Reconcile<Widget>,
) -> (Reconcile<Widget>, Related<'a>) {
    let (channel, news) = mpsc::unbounded();
    let handler = match how {
        "owns" => handler.owns::<ConfigMap>(),
        "refers_to" => handler.refers_to(|_| [ObjectRef::<ConfigMap>::new("related")]),
        "watches" => {
            handler.watches(|map: &ConfigMap| Some(ObjectRef::new("a").within(&map.namespace()?)))
        }
        _ => handler.woken_by(news),
    };
    (handler, Related { lab, channel })
}

impl Related<'_> {
    async fn put(&self) -> Result<()> {
        let uid = self.lab.widgets().get("a").await?.unwrap().uid();
        let owner = json!({ "apiVersion": "lab.example.com/v1", "kind": "Widget", "name": "a", "uid": uid });
        put_config_map(self.lab, "related", json!({ "metadata": { "ownerReferences": [owner] } }))
            .await?;
        self.announce();
        Ok(())
    }

    async fn delete(&self) -> Result<()> {
        config_maps(self.lab).delete("related", &Default::default()).await?;
        self.announce();
        Ok(())
    }

    fn announce(&self) {
        let _only_one_style_listens =
            self.channel.unbounded_send(ObjectRef::new("a").within(self.lab.namespace()));
    }

    async fn exists(cx: &Context) -> hearken::Result<bool> {
        Ok(Api::<ConfigMap>::default_namespaced(cx.client()).get_opt("related").await?.is_some())
    }
}

in_styles!(a_wake_up_outlasts_a_call_that_gives_up: owns, refers_to, watches, woken_by);
async fn a_wake_up_outlasts_a_call_that_gives_up(how: &str) -> Result<()> {
    async fn reconcile(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note(&cx, format!("exists: {}", Related::exists(&cx).await?));
        gate(&cx).opened().await;
        Err(Error::permanent("no luck"))
    }
    let ((lab, operator, journal), gate) = (set_up().await?, Gate::default());
    let (handler, related) = relate(&lab, how, Reconcile::new("look", reconcile));
    run(operator.state(gate.clone()).on(handler), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["exists: false"]).await?;
        related.put().await?;
        journal.quiet().await?;
        gate.open();
        journal.next(&["exists: true"]).await?;
        journal.quiet().await
    })
    .await
}

async fn cleanup(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    if Related::exists(&cx).await? {
        note(&cx, "waits");
        return Err(Error::waiting(NEVER, "until the ConfigMap is gone"));
    }
    Ok(())
}

in_styles!(a_cleanup_is_woken_like_its_reconciler: owns, refers_to, watches, woken_by);
async fn a_cleanup_is_woken_like_its_reconciler(how: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (handler, related) = relate(&lab, how, Reconcile::new("look", idle).cleanup(cleanup));
    run(operator.on(handler), async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        related.put().await?;
        journal.quiet().await?;
        lab.widgets().delete("a").await?;
        journal.saw("waits", 1).await?;
        related.delete().await?;
        lab.widgets().gone("a").await
    })
    .await
}

in_styles!(so_it_is_for_an_object_that_left_in_downtime: owns, refers_to, watches, woken_by);
async fn so_it_is_for_an_object_that_left_in_downtime(how: &str) -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let handler = || Reconcile::new("look", idle).cleanup(cleanup).label("ours", "yes");
    let widgets = lab.widgets();
    widgets.create_from("a", ours()).await?;
    run(first.on(handler()), async { held(&lab, "a").await.map(drop) }).await?;

    let (handler, related) = relate(&lab, how, handler());
    related.put().await?;
    widgets.patch("a", not_ours()).await?;
    widgets.delete("a").await?;
    run(successor(&lab, &journal).await?.on(handler), async {
        stored(&lab, "a", "until the ConfigMap is gone").await?;
        related.delete().await?;
        widgets.gone("a").await
    })
    .await
}

async fn note_sizes(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    let status = widget.status.as_ref().and_then(|status| status.size);
    note(&cx, format!("{} {status:?}", widget.spec.size));
    Ok(Action::await_change())
}

in_styles!(another_handlers_write_wakes_a_reconciler: timer, timer_status, daemon, reconciler);
async fn another_handlers_write_wakes_a_reconciler(style: &str) -> Result<()> {
    fn writing(patch: serde_json::Value) -> Timer<Widget> {
        let tick = move |_, cx: Context| {
            if gate(&cx).is_open() {
                cx.patch(&patch);
            }
            async { Ok(()) }
        };
        Timer::new("write", tick).interval(SOON)
    }
    async fn daemon(_: Live<Widget>, cx: Context) -> hearken::Result<()> {
        gate(&cx).opened().await;
        cx.patch(json!({ "spec": { "size": 2 } }));
        cx.flush().await
    }
    async fn reconciler(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        if !gate(&cx).is_open() {
            return Ok(Action::requeue(SOON));
        }
        cx.status(json!({ "size": 2 }));
        Ok(Action::await_change())
    }
    let ((lab, operator, journal), gate) = (set_up().await?, Gate::default());
    let operator = operator.state(gate.clone()).on(Reconcile::new("look", note_sizes));
    let (operator, seen) = match style {
        "timer" => (operator.on(writing(json!({ "spec": { "size": 2 } }))), "2 None"),
        "timer_status" => (operator.on(writing(json!({ "status": { "size": 2 } }))), "1 Some(2)"),
        "daemon" => (operator.on(Daemon::new("write", daemon)), "2 None"),
        _ => (operator.on(Reconcile::new("write", reconciler)), "1 Some(2)"),
    };
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["1 None"]).await?;
        gate.open();
        journal.next(&[seen]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_new_status_wakes_a_reconciler_that_waits() -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note_sizes(widget, cx).await?;
        Err(Error::waiting(NEVER, "for the status"))
    }
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Reconcile::new("look", reconcile)), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["1 None"]).await?;
        set_status(&lab, "a", json!({ "size": 1 })).await?;
        journal.next(&["1 Some(1)"]).await?;
        journal.quiet().await
    })
    .await
}

in_styles!(a_relation_but_no_status_wakes_a_reconciler_that_has: failed, given_up);
async fn a_relation_but_no_status_wakes_a_reconciler_that_has(style: &'static str) -> Result<()> {
    let reconcile = move |_, cx: Context| async move {
        note(&cx, format!("after {} failures", cx.failures()));
        Err(match style {
            "failed" => Error::retry_after(NEVER, "no luck"),
            _ => Error::permanent("no luck"),
        })
    };
    let (lab, operator, journal) = set_up().await?;
    let (handler, related) = relate(&lab, "refers_to", Reconcile::new("look", reconcile));
    run(operator.on(handler), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["after 0 failures"]).await?;
        set_status(&lab, "a", json!({ "size": 1 })).await?;
        journal.quiet().await?;
        related.put().await?;
        journal.next(&["after 1 failures"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["after 0 failures"]).await
    })
    .await
}

#[tokio::test]
async fn a_cleanup_that_waits_looks_again_after_a_restart() -> Result<()> {
    let (lab, first, _) = set_up().await?;
    let handler = || relate(&lab, "refers_to", Reconcile::new("look", idle).cleanup(cleanup));
    let (reconciler, related) = handler();
    run(first.on(reconciler), async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        related.put().await?;
        lab.widgets().delete("a").await?;
        stored(&lab, "a", "until the ConfigMap is gone").await.map(drop)
    })
    .await?;
    related.delete().await?;
    run(operator(&lab).await?.0.on(handler().0), lab.widgets().gone("a")).await
}

in_styles!(a_reconciler_goes_round_again_if_its_steps_predate: an_edit, a_wake_up);
async fn a_reconciler_goes_round_again_if_its_steps_predate(style: &str) -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let wanted = widget.spec.size + i64::from(Related::exists(&cx).await?);
        let made = cx.step("make", async { Ok(wanted) }).await?;
        if wanted == 1 {
            note(&cx, "waits");
            return Err(Error::waiting(NEVER, "for more"));
        }
        cx.status(json!({ "size": made }));
        Ok(Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let (handler, related) = relate(&lab, "refers_to", Reconcile::new("steps", reconcile));
    run(operator.on(handler), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["waits"]).await?;
        match style {
            "an_edit" => drop(lab.widgets().resize("a", 2).await?),
            _ => related.put().await?,
        }
        lab.widgets().handled("a", 2).await.map(drop)
    })
    .await
}

#[tokio::test]
async fn each_new_leader_lists_every_object_to_raw_event_handlers() -> Result<()> {
    async fn raw(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if cx.event_type() == Some(hearken::EventType::Listed) {
            note(&cx, widget.name_any());
        }
        Ok(())
    }
    let (lab, first, second) = (Lab::start().await?, Journal::default(), Journal::default());
    let replica = async |journal| {
        let create = Create::<Widget>::new("create", |_, _| async { Ok(()) });
        anyhow::Ok(replica(&lab, journal).await?.on(RawEvent::new("raw", raw)).on(create))
    };
    lab.widgets().create("a", 1).await?;
    lab.widgets().create("b", 1).await?;
    let replicas = [replica(&first).await?, replica(&second).await?];
    fail_over(replicas, first.next_set(&["a", "b"]), second.quiet(), async {
        second.next_set(&["a", "b"]).await?;
        second.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_channel_that_uses_up_its_restarts_ends_the_operator() -> Result<()> {
    /// One more than a task is allowed in a minute.
    const PANICS: usize = 6;
    let (_lab, operator, journal) = set_up().await?;
    // It then recovers, so an engine that merely started over would stay up.
    let broken = futures::stream::poll_fn(move |_| {
        journal.note("polled");
        assert!(journal.lines().len() > PANICS, "the channel is broken");
        std::task::Poll::Pending
    });
    let operator = operator.on(Reconcile::<Widget>::new("look", idle).woken_by(broken));
    let ended = operator.run(tokio::time::sleep(hearken_tests::PATIENCE)).await;
    let error = ended.expect_err("it runs on");
    assert!(matches!(error, RunError::Task { .. }), "{error}");
    assert!(error.to_string().contains("the channel is broken"), "{error}");
    Ok(())
}
