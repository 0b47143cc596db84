//! Adapters to and from the events of kube-runtime's `watcher`.

mod from;
mod into;

pub use from::from_watcher;
pub use into::into_watcher;
