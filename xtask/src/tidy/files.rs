//! Rules for each source file by itself: its length, and that it hides nothing from the docs.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use proc_macro2::{TokenStream, TokenTree};

const MAX_LINES: usize = 500;

pub(super) fn too_long(dir: &Path) -> io::Result<Vec<String>> {
    let mut problems = Vec::new();
    for path in with_extension(dir, "rs")? {
        let lines = fs::read_to_string(&path)?.lines().count();
        if lines > MAX_LINES {
            problems
                .push(format!("{} has {lines} lines; the limit is {MAX_LINES}", path.display()));
        }
    }
    Ok(problems)
}

/// A hidden item that joins two crates keeps everybody else from replacing either of them.
pub(super) fn hidden_items(dir: &Path) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for path in with_extension(dir, "rs")? {
        let cannot_read = || format!("cannot read {}", path.display());
        let text = fs::read_to_string(&path).with_context(cannot_read)?;
        if !text.contains("hidden") {
            continue;
        }
        for line in hiding_lines(syn::parse_str(&text).with_context(cannot_read)?) {
            let file = path.display();
            problems.push(format!("{file}:{line}: #[doc(hidden)]; publish the item, or delete it"));
        }
    }
    Ok(problems)
}

/// Reads tokens and not items, so as to look into macros and `cfg_attr` too.
fn hiding_lines(tokens: TokenStream) -> Vec<usize> {
    let is = |token: &TokenTree, word| matches!(token, TokenTree::Ident(ident) if ident == word);
    let (mut lines, mut after_doc) = (Vec::new(), false);
    for token in tokens {
        if let TokenTree::Group(group) = &token {
            if after_doc && group.stream().into_iter().any(|inner| is(&inner, "hidden")) {
                lines.push(group.span().start().line);
            }
            lines.extend(hiding_lines(group.stream()));
        }
        after_doc = is(&token, "doc");
    }
    lines
}

/// All such files under `dir`, but for those in hidden or generated folders.
pub(super) fn with_extension(dir: &Path, wanted: &str) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type()?.is_dir() {
            let generated = name == "target" || path.join("CACHEDIR.TAG").exists();
            if !generated && !name.to_string_lossy().starts_with('.') {
                files.extend(with_extension(&path, wanted)?);
            }
        } else if path.extension().is_some_and(|extension| extension == wanted) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::tree, *};

    #[test]
    fn only_source_files_past_the_limit_are_named() {
        let (full, long) = ("\n".repeat(500), "\n".repeat(501));
        let dir =
            tree(&[("src/full.rs", &full), ("src/long.rs", &long), ("target/made.rs", &long)]);
        let problems = too_long(dir.path()).unwrap();
        assert!(matches!(&problems[..], [one] if one.contains("long.rs has 501")), "{problems:?}");
    }

    #[test]
    fn a_hidden_item_is_found_however_it_is_written() {
        let text = "
            #[doc(hidden)] pub fn plain() {}
            #[cfg_attr(not(test), doc(hidden))] pub fn conditional() {}
            macro_rules! make { () => { #[doc(inline, hidden)] pub use a::B; } }
            /// Only a mention of `#[doc(hidden)]`.
            #[doc(alias = \"hidden\")] pub fn shown(hidden: bool) {}";
        let problems = hidden_items(tree(&[("a.rs", text)]).path()).unwrap();
        assert_eq!(problems.len(), 3, "{problems:?}");
        for (problem, line) in problems.iter().zip(2..) {
            assert!(problem.contains(&format!("a.rs:{line}: #[doc(hidden)]")), "{problem}");
        }
    }
}
