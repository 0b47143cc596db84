//! The lines on standard output and in the trace file.

use std::{
    fs::File,
    future::{Ready, ready},
    io::Write,
    path::Path,
    sync::Arc,
};

use anyhow::Context as _;
use hearken::{Context, Result};
use jiff::Timestamp;
use serde::Serialize;

pub(crate) struct Journal(Option<File>);

#[derive(Serialize)]
struct Line<'a> {
    handler: &'a str,
    kind: &'a serde_json::Value,
    namespace: &'a serde_json::Value,
    name: &'a serde_json::Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<i64>,
}

#[derive(Serialize)]
struct TraceLine<'a> {
    /// `start` or `end`.
    event: &'a str,
    time: Timestamp,
    #[serde(flatten)]
    line: Line<'a>,
    cause: &'a str,
    uid: &'a serde_json::Value,
    version: &'a serde_json::Value,
    key: String,
    pid: u32,
    /// At the end: false if the call failed, panicked or was cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    ok: Option<bool>,
}

impl Journal {
    pub(crate) fn open(trace: Option<&Path>) -> anyhow::Result<Self> {
        let open = |path: &Path| {
            let file = File::options().create(true).append(true).open(path);
            file.with_context(|| format!("cannot open the trace file {path:?}"))
        };
        trace.map(open).transpose().map(Self)
    }
}

/// A call under way. Dropping it traces the end.
pub(crate) struct Call {
    journal: Arc<Journal>,
    handler: &'static str,
    cx: Context,
    ok: bool,
}

/// Says that a call has started.
pub(crate) fn announce(handler: &'static str, cx: &Context) -> Result<Call> {
    let call = Call { journal: cx.state()?, handler, cx: cx.clone(), ok: false };
    call.trace("start", None)?;
    append(std::io::stdout().lock(), &call.line())?;
    Ok(call)
}

/// A handler that only says that it was called.
pub(crate) fn announced<K>(handler: &'static str) -> impl Fn(Arc<K>, Context) -> Ready<Result<()>> {
    move |_, cx| ready(announce(handler, &cx).and_then(Call::succeed))
}

impl Call {
    pub(crate) fn succeed(mut self) -> Result<()> {
        self.ok = true;
        Ok(())
    }

    fn line(&self) -> Line<'_> {
        let object = self.cx.raw();
        Line {
            handler: self.handler,
            kind: &object["kind"],
            namespace: &object["metadata"]["namespace"],
            name: &object["metadata"]["name"],
            size: object["spec"]["size"].as_i64(),
        }
    }

    fn trace(&self, event: &str, ok: Option<bool>) -> Result<()> {
        let Some(file) = &self.journal.0 else { return Ok(()) };
        let metadata = &self.cx.raw()["metadata"];
        let line = TraceLine {
            event,
            time: Timestamp::now(),
            line: self.line(),
            cause: self.cx.cause().as_str(),
            uid: &metadata["uid"],
            version: &metadata["resourceVersion"],
            key: self.cx.idempotency_key(),
            pid: std::process::id(),
            ok,
        };
        append(file, &line)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Err(error) = self.trace("end", Some(self.ok)) {
            tracing::error!(%error, "cannot trace the end of a call");
        }
    }
}

/// One write for each line, so that processes which share a file never interleave.
fn append(mut output: impl Write, line: &impl Serialize) -> Result<()> {
    let mut text = serde_json::to_vec(line)?;
    text.push(b'\n');
    output.write_all(&text)?;
    Ok(output.flush()?)
}
