//! The rounds that keep the certificate fresh, and the API server trusting it.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube_client::Client;
use tokio::time::sleep;

use super::{Board, tls};
use crate::{
    Webhooks,
    api::Setback,
    certificates::{
        self, Source,
        identity::{Anchors, Identity, canonical},
        secret::Shared,
    },
    configuration::Configuration,
    conversion::Registration,
    site::Site,
};

/// The pause between rounds until the first good one.
const RETRY: Duration = Duration::from_secs(1);

/// It outlives a run, so that a restart does not claim the configurations again.
pub(super) struct Upkeep {
    webhooks: Arc<Webhooks>,
    board: Arc<Board>,
    namespace: String,
    /// The names that a self-signed certificate needs.
    names: BTreeSet<String>,
    configurations: Vec<Configuration>,
    /// Whether those are the deployed replicas', and this process runs beside them on a laptop.
    is_guest: bool,
    crds: Vec<Registration>,
    shared: Shared,
    /// The newest good certificate. It is served once it is trusted.
    offered: Option<Identity>,
    served: Option<Identity>,
    client_ca: Option<Vec<u8>>,
}

impl Upkeep {
    pub(super) fn new(webhooks: Arc<Webhooks>, board: Arc<Board>, site: &Site) -> Self {
        let namespace = site.namespace.clone();
        let mut names = BTreeSet::new();
        if let Source::SelfSigned(settings) = &webhooks.source {
            let host = webhooks.address.host(&namespace);
            names.extend(host.iter().chain(&settings.extra_names).map(|name| canonical(name)));
        }
        let configurations =
            webhooks.tended().map(|phase| Configuration::new(&webhooks, phase, site)).collect();
        let crds = webhooks.conversions.iter();
        let crds = crds.map(|kind| Registration::new(kind, &webhooks.address, site)).collect();
        Self {
            webhooks,
            board,
            namespace,
            names,
            configurations,
            is_guest: false,
            crds,
            shared: Shared::default(),
            offered: None,
            served: None,
            client_ca: None,
        }
    }

    /// Cancel safe: every write is conditional, and each round starts by reading.
    pub(super) async fn run(&mut self, client: &Client) -> Infallible {
        loop {
            let setbacks = self.round(client).await;
            let failures: Vec<_> = setbacks
                .iter()
                .filter(|setback| !matches!(setback, Setback::Raced))
                .map(Setback::to_string)
                .collect();
            let trouble = (!failures.is_empty()).then(|| failures.join("; "));
            let interval = self.webhooks.interval;
            let settled = self.board.report(trouble);
            sleep(if settled { interval } else { interval.min(RETRY) }).await;
        }
    }

    /// Does all that it can: one step that fails does not hold up the others.
    async fn round(&mut self, client: &Client) -> Vec<Setback> {
        // With nothing to repair, a round costs at most five requests, and one more for each CRD.
        let mut setbacks = Vec::new();
        let mut readings = Vec::new();
        for configuration in &mut self.configurations {
            let reading = configuration.read(client).await;
            readings.push(reading.map_err(|setback| setbacks.push(setback)).is_ok());
        }
        let is_guest = self.configurations.iter().any(Configuration::is_out_of_bounds);
        if is_guest && !self.is_guest {
            tracing::warn!(
                "this is no Pod, so the admission webhooks are left to the deployed replicas"
            );
        }
        self.is_guest = is_guest;
        let mut crd_readings = Vec::new();
        for crd in &mut self.crds {
            crd_readings
                .push(crd.read(client).await.map_err(|setback| setbacks.push(setback)).is_ok());
        }
        // Nothing calls it, so it needs no certificate, and the replicas' Secret stays as it is.
        if is_guest && setbacks.is_empty() && !self.crds.iter().any(Registration::calls_us) {
            self.board.registered();
            return setbacks;
        }
        let all_read = readings.iter().chain(&crd_readings).all(|&read| read);
        setbacks.extend(self.fetch(client, all_read).await.err());
        setbacks.extend(self.serve().await.err().map(Setback::Failed));

        let plain = matches!(self.webhooks.source, Source::Plain);
        let can_answer = self.served.is_some() || plain;
        let identities = [&self.served, &self.offered, &self.shared.next];
        let anchors: Anchors =
            identities.into_iter().flatten().flat_map(|it| it.anchors.iter().cloned()).collect();
        let named = self.served.as_ref().is_none_or(|it| it.facts.names.is_superset(&self.names));
        let mut registered = all_read && can_answer && named;
        let configurations = self.configurations.iter_mut().zip(readings);
        for (configuration, _) in configurations.filter(|(_, ok)| *ok && !is_guest) {
            // Registering a webhook that cannot answer would only block the cluster's writes. But
            // one that blocks the Secret must give way first, or there will never be a certificate.
            let blocks_us = setbacks.iter().any(|setback| configuration.caused(setback));
            if (can_answer || blocks_us)
                && let Err(setback) =
                    configuration.repair(client, &anchors, named || blocks_us).await
            {
                setbacks.push(setback);
                registered = false;
            }
        }
        for (crd, _) in self.crds.iter_mut().zip(crd_readings).filter(|(_, ok)| *ok && can_answer) {
            if let Err(setback) = crd.repair(client, &anchors).await {
                setbacks.push(setback);
                registered = false;
            }
        }
        if registered {
            self.board.registered();
        }
        setbacks
    }

