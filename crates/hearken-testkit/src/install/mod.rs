//! Finds the control plane's binaries, and fetches them if need be.

mod cache;
mod conda;
mod debian;
mod download;
mod envtest;
mod etcd;
mod sources;
mod tool;

use std::{
    env,
    ffi::OsString,
    fmt,
    io::Write as _,
    path::{Path, PathBuf},
};

use self::{sources::Sources, tool::SearchPath};
use crate::error::{Error, Result};

const ENVTEST_INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";

/// Finds etcd, kube-apiserver and their companions.
///
/// It tries, in order: the [assets](Self::assets) directory; its cache; conda-forge, through
/// `micromamba`, `mamba` or `conda`; and the upstream envtest archive, whose checksum it verifies.
/// Unless you choose one, etcd is 3.5.13 or later, from that archive or from Debian's package.
/// Any number of processes may install at once.
///
/// | Program | Source | Version | Needs |
/// |---|---|---|---|
/// | kube-apiserver, kubectl, kube-controller-manager | conda-forge | 1.34.3 | `micromamba`, `mamba` or `conda` on `PATH`, on x86-64 |
/// | kube-apiserver, kubectl | The envtest archive of kubernetes-sigs/controller-tools, checked against the SHA-512 in that project's index | 1.34.1 | Linux or macOS, on x86-64 or ARM |
/// | etcd | The archive that kube-apiserver came in | | |
/// | etcd | Debian 13's `etcd-server`, unpacked from the mirror that apt uses. This needs no root, and installs nothing in the system | 3.5.16 | Debian 12 or 13 |
/// | etcd | The envtest archive for 1.34.1 | | |
///
/// Downloads trust the system's root certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`
/// if either is set. They go through the proxy in the first of `ALL_PROXY`, `HTTPS_PROXY` and
/// `HTTP_PROXY` that is set, except to loopback and to the hosts in `NO_PROXY`. The kit's own tests
/// run on x86-64 Linux. For the other platforms, they check only that it asks for the right
/// archive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Installer {
    assets: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    kubernetes_version: Option<String>,
    etcd_version: Option<String>,
    etcd: Option<PathBuf>,
    search_path: Option<OsString>,
    envtest_index: Option<String>,
}

