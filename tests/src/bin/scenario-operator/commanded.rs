//! Operators for the tests of the commands.

use std::{sync::Arc, time::Duration};

use hearken::{
    Action, Cache, Context, Create, Daemon, Error, Kind, ObjectRef, Operator, Reconcile, Result,
    Right, Timer,
    webhook::{Address, Denial, Review, Validate, Webhooks},
};
use hearken_tests::Widget;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    api::DynamicObject,
    core::{Expression, PartialObjectMeta},
};

const HOUR: Duration = Duration::from_secs(3600);

/// One handler of many sorts, a cluster-scoped store and a declared right.
pub(crate) fn assorted(operator: Operator) -> Operator {
    operator
        .needs(Right::to::<Secret>(["get"]).named("licence").in_own_namespace())
        .on(Cache::<PartialObjectMeta<Namespace>>::new())
        .on(Create::new("provision", provision))
        .on(Reconcile::new("children", children).owns::<ConfigMap>().cleanup(nothing))
        .on(Timer::<Widget>::new("hourly", nothing).interval(HOUR))
        .on(Daemon::<Widget>::new("guard", |_, cx: Context| async move {
            cx.stopped().await;
            Ok(())
        }))
}

/// A kind that only discovery can resolve.
pub(crate) fn named(operator: Operator) -> Operator {
    operator.on(Create::<DynamicObject>::new("created", nothing).kind(Kind::named("cm")))
}

/// Only its objects tell in which namespaces it needs rights.
pub(crate) fn referring(operator: Operator) -> Operator {
    let licence = |widget: &Widget| {
        Some(ObjectRef::<Secret>::new("licence").within(widget.spec.behave.as_ref()?))
    };
    let reconcile = |_, _| async { Ok(Action::await_change()) };
    operator.on(Reconcile::new("licensed", reconcile).refers_to(licence))
}

/// Refuses a ConfigMap named `bad`. Given `GUARDED_NAMESPACE` it does so only there, on loopback.
pub(crate) fn policy(operator: Operator) -> Operator {
    let guard = Validate::new("guard", |review: Review<ConfigMap>| async move {
        if review.name() == "bad" { Err(Denial::new("a bad name")) } else { Ok(()) }
    });
    let webhooks = match std::env::var("GUARDED_NAMESPACE") {
        Ok(namespace) => Webhooks::new(format!("{namespace}.example.com"))
            .listen(([127, 0, 0, 1], 0))
            .address(Address::url("https://127.0.0.1:0"))
            .on(guard.namespace_labels(Expression::Equal(
                "kubernetes.io/metadata.name".into(),
                namespace,
            ))),
        Err(_) => Webhooks::new("policy.example.com").listen(([127, 0, 0, 1], 9443)).on(guard),
    };
    operator.webhooks(webhooks).on(Create::<Widget>::new("created", nothing))
}

async fn nothing<K>(_: Arc<K>, _: Context) -> Result<()> {
    Ok(())
}

async fn provision(widget: Arc<Widget>, _: Context) -> Result<()> {
    match widget.spec.behave.as_deref() {
        Some("retry") => Err(Error::retry_after(HOUR, "the quota is used up")),
        Some("refuse") => Err(Error::permanent("no such\nplan")),
        Some("hang") => std::future::pending().await,
        _ => Ok(()),
    }
}

/// A Widget has a ConfigMap unless its size is zero.
async fn children(widget: Arc<Widget>, cx: Context) -> Result<Action> {
    if widget.spec.size < 0 {
        return Err(Error::retry_after(HOUR, "the size is negative"));
    }
    cx.apply_children((widget.spec.size > 0).then(ConfigMap::default)).await?;
    Ok(Action::await_change())
}
