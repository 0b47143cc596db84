//! Handlers that run for as long as an object exists.

use std::{sync::Arc, time::Duration};

use hearken_registry::Cause;

use super::{Body, Context, Function, Handler, HandlerFuture, Live, cause};
use crate::cache::Watchable;

/// Runs on a schedule, taking turns with the object's other handlers. With no schedule it
/// runs once in each process. Giving up ends only the present tick.
pub type Timer<K> = Handler<K, cause::Timer>;

impl<K: Watchable> Timer<K> {
    /// A handler with this id, which its progress is filed under: keep it stable.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Arc<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        Self::with_body(Cause::Timer, id, Body::Call(Function::plain(function)))
    }

    /// Runs at once, and then this long after each call ends.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.spec.schedule.interval = Some(interval);
        self
    }

    /// Counts the interval from start to start. Ticks that a long call overran are dropped.
    pub fn sharp(mut self) -> Self {
        self.spec.schedule.sharp = true;
        self
    }

    /// Runs only once the object has gone this long without an edit. With no interval, that is
    /// once after each edit.
    pub fn idle(mut self, idle: Duration) -> Self {
        self.spec.schedule.idle = Some(idle);
        self
    }
}

/// A task for each object, which runs beside its other handlers until [`Context::stopped`].
///
/// After an error or a panic it is started again. After it returns `Ok` it is not, unless the
/// object stops matching or is paused in between.
pub type Daemon<K> = Handler<K, cause::Daemon>;

impl<K: Watchable> Daemon<K> {
    /// A daemon with this id.
    pub fn new<F, Fut>(id: impl Into<String>, function: F) -> Self
    where
        F: Fn(Live<K>, Context) -> Fut + Send + Sync + 'static,
        Fut: HandlerFuture + Send + 'static,
    {
        let function = Function::plain(move |object, cx| function(Live::new(object, &cx), cx));
        Self::with_body(Cause::Daemon, id, Body::Call(function))
    }

    /// Sets the time from the stop signal until the daemon is cancelled: 5 s by default. One
    /// that blocks its thread even then is abandoned.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.spec.action.grace = grace;
        self
    }
}

impl<K: Watchable, C: cause::Recurs> Handler<K, C> {
    /// Waits this long before the first call.
    pub fn initial_delay(mut self, delay: Duration) -> Self {
        self.spec.schedule.initial_delay = delay;
        self
    }

    /// Adds the finalizer, so that the object is not removed before this handler has stopped.
    pub fn finalizer(mut self) -> Self {
        self.spec.finalizer = true;
        self
    }
}
