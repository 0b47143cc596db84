use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use super::progress;
use crate::error::{Context as _, Error, Result};

/// One set of binaries in the cache.
///
/// A conda prefix cannot be moved, so an entry is filled in place and counts only once its marker
/// exists.
pub(super) struct Entry {
    cache: PathBuf,
    dir: PathBuf,
    lock: PathBuf,
    /// What the entry is useless without.
    program: &'static str,
}

impl Entry {
    pub(super) fn new(cache: &Path, name: &str, program: &'static str) -> Self {
        Self {
            cache: cache.into(),
            dir: cache.join(name),
            lock: cache.join(format!("{name}.lock")),
            program,
        }
    }

    /// The directory of the binaries, if the entry is complete.
    pub(super) fn get(&self) -> Option<PathBuf> {
        let bin = self.dir.join("bin");
        (self.marker().exists() && bin.join(self.program).is_file()).then_some(bin)
    }

    /// Has `install` create the entry's directory, with the binaries in `bin`, unless another
    /// process gets there first.
    pub(super) fn fill(&self, install: impl FnOnce(&Path, &File) -> Result<()>) -> Result<PathBuf> {
        let lock = self.lock()?;
        if let Some(bin) = self.get() {
            return Ok(bin);
        }
        if self.dir.exists() {
            let action = format_args!("remove the unfinished {}", self.dir.display());
            fs::remove_dir_all(&self.dir).cannot(action)?;
        }
        let bin = self.dir.join("bin");
        install(&self.dir, &lock)
            .and_then(|()| match bin.join(self.program).is_file() {
                true => Ok(()),
                false => Err(Error::new(format!("it came without {}", self.program))),
            })
            .and_then(|()| fs::write(self.marker(), "").cannot("mark the installation complete"))
            .inspect_err(|_| drop(fs::remove_dir_all(&self.dir)))?;
        progress(format_args!("installed in {}", bin.display()));
        Ok(bin)
    }

    fn lock(&self) -> Result<File> {
        let lock = || -> std::io::Result<File> {
            fs::create_dir_all(&self.cache)?;
            let file = File::options().read(true).append(true).create(true).open(&self.lock)?;
            if file.try_lock().is_err() {
                progress(format_args!("waiting for another installer of {}", self.dir.display()));
                file.lock()?;
            }
            Ok(file)
        };
        lock().cannot(format_args!("lock {} (HEARKEN_CACHE_DIR moves it)", self.lock.display()))
    }

    fn marker(&self) -> PathBuf {
        self.dir.join(".complete")
    }
}
