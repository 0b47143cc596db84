//! Settings, and their validation.

use std::{
    collections::BTreeSet,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use hearken_watch::{Budget, Watch};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube_client::{Api, Client};
use tokio::time::Instant;

use crate::{
    Elector, Ownership,
    clock::Clock,
    driver::Inner,
    format::{Holder, Layout},
    names::{Names, host, is_dns_label},
    store::Store,
    timings::Timings,
};

/// Each shard costs a write every retry period: 128 a second at this limit.
const MAX_SHARDS: u32 = 256;

/// Every mistake in an [`ElectorBuilder`]'s settings.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot set up leader election: {}", .0.join("; "))]
pub struct SetupError(Vec<String>);

/// The settings of an [`Elector`].
#[must_use = "call `build`"]
pub struct ElectorBuilder {
    client: Client,
    namespace: String,
    operator: String,
    shards: u32,
    served: BTreeSet<String>,
    timings: Timings,
    takes_over: bool,
    prefix: Option<String>,
    clock: Clock,
    budget: Budget,
    on_stall: Arc<dyn Fn() + Send + Sync>,
}

impl Elector {
    /// Begins the settings for `operator`, whose replicas meet in the Leases of `namespace`.
    ///
    /// `client` must not be one whose writes are fenced by [`Ownership::holds`].
    pub fn builder(
        client: Client,
        namespace: impl Into<String>,
        operator: impl Into<String>,
    ) -> ElectorBuilder {
        ElectorBuilder::new(client, namespace.into(), operator.into())
    }
}

impl ElectorBuilder {
    fn new(client: Client, namespace: String, operator: String) -> Self {
        Self {
            client,
            namespace,
            operator,
            shards: 1,
            served: BTreeSet::new(),
            timings: Timings::default(),
            takes_over: false,
            prefix: None,
            clock: Clock::System,
            budget: Budget::default(),
            on_stall: Arc::new(|| {}),
        }
    }

    /// Sets the number of shards, up to 256. The default, 1, is leader election.
    pub fn shards(self, shards: u32) -> Self {
        Self { shards, ..self }
    }

    /// Says which namespaces, or patterns of them, the operator serves; none means all.
    ///
    /// They are only compared, in any order, with those of the other replicas.
    pub fn namespaces(self, served: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { served: served.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how long others wait for a silent holder (15 s), how long a holder works without a
    /// renewal (10 s), and how often it renews (2 s). Each must be shorter than the one before.
    pub fn timings(self, duration: Duration, renew_deadline: Duration, retry: Duration) -> Self {
        Self { timings: Timings { duration, renew_deadline, retry, ..self.timings }, ..self }
    }

    /// Sets how long [`Worker::drain`](crate::Worker::drain) may take: 10 s by default.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { timings: Timings { drain: timeout, ..self.timings }, ..self }
    }

    /// Asks all other replicas to drain and stand by for as long as this one runs.
    ///
    /// It then does all the work as the leader of one shard, whatever [`shards`](Self::shards)
    /// says. It starts only once no other replica holds a Lease, so it waits for any that do not
    /// know of the request. Of two that ask, the second waits for the first to stop.
    pub fn take_over(self) -> Self {
        Self { takes_over: true, ..self }
    }

    /// Sets how the identity begins: with the host name by default. A random suffix always follows,
    /// since two processes with one identity would both lead.
    pub fn identity_prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: Some(prefix.into()), ..self }
    }

    /// Sets the wall-clock time, for a run on virtual time. From this call on, the timestamps in the
    /// Leases advance as tokio's clock does.
    ///
    /// The identity's suffix then comes from `fastrand`'s thread-local generator, and not from the
    /// system's entropy, so that a run repeats exactly after `fastrand::seed`.
    pub fn start_time(self, time: Timestamp) -> Self {
        Self { clock: Clock::Virtual { start: time, origin: Instant::now() }, ..self }
    }

    /// Makes the watch on the Leases share a budget with the operator's other watches.
    pub fn budget(self, budget: &Budget) -> Self {
        Self { budget: budget.clone(), ..self }
    }

    /// Calls `hook` when the watch stalls or a write times out, so that the client's owner can drop
    /// its connections before the next try. It must not block.
    pub fn on_stall(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { on_stall: Arc::new(hook), ..self }
    }

    /// Checks the settings. No request is sent yet.
    ///
    /// # Errors
    ///
    /// If a name, the number of shards or a timing is out of range.
    pub fn build(self) -> Result<Elector, SetupError> {
        self.check()?;
        let Self { client, namespace, shards, timings, takes_over, clock, on_stall, .. } = self;
        // One shard is all or nothing: beside replicas of one it is the same Lease, and beside any
        // others it is another layout.
        let shards = if takes_over { 1 } else { shards };
        let prefix = self.prefix.or_else(host).unwrap_or_default();
        let suffix = match clock {
            // The standard hasher's keys come from the system's entropy. fastrand would repeat
            // itself in every process of a program that seeds it.
            Clock::System => RandomState::new().hash_one(std::process::id()),
            Clock::Virtual { .. } => fastrand::u64(..),
        };
        let identity = format!("{prefix}_{suffix:016x}");
        let names = Names::new(&self.operator);
        let hook = on_stall.clone();
        let watch = Watch::of::<Lease>(client.clone())
            .namespace(&namespace)
            .labels(names.selector())
            .budget(&self.budget)
            .on_stall(move || hook());
        let ownership = Ownership::new(identity.clone(), shards, clock);
        let me =
            Holder { identity, layout: Layout::new(shards, &self.served), timings, takes_over };
        let store = Store { api: Api::namespaced(client, &namespace), names, me, clock };
        let running = tokio::sync::Mutex::new(());
        Ok(Elector(Arc::new(Inner { namespace, store, watch, on_stall, ownership, running })))
    }

    fn check(&self) -> Result<(), SetupError> {
        let Timings { duration, renew_deadline, retry, drain } = self.timings;
        let mut mistakes = Vec::new();
        if self.operator.is_empty() {
            mistakes.push("the operator's name is empty".into());
        }
        if !is_dns_label(&self.namespace) {
            mistakes.push(format!("{:?} is not a valid namespace for Leases", self.namespace));
        }
        mistakes.extend(mistakes_in(Some(self.shards), Some([duration, renew_deadline, retry])));
        if drain > Timings::LONGEST {
            mistakes.push("the drain timeout may be an hour at most".into());
        }
        if mistakes.is_empty() { Ok(()) } else { Err(SetupError(mistakes)) }
    }
}

