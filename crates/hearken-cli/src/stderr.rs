//! Standard error, written by a thread of its own, so that a reader who stops reading stops
//! nothing else.
//!
//! tracing-appender does much the same, but when it cannot flush it says so on standard output,
//! which is often the same full pipe. It also bounds lines and not bytes, and drops the newest.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

/// Past this the oldest lines are dropped, since the last ones say why a program ended.
const BACKLOG_BYTES: usize = 1 << 20;
/// The longest that the end of the program waits for a reader.
const PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: OnceLock<Arc<Queue>> = OnceLock::new();

/// Starts the thread. It calls `report_gap` with the number of lines that are missing at that
/// place in the output.
pub(crate) fn start(report_gap: impl Fn(u64) + Send + 'static) {
    let queue = Arc::new(Queue::default());
    let (ours, thread) = (Arc::clone(&queue), std::thread::Builder::new().name("log".to_owned()));
    if QUEUE.get().is_none() && thread.spawn(move || ours.drain(report_gap)).is_ok() {
        let _set_meanwhile = QUEUE.set(queue);
    }
    QUEUE.get().inspect(|queue| queue.backlog.lock().is_finishing = false);
}

/// Waits until all lines so far are written, unless nobody reads them.
pub(crate) fn flush() {
    QUEUE.get().inspect(|queue| queue.flush());
}

/// [`flush`], now and after each further line, because the process may end at any moment.
pub(crate) fn finish() {
    let Some(queue) = QUEUE.get() else { return };
    let mut backlog = queue.backlog.lock();
    (backlog.is_finishing, backlog.is_given_up) = (true, false);
    drop(backlog);
    queue.flush();
}

/// Ends the process, after a [`flush`].
pub(crate) fn exit(code: i32) -> ! {
    finish();
    std::process::exit(code)
}

/// How many log lines this process has dropped, because its standard error was not read in time.
pub fn dropped_log_lines() -> u64 {
    QUEUE.get().map_or(0, |queue| queue.backlog.lock().dropped)
}

/// Takes each write as one line.
pub(crate) struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(queue) = QUEUE.get() else { return io::stderr().write(line) };
        queue.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
struct Queue {
    backlog: Mutex<Backlog>,
    filled: Condvar,
    emptied: Condvar,
}

#[derive(Default)]
struct Backlog {
    lines: VecDeque<Box<[u8]>>,
    bytes: usize,
    dropped: u64,
    /// When the write that is under way began.
    writing_since: Option<Instant>,
    is_finishing: bool,
    /// A flush has run out of patience, so further ones would only hold up their threads.
    is_given_up: bool,
}

impl Queue {
    fn push(&self, line: &[u8]) {
        let mut backlog = self.backlog.lock();
        backlog.bytes += line.len();
        while backlog.bytes > BACKLOG_BYTES
            && let Some(oldest) = backlog.lines.pop_front()
        {
            backlog.bytes -= oldest.len();
            backlog.dropped += 1;
        }
        backlog.lines.push_back(line.into());
        self.filled.notify_one();
        if backlog.is_finishing {
            drop(backlog);
            self.flush();
        }
    }

    fn flush(&self) {
        let mut backlog = self.backlog.lock();
        let deadline = backlog.writing_since.unwrap_or_else(Instant::now) + PATIENCE;
        while !backlog.is_given_up && (backlog.writing_since.is_some() || !backlog.lines.is_empty())
        {
            backlog.is_given_up = self.emptied.wait_until(&mut backlog, deadline).timed_out();
        }
    }

    fn drain(&self, report_gap: impl Fn(u64)) {
        let mut reported = 0;
        loop {
            let (line, dropped) = self.next();
            if dropped > reported {
                report_gap(dropped - std::mem::replace(&mut reported, dropped));
            }
            let _nowhere_to_report_it = io::stderr().write_all(&line);
        }
    }

    /// The next line, and how many have been dropped before it.
    fn next(&self) -> (Box<[u8]>, u64) {
        let mut backlog = self.backlog.lock();
        loop {
            if let Some(line) = backlog.lines.pop_front() {
                backlog.bytes -= line.len();
                backlog.writing_since = Some(Instant::now());
                return (line, backlog.dropped);
            }
            (backlog.writing_since, backlog.is_given_up) = (None, false);
            self.emptied.notify_all();
            self.filled.wait(&mut backlog);
        }
    }
}
