//! Keeps a folder equal to the keys of labelled ConfigMaps and Secrets. It only lists and watches.

mod folder;

use std::{path::PathBuf, pin::pin, process::ExitCode};

use clap::Parser;
use folder::{Files, Folder};
use futures::{StreamExt as _, stream::select};
use hearken::{Cache, Operator, OperatorContext, Result, ResultExt as _};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, ResourceExt as _};

/// An object opts in by setting this label to `true`.
const LABEL: &str = "sidecar.example.com/files";
/// An annotation that names a subfolder for the object's files.
const SUBFOLDER: &str = "sidecar.example.com/folder";

/// Writes the keys of labelled ConfigMaps and Secrets as files.
#[derive(Parser)]
struct Cli {
    /// The folder to fill. Whatever no object asks for is removed from it
    #[arg(long, env = "FOLDER", default_value = "/config", global = true)]
    folder: PathBuf,
    #[command(flatten)]
    hearken: hearken::Args,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    Operator::new("sidecar.example.com")
        .read_only()
        .state(Folder::new(cli.folder))
        .on(Cache::<ConfigMap>::new().label(LABEL, "true"))
        .on(Cache::<Secret>::new().label(LABEL, "true"))
        .on_startup("claim", |cx| async move { cx.state::<Folder>()?.claim().permanent() })
        // Not sooner, or a half-filled cache would remove files that are still wanted.
        .on_synced("mirror", mirror)
        .main_with(cli.hearken)
        .await
}

/// Each round starts from all the objects. That one rule covers a renamed key, a lost label, a
/// deletion, and whatever happened while the sidecar was down.
async fn mirror(cx: OperatorContext) -> Result<()> {
    let (maps, secrets) = (cx.store::<ConfigMap>()?, cx.store::<Secret>()?);
    let mut changes = pin!(select(maps.changes(), secrets.changes()).take_until(cx.stopped()));
    while changes.next().await.is_some() {
        let mut files = Files::default();
        for map in maps.list() {
            let text = map.data.iter().flatten().map(|(key, text)| (key, text.as_bytes()));
            let binary = map.binary_data.iter().flatten().map(|(key, bytes)| (key, &*bytes.0));
            add(&mut files, &map, text.chain(binary));
        }
        for secret in secrets.list() {
            let data = secret.data.iter().flatten().map(|(key, bytes)| (key, &*bytes.0));
            add(&mut files, &secret, data);
        }
        let folder = cx.state::<Folder>()?;
        tokio::task::spawn_blocking(move || folder.make_equal(&files)).await??;
    }
    Ok(())
}

/// A key that cannot be a file is skipped, so that one bad object does not hold up the others.
fn add<'a, K: Resource<DynamicType = ()>>(
    files: &mut Files,
    object: &K,
    keys: impl Iterator<Item = (&'a String, &'a [u8])>,
) {
    let subfolder = object.annotations().get(SUBFOLDER).map(String::as_str);
    for (key, content) in keys {
        if let Err(cause) = files.add(subfolder, key, content) {
            let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
            tracing::warn!(%kind, namespace, name, key, cause, "skipping a key");
        }
    }
}
