//! Connections: how one is opened, and which one a request gets.

mod dial;
mod pool;
mod proxy;
mod tasks;
mod tls;
mod url;

pub(crate) use dial::{Dialer, Route};
pub(crate) use pool::{Lease, Pool};
pub(crate) use proxy::Proxy;
pub(crate) use tls::Identity;
pub(crate) use url::{is_loopback, server_url};
