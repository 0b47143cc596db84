//! Values found by their type and a name.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use parking_lot::RwLock;

type Item = (TypeId, Box<str>, Arc<dyn Any + Send + Sync>);

/// Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Values(Arc<RwLock<Vec<Item>>>);

impl Values {
    pub(crate) fn insert<T: Send + Sync + 'static>(&self, name: &str, value: T) {
        let mut items = self.0.write();
        items.retain(|item| !is::<T>(item, name));
        items.push((TypeId::of::<T>(), name.into(), Arc::new(value)));
    }

    /// `make` runs outside the lock, since it is the user's code. If two race, one value wins.
    pub(crate) fn get_or_insert_with<T: Send + Sync + 'static>(
        &self,
        name: &str,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        self.get(name).unwrap_or_else(|| {
            let made = Arc::new(make());
            let mut items = self.0.write();
            find(&items, name).unwrap_or_else(|| {
                items.push((TypeId::of::<T>(), name.into(), made.clone()));
                made
            })
        })
    }

    /// Whether dropping it would lose nothing.
    pub(crate) fn is_unused(&self) -> bool {
        Arc::strong_count(&self.0) == 1 && self.0.read().is_empty()
    }

    pub(crate) fn get<T: Send + Sync + 'static>(&self, name: &str) -> Option<Arc<T>> {
        find(&self.0.read(), name)
    }
}

fn is<T: 'static>(item: &Item, name: &str) -> bool {
    item.0 == TypeId::of::<T>() && *item.1 == *name
}

fn find<T: Send + Sync + 'static>(items: &[Item], name: &str) -> Option<Arc<T>> {
    Arc::clone(&items.iter().find(|item| is::<T>(item, name))?.2).downcast().ok()
}
