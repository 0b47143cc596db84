use kube_client::Config;

use super::{Reader, Recipe, decode};
use crate::{Credentials, Error, transport::server_url};

const HOST: &str = "KUBERNETES_SERVICE_HOST";
const PORT: &str = "KUBERNETES_SERVICE_PORT";

impl Reader {
    pub(super) fn in_pod(&self) -> bool {
        self.env.get(HOST).is_some()
    }

    pub(super) async fn in_cluster(&mut self) -> Result<Recipe, Error> {
        let (Some(host), Some(port)) = (self.env.text(HOST), self.env.text(PORT)) else {
            return Err(Error::config(format!("not in a pod: {HOST} and {PORT} must be set")));
        };
        let host = host.trim_matches(['[', ']']);
        let host = if host.contains(':') { format!("[{host}]") } else { host.to_owned() };
        let server = server_url(&format!("https://{host}:{port}"))
            .map_err(|_| Error::config(format!("{HOST} and {PORT} do not make an address")))?;
        let dir = self.source.service_account_dir.clone();
        let mut config = Config::new(server);
        config.root_cert_file = Some(dir.join("ca.crt"));
        config.auth_info.token_file = Some(dir.join("token").to_string_lossy().into_owned());
        let file = dir.join("namespace");
        let namespace = self.files.read_if_present(&file).await?.unwrap_or_default();
        let namespace = decode::text(&namespace).map_err(|error| error.at(format!("{file:?}")))?;
        if !namespace.trim().is_empty() {
            namespace.trim().clone_into(&mut config.default_namespace);
        }
        let at = "service account: ".to_owned();
        Ok(Recipe { cluster_at: at.clone(), user_at: at, ..Credentials::new(config).into() })
    }
}
