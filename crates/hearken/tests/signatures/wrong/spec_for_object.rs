use std::sync::Arc;

use hearken::{Context, Create, Result};
use k8s_openapi::api::core::v1::PodSpec;

async fn start(_: Arc<PodSpec>, _: Context) -> Result<()> {
    Ok(())
}

fn main() {
    let _ = Create::new("start", start);
}
