//! Lists and watches.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{Form, Key, Kind, Refusal, Request, Server, Stored};

/// A watch's place in the history.
pub(crate) struct Watcher {
    pub(crate) request: Request,
    cursor: u64,
}

impl Request {
    fn covers(&self, key: &Key) -> bool {
        let Key { kind, namespace, .. } = &self.key;
        key.kind == *kind && (namespace.is_empty() || key.namespace == *namespace)
    }

    fn list_type(&self) -> (&'static str, String) {
        match self.metadata_only {
            true => ("meta.k8s.io/v1", "PartialObjectMetadata".to_owned()),
            false => (self.key.kind.api_version(), format!("{:?}", self.key.kind)),
        }
    }
}

impl Server {
    /// One page. All pages of a list show the version of the first.
    pub(super) fn list(
        &self,
        request: &Request,
        limit: usize,
        token: Option<&str>,
    ) -> Result<String, Refusal> {
        let position = |token: &str| {
            let (version, skipped) = token.split_once('-')?;
            Some((version.parse().ok()?, skipped.parse().ok()?))
        };
        let (version, skipped) = token
            .map_or(Some((self.version(), 0)), position)
            .ok_or_else(|| Refusal::new(400, "BadRequest", "continue key is not valid"))?;
        if version < self.compacted {
            return Err(Refusal::expired());
        }
        let mut objects =
            BTreeMap::from_iter(self.objects.iter().filter(|(key, _)| request.covers(key)));
        for change in self.changes_after(version).iter().rev().filter(|c| request.covers(&c.key)) {
            match &change.before {
                Some(before) => objects.insert(&change.key, before),
                None => objects.remove(&change.key),
            };
        }
        let selected =
            objects.into_values().filter(|object| request.selector.accepts(&object.json));
        let mut selected = selected.skip(skipped);
        let form = match Form::of(request) {
            Form::Whole if request.key.kind != Kind::Widget => Form::Untyped,
            form => form,
        };
        let (api_version, kind) = request.list_type();
        let mut page = format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}List","items":["#);
        for (position, object) in selected.by_ref().take(limit).enumerate() {
            page.extend((position > 0).then_some(','));
            object.write(form, &mut page);
        }
        let token = selected.next().map(|_| format!("{version}-{}", skipped + limit));
        let token = token.unwrap_or_default();
        Ok(page
            + &format!(r#"],"metadata":{{"resourceVersion":"{version}","continue":"{token}"}}}}"#))
    }
}

impl Watcher {
    pub(crate) fn new(request: Request, from: u64) -> Self {
        Self { request, cursor: from }
    }

    /// The lines that the watch has yet to send.
    ///
    /// # Errors
    /// Its last line, if what it needs has been compacted.
    pub(crate) fn advance(&mut self, server: &Server, just_opened: bool) -> Result<String, String> {
        let request = &self.request;
        let changes = (self.cursor + 1..).zip(server.changes_after(self.cursor));
        let mut changes = changes.filter(|(_, change)| request.covers(&change.key)).peekable();
        let missed = changes.peek().is_some_and(|(version, _)| *version <= server.compacted);
        if missed || (just_opened && self.cursor < server.compacted) {
            return Err(format!(
                "{{\"type\":\"ERROR\",\"object\":{}}}\n",
                Refusal::expired().text()
            ));
        }
        let mut lines = String::new();
        for (version, change) in changes {
            let selected = |object: &Option<Arc<Stored>>| {
                object.clone().filter(|object| request.selector.accepts(&object.json))
            };
            let (event, object) = match (selected(&change.before), selected(&change.after)) {
                (None, None) => continue,
                (None, Some(after)) => ("ADDED", after),
                (Some(_), Some(after)) => ("MODIFIED", after),
                // Whether it was deleted or left the selector, it is sent as it was before.
                (Some(last), None) => (
                    "DELETED",
                    Stored::new(last.kind, last.json.clone(), last.managers.clone(), version),
                ),
            };
            lines.extend([r#"{"type":""#, event, r#"","object":"#]);
            object.write(Form::of(request), &mut lines);
            lines.push_str("}\n");
        }
        self.cursor = self.cursor.max(server.version());
        Ok(lines)
    }

    pub(crate) fn bookmark(&self) -> String {
        let (api_version, kind) = self.request.list_type();
        let metadata = json!({ "resourceVersion": self.cursor.to_string() });
        let object =
            format!(r#"{{"apiVersion":"{api_version}","kind":"{kind}","metadata":{metadata}}}"#);
        format!("{{\"type\":\"BOOKMARK\",\"object\":{object}}}\n")
    }
}
