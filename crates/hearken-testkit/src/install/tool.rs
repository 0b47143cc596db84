//! Finds and runs the package managers.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::Command,
};

use crate::error::{Context as _, Error, Result};

#[derive(Clone, Copy)]
pub(super) struct SearchPath<'a>(pub(super) Option<&'a OsStr>);

impl SearchPath<'_> {
    /// The first of `names` that is there.
    pub(super) fn find(self, names: &[&str]) -> Result<PathBuf> {
        let dirs: Vec<_> = self.0.into_iter().flat_map(env::split_paths).collect();
        names
            .iter()
            .flat_map(|name| dirs.iter().map(move |dir| dir.join(name)))
            .find(|path| path.is_file())
            .ok_or_else(|| Error::new(format!("PATH has no {}", names.join(" or "))))
    }
}

/// What `command` prints, or what it complains of.
pub(super) fn output(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program()).display().to_string();
    let output = command.output().cannot(format_args!("run {name}"))?;
    if !output.status.success() {
        let (status, complaint) = (output.status, String::from_utf8_lossy(&output.stderr));
        return Err(Error::new(format!("{name} failed ({status}): {}", complaint.trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
