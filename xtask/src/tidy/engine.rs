//! The engine's folders: which there are, what each may import, and which are pure.
//!
//! The files directly in `src/` only wire the folders together. They may import all of them, and no
//! folder may import those files.

use std::{collections::BTreeSet, fs};

use anyhow::{Context as _, Result};

use super::source::{Crate, Module, Segments, Target};

pub(super) const PACKAGE: &str = "hearken-engine";

struct Folder {
    name: &'static str,
    role: Role,
    may_import: &'static [&'static str],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Of Hearken's other crates, it uses only the registry and the watch's data types.
    Data,
    /// As `Data`, and with no async code, lock, clock or source of randomness.
    Pure,
    Effects,
}

const FOLDERS: &[Folder] = &[
    Folder { name: "model", role: Role::Data, may_import: &[] },
    Folder { name: "object", role: Role::Pure, may_import: &["model"] },
    Folder { name: "schedule", role: Role::Pure, may_import: &["model", "object"] },
    Folder { name: "deps", role: Role::Pure, may_import: &["model"] },
    Folder { name: "children", role: Role::Pure, may_import: &["model"] },
    Folder { name: "topology", role: Role::Pure, may_import: &["model"] },
    Folder { name: "cluster", role: Role::Effects, may_import: &["model"] },
    Folder { name: "cache", role: Role::Effects, may_import: &["model"] },
    Folder { name: "handler", role: Role::Effects, may_import: &["model", "cache"] },
    Folder { name: "report", role: Role::Effects, may_import: &["model"] },
    Folder { name: "runtime", role: Role::Effects, may_import: PARTS },
    Folder { name: "inspect", role: Role::Effects, may_import: PARTS },
    Folder {
        name: "testing",
        role: Role::Effects,
        may_import: &["model", "cluster", "cache", "handler", "runtime"],
    },
];

/// The folders that `runtime` and `inspect` are both built from.
const PARTS: &[&str] = &[
    "model", "object", "schedule", "deps", "children", "topology", "cluster", "cache", "handler",
    "report",
];

/// The items of `hearken_watch` that only hold or compare data.
const WATCH_DATA: &[&str] = &[
    "Counters",
    "DecodeError",
    "Event",
    "ListStrategy",
    "RawObject",
    "Status",
    "Trouble",
    "TroubleKind",
    "Verb",
    "compare_versions",
];

pub(super) fn check(source: &Crate) -> Result<Vec<String>> {
    let dir = source.dir.display();
    let present = folders_of(source).with_context(|| format!("cannot read {dir}"))?;
    let mut problems = Vec::new();
    for name in present.iter().filter(|name| Folder::named(name).is_none()) {
        problems.push(format!("{dir}/{name}/ is not in the table of the engine's folders"));
    }
    for Folder { name, .. } in FOLDERS.iter().filter(|folder| !present.contains(folder.name)) {
        problems
            .push(format!("{dir}/{name}/ is in the table of the engine's folders, but missing"));
    }
    for (path, module) in &source.modules {
        if let Some(folder) = path.first().and_then(|name| Folder::named(name)) {
            problems.extend(folder.check(source, path, module));
        }
    }
    Ok(problems)
}

fn folders_of(source: &Crate) -> std::io::Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(&source.dir)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            names.insert(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

impl Folder {
    fn named(name: &str) -> Option<&'static Self> {
        FOLDERS.iter().find(|folder| folder.name == name)
    }

    /// Names each rule that the module breaks once, where it first does so.
    fn check(&self, source: &Crate, path: &Segments, module: &Module) -> Vec<String> {
        let (name, mut problems, mut broken) = (self.name, Vec::new(), BTreeSet::new());
        for mention in &module.mentions {
            if let Some(rule) = self.rule_against(&source.resolve(path, mention))
                && broken.insert(rule.clone())
            {
                problems.push(format!("{}: {mention}: {name}/ {rule}", module.at(mention.line)));
            }
        }
        if let (Role::Pure, Some(&line)) = (self.role, module.async_lines.first()) {
            problems.push(format!("{}: {name}/ is pure, and may not be async", module.at(line)));
        }
        problems
    }

    fn rule_against(&self, target: &Target) -> Option<String> {
        for module in &target.modules {
            match module.first().map(String::as_str) {
                Some(top) if top == self.name || self.may_import.contains(&top) => {}
                Some(top) if Self::named(top).is_some() => {
                    return Some(format!("may not import {top}/"));
                }
                top => return Some(format!("may not import `{}`", top.unwrap_or("lib.rs"))),
            }
        }
        let path = Vec::from_iter(target.external.as_ref()?.iter().map(String::as_str));
        match self.role {
            Role::Effects => None,
            _ if is_hearken_machinery(&path) => {
                Some("may use only the registry and the watch's data types".into())
            }
            Role::Data => None,
            Role::Pure => {
                effect_of(&path).map(|effect| format!("is pure, and may not use {effect}"))
            }
        }
    }
}

fn is_hearken_machinery(path: &[&str]) -> bool {
    match path {
        [] | [_] | ["hearken_json" | "hearken_registry", ..] => false,
        ["hearken_watch", item, ..] => !WATCH_DATA.contains(item),
        [name, ..] => name.starts_with("hearken"),
    }
}

