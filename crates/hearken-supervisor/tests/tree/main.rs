//! The supervisor through its public interface, on paused time where no thread is blocked.
#![allow(clippy::unwrap_used, reason = "a failed unwrap fails the test")]

mod dynamic;
mod restarts;
mod shutdown;

use std::{future::pending, sync::Arc, time::Duration};

use hearken_supervisor::{BoxError, Child, Stop};
use parking_lot::Mutex;
use tokio::time::sleep;

type Exit = Result<(), BoxError>;

const MS: Duration = Duration::from_millis(1);
const SEC: Duration = Duration::from_secs(1);

/// Records `+name` when a child starts and `-name` when it has stopped cleanly.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    /// A child that needs a second to stop.
    fn child(&self, name: &'static str) -> Child {
        let log = self.clone();
        Child::new(name, move |stop: Stop| {
            let log = log.clone();
            async move {
                log.0.lock().push(format!("+{name}"));
                stop.await;
                sleep(SEC).await;
                log.0.lock().push(format!("-{name}"));
                Exit::Ok(())
            }
        })
    }

    fn text(&self) -> String {
        self.0.lock().join(" ")
    }
}

fn stubborn(name: &str) -> Child {
    Child::new(name, |_| pending::<Exit>())
}

/// Fails a second into each of its first `times` runs.
fn failing(name: &str, mut times: u32) -> Child {
    Child::new(name, move |stop: Stop| {
        let fails = times > 0;
        times = times.saturating_sub(1);
        async move {
            tokio::select! {
                () = sleep(SEC), if fails => Err("boom"),
                () = stop.wait() => Ok(()),
            }
        }
    })
}
