//! A write that no retry will get through fails its call, and is no outage.

use std::{sync::Arc, time::Duration};

use hearken::{
    Context, Create, Namespaces, Operator,
    vault::Source,
    webhook::{Address, Denial, Review, Validate, Webhooks},
};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget, eventually};
use k8s_openapi::api::rbac::v1::Role;
use kube::core::Expression;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_status_that_is_too_large_for_etcd_fails_the_call() -> Result<()> {
    async fn inflate(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        let size = widget.spec.size;
        cx.status(json!({ "size": size, "ballast": "x".repeat(size as usize) }));
        Ok(())
    }
    let (lab, operator, _) = set_up().await?;
    let operator = operator.on(Create::new("inflate", inflate).backoff(NEVER, NEVER));
    let (operator, reports) = with_reports(&lab, operator)?;
    run(operator, async {
        // etcd refuses the first, and the API server's own client for etcd the second.
        for (name, size) in [("a", 1_700_000), ("b", 2_500_000)] {
            lab.widgets().create(name, size).await?;
            reports.reported(name, ("HandlerFailed", "failing"), &["large"]).await?;
            lab.widgets().resize(name, 2).await?;
            lab.widgets().handled(name, 2).await?;
        }
        Ok(())
    })
    .await
}

/// An operator whose webhook denies the lab's Widgets a `behave`, with their size as the code.
fn guard(lab: &Lab) -> Operator {
    let deny = Validate::new("guard", |review: Review<Widget>| async move {
        let spec = &review.object().spec;
        let denial = Denial::new("not on my watch").with_code(spec.size as u16);
        if spec.behave.is_some() { Err(denial) } else { Ok(()) }
    });
    let in_lab = Expression::Equal("kubernetes.io/metadata.name".into(), lab.namespace().into());
    let name = format!("{}.example.com", lab.namespace());
    let webhooks = Webhooks::new(&name)
        .on(deny.namespace_labels(in_lab))
        .namespace(lab.namespace())
        .listen(([127, 0, 0, 1], 0))
        .address(Address::url("https://127.0.0.1:0"))
        .stop_delay(Duration::ZERO);
    Operator::new(name)
        .standalone()
        .login(Source::config(lab.plane().config()))
        .namespaces(Namespaces::matching([lab.namespace()]))
        .webhooks(webhooks)
}

async fn guard_is_in_force(lab: &Lab) -> Result<()> {
    let widgets = lab.widgets();
    widgets.create("probe", 400).await?;
    eventually("the webhook is in force", || async {
        let fresh = jiff::Timestamp::now().to_string();
        let refusal = widgets.patch("probe", json!({ "spec": { "behave": fresh } })).await.err();
        Ok(refusal.filter(|error| format!("{error:#}").contains("not on my watch")))
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn a_webhooks_denial_fails_the_call_whatever_its_code() -> Result<()> {
    async fn misbehave(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.patch(json!({ "spec": { "behave": "badly" } }));
        Ok(())
    }
    let (lab, operator, _) = set_up().await?;
    let handler = Create::new("misbehave", misbehave).label("ours", "yes").backoff(NEVER, NEVER);
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    let widgets = lab.widgets();
    run_unsynced(guard(&lab), async {
        guard_is_in_force(&lab).await?;
        run(operator, async {
            let codes = [400, 403, 404, 409, 429, 500, 503];
            for code in codes {
                let (name, mut widget) = (format!("denied-{code}"), ours());
                widget["spec"]["size"] = json!(code);
                widgets.create_from(&name, widget).await?;
                event(&lab, &name, &["HandlerFailed", "not on my watch"]).await?;
            }
            reports.counted("failing", codes.len() as u32).await?;
            reports.stays_ready().await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_denial_of_the_operators_own_write_is_that_objects_trouble() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let handler = Create::<Widget>::new("create", log).label("ours", "yes");
    let (operator, reports) = with_reports(&lab, operator.on(handler))?;
    let mut widget = ours();
    widget["spec"] = json!({ "size": 500, "behave": "badly" });
    lab.widgets().create_from("a", widget).await?;
    run_unsynced(guard(&lab), async {
        guard_is_in_force(&lab).await?;
        run(operator, async {
            reports.reported("a", ("WriteRefused", "write_failing"), &["not on my watch"]).await?;
            lab.widgets().patch("a", json!({ "spec": { "behave": null } })).await?;
            journal.next(&["create a"]).await?;
            reports.counted("write_failing", 0).await
        })
        .await
    })
    .await
}

#[tokio::test]
async fn a_403_that_is_not_the_authorizers_fails_the_call() -> Result<()> {
    /// The API server lets nobody put a right in a Role that they lack themselves.
    async fn widen(_: Arc<Role>, cx: Context) -> hearken::Result<()> {
        cx.patch(
            json!({ "rules": [{ "apiGroups": [""], "resources": ["pods"], "verbs": ["get"] }] }),
        );
        Ok(())
    }
    let roles =
        Permission::new("rbac.authorization.k8s.io", "roles", ["get", "list", "watch", "patch"]);
    let lab = Lab::builder().rights([roles, Permission::new("*", "events", ["create"])]);
    let lab = lab.start().await?;
    let handler = Create::new("widen", widen).label("ours", "yes").backoff(NEVER, NEVER);
    let (operator, reports) = with_reports(&lab, operator(&lab).await?.0.on(handler))?;
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
        "metadata": { "name": "a", "labels": { "ours": "yes" } },
    });
    lab.plane().apply(lab.namespace(), &role).await?;
    run(operator, async {
        event(&lab, "a", &["HandlerFailed", "not currently held"]).await?;
        reports.stays_ready().await
    })
    .await
}
