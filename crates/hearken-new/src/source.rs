//! Where the project gets Hearken from.

use std::{env, fmt, fs, path::Path};

use crate::Result;

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Release(String),
    Git { url: String, rev: Option<String> },
    Checkout(String),
}

impl Source {
    pub(crate) fn release(version: &str) -> Result<Self> {
        let (numbers, suffix) = version.split_once('-').unwrap_or((version, ""));
        let numbers = Vec::from_iter(numbers.split('.'));
        let is_version = numbers.len() <= 3
            && numbers.iter().all(|number| number.parse::<u64>().is_ok())
            && suffix.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        match is_version {
            true => Ok(Self::Release(version.into())),
            false => Err(format!("{version:?} is not a version, such as {VERSION}")),
        }
    }

    pub(crate) fn git(url: &str, rev: Option<&str>) -> Result<Self> {
        // No error quotes the URL, since it may hold a token.
        let (scheme, rest) = url
            .split_once("://")
            .ok_or("the git URL must begin with a scheme, such as https:// or ssh://")?;
        let user = rest.split('/').next().and_then(|host| Some(host.rsplit_once('@')?.0));
        if user.is_some_and(|user| scheme != "ssh" || user.contains(':')) {
            return Err("the git URL has credentials, which would end up in Cargo.toml; give \
                        --git a URL without them, and let git's credential helper supply them"
                .into());
        }
        Ok(Self::Git { url: url.into(), rev: rev.map(Into::into) })
    }

    pub(crate) fn checkout(path: &Path) -> Result<Self> {
        let root = path.canonicalize().map_err(|error| format!("cannot use {path:?}: {error}"))?;
        if !root.join("crates/hearken/Cargo.toml").is_file() {
            return Err(format!("{path:?} is not a checkout of Hearken: it has no crates/hearken"));
        }
        let root = root.into_os_string().into_string();
        root.map(Self::Checkout).map_err(|root| format!("{root:?} is not UTF-8"))
    }

    /// Where this program came from, which has the Hearken that its template was written for.
    pub(crate) fn of_this_program() -> Result<Self> {
        // `cargo install` lists what it has installed beside the folder `bin`.
        let list = env::current_exe().ok().and_then(|program| {
            fs::read_to_string(program.parent()?.parent()?.join(".crates.toml")).ok()
        });
        if let Some((url, commit)) = list.as_deref().and_then(installed_from_git) {
            return Self::git(url, Some(commit));
        }
        let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        Self::checkout(&built_in).or_else(|_| Self::release(VERSION))
    }

    /// Whether it takes this machine's files or keys to reach it.
    pub(crate) fn is_local(&self) -> bool {
        match self {
            Self::Release(_) => false,
            Self::Git { url, .. } => url.starts_with("file:") || url.starts_with("ssh:"),
            Self::Checkout(_) => true,
        }
    }

    /// The value that makes a manifest depend on one of Hearken's crates.
    pub(crate) fn dependency(&self, package: &str) -> String {
        match self {
            Self::Release(version) => toml_string(version),
            Self::Git { url, rev: None } => format!("{{ git = {} }}", toml_string(url)),
            Self::Git { url, rev: Some(rev) } => {
                format!("{{ git = {}, rev = {} }}", toml_string(url), toml_string(rev))
            }
            Self::Checkout(root) => {
                format!("{{ path = {} }}", toml_string(&format!("{root}/crates/{package}")))
            }
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(version) => write!(f, "crates.io, version {version}"),
            Self::Git { url: place, .. } | Self::Checkout(place) => f.write_str(place),
        }
    }
}

/// Finds the URL and the commit in a line such as
/// `"hearken-new 0.1.0 (git+URL?branch=main#COMMIT)" = ["hearken-new"]`.
fn installed_from_git(list: &str) -> Option<(&str, &str)> {
    let start = format!("\"hearken-new {VERSION} (git+");
    let line = list.lines().find_map(|line| line.strip_prefix(&start))?;
    let (url, commit) = line.split_once(")\"")?.0.rsplit_once('#')?;
    Some((url.split('?').next()?, commit))
}

fn toml_string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_installation_from_git_counts() {
        let list = |source: &str| {
            format!(
                "[v1]\n\"other {VERSION} (git+https://example.com/other#111)\" = [\"other\"]\n\
                 \"hearken-new {VERSION} ({source})\" = [\"hearken-new\"]\n"
            )
        };
        for source in ["git+https://example.com/h#abc", "git+https://example.com/h?tag=v1#abc"] {
            assert_eq!(installed_from_git(&list(source)), Some(("https://example.com/h", "abc")));
        }
        for source in ["path+file:///h", "registry+https://example.com/index"] {
            assert_eq!(installed_from_git(&list(source)), None);
        }
    }

    #[test]
    fn any_path_stays_one_string() {
        let source = Source::Checkout("/é \"a\"\\\n".into());
        assert_eq!(source.dependency("x"), r#"{ path = "/é \"a\"\\\u000A/crates/x" }"#);
    }
}
