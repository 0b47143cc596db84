//! Kinds that stop being served, or move to another version, under a running operator.

use std::{cell::Cell, sync::Arc};

use hearken::{Action, Cache, Context, Create, Kind, Reconcile, Store};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget, eventually, open_crd, until};
use kube::{
    Api, ResourceExt as _,
    api::{ApiResource, DynamicObject},
    discovery::Scope,
};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn handlers_wait_while_a_stored_kind_is_not_served() -> Result<()> {
    async fn look(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        let stored = cx.store::<DynamicObject>()?.len();
        note(&cx, format!("size {} sees {stored}", widget.spec.size));
        Ok(Action::await_change())
    }
    let ((lab, operator, journal), store) = (set_up().await?, Store::<DynamicObject>::new());
    let serve = async |served: bool| {
        let mut crd = open_crd(GROUP, "Ebb");
        crd["spec"]["versions"][0]["served"] = json!(served);
        lab.plane().install_crd(&crd).await
    };
    serve(true).await?;
    put(&lab, "Ebb", lab.namespace(), "stored").await?;
    lab.widgets().create("a", 1).await?;
    let operator = operator
        .on(Cache::filling(&store).kind(Kind::Exact(resource("Ebb"), Scope::Namespaced)))
        .on(Reconcile::new("look", look));
    let (operator, reports) = with_reports(&lab, operator)?;
    run(operator, async {
        journal.next(&["size 1 sees 1"]).await?;
        serve(false).await?;
        answers(reports.probes, "/readyz", 500, "install its CRD").await?;
        // Calls go on until the absence is confirmed, which takes more than one 404.
        let size = Cell::new(1);
        eventually("an edit is held back", || async {
            size.set(size.get() + 1);
            lab.widgets().resize("a", size.get()).await?;
            Ok((reports.count("blocked").await? == Some(1.0)).then_some(()))
        })
        .await?;
        let calls = journal.take(0).await;
        assert!(calls.iter().all(|call| call.ends_with("sees 1")), "{calls:?}");
        lab.widgets().resize("a", 0).await?;
        journal.quiet().await?;
        reports.explained("a", &["waits:", "ebbs"]).await?;
        assert_eq!(store.len(), 1);

        serve(true).await?;
        journal.next(&["size 0 sees 1"]).await?;
        reports.counted("blocked", 0).await?;
        reports.stays_ready().await
    })
    .await
}

#[tokio::test]
async fn a_call_outlasts_its_kinds_move_to_another_version() -> Result<()> {
    async fn slow(object: Arc<DynamicObject>, cx: Context) -> hearken::Result<()> {
        note(&cx, "begins");
        gate(&cx).opened().await;
        cx.status(json!({ "made": object.name_any() }));
        Ok(())
    }
    let (lab, gate) = (Lab::builder().balancer().start().await?, Gate::default());
    let (operator, journal) = operator(&lab).await?;
    let mut crd = open_crd(GROUP, "Moth");
    lab.plane().install_crd(&crd).await?;
    put(&lab, "Moth", lab.namespace(), "a").await?;
    let handler = Create::new("slow", slow).kind(Kind::named("moths"));
    run(operator.state(gate.clone()).on(handler), async {
        journal.next(&["begins"]).await?;
        let [mut old, mut new] = [(); 2].map(|()| crd["spec"]["versions"][0].clone());
        (old["served"], old["storage"], new["name"]) = (json!(false), json!(false), json!("v2"));
        crd["spec"]["versions"] = json!([old, new]);
        lab.plane().install_crd(&crd).await?;
        let watches = Matcher::watch().path_contains("/v2/");
        until("the new version is watched", || lab.balancer().count(&watches) > 0).await?;
        journal.quiet().await?;

        gate.open();
        let (version, api_version) = ("v2".to_owned(), format!("{GROUP}/v2"));
        let moths = ApiResource { version, api_version, ..resource("Moth") };
        let moths = Api::<DynamicObject>::namespaced_with(lab.client(), lab.namespace(), &moths);
        eventually("the call's result is written", || async {
            let moth = moths.get("a").await?;
            let is_done = moth.annotations().get(STATE).is_some_and(|state| state.contains("done"));
            Ok((is_done && moth.data["status"]["made"] == "a").then_some(()))
        })
        .await?;
        journal.quiet().await
    })
    .await
}
