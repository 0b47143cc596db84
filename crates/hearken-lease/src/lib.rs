//! Leader election and shards on Kubernetes Leases.
