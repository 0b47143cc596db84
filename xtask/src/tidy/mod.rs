//! `cargo xtask tidy`: the rules of the workspace's structure that the compiler does not check.

mod cycles;
mod docs;
mod engine;
mod files;
#[cfg(test)]
mod fixture;
mod json;
mod layers;
mod source;

use anyhow::{Context as _, Result, ensure};

use self::source::Crate;
use crate::workspace::Workspace;

pub(crate) fn run(workspace: &Workspace) -> Result<()> {
    let root = &workspace.root;
    let mut problems = layers::check(workspace);
    problems.extend(files::too_long(root).context("cannot read the source files")?);
    problems.extend(files::hidden_items(&root.join("crates"))?);
    problems.extend(docs::check(root)?);
    for package in workspace.members() {
        for crate_root in &package.crate_roots {
            let source = Crate::load(crate_root)?;
            problems.extend(cycles::check(&source));
            if package.is_published && !json::EXEMPT.contains(&&*package.name) {
                problems.extend(json::check(&source));
            }
            if package.name == engine::PACKAGE {
                problems.extend(engine::check(&source)?);
            }
        }
    }
    let report = problems.join("\n  ").replace(&format!("{}/", root.display()), "");
    ensure!(problems.is_empty(), "the workspace is not tidy\n  {report}");
    eprintln!("tidy: dependencies, imports, files and docs all keep to the rules");
    Ok(())
}
