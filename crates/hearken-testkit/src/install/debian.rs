//! The etcd of Debian 13, which also runs on Debian 12. conda-forge has none that is new enough.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use super::{
    progress,
    tool::{self, SearchPath},
};
use crate::error::{Context as _, Error, Result};

/// The releases on which the package runs. It comes from the last.
const RELEASES: [&str; 2] = ["bookworm", "trixie"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Keeps the system's proxies, and sets aside its sources, pins, hooks and installed packages.
const SETTINGS: &str = r#"#clear APT::Update;
#clear APT::Default-Release;
Dir::Etc::SourceParts "/dev/null";
Dir::Etc::Preferences "/dev/null";
Dir::Etc::PreferencesParts "/dev/null";
Dir::State::status "/dev/null";
"#;

/// This machine's tools, and the mirror that they use.
pub(super) struct Apt {
    apt_get: PathBuf,
    dpkg_deb: PathBuf,
    mirror: String,
}

impl Apt {
    pub(super) fn find(path: SearchPath<'_>) -> Result<Self> {
        let (apt_get, dpkg_deb) = (path.find(&["apt-get"])?, path.find(&["dpkg-deb"])?);
        for release in RELEASES {
            let mirrors = tool::output(
                Command::new(&apt_get)
                    .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
                    .args([&format!("Release: {release}"), "Component: main"]),
            )?;
            if let Some(mirror) = mirrors.lines().next() {
                return Ok(Self { apt_get, dpkg_deb, mirror: mirror.into() });
            }
        }
        Err(Error::new("apt has no source for Debian 12 or 13"))
    }

    /// Unpacks etcd into `dir/bin`. apt keeps its state in `dir` too, so this needs no root and
    /// changes nothing in the system.
    pub(super) fn install(&self, dir: &Path) -> Result<()> {
        let (mirror, [.., release]) = (&self.mirror, RELEASES);
        progress(format_args!("fetching the etcd of Debian {release} with apt-get"));
        let source = format!("deb [signed-by={KEYRING} target=Packages] {mirror} {release} main\n");
        let work = dir.join("apt");
        fs::create_dir_all(work.join("lists/partial"))
            .and_then(|()| fs::create_dir_all(work.join("downloads")))
            .and_then(|()| fs::write(work.join("sources.list"), source))
            .and_then(|()| fs::write(work.join("apt.conf"), SETTINGS))
            .cannot(format_args!("prepare {}", work.display()))?;

        tool::output(self.apt_get(&work).args(["--error-on=any", "update"]))?;
        tool::output(self.apt_get(&work).args(["download", "etcd-server"]))?;
        let package = fs::read_dir(work.join("downloads"))
            .and_then(|mut files| files.next().transpose())
            .cannot("list the downloads")?
            .ok_or_else(|| Error::new("apt-get downloaded nothing"))?;
        let files = work.join("files");
        tool::output(Command::new(&self.dpkg_deb).arg("-x").arg(package.path()).arg(&files))?;

        fs::create_dir(dir.join("bin"))
            .and_then(|()| fs::rename(files.join("usr/bin/etcd"), dir.join("bin/etcd")))
            .and_then(|()| fs::remove_dir_all(&work))
            .cannot("take etcd out of its package")
    }

    fn apt_get(&self, work: &Path) -> Command {
        let mut command = Command::new(&self.apt_get);
        command.current_dir(work.join("downloads")).arg("-qq").arg("-c").arg(work.join("apt.conf"));
        for (option, name) in [
            ("Dir::Etc::SourceList=", "sources.list"),
            ("Dir::State::Lists=", "lists"),
            ("Dir::Cache=", "."),
        ] {
            let mut option = OsString::from(option);
            option.push(work.join(name));
            command.arg("-o").arg(option);
        }
        command
    }
}
