//! The clusters that one call uses.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use hearken_registry::{Call, Cause};
use kube_client::Client;
use parking_lot::Mutex;

use super::{
    client::Caller,
    state::{Cluster, read},
    waiters::LONGEST_WAIT,
};
use crate::{
    cluster::Claim,
    deps::Reader,
    handler::{Context, Related},
    model::{ClusterSecret, Error, Obstacle, Redactor, Result, Unavailable},
    runtime::site::Site,
};

/// How soon a handler that nothing can wake looks again.
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
/// serde quotes a value that does not fit its type, and a stranger's server chooses that value.
const ERROR_BYTES: usize = 8 << 10;

/// A reconciler, and its tracked reads.
type Tracked<'a> = Option<(Reader, &'a dyn Related)>;

#[derive(Default)]
pub(in crate::runtime) struct Visits {
    /// Each cluster that was asked for, with the call's place among that cluster's calls.
    places: Mutex<BTreeMap<ClusterSecret, Option<Claim>>>,
}

impl Visits {
    pub(in crate::runtime) async fn client(
        &self,
        site: &Site,
        call: &Call,
        tracked: Tracked<'_>,
        redactor: Redactor,
        secret: ClusterSecret,
    ) -> Result<Client> {
        self.places.lock().entry(secret.clone()).or_default();
        let (runtime, (reader, reads)) = (&site.runtime, tracked.unzip());
        let found = match reads {
            Some(reads) => reads.get(&ClusterSecret::kind(), secret.name.clone()).await?,
            None => read(runtime, &secret).await?,
        };
        // Nothing is opened for a name or a key that leads nowhere.
        secret.kubeconfig(found.as_ref())?;
        let cluster = runtime.clusters.open(&secret);
        cluster.reload(runtime, found.as_ref().map(|it| it.resource_version())).await?;

        let fence = Arc::clone(&site.term.holds);
        let caller = Caller { cluster, fence, redactor, reader };
        let remote = async {
            // A daemon has no worker, and takes no place in the slow pool.
            if call.cause != Cause::Daemon {
                self.take_place(&caller.cluster)?;
                site.went_remote.notify_one();
            }
            caller.cluster.usable().await
        };
        let remote = remote.await.inspect_err(|cause| caller.wait_out(cause))?;
        Ok(caller.into_client(remote.default_namespace()))
    }

    fn take_place(&self, cluster: &Cluster) -> Result<(), Unavailable> {
        let mut places = self.places.lock();
        let place = places.entry(cluster.secret.clone()).or_default();
        // One that is down turns the call away at once, and with a better reason.
        if place.is_some() || matches!(cluster.verdict(), Some(Err(_))) {
            return Ok(());
        }
        let mut claim = cluster.calls.claim();
        if !claim.grow(1) {
            let cause = "too many calls wait for it already";
            return Err(cluster.secret.unavailable(Obstacle::Busy, cause));
        }
        *place = Some(claim);
        Ok(())
    }

    /// Makes a wait of an error that an unavailable cluster has caused.
    pub(in crate::runtime) fn postpone(&self, error: Error, is_reconciler: bool) -> Error {
        // A client that another call has left behind wakes that call's object.
        let will_be_woken = is_reconciler && !self.places.lock().is_empty();
        error.wait_if_unavailable(if will_be_woken { LONGEST_WAIT } else { BETWEEN_LOOKS })
    }

    /// Ends the call, with this result of the handler's.
    pub(in crate::runtime) fn finish<T>(
        &self,
        cx: &Context,
        result: Result<T>,
        is_reconciler: bool,
    ) -> Result<T> {
        let result = result.map_err(|error| self.postpone(error, is_reconciler));
        let has_visited = !std::mem::take(&mut *self.places.lock()).is_empty();
        result.map_err(|error| {
            if let Some(cause) = error.unavailable().filter(|it| it.obstacle != Obstacle::Busy) {
                cx.warn("ClusterUnavailable", cause.to_string());
            }
            match has_visited && error.to_string().len() > ERROR_BYTES {
                true => error.saying("the error is too long to show, and may quote a cluster"),
                false => error,
            }
        })
    }
}
