//! The user: creates, edits and deletes Widgets at random.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    time::Duration,
};

use fastrand::Rng;
use serde_json::json;

use crate::Widgets;

/// Few enough that names are reused, and that edits meet calls under way.
const NAMES: u8 = 16;

pub(super) struct Writer {
    widgets: Widgets,
    rng: RefCell<Rng>,
    size: Cell<i64>,
    writes: Cell<usize>,
}

impl Writer {
    pub(super) fn new(widgets: Widgets, seed: u64) -> Self {
        Self { widgets, rng: Rng::with_seed(seed).into(), size: 0.into(), writes: 0.into() }
    }

    /// How many of its writes the server has accepted.
    pub(super) fn writes(&self) -> usize {
        self.writes.get()
    }

    /// A write that fails is dropped: the check asks the cluster what there is.
    pub(super) async fn work(&self) -> Infallible {
        loop {
            let mut rng = self.rng.borrow_mut().fork();
            let name = format!("w{}", rng.u8(..NAMES));
            let slow = rng.u8(..5) == 0;
            match rng.u8(..10) {
                0 | 1 => self.delete(&name).await,
                2 => {
                    self.delete(&name).await;
                    self.put(&name, slow).await;
                }
                3 => {
                    self.put(&name, slow).await;
                    self.put(&name, false).await;
                }
                _ => self.put(&name, slow).await,
            }
            tokio::time::sleep(Duration::from_millis(rng.u64(..1_000))).await;
        }
    }

    pub(super) async fn populate(&self) {
        for index in 0..NAMES / 2 {
            self.put(&format!("w{index}"), false).await;
        }
    }

    /// Deletes the Widget that the operator is surest to know.
    pub(super) async fn delete_oldest(&self) {
        let Ok(list) = self.widgets.api().list(&Default::default()).await else { return };
        let living =
            list.iter().map(|it| &it.metadata).filter(|it| it.deletion_timestamp.is_none());
        let oldest = living.min_by_key(|it| &it.creation_timestamp);
        if let Some(name) = oldest.and_then(|it| it.name.as_ref()) {
            self.delete(name).await;
        }
    }

    async fn put(&self, name: &str, slow: bool) {
        self.size.update(|size| size + 1);
        let behave = if slow { "slow" } else { "well" };
        let document = json!({ "spec": { "size": self.size.get(), "behave": behave } });
        let landed = self.widgets.create_from(name, document).await.is_ok() || {
            // The create may have landed unanswered, and the same size must not come twice.
            self.size.update(|size| size + 1);
            let patch = json!({ "spec": { "size": self.size.get(), "behave": behave } });
            self.widgets.patch(name, patch).await.is_ok()
        };
        self.writes.update(|writes| writes + usize::from(landed));
    }

    async fn delete(&self, name: &str) {
        let landed = self.widgets.delete(name).await.is_ok();
        self.writes.update(|writes| writes + usize::from(landed));
    }
}
