//! `cargo xtask package-check`: starts a project as a stranger does, outside the checkout.
//!
//! `hearken-new` is installed from the packages and from a git URL. Each copy generates a project
//! that takes Hearken from the same place. Both must pass clippy and their tests, unedited.

mod dev;
mod origins;
mod umbrella;

use std::{path::Path, process::Command, time::Instant};

use anyhow::{Context as _, Result, ensure};

use crate::{
    cargo::{self, cargo, program, run},
    workspace::Workspace,
};

const GENERATOR: &str = "hearken-new";
const PROJECTS: [&str; 2] = ["from-packages", "from-git"];

/// With `own_features`, the projects' dependencies get no feature from our workspace. That shows a
/// feature that the template forgets to ask for, but most dependencies are then compiled anew.
pub(crate) fn check(workspace: &Workspace, own_features: bool) -> Result<()> {
    let began = Instant::now();
    let temporary = tempfile::Builder::new().prefix("hearken-package-check-").tempdir();
    let temporary = temporary.context("cannot create a temporary directory")?;
    let dir = temporary.path().canonicalize()?;
    ensure!(!dir.starts_with(&workspace.root), "TMPDIR must be outside the checkout");
    let (packages, projects) = (dir.join("packages"), dir.join("projects"));

    let unpacked = origins::packages(workspace, &packages)?;
    let generator = unpacked.get(GENERATOR).context("the generator is not published")?;
    generate(&projects.join(PROJECTS[0]), cargo("install").arg("--path").arg(generator))?;
    let url = origins::repository(workspace, &dir.join("hearken.git"))?;
    generate(&projects.join(PROJECTS[1]), cargo("install").args(["--git", &url, GENERATOR]))?;
    umbrella::write(workspace, &projects, &unpacked, own_features)?;

    let in_projects = |subcommand| {
        let mut command = cargo(subcommand);
        command.current_dir(&projects).env("CARGO_TARGET_DIR", &workspace.target);
        // `cargo clippy` does just this, but would compile Hearken's crates once more.
        command.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "-Dwarnings");
        command
    };
    umbrella::check_sources(&mut in_projects("metadata"), &unpacked, &url)?;
    // The first builds everything, so that both copies of Hearken compile side by side.
    let all = ["--workspace", "--no-run", "--lib", "--bins", "--test", "*"];
    let built = cargo::build(in_projects("test").args(all))?;
    run(in_projects("test").arg("--workspace"))?;
    if own_features {
        // As the image builds it: without the features that the tests and the umbrella turn on.
        run(in_projects("check").args(["--package", PROJECTS[1]]))?;
    }

    let project = projects.join(PROJECTS[1]);
    let dev = built.iter().find(|it| it.target == "dev" && it.manifest.starts_with(&project));
    dev::check(&dev.context("the project has no target named dev")?.path, &project)?;
    eprintln!(
        "package-check: new projects from the packages and from a git URL pass clippy and their \
         tests, and `cargo dev` serves an object and cleans up ({} s)",
        began.elapsed().as_secs(),
    );
    Ok(())
}

/// Installs the generator with `install`, and lets it choose where `project` gets Hearken from.
fn generate(project: &Path, install: &mut Command) -> Result<()> {
    let root = tempfile::tempdir().context("cannot create a temporary directory")?;
    run(install.args(["--locked", "--debug", "--root"]).arg(root.path()))?;
    run(program(root.path().join("bin").join(GENERATOR)).arg(project))
}
