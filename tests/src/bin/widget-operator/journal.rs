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
use hearken_tests::{Widget, v2};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde::Serialize;

pub(crate) struct Journal(Option<File>);

/// An object that calls are announced for.
pub(crate) trait Subject: Send + Sync + 'static {
    /// Its kind, its metadata and its size.
    fn describe(&self) -> (&'static str, &ObjectMeta, Option<i64>);
}

impl Subject for Widget {
    fn describe(&self) -> (&'static str, &ObjectMeta, Option<i64>) {
        ("Widget", &self.metadata, Some(self.spec.size))
    }
}

impl Subject for v2::Widget {
    fn describe(&self) -> (&'static str, &ObjectMeta, Option<i64>) {
        ("Widget", &self.metadata, Some(self.spec.replicas))
    }
}

impl Subject for Secret {
    fn describe(&self) -> (&'static str, &ObjectMeta, Option<i64>) {
        ("Secret", &self.metadata, None)
    }
}

#[derive(Serialize)]
struct Line<'a> {
    handler: &'a str,
    kind: &'a str,
    namespace: Option<&'a str>,
    name: Option<&'a str>,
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
    uid: Option<&'a str>,
    version: Option<&'a str>,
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
    object: Arc<dyn Subject>,
    cx: Context,
    ok: bool,
}

/// Says that a call has started.
pub(crate) fn announce(
    handler: &'static str,
    object: Arc<dyn Subject>,
    cx: &Context,
) -> Result<Call> {
    let call = Call { journal: cx.state()?, handler, object, cx: cx.clone(), ok: false };
    call.trace("start", None)?;
    append(std::io::stdout().lock(), &call.line())?;
    Ok(call)
}

/// A handler that only says that it was called.
pub(crate) fn announced<K: Subject>(
    handler: &'static str,
) -> impl Fn(Arc<K>, Context) -> Ready<Result<()>> {
    move |object, cx| ready(announce(handler, object, &cx).and_then(Call::succeed))
}

impl Call {
    pub(crate) fn succeed(mut self) -> Result<()> {
        self.ok = true;
        Ok(())
    }

    fn line(&self) -> Line<'_> {
        let (kind, metadata, size) = self.object.describe();
        let (namespace, name) = (metadata.namespace.as_deref(), metadata.name.as_deref());
        Line { handler: self.handler, kind, namespace, name, size }
    }

    fn trace(&self, event: &str, ok: Option<bool>) -> Result<()> {
        let Some(file) = &self.journal.0 else { return Ok(()) };
        let (_, metadata, _) = self.object.describe();
        let line = TraceLine {
            event,
            time: Timestamp::now(),
            line: self.line(),
            cause: self.cx.cause().as_str(),
            uid: metadata.uid.as_deref(),
            version: metadata.resource_version.as_deref(),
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
