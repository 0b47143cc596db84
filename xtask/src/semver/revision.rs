//! The files of an earlier commit.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, Result};

use crate::cargo::{output, program};

pub(super) struct Revision {
    root: PathBuf,
    commit: String,
}

impl Revision {
    pub(super) fn resolve(root: &Path, name: &str) -> Result<Self> {
        let mut resolve = git(root);
        resolve.args(["rev-parse", "--verify", "--quiet", "--end-of-options"]);
        let commit = output(resolve.arg(format!("{name}^{{commit}}")))
            .with_context(|| format!("{name:?} is not a commit of this repository"))?;
        Ok(Self { root: root.into(), commit: commit.trim().into() })
    }

    pub(super) fn commit(&self) -> &str {
        &self.commit
    }

    /// The working tree.
    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The files that it has at or under `paths`.
    pub(super) fn files(&self, paths: &[&str]) -> Result<Vec<String>> {
        let list = ["ls-tree", "-r", "-z", "--name-only", &self.commit, "--"];
        names(git(&self.root).args(list).args(paths))
    }

    pub(super) fn read(&self, path: &str) -> Result<String> {
        output(git(&self.root).args(["cat-file", "blob", &format!("{}:{path}", self.commit)]))
    }

    pub(super) fn has_crate(&self, name: &str) -> Result<bool> {
        let entry = format!("name = \"{name}\"");
        Ok(self.read("Cargo.lock")?.lines().any(|line| line == entry))
    }

    /// Its files under a `format_*` folder that the working tree has changed, moved or deleted.
    pub(super) fn altered_fixtures(&self) -> Result<Vec<String>> {
        // In lower case, the filter leaves out what was added.
        let diff = ["diff", "-z", "--name-only", "--no-renames", "--diff-filter=a", &self.commit];
        names(git(&self.root).args(diff).args(["--", ":(glob)**/format_*/**"]))
    }
}

fn git(root: &Path) -> Command {
    let mut command = program("git");
    // A git hook sets these, and they would overrule the directory.
    command.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
    command.current_dir(root);
    command
}

fn names(command: &mut Command) -> Result<Vec<String>> {
    Ok(output(command)?.split_terminator('\0').map(String::from).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn write(root: &Path, path: &str, text: &str) {
        let path = root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn commit(root: &Path, files: &[(&str, &str)]) -> Revision {
        files.iter().for_each(|(path, text)| write(root, path, text));
        let commit = "-c user.name=a -c user.email=a@example.com commit -q --no-gpg-sign -m a";
        for line in ["init -q", "add .", commit] {
            output(git(root).args(line.split(' '))).unwrap();
        }
        Revision::resolve(root, "HEAD").unwrap()
    }

    #[test]
    fn a_fixture_may_be_added_but_not_changed_moved_or_deleted() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let [kept, changed, deleted, moved, test] =
            ["format_1/a", "format_1/b", "format_1/c", "format_2/d/e", "format_1.rs"]
                .map(|name| format!("tests/{name}"));
        let files = [&kept, &changed, &deleted, &moved, &test].map(|path| (&**path, &**path));
        let revision = commit(root, &files);

        commit(root, &[("tests/format_1/added", "new"), (&test, "new")]);
        assert_eq!(revision.altered_fixtures().unwrap(), [""; 0]);

        fs::rename(root.join(&moved), root.join("tests/format_2/e")).unwrap();
        fs::remove_file(root.join(&deleted)).unwrap();
        commit(root, &[]);
        write(root, &changed, "not yet committed");
        assert_eq!(revision.altered_fixtures().unwrap(), [changed, deleted, moved]);
    }

    #[test]
    fn a_crate_that_came_later_is_not_in_the_revision() {
        let dir = tempfile::tempdir().unwrap();
        let revision = commit(dir.path(), &[("Cargo.lock", "name = \"a-b\"\n")]);
        commit(dir.path(), &[("Cargo.lock", "name = \"a\"\nname = \"a-b\"\n")]);
        assert_eq!(["a-b", "a"].map(|name| revision.has_crate(name).unwrap()), [true, false]);
    }
}
