//! Finding and deleting the children that are no longer wanted.
//!
//! A deletion names the version that it was decided on, so a stale cache deletes nothing wrongly.

use std::collections::BTreeSet;

use hearken_registry::Cause;
use hearken_watch::RawObject;

use super::{Relatives, tracker::Look};
use crate::{
    cluster::Api,
    handler::Context,
    model::{Failure, Mark, Name, Result, Set, Type, Version},
};

/// A child that keeps changing is read and judged again this often.
const MOST_TRIES: usize = 4;

/// Says of a child, by its name and its mark, whether it is to go.
type Unwanted<'a> = &'a (dyn Fn(&Name, &Mark) -> bool + Sync);

impl Relatives {
    /// What a successful call deletes.
    pub(super) async fn prune(&self, cx: &Context) -> Result<()> {
        let reached = self.reached.lock().clone();
        for (set, names) in &reached {
            if !self.call.cause.is_deletion() {
                self.prune_set(set, names).await?;
            }
            self.record(cx, |inventory| {
                let jobs = inventory.finished.get_mut(&set.name).filter(|_| set.of.kind == "Job");
                jobs.into_iter()
                    .for_each(|it| it.retain(|job, _| names.contains(&Name::new(None, job))));
                inventory.finished.retain(|_, jobs| !jobs.is_empty());
            });
        }
        match self.call.cause {
            Cause::Reconcile => self.tidy_inventory(cx, &reached).await,
            Cause::Cleanup => self.delete_detached().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn prune_set(&self, set: &Set, wanted: &BTreeSet<Name>) -> Result<()> {
        let mut others = self.find(&set.of).await?;
        others.retain(|child| !wanted.contains(&Name::of(child)));
        self.remove_among(&set.of, others, &|_, mark| mark.set == set.name, false).await.map(drop)
    }

    /// Gives the children that have yet to go.
    pub(super) async fn delete_set(&self, cx: &Context, set: &str) -> Result<Vec<String>> {
        let declared = self.declared.as_ref().ok_or(
            "only a reconciler or its cleanup knows the kinds in a set: use `apply_all` with none",
        )?;
        let mut remaining = Vec::new();
        for of in &declared.owns {
            let names = self.remove(of, &|_, mark| mark.set == set, true).await?;
            remaining.extend(names.iter().map(|name| format!("{} {name}", of.kind)));
        }
        self.record(cx, |inventory| _ = inventory.finished.remove(set));
        Ok(remaining)
    }

    /// Prunes the kinds that the code no longer owns, and forgets the namespaces that are empty.
    async fn tidy_inventory(&self, cx: &Context, reached: &[(Set, BTreeSet<Name>)]) -> Result<()> {
        let (Some(declared), inventory) = (&self.declared, self.inventory.lock().clone()) else {
            return Ok(());
        };
        let is_dropped = |of: &&Type| !declared.owns.iter().any(|owned| owned.is_same_kind(of));
        for of in inventory.kinds.iter().filter(is_dropped) {
            match self.remove(of, &|_, mark| !mark.set.is_empty() && !mark.kept, false).await {
                Ok(_) => _ = self.record(cx, |inventory| _ = inventory.kinds.remove(of)),
                // `manifests` no longer grants the right, and that must not fail the other work.
                Err(error) if error.status_code() == Some(403) => {
                    self.tracker.iter().for_each(|tracker| tracker.not_pruned(&error));
                }
                Err(error) => return Err(error),
            }
        }
        let used = reached.iter().flat_map(|(_, names)| names);
        let used = BTreeSet::from_iter(used.map(|name| name.namespace().unwrap_or_default()));
        for namespace in inventory.namespaces.iter().filter(|it| !used.contains(it.as_str())) {
            if self.has_none_in(&inventory.kinds, namespace).await {
                self.record(cx, |inventory| _ = inventory.namespaces.remove(namespace));
            }
        }
        Ok(())
    }

    async fn has_none_in(&self, kinds: &BTreeSet<Type>, namespace: &str) -> bool {
        for of in kinds.iter().filter(|of| of.namespaced != namespace.is_empty()) {
            let found = self.find_in(of, of.namespaced.then_some(namespace)).await;
            if !found.is_ok_and(|children| children.is_empty()) {
                return false;
            }
        }
        true
    }

    /// Deletes the children that the garbage collector cannot.
    async fn delete_detached(&self) -> Result<()> {
        let inventory = self.inventory.lock().clone();
        let unwanted = |name: &Name, mark: &Mark| !self.owner.is_beside(name) && !mark.kept;
        for of in inventory.kinds.iter().filter(|_| !inventory.namespaces.is_empty()) {
            self.remove(of, &unwanted, false).await?;
        }
        Ok(())
    }

    /// Gives those of the unwanted that have yet to go. `in_order` has them outlast their own Pods.
    async fn remove(&self, of: &Type, unwanted: Unwanted<'_>, in_order: bool) -> Result<Vec<Name>> {
        self.remove_among(of, self.find(of).await?, unwanted, in_order).await
    }

    async fn remove_among(
        &self,
        of: &Type,
        children: Vec<RawObject>,
        unwanted: Unwanted<'_>,
        in_order: bool,
    ) -> Result<Vec<Name>> {
        let mut remaining = Vec::new();
        for child in children {
            let name = Name::of(&child);
            let removed = self.remove_one(of, child, unwanted, in_order).await;
            let remains = removed.map_err(|failure| self.failed("delete", of, &name, failure))?;
            remaining.extend(remains.then_some(name));
        }
        Ok(remaining)
    }

    async fn remove_one(
        &self,
        of: &Type,
        mut child: RawObject,
        unwanted: Unwanted<'_>,
        in_order: bool,
    ) -> Result<bool, Failure> {
        let (name, resource, mut look) = (Name::of(&child), of.resource(), None);
        let api = Api::new(&*self.client, &resource);
        for tries in 1.. {
            let object = Version::parse(child.clone()).map_err(Failure::other)?.object;
            if !self.owner.mark_on(&object).is_some_and(|mark| unwanted(&name, &mark)) {
                break;
            }
            let look =
                look.get_or_insert_with(|| Look::at_child(self.tracker.as_ref(), of, &name).0);
            look.note(Some(&child));
            if object.is_terminating() {
                return Ok(true);
            }
            // Only what has a spec has dependents of its own.
            let found = match api.delete(&child, in_order && object.generation().is_some()).await {
                Ok(remains) => {
                    tracing::info!(kind = of.kind, child = name.to_string(), "pruned");
                    look.note(remains.as_ref());
                    return Ok(remains.is_some());
                }
                Err(failure) if failure.is_overtaken() && tries < MOST_TRIES => {
                    api.get(&name).await?
                }
                Err(failure) => return Err(failure),
            };
            look.note(found.as_ref());
            let Some(newer) = found else { break };
            child = newer;
        }
        Ok(false)
    }

    /// All of a type that may be this object's children.
    async fn find(&self, of: &Type) -> Result<Vec<RawObject>> {
        let (namespaces, mut found) = (self.inventory.lock().namespaces.clone(), Vec::new());
        for place in self.owner.places(of, namespaces.iter().map(String::as_str)) {
            let is_home = place == self.call.object.namespace().filter(|_| of.namespaced);
            let known = || self.tracker.as_ref()?.children(of, place).map(|(known, _)| known);
            found.append(&mut match self.find_in(of, place).await {
                Ok(children) => children,
                // We may have rights for other kinds only, in a namespace that is not the owner's.
                Err(failure) if failure.is(403) && !is_home => known().unwrap_or_default(),
                Err(failure) => {
                    // With rights in some namespaces only, the watches of those must do.
                    let is_partial = failure.is(403) && of.namespaced && place.is_none();
                    let fail = || self.failed("list", of, &Name::new(place, "*"), failure);
                    known().filter(|_| is_partial).ok_or_else(fail)?
                }
            });
        }
        Ok(found)
    }

    /// A cleanup has no next call to see what the watch has yet to show, so it asks the server.
    async fn find_in(&self, of: &Type, place: Option<&str>) -> Result<Vec<RawObject>, Failure> {
        let tracker = self.tracker.as_ref().filter(|_| self.call.cause != Cause::Cleanup);
        if let Some((known, true)) = tracker.and_then(|tracker| tracker.children(of, place)) {
            return Ok(known);
        }
        let (resource, mut found) = (of.resource(), Vec::new());
        let api = Api::new(&*self.client, &resource);
        match api.select(place, Some(&self.owner.selector()), |raw| found.push(raw)).await {
            Err(failure) if !failure.is(404) => Err(failure),
            _ => Ok(found),
        }
    }
}
