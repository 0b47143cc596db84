//! `cargo xtask fuzz`.

use std::{ffi::OsString, fs, path::Path};

use anyhow::{Context as _, Result, bail};

use crate::{
    cargo::{self, program},
    tool,
    workspace::Workspace,
};

const VERSION: &str = "0.13.2";
const MINUTES: u16 = 10;
const COMPACT_SEEDS: &str = "fuzz/seeds/compact";
const STORED_STATES: &str = "crates/hearken-registry/tests/cycle/format_1";

/// Each target, and where it has seeds besides `fuzz/seeds/<target>`.
const TARGETS: &[(&str, &[&str])] = &[
    ("lines", &[]),
    ("pages", &[COMPACT_SEEDS]),
    ("compact", &[STORED_STATES]),
    ("partial", &[COMPACT_SEEDS, STORED_STATES]),
    ("paths", &[]),
    ("state", &[STORED_STATES]),
    ("kubeconfig", &[]),
];

pub(crate) fn run(workspace: &Workspace, args: &[&str]) -> Result<()> {
    let (chosen, minutes) = options(args)?;
    let tool = tool::pinned(workspace, "fuzz", VERSION)?;
    let (root, work) = (&workspace.root, workspace.target.join("fuzz"));
    // Cargo keeps the versions that it finds in a lock file, and adds only libFuzzer.
    fs::copy(root.join("Cargo.lock"), root.join("fuzz/Cargo.lock"))
        .context("cannot copy Cargo.lock to fuzz/")?;
    for (target, seeds) in TARGETS.iter().filter(|(name, _)| chosen.is_none_or(|one| one == *name))
    {
        let corpus = work.join("corpus").join(target);
        fs::create_dir_all(&corpus).with_context(|| format!("cannot make {}", corpus.display()))?;
        let mut command = program(&tool);
        // Sanitizers need a nightly compiler, and there is no unsafe code for them to check.
        command.args(["fuzz", "run", "--sanitizer=none", "--codegen-units=16", "--target-dir"]);
        // libFuzzer adds what it learns to the first folder, and only reads the others.
        command.arg(&work).arg(target).arg(corpus).arg(Path::new("fuzz/seeds").join(target));
        let mut dictionary = OsString::from("-dict=");
        dictionary.push(root.join("fuzz/dictionary.txt"));
        command.args(*seeds).arg("--").arg(dictionary);
        command.arg(format!("-max_total_time={}", u32::from(minutes) * 60));
        // An input that takes this many seconds is a find too.
        cargo::run(command.args(["-timeout=10", "-max_len=4096", "-print_final_stats=1"]))?;
    }
    Ok(())
}

fn options<'a>(args: &[&'a str]) -> Result<(Option<&'a str>, u16)> {
    let (target, minutes) = match *args {
        [] => (None, None),
        [target] => (Some(target), None),
        ["--minutes", minutes] => (None, Some(minutes)),
        [target, "--minutes", minutes] | ["--minutes", minutes, target] => {
            (Some(target), Some(minutes))
        }
        _ => bail!("usage: cargo xtask fuzz [target] [--minutes N]"),
    };
    let names = Vec::from_iter(TARGETS.iter().map(|(name, _)| *name));
    if let Some(name) = target.filter(|name| !names.contains(name)) {
        bail!("there is no fuzz target {name:?}; choose among {}", names.join(", "));
    }
    // libFuzzer takes zero for no limit.
    let minutes = minutes.map_or(Some(MINUTES), |text| text.parse().ok().filter(|n| *n > 0));
    Ok((target, minutes.context("--minutes takes a whole number from 1 to 65535")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_and_a_time_are_both_optional() {
        assert_eq!(options(&[]).unwrap(), (None, 10));
        assert_eq!(options(&["paths", "--minutes", "2"]).unwrap(), (Some("paths"), 2));
        for (args, word) in [(&["path"][..], "choose among"), (&["--minutes", "0"], "from 1")] {
            assert!(options(args).unwrap_err().to_string().contains(word));
        }
    }

    /// No ordinary build reads the fuzz package's manifest or its one-line programs.
    #[test]
    fn each_target_has_a_program_and_seeds() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let read = |path: &str| fs::read_to_string(root.join("fuzz").join(path)).unwrap();
        assert_eq!(read("Cargo.toml").matches("[[bin]]").count(), TARGETS.len());
        for (target, seeds) in TARGETS {
            let (file, own) = (format!("targets/{target}.rs"), format!("fuzz/seeds/{target}"));
            assert!(read("Cargo.toml").contains(&file), "{target}");
            assert!(read(&file).contains(&format!("hearken_fuzz::{target}(input)")), "{target}");
            assert!(read("src/lib.rs").contains(target), "{target}");
            assert!(seeds.iter().chain([&&*own]).all(|dir| root.join(dir).is_dir()), "{target}");
        }
    }
}
