//! Decides which replica may work on what: leader election and shards on Kubernetes Leases.
//!
//! Objects are hashed into shards, and each shard is a Lease. Replicas take fair shares, and drain a
//! shard before they hand it over. Leader election is the case of one shard. This crate knows
//! nothing of handlers: it tells a [`Worker`] when to start and when to stop, and passes on a
//! [`Pause`] of the whole operator.
//!
//! ```no_run
//! use hearken_lease::{Elector, Worker};
//!
//! struct Printer;
//!
//! impl Worker for Printer {
//!     fn acquired(&self, shard: u32) {
//!         println!("start work on shard {shard}");
//!     }
//!     async fn drain(&self, shard: u32) {
//!         println!("finish what is under way on shard {shard}");
//!     }
//!     fn lost(&self, shard: u32) {
//!         println!("cancel whatever is left on shard {shard}");
//!     }
//! }
//!
//! # async fn run(client: kube::Client) -> Result<(), hearken_lease::SetupError> {
//! let elector = Elector::builder(client, "operators", "widgets.example.com").shards(12).build()?;
//! let ownership = elector.ownership();
//! // Ask this before every write.
//! let may_write = || ownership.holds(ownership.shard_of(Some("shop"), "widget-1"));
//! elector.run(&Printer, tokio::signal::ctrl_c()).await;
//! # Ok(())
//! # }
//! ```

mod assign;
mod builder;
mod clock;
mod deafness;
mod driver;
mod elector;
mod format;
mod hash;
mod names;
mod ownership;
mod pause;
mod readiness;
mod replica;
mod report;
mod search;
mod store;
mod suspension;
mod timings;
mod trouble;
mod worker;

pub use builder::{ElectorBuilder, SetupError, mistakes_in};
pub use elector::Elector;
pub use ownership::{Ownership, Status};
pub use pause::{Confirmation, Pausable, Pause, PauseWatch};
pub use search::{Holding, Installations, PauseRequest, Paused, Running, Search, SearchError};
pub use store::rules;
pub use trouble::{Trouble, TroubleKind};
pub use worker::Worker;
