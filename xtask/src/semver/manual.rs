//! Type-checks the programs in a revision's manual and examples against the working tree.
//!
//! rustc is called directly, on what `cargo check --all-targets` has built. A project of its own
//! would give the dependencies other features, and so compile them all again.

use std::{collections::BTreeMap, env, fs, path::Path, process::Command};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::{
    changelog::{Upgrades, advice},
    revision::Revision,
};
use crate::{
    cargo::{on_workspace, output, program},
    workspace::Workspace,
};

/// The package that compiles today's manual and examples. They may use it and its dependencies.
const HOST: &str = "hearken-tests";
const SOURCES: [&str; 4] = ["README.md", "crates/hearken/README.md", "docs", "examples"];

/// Returns a sentence for each program that no longer builds, unless the changelog names it.
pub(super) fn check(
    workspace: &Workspace,
    revision: &Revision,
    upgrades: &Upgrades,
) -> Result<Vec<String>> {
    let dir = tempfile::tempdir().context("cannot create a temporary directory")?;
    let programs = unpack(revision, dir.path())?;
    ensure!(!programs.is_empty(), "{} has no program in its manual", revision.commit());
    let libraries = libraries(workspace)?;

    let mut broken = Vec::new();
    for (name, file) in &programs {
        if !rustc(dir.path(), file).args(&libraries).status().context("cannot run rustc")?.success()
        {
            broken.push(name);
        }
    }
    let (all, built) = (programs.len(), programs.len() - broken.len());
    eprintln!("old-manual: {built} of the {all} programs of {} build", revision.commit());
    let unexplained = broken.into_iter().filter(|name| !upgrades.name(name));
    Ok(unexplained.map(|name| format!("{name} no longer builds: {}", advice(name))).collect())
}

/// Writes the programs under `dir`, and returns the name and the root file of each.
fn unpack(revision: &Revision, dir: &Path) -> Result<Vec<(String, String)>> {
    let write = |file: &str, text: &str| {
        let path = dir.join(file);
        let written =
            fs::create_dir_all(path.parent().unwrap_or(dir)).and_then(|()| fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    let mut programs = Vec::new();
    for file in revision.files(&SOURCES)? {
        if file.ends_with(".md") {
            for (line, block) in rust_blocks(&revision.read(&file)?) {
                let root = format!("{file}-{line}.rs");
                // The blank lines make rustc's line numbers those of the page.
                write(&root, &("\n".repeat(line - 1) + &as_program(&block)))?;
                programs.push((format!("{file}:{line}"), root));
            }
        } else if file.ends_with(".rs") {
            write(&file, &revision.read(&file)?)?;
            if let Some(example) = file.strip_suffix("/main.rs") {
                programs.push((example.to_owned(), file.clone()));
            }
        }
    }
    Ok(programs)
}

/// The blocks that rustdoc compiles, with their hidden lines, and the line that each one's fence is on.
fn rust_blocks(page: &str) -> Vec<(usize, String)> {
    let mut blocks = Vec::new();
    let mut lines = (1..).zip(page.lines().map(str::trim_start));
    while let Some((number, line)) = lines.next() {
        let Some(tags) = line.strip_prefix("```") else { continue };
        let code = lines.by_ref().map(|(_, line)| line).take_while(|line| *line != "```");
        let code = code.map(|line| if line == "#" { "" } else { line.trim_start_matches("# ") });
        let code = Vec::from_iter(code).join("\n");
        if tags.split(',').all(|tag| ["", "rust", "no_run", "should_panic"].contains(&tag.trim())) {
            blocks.push((number, code));
        }
    }
    blocks
}

/// Without a `main`, a block is the body of one. As a closure, it may end in `Ok::<_, E>(())`.
fn as_program(block: &str) -> String {
    match block.contains("fn main(") {
        true => format!("\n{block}\n"),
        false => format!("fn main() {{ let _ = || {{\n{block}\n}}; }}\n"),
    }
}

fn rustc(dir: &Path, file: &str) -> Command {
    let mut command = program(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    command.args([
        "--edition=2024",
        "--crate-name=program",
        "--emit=metadata",
        "--cap-lints=allow",
    ]);
    command.arg("--out-dir").arg(dir).arg(dir.join(file));
    command.arg(format!("--remap-path-prefix={}=", dir.display()));
    command
}

/// rustc's arguments for the crates that the programs may use.
fn libraries(workspace: &Workspace) -> Result<Vec<String>> {
    let host = workspace.packages.iter().find(|(_, package)| package.name == HOST);
    let (host_id, host) = host.with_context(|| format!("the workspace has no {HOST}"))?;
    let usable = host.dependencies.iter().chain(&host.dev_dependencies).chain([host_id]);

    let mut check = on_workspace("check");
    let messages =
        output(check.args(["--all-targets", "--message-format=json-render-diagnostics"]))?;
    let checked = BTreeMap::from_iter(messages.lines().filter_map(checked_library));

    let mut arguments = Vec::new();
    for (name, file) in usable.filter_map(|id| checked.get(id)) {
        let folder = Path::new(file).parent().context("a library is in no folder")?;
        arguments.push(format!("--extern={name}={file}"));
        arguments.push(format!("-Ldependency={}", folder.display()));
    }
    arguments.sort();
    arguments.dedup();
    Ok(arguments)
}

/// The package's id, and its library's name and metadata file. A copy that was built for a build
/// script or a macro may have other features, and is told apart by having an rlib too.
fn checked_library(message: &str) -> Option<(String, (String, String))> {
    let message: Value = serde_json::from_str(message).ok()?;
    let (target, is_test) = (&message["target"], message["profile"]["test"] == true);
    let [file] = &message["filenames"].as_array()?[..] else { return None };
    let library = (target["name"].as_str()?.into(), file.as_str()?.into());
    let id = message["package_id"].as_str()?.into();
    (target["kind"][0] == "lib" && !is_test).then_some((id, library))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rust_blocks_are_taken_with_their_hidden_lines() {
        let page = "# A\n```sh\nls\n```\n```rust,no_run\n# use a;\n#\n#[b]\n```\n\
                    ```rust,ignore\nc\n```\n  ```\n  d\n  ```\n";
        assert_eq!(rust_blocks(page), [(5, "use a;\n\n#[b]".into()), (13, "d".into())]);
    }

    #[test]
    fn a_block_builds_only_if_its_types_are_right() {
        let dir = tempfile::tempdir().unwrap();
        for (block, builds) in [
            ("fn main() { let _: u8 = 1; }", true),
            ("let _: u8 = \"1\".parse()?;\nOk::<_, std::num::ParseIntError>(())", true),
            ("let _: u8 = \"1\";", false),
            ("async fn never_called() { String::gone(); }", false),
        ] {
            fs::write(dir.path().join("block.rs"), as_program(block)).unwrap();
            let output = rustc(dir.path(), "block.rs").output().unwrap();
            assert_eq!(output.status.success(), builds, "{block}: {output:?}");
        }
    }
}
