//! An exec credential plugin that a drill can steer.

use std::{fs, path::PathBuf};

use anyhow::Result;
use hearken_testkit::{Kubeconfig, replace_file};
use rustix::process::Pid;
use serde_json::{Value, json};

use crate::Lab;

/// Notes its process id, hangs if it has been told to, and else prints the prepared answer.
const SCRIPT: &str = r#"cd "$1" && echo $$ >>runs
if rm hang 2>/dev/null; then exec sleep 600; fi
cat answer"#;

pub(super) struct Plugin {
    dir: PathBuf,
}

impl Plugin {
    pub(super) fn new(lab: &Lab) -> Self {
        Self { dir: lab.dir().into() }
    }

    pub(super) fn kubeconfig(&self, lab: &Lab) -> Kubeconfig {
        lab.kubeconfig().exec("/bin/sh", ["-c", SCRIPT, "plugin", &self.dir.to_string_lossy()])
    }

    /// Sets the `status` that the next runs print.
    pub(super) fn answer(&self, status: Value) -> Result<()> {
        let api = "client.authentication.k8s.io/v1";
        let answer = json!({ "apiVersion": api, "kind": "ExecCredential", "status": status });
        Ok(replace_file(self.dir.join("answer"), answer.to_string())?)
    }

    pub(super) fn hang_once(&self) -> Result<()> {
        Ok(fs::write(self.dir.join("hang"), "")?)
    }

    /// The process of each run so far.
    pub(super) fn runs(&self) -> Vec<Pid> {
        let runs = fs::read_to_string(self.dir.join("runs")).unwrap_or_default();
        runs.lines().filter_map(|id| Pid::from_raw(id.parse().ok()?)).collect()
    }
}
