//! Runs the real engine, watches and Leases against a model of the API server, on virtual time.
//!
//! A [`Scenario`] gives the handlers, what users do and what goes wrong. [`run`] plays it, and an
//! oracle holds the operator to each [`Rule`]. The same scenario always gives the same run.
//! This package's README has the commands.
//!
//! ```
//! use hearken_simulation::{Scenario, run};
//!
//! assert_eq!(run(&Scenario::random(1), None), []);
//! ```

mod calls;
mod children;
mod faults;
mod handlers;
mod inputs;
mod journal;
mod link;
mod network;
mod operator;
mod oracle;
mod process;
mod random;
mod rule;
mod run;
mod scenario;
mod server;
mod stages;
mod user;
mod widget;
mod world;

pub use children::Child;
pub use link::model_client;
pub use operator::{Conduct, Filter, Handler, Need, Operator, Style, Trouble};
pub use rule::{Rule, Violation};
pub use run::run;
pub use scenario::{Action, Fault, Scenario, Step, Touch};
pub use server::Kind;
pub use world::Trace;
