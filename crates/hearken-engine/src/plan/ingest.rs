//! Hands what a feed delivers to the stores, the relations and the queue.

use std::sync::Arc;

use futures::StreamExt as _;
use hearken_registry::Object;
use hearken_supervisor::{BoxError, Stop};
use hearken_watch::RawObject;

use super::Served;
use crate::{
    Error,
    caches::{Sink, Target},
    core::Core,
    error::guard,
    handlers::Spec,
    name::Name,
    report::outline,
    work::{Class, Notice},
};

pub(super) struct Ingest<'a> {
    pub(super) core: &'a Core,
    pub(super) kind: &'a Arc<Served>,
}

impl Ingest<'_> {
    /// Stores come first, so that a handler finds its own object in them.
    pub(super) fn applied(&self, name: Name, raw: RawObject, listed: bool, class: Class) {
        let mut parsed = None;
        let mut woken = Vec::new();
        for (handler, sink) in self.sinks() {
            let _span = crate::work::span(self.kind, &name).entered();
            let object = parsed.get_or_insert_with(|| raw.decode().map(Object::new));
            let applied = object.clone().map_err(Error::from).and_then(|object| {
                guard(|| match handler.filter.accepts(&object)? {
                    true => sink.apply(&name, &raw, &object),
                    false => Ok(sink.remove(&name)),
                })?
            });
            match applied {
                Ok(targets) => woken.push((sink, targets)),
                Err(error) => {
                    let object =
                        object.clone().unwrap_or_else(|_| outline(&self.kind.resource, &raw));
                    self.complain(&name, &object, &format!("{handler}: {error}"));
                }
            }
        }
        self.deliver(name, Notice::Version { raw, listed }, woken, class);
    }

    /// The watch no longer has the object. `last` is its final state, if the server sent one.
    pub(super) fn missing(&self, name: Name, last: Option<RawObject>) {
        let woken = self.sinks().map(|(_, sink)| (sink, sink.remove(&name))).collect();
        let deleted = last.is_some() && !self.kind.is_filtered();
        self.deliver(name, Notice::Missing { last, deleted }, woken, Class::Fresh);
    }

    fn sinks(&self) -> impl Iterator<Item = (&Spec, &dyn Sink)> {
        self.kind.set.iter().filter_map(|handler| Some((&**handler, handler.action.sink()?)))
    }

    fn deliver(
        &self,
        name: Name,
        notice: Notice,
        woken: Vec<(&dyn Sink, Vec<Target>)>,
        class: Class,
    ) {
        if self.kind.is_handled {
            self.core.board.deliver(self.core, self.kind, name, notice, class);
        }
        for (sink, targets) in woken.into_iter().filter(|(_, targets)| !targets.is_empty()) {
            let related = |handler: &Spec| {
                handler.action.relations.iter().any(|r| std::ptr::addr_eq(Arc::as_ptr(r), sink))
            };
            wake(self.core, related, &targets, class);
        }
    }

    /// Every replica fills its stores, but only the object's owner posts an Event.
    fn complain(&self, name: &Name, object: &Object, message: &str) {
        match self.core.board.tenure(self.core.shard_of(name)) {
            Some(tenure) => {
                self.core.complain(&tenure.access.client, object, "NotIndexed", message)
            }
            None => tracing::warn!(error = crate::report::redact(message, object), "not indexed"),
        }
    }
}

/// Wakes the targets in each kind that has a handler which `is_reconciler` picks.
fn wake(core: &Core, is_reconciler: impl Fn(&Spec) -> bool, targets: &[Target], class: Class) {
    let kinds = core.plan.kinds();
    for kind in kinds.iter().filter(|kind| kind.set.iter().any(|handler| is_reconciler(handler))) {
        for target in targets {
            let name = match target {
                Target::All => {
                    let everyone = core.board.names(kind).into_iter();
                    everyone.for_each(|name| core.board.wake(kind, name, Class::Backlog));
                    continue;
                }
                Target::Owner { kind: owner, .. } if *owner != kind.resource.kind => continue,
                Target::Owner { name, .. } | Target::Named(name) => name,
            };
            let name = if kind.namespaced { name.clone() } else { Name::new(None, name.name()) };
            core.board.wake(kind, name, class);
        }
    }
}

/// Turns what the reconcilers' channels name into wake-ups.
pub(crate) async fn read_channels(core: Arc<Core>, stop: Stop) -> Result<(), BoxError> {
    let handlers = core.registry.handlers().iter();
    let channels =
        handlers.flat_map(|h| h.action.channels.iter().map(move |channel| (&**h, channel)));
    let core = &*core;
    let readers = Vec::from_iter(channels.map(|(handler, channel)| async move {
        let mut stream = channel.0.lock().await;
        while let Some(target) = stream.next().await {
            wake(core, |other| std::ptr::eq(other, handler), &[target], Class::Fresh);
            tokio::task::consume_budget().await;
        }
    }));
    tokio::select! {
        () = stop.wait() => {}
        _ = futures::future::join_all(readers) => stop.wait().await,
    }
    Ok(())
}
