//! What each crate must not depend on.

use std::collections::{BTreeSet, VecDeque};

use crate::workspace::{Package, Workspace};

const JSON: &str = "hearken-json";
const TESTKIT: &str = "hearken-testkit";

/// What a crate may pull in, directly or through others.
struct Layer {
    name: &'static str,
    /// The Hearken crates that it may use. Where there are none but the one for JSON, its tests
    /// may use only the test kit.
    may_use: &'static [&'static str],
    /// Other crates that it must not use. A final `*` stands for any ending.
    must_not_use: &'static [&'static str],
}

const LAYERS: &[Layer] = &[
    Layer { name: "hearken-supervisor", may_use: &[], must_not_use: &["kube*", "k8s*"] },
    Layer { name: JSON, may_use: &[], must_not_use: &["kube*", "k8s*", "tokio*"] },
    Layer { name: "hearken-vault", may_use: &[], must_not_use: &["opentelemetry*"] },
    Layer { name: "hearken-watch", may_use: &[JSON], must_not_use: &[] },
    Layer { name: "hearken-registry", may_use: &[JSON], must_not_use: &["tokio*", "kube-client"] },
    Layer { name: "hearken-probe", may_use: &[], must_not_use: &[] },
    Layer { name: TESTKIT, may_use: &[], must_not_use: &[] },
    Layer { name: "hearken-lease", may_use: &[JSON, "hearken-watch"], must_not_use: &[] },
    Layer {
        name: "hearken-engine",
        may_use: &[JSON, "hearken-registry", "hearken-supervisor", "hearken-watch"],
        must_not_use: &["clap*", "opentelemetry*"],
    },
    Layer {
        name: "hearken-webhook",
        may_use: &[JSON, "hearken-registry", "hearken-supervisor", "hearken-watch"],
        must_not_use: &[],
    },
    Layer {
        name: "hearken-otel",
        may_use: &[
            JSON,
            "hearken-engine",
            "hearken-registry",
            "hearken-supervisor",
            "hearken-vault",
            "hearken-watch",
        ],
        must_not_use: &[],
    },
    Layer {
        name: "hearken-cli",
        may_use: &[
            JSON,
            "hearken-engine",
            "hearken-lease",
            "hearken-otel",
            "hearken-probe",
            "hearken-registry",
            "hearken-supervisor",
            "hearken-vault",
            "hearken-watch",
            "hearken-webhook",
        ],
        must_not_use: &[],
    },
    // It must install in seconds.
    Layer { name: "hearken-new", may_use: &[], must_not_use: &["*"] },
    Layer { name: "xtask", may_use: &[], must_not_use: &["kube*", "k8s*", "tokio*"] },
];

pub(super) fn check(workspace: &Workspace) -> Vec<String> {
    LAYERS.iter().flat_map(|layer| layer.check(workspace)).collect()
}

impl Layer {
    fn check(&self, workspace: &Workspace) -> Vec<String> {
        let Some(root) = workspace.members().find(|package| package.name == self.name) else {
            return vec![format!("{} has rules, but is not in the workspace", self.name)];
        };
        let mut problems = Vec::new();
        let mut seen = BTreeSet::new();
        let mut queue = VecDeque::from([(root, root.name.clone())]);
        while let Some((package, route)) = queue.pop_front() {
            let unseen = package.dependencies.iter().filter(|id| seen.insert(*id));
            for dependency in unseen.filter_map(|id| workspace.packages.get(id)) {
                let route = format!("{route} -> {}", dependency.name);
                if self.forbids(dependency) {
                    problems.push(format!("forbidden dependency: {route}"));
                } else {
                    queue.push_back((dependency, route));
                }
            }
        }
        for dependency in root.dev_dependencies.iter().filter_map(|id| workspace.packages.get(id)) {
            let name = &dependency.name;
            if self.may_use.iter().all(|name| *name == JSON)
                && dependency.is_member
                && name != TESTKIT
                && name != self.name
            {
                problems.push(format!("forbidden dev-dependency: {} -> {name}", self.name));
            }
        }
        problems
    }

    fn forbids(&self, package: &Package) -> bool {
        let name = package.name.as_str();
        if package.is_member {
            return !self.may_use.contains(&name);
        }
        self.must_not_use.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == *pattern,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a workspace with the given edges: `a > b`, or `a dev b`.
    fn problems(edges: &[&str]) -> Vec<String> {
        let mut workspace = Workspace::default();
        let edges: Vec<Vec<_>> = edges.iter().map(|edge| edge.split(' ').collect()).collect();
        let ends = edges.iter().flat_map(|edge| [edge[0], edge[2]]);
        for name in LAYERS.iter().map(|layer| layer.name).chain(ends) {
            let is_member = name.starts_with("hearken") || name == "xtask";
            let package = Package { name: name.into(), is_member, ..Package::default() };
            workspace.packages.insert(name.into(), package);
        }
        for edge in edges {
            let from = workspace.packages.get_mut(edge[0]).unwrap();
            let list =
                if edge[1] == "dev" { &mut from.dev_dependencies } else { &mut from.dependencies };
            list.push(edge[2].into());
        }
        check(&workspace)
    }

    #[test]
    fn the_intended_directions_pass() {
        let edges = [
            "hearken > hearken-engine",
            "hearken > hearken-cli",
            "hearken-cli > clap",
            "hearken-cli > hearken-engine",
            "hearken-engine > hearken-registry",
            "hearken-lease > hearken-watch",
            "hearken-registry > kube-core",
            "hearken-registry dev tokio",
            "hearken-watch dev hearken-testkit",
        ];
        assert_eq!(problems(&edges), [""; 0]);
    }

    #[test]
    fn each_wrong_direction_is_named() {
        for (from, to) in [
            ("hearken-supervisor", "k8s-openapi"),
            ("hearken-vault", "hearken-watch"),
            ("hearken-vault", "hearken-testkit"),
            ("hearken-watch", "hearken-vault"),
            ("hearken-registry", "tokio"),
            ("hearken-registry", "kube-client"),
            ("hearken-probe", "hearken-supervisor"),
            ("hearken-testkit", "hearken"),
            ("hearken-engine", "hearken-vault"),
            ("hearken-engine", "hearken-lease"),
            ("hearken-engine", "clap"),
            ("hearken-lease", "hearken-registry"),
            ("hearken-webhook", "hearken-engine"),
            ("hearken-new", "clap"),
            ("hearken-cli", "hearken"),
            ("hearken-cli", "hearken-testkit"),
        ] {
            let expected = format!("forbidden dependency: {from} -> {to}");
            assert_eq!(problems(&[&format!("{from} > {to}")]), [expected]);
        }
    }

    #[test]
    fn an_indirect_dependency_is_shown_with_its_route() {
        assert_eq!(
            problems(&["hearken-supervisor > helper", "helper > kube-core"]),
            ["forbidden dependency: hearken-supervisor -> helper -> kube-core"]
        );
    }

    #[test]
    fn a_crate_that_stands_alone_is_tested_alone() {
        assert_eq!(
            problems(&["hearken-watch dev hearken-vault"]),
            ["forbidden dev-dependency: hearken-watch -> hearken-vault"]
        );
    }

    #[test]
    fn a_renamed_crate_does_not_escape_its_rules() {
        assert_eq!(LAYERS[0].check(&Workspace::default()).len(), 1);
    }
}
