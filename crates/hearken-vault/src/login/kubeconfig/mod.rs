//! Reads and merges kubeconfigs by kubectl's rules.
//!
//! kube's own reader decodes every entry, so an unused broken one stops it, and its errors quote
//! the lines around the fault, tokens included.

mod entries;

use std::path::{Path, PathBuf};

use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

use super::{Reader, Recipe, document::Node};
use crate::Error;

struct File {
    title: String,
    /// Relative paths in the file start here.
    dir: PathBuf,
    document: Value,
}

/// A context, cluster or user.
struct Entry<'a> {
    node: Node<'a>,
    dir: &'a Path,
}

impl Reader {
    pub(super) async fn kubeconfig(&mut self, paths: &[PathBuf]) -> Result<Recipe, Error> {
        let mut files = Vec::new();
        for path in paths {
            let text = self.files.read_if_present(path).await.map_err(|e| e.at("kubeconfig"))?;
            // kubectl skips the missing files of a list.
            files.extend(text.map(|text| File::parse(path, &text)).transpose()?);
        }
        let names: Vec<_> = paths.iter().map(|path| format!("{path:?}")).collect();
        let title = format!("kubeconfig {}", names.join(", "));
        if files.is_empty() {
            return Err(Error::config("no such file").at(title));
        }
        let mut name = self.source.context.clone();
        for file in &files {
            if name.is_none() {
                name = file.root().text("current-context")?;
            }
        }
        let unset = "current-context: is not set; choose one with `kubectl config use-context`";
        let name = name.ok_or_else(|| Error::config(unset).at(&title))?;
        let context = find(&files, "context", &name)?
            .ok_or_else(|| Error::config(format!("contexts: none is named {name:?}")).at(&title))?;
        let referred = |kind: &str, name: String| {
            let field = context.node.get(kind)?;
            find(&files, kind, &name)?
                .ok_or_else(|| field.error(format!("no {kind} is named {name:?}")))
        };
        let cluster = referred("cluster", context.node.required("cluster")?)?;
        let user = context.node.text("user")?.map(|name| referred("user", name)).transpose()?;
        let mut recipe = entries::recipe(&cluster, user.as_ref(), &self.env)?;
        if let Some(namespace) = context.node.text("namespace")? {
            recipe.config.default_namespace = namespace;
        }
        self.source.context = Some(name);
        Ok(recipe)
    }
}

impl File {
    fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let title = format!("kubeconfig {path:?}");
        let document = parse_yaml(text).map_err(|error| error.at(&title))?;
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let file = Self { title, dir: path.parent().unwrap_or(&path).to_owned(), document };
        for (key, expected) in [("kind", "Config"), ("apiVersion", "v1")] {
            if file.root().text(key)?.is_some_and(|found| found != expected) {
                return Err(file.root().get(key)?.error(format!("must be {expected}")));
            }
        }
        Ok(file)
    }

    fn root(&self) -> Node<'_> {
        Node::root(&self.document, &self.title)
    }
}

/// The first document, which is all that kubectl reads.
fn parse_yaml(text: &str) -> Result<Value, Error> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    options.with_snippet = false;
    match serde_saphyr::from_multiple_with_options::<Value>(text, options) {
        Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
        Err(error) => {
            let problem = match error {
                serde_saphyr::Error::Budget { .. } => "YAML too large or too deeply nested",
                _ => "malformed YAML",
            };
            let place = error
                .location()
                .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
            Err(Error::config(format!("{problem}{}", place.unwrap_or_default())))
        }
    }
}

/// The first file that has the name wins.
fn find<'a>(files: &'a [File], kind: &str, name: &str) -> Result<Option<Entry<'a>>, Error> {
    for file in files {
        let items = file.root().get(&format!("{kind}s"))?.items()?;
        let mut named = items.iter().filter(|item| item.value()["name"] == name);
        let Some(item) = named.next() else {
            // YAML reads `name: 123` as a number. Say so, in place of "none is named 123".
            let unquoted = |item: &&Node| item.value()["name"].to_string().as_str() == name;
            items.iter().find(unquoted).map(|item| item.text("name")).transpose()?;
            continue;
        };
        if let Some(second) = named.next() {
            return Err(second.get("name")?.error(format!("{name:?} is used twice")));
        }
        return Ok(Some(Entry { node: item.get(kind)?, dir: &file.dir }));
    }
    Ok(None)
}
