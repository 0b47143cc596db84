//! Carries out one of the cursor's requests over HTTP, and turns the response into its replies.
//!
//! | What | Limit | Past it |
//! |---|---|---|
//! | One change | 16 MiB | After three tries, the objects are listed again |
//! | One page of a list | 16 MiB, and 2 minutes | Smaller pages |
//! | A page of one object | 128 MiB | Trouble |
//! | The wait for a response to begin | 20 s for a watch, 75 s for a list | A stall |
//! | Silence in the middle of a list | 5 s | A stall |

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
