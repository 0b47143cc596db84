//! The order in which the sources are tried.

use std::path::{Path, PathBuf};

use super::{cache::Entry, conda, debian::Apt, envtest, etcd, progress, tool::SearchPath};
use crate::error::{Error, Result};

const CONDA_VERSION: &str = "1.34.3";
/// Upstream publishes archives for only some patch releases, so this route has its own pin.
const ENVTEST_VERSION: &str = "1.34.1";

pub(super) struct Sources<'a> {
    pub(super) cache: PathBuf,
    pub(super) path: SearchPath<'a>,
    pub(super) envtest_index: &'a str,
    pub(super) kubernetes_version: Option<&'a str>,
}

/// A source's name, and the attempt to install from it.
type Attempt<'a> = (&'a str, &'a dyn Fn() -> Result<PathBuf>);

impl Sources<'_> {
    /// The directory of kube-apiserver. Only conda-forge has kube-controller-manager too.
    pub(super) fn kubernetes(&self) -> Result<PathBuf> {
        let version = self.kubernetes_version.unwrap_or(CONDA_VERSION);
        let archived = self.kubernetes_version.unwrap_or(ENVTEST_VERSION);
        let entry = Entry::new(&self.cache, &format!("conda-{version}"), "kube-apiserver");
        if let Some(dir) = entry.get().or_else(|| self.archive(archived).get()) {
            return Ok(dir);
        }
        let packages = ["kubernetes-server", "kubernetes-client"];
        first_of(
            "kube-apiserver",
            &[
                ("conda-forge", &|| self.conda(&entry, &packages, version)),
                ("the envtest archive", &|| self.download(archived)),
            ],
            "Install micromamba, mamba or conda, or set KUBEBUILDER_ASSETS to a directory that \
             holds etcd, kube-apiserver and kubectl.",
        )
    }

    /// An etcd that is new enough, by preference the one that came in the directory `kubernetes`.
    pub(super) fn current_etcd(&self, kubernetes: &Path) -> Result<PathBuf> {
        let checked = |dir: PathBuf| {
            let etcd = dir.join("etcd");
            etcd::check(&etcd).map(|()| etcd)
        };
        let debian = Entry::new(&self.cache, "debian-13-etcd", "etcd");
        let cached = [Some(kubernetes.into()), debian.get(), self.archive(ENVTEST_VERSION).get()];
        if let Some(etcd) = cached.into_iter().flatten().find_map(|dir| checked(dir).ok()) {
            return Ok(etcd);
        }
        let from_debian = || {
            let apt = Apt::find(self.path)?;
            debian.fill(|dir, _| apt.install(dir))
        };
        first_of(
            "a current etcd",
            &[
                ("Debian", &|| checked(from_debian()?)),
                ("the envtest archive", &|| checked(self.download(ENVTEST_VERSION)?)),
            ],
            "Set HEARKEN_ETCD to the path of one.",
        )
    }

    /// Only conda-forge offers a choice of versions.
    pub(super) fn etcd(&self, version: &str) -> Result<PathBuf> {
        let entry = Entry::new(&self.cache, &format!("conda-etcd-{version}"), "etcd");
        let install = || entry.get().map_or_else(|| self.conda(&entry, &["etcd"], version), Ok);
        let advice = "Unset HEARKEN_ETCD_VERSION, or set HEARKEN_ETCD to the path of that etcd.";
        Ok(first_of(&format!("etcd {version}"), &[("conda-forge", &install)], advice)?.join("etcd"))
    }

    fn conda(&self, entry: &Entry, packages: &[&str], version: &str) -> Result<PathBuf> {
        let tool = conda::find(self.path)?;
        entry.fill(|prefix, lock| conda::install(&tool, prefix, lock, packages, version))
    }

    fn archive(&self, version: &str) -> Entry {
        Entry::new(&self.cache, &format!("envtest-{version}"), "kube-apiserver")
    }

    fn download(&self, version: &str) -> Result<PathBuf> {
        self.archive(version).fill(|dir, _| envtest::install(self.envtest_index, version, dir))
    }
}

fn first_of(what: &str, attempts: &[Attempt<'_>], advice: &str) -> Result<PathBuf> {
    let mut failures = Vec::new();
    for (source, attempt) in attempts {
        if let Some(failure) = failures.last() {
            progress(format_args!("cannot install {what} {failure}"));
        }
        match attempt() {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("from {source}: {error}")),
        }
    }
    Err(Error::new(format!("cannot install {what}\n  {}\n{advice}", failures.join("\n  "))))
}
