//! Kubernetes handlers, filters and diffs, and the pure decision of what runs next.
