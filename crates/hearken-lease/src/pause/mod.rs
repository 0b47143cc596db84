//! A pause of the whole operator, as its replicas see it.
//!
//! It is stored on a Lease that nobody holds, beside those of the shards. A replica begins work only
//! once its watch has delivered its own claim, and so every earlier write to a Lease: it knows of a
//! pause before its first call, and at no cost in requests.

mod follower;
pub(crate) mod format;
mod standalone;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::follower::Follower;
pub use self::standalone::PauseWatch;

/// A request that no replica of an operator start any work. `Display` is safe for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Pause {
    /// When it was made, if that can be read.
    pub since: Option<Timestamp>,
    /// The host that it was made on. It may be empty.
    pub by: String,
    /// Why it was made. It may be empty.
    pub reason: String,
}

/// A replica's word that it starts no more work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Confirmation {
    /// The replica's identity.
    pub replica: String,
    /// How much of the work that it had begun has yet to end.
    pub running: usize,
}

/// Work that obeys a [`Pause`]. Neither method may block.
pub trait Pausable: Sync {
    /// Start nothing new while there is a pause. It is called once the stored state is known, even
    /// if there is none, and then at each change.
    fn set_pause(&self, pause: Option<&Pause>);

    /// How many pieces of work are still under way.
    fn running(&self) -> usize;
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cut = |text: &str| String::from_iter(text.chars().take(format::TEXT_CHARS));
        f.write_str("paused")?;
        if let Some(since) = self.since {
            write!(f, " since {since:.0}")?;
        }
        if !self.by.is_empty() {
            write!(f, " from host {:?}", cut(&self.by))?;
        }
        if !self.reason.is_empty() {
            write!(f, ": {:?}", cut(&self.reason))?;
        }
        Ok(())
    }
}
