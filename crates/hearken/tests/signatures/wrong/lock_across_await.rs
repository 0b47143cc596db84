use std::sync::{Arc, Mutex};

use hearken::{Context, Create, Result};
use k8s_openapi::api::core::v1::Pod;

async fn start(_: Arc<Pod>, cx: Context) -> Result<()> {
    let count = cx.memo::<Mutex<u32>>();
    let _guard = count.lock();
    cx.flush().await
}

fn main() {
    let _ = Create::<Pod>::new("start", start);
}
