//! Admission webhooks.

use hearken_supervisor::{Child, Restart};
use hearken_webhook::Webhooks;
use kube_client::Client;

use crate::{Operator, RunError, vitals::Vitals};

impl Operator {
    /// Serves admission webhooks, on every replica and whatever the state of the watches. They
    /// have their own readiness check, at `/readyz/webhook`.
    pub fn webhooks(self, webhooks: Webhooks) -> Self {
        Self { webhooks: Some(webhooks), ..self }
    }
}

pub(crate) async fn start(
    operator: &mut Operator,
    client: Client,
    vitals: &Vitals,
) -> Result<(), RunError> {
    let Some(webhooks) = operator.webhooks.take() else { return Ok(()) };
    let webhooks = webhooks.or_namespace(operator.own_namespace());
    let server = webhooks.bind().await.map_err(|error| RunError::Listen { error: error.into() })?;
    vitals.webhooks.get_or_init(|| server.clone());
    let task = Child::new("webhooks", move |stop| {
        let (server, client) = (server.clone(), client.clone());
        async move { server.run(client, stop).await }
    });
    vitals.add(task.restart(Restart::Always));
    Ok(())
}
