//! The command line.

use std::{ffi::OsString, path::PathBuf};

use crate::{Result, source::Source};

pub(crate) const USAGE: &str = "\
Creates an operator's project in a new or empty folder, whose name becomes the operator's.

Usage: hearken-new <FOLDER> [OPTIONS]

The project takes Hearken from where this command was installed, unless you choose:
      --release <VERSION>  A release on crates.io
      --git <URL>          A git repository
      --rev <COMMIT>       With --git, a commit or a tag
      --path <CHECKOUT>    A checkout of Hearken

  -h, --help               Print this text
  -V, --version            Print this command's version";

pub(crate) enum Request {
    Help,
    Version,
    Create { dir: PathBuf, source: Option<Source> },
}

impl Request {
    pub(crate) fn parse(args: impl Iterator<Item = OsString>) -> Result<Self> {
        let args = args.map(|arg| arg.into_string().map_err(|arg| format!("{arg:?} is not UTF-8")));
        let mut args = args.collect::<Result<Vec<_>>>()?.into_iter();
        let [mut dir, mut release, mut git, mut rev, mut path] = [const { None::<String> }; 5];
        while let Some(arg) = args.next() {
            if !arg.starts_with('-') {
                if dir.replace(arg).is_some() {
                    return Err("give only one folder".into());
                }
                continue;
            }
            let (flag, value) = arg.split_once('=').map_or((&*arg, None), |(f, v)| (f, Some(v)));
            let slot = match flag {
                "-h" | "--help" => return Ok(Self::Help),
                "-V" | "--version" => return Ok(Self::Version),
                "--release" => &mut release,
                "--git" => &mut git,
                "--rev" => &mut rev,
                "--path" => &mut path,
                _ => return Err(format!("there is no flag {flag:?}\n\n{USAGE}")),
            };
            let value = value.map(String::from).or_else(|| args.next());
            let value = value.filter(|value| !value.is_empty() && !value.starts_with('-'));
            if slot.replace(value.ok_or_else(|| format!("{flag} needs a value"))?).is_some() {
                return Err(format!("{flag} is given twice"));
            }
        }
        let dir = dir.ok_or_else(|| format!("name the project's folder\n\n{USAGE}"))?.into();
        let source = match (release, git, rev, path) {
            (None, None, None, None) => None,
            (Some(version), None, None, None) => Some(Source::release(&version)?),
            (None, Some(url), rev, None) => Some(Source::git(&url, rev.as_deref())?),
            (None, None, None, Some(path)) => Some(Source::checkout(path.as_ref())?),
            (_, None, Some(_), _) => return Err("--rev needs --git".into()),
            _ => return Err("give only one of --release, --git and --path".into()),
        };
        Ok(Self::Create { dir, source })
    }
}
