//! An operator under exactly the RBAC that its `manifests` prints.

use std::{
    fs,
    process::{Output, Stdio},
};

use anyhow::{Context as _, Result, ensure};
use hearken_testkit::Kubeconfig;
use serde_json::{Value, json};

use crate::{Lab, Launch, eventually};

/// An operator whose manifests have been applied, from [`Lab::install`]. No Pod runs.
pub struct Installed<'a> {
    lab: &'a Lab,
    launch: Launch,
    kubeconfig: Kubeconfig,
    objects: Vec<Value>,
}

impl Lab {
    /// Applies with kubectl what `launch` prints for `manifests` in the lab's namespace, and waits
    /// until its `check` passes as the new service account.
    pub async fn install(&self, launch: &Launch) -> Result<Installed<'_>> {
        let launch = launch.clone().env("HEARKEN_INSTALL_NAMESPACE", self.namespace());
        let yaml = launch.clone().args(["manifests", "--image", "operator:test"]).stdout().await?;
        let file = tempfile::NamedTempFile::new_in(self.dir())?;
        fs::write(&file, &yaml)?;
        let path = file.path().to_str().context("the path is not UTF-8")?;

        // The testkit issues tokens only for accounts that it has made.
        let printed: Vec<Value> = serde_saphyr::from_multiple(&yaml)?;
        let account = printed.iter().find(|object| object["kind"] == "ServiceAccount");
        let name = account.and_then(|account| account["metadata"]["name"].as_str());
        let name = name.context("the manifests have no ServiceAccount")?;
        let token = self.plane().service_account(self.namespace(), name).await?.token().await?;

        // On the server side, since labs share their CRDs.
        let apply = ["apply", "--server-side", "--force-conflicts", "-o", "json", "-f", path];
        let mut applied: Value = serde_json::from_str(&self.kubectl(&apply).await?)?;
        let objects = serde_json::from_value(applied["items"].take())?;

        let kubeconfig = self.kubeconfig().token(token.expose());
        let launch = launch.kubeconfig(kubeconfig.clone());
        let installed = Installed { lab: self, launch, kubeconfig, objects };
        installed.check_names(&[]).await?;
        Ok(installed)
    }

    /// Runs kubectl as an administrator, and gives what it printed.
    pub async fn kubectl(&self, args: &[&str]) -> Result<String> {
        let mut command = tokio::process::Command::new(self.plane().kubectl()?);
        command.arg("--kubeconfig").arg(self.plane().kubeconfig_path()).args(args);
        command.env_clear().env("HOME", self.dir()).stdin(Stdio::null()).kill_on_drop(true);
        succeeded("kubectl", command.output().await?)
    }
}

impl Installed<'_> {
    /// The operator, as its service account.
    pub fn launch(&self) -> Launch {
        self.launch.clone()
    }

    /// The kubeconfig of its service account.
    pub fn kubeconfig(&self) -> Kubeconfig {
        self.kubeconfig.clone()
    }

    /// The applied objects of one kind, as the server stored them.
    pub fn objects(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    /// Removes each rule in turn, and fails unless `check` then prints that rule and no other.
    /// Gives the number of rules, all of which are in force again.
    pub async fn check_each_rule(&self) -> Result<usize> {
        let mut count = 0;
        for role in [self.objects("Role"), self.objects("ClusterRole")].concat() {
            let rules = role["rules"].as_array().context("a role has no rules")?;
            for rule in rules {
                self.set_rules(role, rules.iter().filter(|other| *other != rule)).await?;
                self.check_names(std::slice::from_ref(rule)).await?;
                count += 1;
            }
            self.set_rules(role, rules).await?;
        }
        ensure!(count > 0, "the manifests have no rules");
        self.check_names(&[]).await.map(|()| count)
    }

    /// Replaces the rules of one of the applied roles.
    pub async fn set_rules(
        &self,
        role: &Value,
        rules: impl IntoIterator<Item = &Value>,
    ) -> Result<()> {
        let mut role = role.clone();
        role["rules"] = json!(Vec::from_iter(rules));
        let metadata = role["metadata"].as_object_mut().context("a role has no metadata")?;
        metadata.retain(|key, _| ["name", "namespace", "labels"].contains(&key.as_str()));
        self.lab.plane().apply(self.lab.namespace(), &role).await?;
        Ok(())
    }

    /// Waits, since RBAC and discovery follow a write only after a moment.
    async fn check_names(&self, missing: &[Value]) -> Result<()> {
        let last = parking_lot::Mutex::new(String::new());
        let named = eventually(format!("check names just {}", json!(missing)), || async {
            let Output { status, stdout, stderr } = self.launch().arg("check").output().await?;
            let printed: Option<Vec<Value>> = serde_saphyr::from_slice(&stdout)?;
            *last.lock() = String::from_utf8([stdout, stderr].concat())?;
            let right = status.success() == missing.is_empty();
            Ok((right && printed.unwrap_or_default() == missing).then_some(()))
        });
        named.await.with_context(|| format!("check last printed:\n{}", last.lock()))
    }
}

impl Launch {
    /// Runs a command that must succeed, and gives what it printed.
    pub async fn stdout(&self) -> Result<String> {
        succeeded("the command", self.output().await?)
    }
}

pub(crate) fn succeeded(what: &str, Output { status, stdout, stderr }: Output) -> Result<String> {
    let stdout = String::from_utf8(stdout)?;
    ensure!(status.success(), "{what} failed:\n{stdout}{}", String::from_utf8_lossy(&stderr));
    Ok(stdout)
}
