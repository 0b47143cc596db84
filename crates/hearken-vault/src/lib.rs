//! Kubernetes credentials, and the connections made with them, as a tower service under a
//! [`kube::Client`](kube_client::Client).
//!
//! A [`Vault`] logs in again ahead of expiry, when a credential file changes, and on a 401. It
//! puts a deadline on every request, and replaces connections that have gone dead. It knows
//! nothing of handlers or of how a watch keeps its place: it only ends a watch response when the
//! credentials or the connection under it are retired, so that any watcher resumes on the new ones.
//!
//! ```no_run
//! use hearken_vault::{Source, Vault};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! # async fn demo() -> Result<(), Box<dyn std::error::Error>> {
//! let vault = Vault::builder().source(Source::infer()).connect().await?;
//! let maps = kube::Api::<ConfigMap>::default_namespaced(vault.client());
//! println!("{} config maps", maps.list(&Default::default()).await?.items.len());
//! # Ok(())
//! # }
//! ```

mod environment;
mod error;
mod generation;
mod keeper;
mod limits;
mod login;
mod readiness;
mod refresh;
mod request;
mod source;
mod status;
mod transport;
mod vault;

pub use error::{BoxError, Error, ErrorKind};
#[cfg(fuzzing)]
pub use login::fuzz_kubeconfig;
pub use request::{ResponseBody, set_trace_propagator};
pub use source::{Credentials, Source};
pub use status::{SourceStatus, Status, Trouble, TroubleKind};
pub use vault::{Vault, VaultBuilder};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
