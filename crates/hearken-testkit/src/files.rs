use std::{io::Write as _, path::Path};

use crate::error::{Context as _, Result};

/// Writes a file that only its owner can read, by renaming a complete one into place.
///
/// This is how the kubelet rotates a token: a reader sees the old contents or the new, never half.
pub fn replace_file(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    let write = || -> std::io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.write_all(contents.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    write().cannot(format_args!("write {}", path.display()))
}

/// The end of a log, or nothing if it cannot be read.
pub(crate) fn last_lines(log: &Path) -> String {
    let log = std::fs::read(log).unwrap_or_default();
    let log = String::from_utf8_lossy(&log);
    let mut lines: Vec<_> = log.lines().rev().filter(|line| !line.is_empty()).take(15).collect();
    lines.reverse();
    lines.join("\n")
}

/// Appends to `prefix` a suffix that no other test will pick.
pub(crate) fn unique(prefix: &str) -> String {
    format!("{prefix}-{}", random(10))
}

/// Lower-case letters from the system's entropy, which a test's seed cannot make repeat.
pub(crate) fn random(length: usize) -> String {
    std::iter::repeat_with(|| char::from(b'a' + (entropy() % 26) as u8)).take(length).collect()
}

pub(crate) fn entropy() -> u64 {
    use std::hash::{BuildHasher as _, RandomState};
    RandomState::new().hash_one(())
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
