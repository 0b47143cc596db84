//! Reads and merges kubeconfigs by kubectl's rules.
//!
//! kube's own reader decodes every entry, so an unused broken one stops it, and its errors quote
//! the lines around the fault, tokens included.

mod edit;
mod entries;
mod save;
mod untrusted;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::Value;
use serde_saphyr::Budget;

pub(super) use self::{save::UserEntry, untrusted::read_untrusted};
use super::{Reader, Recipe, decode, document::Node};
use crate::{Error, environment::Environment};

/// An auth provider's `config`.
pub(super) type Settings = HashMap<String, String>;

struct File {
    title: String,
    /// Absolute.
    path: PathBuf,
    document: Value,
}

/// A context, cluster or user.
struct Entry<'a> {
    node: Node<'a>,
    file: &'a Path,
}

impl Reader {
    pub(super) async fn kubeconfig(&mut self, paths: &[PathBuf]) -> Result<Recipe, Error> {
        let mut files = Vec::new();
        for path in paths {
            let bytes = self.files.read_if_present(path).await.map_err(|e| e.at("kubeconfig"))?;
            // kubectl skips the missing files of a list.
            files.extend(bytes.map(|bytes| File::parse(path, &bytes)).transpose()?);
        }
        let names: Vec<_> = paths.iter().map(|path| format!("{path:?}")).collect();
        let title = format!("kubeconfig {}", names.join(", "));
        let Choice { context, recipe, missing_user } =
            choose(&files, &title, self.source.context.clone(), &self.env)?;
        if let Some(missing) = missing_user {
            // The file may be half written, and the credentials in use are better than none.
            if self.had_user && recipe.config.cluster_url.scheme_str() == Some("https") {
                return Err(missing);
            }
            // kubectl goes on too: behind a proxy that logs in for us, no user is needed.
            tracing::warn!(cause = %missing, "sending no credentials");
        }
        self.had_user = recipe.user_entry.is_some();
        self.source.context = Some(context);
        Ok(recipe)
    }
}

struct Choice {
    context: String,
    recipe: Recipe,
    /// The context names a user that is not there.
    missing_user: Option<Error>,
}

/// Reads a kubeconfig's bytes as a login would, up to the first file or plugin that they name.
#[cfg(fuzzing)]
pub fn fuzz_kubeconfig(bytes: &[u8]) -> Result<(), Error> {
    if let Ok(recipe) = read_untrusted(bytes, None) {
        untrusted::assert_is_self_contained(&recipe);
    }
    let files = [File::parse(Path::new("/config"), bytes)?];
    let recipe = choose(&files, "kubeconfig", None, &Environment::fixed::<&str, &str>([]))?.recipe;
    if let Some((provider, user)) = recipe.config.auth_info.auth_provider.zip(recipe.user_entry) {
        edit::assert_only_tokens_change(&decode::text(bytes)?, &user.name, &provider.config);
    }
    Ok(())
}

/// Follows the named context, or else the current one. This does no I/O.
fn choose(
    files: &[File],
    title: &str,
    mut name: Option<String>,
    env: &Environment,
) -> Result<Choice, Error> {
    if files.is_empty() {
        return Err(Error::config("no such file").at(title));
    }
    for file in files {
        if name.is_none() {
            name = file.root().text("current-context")?;
        }
    }
    let unset = "current-context: is not set; choose one with `kubectl config use-context`";
    let name = name.ok_or_else(|| Error::config(unset).at(title))?;
    let context = find(files, "context", &name)?
        .ok_or_else(|| Error::config(format!("contexts: none is named {name:?}")).at(title))?;
    let (cluster_field, user_field) = (context.node.get("cluster")?, context.node.get("user")?);
    let (cluster_name, user_name) = (cluster_field.string()?, user_field.string()?);
    let cluster = find(files, "cluster", cluster_name)?
        .ok_or_else(|| cluster_field.error(format!("no cluster is named {cluster_name:?}")))?;
    let user = find(files, "user", user_name)?;
    let missing_user = (user.is_none() && user_field.is_set())
        .then(|| user_field.error(format!("no user is named {user_name:?}")));
    let mut recipe = entries::recipe(&cluster, user.as_ref(), env)?;
    recipe.user_entry =
        user.map(|user| UserEntry { path: user.file.into(), name: user_name.into() });
    if let Some(namespace) = context.node.text("namespace")? {
        recipe.config.default_namespace = namespace;
    }
    Ok(Choice { context: name, recipe, missing_user })
}

impl File {
    fn parse(path: &Path, bytes: &[u8]) -> Result<Self, Error> {
        let mut file = Self::read(format!("kubeconfig {path:?}"), bytes, Budget::default())?;
        file.path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Ok(file)
    }

    /// One that has no path.
    fn read(title: String, bytes: &[u8], budget: Budget) -> Result<Self, Error> {
        let document = decode::text(bytes).and_then(|text| decode::yaml_within(&text, budget));
        let document = document.map_err(|error| error.at(&title))?;
        if document.is_string() {
            let hint =
                "has no YAML keys; look for stray text or a no-break space on its first line";
            return Err(Error::config(hint).at(title));
        }
        let file = Self { title, path: PathBuf::new(), document };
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

/// In Go, an entry with no name has the empty one.
fn name_of(item: &Value) -> &str {
    item["name"].as_str().unwrap_or_default()
}

/// The first file that has the name wins.
fn find<'a>(files: &'a [File], kind: &str, name: &str) -> Result<Option<Entry<'a>>, Error> {
    for file in files {
        let items = file.root().get(&format!("{kind}s"))?.items()?;
        let mut named = items.iter().filter(|item| name_of(item.value()) == name);
        let Some(item) = named.next() else {
            // YAML reads `name: 123` as a number. Say so, in place of "none is named 123".
            let unquoted = |item: &&Node| item.value()["name"].to_string().as_str() == name;
            items.iter().find(unquoted).map(|item| item.text("name")).transpose()?;
            continue;
        };
        if let Some(second) = named.next() {
            return Err(second.get("name")?.error(format!("{name:?} is used twice")));
        }
        return Ok(Some(Entry { node: item.get(kind)?, file: &file.path }));
    }
    Ok(None)
}
