//! Finds where an operator runs, and pauses it there, for a process that takes no part in its election.

mod pausing;
mod reading;

use std::{collections::BTreeSet, fmt, time::Duration};

use futures::future::{join_all, try_join_all};
use kube_client::{Client, ResourceExt as _};
use tokio::time::{Instant, sleep};

pub use self::pausing::{PauseRequest, Paused};
use self::reading::{Reader, Reading};
use crate::{names::Names, timings::Timings};

/// Why a [`Search`] has no answer. It says what failed, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SearchError(String);

/// A look at an operator's Leases. It only reads.
#[must_use = "call `run`"]
pub struct Search {
    reader: Reader,
    namespaces: BTreeSet<String>,
    everywhere: bool,
}

impl Search {
    /// Looks for the Leases of `operator` in one namespace.
    pub fn new(client: Client, namespace: impl Into<String>, operator: &str) -> Self {
        let reader = Reader { client, names: Names::new(operator), timings: Timings::default() };
        Self { reader, namespaces: [namespace.into()].into(), everywhere: false }
    }

    /// Looks in all namespaces, or in these as well if the client may not.
    pub fn everywhere(mut self, or_else: impl IntoIterator<Item: Into<String>>) -> Self {
        self.namespaces.extend(or_else.into_iter().map(Into::into));
        Self { everywhere: true, ..self }
    }

    /// Gives the operator's [timings](crate::ElectorBuilder::timings), unless they are the default.
    pub fn timings(mut self, timings: Option<[Duration; 3]>) -> Self {
        if let Some([duration, renew_deadline, retry]) = timings {
            self.reader.timings = Timings { duration, renew_deadline, retry, ..Timings::default() };
        }
        self
    }

    /// Reads the Leases once.
    ///
    /// # Errors
    ///
    /// If a request fails, other than for lack of a right.
    pub async fn run(self) -> Result<Installations, SearchError> {
        let Self { reader, namespaces, everywhere } = self;
        let excluded = Vec::new();
        if everywhere && let Some(found) = reader.read(None).await? {
            return Ok(Installations { reader, found, excluded, searched: None, is_whole: true });
        }
        let reads = Vec::from_iter(namespaces.iter().map(|name| reader.read(Some(name))));
        let answers = try_join_all(reads).await?;
        let read = namespaces.into_iter().zip(answers).filter_map(|(name, it)| Some((name, it?)));
        let (searched, found): (Vec<_>, Vec<_>) = read.unzip();
        let is_whole = !everywhere && !searched.is_empty();
        let found = found.into_iter().flatten().collect();
        Ok(Installations { reader, found, excluded, searched: Some(searched), is_whole })
    }
}

/// The namespaces in which a [`Search`] found Leases. `Display` says where it looked.
pub struct Installations {
    reader: Reader,
    found: Vec<Reading>,
    /// Those that turned out to be for other objects.
    excluded: Vec<Reading>,
    /// The namespaces that could be read. `None` stands for all.
    searched: Option<Vec<String>>,
    /// Whether no replica can have escaped the search.
    is_whole: bool,
}

/// A replica that was seen renewing a Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Running {
    identity: String,
    namespace: String,
}

/// A Lease that names a holder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holding {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub lease: String,
    /// The holder's identity.
    pub holder: String,
    /// How long ago it was renewed, by the server's clock, if that can be told.
    pub renewed: Option<Duration>,
    /// Whether that is so long ago that the holder cannot be at work.
    pub lapsed: bool,
}

impl Installations {
    /// The Leases that are held, as they were read.
    pub fn holdings(&self) -> Vec<Holding> {
        let held = self.found.iter().flat_map(|it| it.held().map(move |record| (it, record)));
        let holdings = held.map(|(reading, record)| Holding {
            namespace: reading.namespace.clone(),
            lease: record.lease.name_any(),
            holder: record.holder.clone().unwrap_or_default(),
            renewed: reading.written_ago(record),
            lapsed: !reading.may_be_live(record, &self.reader.timings),
        });
        holdings.collect()
    }

    /// What each of them [serves](crate::ElectorBuilder::namespaces): `*` for all, or if unknown.
    pub fn scopes(&self) -> Vec<String> {
        self.found.iter().map(|reading| reading.scope().to_owned()).collect()
    }

