//! `cargo xtask semver`: holds the working tree to the promises that a revision made.

mod api;
mod changelog;
mod manual;
mod report;
mod revision;

use anyhow::{Result, ensure};

use self::{changelog::Upgrades, revision::Revision};
use crate::workspace::Workspace;

pub(crate) fn check(workspace: &Workspace, revision: &str, crates: &[&str]) -> Result<()> {
    let packages = workspace.choose(crates)?;
    let revision = Revision::resolve(&workspace.root, revision)?;
    let upgrades = Upgrades::since(&revision)?;
    let fixtures = revision.altered_fixtures()?.into_iter();
    let mut problems =
        Vec::from_iter(fixtures.map(|path| format!("the fixture {path} was changed or deleted")));
    problems.extend(manual::check(workspace, &revision, &upgrades)?);
    problems.extend(api::check(workspace, &packages, &revision, &upgrades)?);
    conclude(&revision, &problems)?;
    eprintln!("semver: the fixtures are intact, and every break has its upgrade step");
    Ok(())
}

/// `cargo xtask old-manual`.
pub(crate) fn check_manual(workspace: &Workspace, revision: &str) -> Result<()> {
    let revision = Revision::resolve(&workspace.root, revision)?;
    conclude(&revision, &manual::check(workspace, &revision, &Upgrades::since(&revision)?)?)
}

fn conclude(revision: &Revision, problems: &[String]) -> Result<()> {
    let list = problems.join("\n  ");
    ensure!(problems.is_empty(), "what {} promised is broken\n  {list}", revision.commit());
    Ok(())
}
