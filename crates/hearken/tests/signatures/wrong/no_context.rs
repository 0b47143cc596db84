use std::sync::Arc;

use hearken::{Create, Result};
use k8s_openapi::api::core::v1::Pod;

async fn start(_: Arc<Pod>) -> Result<()> {
    Ok(())
}

fn main() {
    let _ = Create::<Pod>::new("start", start);
}
