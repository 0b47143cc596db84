//! Selects checks, runs them and words the answer of `/livez` or `/readyz`.

use std::{fmt, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::StatusCode;
use serde::Serialize;
use serde_json::Value;

use crate::{Check, check::OneLine, guard};

type Source = dyn Fn() -> Vec<Check> + Send + Sync;
type Handler = dyn Fn() -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Health {
    name: &'static str,
    sources: Vec<Arc<Source>>,
    handlers: Vec<(String, Arc<Handler>)>,
}

impl Health {
    pub(crate) fn new(name: &'static str) -> Self {
        Self { name, sources: Vec::new(), handlers: Vec::new() }
    }

    pub(crate) fn add_source(&mut self, source: impl Fn() -> Vec<Check> + Send + Sync + 'static) {
        self.sources.push(Arc::new(source));
    }

    pub(crate) fn add_handler<Fut, T, E>(
        &mut self,
        name: String,
        handler: impl Fn() -> Fut + Send + Sync + 'static,
    ) where
        Fut: Future<Output = Result<T, E>> + Send + 'static,
        T: Serialize,
        E: fmt::Display,
    {
        let erase = |result: Result<T, E>| {
            let value = result.map_err(|cause| format!("{cause:#}"))?;
            serde_json::to_value(value).map_err(|error| format!("its value is not JSON: {error}"))
        };
        self.handlers.push((name, Arc::new(move || handler().map(erase).boxed())));
    }

    /// Answers for `group`, or for all checks if it is empty.
    pub(crate) async fn answer(
        &self,
        group: &str,
        query: &str,
        timeout: Duration,
    ) -> (StatusCode, String) {
        let query = Query::parse(query);
        let mut checks = Vec::new();
        for source in &self.sources {
            match guard::call(&**source) {
                Ok(found) => checks.extend(found),
                // What it would have listed is unknown, so no selection can pass.
                Err(cause) => {
                    return self.word(&[Check::failed(self.name, cause)], &Query::default());
                }
            }
        }
        let selected = |name: &str| group.is_empty() || is_within(name, group);
        checks.retain(|check| selected(&check.name));
        let handlers = self.handlers.iter().filter(|(name, _)| selected(name));
        let query = &query;
        let runs = handlers.cloned().map(|(name, handler)| async move {
            if query.excludes(&name) {
                return Check::ok(name);
            }
            let result = guard::run(timeout, async move { handler().await }).await.flatten();
            Check { name, result }
        });
        checks.extend(join_all(runs.collect::<Vec<_>>()).await);
        if checks.is_empty() && !group.is_empty() {
            let text = format!("{} has no check \"{}\"\n", self.name, OneLine(group));
            return (StatusCode::NOT_FOUND, text);
        }
        self.word(&checks, query)
    }

    fn word(&self, checks: &[Check], query: &Query) -> (StatusCode, String) {
        let failed = checks.iter().any(|c| c.result.is_err() && !query.excludes(&c.name));
        if !failed && !query.verbose {
            return (StatusCode::OK, "ok".into());
        }
        let mut lines = Vec::new();
        for check in checks {
            lines.push(match check.result {
                _ if query.excludes(&check.name) => {
                    format!("[+]{} excluded: ok", OneLine(&check.name))
                }
                Ok(_) if !query.verbose => Check::ok(&*check.name).to_string(),
                _ => check.to_string(),
            });
        }
        for group in &query.excluded {
            if !checks.iter().any(|check| is_within(&check.name, group)) {
                lines.push(format!("warn: nothing to exclude matches \"{}\"", OneLine(group)));
            }
        }
        let (status, verdict) = match failed {
            true => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
            false => (StatusCode::OK, "passed"),
        };
        lines.push(format!("{} check {verdict}\n", self.name));
        (status, lines.join("\n"))
    }
}

#[derive(Default)]
struct Query {
    verbose: bool,
    excluded: Vec<String>,
}

impl Query {
    fn parse(text: &str) -> Self {
        let mut query = Self::default();
        for (key, value) in form_urlencoded::parse(text.as_bytes()) {
            match &*key {
                "verbose" => query.verbose = true,
                "exclude" => query.excluded.push(value.trim().to_owned()),
                _ => {}
            }
        }
        query
    }

    fn excludes(&self, name: &str) -> bool {
        self.excluded.iter().any(|group| is_within(name, group))
    }
}

/// Whether `name` is `group` or lies under it. Only whole segments match.
fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
