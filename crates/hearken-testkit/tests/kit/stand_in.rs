//! The stand-in's reports, as the real API server and kubectl take them.

use hearken_testkit::{ControlPlane, StandIn};
use serde_json::json;
use tokio::process::Command;

#[tokio::test]
async fn kubectl_sees_workloads_become_ready_or_fail() {
    let plane = ControlPlane::shared().await.unwrap();
    let namespace = plane.namespace("stand-in").await.unwrap();
    for name in ["good", "bad"] {
        let (metadata, labels) = (json!({ "name": name }), json!({ "app": name }));
        let mut pod = json!({ "metadata": { "labels": labels },
            "spec": { "containers": [{ "name": "app", "image": "app" }] } });
        for kind in ["Deployment", "StatefulSet"] {
            let spec =
                json!({ "replicas": 2, "selector": { "matchLabels": labels }, "template": pod });
            let object = json!({ "apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec });
            plane.apply(&namespace, &object).await.unwrap();
        }
        pod["spec"]["restartPolicy"] = json!("Never");
        let job = json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": { "template": pod } });
        plane.apply(&namespace, &job).await.unwrap();
    }
    let kubectl = async |line: &str| {
        let mut command = Command::new(plane.kubectl().unwrap());
        command.env_clear().env("HOME", plane.dir()).env("KUBECONFIG", plane.kubeconfig_path());
        let output = command.args(["-n", &namespace]).args(line.split(' ')).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let verdicts = async {
        for (line, verdict) in [
            ("rollout status --timeout=2m deployment/good", "successfully rolled out"),
            ("rollout status --timeout=2m deployment/bad", "exceeded its progress deadline"),
            ("rollout status --timeout=2m statefulset/good", "complete"),
            ("wait --timeout=2m --for=jsonpath={.status.replicas}=2 statefulset/bad", "met"),
            ("rollout status --watch=false statefulset/bad", "Waiting for 2 pods to be ready"),
            ("wait --timeout=2m --for=condition=Complete job/good", "met"),
            ("wait --timeout=2m --for=condition=Failed job/bad", "met"),
        ] {
            let said = kubectl(line).await;
            assert!(said.contains(verdict), "{line}: {said}");
        }
    };
    let stand_in = StandIn::ready().failing(|object| object["metadata"]["name"] == "bad");
    tokio::select! {
        error = stand_in.run(plane, &namespace) => panic!("{error:?}"),
        () = verdicts => {}
    }
}
