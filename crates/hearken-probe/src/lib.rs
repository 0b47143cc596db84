//! Serves liveness, readiness and metrics over HTTP in the API server's style.
//!
//! It does not know how any of them is computed: it calls the closures that it is given.
//!
//! ```
//! use hearken_probe::{Check, Probes};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let server = Probes::new()
//!     .readiness(|| vec![Check::ok("cache"), Check::failed("watch/pods", "forbidden")])
//!     .liveness_check("disk", || async { std::fs::metadata(".").map(|_| ()) })
//!     .bind(&"http://127.0.0.1:0/healthz".parse()?)
//!     .await?;
//! println!("listening on {}", server.local_addr());
//! server.run(tokio::time::sleep(std::time::Duration::from_millis(10))).await;
//! # Ok(())
//! # }
//! ```
//!
//! | Path | Answer |
//! |---|---|
//! | `/livez`, `/readyz` | 200 and `ok`; or 500 and a line for each check, with the cause of each failure |
//! | `/readyz/watch` | The same for the check `watch` and all under `watch/`; 404 if there is none |
//! | `?verbose` | A line for each check even when all pass, with the value that it returned |
//! | `?exclude=watch` | Leaves out a check or a group; it can be repeated |
//! | the [`Endpoint`]'s path | As `/livez` |
//! | `/metrics` | OpenMetrics text, if [set](Probes::metrics) |
//! | `/explain/…` | Plain text, if [set](Probes::explain) |
//!
//! Nothing is authenticated, so causes, values and explanations must hold no secrets.
//!
//! # Limits
//!
//! A connection carries one request, whose body is not read. Its head may be 16 KiB and take 5 s,
//! and the client has 30 s more to take the answer. Past 256 connections the oldest is closed, so
//! slow clients cannot keep a new probe out.

mod check;
mod endpoint;
mod guard;
mod health;
mod listener;
mod paths;
mod probes;
mod routes;
mod server;

pub use check::Check;
pub use endpoint::{Endpoint, EndpointError};
pub use probes::Probes;
pub use server::{BindError, Server};
