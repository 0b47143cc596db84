//! A crate's modules and what each of them names, without the code under `#[cfg(test)]`.

mod resolve;
mod scan;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
};

use anyhow::Result;

pub(super) use self::resolve::Target;

/// The segments of a Rust path. For a module they start below `crate`, so the root has none.
pub(super) type Segments = Vec<String>;

pub(super) struct Crate {
    /// The directory of the root file.
    pub(super) dir: PathBuf,
    pub(super) modules: BTreeMap<Segments, Module>,
}

#[derive(Default)]
pub(super) struct Module {
    pub(super) file: PathBuf,
    /// Every path in its `use` items and its code.
    pub(super) mentions: Vec<Mention>,
    /// The lines that have `async` or `await`.
    pub(super) async_lines: BTreeSet<usize>,
    /// The names of the items that it defines.
    items: BTreeSet<String>,
    /// The names that `use` brings in, each with its path.
    imports: BTreeMap<String, Segments>,
    /// The paths before each `::*`.
    globs: Vec<Segments>,
}

/// A path as it is written.
pub(super) struct Mention {
    pub(super) line: usize,
    pub(super) path: Segments,
}

impl Crate {
    /// Reads the crate whose root file is `root`.
    pub(super) fn load(root: &Path) -> Result<Self> {
        let dir = root.parent().unwrap_or(root).to_owned();
        Ok(Self { modules: scan::modules(root, &dir)?, dir })
    }
}

impl Module {
    /// Names one of its lines, as editors and terminals understand it.
    pub(super) fn at(&self, line: usize) -> String {
        format!("{}:{line}", self.file.display())
    }
}

impl fmt::Display for Mention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path.join("::"))
    }
}
