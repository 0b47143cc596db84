//! Where the client comes from: the vault, or the program.

use std::fmt;

use hearken_vault::{Source, Vault, VaultBuilder};
use kube_client::Client;
use prometheus_client::metrics::counter::ConstCounter;

use crate::{health::Part, metrics::Encoder};

#[derive(Default)]
pub(crate) struct Credentials {
    pub(crate) vault: VaultBuilder,
    pub(crate) has_login: bool,
    pub(crate) client: Option<Client>,
}

impl Credentials {
    /// The program's client, or else a first login.
    pub(crate) async fn connect(self) -> Result<(Client, Option<Vault>), hearken_vault::Error> {
        if let Some(client) = self.client {
            if self.has_login {
                tracing::warn!("the operator has a client of its own, so its login is not used");
            }
            return Ok((client, None));
        }
        let vault = self.vault.connect().await?;
        Ok((vault.client(), Some(vault)))
    }
}

/// Each gets a vault of its own, which has nothing of the operator's and is no part of its health.
pub(crate) async fn connect_to_other_cluster(
    name: String,
    kubeconfig: Vec<u8>,
) -> Result<(Client, impl Fn() + Send + Sync), hearken_vault::Error> {
    let vault = Vault::builder().source(Source::untrusted(kubeconfig).name(name)).connect().await?;
    Ok((vault.client(), move || vault.retire_connections()))
}

impl Part for Vault {
    fn not_ready(&self) -> Option<String> {
        self.status().not_ready()
    }

    fn encode(&self, metrics: &mut Encoder<'_>) -> fmt::Result {
        let status = self.status();
        let sources = || status.sources.iter();
        let logins = sources().map(|it| (it.name.clone(), ConstCounter::new(it.logins)));
        metrics.family("logins", "Logins that gave credentials", "source", logins)?;
        let failures = sources().map(|it| (it.name.clone(), ConstCounter::new(it.failures)));
        metrics.family("login_failures", "Logins that gave none", "source", failures)?;
        let help = "Times that all connections were dropped";
        metrics.counter("connection_retirements", help, status.retirements)?;
        let Some(expiry) = status.expires_at else { return Ok(()) };
        let help = "When the credentials expire";
        metrics.gauge("credentials_expiry_timestamp_seconds", help, expiry.as_second())
    }
}
