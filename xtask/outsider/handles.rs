//! Installs the CRD from the operator's own manifests, and runs the operator as a process.

use std::{error::Error, time::Duration};

use hearken_testkit::ControlPlane;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::json;
use tokio::{process::Command, time::sleep};

#[tokio::test]
async fn a_note_gets_its_words_counted() -> Result<(), Box<dyn Error>> {
    let plane = ControlPlane::start().await?;
    let namespace = plane.namespace("notes").await?;
    let kubeconfig = plane.scratch_dir()?.join("kubeconfig");
    let operator = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_outsider"));
        command.env_clear().kill_on_drop(true);
        command.arg("--kubeconfig").arg(&kubeconfig).args(["-n", &namespace]);
        command
    };

    plane.kubeconfig().write(&kubeconfig)?;
    let manifests = operator().args(["manifests", "--image", "notes"]).output().await?;
    assert!(manifests.status.success(), "{}", String::from_utf8_lossy(&manifests.stderr));
    plane.apply_manifest(&namespace, str::from_utf8(&manifests.stdout)?).await?;

    let mut running = operator().spawn()?;
    let note = json!({
        "apiVersion": "example.com/v1",
        "kind": "Note",
        "metadata": { "name": "a" },
        "spec": { "text": "never silently deaf" },
    });
    plane.apply(&namespace, &note).await?;

    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Note"));
    let notes = Api::<DynamicObject>::namespaced_with(plane.client(), &namespace, &kind);
    for _ in 0..600 {
        if let Some(status) = notes.get("a").await?.data.get("status") {
            assert_eq!(status["words"], 3);
            return Ok(());
        }
        assert_eq!(running.try_wait()?, None, "the operator ended");
        sleep(Duration::from_millis(200)).await;
    }
    Err("the Note has no status after two minutes".into())
}
