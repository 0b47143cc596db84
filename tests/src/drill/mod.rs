//! Scenarios that are both tests and timed drills.
//!
//! A drill is an `async fn(Sheet) -> Result<()>`. It asserts its outcome under generous limits, and
//! writes its times on the [`Sheet`] beside their goals. As a test only the outcome counts; `cargo
//! xtask drill` holds it to the goals too. To add one, put a line in [`each_drill`](crate::each_drill).

mod sheet;
mod work;

use anyhow::{Context as _, Result};
use futures::future::LocalBoxFuture;

pub use self::sheet::{Entry, Figure, Sheet};
use crate::with_logs;

/// Hands the list of drills, each as `module::function`, to the macro `$then`.
#[macro_export]
macro_rules! each_drill {
    ($then:ident) => {
        $then! {
            work::edit_during_retry,
            work::edit_during_retry_with_kill,
            work::late_echo,
        }
    };
}

/// A named scenario.
#[derive(Clone)]
pub struct Drill {
    name: String,
    scenario: fn(Sheet) -> LocalBoxFuture<'static, Result<()>>,
}

impl Drill {
    /// Every drill that is also a test.
    pub fn all() -> Vec<Self> {
        macro_rules! list {
            ($($module:ident::$function:ident,)*) => {
                vec![$(Self {
                    name: stringify!($function).replace('_', "-"),
                    scenario: |sheet| Box::pin($module::$function(sheet)),
                },)*]
            };
        }
        each_drill!(list)
    }

    /// The drill with this name, or with a function of this name.
    pub fn named(name: &str) -> Result<Self> {
        let name = name.replace('_', "-");
        let found = Self::all().into_iter().find(|drill| drill.name == name);
        found.with_context(|| format!("there is no drill {name:?}"))
    }

    /// Its function's name, with hyphens.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Runs it, and returns its figures. A wrong outcome is an error, and a missed goal is not.
    pub async fn run(&self, sheet: Sheet) -> Result<Vec<Figure>> {
        with_logs((self.scenario)(sheet.clone())).await?;
        Ok(sheet.figures())
    }
}
