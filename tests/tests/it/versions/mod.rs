//! CRDs with several versions.
