//! Which trouble makes a process unready.

use crate::{Status, TroubleKind};

impl Status {
    /// Why a readiness check should fail: the server rejects the credentials. With any other
    /// trouble, those in use may well still work.
    pub fn not_ready(&self) -> Option<String> {
        let trouble = self.trouble.as_ref()?;
        (trouble.kind == TroubleKind::Unauthorized).then(|| trouble.to_string())
    }
}
