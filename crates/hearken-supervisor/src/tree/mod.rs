//! The tree as data. A tree holds children, and a child may be a tree.

mod child;
mod shared;

use std::sync::Arc;

pub use self::child::{Child, ChildId};
pub(crate) use self::{
    child::Body,
    shared::{Command, Shared},
};
use crate::settings::Settings;

/// One supervisor's children and settings. Dropping it drops the children, even if handles remain.
#[derive(Debug)]
pub(crate) struct Tree {
    pub(crate) shared: Arc<Shared>,
    pub(crate) settings: Settings,
}

impl Drop for Tree {
    fn drop(&mut self) {
        self.shared.close();
    }
}
