//! What is known of one operator: what it says that it did, and what the cluster stored.

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use kube::{ResourceExt as _, api::DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::Style;

#[derive(Debug, Default)]
pub(super) struct Evidence {
    pub(super) style: Style,
    /// Whether objects can pass from one living process to another.
    pub(super) leases: bool,
    /// The process that was started last.
    pub(super) newest: u32,
    /// In order of their starts.
    pub(super) calls: Vec<Call>,
    /// Each version that the witness saw, in order.
    pub(super) history: Vec<Stored>,
    /// When each process ended, or lost a Lease.
    pub(super) breaks: Vec<Break>,
    pub(super) restores: Vec<Restore>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Call {
    pub(super) handler: Handler,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) size: i64,
    pub(super) pid: u32,
    #[serde(rename = "time")]
    pub(super) start: Timestamp,
    #[serde(skip)]
    pub(super) end: Option<Timestamp>,
    #[serde(default)]
    pub(super) ok: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub(super) enum Handler {
    Create,
    Update,
    Delete,
    Resume,
}

/// One version of a Widget, read past the operator and its proxies.
#[derive(Clone, Debug, Default)]
pub(super) struct Stored {
    /// No earlier than it was stored.
    pub(super) seen: Timestamp,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) version: String,
    /// Each edit raises it, so it names the edit.
    pub(super) size: i64,
    pub(super) status: Option<i64>,
    /// The size that a new process would take for handled.
    pub(super) recorded: Option<i64>,
    /// Whether it is being deleted, and a finalizer holds it.
    pub(super) deleting: bool,
    /// Whether a new process would take its deletion for handled.
    pub(super) cleaned: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Break {
    pub(super) pid: u32,
    pub(super) at: Timestamp,
    pub(super) how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum How {
    Killed,
    LostLease,
}

#[derive(Debug)]
pub(super) struct Restore {
    pub(super) at: Timestamp,
    /// What etcd held afterwards, before any operator could reach it.
    pub(super) objects: Vec<Stored>,
}

impl Evidence {
    /// Takes in a line of `widget-operator --trace`.
    pub(super) fn trace(&mut self, text: &str) -> Result<()> {
        let context = || format!("cannot read the trace line {text:?}");
        let line: Value = serde_json::from_str(text).with_context(context)?;
        let call = Call::deserialize(&line).with_context(context)?;
        if line["event"] == "start" {
            self.calls.push(call);
            return Ok(());
        }
        let open = self.calls.iter_mut().rfind(|open| {
            (open.pid, &open.uid, open.handler, open.end)
                == (call.pid, &call.uid, call.handler, None)
        });
        let open = open.with_context(|| format!("a call ends that never started: {text}"))?;
        (open.end, open.ok) = (Some(call.start), call.ok);
        Ok(())
    }
}

impl Stored {
    pub(super) fn read(object: &DynamicObject, style: Style) -> Self {
        let state = object.annotations().get("lab.example.com/hearken-state");
        let state: Value = state.and_then(|text| text.parse().ok()).unwrap_or_default();
        let entries = || state["handlers"].as_object().into_iter().flatten();
        let status = object.data["status"]["size"].as_i64();
        let baseline = || {
            let (_, entry) = entries().find(|(key, _)| key.ends_with("updated"))?;
            let position = usize::try_from(entry["baseline"].as_u64()?).ok()?;
            state["baselines"][position]["value"]["spec"]["size"].as_i64()
        };
        let is_deletion = |key: &str| key.starts_with("delete") || key.starts_with("cleanup");
        Self {
            seen: Timestamp::now(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
            version: object.resource_version().unwrap_or_default(),
            size: object.data["spec"]["size"].as_i64().unwrap_or_default(),
            status,
            recorded: if style == Style::Handlers { baseline() } else { status },
            deleting: object.metadata.deletion_timestamp.is_some(),
            cleaned: entries().any(|(key, entry)| is_deletion(key) && entry["done"] == true),
        }
    }

    /// Whether this version says that `call` has been made.
    pub(super) fn records(&self, call: &Call) -> bool {
        match call.handler {
            Handler::Delete => self.cleaned,
            _ => self.recorded >= Some(call.size),
        }
    }
}
