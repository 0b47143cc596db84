//! Wake-ups that no single object's change accounts for: channels, and those for all objects.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt as _, future::join_all};

use super::Runtime;
use crate::model::{BoxError, Class};

/// Changes that come within this long of one another wake all objects once.
const BETWEEN_BROADCASTS: Duration = Duration::from_millis(250);
/// How many objects are woken before the lock is let go.
const AT_ONCE: usize = 1024;

/// Turns what the reconcilers' channels name into wake-ups.
pub(super) async fn read_channels(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let runtime = &*runtime;
    let handlers = runtime.setup.registry.handlers().iter();
    let channels =
        handlers.flat_map(|handler| handler.action.channels.iter().map(move |it| (handler, it)));
    let readers = Vec::from_iter(channels.map(|(handler, channel)| async move {
        let (mut names, by) = (channel.lock().await, "its channel".into());
        while let Some(name) = names.next().await {
            runtime.work.change(|state| {
                for kind in Arc::clone(&state.catalog).kinds.values().map(|kind| &kind.served) {
                    if let Some(position) = kind.set.iter().position(|it| Arc::ptr_eq(it, handler))
                    {
                        let reader = (kind.key(name.clone()), position);
                        state.wake_one(&reader, &by, Class::Fresh, runtime.clock.now());
                    }
                }
            });
            tokio::task::consume_budget().await;
        }
    }));
    join_all(readers).await;
    std::future::pending().await
}

/// Wakes all objects of a kind, whenever a feed has asked for that.
pub(super) async fn broadcast(runtime: Arc<Runtime>) -> Result<(), BoxError> {
    let Runtime { work, clock, .. } = &*runtime;
    loop {
        work.broadcast.notified().await;
        for ((kind, handler), by) in work.lock(|state| std::mem::take(&mut state.broadcasts)) {
            let keys = work.lock(|state| {
                [true, false].map(|watched| state.scheduler.keys(kind, None, watched))
            });
            for some in keys.concat().chunks(AT_ONCE) {
                let now = clock.now();
                work.change(|state| {
                    some.iter().for_each(|key| {
                        state.wake_one(&(key.clone(), handler), &by, Class::Backlog, now)
                    })
                });
                tokio::task::yield_now().await;
            }
        }
        tokio::time::sleep(BETWEEN_BROADCASTS).await;
    }
}
