//! Runs Hearken handlers against a cluster: caches, queue, writes, timers and daemons.
