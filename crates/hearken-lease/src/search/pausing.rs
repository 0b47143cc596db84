//! Pauses and resumes the installations that a search has found.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, Error, api::PostParams};
use tokio::time::{Instant, sleep, timeout};

use super::{Installations, SearchError, reading::Reading};
use crate::{
    Confirmation, Pause,
    format::{Layout, Notes},
    names::{Key, host},
    pause::format,
    store::{GROUP, root_cause},
};

const POLL: Duration = Duration::from_millis(200);
/// Beyond the renew deadline: the server's times are rounded, and a poll comes after that.
const SLACK: Duration = Duration::from_secs(3);
const WRITE_DEADLINE: Duration = Duration::from_secs(20);
const ADVICE: &str = "give the namespace that the operator runs in with --lease-namespace";

/// What [`Installations::pause`] needs to know of the operator.
#[derive(Clone, Copy, Debug)]
pub struct PauseRequest<'a> {
    /// Where a replica with the caller's settings would keep its Leases.
    pub home: &'a str,
    /// What such a replica [serves](crate::ElectorBuilder::namespaces), unless that is everything.
    pub served: Option<&'a str>,
    /// Whether it holds no Lease, so that only its own word shows that it has paused.
    pub standalone: bool,
    /// Why it is paused. The first 256 characters are stored. Without one, an earlier one stays.
    pub reason: Option<&'a str>,
}

/// A pause that is in force.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Paused {
    /// The namespaces that it is stored in.
    pub namespaces: Vec<String>,
    /// The replicas that have confirmed it. If there are none, none is running.
    pub confirmations: Vec<Confirmation>,
}

impl Installations {
    /// The pauses that were found, each with its namespace.
    pub fn pauses(&self) -> Vec<(&str, Pause)> {
        self.found.iter().filter_map(|it| Some((it.namespace.as_str(), pause_in(it)?))).collect()
    }

    /// Stores a pause for each installation, and waits until every replica that is at work has
    /// confirmed it. For up to the renew deadline and 3 s, it also waits for their work to end.
    ///
    /// # Errors
    ///
    /// If a request fails, or some replica may be carrying on. What was stored stays.
    pub async fn pause(&self, request: PauseRequest<'_>) -> Result<Paused, SearchError> {
        let namespaces = self.places(request)?;
        let layout = Layout::new(1, &request.served.map(str::to_owned).into_iter().collect());
        for namespace in &namespaces {
            let change = |lease: &mut Lease| {
                let mut pause = format::pause(lease).unwrap_or_else(|| Pause {
                    since: Some(Timestamp::now()),
                    by: host().unwrap_or_default(),
                    reason: String::new(),
                });
                if let Some(reason) = request.reason {
                    pause.reason = reason.chars().take(format::TEXT_CHARS).collect();
                }
                layout.stamp(lease, &self.reader.names.stem, &Notes::default());
                format::set_pause(lease, Some(&pause));
                true
            };
            self.edit(namespace, change).await?;
        }
        let would_show = self.is_whole && !request.standalone;
        let confirmations = self.await_confirmations(&namespaces, would_show).await?;
        Ok(Paused { namespaces, confirmations })
    }

    /// Removes the pause of each installation, and gives the namespaces that had one.
    ///
    /// # Errors
    ///
    /// If a request fails, or no installation was found and there may be a paused one elsewhere.
    pub async fn resume(&self) -> Result<Vec<String>, SearchError> {
        if self.found.is_empty() {
            if let Some(other) = self.excluded.iter().find(|it| pause_in(it).is_some()) {
                return Err(serves_others("resume", other));
            }
            if !self.is_whole {
                return Err(SearchError(format!(
                    "cannot resume: found no Lease of the operator in {self}, but there may be \
                     some that this client cannot see; {ADVICE}"
                )));
            }
        }
        let mut resumed = Vec::new();
        for Reading { namespace, .. } in &self.found {
            let change = |lease: &mut Lease| {
                format::pause(lease).inspect(|_| format::set_pause(lease, None)).is_some()
            };
            resumed.extend(self.edit(namespace, change).await?.then(|| namespace.clone()));
        }
        Ok(resumed)
    }

