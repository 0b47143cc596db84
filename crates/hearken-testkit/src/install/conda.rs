use std::{
    env,
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use super::progress;
use crate::error::{Context as _, Error, Result};

pub(super) fn find(search_path: Option<&OsStr>) -> Result<PathBuf> {
    let dirs: Vec<_> = search_path.into_iter().flat_map(env::split_paths).collect();
    ["micromamba", "mamba", "conda"]
        .iter()
        .flat_map(|tool| dirs.iter().map(move |dir| dir.join(tool)))
        .find(|path| path.is_file())
        .ok_or_else(|| Error::new("none of micromamba, mamba and conda is on PATH"))
}

pub(super) fn install(
    tool: &Path,
    prefix: &Path,
    lock: &File,
    kubernetes: &str,
    etcd: &str,
) -> Result<()> {
    let name = tool.display();
    progress(format_args!("installing Kubernetes {kubernetes} and etcd {etcd} with {name}"));
    let status = Command::new(tool)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .arg(format!("kubernetes-server=={kubernetes}"))
        .arg(format!("kubernetes-client=={kubernetes}"))
        .arg(format!("etcd=={etcd}"))
        // The tool shares the lock, so that if we are killed nobody installs beside it.
        .stdin(lock.try_clone().cannot("share the cache's lock")?)
        .stdout(std::io::stderr())
        .status()
        .cannot(format_args!("run {name}"))?;
    if status.success() { Ok(()) } else { Err(Error::new(format!("{name} failed ({status})"))) }
}
