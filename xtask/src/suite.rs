//! `cargo xtask test`.

use std::{collections::BTreeSet, env, fs, process::Command};

use anyhow::{Context as _, Result, bail, ensure};

use crate::{
    cargo::{self, Executable, on_workspace, run},
    workspace::{Package, Workspace},
};

/// The package whose integration tests cross all the crates.
const END_TO_END: &str = "hearken-tests";

/// The part of one package's tests that a suite stands for.
struct Suite<'a> {
    name: String,
    package: &'a Package,
    is_module: bool,
}

pub(crate) fn run_all(filter: &[&str]) -> Result<()> {
    install()?;
    cargo_test(&[], filter)
}

pub(crate) fn run_one(workspace: &Workspace, name: &str, filter: &[&str]) -> Result<()> {
    match name {
        "unit" => return cargo_test(&["--lib", "--bins"], filter),
        "doc" => return install().and_then(|()| cargo_test(&["--doc"], filter)),
        _ => {}
    }
    let suites = suites(workspace)?;
    // A crate and an end-to-end module may share a name. Both run then.
    let chosen: Vec<_> = suites.iter().filter(|suite| suite.name == name).collect();
    if chosen.is_empty() {
        let names = |modules| {
            let suites = suites.iter().filter(|suite| suite.is_module == modules);
            let names: BTreeSet<_> = suites.map(|suite| suite.name.as_str()).collect();
            Vec::from_iter(names).join(", ")
        };
        let (crates, modules) = (names(false), names(true));
        bail!(
            "there is no suite {name:?}; choose one of these\n  \
             by kind:    unit, doc\n  by crate:   {crates}\n  end to end: {modules}"
        );
    }
    install()?;
    let ran = chosen.iter().map(|suite| suite.run(filter)).sum::<Result<usize>>()?;
    ensure!(ran > 0, "the suite {name:?} has no test that matches {:?}", filter.join(" "));
    Ok(())
}

impl Suite<'_> {
    /// Returns how many tests ran. It runs the binaries itself, since `cargo test --package` would
    /// compile the dependencies again with other features.
    fn run(&self, filter: &[&str]) -> Result<usize> {
        let mut build = on_workspace("test");
        build.arg("--no-run");
        if !self.is_module {
            build.args(["--lib", "--bins"]);
        }
        for (test, _) in &self.package.tests {
            build.args(["--test", test]);
        }
        let prefix = if self.is_module { format!("{}::", self.name) } else { String::new() };
        let mut ran = 0;
        for executable in cargo::build(&mut build)? {
            if !executable.is_test || executable.manifest != self.package.manifest {
                continue;
            }
            let list = cargo::output(self.command(&executable)?.arg("--list").args(filter))?;
            let tests = tests_under(&prefix, &list);
            if !tests.is_empty() {
                let filter = filter.iter().filter(|word| **word != "--exact");
                run(self.command(&executable)?.args(filter).arg("--exact").args(&tests))?;
                ran += tests.len();
            }
        }
        Ok(ran)
    }

    fn command(&self, executable: &Executable) -> Result<Command> {
        let dir = self.package.manifest.parent().context("a manifest has no directory")?;
        let mut command = Command::new(&executable.path);
        for_tests(&mut command)
            .current_dir(dir)
            .env("CARGO_MANIFEST_DIR", dir)
            .env("CARGO_MANIFEST_PATH", &self.package.manifest)
            .env("CARGO_PKG_NAME", &self.package.name);
        Ok(command)
    }
}

fn suites(workspace: &Workspace) -> Result<Vec<Suite<'_>>> {
    let mut suites = Vec::new();
    for package in workspace.members() {
        let name = package.name.strip_prefix("hearken-").unwrap_or(&package.name).into();
        suites.push(Suite { name, package, is_module: false });
        for (_, root) in package.tests.iter().filter(|_| package.name == END_TO_END) {
            let source = fs::read_to_string(root)
                .with_context(|| format!("cannot read {}", root.display()))?;
            let modules = modules(&source);
            suites.extend(modules.map(|name| Suite {
                name: name.into(),
                package,
                is_module: true,
            }));
        }
    }
    Ok(suites)
}

fn modules(source: &str) -> impl Iterator<Item = &str> {
    source.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
}

/// Picks names from the output of a test binary's `--list`.
fn tests_under<'a>(prefix: &str, list: &'a str) -> Vec<&'a str> {
    let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
    names.filter(|name| name.starts_with(prefix)).collect()
}

fn install() -> Result<()> {
    run(cargo::lab()?.arg("install"))
}

fn cargo_test(targets: &[&str], filter: &[&str]) -> Result<()> {
    let mut command = on_workspace("test");
    run(for_tests(&mut command).arg("--no-fail-fast").args(targets).arg("--").args(filter))
}

fn for_tests(command: &mut Command) -> &mut Command {
    // Integration tests mostly wait, so two cores can carry six. Many more would start more control
    // planes at once than a small machine can.
    let threads = env::var_os("RUST_TEST_THREADS").unwrap_or_else(|| "6".into());
    // Some handlers panic on purpose. Resolving a backtrace's symbols blocks their thread for
    // seconds, under a lock that every other backtrace in the process waits for.
    let backtrace = env::var_os("HEARKEN_TEST_BACKTRACE").unwrap_or_else(|| "0".into());
    command
        .env("RUST_TEST_THREADS", threads)
        .env("RUST_BACKTRACE", backtrace)
        .env_remove("RUST_LIB_BACKTRACE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suites_are_the_modules_of_the_root_file() {
        let source = "//! mod doc;\nmod founding;\n// mod old;\nmod load;\n";
        assert_eq!(modules(source).collect::<Vec<_>>(), ["founding", "load"]);
    }

    #[test]
    fn a_module_does_not_take_the_tests_of_one_with_a_longer_name() {
        let list =
            "load::a: test\nreload::b: test\nwatch::load::c: test\n\n3 tests, 0 benchmarks\n";
        assert_eq!(tests_under("load::", list), ["load::a"]);
        assert_eq!(tests_under("", list).len(), 3);
    }
}