    /// The namespaces to store a pause in.
    fn places(&self, request: PauseRequest<'_>) -> Result<Vec<String>, SearchError> {
        let mut places = BTreeSet::from_iter(self.found.iter().map(|it| it.namespace.clone()));
        // All that shows where a standalone operator runs is the Lease of an earlier pause.
        let is_found = self.found.iter().any(|it| !request.standalone || it.pause.is_some());
        if !is_found {
            let is_meant = |other: &&Reading| {
                let is_running = !other.doubt(&self.reader.timings).is_zero();
                other.namespace == request.home || (is_running && !request.standalone)
            };
            if let Some(other) = self.excluded.iter().find(is_meant) {
                return Err(serves_others("pause", other));
            }
            places.insert(request.home.to_owned());
        }
        Ok(places.into_iter().collect())
    }

    /// `would_show` says that any replica which runs has a Lease in `namespaces`.
    async fn await_confirmations(
        &self,
        namespaces: &[String],
        would_show: bool,
    ) -> Result<Vec<Confirmation>, SearchError> {
        let timings = &self.reader.timings;
        let deadline = Instant::now() + timings.renew_deadline + SLACK;
        loop {
            let is_last = Instant::now() >= deadline;
            let (mut confirmed, mut silent) = (Vec::new(), BTreeSet::new());
            for namespace in namespaces {
                for reading in self.reader.read(Some(namespace)).await?.unwrap_or_default() {
                    let stored = reading.pause.iter();
                    confirmed.extend(stored.flat_map(|it| format::confirmations(&it.lease)));
                    let live = reading.held().filter(|it| reading.may_be_live(it, timings));
                    silent.extend(live.filter_map(|record| record.holder.clone()));
                }
            }
            silent.retain(|holder| confirmed.iter().all(|it| it.replica != *holder));
            let is_certain = silent.is_empty() && (would_show || !confirmed.is_empty());
            if is_certain && (is_last || confirmed.iter().all(|it| it.running == 0)) {
                return Ok(confirmed);
            }
            if is_last {
                return Err(unconfirmed(namespaces, &silent));
            }
            sleep(POLL).await;
        }
    }

    /// Writes the Lease of the pause if `change` says that it has changed it, and says whether it did.
    async fn edit(
        &self,
        namespace: &str,
        change: impl Fn(&mut Lease) -> bool,
    ) -> Result<bool, SearchError> {
        let api = Api::<Lease>::namespaced(self.reader.client.clone(), namespace);
        let (name, params) = (self.reader.names.of(&Key::Pause), PostParams::default());
        let attempts = async {
            loop {
                let mut lease = api.get_opt(&name).await?.unwrap_or_default();
                lease.metadata.name = Some(name.clone());
                let written = match (change(&mut lease), &lease.metadata.resource_version) {
                    (false, _) => return Ok(false),
                    (true, Some(_)) => api.replace(&name, &params, &lease).await,
                    (true, None) => api.create(&params, &lease).await,
                };
                match written {
                    // A replica has just confirmed.
                    Err(Error::Api(status)) if status.code == 409 => sleep(POLL).await,
                    written => return written.map(|_| true),
                }
            }
        };
        let cause = match timeout(WRITE_DEADLINE, attempts).await {
            Ok(Ok(changed)) => return Ok(changed),
            Ok(Err(Error::Api(status))) => status.message.clone(),
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("not done in {WRITE_DEADLINE:?}"),
        };
        Err(SearchError(format!(
            "cannot write leases.{GROUP} {name:?} in namespace {namespace:?}: {cause:.400}"
        )))
    }
}

fn pause_in(reading: &Reading) -> Option<Pause> {
    format::pause(&reading.pause.as_ref()?.lease)
}

fn serves_others(verb: &str, other: &Reading) -> SearchError {
    SearchError(format!(
        "cannot {verb}: found no installation for these namespaces; the one in namespace {:?} \
         serves {:?}, so give the flags that it runs with, or --lease-namespace",
        other.namespace,
        other.scope(),
    ))
}

fn unconfirmed(namespaces: &[String], silent: &BTreeSet<String>) -> SearchError {
    let problem = match silent.is_empty() {
        true => format!(
            "no replica has confirmed it. Either none is running, or it runs elsewhere, or it is \
             standalone and lacks the right that `check` names. If it runs elsewhere, {ADVICE}"
        ),
        false => format!(
            "the replicas {silent:?} hold Leases and have not confirmed it, so they may be carrying \
             on. If they are of a release without `pause`, upgrade them or scale them to zero"
        ),
    };
    SearchError(format!(
        "the pause is stored in namespace {}, until `resume`, but {problem}",
        namespaces.join(" and ")
    ))
}
