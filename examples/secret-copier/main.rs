//! Copies a Secret into every namespace that a rule selects, and keeps the copies in step.

use std::{process::ExitCode, sync::Arc};

use hearken::{
    Action, Condition, Context, Namespaces, Operator, Reconcile, Result, ResultExt as _,
};
use k8s_openapi::{
    api::core::v1::{Namespace, Secret},
    apimachinery::pkg::apis::meta::v1 as meta,
};
use kube::{
    CustomResource, ResourceExt as _,
    core::{ObjectMeta, Selector},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    let copier =
        Reconcile::new("copy", reconcile).owns::<Secret>().reads::<Secret>().reads::<Namespace>();
    Operator::new("copier.example.com")
        .crd::<CopyRule>()
        .namespaces(Namespaces::all())
        .on(copier)
        .main()
        .await
}

/// Only a call that succeeds prunes, and a copy must be withdrawn even while the rule is not ready.
/// So the rule sets its own condition, and does not derive it from the call's outcome.
async fn reconcile(rule: Arc<CopyRule>, cx: Context) -> Result<Action> {
    copy(&rule, &cx).await.inspect_err(|error| report(&cx, false, "Failed", error.to_string()))?;
    Ok(Action::await_change())
}

async fn copy(rule: &CopyRule, cx: &Context) -> Result<()> {
    let Source { namespace, name } = &rule.spec.source;
    let Some(source) = cx.get_in::<Secret>(namespace, name).await? else {
        cx.children("copies").delete().await?;
        report(cx, false, "SourceMissing", format!("there is no Secret {namespace}/{name}"));
        return Ok(());
    };

    // Reading somebody else's Secret also wakes the rule when that Secret goes.
    let (mut copies, mut taken) = (Vec::new(), Vec::new());
    for target in targets(rule, cx).await? {
        match cx.get_in::<Secret>(&target, name).await? {
            Some(secret) if !cx.is_child(&secret) => taken.push(target),
            _ => copies.push(copy_of(&source, target)),
        }
    }
    // A Secret's type is immutable, and the source may come back with another.
    let copies = cx.children("copies").replace_if_immutable().apply_all(copies).await?;

    if taken.is_empty() {
        report(cx, true, "Copied", format!("copies: {}", copies.len()));
    } else {
        report(cx, false, "NameTaken", format!("another Secret is in {}", taken.join(", ")));
    }
    Ok(())
}

async fn targets(rule: &CopyRule, cx: &Context) -> Result<Vec<String>> {
    let selector = Selector::try_from(rule.spec.namespace_selector.clone()).permanent()?;
    let namespaces = cx.list::<Namespace>(selector).await?.into_iter();
    Ok(namespaces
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
