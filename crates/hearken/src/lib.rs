//! A framework for Kubernetes operators that never go silently deaf.
