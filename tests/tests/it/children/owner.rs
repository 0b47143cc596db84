//! The Widget `a`, whose spec says what its reconciler does, and whose status how that ended.

use std::sync::Arc;

use anyhow::ensure;
use futures::FutureExt as _;
use hearken::{Action, Context, Operator, Reconcile, Watchable};
use hearken_tests::{Lab, Result, Widget};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{all, merged, typed};
use crate::support::{Journal, note, operator};

pub(super) const OPERATOR: &str = "lab.example.com";
pub(super) const NOTHING: [&str; 0] = [];

/// [`set_up`](crate::support::set_up), with a balancer.
pub(super) async fn set_up_recorded() -> Result<(Lab, Operator, Journal)> {
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    Ok((lab, operator, journal))
}

/// A reconciler that puts the outcome of `body` in the status: `ok`, or one of `waiting`, `failed`
/// and `gave up`, with the status code and the message.
pub(super) fn reconciler<Fut>(
    body: impl Fn(Context) -> Fut + Send + Sync + 'static,
) -> Reconcile<Widget>
where
    Fut: Future<Output = hearken::Result<()>> + Send + 'static,
{
    async fn conclude(result: hearken::Result<()>, cx: Context) -> hearken::Result<Action> {
        let outcome = match &result {
            Ok(()) => "ok".to_owned(),
            Err(error) if error.is_waiting() => format!("waiting: {error}"),
            Err(error) if error.is_permanent() => {
                format!("gave up with {:?}: {error}", error.status_code())
            }
            Err(error) => format!("failed with {:?}: {error}", error.status_code()),
        };
        cx.status(json!({ "seen": cx.raw()["metadata"]["generation"], "outcome": outcome }));
        result.map(|()| Action::await_change())
    }
    Reconcile::new("parts", move |_: Arc<Widget>, cx: Context| {
        body(cx.clone()).then(|result| conclude(result, cx)).boxed()
    })
}

/// A reconciler that notes each `call`, and applies `spec.children` as the set `all`.
pub(super) fn applying<C>() -> Reconcile<Widget>
where
    C: Watchable<DynamicType = ()> + Serialize + Clone,
{
    let apply = |cx: Context| async move {
        note(&cx, "call");
        cx.children("all").apply_all(asked::<Vec<C>>(&cx, "children")).await.map(drop)
    };
    reconciler(apply).owns::<C>()
}

/// A field of the spec of the object in this call.
pub(super) fn asked<T: DeserializeOwned>(cx: &Context, field: &str) -> T {
    typed(cx.raw()["spec"][field].clone())
}

/// A spec for [`applying`].
pub(super) fn children(children: impl IntoIterator<Item = Value>) -> Value {
    json!({ "children": Vec::from_iter(children) })
}

/// Creates the Widget, or replaces its spec.
pub(super) async fn put_owner(lab: &Lab, spec: Value) -> Result<Value> {
    let spec = merged(json!({ "size": 1 }), spec);
    all::<Widget>(lab).apply(json!({ "metadata": { "name": "a" }, "spec": spec })).await
}

/// Gives the Widget this spec, and fails unless the first call on it succeeds.
pub(super) async fn succeeds(lab: &Lab, spec: Value) -> Result<()> {
    ends(lab, spec, &["ok"]).await
}

/// Gives the Widget this spec, and fails unless the first outcome is like `words`.
pub(super) async fn ends(lab: &Lab, spec: Value, words: &[&str]) -> Result<()> {
    put_owner(lab, spec).await?;
    let widget = all::<Widget>(lab).wait_until("a", "has been handled", is_handled).await?;
    ensure!(is_like(&widget, words), "expected {words:?}, found {}", widget["status"]["outcome"]);
    Ok(())
}

/// Waits until the outcome on the present spec is like `words`.
pub(super) async fn comes_to(lab: &Lab, words: &[&str]) -> Result<()> {
    let fits = |widget: &Value| is_handled(widget) && is_like(widget, words);
    all::<Widget>(lab).wait_until("a", &format!("comes to {words:?}"), fits).await.map(drop)
}

/// Causes one more call with the same children, and waits until its outcome is like `words`.
pub(super) async fn again(lab: &Lab, words: &[&str]) -> Result<()> {
    let generation = all::<Widget>(lab).get("a").await?["metadata"]["generation"].take();
    lab.widgets().patch("a", json!({ "spec": { "again": generation } })).await?;
    comes_to(lab, words).await
}

fn is_handled(widget: &Value) -> bool {
    widget["status"]["seen"] == widget["metadata"]["generation"]
}

/// The outcome starts with the first of `words`, and contains the others.
fn is_like(widget: &Value, words: &[&str]) -> bool {
    let outcome = widget["status"]["outcome"].as_str().unwrap_or_default();
    outcome.starts_with(words[0]) && words.iter().all(|word| outcome.contains(word))
}

/// The metadata of a child that `owner` controls, without any marks of ours.
pub(super) fn controlled_by(owner: &Value) -> Value {
    json!({ "metadata": { "ownerReferences": [{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    }]}})
}

/// The uid in an object's first owner reference.
pub(super) fn owner_of(child: &Value) -> &Value {
    &child["metadata"]["ownerReferences"][0]["uid"]
}

pub(super) fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}
