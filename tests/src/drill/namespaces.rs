//! One watch falls silent, in an operator that serves many namespaces.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::{ControlPlane, Fault, Matcher, Permission};
use serde_json::json;

use super::Sheet;
use crate::{Lab, Widgets};

pub(super) async fn stall_among_200_namespaces(sheet: Sheet) -> Result<()> {
    // Its own control plane, since every other test would have to list these namespaces.
    let lab = Lab::builder().private(ControlPlane::builder()).balancer().start().await?;
    lab.account().grant_cluster([Permission::all()]).await?;
    let create = async |index| {
        let metadata = json!({ "name": format!("team-{index}") });
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
        lab.plane().apply("", &namespace).await.map(drop)
    };
    stream::iter(0..200).map(create).buffer_unordered(8).try_collect::<()>().await?;
    let operator = lab.operator().without_namespace().arg("--namespace=team-*").start().await?;
    let widgets = Widgets::new(lab.client(), "team-117");
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    sheet.step("The operator serves 200 namespaces through a glob.");

    let sees_it = Matcher::watch()
        .resource("widgets")
        .when(|request| request.namespace().is_none_or(|namespace| namespace == "team-117"));
    lab.balancer()
        .inject(sees_it.including_open().times(1), Fault::stall())
        .wait_for_hits(1)
        .await?;
    let stalled = Instant::now();
    sheet.step("The watch that sees one of them stalls, and a Widget there is edited.");
    widgets.resize("a", 2).await?;
    sheet.time("the edit is handled", stalled, operator.called("update", "a", 2).await?.at, 8.0);

    let own = Matcher::watch().resource("widgets").when(|request| request.namespace().is_some());
    let own = lab.balancer().count(&own);
    ensure!(own == 0, "{own} watches were for one namespace");
    Ok(())
}
