//! Writes an auth provider's new settings back to the kubeconfig, as kubectl does.

// It takes kubectl's lock and replaces the file atomically, so that no reader sees half of it.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use tempfile::{NamedTempFile, TempPath};

use super::{Settings, edit};
use crate::{
    BoxError, Error,
    limits::{LOCK_POLL, LOCK_WAIT},
    login::decode,
};

/// Where a user is defined.
#[derive(Clone)]
pub(in crate::login) struct UserEntry {
    pub(super) path: PathBuf,
    pub(super) name: String,
}

impl UserEntry {
    /// kubectl holds this file while it writes.
    pub(in crate::login) fn lock_path(&self) -> PathBuf {
        self.path.with_added_extension("lock")
    }

    /// Stores the settings that differ from `old`. It runs to its end even if it is cancelled, so
    /// it leaves no lock behind.
    pub(in crate::login) async fn save(&self, old: &Settings, new: &Settings) -> Result<(), Error> {
        let (entry, old, new) = (self.clone(), old.clone(), new.clone());
        let saved = tokio::task::spawn_blocking(move || entry.rewrite(&old, &new)).await;
        saved
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| Error::config(format!("cannot write {:?}: {error}", self.path)))
    }

    fn rewrite(&self, old: &Settings, new: &Settings) -> Result<(), BoxError> {
        let _lock = lock(&self.lock_path())?;
        let text = decode::text(&fs::read(&self.path)?)?;
        let text = edit::update_provider(&text, &self.name, old, new)?;
        // A link stays a link.
        Ok(replace(&self.path.canonicalize()?, text.as_bytes())?)
    }
}

/// The lock lasts until the result is dropped.
fn lock(path: &Path) -> Result<TempPath, BoxError> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match File::create_new(path) {
            Ok(_) => return Ok(TempPath::try_from_path(path)?),
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            Err(_) if Instant::now() < deadline => std::thread::sleep(LOCK_POLL),
            Err(_) => return Err(format!("{path:?} exists; remove it if no kubectl runs").into()),
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A rename would get around a file's being read-only.
    let metadata = OpenOptions::new().write(true).open(path)?.metadata()?;
    let rename = || {
        let mut new = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&new, Some(metadata.uid()), Some(metadata.gid()))?;
        }
        new.as_file().set_permissions(metadata.permissions())?;
        new.write_all(bytes)?;
        new.as_file().sync_all()?;
        new.persist(path).map(drop).map_err(io::Error::from)
    };
    rename().or_else(|error| match error.kind() {
        // A file that is mounted alone, or that is another user's, can only be written in place.
        ErrorKind::ResourceBusy | ErrorKind::PermissionDenied => fs::write(path, bytes),
        _ => Err(error),
    })
}
