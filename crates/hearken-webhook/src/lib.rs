//! A server for Kubernetes admission and conversion webhooks, which looks after its certificates
//! and its registration.
//!
//! It knows nothing of watches, leases or the engine: every replica serves, on its own.
//!
//! ```no_run
//! use hearken_webhook::{Denial, Mutate, Mutation, Review, Validate, Webhooks};
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kube::ResourceExt as _;
//!
//! async fn has_owner(review: Review<ConfigMap>) -> Result<(), Denial> {
//!     match review.object().labels().get("owner") {
//!         Some(_) => Ok(()),
//!         None => Err(Denial::new("add an `owner` label")),
//!     }
//! }
//!
//! async fn freeze(review: Review<ConfigMap>) -> Result<Mutation, Denial> {
//!     review.edit(|map| map.immutable = Some(true))
//! }
//!
//! # async fn run(client: kube::Client) -> Result<(), hearken_webhook::Error> {
//! let server = Webhooks::new("policy.example.com")
//!     .on(Validate::new("has-owner", has_owner))
//!     .on(Mutate::new("freeze", freeze))
//!     .bind()
//!     .await?;
//! server.run(client, tokio::signal::ctrl_c()).await
//! # }
//! ```

mod address;
mod api;
mod certificates;
mod configuration;
mod conversion;
mod error;
mod handler;
mod install;
mod mistakes;
mod phase;
mod rule;
mod scope;
mod server;
mod site;
mod webhooks;

pub use hearken_registry::{Conversions, RoundTripError, Versions};
pub use k8s_openapi::api::authentication::v1::UserInfo;
pub use kube_core::admission::Operation;

pub use crate::{
    address::Address,
    certificates::{Certificates, Files, SelfSigned},
    error::Error,
    handler::{
        Denial, FailurePolicy, Handler, Mutate, Mutation, Outcome, Review, SideEffects, Validate,
    },
    install::Installation,
    rule::Rule,
    scope::Scope,
    server::{Server, Status, Trouble},
    webhooks::Webhooks,
};
