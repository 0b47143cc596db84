//! What a client can ask of the model, and how it can be refused.

use std::{fmt, time::Duration};

use http::{Method, header, request::Parts};
use serde_json::{Value, json};

use super::selector::Selector;

/// The kinds that the model serves. All are namespaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The handled kind: a custom resource with a status subresource, whose schema takes anything.
    Widget,
    /// The kind of most children, and of the inputs that reconcilers read.
    ConfigMap,
    /// The kind that Widgets refer to, and of the child that is generated once.
    Secret,
    /// The replicas' Leases.
    Lease,
    /// Events of `events.k8s.io`.
    Event,
}

impl Kind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Widget, Self::ConfigMap, Self::Secret, Self::Lease, Self::Event];

    pub(super) fn api_version(self) -> &'static str {
        match self {
            Self::Widget => "simulation.example.com/v1",
            Self::ConfigMap | Self::Secret => "v1",
            Self::Lease => "coordination.k8s.io/v1",
            Self::Event => "events.k8s.io/v1",
        }
    }

    fn plural(self) -> &'static str {
        match self {
            Self::Widget => "widgets",
            Self::ConfigMap => "configmaps",
            Self::Secret => "secrets",
            Self::Lease => "leases",
            Self::Event => "events",
        }
    }
}

/// What an object is stored under. An empty namespace or name stands for any.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) kind: Kind,
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

pub(crate) struct Request {
    pub(crate) key: Key,
    pub(crate) verb: Verb,
    pub(crate) selector: Selector,
    pub(crate) manager: String,
    pub(crate) to_status: bool,
    pub(crate) metadata_only: bool,
    pub(crate) dry_run: bool,
}

pub(crate) enum Verb {
    Get,
    List { limit: usize, token: Option<String> },
    Watch { from: u64, timeout: Duration, bookmarks: bool },
    Create(Value),
    Replace(Value),
    Merge(Value),
    JsonPatch(json_patch::Patch),
    Apply { body: Value, force: bool },
    Delete { preconditions: Value },
}

impl Verb {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List { .. } => "list",
            Self::Watch { .. } => "watch",
            Self::Create(_) => "create",
            Self::Replace(_) => "update",
            Self::Merge(_) | Self::JsonPatch(_) => "patch",
            Self::Apply { .. } => "apply",
            Self::Delete { .. } => "delete",
        }
    }

    pub(crate) fn writes(&self) -> bool {
        !matches!(self, Self::Get | Self::List { .. } | Self::Watch { .. })
    }
}

impl Request {
    pub(crate) fn new(key: Key, verb: Verb, manager: &str) -> Self {
        let (selector, manager) = (Selector::default(), manager.to_owned());
        Self {
            key,
            verb,
            selector,
            manager,
            to_status: false,
            metadata_only: false,
            dry_run: false,
        }
    }

    /// `None` if the model has no such request.
    pub(crate) fn parse(head: &Parts, body: &[u8]) -> Option<Self> {
        let (key, to_status) = parse_path(head.uri.path())?;
        let query =
            Vec::from_iter(form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()));
        let option = |name: &str| query.iter().find(|(key, _)| key == name).map(|(_, v)| &**v);
        let header = |name| head.headers.get(name).and_then(|v| v.to_str().ok()).unwrap_or("");
        let json = || serde_json::from_slice::<Value>(body).ok();
        let verb = match head.method {
            Method::GET if !key.name.is_empty() => Verb::Get,
            Method::GET if option("watch").is_some() => Verb::Watch {
                from: option("resourceVersion")?.parse().ok().filter(|from| *from > 0)?,
                timeout: Duration::from_secs(option("timeoutSeconds")?.parse().ok()?),
                bookmarks: option("allowWatchBookmarks") == Some("true"),
            },
            Method::GET => Verb::List {
                limit: option("limit").map_or(Some(usize::MAX), |limit| limit.parse().ok())?,
                token: option("continue").map(str::to_owned),
            },
            Method::POST => Verb::Create(json()?),
            Method::PUT => Verb::Replace(json()?),
            Method::PATCH => match header(header::CONTENT_TYPE) {
                "application/merge-patch+json" => Verb::Merge(json()?),
                "application/json-patch+json" => {
                    Verb::JsonPatch(serde_json::from_slice(body).ok()?)
                }
                "application/apply-patch+yaml" => {
                    Verb::Apply { body: json()?, force: option("force") == Some("true") }
                }
                _ => return None,
            },
            Method::DELETE => {
                let mut options = json().unwrap_or_default();
                let policy = options["propagationPolicy"].as_str().unwrap_or("Background");
                (policy == "Background" && options["dryRun"].is_null()).then_some(())?;
                Verb::Delete { preconditions: options["preconditions"].take() }
            }
            _ => return None,
        };
        Some(Self {
            key,
            verb,
            selector: Selector::parse(option("labelSelector"), option("fieldSelector"))?,
            manager: option("fieldManager").unwrap_or("unknown").to_owned(),
            to_status,
            metadata_only: header(header::ACCEPT).contains("as=PartialObjectMetadata"),
            dry_run: option("dryRun").is_some(),
        })
    }
}

fn parse_path(path: &str) -> Option<(Key, bool)> {
    let path = path.strip_prefix("/apis/").or_else(|| path.strip_prefix("/api/"))?;
    Kind::ALL.into_iter().find_map(|kind| {
        let segments = Vec::from_iter(path.strip_prefix(kind.api_version())?.split('/').skip(1));
        let (namespace, plural, name, to_status) = match segments[..] {
            [plural] => ("", plural, "", false),
            ["namespaces", namespace, plural] => (namespace, plural, "", false),
            ["namespaces", namespace, plural, name] => (namespace, plural, name, false),
            ["namespaces", namespace, plural, name, "status"] => (namespace, plural, name, true),
            _ => return None,
        };
        let exists = plural == kind.plural() && (!to_status || kind == Kind::Widget);
        exists.then(|| (Key::new(kind, namespace, name), to_status))
    })
}

/// An answer that is not a success.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) code: u16,
    reason: &'static str,
    message: String,
}

impl Refusal {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }

    pub(super) fn not_found(key: &Key) -> Self {
        Self::new(404, "NotFound", format!("{} {:?} not found", key.kind.plural(), key.name))
    }

    pub(super) fn conflict(message: &str) -> Self {
        Self::new(409, "Conflict", message)
    }

    pub(super) fn invalid(message: &str) -> Self {
        Self::new(422, "Invalid", message)
    }

    pub(super) fn expired() -> Self {
        Self::new(410, "Expired", "too old resource version")
    }

    pub(crate) fn text(&self) -> String {
        let Self { code, reason, message } = self;
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message,
        });
        status.to_string()
    }
}
