//! A real etcd and kube-apiserver on loopback, and a fault proxy, for testing operators.
