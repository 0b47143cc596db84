//! An exec credential plugin that a drill can steer.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::Result;
use hearken_testkit::{Kubeconfig, replace_file};
use rustix::process::Pid;
use serde_json::{Value, json};

use crate::{Lab, Launch};

/// Notes its process id, hangs or waits if it has been told to, and prints the prepared answer.
const SCRIPT: &str = r#"cd "$1" && delay=$(cat delay 2>/dev/null)
echo $$ >>runs
if rm hang 2>/dev/null; then exec sleep 600; fi
sleep "${delay:-0}"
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

    /// An operator that logs in with it, and takes itself to be in a Pod.
    pub(super) fn in_a_pod(&self, lab: &Lab) -> Launch {
        let launch = lab.operator().standalone().kubeconfig(self.kubeconfig(lab));
        launch.env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    }

    /// Sets the `status` that the next runs print.
    pub(super) fn answer(&self, status: Value) -> Result<()> {
        let api = "client.authentication.k8s.io/v1";
        let answer = json!({ "apiVersion": api, "kind": "ExecCredential", "status": status });
        Ok(replace_file(self.dir.join("answer"), answer.to_string())?)
    }

    /// Sets how long the next runs take, in whole seconds.
    pub(super) fn delay(&self, delay: Duration) -> Result<()> {
        Ok(replace_file(self.dir.join("delay"), delay.as_secs().to_string())?)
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
