//! Each piece of the facade can be replaced by a stock one, or by the caller's own.

use std::sync::Arc;

use futures::StreamExt as _;
use hearken::{
    Context, Create, Operator, Registry, Update,
    supervisor::{BoxError, Child, Stop, Supervisor},
    vault::Source,
    watch::Watch,
};
use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result, Widget};
use kube::{Api, runtime::watcher};
use parking_lot::Mutex;
use serde_json::json;

async fn copy_size(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    cx.status(json!({ "size": widget.spec.size }));
    Ok(())
}

/// Stands for a library that offers handlers, and knows nothing of the operator that runs them.
fn handlers() -> Registry {
    Registry::new().on(Create::new("created", copy_size)).on(Update::new("updated", copy_size))
}

async fn with_vault(lab: &Lab) -> Result<Operator> {
    let source = Source::config(lab.kubeconfig().config().await?);
    Ok(Operator::new("lab.example.com").standalone().login(source))
}

async fn create_and_update(lab: &Lab) -> Result<()> {
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;
    lab.widgets().resize("a", 2).await?;
    lab.widgets().handled("a", 2).await.map(drop)
}

/// Runs the operator until it has handled a creation and an edit.
async fn expect_it_to_work(lab: &Lab, operator: Operator) -> Result<()> {
    let mut outcome = None;
    let report = operator.run(async { outcome = Some(create_and_update(lab).await) }).await?;
    assert!(report.is_clean(), "{report}");
    outcome.expect("the operator ended before it was asked to")
}

#[tokio::test]
async fn it_runs_a_registry_built_elsewhere() -> Result<()> {
    let lab = Lab::start().await?;
    expect_it_to_work(&lab, with_vault(&lab).await?.on(handlers())).await
}

#[tokio::test]
async fn it_runs_on_a_stock_client() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = with_vault(&lab).await?.client(lab.kubeconfig().client().await?);
    expect_it_to_work(&lab, operator.on(handlers())).await?;

    // The vault would have spoken HTTP/2.
    let requests = lab.balancer().requests();
    assert!(requests.iter().any(|request| request.is_watch()));
    assert!(!requests.iter().any(|request| request.is_http2()));
    Ok(())
}

#[tokio::test]
async fn a_later_login_does_not_undo_a_client() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = Operator::new("lab.example.com")
        .client(lab.kubeconfig().client().await?)
        .login(Source::kubeconfig(lab.dir().join("absent.yaml")));
    expect_it_to_work(&lab, operator.standalone().on(handlers())).await
}

#[tokio::test]
async fn it_runs_on_the_callers_watch() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let watch = Watch::of::<Widget>(lab.client()).namespace(lab.namespace()).start();
    expect_it_to_work(&lab, with_vault(&lab).await?.watch::<Widget>(watch).on(handlers())).await?;

    // That watch's client does not pass the balancer.
    assert_eq!(lab.balancer().count(&Matcher::watch().resource("widgets")), 0);
    Ok(())
}

#[tokio::test]
async fn it_runs_on_a_stock_watcher() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let widgets = Api::<Widget>::namespaced(lab.client(), lab.namespace());
    let stream = watcher(widgets, watcher::Config::default()).boxed();
    expect_it_to_work(&lab, with_vault(&lab).await?.stream(stream).on(handlers())).await?;

    // The stock watcher's client does not pass the balancer.
    assert_eq!(lab.balancer().count(&Matcher::watch().resource("widgets")), 0);
    assert!(lab.balancer().count(&Matcher::write()) > 0);
    Ok(())
}

#[tokio::test]
async fn it_runs_under_the_callers_supervisor() -> Result<()> {
    let lab = Lab::start().await?;
    let stopped = Arc::new(Mutex::new(Vec::new()));
    let (by_database, by_operator) = (Arc::clone(&stopped), Arc::clone(&stopped));
    let database = Child::once("database", move |stop: Stop| async move {
        stop.wait().await;
        by_database.lock().push("database");
        Ok::<(), BoxError>(())
    });
    let operator = with_vault(&lab).await?.on(handlers()).on_shutdown("note", move |_| {
        by_operator.lock().push("operator");
        async { Ok(()) }
    });
    let app = Supervisor::new("app").child(database).child(operator.into_child());

    let (tree, mut outcome) = (app.handle(), None);
    let work = async { outcome = Some((create_and_update(&lab).await, tree.health())) };
    let report = app.run(work).await?;
    let (worked, health) = outcome.expect("the tree ended before it was asked to");
    worked?;
    assert!(report.is_clean(), "{report}");
    assert!(health.iter().any(|task| task.path.starts_with("app/operator/engine/")), "{health:?}");
    assert_eq!(*stopped.lock(), ["operator", "database"]);
    Ok(())
}
