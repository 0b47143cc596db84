//! A flaky task is restarted, a job comes and goes, and a stubborn task is named at shutdown.
//!
//! Run it with `cargo run -p hearken-supervisor --example workers`.

use std::{future::pending, time::Duration};

use hearken_supervisor::{BoxError, Child, Stop, Supervisor};
use tokio::time::sleep;

async fn polite(stop: Stop) -> Result<(), BoxError> {
    stop.wait().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut attempts = 0;
    let flaky = Child::new("flaky", move |stop| {
        attempts += 1;
        async move { if attempts < 3 { Err("connection refused".into()) } else { polite(stop).await } }
    });
    let jobs = Supervisor::new("jobs").stop_concurrently();
    let queue = jobs.handle();
    let app = Supervisor::new("app")
        .shutdown_timeout(Duration::from_secs(1))
        .child(flaky)
        .child(jobs)
        .child(Child::new("stubborn", |_| pending::<Result<(), BoxError>>()));
    let tree = app.handle();

    let job = queue.add(Child::new("backup", polite))?;
    let script = async {
        sleep(Duration::from_millis(500)).await;
        for child in tree.health() {
            let error = child.last_error.unwrap_or_default();
            println!("{:16} {:?}, {} restarts  {error}", child.path, child.state, child.restarts);
        }
        println!("removed the job: {:?}", queue.remove(job).await);
    };
    println!("shutdown: {}", app.run(script).await?);
    Ok(())
}
