//! The archives that kubernetes-sigs/controller-tools publishes.

use std::{
    collections::BTreeMap,
    env::consts::{ARCH, OS},
    fs::{self, File},
    io::{self, Read, Seek as _, Write as _},
    os::unix::fs::OpenOptionsExt as _,
    path::{Component, Path},
};

use serde::Deserialize;
use sha2::{Digest as _, Sha512};

use super::{download::get, progress};
use crate::error::{Context as _, Error, Result};

const MIB: u64 = 1 << 20;
/// The limit on an archive, and on all that it unpacks to. Real ones are under a quarter of it.
const SIZE_LIMIT: u64 = 1024 * MIB;
const PROGRAMS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl"];

#[derive(Deserialize)]
struct Index {
    releases: BTreeMap<String, BTreeMap<String, Archive>>,
}

#[derive(Deserialize)]
struct Archive {
    hash: String,
    #[serde(rename = "selfLink")]
    url: String,
}

pub(super) fn install(index_url: &str, version: &str, dir: &Path) -> Result<()> {
    let name = archive_name(version, OS, ARCH);
    progress(format_args!("looking up {name} in {index_url}"));
    let index = get(index_url)?.read_to_string().cannot(format_args!("read {index_url}"))?;
    let index: Index = serde_saphyr::from_str(&index).cannot(format_args!("parse {index_url}"))?;
    let archive = index.releases.values().find_map(|files| files.get(&name)).ok_or_else(|| {
        let known: Vec<_> = index.releases.keys().map(String::as_str).collect();
        Error::new(format!("there is no {name}; the index lists {}", known.join(", ")))
    })?;

    let bin = dir.join("bin");
    fs::create_dir_all(&bin).cannot(format_args!("create {}", bin.display()))?;
    let mut file = tempfile::tempfile_in(dir).cannot("create a file for the download")?;
    progress(format_args!("downloading {}", archive.url));
    let body = get(&archive.url)?.into_with_config().limit(SIZE_LIMIT).reader();
    let hash = save(body, &mut file).cannot(format_args!("download {}", archive.url))?;
    if !hash.eq_ignore_ascii_case(&archive.hash) {
        let expected = &archive.hash;
        return Err(Error::new(format!("{name} has the checksum {hash}, and not {expected}")));
    }
    unpack(file, &bin).cannot(format_args!("unpack {name}"))
}

fn archive_name(version: &str, os: &str, arch: &str) -> String {
    let os = if os == "macos" { "darwin" } else { os };
    let arch = match arch {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("envtest-v{version}-{os}-{arch}.tar.gz")
}

/// Copies `body` to `file`, and returns its SHA-512.
fn save(mut body: impl Read, file: &mut File) -> io::Result<String> {
    let (mut hash, mut total) = (Sha512::new(), 0);
    let mut chunk = Vec::new();
    while body.by_ref().take(8 * MIB).read_to_end(&mut chunk)? > 0 {
        hash.update(&chunk);
        file.write_all(&chunk)?;
        total += chunk.len() as u64;
        progress(format_args!("{} MiB so far", total.div_ceil(MIB)));
        chunk.clear();
    }
    file.rewind()?;
    Ok(crate::files::hex(&hash.finalize()))
}

/// Takes the known programs out of the archive. No path or link in it decides where we write.
fn unpack(file: File, bin: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let mut total = 0_u64;
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        if !path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(io::Error::other(format!("the path {path:?} leads out of the archive")));
        }
        total = total.saturating_add(entry.size());
        if total > SIZE_LIMIT {
            return Err(io::Error::other(format!("it holds over {} MiB", SIZE_LIMIT / MIB)));
        }
        let program = PROGRAMS.iter().find(|program| path.ends_with(program));
        if let Some(program) = program.filter(|_| entry.header().entry_type().is_file()) {
            let mut target =
                File::options().write(true).create_new(true).mode(0o755).open(bin.join(program))?;
            io::copy(&mut entry, &mut target)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_has_the_name_that_upstream_gives_it() {
        for (os, arch, platform) in [
            ("linux", "x86_64", "linux-amd64"),
            ("linux", "aarch64", "linux-arm64"),
            ("macos", "x86_64", "darwin-amd64"),
            ("macos", "aarch64", "darwin-arm64"),
        ] {
            let name = format!("envtest-v1.34.1-{platform}.tar.gz");
            assert_eq!(archive_name("1.34.1", os, arch), name);
        }
    }
}
