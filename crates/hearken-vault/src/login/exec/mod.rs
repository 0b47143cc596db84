//! Runs a credential plugin (`client.authentication.k8s.io`).

mod output;

use std::{io, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube_client::config::{ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

use self::output::{Issued, Output};
use super::{Reader, pem};
use crate::{Error, transport::Route};

const VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

/// The last run and its result, so that an unrelated edit of the kubeconfig runs nothing.
#[derive(Default)]
pub(super) struct Memory(Option<(Value, Issued)>);

impl Reader {
    pub(super) async fn exec(
        &mut self,
        exec: &ExecConfig,
        route: &Route,
        reuse: bool,
    ) -> Result<Issued, Error> {
        let program = exec.command.as_deref().ok_or_else(|| Error::config("command is not set"))?;
        let version = exec.api_version.as_deref().unwrap_or(VERSIONS[1]);
        if !VERSIONS.contains(&version) {
            return Err(Error::config(format!("apiVersion must be {}", VERSIONS.join(" or "))));
        }
        if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
            return Err(Error::config("interactiveMode is Always, but plugins get no terminal"));
        }
        let plugin = format!("plugin {program:?}");
        self.ask(plugin.clone());
        let info = exec_info(exec, version, route);
        let run = json!([program, exec.args, exec.env, info]);
        if let Some((last, issued)) = &self.plugin.0
            && reuse
            && *last == run
            && issued.expires_at.is_none_or(|expiry| expiry > Timestamp::now())
        {
            return Ok(issued.clone());
        }
        let output =
            Plugin::spawn(program, exec, &info).map_err(|error| error.at(&plugin))?.output();
        let issued = output.await.and_then(|output| output.parse(version));
        let issued = issued.map_err(|error| error.at(&plugin))?;
        self.plugin.0 = Some((run, issued.clone()));
        Ok(issued)
    }
}

fn exec_info(exec: &ExecConfig, version: &str, route: &Route) -> Value {
    let mut spec = json!({ "interactive": false });
    if exec.provide_cluster_info {
        let known = exec.cluster.clone().unwrap_or_default();
        let roots = route.roots.as_ref().map(|roots| BASE64_STANDARD.encode(pem::encode(roots)));
        let fields = [
            ("server", json!(route.server.to_string().trim_end_matches('/'))),
            ("tls-server-name", json!(route.server_name.as_ref().map(|name| name.to_str()))),
            ("insecure-skip-tls-verify", json!(route.insecure.then_some(true))),
            ("certificate-authority-data", json!(roots)),
            ("proxy-url", json!(known.proxy_url)),
            ("config", json!(known.config)),
        ];
        spec["cluster"] = fields.into_iter().filter(|(_, value)| !value.is_null()).collect();
    }
    json!({ "apiVersion": version, "kind": "ExecCredential", "spec": spec })
}

/// A running plugin. Dropping it kills the plugin and whatever that has started.
struct Plugin(Child);

impl Plugin {
    fn spawn(program: &str, exec: &ExecConfig, info: &Value) -> Result<Self, Error> {
        let mut command = Command::new(program);
        command.args(exec.args.iter().flatten());
        for variable in exec.env.iter().flatten() {
            if let (Some(name), Some(value)) = (variable.get("name"), variable.get("value")) {
                command.env(name, value);
            }
        }
        for name in exec.drop_env.iter().flatten() {
            command.env_remove(name);
        }
        command.env("KUBERNETES_EXEC_INFO", info.to_string());
        // Its stderr is for people, who may have to follow a link there. kubectl passes it on too.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit());
        #[cfg(unix)]
        command.process_group(0);
        command.kill_on_drop(true).spawn().map(Self).map_err(|error| {
            let hint =
                exec.install_hint.as_ref().filter(|_| error.kind() == io::ErrorKind::NotFound);
            let hint = hint.map(|hint| hint.split_whitespace().collect::<Vec<_>>().join(" "));
            let hint = hint.map(|hint| format!("; {hint}")).unwrap_or_default();
            Error::login(format!("cannot be started: {error}{hint}"))
        })
    }

    async fn output(mut self) -> Result<Output, Error> {
        let lost = |error: io::Error| Error::login(format!("cannot be read: {error}"));
        let mut output = Output::default();
        if let Some(stdout) = &mut self.0.stdout {
            let mut chunk = vec![0; 16 << 10];
            while let read @ 1.. = stdout.read(&mut chunk).await.map_err(lost)? {
                output.push(&chunk[..read])?;
            }
        }
        match self.0.wait().await.map_err(lost)? {
            status if status.success() => Ok(output),
            status => Err(Error::login(format!("failed with {status}"))),
        }
    }
}

impl Drop for Plugin {
    fn drop(&mut self) {
        // The id is known only until the plugin has been reaped, so it cannot be another's yet.
        #[cfg(unix)]
        if let Some(group) =
            self.0.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?))
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
    }
}
