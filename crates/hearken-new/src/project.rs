//! Fills in the template, and writes it.

use std::{
    fs::{self, File},
    io::{self, Write as _},
    path::Path,
};

use crate::{Result, name::Name, source::Source};

/// Cargo packages no folder that has a `Cargo.toml`, and git would obey a `.gitignore`. So the
/// manifest and the hidden files have other names in `template`.
const FILES: [(&str, &str); 12] = [
    (".cargo/config.toml", include_str!("../template/cargo-config.toml")),
    (".dockerignore", include_str!("../template/dockerignore")),
    (".github/workflows/ci.yml", include_str!("../template/workflow.yml")),
    (".gitignore", include_str!("../template/gitignore")),
    ("Cargo.toml", include_str!("../template/manifest.toml")),
    ("Dockerfile", include_str!("../template/Dockerfile")),
    ("README.md", include_str!("../template/README.md")),
    ("greeting.yaml", include_str!("../template/greeting.yaml")),
    ("src/lib.rs", include_str!("../template/src/lib.rs")),
    ("src/main.rs", include_str!("../template/src/main.rs")),
    ("tests/cluster.rs", include_str!("../template/tests/cluster.rs")),
    ("tests/dev.rs", include_str!("../template/tests/dev.rs")),
];

pub(crate) fn create(dir: &Path, name: &Name, source: &Source) -> Result<()> {
    match is_free(dir) {
        Ok(true) => {}
        Ok(false) => return Err(format!("{dir:?} is not empty; name a new or empty folder")),
        Err(error) => return Err(format!("cannot use {dir:?} as a folder: {error}")),
    }
    for (path, template) in FILES {
        let path = dir.join(path);
        let text = String::from_iter(template.lines().map(|line| fill(line, name, source) + "\n"));
        write_new(&path, &text).map_err(|error| format!("cannot write {path:?}: {error}"))?;
    }
    Ok(())
}

/// A repository that has just been created or cloned counts as empty.
fn is_free(dir: &Path) -> io::Result<bool> {
    match fs::read_dir(dir) {
        Ok(mut entries) => Ok(entries.all(|entry| entry.is_ok_and(|e| e.file_name() == ".git"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
    }
}

/// The template is itself an operator, called `my-operator`.
fn fill(line: &str, name: &Name, source: &Source) -> String {
    match line.strip_suffix(" = \"SOURCE\"") {
        Some(package) => format!("{package} = {}", source.dependency(package)),
        None => {
            line.replace("my-operator", name.as_str()).replace("my_operator", &name.identifier())
        }
    }
}

fn write_new(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::create_new(path)?.write_all(text.as_bytes())
}
