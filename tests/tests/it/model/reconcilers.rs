//! Reconcilers, and what wakes them.

use std::sync::Arc;

use hearken::{Action, Context, Reconcile};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt as _, runtime::reflector::ObjectRef};
use serde_json::json;

use crate::support::*;

async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
    cx.status(json!({ "size": widget.spec.size }));
    note(&cx, widget.name_any());
    Ok(Action::await_change())
}

#[tokio::test]
async fn it_runs_for_each_change_but_not_for_its_own_status() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(Reconcile::new("size", reconcile)), async {
        lab.widgets().create("a", 1).await?;
        lab.widgets().handled("a", 1).await?;
        lab.widgets().resize("a", 2).await?;
        let widget = lab.widgets().handled("a", 2).await?;
        assert!(widget.finalizers().is_empty() && widget.annotations().is_empty());
        journal.next(&["a", "a"]).await?;
        lab.widgets().delete("a").await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn it_runs_again_after_a_requeue_an_error_and_its_period() -> Result<()> {
    async fn thrice(_: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note(&cx, "thrice");
        match cx.state::<Journal>()?.times("thrice").len() {
            1 => Ok(Action::requeue(SOON * 4)),
            2 => Err("no luck".into()),
            _ => Ok(Action::await_change()),
        }
    }
    // It writes nothing, which would wake the other.
    async fn periodic(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        note(&cx, widget.name_any());
        Ok(Action::await_change())
    }
    let (lab, operator, journal) = set_up().await?;
    let operator = operator
        .on(Reconcile::new("thrice", thrice).backoff(SOON, SOON))
        .on(Reconcile::new("periodic", periodic).interval(SOON * 2));
    run(operator, async {
        let widget = lab.widgets().create("a", 1).await?;
        journal.saw("thrice", 3).await?;
        journal.saw(&widget.name_any(), journal.times("a").len() + 4).await?;
        let calls = journal.times("thrice");
        assert!(calls.len() == 3 && calls[1] - calls[0] >= SOON * 4, "{calls:?}");
        assert!(journal.times("a").windows(2).all(|pair| pair[1] - pair[0] >= SOON * 2));
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_cleanup_holds_the_object_through_downtime() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let handler = || Reconcile::new("cleanup", reconcile).cleanup(log);
    lab.widgets().create("a", 1).await?;
    run(first.on(handler()), journal.next(&["a"])).await?;
    lab.widgets().delete("a").await?;
    let (second, journal) = operator(&lab).await?;
    run(second.on(handler()), lab.widgets().gone("a")).await?;
    journal.next(&["cleanup a"]).await
}

#[tokio::test]
async fn related_objects_and_a_channel_wake_it() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let (wake, woken) = futures::channel::mpsc::unbounded();
    let target = |map: &ConfigMap| {
        Some(ObjectRef::new(map.data.as_ref()?.get("for")?).within(&map.namespace()?))
    };
    let handler = Reconcile::new("size", reconcile).watches(target).watches_all::<Secret>();
    run(operator.on(handler.woken_by(woken)), async {
        for name in ["a", "b", "c"] {
            lab.widgets().create(name, 1).await?;
            journal.next(&[name]).await?;
        }
        put_config_map(&lab, "x", json!({ "data": { "for": "a" } })).await?;
        journal.next(&["a"]).await?;
        put_config_map(&lab, "x", json!({ "data": { "for": "b" } })).await?;
        journal.next_set(&["a", "b"]).await?;
        config_maps(&lab).delete("x", &Default::default()).await?;
        journal.next(&["b"]).await?;

        for name in ["unknown", "c"] {
            wake.unbounded_send(ObjectRef::new(name).within(lab.namespace()))?;
        }
        journal.next(&["c"]).await?;
        let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" } });
        lab.plane().apply(lab.namespace(), &secret).await?;
        journal.next_set(&["a", "b", "c"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn what_it_refers_to_wakes_it() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let named = |widget: &Widget| [ObjectRef::<ConfigMap>::new(&format!("m{}", widget.spec.size))];
    run(operator.on(Reconcile::new("size", reconcile).refers_to(named)), async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["a"]).await?;
        put_config_map(&lab, "m1", json!({})).await?;
        journal.next(&["a"]).await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&["a"]).await?;
        config_maps(&lab).delete("m1", &Default::default()).await?;
        journal.quiet().await
    })
    .await
}

/// One reconciler, compiled against each `Action`.
macro_rules! stock_reconciler {
    ($module:ident, $action:path) => {
        mod $module {
            use std::{sync::Arc, time::Duration};

            use hearken_tests::Widget;
            use kube::{Api, Client, ResourceExt as _, api::Patch};
            use $action;

            pub(super) struct Data {
                pub(super) client: Client,
            }

            pub(super) async fn reconcile(
                widget: Arc<Widget>,
                data: Arc<Data>,
            ) -> Result<Action, kube::Error> {
                let api =
                    Api::<Widget>::namespaced(data.client.clone(), &widget.namespace().unwrap());
                let status = serde_json::json!({ "status": { "size": widget.spec.size } });
                api.patch_status(&widget.name_any(), &Default::default(), &Patch::Merge(status))
                    .await?;
                Ok(Action::requeue(Duration::from_secs(300)))
            }
        }
    };
}
stock_reconciler!(stock, kube::runtime::controller::Action);
stock_reconciler!(ported, hearken::Action);

#[tokio::test]
async fn a_kube_runtime_reconciler_needs_only_another_import() -> Result<()> {
    use futures::StreamExt as _;
    use kube::runtime::{Controller, controller};

    let (lab, operator, _) = set_up().await?;
    let widgets = lab.widgets();
    widgets.create("a", 1).await?;
    let api = kube::Api::<Widget>::namespaced(lab.client(), lab.namespace());
    let data = Arc::new(stock::Data { client: lab.client() });
    let on_error = |_, _: &_, _| controller::Action::requeue(SOON);
    let stock = Controller::new(api, Default::default()).run(stock::reconcile, on_error, data);
    tokio::select! {
        () = stock.for_each(|_| async {}) => panic!("the controller ended"),
        handled = widgets.handled("a", 1) => handled?,
    };

    let ported =
        Reconcile::from_controller("size", ported::reconcile, |client| ported::Data { client });
    run(operator.on(ported), async {
        widgets.resize("a", 2).await?;
        widgets.handled("a", 2).await.map(drop)
    })
    .await
}
