//! The steps in `docs/versions.md`, while somebody edits through both versions.

use std::{cell::Cell, time::Duration};

use hearken_tests::{Lab, Process, Result, Widgets, eventually, until};
use kube::api::Patch;
use serde_json::json;

use super::{
    CRD, apply, as_admin, crd, free_port, private_lab, refusal, send_crds, two_versions, widgets,
};

const SERVER_SIDE: &str = "apply --server-side --force-conflicts";
const DROP_V1: &str = r#"[
  {"op": "test", "path": "/spec/versions/1/name", "value": "v1"},
  {"op": "remove", "path": "/spec/versions/1"},
  {"op": "remove", "path": "/spec/conversion"}]"#;

/// Resizes one Widget again and again, each time after the last size has been handled.
#[derive(Default)]
struct Editor {
    size: Cell<i64>,
    /// How many edits went through v1, and through v2.
    through: [Cell<usize>; 2],
    stop: Cell<bool>,
}

impl Editor {
    async fn run(&self, lab: &Lab) -> Result<()> {
        let apis = ["v1", "v2"].map(|version| widgets(lab, lab.namespace(), version));
        for turn in [0, 1].into_iter().cycle().take_while(|_| !self.stop.get()) {
            tokio::time::sleep(Duration::from_millis(100)).await;
            let size = self.size.get() + 1;
            let patch = Patch::Merge(json!({ "spec": { (["size", "replicas"][turn]): size } }));
            // The version may not be served, or no replica may be converting just now.
            if apis[turn].patch("busy", &Default::default(), &patch).await.is_err() {
                continue;
            }
            eventually(format!("size {size} is handled"), || async {
                let seen = futures::future::join_all(apis.iter().map(|api| api.get("busy"))).await;
                Ok(seen.into_iter().flatten().find(|it| it.data["status"]["size"] == size))
            })
            .await?;
            self.size.set(size);
            self.through[turn].update(|count| count + 1);
        }
        Ok(())
    }

    async fn has_edited(&self, turns: &[usize]) -> Result<()> {
        let before = self.through.clone();
        let more = || turns.iter().all(|&turn| self.through[turn].get() > before[turn].get() + 1);
        until("more edits are handled", more).await
    }
}

async fn steps(lab: &Lab, old: Process, editor: &Editor) -> Result<Vec<Process>> {
    let port = free_port()?;
    // 1. Roll out the release that has both versions. It converts while the old one still leads.
    let installed = lab.install(&two_versions(lab, &port)).await?;
    let (both, admin) = (installed.launch().start().await?, as_admin(lab, &installed.launch()));
    editor.has_edited(&[0, 1]).await?;
    let switched = apply(lab, "helm", "v2", "switched", json!({ "replicas": 1 })).await?;
    assert_eq!(switched["spec"], json!({ "replicas": 1 }));
    assert!(both.calls().is_empty());
    old.stop().await?;
    editor.has_edited(&[0, 1]).await?;
    both.called("second", "retrying", 1).await?;

    // Step 4's release comes too early. It cannot convert, so it must not migrate.
    let last = lab.program("scenario-operator").arg("v2-only");
    let said = refusal(as_admin(lab, &last).arg("migrate")).await?;
    assert!(said.contains("this build has no conversion for v1"), "{said}");
    assert_eq!(crd(lab, CRD).await?["status"]["storedVersions"], json!(["v1", "v2"]));
    let said = as_admin(lab, &last).arg("check").stdout().await?;
    assert!(said.contains(&format!("# v1 of {CRD} cannot be dropped yet: it is in")), "{said}");
    // Its own account may not read the CRD, and that is no fault.
    let said = String::from_utf8(last.clone().arg("check").output().await?.stdout)?;
    assert!(said.starts_with('#') && !said.contains("dropped"), "{said}");

    let said = admin.clone().arg("check").stdout().await?;
    assert!(said.contains(&format!("# v1 of {CRD} cannot be dropped yet: it is in")), "{said}");
    admin.clone().arg("migrate").stdout().await?;
    // The edits through v1 leave their mark again.
    editor.has_edited(&[0, 1]).await?;

    // 2. Roll out the release that no longer serves v1.
    let unserved = lab.program("scenario-operator").arg("v1-unserved").env("WEBHOOK_PORT", &port);
    both.stop().await?;
    send_crds(lab, &unserved, SERVER_SIDE).await?;
    let unserving = unserved.clone().kubeconfig(installed.kubeconfig()).start().await?;
    editor.has_edited(&[1]).await?;

    // 3. Migrate, and check.
    let said = as_admin(lab, &unserved).arg("migrate").stdout().await?;
    let end = format!("{CRD}: 7 of 7 object(s) done\n{CRD}: every object is stored as v2\n");
    assert!(said.ends_with(&end), "{said}");
    assert_eq!(crd(lab, CRD).await?["status"]["storedVersions"], json!(["v2"]));
    let said = as_admin(lab, &unserved).arg("check").stdout().await?;
    assert!(said.contains(&format!("# v1 of {CRD} can be dropped.\n")), "{said}");

    // 4. Roll out the release that has only v2.
    let refused = send_crds(lab, &last, SERVER_SIDE).await.unwrap_err().to_string();
    assert!(refused.contains("spec.conversion"), "{refused}");
    assert!(include_str!("../../../../docs/versions.md").contains(DROP_V1));
    lab.kubectl(&["patch", "crd", CRD, "--type=json", "-p", DROP_V1]).await?;
    send_crds(lab, &last, SERVER_SIDE).await?;
    let last = last.start().await?;
    unserving.stop().await?;
    editor.has_edited(&[1]).await?;
    editor.stop.set(true);
    Ok(vec![old, both, unserving, last])
}

