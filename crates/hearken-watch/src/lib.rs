//! A Kubernetes list-and-watch stream that proves it is alive.
