//! Once our finalizer is on, a deletion gets its cleanup, whatever the filters say by then.

use std::sync::Arc;

use hearken::{Action, Context, Create, Delete, Error, Leave, Reconcile, Registry, Timer};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget, until};
use kube::{
    Api, ResourceExt as _,
    runtime::finalizer::{self, finalizer},
};
use serde_json::json;

use crate::support::*;

/// A delete handler, or a reconciler with a cleanup, for Widgets that are ours and have a size.
fn cleaner(style: &str) -> Registry {
    let has_size = |widget: &Widget| widget.spec.size > 0;
    match style {
        "delete" => {
            Registry::new().on(Delete::new("clean", log).label("ours", "yes").when(has_size))
        }
        _ => Registry::new()
            .on(Reconcile::new("clean", idle).cleanup(log).label("ours", "yes").when(has_size)),
    }
}

async fn create_held(lab: &Lab, name: &str) -> Result<()> {
    lab.widgets().create_from(name, ours()).await?;
    held(lab, name).await.map(drop)
}

in_styles!(an_object_that_has_left_is_cleaned_up_at_its_deletion: delete, cleanup);
async fn an_object_that_has_left_is_cleaned_up_at_its_deletion(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let widgets = lab.widgets();
    run(operator.on(cleaner(style)), async {
        for (name, exit) in
            [("unlabelled", not_ours()), ("empty", json!({ "spec": { "size": 0 } }))]
        {
            create_held(&lab, name).await?;
            widgets.patch(name, exit).await?;
            journal.quiet().await?;
            widgets.delete(name).await?;
            widgets.gone(name).await?;
            assert_eq!(journal.take(0).await, [format!("clean {name}")]);
        }
        Ok(())
    })
    .await
}

in_styles!(leaving_and_deletion_may_fall_in_downtime_in_any_order: delete, cleanup);
async fn leaving_and_deletion_may_fall_in_downtime_in_any_order(style: &str) -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let widgets = lab.widgets();
    run(first.on(cleaner(style)), async {
        for name in ["left-first", "deleted-first", "deleted-later"] {
            create_held(&lab, name).await?;
        }
        Ok(())
    })
    .await?;
    widgets.patch("left-first", not_ours()).await?;
    widgets.delete("left-first").await?;
    widgets.delete("deleted-first").await?;
    widgets.patch("deleted-first", not_ours()).await?;
    widgets.patch("deleted-later", not_ours()).await?;

    run(successor(&lab, &journal).await?.on(cleaner(style)), async {
        journal.next_set(&["clean left-first", "clean deleted-first"]).await?;
        journal.quiet().await?;
        widgets.delete("deleted-later").await?;
        journal.next(&["clean deleted-later"]).await?;
        for name in ["left-first", "deleted-first", "deleted-later"] {
            widgets.gone(name).await?;
        }
        Ok(())
    })
    .await
}