#[tokio::test]
async fn an_installation_moves_to_v2_and_drops_v1_with_no_call_lost_or_repeated() -> Result<()> {
    let lab = private_lab().start().await?;
    let (here, unserved) = (lab.widgets(), lab.plane().namespace("unserved").await?);
    let old = lab.operator().start().await?;
    Widgets::new(lab.client(), &unserved).create("far", 7).await?;
    here.create("busy", 0).await?;
    here.create("idle", 1).await?;
    let payload = json!({ "large": "x".repeat(40_000) });
    here.create_from("hashed", json!({ "spec": { "size": 1, "payload": payload } })).await?;
    let retrying = json!({ "metadata": { "labels": { "second": "" } },
                           "spec": { "size": 1, "behave": "retry" } });
    here.create_from("retrying", retrying).await?;
    apply(&lab, "helm", "v1", "applied", json!({ "size": 1, "settings": "a" })).await?;
    apply(&lab, "helm", "v1", "switched", json!({ "size": 1 })).await?;
    here.all_handled().await?;

    let editor = Editor::default();
    let (releases, ()) = tokio::try_join!(steps(&lab, old, &editor), editor.run(&lab))?;

    let history = |name: &str| {
        let all = releases.iter().flat_map(|release| release.history(name));
        Vec::from_iter(all.filter(|call| call.starts_with("create") || call.starts_with("update")))
    };
    let updates = (1..=editor.size.get()).map(|size| format!("update {size}"));
    assert_eq!(history("busy"), Vec::from_iter(["create 0".to_owned()].into_iter().chain(updates)));
    for name in ["idle", "hashed", "retrying", "applied", "switched"] {
        assert_eq!(history(name), ["create 1"], "{name}");
    }

    let spec = crd(&lab, CRD).await?["spec"].take();
    assert_eq!(spec["conversion"], json!({ "strategy": "None" }));
    assert_eq!(spec["versions"].as_array().unwrap().len(), 1);
    let far = widgets(&lab, &unserved, "v2").get("far").await?;
    assert_eq!(far.data["spec"], json!({ "replicas": 7 }));

    // Helm still owns the field that was renamed, and the one that was not.
    let conflict = apply(&lab, "other", "v2", "applied", json!({ "replicas": 2 })).await;
    let conflict = conflict.unwrap_err().to_string();
    assert!(conflict.contains("\"helm\"") && conflict.contains(".spec.replicas"), "{conflict}");
    let applied = apply(&lab, "helm", "v2", "applied", json!({ "replicas": 2 })).await?;
    assert_eq!(applied["spec"], json!({ "replicas": 2 }));
    releases[3].called("update", "applied", 2).await.map(drop)
}
