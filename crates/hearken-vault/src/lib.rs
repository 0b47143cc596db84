//! Kubernetes credentials and connections that renew themselves, under a kube::Client.
