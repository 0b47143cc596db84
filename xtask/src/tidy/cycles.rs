//! No modules with the same parent may import one another in a circle.
//!
//! A module answers for all that is below it. Imports between a module and its own ancestors or
//! descendants are free, since those are parts of one whole.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::source::{Crate, Segments};

/// For each module, the siblings that it imports, each with the first import that does so.
type Graph = BTreeMap<Segments, BTreeMap<Segments, String>>;

pub(super) fn check(source: &Crate) -> Vec<String> {
    let graph = graph(source);
    let edges = graph.iter().flat_map(|(from, to)| to.keys().map(move |to| (from, to)));
    let mut cycles: Vec<_> =
        edges.filter_map(|(from, to)| shortest_cycle(&graph, from, to)).collect();
    cycles.sort_by_key(Vec::len);

    // One wrong import can close many cycles, and the shortest of them shows it best.
    let mut shown = BTreeSet::new();
    let mut problems = Vec::new();
    for cycle in cycles {
        let edges: Vec<_> = cycle.windows(2).map(|pair| (pair[0], pair[1])).collect();
        if edges.iter().any(|edge| shown.contains(edge)) {
            continue;
        }
        let names: Vec<_> = cycle.iter().map(|module| module.join("::")).collect();
        let imports: Vec<_> = edges.iter().map(|&(from, to)| graph[from][to].as_str()).collect();
        problems.push(format!(
            "import cycle: {}\n    {}",
            names.join(" -> "),
            imports.join("\n    ")
        ));
        shown.extend(edges);
    }
    problems
}

fn graph(source: &Crate) -> Graph {
    let mut graph = Graph::new();
    for (path, module) in &source.modules {
        for mention in &module.mentions {
            for target in source.resolve(path, mention).modules {
                if let Some((from, to)) = siblings(path, &target) {
                    let import = || format!("{}: {mention}", module.at(mention.line));
                    graph.entry(from).or_default().entry(to).or_insert_with(import);
                }
            }
        }
    }
    graph
}

/// The two siblings that are, or hold, these modules. `None` if one module holds the other.
fn siblings(a: &Segments, b: &Segments) -> Option<(Segments, Segments)> {
    let fork = a.iter().zip(b).position(|(a, b)| a != b)?;
    Some((a[..=fork].to_vec(), b[..=fork].to_vec()))
}

/// The shortest way that leads from `first` to `second`, and on to `first` again.
fn shortest_cycle<'a>(
    graph: &'a Graph,
    first: &'a Segments,
    second: &'a Segments,
) -> Option<Vec<&'a Segments>> {
    let mut seen = BTreeSet::from([second]);
    let mut ways = VecDeque::from([vec![first, second]]);
    while let Some(way) = ways.pop_front() {
        let last = *way.last()?;
        if last == first {
            return Some(way);
        }
        for next in graph.get(last).into_iter().flat_map(BTreeMap::keys) {
            if seen.insert(next) {
                ways.push_back([&way[..], &[next]].concat());
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::problems, *};

    /// The cycles of a crate in which `a` imports `b`, and `b` has this text.
    fn with_b(text: &str) -> Vec<String> {
        let root = "mod a; mod b; pub use a::{A, Deep as Renamed, a}; pub use a::more::*;";
        let a =
            "use crate::b::B; pub mod more; pub use self::more::Deep; pub struct A; pub fn a() {}";
        let more = "pub struct Deep; pub struct Globbed;";
        problems(&[("lib.rs", root), ("a/mod.rs", a), ("a/more.rs", more), ("b.rs", text)], check)
    }

    #[test]
    fn a_cycle_is_shown_with_an_import_for_each_edge() {
        let files = [
            ("lib.rs", "mod a; mod b; mod c; mod d; pub use c::C;"),
            ("a.rs", "use crate::{\n b::B,\n d::D };"),
            ("b.rs", "use crate::C;"),
            ("c.rs", "pub struct C;\n\nfn f() { super::a::f() }"),
            ("d.rs", ""),
        ];
        let expected = "import cycle: a -> b -> c -> a
    a.rs:2: crate::b::B
    b.rs:1: crate::C
    c.rs:3: super::a::f";
        assert_eq!(problems(&files, check), [expected]);
    }

    #[test]
    fn every_way_to_name_a_sibling_counts() {
        for text in [
            "use crate::a::A;",
            "use crate::a::{self as other};",
            "use crate::a::*;",
            "use crate::a::more::Deep;",
            "use crate::A;",
            "use crate::Renamed;",
            "use crate::Globbed;",
            "use super::*; fn f(_: A) {}",
            "fn f() { crate::a() }",
            "fn f() { use crate::A; }",
            "fn f(_: Vec<crate::A>) {}",
            "fn f() { println!(\"{}\", (crate::A::new())); }",
            "#[derive(crate::A)] struct B;",
            "mod inner { use super::super::A; }",
            "#[cfg(any(test, unix))] use crate::A;",
            "#[cfg(not(test))] use crate::A;",
            "#[cfg(test)] fn t() {} use crate::A;",
            "struct B { #[cfg(test)] t: u8, a: crate::A }",
        ] {
            let found = with_b(text);
            assert!(
                matches!(&found[..], [one] if one.contains("a -> b -> a")),
                "{text}: {found:?}"
            );
        }
    }

    #[test]
    fn tests_docs_and_other_crates_do_not_count() {
        for text in [
            "#[cfg(test)] use crate::A;",
            "#[cfg(test)] mod tests;",
            "#[cfg(all(test, unix))] mod tests { use crate::A; }",
            "#![cfg(test)] use crate::A;",
            "impl B { #[cfg(test)] fn f() { let _ = 1; crate::a() } }",
            "fn f() { #[cfg(test)] crate::a(); }",
            "/// See [`A`](crate::A).\npub struct B;",
            "use other::a::A; use anyhow::anyhow; fn f() { anyhow!(\"crate::A\") }",
        ] {
            assert_eq!(with_b(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn siblings_are_checked_at_every_level_and_parents_are_free() {
        let with_y = |y| {
            let parent = "mod x; #[path = \"other.rs\"] mod y; use self::{x::X, y::Y}; struct P;";
            let x = "use super::{P, Y};";
            problems(
                &[("lib.rs", "mod p;"), ("p.rs", parent), ("p/x.rs", x), ("other.rs", y)],
                check,
            )
        };
        assert_eq!(with_y("use super::P;"), [""; 0]);
        let found = with_y("use super::X;");
        assert!(matches!(&found[..], [one] if one.contains("p::x -> p::y -> p::x")), "{found:?}");
    }
}