    /// Whether all that calls this process trusted these CAs at the last reading.
    fn is_trusted(&self, anchors: &Anchors) -> bool {
        (self.is_guest || self.configurations.iter().all(|one| one.trusts(anchors)))
            && self.crds.iter().all(|crd| crd.trusts(anchors))
    }

    /// Looks for a newer certificate.
    async fn fetch(&mut self, client: &Client, all_read: bool) -> Result<(), Setback> {
        match &self.webhooks.source {
            Source::Plain => {}
            Source::Files(files) => {
                let identity = files.load().await?;
                let expiry = identity.facts.not_after;
                if expiry <= Timestamp::now() {
                    return Err(format!("the mounted certificate expired at {expiry}").into());
                }
                self.offered = Some(identity);
            }
            Source::SelfSigned(settings) => {
                let (secret, all) = (settings.object(&self.namespace), &self.configurations);
                // A guest may share the replicas' Secret, so their configurations count here.
                let published = |cas: &Anchors| {
                    all_read
                        && all.iter().all(|one| one.trusts(cas))
                        && self.crds.iter().all(|crd| crd.trusts(cas))
                };
                let result =
                    self.shared.refresh(client, &secret, settings, &self.names, published).await;
                self.offered.clone_from(&self.shared.current);
                result?;
            }
        }
        Ok(())
    }

    /// Switches to the offered certificate, unless callers would refuse it and accept the old.
    async fn serve(&mut self) -> Result<(), String> {
        let now = Timestamp::now();
        let accepted = |identity: &&Identity| {
            identity.facts.not_before <= now && self.is_trusted(&identity.anchors)
        };
        let valid = self.served.as_ref().filter(|served| now < served.facts.not_after);
        let offered = self.offered.as_ref();
        let Some(identity) = offered.filter(accepted).or(valid).or(offered).cloned() else {
            return Ok(());
        };
        let reloaded = match &self.webhooks.client_ca {
            None => Ok(None),
            Some(path) => {
                certificates::read(path).await.and_then(|pem| match tls::verifier(&pem) {
                    Ok(_) => Ok(Some(pem)),
                    Err(cause) => Err(format!("cannot use the client CA {path:?}: {cause}")),
                })
            }
        };
        // A bad client CA leaves the last good one in force. With none, nobody is let in.
        let client_ca = match &reloaded {
            Ok(pem) => pem.clone(),
            Err(cause) => Some(self.client_ca.clone().ok_or_else(|| cause.clone())?),
        };
        let same = self.served.as_ref().is_some_and(|served| served.pem == identity.pem);
        if !same || client_ca != self.client_ca {
            let expiry = identity.facts.not_after;
            self.board.serve(tls::config(&identity, client_ca.as_deref())?, expiry);
            tracing::info!(%expiry, "serving a webhook certificate");
            (self.served, self.client_ca) = (Some(identity), client_ca);
        }
        reloaded.map(drop)
    }
}
