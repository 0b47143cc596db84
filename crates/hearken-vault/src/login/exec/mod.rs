//! Runs a credential plugin (`client.authentication.k8s.io`).

mod output;
mod process;

use std::pin::pin;

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube_client::config::ExecConfig;
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::{
    output::Issued,
    process::{Plugin, Terminal},
};
use super::Reader;
use crate::{Error, limits::SLOW_PLUGIN, transport::Route};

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
        let terminal = Terminal::for_plugin(exec, self.in_pod())?;
        let plugin = format!("plugin {program:?}");
        self.ask(plugin.clone());
        let info = exec_info(exec, version, route, terminal);
        let run = json!([program, exec.args, exec.env, info]);
        if let Some((last, issued)) = &self.plugin.0
            && reuse
            && *last == run
            && issued.expires_at.is_none_or(|expiry| expiry > Timestamp::now())
        {
            return Ok(issued.clone());
        }
        let process = Plugin::spawn(program, exec, &info, terminal);
        let mut output = pin!(process.map_err(|error| error.at(&plugin))?.output());
        let output = match timeout(SLOW_PLUGIN, &mut output).await {
            Ok(output) => output,
            Err(_) => {
                tracing::info!(plugin = program, "waiting for the credential plugin");
                output.await
            }
        };
        let issued = output.and_then(|output| output.parse(version));
        let issued = issued.map_err(|error| error.at(&plugin))?;
        self.plugin.0 = Some((run, issued.clone()));
        Ok(issued)
    }
}

fn exec_info(exec: &ExecConfig, version: &str, route: &Route, terminal: Terminal) -> Value {
    let mut spec = json!({ "interactive": terminal == Terminal::Stdin });
    if exec.provide_cluster_info {
        let known = exec.cluster.clone().unwrap_or_default();
        let roots = route.roots.as_ref().map(|roots| BASE64_STANDARD.encode(bundle(roots)));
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

fn bundle(roots: &[Vec<u8>]) -> String {
    let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
    roots.iter().map(|der| pem::encode_config(&Pem::new("CERTIFICATE", &**der), style)).collect()
}
