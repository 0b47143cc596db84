//! What the reference operator's children style costs, by the API server's own audit log.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{BufRead as _, BufReader},
    time::Duration,
};

use futures::future::try_join_all;
use hearken_testkit::ControlPlane;
use hearken_tests::{Lab, Process, Result, eventually};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
};
use serde_json::{Value, json};

use super::*;
use crate::{rig::reference, support::*};

const WIDGETS: usize = 50;

/// A control plane's record of what service accounts have asked of it.
struct Audit {
    log: BufReader<File>,
    _dir: tempfile::TempDir,
}

impl Audit {
    async fn start() -> Result<(Lab, Self)> {
        let dir = tempfile::tempdir()?;
        let (policy, log) = (dir.path().join("policy.json"), dir.path().join("audit.log"));
        let rules = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
            // A request is logged before it is answered, so the log is never behind its effects.
            "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{ "level": "Metadata", "userGroups": ["system:serviceaccounts"] }],
        });
        fs::write(&policy, rules.to_string())?;
        let plane = ControlPlane::builder()
            .apiserver_flag(format!("--audit-policy-file={}", policy.display()))
            .apiserver_flag(format!("--audit-log-path={}", log.display()));
        let lab = Lab::builder().private(plane).start().await?;
        Ok((lab, Self { log: BufReader::new(File::open(log)?), _dir: dir }))
    }

    /// Waits until the writes and the reads of single objects stop, and counts those since the
    /// last call, under names like `write secrets`.
    async fn take(&mut self) -> Result<Value> {
        let mut counts = BTreeMap::<String, usize>::new();
        loop {
            let before = counts.clone();
            tokio::time::sleep(Duration::from_secs(1)).await;
            for line in (&mut self.log).lines() {
                if let Some(name) = Self::name(&serde_json::from_str(&line?)?) {
                    *counts.entry(name).or_default() += 1;
                }
            }
            if counts == before {
                return Ok(json!(counts));
            }
        }
    }

    /// A list that selects one name has that name here too.
    fn name(entry: &Value) -> Option<String> {
        let target = &entry["objectRef"];
        let action = match entry["verb"].as_str()? {
            // That is the watch for a pause, which does not depend on the objects.
            "list" | "watch" if target["resource"] == "leases" => return None,
            "get" | "list" | "watch" => target["name"].is_string().then_some("read")?,
            _ => "write",
        };
        let subresource = target["subresource"].as_str().map(|name| format!("/{name}"));
        Some(format!(
            "{action} {}{}",
            target["resource"].as_str()?,
            subresource.unwrap_or_default()
        ))
    }
}

async fn calls_reach(operator: &Process, count: usize) -> Result<()> {
    operator.nth_call(format!("there are {count} calls"), count, |_| true).await.map(drop)
}

async fn there_are(count: usize, objects: &Objects) -> Result<()> {
    let what = format!("there are {count} {}", objects.resource.plural);
    eventually(what, || async { Ok((objects.names().await?.len() == count).then_some(())) }).await
}

#[tokio::test]
async fn fifty_widgets_cost_one_write_for_each_change_and_nothing_else() -> Result<()> {
    let (lab, mut audit) = Audit::start().await?;
    let (maps, deployments) = (all::<ConfigMap>(&lab), all::<Deployment>(&lab));
    let names = Vec::from_iter((0..WIDGETS).map(|index| format!("w-{index}")));
    let operator = reference(&lab, "children").start().await?;

    lab.widgets().create_many("w", WIDGETS, json!({ "spec": { "size": 2 } })).await?;
    lab.widgets().all_handled().await?;
    let creation = json!({
        "write configmaps": WIDGETS, "write secrets": WIDGETS, "write services": WIDGETS,
        "write deployments": WIDGETS, "write widgets": WIDGETS, "write widgets/status": WIDGETS,
    });
    assert_eq!((audit.take().await?, operator.calls().len()), (creation, WIDGETS));

    try_join_all(names.iter().map(|name| deployments.roll_out(name, 1))).await?;
    calls_reach(&operator, 2 * WIDGETS).await?;
    assert_eq!(audit.take().await?, json!({}), "for a status that is not ready");

    try_join_all(names.iter().map(|name| deployments.roll_out(name, 2))).await?;
    there_are(2 * WIDGETS, &maps).await?;
    let readiness = json!({ "write configmaps": WIDGETS });
    assert_eq!((audit.take().await?, operator.calls().len()), (readiness, 3 * WIDGETS));

    let collided = |name| deployments.set_status(name, json!({ "collisionCount": 1 }));
    try_join_all(names.iter().map(|name| collided(name))).await?;
    calls_reach(&operator, 4 * WIDGETS).await?;
    assert_eq!(audit.take().await?, json!({}), "for a status that stays ready");

    operator.stop().await?;
    let operator = reference(&lab, "children").start().await?;
    calls_reach(&operator, WIDGETS).await?;
    assert_eq!(
        (audit.take().await?, operator.calls().len()),
        (json!({}), WIDGETS),
        "for a restart"
    );

    operator.kill().await?;
    let (services, secrets) = (all::<Service>(&lab), all::<Secret>(&lab));
    let password = secrets.get("w-0").await?;
    maps.patch("w-0", json!({ "data": { "size": "7" } })).await?;
    maps.patch("w-1", json!({ "data": { "size": null } })).await?;
    services.delete("w-2").await?;
    let operator = reference(&lab, "children").start().await?;
    calls_reach(&operator, WIDGETS).await?;
    maps.has("w-0", "/data/size", json!("2")).await?;
    maps.has("w-1", "/data/size", json!("2")).await?;
    services.exists("w-2").await?;
    assert_eq!(audit.take().await?, json!({ "write configmaps": 2, "write services": 1 }));
    assert_eq!(secrets.get("w-0").await?, password);
    Ok(())
}

#[tokio::test]
async fn of_forty_widgets_a_config_map_wakes_exactly_its_four_readers() -> Result<()> {
    let lab = Lab::start().await?;
    let maps = all::<ConfigMap>(&lab);
    let greet = async |index: usize, greeting: &str| {
        maps.apply(map(&format!("settings-{index}"), json!({ "greeting": greeting }))).await
    };
    for index in 0..10 {
        // The last one does not exist yet.
        if index < 9 {
            greet(index, "hello").await?;
        }
        let spec = json!({ "size": 1, "settings": format!("settings-{index}") });
        lab.widgets().create_many(&format!("w{index}"), 4, json!({ "spec": spec })).await?;
    }
    let operator = reference(&lab, "children").start().await?;
    lab.widgets().all_handled().await?;
    let mut seen = 0;
    let mut woken = async || {
        tokio::time::sleep(SOON * 10).await;
        let calls = operator.calls().split_off(seen);
        seen += calls.len();
        let mut names = Vec::from_iter(calls.into_iter().map(|call| call.name));
        names.sort();
        names
    };
    assert_eq!(woken().await.len(), 40);

    for index in [3, 9] {
        greet(index, "welcome").await?;
        let readers = [0, 1, 2, 3].map(|reader| format!("w{index}-{reader}"));
        for reader in &readers {
            maps.has(reader, "/data/greeting", json!("welcome")).await?;
        }
        assert_eq!(woken().await, readers);
    }
    greet(10, "hello").await?;
    greet(10, "welcome").await?;
    assert_eq!(woken().await, NOTHING);
    Ok(())
}
