//! The file system's side: which paths are allowed, and how the folder is made to match.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Write as _,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};

// No key or subfolder may begin with two dots, so these names are always free.
const MARKER: &str = "..config-sidecar";
const PARTIAL: &str = "..partial";

/// The wanted files, by relative path. No path in it can lead out of the folder.
#[derive(Default)]
pub(crate) struct Files {
    contents: BTreeMap<PathBuf, Vec<u8>>,
    subfolders: BTreeSet<PathBuf>,
}

impl Files {
    /// Of two keys that want one path, the first keeps it.
    pub(crate) fn add(
        &mut self,
        subfolder: Option<&str>,
        key: &str,
        content: &[u8],
    ) -> Result<(), &'static str> {
        if !subfolder.into_iter().chain([key]).all(is_plain) {
            return Err("the key and its folder must each be one plain file name");
        }
        let subfolder = subfolder.map(PathBuf::from);
        let path = subfolder.clone().unwrap_or_default().join(key);
        if path.ancestors().any(|path| self.contents.contains_key(path))
            || self.subfolders.contains(&path)
        {
            return Err("another key has taken its path");
        }
        self.subfolders.extend(subfolder);
        self.contents.insert(path, content.to_vec());
        Ok(())
    }
}

/// The API server holds keys to this rule too, but nobody checks an annotation.
fn is_plain(name: &str) -> bool {
    (1..=253).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        && name != "."
        && !name.starts_with("..")
}

pub(crate) struct Folder {
    root: PathBuf,
}

impl Folder {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// Takes only a folder that is empty or already ours, since its files are about to be removed.
    pub(crate) fn claim(&self) -> Result<()> {
        let claim = || {
            fs::create_dir_all(&self.root)?;
            let marker = self.root.join(MARKER);
            if !marker.exists() {
                ensure!(self.root.read_dir()?.next().is_none(), "it holds somebody else's files");
                File::create_new(marker)?;
            }
            Ok(())
        };
        claim().with_context(|| format!("cannot use {}", self.root.display()))
    }

    pub(crate) fn make_equal(&self, files: &Files) -> Result<()> {
        self.sweep(Path::new(""), files)
            .with_context(|| format!("cannot clear {}", self.root.display()))?;
        files.contents.iter().try_for_each(|(path, content)| {
            let path = self.root.join(path);
            self.write(&path, content).with_context(|| format!("cannot write {}", path.display()))
        })
    }

    /// A symbolic link is never wanted, so none is left for a write to follow.
    fn sweep(&self, subfolder: &Path, files: &Files) -> Result<()> {
        for entry in self.root.join(subfolder).read_dir()? {
            let entry = entry?;
            let (path, kind) = (subfolder.join(entry.file_name()), entry.file_type()?);
            let wanted = files.contents.contains_key(&path) || path == Path::new(MARKER);
            if kind.is_dir() && files.subfolders.contains(&path) {
                self.sweep(&path, files)?;
            } else if kind.is_dir() {
                fs::remove_dir_all(entry.path())?;
            } else if !(kind.is_file() && wanted) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// A reader sees the old content or the new, and a file that is right already is not touched.
    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        if fs::read(path).is_ok_and(|present| present == content) {
            return Ok(());
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        let partial = self.root.join(PARTIAL);
        let mut file = File::create_new(&partial)?;
        file.write_all(content)?;
        file.sync_all()?;
        Ok(fs::rename(partial, path)?)
    }
}
