//! Tracked reads. Each is noted before it looks, so no change can slip past it.

use hearken_watch::RawObject;
use kube_core::Selector;

use super::{Relatives, tracker::Look};
use crate::{
    cluster::Api,
    deps::Cached,
    model::{Name, Result, Type},
};

impl Relatives {
    pub(super) async fn read_one(&self, of: &Type, name: Name) -> Result<Option<RawObject>> {
        self.check_read(of)?;
        let misplaced = |rule| format!("cannot read {} {name}: {rule}", of.kind);
        self.check_namespace(of, &name).map_err(misplaced)?;
        let (mut look, cached) = Look::at_read(self.tracker.as_ref(), of, &name);
        let found = match cached {
            Cached::Absent => None,
            Cached::Present(raw) => Some(raw),
            Cached::Dropped => {
                let found = Api::new(&*self.client, &of.resource()).get(&name).await;
                let found = found.map_err(|failure| self.failed("read", of, &name, failure))?;
                look.note(found.as_ref());
                found
            }
        };
        Ok(found.map(|raw| self.hand_out(of, raw)))
    }

    /// `place` has the namespace, and an empty name.
    pub(super) async fn read_all(
        &self,
        of: &Type,
        place: Name,
        selector: Selector,
    ) -> Result<Vec<RawObject>> {
        self.check_read(of)?;
        let (namespace, tracker) = (place.namespace(), self.tracker.as_ref());
        let refused = |rule: &str| format!("cannot list {}: {rule}", of.plural);
        if namespace.is_some() {
            self.check_namespace(of, &place).map_err(|rule| refused(&rule))?;
        } else if tracker.is_some_and(|tracker| !tracker.sees_all(of)) {
            return Err(
                refused("not all namespaces are watched, so use `list_in`, or pass -A").into()
            );
        }
        let found = match tracker.and_then(|tracker| tracker.select(of, namespace, &selector)) {
            Some(cached) => cached,
            None => {
                let _under_way = Look::at_list(tracker, of, &place);
                let (resource, labels, mut found) =
                    (of.resource(), selector.to_string(), Vec::new());
                let api = Api::new(&*self.client, &resource);
                let listed = api.select(namespace, Some(&labels), |raw| found.push(raw)).await;
                listed.map_err(|it| self.failed("list", of, &Name::new(namespace, "*"), it))?;
                tracker.iter().for_each(|tracker| tracker.listed(of, &found));
                found
            }
        };
        Ok(found.into_iter().map(|raw| self.hand_out(of, raw)).collect())
    }

    fn check_read(&self, of: &Type) -> Result<()> {
        let kind = &of.kind;
        match &self.declared {
            Some(declared) if declared.reads.contains(of) => Ok(()),
            Some(_) => {
                Err(format!("cannot read a {kind}: add `.reads::<{kind}>()` to the reconciler")
                    .into())
            }
            None => Err(format!(
                "cannot read a {kind}: only a reconciler or its cleanup can be woken by what it \
                 reads, so use `cx.store` or `cx.client` here"
            )
            .into()),
        }
    }
}
