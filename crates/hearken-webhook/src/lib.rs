//! A Kubernetes admission webhook server that looks after its certificates.
