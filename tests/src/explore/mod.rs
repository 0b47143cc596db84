//! The crash explorations that must find nothing: the children style's, and each example's.

mod exports;
mod workloads;

use std::{collections::BTreeMap, fs, process::Command};

use anyhow::{Result, ensure};
use hearken_testkit::{ControlPlane, Exploration, Launcher, Report, Run};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

pub use self::workloads::{create, delete, patch};
use crate::{process::binary, widget_crd};

/// An operator of ours that is explored as a process, with the kit's default settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[expect(missing_docs, reason = "each is named for its program")]
pub enum Subject {
    ChildrenStyle,
    ConfigSidecar,
    ImageWatcher,
    SecretCopier,
    SecretExporter,
    TenantOperator,
}

impl Subject {
    /// Tries every plan.
    pub async fn explore(self) -> Result<Report> {
        // An operator that serves all namespaces would meddle with other tests.
        let private;
        let plane = if self == Self::SecretCopier {
            private = ControlPlane::start().await?;
            &private
        } else {
            ControlPlane::shared().await?
        };
        Ok(self.prepare(plane).await?.await?)
    }

    async fn prepare(self, plane: &ControlPlane) -> Result<Exploration<'_>> {
        Ok(match self {
            Self::ChildrenStyle => {
                plane.install_crd(&widget_crd()).await?;
                let operator = program("widget-operator", &["--style", "children"])?;
                plane.explore(operator, workloads::widget)
            }
            Self::ConfigSidecar => {
                let path = binary("config-sidecar")?;
                let operator = Launcher::process(move |run| {
                    let mut command = Command::new(&path);
                    command.arg("--folder").arg(run.dir());
                    command
                });
                plane
                    .explore(operator, workloads::files)
                    .check("the folder matches", folder_matches)
            }
            Self::ImageWatcher => plane.explore(program("image-watcher", &[])?, workloads::images),
            Self::SecretCopier => {
                plane.explore(installed(plane, "secret-copier").await?, workloads::copies)
            }
            Self::SecretExporter => {
                let (operator, direct) =
                    (installed(plane, "secret-exporter").await?, plane.kubeconfig());
                let also_direct = direct.clone();
                plane
                    .explore(operator, move |run| exports::workload(run, direct.clone()))
                    .check("the copy matches", move |run| {
                        exports::copy_matches(run, also_direct.clone())
                    })
            }
            Self::TenantOperator => {
                plane.explore(installed(plane, "tenant-operator").await?, workloads::tenant)
            }
        })
    }
}

/// Starts a binary of this package.
pub fn program(name: &str, args: &[&str]) -> Result<Launcher> {
    let (path, args) = (binary(name)?, Vec::from_iter(args.iter().map(ToString::to_string)));
    Ok(Launcher::process(move |_| {
        let mut command = Command::new(&path);
        command.args(&args);
        command
    }))
}

/// Installs the program's CRDs.
async fn installed(plane: &ControlPlane, name: &str) -> Result<Launcher> {
    let mut command = tokio::process::Command::new(binary(name)?);
    let printed = command.args(["manifests", "--only", "crds"]).env_clear().output().await?;
    ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
    plane.apply_manifest("default", &String::from_utf8(printed.stdout)?).await?;
    program(name, &[])
}

async fn folder_matches(run: Run) -> Result<()> {
    let labelled = kube::api::ListParams::default().labels("sidecar.example.com/files=true");
    let maps = Api::<ConfigMap>::default_namespaced(run.client()).list(&labelled).await?;
    let wanted = BTreeMap::from_iter(maps.into_iter().filter_map(|map| map.data).flatten());
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(run.dir())? {
        let entry = entry?;
        files.insert(entry.file_name().display().to_string(), fs::read_to_string(entry.path())?);
    }
    files.remove("..config-sidecar");
    ensure!(files == wanted, "the folder holds {files:?}, not {wanted:?}");
    Ok(())
}