in_styles!(a_teardown_that_turns_its_own_filter_false_is_finished: delete, cleanup);
async fn a_teardown_that_turns_its_own_filter_false_is_finished(style: &str) -> Result<()> {
    async fn tear_down(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if widget.spec.size > 0 {
            cx.patch(json!({ "spec": { "size": 0 } }));
            return Err(Error::waiting(SOON, "until it has scaled down"));
        }
        log(widget, cx).await
    }
    let (lab, operator, journal) = set_up().await?;
    let has_size = |widget: &Widget| widget.spec.size > 0;
    let operator = match style {
        "delete" => operator.on(Delete::new("clean", tear_down).when(has_size)),
        _ => operator.on(Reconcile::new("clean", idle).cleanup(tear_down).when(has_size)),
    };
    run(operator, async {
        create_held(&lab, "a").await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        assert_eq!(journal.lines(), ["clean a"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn only_the_delete_handlers_that_once_matched_are_owed() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let handlers = || {
        let delete = |id| Delete::<Widget>::new(id, log).label(id, "yes");
        Registry::new().on(delete("ours")).on(delete("never")).on(delete("later"))
    };
    let widgets = lab.widgets();
    run(first.on(handlers()), create_held(&lab, "a")).await?;
    widgets.patch("a", labels(json!({ "ours": null, "later": "yes" }))).await?;
    widgets.delete("a").await?;
    run(successor(&lab, &journal).await?.on(handlers()), widgets.gone("a")).await?;
    assert_eq!(journal.lines(), ["ours a", "later a"]);
    Ok(())
}

#[tokio::test]
async fn a_kept_finalizer_is_reported_and_its_watch_ends_with_the_object() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, reports) = with_reports(&lab, operator(&lab).await?.0.on(cleaner("delete")))?;
    let unfiltered =
        Matcher::watch().resource("widgets").when(|watch| watch.query("labelSelector").is_none());
    let is_watched = || lab.balancer().open_requests().iter().any(|open| unfiltered.matches(open));
    run(operator, async {
        create_held(&lab, "a").await?;
        lab.widgets().patch("a", not_ours()).await?;
        event(&lab, "a", &["FinalizerKept"]).await?;
        reports.counted("left", 1).await?;
        reports.explained("a", &["waits:", FINALIZER]).await?;
        reports.stays_ready().await?;
        until("it is watched without its label", is_watched).await?;

        lab.widgets().resize("a", 2).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        reports.counted("left", 0).await?;
        until("only labelled Widgets are watched", || !is_watched()).await?;
        let events = events(&lab, 1).await?;
        assert!(matches!(&*events, [one] if one.starts_with("Normal FinalizerKept")), "{events:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_finalizer_goes_only_once_a_leave_handler_has_succeeded() -> Result<()> {
    async fn leave(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if widget.spec.size == 1 {
            note(&cx, format!("cannot leave {}", widget.name_any()));
            return Err(Error::retry_after(NEVER, "no luck"));
        }
        log(widget, cx).await
    }
    let (lab, operator, journal) = set_up().await?;
    let operator =
        operator.on(cleaner("delete")).on(Leave::new("leave", leave).label("ours", "yes"));
    let widgets = lab.widgets();
    run(operator, async {
        for name in ["mended", "deleted"] {
            create_held(&lab, name).await?;
            widgets.patch(name, not_ours()).await?;
            journal.next(&[&format!("cannot leave {name}")]).await?;
            stored(&lab, name, "no luck").await?;
            held(&lab, name).await?;
        }
        widgets.delete("deleted").await?;
        journal.next(&["clean deleted"]).await?;

        widgets.resize("mended", 2).await?;
        journal.next(&["leave mended"]).await?;
        released(&lab, "mended").await?;
        widgets.delete("mended").await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn an_object_that_returns_with_its_finalizer_is_created_again() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let create = Create::<Widget>::new("create", log).label("ours", "yes");
    run(operator.on(create).on(cleaner("delete")), async {
        create_held(&lab, "a").await?;
        journal.next(&["create a"]).await?;
        lab.widgets().patch("a", not_ours()).await?;
        event(&lab, "a", &["FinalizerKept"]).await?;
        lab.widgets().patch("a", ours()).await?;
        journal.next(&["create a"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        journal.next(&["clean a"]).await
    })
    .await
}

#[tokio::test]
async fn a_finalizer_that_only_a_timer_asks_for_goes_on_leaving() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    run(operator.on(Timer::<Widget>::new("tick", log).finalizer().label("ours", "yes")), async {
        create_held(&lab, "a").await?;
        lab.widgets().patch("a", not_ours()).await?;
        released(&lab, "a").await
    })
    .await
}

#[tokio::test]
async fn a_kube_runtime_reconciler_removes_its_own_finalizer() -> Result<()> {
    async fn reconcile(
        widget: Arc<Widget>,
        data: Arc<(kube::Client, Journal)>,
    ) -> Result<Action, finalizer::Error<kube::Error>> {
        let (client, journal) = &*data;
        let api = Api::namespaced(client.clone(), &widget.namespace().unwrap());
        let handle = async |event| {
            journal.note(match event {
                finalizer::Event::Apply(_) => "apply",
                finalizer::Event::Cleanup(_) => "cleanup",
            });
            Ok(kube::runtime::controller::Action::await_change())
        };
        finalizer(&api, "stock.example.com/held", widget, handle).await?;
        Ok(Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let noted = journal.clone();
    let stock =
        Reconcile::from_controller("stock", reconcile, move |client| (client, noted.clone()));
    run(operator.on(stock), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["apply"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        journal.next(&["cleanup"]).await
    })
    .await
}

#[tokio::test]
async fn a_deletion_does_not_cancel_a_kube_runtime_reconciler() -> Result<()> {
    async fn reconcile(widget: Arc<Widget>, data: Arc<(Gate, Journal)>) -> Result<Action> {
        let (gate, journal) = &*data;
        journal.note(if widget.metadata.deletion_timestamp.is_some() {
            "terminating"
        } else {
            "alive"
        });
        gate.opened().await;
        journal.note("returns");
        Ok(Action::await_change())
    }
    let ((lab, operator, journal), gate) = (set_up().await?, Gate::default());
    let data = (gate.clone(), journal.clone());
    run(operator.on(Reconcile::from_controller("stock", reconcile, move |_| data.clone())), async {
        let metadata = json!({ "finalizers": ["stock.example.com/held"] });
        lab.widgets()
            .create_from("a", json!({ "metadata": metadata, "spec": { "size": 1 } }))
            .await?;
        journal.next(&["alive"]).await?;
        lab.widgets().delete("a").await?;
        journal.quiet().await?;
        gate.open();
        journal.next(&["returns", "terminating", "returns"]).await
    })
    .await
}
