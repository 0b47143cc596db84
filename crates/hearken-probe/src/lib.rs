//! Serves liveness, readiness and metrics over HTTP in the API server's style.
