//! `config-sidecar`.

use std::{
    fs::{self, File},
    io::read_to_string,
    os::unix::fs::{MetadataExt as _, symlink},
    path::Path,
};

use hearken_testkit::Matcher;
use hearken_tests::{Lab, Launch, Result, until};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use serde_json::{Value, json};

use super::{delete, patch};

const LABEL: &str = "sidecar.example.com/files";

fn sidecar(lab: &Lab) -> Launch {
    lab.program("config-sidecar").arg("--folder").arg(lab.dir().join("out/files"))
}

async fn publish(
    lab: &Lab,
    kind: &str,
    name: &str,
    folder: Option<&str>,
    data: Value,
) -> Result<()> {
    let mut metadata = json!({ "name": name, "labels": { LABEL: "true" } });
    if let Some(folder) = folder {
        metadata["annotations"] = json!({ "sidecar.example.com/folder": folder });
    }
    let object = json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "data": data });
    lab.plane().apply(lab.namespace(), &object).await?;
    Ok(())
}

/// Each file as `path=content`, and each folder as `path/`, in order.
fn listing(dir: &Path, prefix: &str) -> Vec<String> {
    let mut all = Vec::new();
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let name = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() {
            all.extend(listing(&entry.path(), &format!("{name}/")));
            all.push(name + "/");
        } else if name != "..config-sidecar" {
            all.push(format!("{name}={}", fs::read_to_string(entry.path()).unwrap_or_default()));
        }
    }
    all.sort();
    all
}

async fn holds(dir: &Path, expected: &[&str]) -> Result<()> {
    let waited = until(format!("it holds {expected:?}"), || listing(dir, "") == expected).await;
    waited.map_err(|error| error.context(format!("the folder holds {:?}", listing(dir, ""))))
}

#[tokio::test]
async fn the_sidecar_mirrors_labelled_objects_and_only_reads() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (launch, dir) = (lab.install(&sidecar(&lab)).await?.launch(), lab.dir().join("out/files"));
    let maps = Api::<ConfigMap>::namespaced(lab.client(), lab.namespace());
    let secrets = Api::<Secret>::namespaced(lab.client(), lab.namespace());
    lab.balancer().take_requests();
    publish(&lab, "ConfigMap", "app", None, json!({ "a": "1" })).await?;
    let operator = launch.start().await?;
    publish(&lab, "Secret", "app", Some("tls"), json!({ "key": "aHVzaA==" })).await?;
    holds(&dir, &["a=1", "tls/", "tls/key=hush"]).await?;

    let reader = File::open(dir.join("a"))?;
    patch(&maps, "app", json!({ "data": { "a": "2" } })).await?;
    holds(&dir, &["a=2", "tls/", "tls/key=hush"]).await?;
    assert_eq!(read_to_string(reader)?, "1", "the file was changed under its reader");

    patch(&maps, "app", json!({ "data": { "a": null }, "binaryData": { "b": "Mg==" } })).await?;
    holds(&dir, &["b=2", "tls/", "tls/key=hush"]).await?;
    delete(&secrets, "app").await?;
    holds(&dir, &["b=2"]).await?;
    patch(&maps, "app", json!({ "metadata": { "labels": { LABEL: null } } })).await?;
    holds(&dir, &[]).await?;

    publish(&lab, "ConfigMap", "gone", Some("old"), json!({ "c": "3" })).await?;
    publish(&lab, "Secret", "kept", None, json!({ "d": "NA==" })).await?;
    holds(&dir, &["d=4", "old/", "old/c=3"]).await?;
    assert_eq!(operator.warnings(), [""; 0]);
    operator.kill().await?;
    // While it is open, no other file can get its inode.
    let kept = File::open(dir.join("d"))?;
    delete(&maps, "gone").await?;
    let operator = launch.start().await?;
    holds(&dir, &["d=4"]).await?;
    operator.stop().await?;
    assert_eq!(fs::metadata(dir.join("d"))?.ino(), kept.metadata()?.ino(), "it was written again");
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);
    Ok(())
}

#[tokio::test]
async fn the_sidecar_keeps_inside_its_folder_and_skips_clashes() -> Result<()> {
    let lab = Lab::start().await?;
    let (dir, beside) = (lab.dir().join("out/files"), lab.dir().join("out/beside"));
    let operator = sidecar(&lab).start().await?;
    publish(&lab, "ConfigMap", "a", None, json!({ "file": "first" })).await?;
    holds(&dir, &["file=first"]).await?;
    operator.stop().await?;
    fs::create_dir(&beside)?;
    fs::write(beside.join("precious"), "yes")?;
    symlink(&beside, dir.join("link"))?;

    let absolute = beside.display().to_string();
    let bad = ["..", "../beside", "x/../..", &absolute, ".", "", "..partial", "file"];
    for (n, folder) in bad.into_iter().enumerate() {
        publish(&lab, "ConfigMap", &format!("bad-{n}"), Some(folder), json!({ "key": "x" }))
            .await?;
    }
    assert!(publish(&lab, "ConfigMap", "key", None, json!({ "../key": "x" })).await.is_err());
    publish(&lab, "ConfigMap", "b", Some("link"), json!({ "key": "inside" })).await?;
    publish(&lab, "ConfigMap", "clash", None, json!({ "file": "x", "link": "x" })).await?;

    let operator = sidecar(&lab).start().await?;
    holds(&dir, &["file=first", "link/", "link/key=inside"]).await?;
    for n in 0..bad.len() {
        operator.logged(&["skipping a key", &format!("bad-{n}")]).await?;
    }
    operator.logged(&["clash", "taken its path"]).await?;
    assert_eq!(listing(&beside, ""), ["precious=yes"]);
    assert_eq!(lab.dir().join("out").read_dir()?.count(), 2);
    operator.stop().await
}

#[tokio::test]
async fn the_sidecar_refuses_a_folder_with_other_files() -> Result<()> {
    let lab = Lab::start().await?;
    let dir = lab.dir().join("out/files");
    fs::create_dir_all(&dir)?;
    fs::write(dir.join("precious"), "yes")?;
    let operator = sidecar(&lab).spawn()?;
    assert_eq!(operator.exited().await?.code(), Some(1));
    operator.logged(&["somebody else's files"]).await?;
    assert_eq!(listing(&dir, ""), ["precious=yes"]);
    Ok(())
}

#[tokio::test]
async fn the_sidecar_asks_only_to_read_and_check_names_either_rule() -> Result<()> {
    let lab = Lab::start().await?;
    let installed = lab.install(&sidecar(&lab)).await?;
    let read = |what| json!({ "apiGroups": [""], "resources": [what], "verbs": ["list", "watch"] });
    assert_eq!(installed.objects("Role")[0]["rules"], json!(["configmaps", "secrets"].map(read)));
    assert_eq!(installed.check_each_rule().await?, 2);
    Ok(())
}
