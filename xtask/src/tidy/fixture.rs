//! Source trees for the tests of the rules.

use std::fs;

use tempfile::TempDir;

use super::source::Crate;

/// A directory with these files, each given by its path and its text.
pub(super) fn tree(files: &[(&str, &str)]) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

/// What `rule` finds in the crate whose root is `lib.rs`, with paths relative to that.
pub(super) fn problems(files: &[(&str, &str)], rule: fn(&Crate) -> Vec<String>) -> Vec<String> {
    let dir = tree(files);
    let problems = rule(&Crate::load(&dir.path().join("lib.rs")).unwrap());
    let prefix = format!("{}/", dir.path().display());
    problems.iter().map(|problem| problem.replace(&prefix, "")).collect()
}
