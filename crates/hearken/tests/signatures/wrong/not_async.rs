use std::sync::Arc;

use hearken::{Context, Create, Result};
use k8s_openapi::api::core::v1::Pod;

fn start(_: Arc<Pod>, _: Context) -> Result<()> {
    Ok(())
}

fn main() {
    let _ = Create::<Pod>::new("start", start);
}
