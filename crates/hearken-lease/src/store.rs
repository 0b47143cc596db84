//! Carries out conditional writes on the API server, and lists the rights that they take.

use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::PolicyRule};
use kube_client::{
    Api, Error,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};

use crate::{
    clock::Clock,
    format::{Holder, Record},
    names::{Key, Names},
    replica::{Failure, Op, Reply, Write},
};

pub(crate) const GROUP: &str = "coordination.k8s.io";

/// The RBAC rules that an [`Elector`](crate::Elector) with this many shards needs in the
/// namespace of its Leases.
///
/// A replica that is refused a request is not ready, and prints these. With one shard, a standby
/// may learn of a missing `create` or `update` only when its turn comes.
pub fn rules(shards: u32) -> Vec<PolicyRule> {
    vec![PolicyRule {
        api_groups: Some(vec![GROUP.into()]),
        resources: Some(vec!["leases".into()]),
        verbs: verbs(shards).iter().map(|&verb| verb.into()).collect(),
        ..PolicyRule::default()
    }]
}

/// Only membership Leases are deleted, and with one shard there are none.
pub(crate) fn verbs(shards: u32) -> &'static [&'static str] {
    const ALL: &[&str] = &["get", "list", "watch", "create", "update", "delete"];
    if shards > 1 { ALL } else { &ALL[..ALL.len() - 1] }
}

pub(crate) struct Store {
    pub(crate) api: Api<Lease>,
    pub(crate) names: Names,
    pub(crate) me: Holder,
    pub(crate) clock: Clock,
}

impl Store {
    /// Returns `None` if the server did not answer in time.
    pub(crate) async fn write(&self, write: &Write) -> Option<Reply> {
        tokio::time::timeout(self.me.timings.request(), self.send(write)).await.ok()
    }

    /// All the Leases. A failure gives none, and is not reported: the watch has said the same.
    pub(crate) async fn read(&self) -> Vec<(Key, Record)> {
        let params = ListParams::default().labels(&self.names.selector());
        let list = tokio::time::timeout(self.me.timings.request(), self.api.list(&params)).await;
        let read = |lease: Lease| {
            let key = self.names.key(lease.metadata.name.as_deref()?)?;
            Some((key, Record::read(lease, self.me.timings.duration)))
        };
        list.into_iter().flatten().flatten().filter_map(read).collect()
    }

    async fn send(&self, write: &Write) -> Reply {
        let name = self.names.of(&write.key);
        // The base's uid and resourceVersion are the server's preconditions.
        let mut lease = write.base.as_ref().map(|base| (*base.lease).clone()).unwrap_or_default();
        lease.metadata.name = Some(name.clone());
        let params =
            PostParams { field_manager: Some(self.names.stem.clone()), ..PostParams::default() };
        match write.op {
            Op::Hold => self.me.sign(&mut lease, &self.names.stem, &write.notes, self.clock.now()),
            Op::Release => lease.spec.get_or_insert_default().holder_identity = None,
            Op::Delete => {}
        }
        let result = if write.op == Op::Delete {
            let (uid, resource_version) = (lease.metadata.uid, lease.metadata.resource_version);
            let params =
                DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            self.api.delete(&name, &params).await.map(|_| None)
        } else if write.base.is_some() {
            self.api.replace(&name, &params, &lease).await.map(Some)
        } else {
            self.api.create(&params, &lease).await.map(Some)
        };
        let read = |lease| Record::read(lease, self.me.timings.duration);
        match result {
            Ok(lease) => Reply::Done(lease.map(read)),
            // Asked directly, so that a renewal never has to wait for the watch.
            Err(Error::Api(status)) if status.code == 409 => match self.api.get_opt(&name).await {
                Ok(lease) => Reply::Conflict(lease.map(read)),
                Err(error) => Reply::Failed(failure("get", &error)),
            },
            Err(Error::Api(status)) if status.code == 404 && write.op == Op::Delete => {
                Reply::Conflict(None)
            }
            Err(error) => Reply::Failed(failure(verb(write), &error)),
        }
    }
}

pub(crate) fn verb(write: &Write) -> &'static str {
    match (write.op, &write.base) {
        (Op::Delete, _) => "delete",
        (_, Some(_)) => "update",
        (_, None) => "create",
    }
}

fn failure(verb: &'static str, error: &Error) -> Failure {
    match error {
        Error::Api(status) => {
            Failure { verb, code: Some(status.code), cause: status.message.clone() }
        }
        _ => Failure { verb, code: None, cause: root_cause(error) },
    }
}

pub(crate) fn root_cause(error: &dyn std::error::Error) -> String {
    let deepest = std::iter::successors(error.source(), |&e| e.source()).take(16).last();
    deepest.map_or_else(|| error.to_string(), ToString::to_string)
}
