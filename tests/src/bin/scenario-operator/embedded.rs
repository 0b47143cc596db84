//! An operator on one thread of a larger program, which never asks it to stop.

use std::{process::ExitCode, sync::Arc, thread, time::Duration};

use anyhow::{Result, anyhow};
use clap::Parser;
use hearken::{Context, Endpoint, Namespaces, Operator, Timer};
use hearken_tests::Widget;
use serde_json::json;

use crate::{NAME, announce, say};

/// The host's own flags. `run` reads none.
#[derive(Parser)]
struct Host {
    #[arg(short)]
    namespace: String,
    #[arg(long)]
    liveness: Endpoint,
    #[arg(long)]
    standalone: bool,
}

pub(crate) fn main() -> Result<ExitCode> {
    let host = Host::parse_from(std::env::args_os().skip(1));
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let thread = thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(run(host));
        // An aborted task is counted until the runtime has turned once more.
        runtime.block_on(async { tokio::time::sleep(Duration::from_millis(100)).await });
        anyhow::Ok(runtime.metrics().num_alive_tasks())
    });
    let tasks = thread.join().map_err(|_| anyhow!("the operator's thread panicked"))??;
    say(json!({ "handler": "joined", "tasks": tasks }));
    Ok(ExitCode::SUCCESS)
}

async fn run(host: Host) {
    let operator = Operator::new(NAME)
        .namespaces(Namespaces::matching([host.namespace]))
        .probes(host.liveness)
        .on(Timer::<Widget>::new("tick", tick).interval(Duration::from_millis(200)))
        .on_shutdown("farewell", |_| async {
            say(json!({ "handler": "cleanup" }));
            Ok(())
        });
    let operator = if host.standalone { operator.standalone() } else { operator };
    let ended = operator.run(std::future::pending::<()>()).await;
    say(json!({ "handler": "returned", "error": ended.err().map(|error| error.to_string()) }));
}

/// Spends most of its time in the call, so that the end finds it busy.
async fn tick(widget: Arc<Widget>, _: Context) -> hearken::Result<()> {
    say(announce("timer", &*widget));
    tokio::time::sleep(Duration::from_millis(800)).await;
    Ok(())
}
