//! Collects what an operator prints.

use std::{
    io::{BufRead as _, BufReader, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;

/// The line that an operator prints at the start of a handler call. Absent fields are empty.
#[derive(Clone, Debug)]
pub struct Call {
    /// `create`, `update`, `delete`, `resume`, `second`, or a scenario's own word.
    pub handler: String,
    /// The object's kind.
    pub kind: String,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// A Widget's `spec.size`.
    pub size: Option<i64>,
    /// The whole line. One that is not JSON is kept as a string.
    pub line: Value,
    /// When the line arrived.
    pub at: Instant,
}

impl Call {
    pub(super) fn parse(text: String) -> Self {
        let at = Instant::now();
        let line = serde_json::from_str(&text).unwrap_or(Value::String(text));
        let [handler, kind, namespace, name] = ["handler", "kind", "namespace", "name"]
            .map(|field| line[field].as_str().unwrap_or_default().to_owned());
        Self { handler, kind, namespace, name, size: line["size"].as_i64(), line, at }
    }

    /// Whether it is a call of `handler` for the object `name`.
    pub fn is(&self, handler: &str, name: &str) -> bool {
        self.handler == handler && self.name == name
    }
}

/// The lines of a pipe. A thread reads them, so their times do not depend on the test's runtime.
pub(super) struct Lines<T> {
    lines: Arc<Mutex<Vec<T>>>,
    paused: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl<T: Send + 'static> Lines<T> {
    pub(super) fn read(pipe: impl Read + Send + 'static, parse: fn(String) -> T) -> Self {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let paused = Arc::new(AtomicBool::new(false));
        let (sink, pause) = (Arc::clone(&lines), Arc::downgrade(&paused));
        let reader = thread::spawn(move || {
            for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                let line = parse(String::from_utf8_lossy(&line).into_owned());
                sink.lock().push(line);
                while pause.upgrade().is_some_and(|paused| paused.load(Relaxed)) {
                    thread::sleep(Duration::from_millis(10));
                }
            }
        });
        Self { lines, paused, reader }
    }

    pub(super) fn pause(&self, paused: bool) {
        self.paused.store(paused, Relaxed);
    }

    pub(super) fn with<R>(&self, read: impl FnOnce(&[T]) -> R) -> R {
        read(&self.lines.lock())
    }

    /// Whether no more lines will come, unless a pause is ended.
    pub(super) fn has_ended(&self) -> bool {
        self.reader.is_finished() || self.paused.load(Relaxed)
    }
}
