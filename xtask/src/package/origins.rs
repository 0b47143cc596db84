//! The two places from which a user gets Hearken, both made from the working tree.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};

use crate::{
    cargo::{cargo, program, run},
    workspace::Workspace,
};

const REQUIRED_FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

/// The folder of each unpacked package, by its name.
pub(super) type Unpacked = BTreeMap<String, PathBuf>;

/// Packages each published crate, and unpacks it in `dir`.
pub(super) fn packages(workspace: &Workspace, dir: &Path) -> Result<Unpacked> {
    let mut package = cargo("package");
    // The projects' build verifies them, without compiling the dependencies once for each.
    package.args(["--locked", "--allow-dirty", "--no-verify"]);
    run(package.args(workspace.published().flat_map(|package| ["--package", &package.name])))?;

    fs::create_dir(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let mut unpacked = Unpacked::new();
    for package in workspace.published() {
        let stem = format!("{}-{}", package.name, package.version);
        let archive = workspace.target.join("package").join(format!("{stem}.crate"));
        // Packaged files have a fixed date. Without -m, cargo would take an earlier build for fresh.
        run(program("tar").arg("-xzmf").arg(archive).arg("-C").arg(dir))?;
        for name in REQUIRED_FILES {
            let packaged = fs::read(dir.join(&stem).join(name));
            let packaged =
                packaged.with_context(|| format!("{stem} is packaged without {name}"))?;
            // A checkout without symlinks has the link's path in place of the text.
            ensure!(packaged.contains(&b'\n'), "{name} is not a whole text in the package {stem}");
        }
        unpacked.insert(package.name.clone(), dir.join(stem));
    }
    Ok(unpacked)
}

/// Commits the working tree to a new repository, and returns its URL. The checkout's own would lack
/// what is not committed yet, and cargo cannot fetch from it if it is shallow.
pub(super) fn repository(workspace: &Workspace, dir: &Path) -> Result<String> {
    let git = || {
        let mut git = program("git");
        git.env("GIT_DIR", dir).env("GIT_WORK_TREE", &workspace.root);
        // A hook's index, and the user's wish to sign commits, are not for this repository.
        git.env_remove("GIT_INDEX_FILE").env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=package-check", "-c", "user.email="]);
        git
    };
    run(git().args(["init", "--quiet", "--initial-branch=main"]))?;
    run(git().args(["add", "--all"]))?;
    run(git().args(["commit", "--quiet", "--message=The working tree"]))?;
    Ok(file_url(dir.as_os_str()))
}

fn file_url(path: &OsStr) -> String {
    let escape = |byte: &u8| match byte.is_ascii_alphanumeric() || b"/-._".contains(byte) {
        true => char::from(*byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    format!("file://{}", String::from_iter(path.as_encoded_bytes().iter().map(escape)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_makes_a_url() {
        assert_eq!(file_url("/my code/#1/é\"".as_ref()), "file:///my%20code/%231/%C3%A9%22");
    }
}
