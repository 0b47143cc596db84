//! `cargo xtask package-check`: uses the crates as a stranger does, from outside the checkout.

use std::{ffi::OsStr, fs, path::Path, time::Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use crate::{
    cargo::{cargo, output, program, run},
    workspace::Workspace,
};

const REQUIRED_FILES: [&str; 3] = ["README.md", "LICENSE-APACHE", "LICENSE-MIT"];

/// The project that is built. `SOURCE` in its manifest stands for where Hearken comes from.
const MANIFEST: &str = include_str!("../outsider/manifest.toml");
const SOURCES: [(&str, &str); 2] = [
    ("operator.rs", include_str!("../outsider/operator.rs")),
    ("handles.rs", include_str!("../outsider/handles.rs")),
];

pub(crate) fn check(workspace: &Workspace) -> Result<()> {
    let project = tempfile::Builder::new().prefix("hearken-outsider-").tempdir();
    let project = project.context("cannot create a temporary directory")?;
    let project = project.path();
    ensure!(!project.starts_with(&workspace.root), "TMPDIR must be outside the checkout");

    let began = Instant::now();
    from_packages(workspace, project).context("the operator from the packages failed")?;
    let packages = began.elapsed();
    let commit = from_git(workspace, project).context("the operator from git failed")?;
    eprintln!(
        "package-check: an operator handled an object when built from the working tree's packages \
         ({} s), and from commit {commit} ({} s)",
        packages.as_secs(),
        (began.elapsed() - packages).as_secs(),
    );
    Ok(())
}

fn from_packages(workspace: &Workspace, project: &Path) -> Result<()> {
    let mut package = cargo("package");
    // The operator's build verifies them, without compiling the dependencies once for each.
    package.args(["--locked", "--allow-dirty", "--no-verify"]);
    run(package.args(workspace.published().flat_map(|package| ["--package", &package.name])))?;

    let mut patches = String::from("[patch.crates-io]\n");
    for package in workspace.published() {
        let stem = format!("{}-{}", package.name, package.version);
        let archive = workspace.target.join("package").join(format!("{stem}.crate"));
        // Packaged files have a fixed date. Without -m, cargo would take an earlier build for fresh.
        run(program("tar").arg("-xzmf").arg(archive).arg("-C").arg(project))?;
        for name in REQUIRED_FILES {
            let packaged = fs::read(project.join(&stem).join(name));
            let packaged =
                packaged.with_context(|| format!("{stem} is packaged without {name}"))?;
            // A checkout without symlinks has the link's path in place of the text.
            ensure!(packaged.contains(&b'\n'), "{name} is not a whole text in the package {stem}");
        }
        patches += &format!("{} = {{ path = \"{stem}\" }}\n", package.name);
    }
    let facade = workspace.choose(&["hearken"])?[0];
    build_and_test(workspace, project, &format!("version = \"={}\"", facade.version), &patches)
}

/// Returns the commit. What is not committed is not seen.
fn from_git(workspace: &Workspace, project: &Path) -> Result<String> {
    let commit = output(program("git").args(["rev-parse", "HEAD"]))?.trim().to_owned();
    let source = format!("git = \"{}\", rev = \"{commit}\"", file_url(workspace.root.as_os_str()));
    build_and_test(workspace, project, &source, "")?;
    Ok(commit)
}

/// With the workspace's lock file, profiles and target directory, a dependency is compiled only if
/// the operator gives it other features than the workspace does, and then once for both builds.
fn build_and_test(
    workspace: &Workspace,
    project: &Path,
    source: &str,
    patches: &str,
) -> Result<()> {
    let read = |name: &str| {
        fs::read_to_string(workspace.root.join(name)).with_context(|| format!("cannot read {name}"))
    };
    let (lock, profiles) = (read("Cargo.lock")?, profiles(&read("Cargo.toml")?));
    let manifest = [&MANIFEST.replace("SOURCE", source), &profiles, patches].join("\n");
    for (name, text) in
        [("Cargo.toml", &*manifest), ("Cargo.lock", &lock)].into_iter().chain(SOURCES)
    {
        let path = project.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let in_project = |subcommand| {
        let mut command = cargo(subcommand);
        command.current_dir(project).env("CARGO_TARGET_DIR", &workspace.target);
        command
    };
    let args = ["--format-version=1", "--filter-platform=host-tuple"];
    let metadata: Value = serde_json::from_str(&output(in_project("metadata").args(args))?)?;
    for package in workspace.published() {
        let mut used = metadata["packages"].as_array().into_iter().flatten();
        let is_used = used.any(|used| used["name"] == *package.name);
        ensure!(is_used, "the operator in xtask/outsider does not use {}", package.name);
    }
    run(in_project("test").args(["--test", "handles"]))
}

/// The `[profile.*]` tables of a manifest.
fn profiles(manifest: &str) -> String {
    let mut is_profile = false;
    let lines = manifest.split_inclusive('\n').filter(|line| {
        if line.starts_with('[') {
            is_profile = line.starts_with("[profile.");
        }
        is_profile
    });
    lines.collect()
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
    fn only_the_profiles_of_a_manifest_are_taken() {
        let manifest =
            "[workspace]\na = 1\n[profile.dev]\nb = 2\n[lints]\nc = 3\n[profile.x.y]\nd = 4";
        assert_eq!(profiles(manifest), "[profile.dev]\nb = 2\n[profile.x.y]\nd = 4");
    }

    #[test]
    fn any_path_makes_a_url() {
        assert_eq!(file_url("/my code/#1/é\"".as_ref()), "file:///my%20code/%231/%C3%A9%22");
    }
}