    /// Forgets those with one of these [`scopes`](Self::scopes).
    pub fn exclude(&mut self, scopes: &[String]) {
        for excluded in self.found.extract_if(.., |it| scopes.iter().any(|s| s == it.scope())) {
            // A process that has taken over hides what the replicas behind it serve.
            self.is_whole &= !excluded.held().any(|record| record.notes.take_over);
            self.excluded.push(excluded);
        }
    }

    /// Whether the client may read Leases in none of the namespaces.
    pub fn is_forbidden(&self) -> bool {
        self.searched.as_ref().is_some_and(Vec::is_empty)
    }

    /// A replica that is at work, if there is one.
    ///
    /// Leases that are released or long unchanged take no time. A holder that runs shows itself within
    /// a retry period, and one that has just died is waited out for at most the renew deadline.
    ///
    /// # Errors
    ///
    /// If a request fails.
    pub async fn running(&self) -> Result<Option<Running>, SearchError> {
        let answers = self.watch_all().await;
        if let Some(running) = answers.iter().flatten().flatten().next() {
            return Ok(Some(running.clone()));
        }
        answers.into_iter().find(Result::is_err).unwrap_or(Ok(None))
    }

    /// The namespace whose Leases a process must hold to [take over](crate::ElectorBuilder::take_over).
    /// It is `None` if the operator is certain to have none.
    ///
    /// # Errors
    ///
    /// If that cannot be told.
    pub async fn to_take_over(&self) -> Result<Option<String>, SearchError> {
        const ADVICE: &str = "give the namespace of the deployment's Leases with --lease-namespace";
        let is_fresh = |reading: &Reading| !reading.doubt(&self.reader.timings).is_zero();
        // A standalone operator has a Lease too, once it has been paused.
        let elected = Vec::from_iter(self.found.iter().filter(|it| !it.leases.is_empty()));
        match &elected[..] {
            [] if self.is_whole => return Ok(None),
            // Leases that nobody renews may be left from an earlier run on this very machine.
            [only] if self.is_whole || is_fresh(only) => return Ok(Some(only.namespace.clone())),
            [] | [_] => {
                return Err(SearchError(format!(
                    "cannot take over: no replica for these objects is renewing a Lease in {self}, \
                     but there may be some that this process cannot see; {ADVICE}"
                )));
            }
            _ => {}
        }
        let running: Result<Vec<_>, _> = self.watch_all().await.into_iter().collect();
        if let [only] = &Vec::from_iter(running?.into_iter().flatten())[..] {
            return Ok(Some(only.namespace.clone()));
        }
        let all = Vec::from_iter(elected.iter().map(|reading| &reading.namespace));
        Err(SearchError(format!(
            "cannot take over: there are Leases in namespaces {all:?}; {ADVICE}"
        )))
    }

    async fn watch_all(&self) -> Vec<Result<Option<Running>, SearchError>> {
        join_all(Vec::from_iter(self.found.iter().map(|first| self.await_renewal(first)))).await
    }

    async fn await_renewal(&self, first: &Reading) -> Result<Option<Running>, SearchError> {
        let (namespace, timings) = (&first.namespace, &self.reader.timings);
        let until = Instant::now() + first.doubt(timings);
        while Instant::now() < until {
            sleep(timings.retry / 4).await;
            let later = self.reader.read(Some(namespace)).await?.into_iter().flatten();
            let held =
                Vec::from_iter(later.flat_map(|it| it.leases).filter(|it| it.holder.is_some()));
            if held.is_empty() {
                break;
            }
            let mut renewed = held
                .into_iter()
                .filter(|it| first.leases.iter().all(|old| old.version != it.version));
            if let Some(identity) = renewed.find_map(|record| record.holder) {
                return Ok(Some(Running { identity, namespace: namespace.clone() }));
            }
        }
        Ok(None)
    }
}

impl fmt::Display for Installations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.searched.as_deref() {
            None => f.write_str("any namespace"),
            Some([]) => f.write_str("a namespace that this client may read"),
            Some(names) => write!(f, "namespace {}", names.join(" or ")),
        }
    }
}

impl fmt::Display for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "replica {:?} is renewing its Lease in namespace {:?}",
            self.identity, self.namespace
        )
    }
}

impl fmt::Debug for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").field("namespaces", &self.namespaces).finish_non_exhaustive()
    }
}

impl fmt::Debug for Installations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Installations").field("found", &self.found).finish_non_exhaustive()
    }
}
