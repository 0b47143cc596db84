use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use super::{progress, tool::SearchPath};
use crate::error::{Context as _, Error, Result};

pub(super) fn find(path: SearchPath<'_>) -> Result<PathBuf> {
    path.find(&["micromamba", "mamba", "conda"])
}

pub(super) fn install(
    tool: &Path,
    prefix: &Path,
    lock: &File,
    packages: &[&str],
    version: &str,
) -> Result<()> {
    let name = tool.display();
    progress(format_args!("installing {} {version} with {name}", packages.join(" and ")));
    let status = Command::new(tool)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages.iter().map(|package| format!("{package}=={version}")))
        // The tool shares the lock, so that if we are killed nobody installs beside it.
        .stdin(lock.try_clone().cannot("share the cache's lock")?)
        .stdout(std::io::stderr())
        .status()
        .cannot(format_args!("run {name}"))?;
    if status.success() { Ok(()) } else { Err(Error::new(format!("{name} failed ({status})"))) }
}
