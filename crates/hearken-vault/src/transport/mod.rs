//! Connections: how one is opened, and which one a request gets.

mod dial;
mod pool;
mod proxy;
mod tasks;

pub(crate) use dial::{Dialer, Identity, Route, is_loopback, server_url};
pub(crate) use pool::{Lease, Pool};
pub(crate) use proxy::Proxy;
