//! The project's name, which must suit Cargo, Rust and Kubernetes alike.

use std::path::{self, Path};

use crate::Result;

/// Kubernetes allows 63 characters for most names, and those derived from this one are longer.
const LONGEST: usize = 40;

/// Cargo's own folders, Rust's keywords, and the crates and tests that the project already has.
const TAKEN: &str = "build deps examples incremental \
    abstract as async await become box break const continue crate do dyn else enum extern false \
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return \
    self static struct super trait true try type typeof unsafe unsized use virtual where while yield \
    alloc core proc-macro std test \
    cluster dev hearken hearken-testkit k8s-openapi kube schemars serde serde-json tokio";

pub(crate) struct Name(String);

impl Name {
    /// The last part of the folder's path.
    pub(crate) fn of(dir: &Path) -> Result<Self> {
        let whole = path::absolute(dir).map_err(|error| format!("cannot use {dir:?}: {error}"))?;
        let name = whole.file_name().unwrap_or_default().to_string_lossy();
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        let problem = if !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            "it must begin with a lower-case letter".into()
        } else if !name.chars().all(is_allowed) || name.split('-').any(str::is_empty) {
            "use only a-z and 0-9, with single hyphens between them".into()
        } else if name.len() > LONGEST {
            format!("it is longer than {LONGEST} characters")
        } else if TAKEN.split(' ').any(|taken| taken == name) {
            format!("Rust, Cargo or the project has a use for it; try {name}-operator")
        } else {
            return Ok(Self(name.into_owned()));
        };
        Err(format!("{name:?} cannot be an operator's name: {problem}"))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as Rust code spells it.
    pub(crate) fn identifier(&self) -> String {
        self.0.replace('-', "_")
    }
}
