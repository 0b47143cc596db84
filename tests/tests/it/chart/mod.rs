//! The Helm chart, the alert rules and the dashboard that an operator derives from itself.

mod files;
mod monitoring;
mod releases;
mod rendering;

use hearken_tests::{Lab, Launch, Result};
use serde_json::Value;

/// Where [`write`] puts the chart, as Helm finds it from the lab's directory.
const CHART: &str = "./chart";

async fn write(lab: &Lab, launch: &Launch) -> Result<()> {
    let launch = launch.clone().arg("chart").arg(lab.dir().join("chart"));
    launch.arg("--image=host:5000/widgets:1.0").stdout().await.map(drop)
}

/// Writes the chart, and installs it or upgrades to it.
async fn deploy(lab: &Lab, launch: &Launch, flags: &[&str]) -> Result<()> {
    write(lab, launch).await?;
    lab.helm(&["lint", "--strict", CHART]).await?;
    lab.helm(&[&["upgrade", "--install", "widgets", CHART], flags].concat()).await.map(drop)
}

async fn get(lab: &Lab, object: &str) -> Result<Value> {
    let json = lab.kubectl(&["get", object, "-n", lab.namespace(), "-o", "json"]).await?;
    Ok(serde_json::from_str(&json)?)
}

fn objects(yaml: &str) -> Result<Vec<Value>> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(yaml)?;
    objects.sort_by_key(|object| object["kind"].to_string());
    Ok(objects)
}

fn the<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).expect(kind)
}
