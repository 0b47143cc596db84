//! Signals and the last deadline, on a thread of their own so that they work even when handlers
//! have blocked every thread of the runtime.

use std::{io, sync::Arc, time::Duration};

use tokio::sync::SetOnce;

use crate::stderr;

/// Lets the supervisor, which has the same deadline, say what it abandoned.
const REPORT_MARGIN: Duration = Duration::from_millis(500);

/// SIGTERM and SIGINT, and the deadline after which the process ends. Clones share them.
#[derive(Clone, Debug)]
pub struct Signals {
    signalled: Arc<SetOnce<()>>,
    failing: Arc<SetOnce<()>>,
}

impl Signals {
    pub(crate) fn listen(deadline: Duration) -> io::Result<Self> {
        let signals = Self { signalled: Arc::default(), failing: Arc::default() };
        let (ours, (listening, result)) = (signals.clone(), std::sync::mpsc::channel());
        std::thread::Builder::new().name("signals".to_owned()).spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let failed = runtime.and_then(|runtime| {
                runtime.block_on(async {
                    let listener = Listener::new()?;
                    let _caller_left = listening.send(Ok(()));
                    stderr::exit(ours.exit_code(listener, deadline).await)
                })
            });
            let _caller_left = listening.send(failed);
        })?;
        result.recv().map_err(io::Error::other)?.map(|()| signals)
    }

    /// Completes at the first signal. Cancel safe.
    pub async fn first(&self) {
        self.signalled.wait().await;
    }

    /// Starts the deadline for a shutdown that no signal asked for.
    pub fn start_deadline(&self) {
        let _already_started = self.failing.set(());
    }

    /// Completes when the process must end, however far its shutdown has got.
    async fn exit_code(&self, mut listener: Listener, deadline: Duration) -> i32 {
        let code = tokio::select! {
            () = listener.next() => 0,
            _ = self.failing.wait() => 1,
        };
        let _never_set_before = self.signalled.set(());
        let second_signal = async {
            if code != 0 {
                listener.next().await;
            }
            listener.next().await;
        };
        tokio::select! {
            () = second_signal => {
                tracing::warn!("ending at once on a further signal");
                1
            }
            () = tokio::time::sleep(deadline.saturating_add(REPORT_MARGIN)) => {
                tracing::warn!("the deadline for shutting down has passed: blocked threads are abandoned");
                code
            }
        }
    }
}

#[cfg(unix)]
struct Listener([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Listener {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Listener(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Listener {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
