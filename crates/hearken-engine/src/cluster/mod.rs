//! Talking to the API server: the client, the fence that ownership puts on writes, and requests.

mod api;
mod connection;
mod discovery;
mod go_json;
mod page;
mod remote;
mod review;
mod selectable;

pub(crate) use api::{Api, send};
pub(crate) use connection::{Connection, Fence, Transport, is_for_secrets};
pub(crate) use discovery::{Discovery, offers};
pub(crate) use remote::{
    Claim, Connector, Pool, Remote, ResponseBody, Share, Streaming, read_whole, stream,
};
pub(crate) use review::may_watch_everywhere;
pub(crate) use selectable::unsupported_fields;