/// What keeps this item of another crate out of pure code.
fn effect_of(path: &[&str]) -> Option<&'static str> {
    let names_any = |names: &[&str]| path.iter().any(|segment| names.contains(segment));
    match path {
        _ if names_any(&["Instant", "SystemTime"]) => Some("a clock"),
        [.., "Timestamp" | "Zoned", "now"] => Some("a clock"),
        _ if names_any(&["HashMap", "HashSet", "RandomState"]) => Some("a randomly seeded hash"),
        // A lone word is a variable.
        [] | [_] => None,
        ["fastrand" | "getrandom" | "rand", ..] => Some("random numbers"),
        ["std" | "core", "sync", "Arc" | "Weak", ..] => None,
        ["std" | "core", "sync", _, ..] | ["parking_lot" | "arc_swap", ..] => {
            Some("a lock or an atomic")
        }
        ["kube" | "kube_client" | "kube_runtime", ..] => Some("the client"),
        [name, ..] if name.starts_with("tokio") || name.starts_with("futures") => {
            Some("an async library")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::problems, *};

    const MODEL: &str = "pub struct Key; pub use std::time::Instant as Moment;";

    /// The problems of an engine with all its folders, one of which has this text.
    fn with(folder: &str, text: &str) -> Vec<String> {
        let mut root = String::from("mod engine; pub struct Root;");
        root.push_str("pub use {engine::Engine, model::Key, runtime::Task};");
        let mut files = vec![("engine.rs".to_owned(), "use crate::{inspect::X, runtime::Task};")];
        for Folder { name, .. } in FOLDERS {
            root.push_str(&format!("mod {name};"));
            let usual = if *name == "model" { MODEL } else { "" };
            files.push((format!("{name}/mod.rs"), if *name == folder { text } else { usual }));
        }
        files.push(("lib.rs".to_owned(), &root));
        let files = Vec::from_iter(files.iter().map(|(path, text)| (path.as_str(), *text)));
        problems(&files, |source| check(source).unwrap())
    }

    #[track_caller]
    fn assert_refused(folder: &str, text: &str, rule: &str) {
        let found = with(folder, text);
        let place = format!("{folder}/mod.rs:1: ");
        let is_expected = |problem: &str| problem.starts_with(&place) && problem.ends_with(rule);
        assert!(matches!(&found[..], [one] if is_expected(one)), "{text}: {found:?}");
    }

    #[test]
    fn what_the_table_allows_passes() {
        for (folder, text) in [
            (
                "model",
                "use {hearken_registry::Kind, hearken_watch::RawObject, tokio::time::Instant};",
            ),
            ("schedule", "use crate::{Key, object::State}; use std::sync::Arc;"),
            ("object", "fn f(now: jiff::Timestamp, futures: u8) { g(now, futures) }"),
            ("object", "struct Instant; fn f(_: Instant) {}"),
            ("object", "#[cfg(test)] mod tests { async fn f() { fastrand::u8(..); } }"),
            ("handler", "use crate::cache::Store; async fn f() { tokio::task::yield_now().await }"),
            ("runtime", "use {crate::{handler::H, report::R}, hearken_watch::Watch};"),
        ] {
            assert_eq!(with(folder, text), [""; 0], "{text}");
        }
    }

    #[test]
    fn an_import_against_the_table_is_refused() {
        assert_refused("model", "use crate::object::State;", "model/ may not import object/");
        assert_refused("object", "use super::schedule::Queue;", "may not import schedule/");
        assert_refused("inspect", "use crate::Task;", "may not import runtime/");
        assert_refused("runtime", "fn f() { crate::inspect::g() }", "may not import inspect/");
        assert_refused("runtime", "use crate::Engine;", "may not import `engine`");
        assert_refused("cache", "use crate::Root;", "may not import `lib.rs`");
    }

    #[test]
    fn data_folders_use_none_of_the_other_crates_machinery() {
        for path in ["hearken_watch::Monitor", "hearken_watch::*", "hearken_supervisor::Stop"] {
            for folder in ["model", "deps"] {
                assert_refused(folder, &format!("use {path};"), "the watch's data types");
            }
        }
    }

    #[test]
    fn a_pure_folder_has_no_effects() {
        for (text, rule) in [
            ("async fn f() {}", "be async"),
            ("fn f() { g(async {}) }", "be async"),
            ("fn f() { g(async || 1) }", "be async"),
            ("fn f() { m!(x.await) }", "be async"),
            ("use tokio::sync::Notify;", "an async library"),
            ("fn f(_: futures::future::BoxFuture<()>) {}", "an async library"),
            ("use parking_lot::Mutex;", "a lock or an atomic"),
            ("use std::sync::{Arc, RwLock};", "a lock or an atomic"),
            ("use std::sync; struct S(sync::atomic::AtomicU8);", "a lock or an atomic"),
            ("use kube_client::Client;", "the client"),
            ("use std::time::SystemTime;", "a clock"),
            ("use crate::model::Moment;", "a clock"),
            ("use jiff::Timestamp as T; fn f() { g(T::now) }", "a clock"),
            ("fn f() { assert!(fastrand::bool()) }", "random numbers"),
            ("use std::collections::*; struct S(HashSet<u8>);", "a randomly seeded hash"),
        ] {
            assert_refused("topology", text, rule);
        }
    }

    #[test]
    fn the_folders_are_exactly_those_of_the_table() {
        let files = [("lib.rs", "mod model; mod work;"), ("model.rs", ""), ("work/mod.rs", "")];
        let found = problems(&files, |source| check(source).unwrap());
        assert_eq!(found.len(), 1 + FOLDERS.len(), "{found:?}");
        assert_eq!(found[0], "work/ is not in the table of the engine's folders");
        assert_eq!(found[1], "model/ is in the table of the engine's folders, but missing");
    }
}
