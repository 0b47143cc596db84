//! Rules for the Markdown pages: every link leads somewhere, and every Rust sample is compiled
//! just as the reader sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};

use super::files::with_extension;

/// The tags with which rustdoc takes a block for Rust. So it does a block that has none.
const RUST_TAGS: [&str; 5] = ["", "rust", "no_run", "ignore", "compile_fail"];

pub(super) fn check(root: &Path) -> Result<Vec<String>> {
    let mut pages = BTreeMap::new();
    for path in with_extension(root, "md")? {
        pages.insert(path.canonicalize()?, Page::parse(&read(&path)?));
    }
    let compiled = compiled_pages(root)?;
    let mut problems = Vec::new();
    for (path, page) in &pages {
        let mut report = |line, text: &str| {
            problems.push(format!("{}:{line}: {text}", path.display()));
        };
        for (line, fault) in &page.faults {
            report(line, fault);
        }
        if let Some(line) = page.first_sample.as_ref().filter(|_| !compiled.contains(path)) {
            report(line, "nothing compiles this sample; add the page to tests/src/manual.rs");
        }
        for (line, link) in page.links.iter().filter(|(_, link)| !leads_on(path, link, &pages)) {
            report(line, &format!("the link {link} leads nowhere"));
        }
    }
    Ok(problems)
}

/// What the rules need of one page. Each number is that of a line.
#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    links: Vec<(usize, String)>,
    first_sample: Option<usize>,
    faults: Vec<(usize, &'static str)>,
}

impl Page {
    fn parse(text: &str) -> Self {
        let mut page = Self::default();
        let mut lines = (1..).zip(text.lines().map(str::trim));
        while let Some((number, line)) = lines.next() {
            if let Some(tags) = line.strip_prefix("```") {
                let code = Vec::from_iter(lines.by_ref().take_while(|(_, line)| *line != "```"));
                page.add_block(number, tags, &code);
                continue;
            }
            if line.starts_with('#') {
                page.anchors.insert(anchor(line));
            }
            let prose = String::from_iter(line.split('`').step_by(2));
            let links = prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
            let local = links.filter(|link| !link.contains("://"));
            page.links.extend(local.map(|link| (number, link.to_owned())));
        }
        page
    }

    fn add_block(&mut self, fence: usize, tags: &str, code: &[(usize, &str)]) {
        let tags = Vec::from_iter(tags.split(',').map(str::trim));
        if !tags.iter().any(|tag| RUST_TAGS.contains(tag)) {
            return;
        }
        self.first_sample.get_or_insert(fence);
        if tags.iter().any(|tag| tag.starts_with("ignore") || *tag == "compile_fail") {
            self.faults.push((fence, "a sample must compile"));
        }
        let faults = code.iter().filter_map(|(number, line)| Some((*number, fault(line)?)));
        self.faults.extend(faults);
    }
}

fn fault(line: &str) -> Option<&'static str> {
    if line == "#" || line.starts_with("# ") {
        Some("only rustdoc hides this line, so the sample cannot be pasted")
    } else if line.contains("hearken_tests") {
        Some("hearken_tests is not published")
    } else if ["#[test]", "#[tokio::test", "#[cfg(test)]"].iter().any(|it| line.starts_with(it)) {
        Some("rustdoc leaves this item out, so name the attribute in a comment")
    } else {
        None
    }
}

/// The name that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

fn leads_on(from: &Path, link: &str, pages: &BTreeMap<PathBuf, Page>) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let Ok(target) = target.canonicalize() else { return false };
    anchor.is_empty() || pages.get(&target).is_some_and(|page| page.anchors.contains(anchor))
}

/// The pages that some item has as its documentation, which makes doctests of their samples.
fn compiled_pages(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut pages = BTreeSet::new();
    for path in with_extension(root, "rs")? {
        let text = read(&path)?;
        let included = text.split("[doc = include_str!(\"").skip(1);
        let names = included.filter_map(|rest| rest.split('"').next());
        pages.extend(names.filter_map(|name| path.with_file_name(name).canonicalize().ok()));
    }
    Ok(pages)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::tree, *};

    /// The places of the problems, each as `file:line`.
    fn places(files: &[(&str, &str)]) -> Vec<String> {
        let dir = tree(files);
        let root = format!("{}/", dir.path().canonicalize().unwrap().display());
        let place = |text: &String| text.split(": ").next().unwrap().replace(&root, "");
        check(dir.path()).unwrap().iter().map(place).collect()
    }

    #[test]
    fn a_link_needs_its_file_and_its_heading() {
        let page = "# Top
            [a](#top), [b](../b.md#what-behind-means), [c](../docs), [d](https://example.com/#x)
            `[code](gone.md)`, and [`code`](../b.md)
            [file](gone.md)
            [heading](../b.md#top)
            [comment](../b.md#comment)";
        let other = "## What \"`behind`\" means\n```sh\n# comment\n[a](gone.md)\n```";
        let found = places(&[("docs/a.md", page), ("b.md", other)]);
        assert_eq!(found, ["docs/a.md:4", "docs/a.md:5", "docs/a.md:6"]);
    }

    #[test]
    fn a_sample_must_be_compiled_as_it_is_shown() {
        let page = "```rust,no_run
            #[derive(Clone)] // Mark it #[test].
            # use hidden;
            use hearken_tests::Widget;
            #[test]
            ```
            ```rust,ignore
            ```";
        let found = places(&[
            ("a.md", page),
            ("forgotten.md", "Text\n```\nlet a = 1;\n```"),
            ("src/lib.rs", "#[doc = include_str!(\"../a.md\")] struct A;"),
        ]);
        assert_eq!(found, ["a.md:3", "a.md:4", "a.md:5", "a.md:7", "forgotten.md:2"]);
    }
}
