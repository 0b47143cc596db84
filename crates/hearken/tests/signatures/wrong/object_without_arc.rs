use hearken::{Context, Create, Result};
use k8s_openapi::api::core::v1::Pod;

async fn start(_: Pod, _: Context) -> Result<()> {
    Ok(())
}

fn main() {
    let _ = Create::<Pod>::new("start", start);
}
