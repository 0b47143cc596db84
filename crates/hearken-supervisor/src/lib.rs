//! A tree of named tokio tasks with restart policies, health and bounded shutdown.
//!
//! It knows nothing of Kubernetes, or of what its tasks do.
//!
//! ```
//! use std::time::Duration;
//! use hearken_supervisor::{BoxError, Child, Stop, Supervisor};
//!
//! async fn poll(stop: Stop) -> Result<(), BoxError> {
//!     stop.wait().await;
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), hearken_supervisor::Error> {
//! let workers = Supervisor::new("workers").child(Child::new("poller", poll));
//! let app = Supervisor::new("app").child(workers);
//! assert_eq!(app.handle().health()[1].path, "app/workers/poller");
//!
//! let report = app.run(tokio::time::sleep(Duration::from_millis(10))).await?;
//! assert!(report.is_clean());
//! # Ok(())
//! # }
//! ```
//!
//! # When a child ends
//!
//! A panic counts as a failure.
//!
//! | It ended with | What follows |
//! |---|---|
//! | `Ok` | It is done, unless its policy is [`Restart::Always`]. |
//! | an error | It restarts after a [`Backoff`]. Past its [`Budget`], or if it may not restart, it escalates. |
//! | [`Fatal`] | It escalates through every supervisor above it, and nothing restarts. |
//!
//! To escalate, a supervisor stops its other children and then fails, as a child of its own parent.
//! At the root, [`Supervisor::run`] returns the [`Error`]. [`Child::never_escalate`] keeps a
//! child's failures from spreading.
//!
//! # Shutdown
//!
//! The whole tree has one deadline, counted from the stop signal or from the failure that
//! escalated. Children stop one at a time, last started first. While others wait their turn, a
//! child may use two thirds of the time left; [`Stop::deadline`] tells it when that is over. It is
//! then aborted, and abandoned if even that does not end it. The [`Report`] names both kinds.
//!
//! A child that blocks its thread can be abandoned only while the runtime has another worker. On a
//! runtime with one thread it blocks the supervisor too.

mod driver;
mod error;
mod handle;
mod health;
mod nudge;
mod report;
mod restart;
mod settings;
mod stop;
mod supervisor;
mod tree;

pub use error::{BoxError, Closed, Error, Fatal};
pub use handle::{Handle, Removal};
pub use health::{ChildHealth, State};
pub use report::{Ended, FailedChild, Report};
pub use restart::{Backoff, Budget, Restart};
pub use settings::Strategy;
pub use stop::Stop;
pub use supervisor::Supervisor;
pub use tree::{Child, ChildId};
