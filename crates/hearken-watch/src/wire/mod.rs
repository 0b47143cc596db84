//! Carries out one of the cursor's requests over HTTP, and turns the response into its replies.

mod exchange;
#[cfg(fuzzing)]
pub mod fuzzing;
mod lines;
mod parse;
mod race;
mod request;

use std::sync::Arc;

use kube_client::Client;

pub(crate) use self::exchange::Exchange;
use crate::{budget::Share, monitor::Shared, settings::Scope};

/// What all requests of one stream have in common.
pub(crate) struct Wire {
    pub(crate) client: Client,
    pub(crate) scope: Scope,
    pub(crate) share: Share,
    pub(crate) shared: Arc<Shared>,
}
