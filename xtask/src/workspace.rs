//! The workspace, as `cargo metadata` describes it.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context as _, Result, bail};
use serde_json::Value;

use crate::cargo::{cargo, output};

#[derive(Default)]
pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    pub(crate) target: PathBuf,
    /// The members and everything that they depend on, by id.
    pub(crate) packages: BTreeMap<String, Package>,
}

#[derive(Default)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) is_member: bool,
    pub(crate) is_published: bool,
    pub(crate) manifest: PathBuf,
    /// The ids of its normal and build dependencies.
    pub(crate) dependencies: Vec<String>,
    pub(crate) dev_dependencies: Vec<String>,
    /// The root file of its library and of each of its programs.
    pub(crate) crate_roots: Vec<PathBuf>,
    /// The name and the root file of each integration test binary.
    pub(crate) tests: Vec<(String, PathBuf)>,
    /// Its Cargo features, without `default`.
    pub(crate) features: Vec<String>,
    /// What it asks docs.rs to pass to cargo.
    pub(crate) docs_args: Vec<String>,
}

impl Workspace {
    pub(crate) fn load() -> Result<Self> {
        let args =
            ["--format-version=1", "--locked", "--all-features", "--filter-platform=host-tuple"];
        let metadata = output(cargo("metadata").args(args))?;
        Self::parse(&serde_json::from_str(&metadata)?).context("cannot understand cargo's metadata")
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Package> {
        self.packages.values().filter(|package| package.is_member)
    }

    pub(crate) fn published(&self) -> impl Iterator<Item = &Package> {
        self.members().filter(|package| package.is_published)
    }

    /// The published crates with these names, or all of them if none is named.
    pub(crate) fn choose(&self, names: &[&str]) -> Result<Vec<&Package>> {
        let all = Vec::from_iter(self.published().map(|package| package.name.as_str()));
        if let Some(name) = names.iter().find(|name| !all.contains(name)) {
            bail!("there is no published crate {name:?}; choose among {}", all.join(", "));
        }
        let is_chosen = |package: &&Package| names.is_empty() || names.contains(&&*package.name);
        Ok(self.published().filter(is_chosen).collect())
    }

    fn parse(metadata: &Value) -> Option<Self> {
        let members = metadata["workspace_members"].as_array()?;
        let mut packages = BTreeMap::new();
        for package in metadata["packages"].as_array()? {
            let targets = package["targets"].as_array()?;
            let roots = targets.iter().filter(|t| t["kind"][0] == "lib" || t["kind"][0] == "bin");
            let roots = roots.map(|t| Some(t["src_path"].as_str()?.into()));
            let tests = targets.iter().filter(|t| t["kind"][0] == "test");
            let tests =
                tests.map(|t| Some((t["name"].as_str()?.into(), t["src_path"].as_str()?.into())));
            let features = package["features"].as_object().into_iter().flat_map(|all| all.keys());
            let docs_args = package["metadata"]["docs"]["rs"]["cargo-args"].as_array();
            let docs_args = docs_args.into_iter().flatten().filter_map(Value::as_str);
            let parsed = Package {
                name: package["name"].as_str()?.into(),
                version: package["version"].as_str()?.into(),
                is_published: package["publish"].as_array().is_none_or(|to| !to.is_empty()),
                features: features.filter(|name| *name != "default").cloned().collect(),
                docs_args: docs_args.map(String::from).collect(),
                is_member: members.contains(&package["id"]),
                manifest: package["manifest_path"].as_str()?.into(),
                crate_roots: roots.collect::<Option<_>>()?,
                tests: tests.collect::<Option<_>>()?,
                ..Package::default()
            };
            packages.insert(package["id"].as_str()?.to_owned(), parsed);
        }
        for node in metadata["resolve"]["nodes"].as_array()? {
            let package = packages.get_mut(node["id"].as_str()?)?;
            for dependency in node["deps"].as_array()? {
                let only_dev =
                    dependency["dep_kinds"].as_array()?.iter().all(|k| k["kind"] == "dev");
                let list = if only_dev {
                    &mut package.dev_dependencies
                } else {
                    &mut package.dependencies
                };
                list.push(dependency["pkg"].as_str()?.into());
            }
        }
        let (root, target) = (&metadata["workspace_root"], &metadata["target_directory"]);
        Some(Self { root: root.as_str()?.into(), target: target.as_str()?.into(), packages })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dependency_of_both_kinds_counts_as_a_normal_one() {
        let package =
            |id| json!({ "id": id, "name": id, "version": "", "manifest_path": "", "targets": [] });
        let workspace = Workspace::parse(&json!({
            "workspace_root": "/",
            "target_directory": "/target",
            "workspace_members": ["a"],
            "packages": [package("a"), package("both"), package("dev")],
            "resolve": { "nodes": [{ "id": "a", "deps": [
                { "pkg": "both", "dep_kinds": [{ "kind": "dev" }, { "kind": null }] },
                { "pkg": "dev", "dep_kinds": [{ "kind": "dev" }] },
            ]}]},
        }))
        .unwrap();
        let members: Vec<_> = workspace.members().collect();
        assert_eq!(members.len(), 1);
        assert_eq!(members[0].dependencies, ["both"]);
        assert_eq!(members[0].dev_dependencies, ["dev"]);
    }

    #[test]
    fn only_published_crates_can_be_chosen() {
        let mut workspace = Workspace::default();
        for (name, is_published) in [("a", true), ("b", true), ("private", false)] {
            let package =
                Package { name: name.into(), is_member: true, is_published, ..Package::default() };
            workspace.packages.insert(name.into(), package);
        }
        let chosen =
            |names| workspace.choose(names).map(|all| Vec::from_iter(all.iter().map(|p| &*p.name)));
        assert_eq!(chosen(&[]).unwrap(), ["a", "b"]);
        assert_eq!(chosen(&["b"]).unwrap(), ["b"]);
        let error = chosen(&["b", "private"]).unwrap_err().to_string();
        assert_eq!(error, "there is no published crate \"private\"; choose among a, b");
    }
}
