//! The other objects in a test: what it puts there, and what the handler has made of them.

use hearken_registry::Kind;
use kube_core::discovery::Scope;
use serde::Serialize;
use serde_json::{Value, json};

use super::{OPERATOR, TestContext, host::DEFAULT_NAMESPACE, server::Address};
use crate::{
    cache::Watchable,
    model::{Error, Name, Result, Type, owner_label},
};

impl TestContext {
    /// Stores an object for the handler to find, in place of any of that name. One that has no
    /// namespace gets that of the test's object, or else `default`.
    ///
    /// # Errors
    /// It has no name, it cannot be serialized, or the test has a [`client`](Self::client).
    pub fn put<K: Watchable<DynamicType = ()> + Serialize>(&self, object: &K) -> Result<()> {
        let name = object.meta().name.as_deref().ok_or("an object needs a name")?;
        let name = Name::new(object.meta().namespace.as_deref(), name);
        self.server.put(self.address::<K>(&name)?, serde_json::to_value(object)?);
        Ok(())
    }

    /// Deletes an object behind the handler's back. Here and below, `name` may be
    /// `namespace/name`.
    ///
    /// # Errors
    /// There is no such object, or the test has a [`client`](Self::client).
    pub fn remove<K: Watchable<DynamicType = ()>>(&self, name: &str) -> Result<()> {
        let address = self.address::<K>(&Name::new(None, name))?;
        let absent = || format!("there is no {} {}", K::kind(&()), address.name).into();
        self.server.remove(&address).map(drop).ok_or_else(absent)
    }

    /// Replaces a child's status, as its controller would. A child that does not exist yet gets
    /// the status when it is created.
    ///
    /// # Errors
    /// The status cannot be serialized, or the test has a [`client`](Self::client).
    pub fn set_status<C>(&self, name: &str, status: impl Serialize) -> Result<()>
    where
        C: Watchable<DynamicType = ()>,
    {
        let (address, status) =
            (self.address::<C>(&Name::new(None, name))?, serde_json::to_value(status)?);
        self.server.report(address, Box::new(|_| status));
        Ok(())
    }

    /// [`set_status`](Self::set_status), with a status that passes
    /// [`Child::ready`](crate::Child::ready). A workload stays ready until its spec changes.
    ///
    /// # Errors
    /// The test has a [`client`](Self::client).
    pub fn set_ready<C: Watchable<DynamicType = ()>>(&self, name: &str) -> Result<()> {
        self.server.report(self.address::<C>(&Name::new(None, name))?, Box::new(ready_status));
        Ok(())
    }

    /// The children of kind `C` that exist now, by name. With a [`client`](Self::client) there are
    /// none here: they are in its cluster.
    ///
    /// # Errors
    /// One does not decode as `C`.
    pub fn children<C: Watchable<DynamicType = ()>>(&self) -> Result<Vec<C>> {
        let (mut all, label) = (self.server.all(&type_of::<C>()?), owner_label(OPERATOR));
        all.retain(|object| object["metadata"]["labels"][&label] == self.object.uid());
        decode(&all)
    }

    /// The children of kind `C` that the last [`call`](Self::call) pruned, deleted or replaced.
    ///
    /// # Errors
    /// One does not decode as `C`.
    pub fn pruned<C: Watchable<DynamicType = ()>>(&self) -> Result<Vec<C>> {
        decode(&self.server.deleted(&type_of::<C>()?))
    }

    fn address<K: Watchable<DynamicType = ()>>(&self, name: &Name) -> Result<Address> {
        if self.client.is_some() {
            return Err(Error::permanent(
                "this test has a client, so its objects are in that cluster",
            ));
        }
        let of = type_of::<K>()?;
        let namespace = name.namespace().or(self.object.namespace()).unwrap_or(DEFAULT_NAMESPACE);
        Ok(Address::new(&of, Name::new(of.namespaced.then_some(namespace), name.name())))
    }
}

fn type_of<K: Watchable<DynamicType = ()>>() -> Result<Type> {
    match Kind::of::<K>() {
        Some(Kind::Exact(resource, scope)) => Ok(Type::new(&resource, scope == Scope::Namespaced)),
        _ => Err("a typed resource has a kind".into()),
    }
}

fn decode<C: Watchable>(objects: &[Value]) -> Result<Vec<C>> {
    objects.iter().map(|object| Ok(hearken_json::from_value(object)?)).collect()
}

fn ready_status(object: &Value) -> Value {
    let (generation, replicas) = (&object["metadata"]["generation"], &object["spec"]["replicas"]);
    let counts = |fields: &[&str], count: Value| {
        let counts = fields.iter().map(|field| (*field, count.clone()));
        Value::from_iter(counts.chain([("observedGeneration", generation.clone())]))
    };
    let holds = |kind: &str| {
        json!([{ "type": kind, "status": "True", "reason": kind, "message": "",
            "observedGeneration": generation, "lastTransitionTime": "1970-01-01T00:00:00Z" }])
    };
    match ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default()) {
        ["apps/v1", "DaemonSet"] => counts(
            &[
                "desiredNumberScheduled",
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberReady",
                "numberAvailable",
            ],
            1.into(),
        ),
        ["apps/v1", _] => counts(
            &[
                "replicas",
                "readyReplicas",
                "availableReplicas",
                "updatedReplicas",
                "currentReplicas",
                "fullyLabeledReplicas",
            ],
            replicas.as_i64().unwrap_or(1).into(),
        ),
        ["batch/v1", "Job"] => json!({ "succeeded": 1, "conditions": holds("Complete") }),
        ["v1", "Pod"] => json!({ "phase": "Running", "conditions": holds("Ready") }),
        ["v1", "PersistentVolumeClaim"] => json!({ "phase": "Bound" }),
        [_, "CustomResourceDefinition"] => json!({ "conditions": holds("Established") }),
        _ => json!({ "observedGeneration": generation, "conditions": holds("Ready") }),
    }
}
