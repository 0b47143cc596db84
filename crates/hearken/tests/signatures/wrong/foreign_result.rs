use std::sync::Arc;

use hearken::{Context, Create};
use k8s_openapi::api::core::v1::Pod;

async fn start(_: Arc<Pod>, _: Context) -> anyhow::Result<()> {
    Ok(())
}

fn main() {
    let _ = Create::<Pod>::new("start", start);
}
