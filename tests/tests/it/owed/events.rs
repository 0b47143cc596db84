//! Events are limited for each object, and none is lost for a lesser reason.

use std::sync::Arc;

use hearken::{Context, Create};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget};
use k8s_openapi::api::rbac::v1::Role;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_warning_is_posted_after_a_normal_event_with_its_text() -> Result<()> {
    async fn report(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.info("Level", "at the mark");
        cx.warn("Level", "at the mark");
        Ok(())
    }
    let (lab, operator, _) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    run(operator.on(Create::new("report", report)), async {
        assert_eq!(
            events(&lab, 2).await?,
            ["Normal Level at the mark", "Warning Level at the mark"]
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn errors_that_all_differ_use_up_only_their_objects_warnings() -> Result<()> {
    async fn fail(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if i64::from(cx.failures()) < widget.spec.size {
            return Err(format!("request {} failed", cx.failures()).into());
        }
        cx.info("Made", "at last");
        Ok(())
    }
    let (lab, operator, _) = set_up().await?;
    run(operator.on(Create::new("fail", fail).backoff(SOON / 2, SOON / 2)), async {
        for (name, failures, posted) in [("noisy", 30, 25), ("calm", 1, 1)] {
            lab.widgets().create(name, failures).await?;
            event(&lab, name, &["Made"]).await?;
            assert_eq!(crate::rig::events(&lab, name).await?.len(), posted + 1);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_right_is_enough_for_an_object_of_any_name() -> Result<()> {
    async fn greet(_: Arc<Role>, cx: Context) -> hearken::Result<()> {
        cx.info("Greeted", "hello");
        Ok(())
    }
    let roles = Permission::new("rbac.authorization.k8s.io", "roles", ["list", "watch"]);
    let lab =
        Lab::builder().rights([roles, Permission::new("events.k8s.io", "events", ["create"])]);
    let lab = lab.start().await?;
    run(operator(&lab).await?.0.on(Create::new("greet", greet).read_only()), async {
        for name in ["team:reader", &"n".repeat(240)] {
            let role = json!({
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
                "metadata": { "name": name },
            });
            lab.plane().apply(lab.namespace(), &role).await?;
            event(&lab, name, &["Greeted"]).await?;
        }
        Ok(())
    })
    .await
}
