//! The manual, so that its Rust blocks are compiled and run as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/architecture.md")]
struct Architecture;

#[cfg(doctest)]
#[doc = include_str!("../../docs/children.md")]
struct Children;

#[cfg(doctest)]
#[doc = include_str!("../../docs/clusters.md")]
struct Clusters;

#[cfg(doctest)]
#[doc = include_str!("../../docs/credentials.md")]
struct Credentials;

#[cfg(doctest)]
#[doc = include_str!("../../docs/deploying.md")]
struct Deploying;

#[cfg(doctest)]
#[doc = include_str!("../../docs/drills.md")]
struct Drills;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guarantees.md")]
struct Guarantees;

#[cfg(doctest)]
#[doc = include_str!("../../docs/handlers.md")]
struct Handlers;

#[cfg(doctest)]
#[doc = include_str!("../../docs/health.md")]
struct Health;

#[cfg(doctest)]
#[doc = include_str!("../../docs/kopf-features.md")]
struct KopfFeatures;

#[cfg(doctest)]
#[doc = include_str!("../../docs/migrating-from-controller-runtime.md")]
struct MigratingFromControllerRuntime;

#[cfg(doctest)]
#[doc = include_str!("../../docs/migrating-from-kopf.md")]
struct MigratingFromKopf;

#[cfg(doctest)]
#[doc = include_str!("../../docs/migrating-from-kube-runtime.md")]
struct MigratingFromKubeRuntime;

#[cfg(doctest)]
#[doc = include_str!("../../docs/outside-resources.md")]
struct OutsideResources;

#[cfg(doctest)]
#[doc = include_str!("../../docs/performance.md")]
struct Performance;

#[cfg(doctest)]
#[doc = include_str!("../../docs/reconcilers.md")]
struct Reconcilers;

#[cfg(doctest)]
#[doc = include_str!("../../docs/replicas.md")]
struct Replicas;

#[cfg(doctest)]
#[doc = include_str!("../../docs/settings.md")]
struct Settings;

#[cfg(doctest)]
#[doc = include_str!("../../docs/status.md")]
struct Status;

#[cfg(doctest)]
#[doc = include_str!("../../docs/stored-state.md")]
struct StoredState;

#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tracing.md")]
struct Tracing;

#[cfg(doctest)]
#[doc = include_str!("../../docs/troubleshooting.md")]
struct Troubleshooting;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../docs/upgrading.md")]
struct Upgrading;

#[cfg(doctest)]
#[doc = include_str!("../../docs/versions.md")]
struct Versions;

#[cfg(doctest)]
#[doc = include_str!("../../docs/watches.md")]
struct Watches;

#[cfg(doctest)]
#[doc = include_str!("../../docs/webhooks.md")]
struct Webhooks;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../crates/hearken/README.md")]
struct CrateReadme;
