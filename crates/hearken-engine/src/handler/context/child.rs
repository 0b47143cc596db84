//! What an action on a set of children gives back, and how a handler waits on that.

use std::{ops::Deref, time::Duration};

use hearken_watch::RawObject;
use serde::{Serialize, Serializer};

use crate::{
    cache::Watchable,
    model::{Error, Name, Readiness, Result, Version, decode, is_terminating, readiness},
};

/// A change to a watched child ends the wait. This is only a safeguard.
const WHILE_WATCHED: Duration = Duration::from_secs(600);
const WHILE_UNWATCHED: Duration = Duration::from_secs(5);
/// A wait names this many children.
const MOST_NAMED: usize = 5;

/// A child as the server has it. It dereferences to `C`.
#[derive(Clone, Debug)]
pub struct Child<C> {
    typed: C,
    raw: RawObject,
    is_watched: bool,
}

impl<C: Watchable> Child<C> {
    pub(super) fn new(raw: RawObject, is_watched: bool) -> Result<Self> {
        Ok(Self { typed: decode(&raw)?, raw, is_watched })
    }
}

impl<C> Child<C> {
    /// The child itself.
    pub fn into_inner(self) -> C {
        self.typed
    }

    /// Whether [`ready`](Self::ready) would pass.
    pub fn is_ready(&self) -> bool {
        self.ready().is_ok()
    }

    /// Passes if the child is ready, by the rules of kstatus. A custom object that has no status,
    /// a running Job and a failed Pod are not.
    ///
    /// | Kind | It is ready when | It has failed when |
    /// |---|---|---|
    /// | Deployment | All replicas are up to date and available, and the old ones are gone | Its progress deadline has passed |
    /// | StatefulSet | All replicas are ready, and up to date as far as its partition. With the strategy `OnDelete`, at once | |
    /// | DaemonSet, ReplicaSet | All its Pods are available | |
    /// | Job | It is complete | Its `Failed` condition is true |
    /// | Pod | It is ready, or has succeeded | It has failed, or a container is in `CrashLoopBackOff` |
    /// | PersistentVolumeClaim | It is bound | |
    /// | CustomResourceDefinition | It is established | Its names are refused |
    /// | A custom kind | It has a status, `Reconciling` is not true, and `Ready` is true if it is there | Its `Stalled` condition is true |
    /// | Others, such as a Secret or a Service | It exists | |
    ///
    /// No child is ready while it is being deleted, or while its `observedGeneration` is behind.
    ///
    /// # Errors
    /// [`Error::waiting`] while it is not ready, so that `?` ends the call and a change to the child
    /// starts the next. A child that has failed fails the call, until it changes.
    pub fn ready(&self) -> Result<()> {
        match readiness(&hearken_json::parse(self.raw.json())?) {
            Readiness::Ready => Ok(()),
            Readiness::Pending(why) => Err(self.waiting(&why)),
            Readiness::Failed(why) => {
                let error = Error::from(format!("{} has failed: {why}", self.name()));
                Err(if self.is_watched { Error::permanent(error) } else { error })
            }
        }
    }

    /// [`ready`](Self::ready), by a test of your own.
    ///
    /// # Errors
    /// [`Error::waiting`] while the test fails, or the child is being deleted.
    pub fn ready_if(&self, test: impl FnOnce(&C) -> bool) -> Result<()> {
        if is_terminating(&self.raw) {
            return Err(self.waiting("it is being deleted"));
        }
        test(&self.typed).then_some(()).ok_or_else(|| self.waiting("it does not pass its test"))
    }

    fn waiting(&self, why: &str) -> Error {
        let delay = if self.is_watched { WHILE_WATCHED } else { WHILE_UNWATCHED };
        Error::waiting(delay, format!("{} is not ready: {why}", self.name()))
    }

    fn name(&self) -> String {
        let object = Version::parse(self.raw.clone()).map(|version| version.object);
        format!("{} {}", object.as_ref().map_or("", |it| it.kind()), Name::of(&self.raw))
    }
}

impl<C> Deref for Child<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.typed
    }
}

impl<C: Serialize> Serialize for Child<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.typed.serialize(serializer)
    }
}

/// The deletion of a set of children, from [`Children::delete`](crate::Children::delete).
#[derive(Clone, Debug)]
pub struct Deletion {
    remaining: Vec<String>,
}

impl Deletion {
    pub(super) fn new(remaining: Vec<String>) -> Self {
        Self { remaining }
    }

    /// Whether [`gone`](Self::gone) would pass.
    pub fn is_gone(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Passes if none of the children is left.
    ///
    /// # Errors
    /// [`Error::waiting`] while some are, so that `?` ends the call and their going starts the next.
    pub fn gone(&self) -> Result<()> {
        if self.is_gone() {
            return Ok(());
        }
        let named = self.remaining[..self.remaining.len().min(MOST_NAMED)].join(", ");
        Err(Error::waiting(WHILE_WATCHED, format!("still being deleted: {named}")))
    }
}
