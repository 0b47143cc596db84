//! Why a replica is not ready.

use crate::Status;

impl Status {
    /// The cause to report while [`is_ready`](Self::is_ready) is false.
    pub fn not_ready(&self) -> Option<String> {
        let unread = || (!self.synced).then(|| "the Leases have not been read yet".to_owned());
        self.trouble.as_ref().map(ToString::to_string).or_else(unread)
    }
}
