//! A workspace around the generated projects, which saves editing them.
//!
//! It puts the unpacked packages in the place of crates.io's. It also has our lock file, our
//! profiles, and an empty member that asks for our dependencies' features. With all three, cargo
//! finds every dependency compiled already.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::{GENERATOR, PROJECTS, origins::Unpacked};
use crate::{
    cargo::{cargo, output},
    workspace::Workspace,
};

pub(super) fn write(
    workspace: &Workspace,
    dir: &Path,
    unpacked: &Unpacked,
    own_features: bool,
) -> Result<()> {
    let read = |name: &str| {
        fs::read_to_string(workspace.root.join(name)).with_context(|| format!("cannot read {name}"))
    };
    let facade = workspace.choose(&["hearken"])?[0];
    // JSON's strings and lists are TOML's too.
    let mut manifest = format!(
        "[workspace]\nmembers = {}\n\
         [package]\nname = \"umbrella\"\nedition = \"2024\"\n\
         [lib]\npath = \"lib.rs\"\n\
         [dependencies]\nhearken = {{ version = {}, features = {} }}\n",
        json!(PROJECTS),
        json!(facade.version),
        // The template has only the default features, and the other packages must build too.
        json!(facade.features),
    );
    if !own_features {
        let args = ["--format-version=1", "--locked", "--no-deps"];
        manifest += &dependencies(&serde_json::from_str(&output(cargo("metadata").args(args))?)?);
    }
    manifest += "[patch.crates-io]\n";
    for (name, path) in unpacked.iter().filter(|(name, _)| *name != GENERATOR) {
        manifest += &format!("{name} = {{ path = {} }}\n", json!(path.to_string_lossy()));
    }
    manifest += &profiles(&read("Cargo.toml")?);
    let lock = read("Cargo.lock")?;
    for (name, text) in [("Cargo.toml", &*manifest), ("Cargo.lock", &lock), ("lib.rs", "")] {
        let path = dir.join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Fails unless each project gets Hearken from where it should, and each library package is built.
pub(super) fn check_sources(metadata: &mut Command, unpacked: &Unpacked, url: &str) -> Result<()> {
    let args = ["--format-version=1", "--filter-platform=host-tuple"];
    let metadata: Value = serde_json::from_str(&output(metadata.args(args))?)?;
    let packages = || list(&metadata["packages"]);
    for (name, path) in unpacked.iter().filter(|(name, _)| *name != GENERATOR) {
        let manifest = path.join("Cargo.toml");
        let is_used = packages().any(|used| used["manifest_path"] == *manifest.to_string_lossy());
        ensure!(is_used, "nothing builds the package {name}");
    }
    for (project, start) in PROJECTS.into_iter().zip(["registry+", &format!("git+{url}?rev=")]) {
        let package = packages().filter(|package| package["name"] == project);
        let mut dependencies = package.flat_map(|package| list(&package["dependencies"]));
        let source = dependencies.find(|dependency| dependency["name"] == "hearken");
        let source = source.and_then(|dependency| dependency["source"].as_str());
        let is_right = source.is_some_and(|source| source.starts_with(start));
        ensure!(is_right, "{project} gets Hearken from {source:?}, and not from {start}");
    }
    Ok(())
}

/// A line for each crate from a registry that our members use, with all the features they ask for.
fn dependencies(metadata: &Value) -> String {
    let mut wanted = BTreeMap::new();
    for dependency in list(&metadata["packages"]).flat_map(|member| list(&member["dependencies"])) {
        let Some(name) = dependency["name"].as_str() else { continue };
        if dependency["source"].is_null() || dependency["optional"] == true {
            continue;
        }
        let (_, default, features) =
            wanted.entry(name).or_insert((&dependency["req"], false, BTreeSet::new()));
        *default |= dependency["uses_default_features"] == true;
        features.extend(list(&dependency["features"]).filter_map(Value::as_str));
    }
    let lines = wanted.into_iter().map(|(name, (version, default, features))| {
        let features = json!(features);
        format!(
            "{name} = {{ version = {version}, default-features = {default}, features = {features} }}\n"
        )
    });
    lines.collect()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The `[profile.*]` tables of a manifest.
fn profiles(manifest: &str) -> String {
    let mut is_profile = false;
    let lines = manifest.split_inclusive('\n').filter(|line| {
        if line.starts_with('[') {
            is_profile = line.starts_with("[profile.");
        }
        is_profile
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_profiles_of_a_manifest_are_taken() {
        let manifest =
            "[workspace]\na = 1\n[profile.dev]\nb = 2\n[lints]\nc = 3\n[profile.x.y]\nd = 4";
        assert_eq!(profiles(manifest), "[profile.dev]\nb = 2\n[profile.x.y]\nd = 4");
    }

    #[test]
    fn the_features_of_all_members_are_joined() {
        let tokio = |default: bool, feature: &str| {
            json!({ "name": "tokio", "source": "registry", "req": "^1",
                "uses_default_features": default, "features": [feature] })
        };
        let optional = json!({ "name": "criterion", "source": "registry", "optional": true });
        let metadata = json!({ "packages": [
            { "dependencies": [tokio(true, "rt"), { "name": "hearken", "source": null }] },
            { "dependencies": [tokio(false, "fs"), optional] },
        ]});
        assert_eq!(
            dependencies(&metadata),
            "tokio = { version = \"^1\", default-features = true, features = [\"fs\",\"rt\"] }\n"
        );
    }
}