/// Checks settings as [`ElectorBuilder::build`] does, for a caller that has no client yet.
///
/// `shards` is the argument of [`ElectorBuilder::shards`], and `timings` are the three of
/// [`ElectorBuilder::timings`]. `None` stands for the default. Returns a sentence for each mistake.
///
/// ```
/// use hearken_lease::mistakes_in;
///
/// assert!(mistakes_in(Some(12), None).is_empty());
/// assert_eq!(mistakes_in(Some(0), None), ["shards must be from 1 to 256, not 0"]);
/// ```
pub fn mistakes_in(shards: Option<u32>, timings: Option<[Duration; 3]>) -> Vec<String> {
    let mut mistakes = Vec::new();
    if let Some(shards) = shards.filter(|shards| !(1..=MAX_SHARDS).contains(shards)) {
        mistakes.push(format!("shards must be from 1 to {MAX_SHARDS}, not {shards}"));
    }
    let Some([duration, renew_deadline, retry]) = timings else { return mistakes };
    if retry < Duration::from_millis(10) || retry >= renew_deadline || renew_deadline >= duration {
        mistakes.push(format!(
            "the Lease duration ({duration:?}) must exceed the renew deadline \
             ({renew_deadline:?}), and that the retry period ({retry:?}), which is at least 10ms"
        ));
    }
    if duration > Timings::LONGEST {
        mistakes.push("the Lease duration may be an hour at most".into());
    }
    mistakes
}

impl fmt::Debug for ElectorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ElectorBuilder").field("operator", &self.operator).finish_non_exhaustive()
    }
}