impl Installer {
    /// An installer that takes its settings from the environment. Each method names its variable.
    ///
    /// [`Installer::default`] ignores the environment.
    pub fn from_env() -> Self {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty());
        let path = |name| var(name).map(PathBuf::from);
        let text = |name| var(name).map(|value| value.to_string_lossy().into_owned());
        let user_cache = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self {
            assets: path("KUBEBUILDER_ASSETS"),
            cache_dir: path("HEARKEN_CACHE_DIR").or_else(|| Some(user_cache?.join("hearken"))),
            kubernetes_version: text("HEARKEN_KUBERNETES_VERSION"),
            etcd_version: text("HEARKEN_ETCD_VERSION"),
            etcd: path("HEARKEN_ETCD"),
            search_path: var("PATH"),
            envtest_index: text("HEARKEN_ENVTEST_INDEX"),
        }
    }

    /// A directory that already holds the binaries, whatever their versions (`KUBEBUILDER_ASSETS`).
    pub fn assets(mut self, dir: impl Into<PathBuf>) -> Self {
        self.assets = Some(dir.into());
        self
    }

    /// Where installed binaries are kept (`HEARKEN_CACHE_DIR`, else `hearken` in the user's cache).
    pub fn cache_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.cache_dir = Some(dir.into());
        self
    }

    /// The version of Kubernetes, such as `1.29.4` (`HEARKEN_KUBERNETES_VERSION`).
    pub fn kubernetes_version(mut self, version: impl Into<String>) -> Self {
        self.kubernetes_version = Some(version.into());
        self
    }

    /// The version of etcd (`HEARKEN_ETCD_VERSION`). Only conda-forge offers a choice.
    pub fn etcd_version(mut self, version: impl Into<String>) -> Self {
        self.etcd_version = Some(version.into());
        self
    }

    /// An etcd binary to use in place of the one that was found (`HEARKEN_ETCD`).
    pub fn etcd(mut self, path: impl Into<PathBuf>) -> Self {
        self.etcd = Some(path.into());
        self
    }

    /// Where to look for `micromamba`, `mamba`, `conda`, `apt-get` and `dpkg-deb` (`PATH`).
    pub fn search_path(mut self, path: impl Into<OsString>) -> Self {
        self.search_path = Some(path.into());
        self
    }

    /// The URL of a mirror's `envtest-releases.yaml` (`HEARKEN_ENVTEST_INDEX`).
    pub fn envtest_index(mut self, url: impl Into<String>) -> Self {
        self.envtest_index = Some(url.into());
        self
    }

    /// Returns the binaries. It blocks while it fetches them, and shows progress on stderr.
    pub fn install(&self) -> Result<Binaries> {
        let etcd = self.etcd.as_deref().map(absolute).transpose()?;
        if let Some(etcd) = etcd.as_ref().filter(|etcd| !etcd.is_file()) {
            let etcd = etcd.display();
            return Err(Error::new(format!(
                "the chosen etcd (HEARKEN_ETCD), {etcd}, is not a file"
            )));
        }
        if let Some(dir) = &self.assets {
            let binaries = Binaries::in_dir(&absolute(dir)?, etcd).map_err(|error| {
                Error::new(format!("{error}; correct KUBEBUILDER_ASSETS, or unset it"))
            })?;
            // Such a directory is often set for another project, and then nobody chose its etcd.
            if let (None, Err(error)) = (&self.etcd, etcd::check(&binaries.etcd)) {
                progress(format_args!("in KUBEBUILDER_ASSETS, {error}"));
            }
            return Ok(binaries);
        }

        let etcd_version = self.etcd_version.as_deref().map(version).transpose()?;
        let sources = self.sources()?;
        let dir = sources.kubernetes()?;
        let etcd = match (etcd, etcd_version) {
            (Some(path), _) => path,
            (None, Some(version)) => sources.etcd(version)?,
            (None, None) => sources.current_etcd(&dir)?,
        };
        Binaries::in_dir(&dir, Some(etcd))
    }

    fn sources(&self) -> Result<Sources<'_>> {
        let cache = self.cache_dir.as_deref().ok_or_else(|| {
            Error::new("there is no directory to keep the binaries in; set HEARKEN_CACHE_DIR")
        })?;
        Ok(Sources {
            cache: absolute(cache)?,
            path: SearchPath(self.search_path.as_deref()),
            envtest_index: self.envtest_index.as_deref().unwrap_or(ENVTEST_INDEX),
            kubernetes_version: self.kubernetes_version.as_deref().map(version).transpose()?,
        })
    }
}

/// The paths of a control plane's programs.
#[derive(Clone, Debug)]
pub struct Binaries {
    etcd: PathBuf,
    apiserver: PathBuf,
    controller_manager: Option<PathBuf>,
    kubectl: Option<PathBuf>,
}

impl Binaries {
    fn in_dir(dir: &Path, etcd: Option<PathBuf>) -> Result<Self> {
        let find = |name| Some(dir.join(name)).filter(|path| path.is_file());
        let require =
            |name| find(name).ok_or_else(|| Error::new(format!("{} has no {name}", dir.display())));
        Ok(Self {
            apiserver: require("kube-apiserver")?,
            etcd: etcd.map_or_else(|| require("etcd"), Ok)?,
            controller_manager: find("kube-controller-manager"),
            kubectl: find("kubectl"),
        })
    }

    /// The path of etcd.
    pub fn etcd(&self) -> &Path {
        &self.etcd
    }

    /// The path of kube-apiserver.
    pub fn apiserver(&self) -> &Path {
        &self.apiserver
    }

    /// The path of kube-controller-manager, which envtest archives lack.
    pub fn controller_manager(&self) -> Option<&Path> {
        self.controller_manager.as_deref()
    }

    /// The path of kubectl, which only an assets directory can lack.
    pub fn kubectl(&self) -> Option<&Path> {
        self.kubectl.as_deref()
    }
}

/// A version becomes part of a path and of a package spec, so it is held to a strict form.
fn version(text: &str) -> Result<&str> {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if bare.split('.').count() == 3 && bare.split('.').all(number) {
        Ok(bare)
    } else {
        Err(Error::new(format!("{text:?} is not a version; give three numbers, as in 1.34.3")))
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    use crate::error::Context as _;
    std::path::absolute(path).cannot(format_args!("resolve the path {path:?}"))
}

/// Bypasses the test harness's capture, which would hide why the first test takes so long.
fn progress(message: impl fmt::Display) {
    let _ = writeln!(std::io::stderr(), "hearken-testkit: {message}");
}
