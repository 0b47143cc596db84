//! Which etcd is new enough.

use std::{path::Path, process::Command};

use super::tool;
use crate::error::{Error, Result};

/// From this version on, the API server trusts etcd's progress notifications. It then streams
/// lists, and serves consistent ones from its watch cache, as it does on any current cluster.
const OLDEST: [u32; 3] = [3, 5, 13];

/// Fails unless `etcd` runs here, and is new enough.
pub(super) fn check(etcd: &Path) -> Result<()> {
    let report = tool::output(Command::new(etcd).arg("--version"))?;
    let version = report.lines().find_map(|line| line.strip_prefix("etcd Version: "));
    let version =
        version.ok_or_else(|| Error::new(format!("{} tells no version", etcd.display())))?;
    let numbers = version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    if numbers.lt(OLDEST) {
        let (etcd, [major, minor, patch]) = (etcd.display(), OLDEST);
        return Err(Error::new(format!(
            "{etcd} is version {version}, and before {major}.{minor}.{patch} the API server \
             lists and watches in ways that current clusters do not"
        )));
    }
    Ok(())
}
