//! An upgrade in which everything is done in the wrong order, and that ends in an uninstall.

use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Launch, Result, eventually};
use kube::ResourceExt as _;
use serde_json::{Value, json};

use super::{
    CRD, as_admin, crd, free_port, private_lab, refusal, send_crds, two_versions, widgets,
};

async fn client_config(lab: &Lab) -> Result<Value> {
    Ok(crd(lab, CRD).await?["spec"]["conversion"]["webhook"]["clientConfig"].take())
}

/// Kills a migration of 120 further objects in its second batch.
async fn interrupt_migration(lab: &Lab, launch: &Launch) -> Result<()> {
    let bulk = widgets(lab, &lab.plane().namespace("bulk").await?, "v2");
    let create = async |index: usize| {
        let widget = json!({ "apiVersion": "lab.example.com/v2", "kind": "Widget",
                             "metadata": { "name": format!("w{index}") }, "spec": { "replicas": 1 } });
        bulk.create(&Default::default(), &serde_json::from_value(widget)?).await?;
        anyhow::Ok(())
    };
    stream::iter(0..120).map(create).buffer_unordered(16).try_collect::<()>().await?;

    let writes = Matcher::write().resource("widgets");
    let withheld = lab.balancer().inject(writes.clone().skip(105), Fault::withhold_request());
    let routed = launch.clone().kubeconfig(lab.plane().kubeconfig().server(lab.balancer().url()));
    let migration = routed.arg("migrate").without_probes().spawn()?;
    withheld.wait_for_hits(8).await?;
    tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    assert_eq!(withheld.hits(), 8, "that many writes are under way at once");
    migration.kill().await
}

#[tokio::test]
async fn each_obstacle_is_named_and_release_leaves_no_dead_webhook() -> Result<()> {
    let lab = private_lab().balancer().start().await?;
    let (here, port) = (lab.widgets(), free_port()?);
    let old = lab.operator().start().await?;
    here.create("edited", 1).await?;
    here.create_from("odd", json!({ "spec": { "size": 1, "unknown": [true] } })).await?;
    here.all_handled().await?;
    old.stop().await?;
    here.resize("edited", 2).await?;
    here.create_from("bad", json!({ "spec": { "size": "hunter2" } })).await?;

    // The CRD has not been applied.
    let new = as_admin(&lab, &two_versions(&lab, &port));
    let operator = new.spawn()?;
    operator.unready(&["webhook", "lacks the version v2", "manifests --only crds"]).await?;
    let said = refusal(new.clone().arg("migrate")).await?;
    assert!(said.contains("stores v1, and this build stores v2"), "{said}");

    let named = format!("cannot convert Widget {}/bad from v1 to v2", lab.namespace());
    let said = refusal(new.clone().arg("check")).await?;
    assert!(said.contains(&named) && said.matches("cannot convert").count() == 1, "{said}");

    // A cold start, with an object that cannot be converted.
    send_crds(&lab, &new, "apply").await?;
    operator.logged(&["a conversion failed", &named, "spec.size"]).await?;
    let readiness = operator.unready(&[&named]).await?.body;
    operator.probes().expect("/readyz/webhook").await?;
    let said = refusal(new.clone().arg("migrate")).await?;
    assert!(said.contains(&named) && said.contains("2 of 3 object(s) done"), "{said}");
    assert!(![said, readiness, operator.log().concat()].concat().contains("hunter2"));
    assert_eq!(crd(&lab, CRD).await?["status"]["storedVersions"], json!(["v1", "v2"]));

    // The API server cannot even update it, unless it stores the old version meanwhile.
    let store_v1 = json!([{ "op": "replace", "path": "/spec/versions/0/storage", "value": false },
                          { "op": "replace", "path": "/spec/versions/1/storage", "value": true }]);
    lab.kubectl(&["patch", "crd", CRD, "--type=json", "-p", &store_v1.to_string()]).await?;
    eventually("it is corrected", || async { Ok(here.resize("bad", 3).await.ok()) }).await?;
    send_crds(&lab, &new, "apply").await?;
    operator.called("create", "bad", 3).await?;
    operator.called("update", "edited", 2).await?;

    // Replacing the CRD wipes the CA. A laptop does not take that chance to move the webhook.
    let registered = client_config(&lab).await?;
    assert_eq!(registered["url"], format!("https://127.0.0.1:{port}"));
    send_crds(&lab, &new, "replace").await?;
    let laptop = as_admin(&lab, &two_versions(&lab, &free_port()?)).spawn()?;
    laptop.logged(&["another address converts", &port]).await?;
    let is_back = || async { Ok((client_config(&lab).await? == registered).then_some(())) };
    eventually("the CA is back", is_back).await?;
    laptop.kill().await?;

    interrupt_migration(&lab, &new).await?;
    assert_eq!(crd(&lab, CRD).await?["status"]["storedVersions"], json!(["v1", "v2"]));
    assert_eq!(operator.history("odd"), ["resume 1"]);
    assert_eq!(operator.count(|call| call.is("update", "edited")), 1);
    operator.stop().await?;

    // Behind a Service nothing could convert now, so the webhook must stay.
    let said = refusal(as_admin(&lab, &lab.operator()).args(["--two-versions", "release"])).await?;
    assert!(said.contains("run `migrate` while the operator runs"), "{said}");
    assert_eq!(client_config(&lab).await?, registered);

    // At a URL, `release` goes on with the migration, and converts for it.
    let said = new.clone().arg("release").stdout().await?;
    let first = said.lines().find_map(|line| line.strip_prefix(CRD)?.strip_prefix(": "));
    assert_eq!(first, Some("100 of 123 object(s) done"), "{said}");
    let released = crd(&lab, CRD).await?;
    assert_eq!(released["spec"]["conversion"], json!({ "strategy": "None" }));
    assert_eq!(released["status"]["storedVersions"], json!(["v2"]));
    let served = released["spec"]["versions"].as_array().unwrap().iter();
    let served = served.filter(|version| version["served"] == true).map(|it| &it["name"]);
    assert_eq!(Vec::from_iter(served), ["v2"]);
    assert!(!released["metadata"]["annotations"].to_string().contains("hearken-"));

    let all = widgets(&lab, lab.namespace(), "v2").list(&Default::default()).await?.items;
    assert!(all.iter().all(|it| it.finalizers().is_empty() && it.annotations().is_empty()));
    assert_eq!(
        Value::from_iter(all.iter().map(|it| it.data["spec"].clone())),
        json!([{ "replicas": 3 }, { "replicas": 2 }, { "replicas": 1, "unknown": [true] }])
    );
    Ok(())
}
