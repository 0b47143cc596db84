//! Copies a Secret into every namespace that a rule selects, and keeps the copies in step.

use std::{process::ExitCode, sync::Arc, time::Duration};

use hearken::{
    Action, Cache, Condition, Context, Namespaces, ObjectRef, Operator, Reconcile, Result,
    ResultExt as _, Right,
};
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1 as meta,
};
use kube::{
    Api, CustomResource, ResourceExt as _,
    core::{ObjectMeta, PartialObjectMeta, Selector, SelectorExt as _},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Somebody else's Secret wakes no rule when it goes, so a rule that it blocks looks again.
const RECHECK: Duration = Duration::from_secs(30);

/// Copies one Secret, under its own name, into the namespaces that a selector matches.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(group = "copier.example.com", version = "v1", kind = "CopyRule", status = "Status")]
#[serde(rename_all = "camelCase")]
pub struct CopyRuleSpec {
    source: Source,
    /// An empty selector matches every namespace.
    namespace_selector: meta::LabelSelector,
}

/// The Secret to copy.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Source {
    namespace: String,
    name: String,
}

/// The condition `Ready` is true when every selected namespace has its copy.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Status {
    #[serde(default)]
    conditions: Vec<meta::Condition>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let copier = Reconcile::new("copy", reconcile)
        .refers_to(|rule: &CopyRule| {
            let Source { namespace, name } = &rule.spec.source;
            [ObjectRef::<Secret>::new(name).within(namespace)]
        })
        .owns::<Secret>()
        .watches_all::<Namespace>();

    Operator::new("copier.example.com")
        .crd::<CopyRule>()
        .namespaces(Namespaces::all())
        .needs(Right::to::<Secret>(["get"]))
        .on(Cache::<PartialObjectMeta<Namespace>>::new())
        .on(Cache::<PartialObjectMeta<Secret>>::new())
        .on(copier)
        .main()
        .await
}

async fn reconcile(rule: Arc<CopyRule>, cx: Context) -> Result<Action> {
    copy(&rule, &cx).await.inspect_err(|error| report(&cx, false, "Failed", error.to_string()))
}

async fn copy(rule: &CopyRule, cx: &Context) -> Result<Action> {
    let Source { namespace, name } = &rule.spec.source;
    let Some(source) = Api::<Secret>::namespaced(cx.client(), namespace).get_opt(name).await?
    else {
        // No child is wanted, so deleting the source withdraws its copies.
        cx.apply_children::<Secret>([]).await?;
        report(cx, false, "SourceMissing", format!("there is no Secret {namespace}/{name}"));
        return Ok(Action::await_change());
    };

    // `apply_children` would refuse a taken name too, but after an error it prunes nothing.
    let secrets = cx.store::<PartialObjectMeta<Secret>>()?;
    let (taken, free): (Vec<_>, Vec<_>) = targets(rule, cx)?.into_iter().partition(|namespace| {
        secrets.get(Some(namespace), name).is_some_and(|secret| !cx.is_child(&secret))
    });
    let copies = cx.apply_children(free.into_iter().map(|target| copy_of(&source, target))).await?;

    if !taken.is_empty() {
        report(cx, false, "NameTaken", format!("another Secret is in {}", taken.join(", ")));
        return Ok(Action::requeue(RECHECK));
    }
    report(cx, true, "Copied", format!("copies: {}", copies.len()));
    Ok(Action::await_change())
}

fn targets(rule: &CopyRule, cx: &Context) -> Result<Vec<String>> {
    let selector = Selector::try_from(rule.spec.namespace_selector.clone()).permanent()?;
    let namespaces = cx.store::<PartialObjectMeta<Namespace>>()?.list().into_iter();
    Ok(namespaces
        .filter(|namespace| selector.matches(namespace.labels()))
        .filter(|namespace| namespace.metadata.deletion_timestamp.is_none())
        .map(|namespace| namespace.name_any())
        .filter(|namespace| *namespace != rule.spec.source.namespace)
        .collect())
}

fn copy_of(source: &Secret, namespace: String) -> Secret {
    let name = source.metadata.name.clone();
    Secret {
        metadata: ObjectMeta { name, namespace: Some(namespace), ..ObjectMeta::default() },
        type_: source.type_.clone(),
        data: source.data.clone(),
        ..Secret::default()
    }
}

fn report(cx: &Context, ready: bool, reason: &str, message: String) {
    cx.condition(Condition::new("Ready", ready, reason).message(message));
}
