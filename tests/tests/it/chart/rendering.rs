//! What the chart's templates and values come to.

use std::fs;

use hearken_tests::{Lab, Result};
use serde_json::{Value, json};

use super::{CHART, deploy, get, objects, the, write};

#[tokio::test]
async fn the_chart_has_the_objects_of_the_manifests_in_any_namespace() -> Result<()> {
    let lab = Lab::start().await?;
    let text = "--trace={{ .a }}\u{7f}\u{85}\u{ffff}";
    let launch = lab.operator().without_namespace().args(["--two-versions", text]);
    write(&lab, &launch).await?;

    let monitoring = "monitoring.podMonitor=true,monitoring.alerts=true,monitoring.dashboard=true";
    // YAML would take each of these namespaces for something other than text.
    for (namespace, replicas, is_monitored) in [("123", 1, false), ("true", 2, true)] {
        let set =
            format!("replicas={replicas},{}", if is_monitored { monitoring } else { "crds=true" });
        let rendered = lab.helm(&["template", CHART, "-n", namespace, "--set", &set]).await?;
        let mut rendered = objects(&rendered)?;
        let crd = rendered.iter_mut().find(|it| it["kind"] == "CustomResourceDefinition").unwrap();
        let kept = crd["metadata"].as_object_mut().unwrap().remove("annotations");
        assert_eq!(kept, Some(json!({ "helm.sh/resource-policy": "keep" })));

        let manifests = (launch.clone().args(["manifests", "--image=host:5000/widgets:1.0"]))
            .args(["--install-namespace", namespace, &format!("--replicas={replicas}")]);
        let mut printed = manifests.stdout().await?;
        if is_monitored {
            printed += &manifests.arg("--only=pod-monitor,alerts,dashboard").stdout().await?;
        }
        assert_eq!(rendered, objects(&printed)?);
        assert_eq!(printed.contains("kind: PodDisruptionBudget"), replicas > 1);
        assert_eq!(printed.contains("monitoring.coreos.com"), is_monitored);
    }
    Ok(())
}

#[tokio::test]
async fn values_reach_the_deployment_and_wrong_ones_are_refused() -> Result<()> {
    let lab = Lab::start().await?;
    let scheduling = json!({
        "nodeSelector": { "pool": "{{ system }}" },
        "tolerations": [{ "operator": "Exists" }],
        "affinity": { "nodeAffinity": {} },
        "topologySpreadConstraints": [{ "maxSkew": 1 }],
        "priorityClassName": "high",
        "imagePullSecrets": [{ "name": "registry" }],
    });
    let mut values = scheduling.clone();
    values["image"] = json!({ "repository": "other", "tag": "@sha256:0a", "pullPolicy": "Never" });
    values["resources"] = json!({ "requests": { "cpu": 2 }, "limits": { "memory": "1Gi" } });
    values["podLabels"] = json!({ "team": "shop", "app.kubernetes.io/name": "other" });
    values["crds"] = false.into();
    fs::write(lab.dir().join("mine.json"), values.to_string())?;

    write(&lab, &lab.operator().standalone()).await?;
    let rendered = objects(&lab.helm(&["template", CHART, "-f", "mine.json"]).await?)?;
    assert!(rendered.iter().all(|object| object["kind"] != "CustomResourceDefinition"));
    let pod = &the(&rendered, "Deployment")["spec"]["template"];
    for (name, value) in scheduling.as_object().unwrap() {
        assert_eq!(&pod["spec"][name], value);
    }
    let labels = json!({ "team": "shop", "app.kubernetes.io/name": "lab-example-com" });
    assert_eq!(pod["metadata"]["labels"], labels);
    let container = &pod["spec"]["containers"][0];
    assert_eq!([&container["image"], &container["imagePullPolicy"]], ["other@sha256:0a", "Never"]);
    let resources =
        json!({ "requests": { "cpu": 2, "memory": "128Mi" }, "limits": { "memory": "1Gi" } });
    assert_eq!(container["resources"], resources);

    for (wrong, why) in [
        ("--set=replicas=2", "only one replica"),
        ("--set=replicas=two", "integer"),
        ("--set-json=image.tag=1.10", "string"),
        ("--set=image.repository=", "set image.repository"),
    ] {
        let said = lab.helm(&["template", CHART, wrong]).await.unwrap_err().to_string();
        assert!(said.contains(why), "{wrong}: {said}");
    }

    lab.operator().arg("chart").arg(lab.dir().join("chart")).stdout().await?;
    lab.helm(&["lint", "--strict", CHART]).await.map(drop)
}

#[tokio::test]
async fn a_changed_crd_is_upgraded_and_its_text_stays_text() -> Result<()> {
    let lab = Lab::start().await?;
    let texts = [
        "{{ .Release.Name }} {{{ fail `it` }}} {{- /* \"\\",
        "<no value>",
        "a\n---\nkind: Secret\n# b",
        "{{\u{1b}\u{2028}\u{feff}\u{1f980}",
        "on",
        "1e3",
        "two final line breaks\n\n",
    ];
    let group = format!("{}.example.com", lab.namespace());
    let mut crd = hearken_tests::open_crd(&group, "Note");
    for texts in [&texts[..1], &texts] {
        let fields =
            texts.iter().map(|&text| (text, json!({ "type": "string", "description": text })));
        let version = &mut crd["spec"]["versions"][0];
        version["schema"]["openAPIV3Schema"]["properties"] = Value::from_iter(fields);
        deploy(&lab, &lab.scenario("defined").env("CRD", crd.to_string()), &[]).await?;
        let live = get(&lab, &format!("crd/notes.{group}")).await?;
        assert_eq!(live["spec"]["versions"], crd["spec"]["versions"]);
    }
    lab.kubectl(&["delete", "crd", &format!("notes.{group}")]).await.map(drop)
}
