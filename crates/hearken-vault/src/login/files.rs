//! Reads credential files, and notices when they change.
//!
//! It polls, because that works on every file system and through the symlinks that the kubelet
//! swaps.

use std::{
    fs::Metadata,
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tokio::io::AsyncReadExt;

use crate::{Error, limits::FILE_BYTES};

#[derive(Clone, PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    /// These catch a replacement that keeps the modification time, and a change of permissions.
    #[cfg(unix)]
    inode_and_ctime: (u64, i64, i64),
}

impl Stamp {
    fn of(metadata: &io::Result<Metadata>) -> Option<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::MetadataExt;
        let metadata = metadata.as_ref().ok().filter(|metadata| metadata.is_file())?;
        Some(Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            #[cfg(unix)]
            inode_and_ctime: (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
        })
    }
}

/// The files that one login has read or looked for.
#[derive(Default)]
pub(super) struct Files(Vec<(PathBuf, Option<Stamp>)>);

impl Files {
    pub(super) async fn read(&mut self, path: &Path) -> Result<Vec<u8>, Error> {
        self.read_if_present(path).await?.ok_or_else(|| unreadable(path, "no such file"))
    }

    pub(super) async fn read_if_present(&mut self, path: &Path) -> Result<Option<Vec<u8>>, Error> {
        // Stamped first, so that a write during the read shows as a change.
        let metadata = tokio::fs::metadata(path).await;
        self.0.push((path.to_owned(), Stamp::of(&metadata)));
        match metadata {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(unreadable(path, error)),
            Ok(_) if path == Path::new("/dev/null") => return Ok(Some(Vec::new())),
            // A pipe could block for ever, and cannot be read again at the next login.
            Ok(metadata) if !metadata.is_file() => {
                return Err(unreadable(path, "not a regular file"));
            }
            Ok(_) => {}
        }
        let mut bytes = Vec::new();
        let read = async {
            tokio::fs::File::open(path).await?.take(FILE_BYTES + 1).read_to_end(&mut bytes).await
        };
        if read.await.map_err(|error| unreadable(path, error))? as u64 > FILE_BYTES {
            return Err(unreadable(path, format!("larger than {} MiB", FILE_BYTES >> 20)));
        }
        Ok(Some(bytes))
    }

    /// Counts a change of this file too, without reading it.
    pub(super) async fn watch(&mut self, path: &Path) {
        self.0.push((path.to_owned(), Stamp::of(&tokio::fs::metadata(path).await)));
    }

    pub(super) async fn changed(&self) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let files = self.0.clone();
        let differs = move || files.iter().any(|(path, old)| Stamp::of(&path.metadata()) != *old);
        tokio::task::spawn_blocking(differs).await.unwrap_or(false)
    }
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::config(format!("cannot read {path:?}: {cause}"))
}
