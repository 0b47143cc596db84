//! Admission webhooks.

use std::fmt;

use hearken_supervisor::{Child, Restart};
use hearken_webhook::{Scope, Server, Webhooks};
use kube_client::Client;

use crate::{
    Operator, RunError,
    health::{Health, Part},
    metrics::Encoder,
};

impl Operator {
    /// Serves admission webhooks, on every replica and whatever the state of the watches. They
    /// have their own readiness check, at `/readyz/webhook`.
    ///
    /// They review the namespaces that the operator serves, unless they have a
    /// [`scope`](Webhooks::scope) of their own.
    pub fn webhooks(self, webhooks: Webhooks) -> Self {
        Self { webhooks: Some(webhooks), ..self }
    }

    /// The webhooks, with the defaults that follow from the operator.
    pub(crate) fn take_webhooks(&mut self) -> Option<Webhooks> {
        let served = &self.namespaces;
        let scope = match (served.patterns(), served.labels()) {
            (Some(patterns), _) => Scope::matching(patterns),
            (_, Some(labels)) => Scope::labelled(labels),
            _ if served.is_all() => Scope::all(),
            _ => Scope::client_default(),
        };
        let webhooks = self.webhooks.take()?.or_scope(scope);
        #[cfg(feature = "cli")]
        let webhooks = webhooks.service_account(hearken_cli::deployment_name(&self.name));
        Some(webhooks)
    }

    pub(crate) async fn start_webhooks(
        &mut self,
        client: Client,
        health: &Health,
    ) -> Result<(), RunError> {
        let Some(webhooks) = self.take_webhooks() else { return Ok(()) };
        let bound = webhooks.or_namespace(self.own_namespace()).bind().await;
        let server = bound.map_err(|error| RunError::Listen { error: error.into() })?;
        health.add_part("webhook", server.clone());
        let task = Child::new("webhooks", move |stop| {
            let (server, client) = (server.clone(), client.clone());
            async move { server.run(client, stop).await }
        });
        health.add_task(task.restart(Restart::Always));
        Ok(())
    }
}

impl Part for Server {
    fn not_ready(&self) -> Option<String> {
        self.status().not_ready
    }

    fn encode(&self, metrics: &mut Encoder<'_>) -> fmt::Result {
        let Some(expiry) = self.status().certificate_expires_at else { return Ok(()) };
        let name = "webhook_certificate_expiry_timestamp_seconds";
        metrics.gauge(name, "When the certificate expires", expiry.as_second())
    }
}
