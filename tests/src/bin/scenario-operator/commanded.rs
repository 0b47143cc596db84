//! Operators for the tests of the commands.

use std::{sync::Arc, time::Duration};

use hearken::{
    Action, Cache, Context, Create, Daemon, Error, Kind, ObjectRef, Operator, Reconcile, Result,
    Right, Timer,
    webhook::{Address, Denial, Review, Validate, Webhooks},
};
use hearken_tests::Widget;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Pod, Secret},
    rbac::v1::{Role, RoleBinding},
};
use kube::{api::DynamicObject, core::PartialObjectMeta};
use serde_json::json;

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

pub(crate) fn defined(operator: Operator) -> Operator {
    let crd = std::env::var("CRD").ok().and_then(|json| serde_json::from_str(&json).ok());
    crd.into_iter()
        .fold(operator, Operator::crd_definition)
        .on(Create::<Widget>::new("created", nothing))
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

/// Refuses a ConfigMap named `bad`.
pub(crate) fn policy(operator: Operator) -> Operator {
    let guard = Validate::new("guard", |review: Review<ConfigMap>| async move {
        if review.name() == "bad" { Err(Denial::new("a bad name")) } else { Ok(()) }
    });
    let webhooks = on_loopback()
        .unwrap_or_else(|| Webhooks::new("policy.example.com").listen(([127, 0, 0, 1], 9443)));
    operator.webhooks(webhooks.on(guard)).on(Create::<Widget>::new("created", nothing))
}

pub(crate) fn pod_policy(operator: Operator) -> Operator {
    let guard = Validate::<Pod>::new("guard", |_| async { Ok(()) });
    let webhooks = on_loopback().map(|webhooks| webhooks.manage_configurations(false).on(guard));
    let operator = operator.on(Create::<Widget>::new("created", nothing));
    webhooks.into_iter().fold(operator, Operator::webhooks)
}

/// Configurations are cluster-scoped, so each lab gives its own name in `WEBHOOKS`.
fn on_loopback() -> Option<Webhooks> {
    let webhooks = Webhooks::new(format!("{}.example.com", std::env::var("WEBHOOKS").ok()?));
    Some(webhooks.listen(([127, 0, 0, 1], 0)).address(Address::url("https://127.0.0.1:0")))
}

/// Each Widget binds the Role `reader`, which may get Pods.
pub(crate) fn binding(operator: Operator) -> Operator {
    async fn bind(_: Arc<Widget>, cx: Context) -> Result<Action> {
        let role =
            json!({ "apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "reader" });
        let binding: RoleBinding = serde_json::from_value(json!({ "roleRef": role }))?;
        cx.apply_children([binding]).await?;
        Ok(Action::await_change())
    }
    let operator = operator.on(Reconcile::new("bind", bind).owns::<RoleBinding>());
    match std::env::var("DECLARED").as_deref() {
        Ok("bind") => operator.needs(Right::to::<Role>(["bind"]).named("reader")),
        Ok("delegated") => operator.needs(Right::to::<Pod>(["get"]).delegated()),
        _ => operator,
    }
}

async fn nothing<K>(_: Arc<K>, _: Context) -> Result<()> {
    Ok(())
}

async fn provision(widget: Arc<Widget>, _: Context) -> Result<()> {
    match widget.spec.behave.as_deref() {
        Some("retry") => Err(Error::retry_after(HOUR, "the quota is used up")),
        Some("refuse") => Err(Error::permanent("no such\nplan")),
        Some("garble") => Err(Error::permanent("\u{1b}[2J\u{9b}\u{202e}\nok")),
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
