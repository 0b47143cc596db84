//! Writes a chart's files among the user's own.
//!
//! A record in the directory has the checksum of each file as it was written. Only a file that still
//! has that checksum is ever replaced or removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, ErrorKind, Write as _},
    path::{Component, Path},
};

use sha2::{Digest as _, Sha256};

use crate::output::Result;

/// In the format of `sha256sum`.
const RECORD: &str = ".hearken-checksums";

/// Each file's path in the chart, and its text.
pub(super) type Files = BTreeMap<String, String>;

/// Brings `dir` up to date with `files`, or changes nothing if that would lose something.
pub(super) fn update(dir: &Path, files: &Files) -> Result {
    let recorded = read_record(&dir.join(RECORD))?;
    let (mut changes, mut foreign) = (Vec::new(), Vec::new());
    for name in BTreeSet::from_iter(files.keys().chain(recorded.keys())) {
        let (path, new) = (dir.join(name), files.get(name));
        match read(&path)? {
            old if old.as_deref() == new.map(String::as_bytes) => {}
            Some(old) if recorded.get(name) != Some(&checksum(&old)) => foreign.push(path),
            _ => changes.push((path, new)),
        }
    }
    if !foreign.is_empty() {
        return Err(format!(
            "nothing was written, since these files were edited or are not the chart's: \
             {foreign:?}; move them away, and keep your own values and templates in other files"
        )
        .into());
    }
    for (path, text) in changes {
        match text {
            Some(text) => write(&path, text)?,
            None => fs::remove_file(&path).map_err(cannot("remove", &path))?,
        }
    }
    // Last, so that a run which is interrupted can be repeated.
    let record =
        files.iter().map(|(name, text)| format!("{}  {name}\n", checksum(text.as_bytes())));
    write(&dir.join(RECORD), &String::from_iter(record))
}

/// Writes a file that is the user's from then on.
pub(super) fn write_once(path: &Path, text: &str) -> Result {
    if path.symlink_metadata().is_ok() { Ok(()) } else { write(path, text) }
}

fn read_record(path: &Path) -> Result<BTreeMap<String, String>> {
    let entry = |line: &str| {
        let (checksum, name) = line.split_once("  ")?;
        let is_inside = Path::new(name).components().all(|it| matches!(it, Component::Normal(_)));
        is_inside.then(|| (name.to_owned(), checksum.to_owned()))
    };
    let text = read(path)?.unwrap_or_default();
    let entries: Option<_> = String::from_utf8_lossy(&text).lines().map(entry).collect();
    Ok(entries
        .ok_or_else(|| format!("{path:?} is not a list of the chart's files; move it away"))?)
}

/// `None` if there is nothing at `path`.
fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => {
            Err(format!("{path:?} is not a plain file; move it away").into())
        }
        _ => Ok(Some(fs::read(path).map_err(cannot("read", path))?)),
    }
}

/// Whole or not at all, since half a file would count as the user's.
fn write(path: &Path, text: &str) -> Result {
    let dir = path.parent().unwrap_or(path);
    fs::create_dir_all(dir).map_err(cannot("create", dir))?;
    let draft = dir.join(format!(".hearken-draft-{}", std::process::id()));
    let mut file = File::create_new(&draft).map_err(cannot("create", &draft))?;
    let written = file.write_all(text.as_bytes()).and_then(|()| fs::rename(&draft, path));
    Ok(written.inspect_err(|_| drop(fs::remove_file(&draft))).map_err(cannot("write", path))?)
}

fn checksum(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot {verb} {path:?}: {error}")
}
