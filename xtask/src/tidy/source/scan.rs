//! Parses a crate's files, from its root down, and notes what each module defines and names.

use std::{
    collections::BTreeMap,
    fs, mem,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use syn::{
    Attribute, Expr, Item, ItemMod, Lit, Meta, Token, UseTree,
    punctuated::Punctuated,
    visit::{self, Visit},
};

use super::{Mention, Module, Segments};

/// A module that is declared, and has yet to be read.
struct Declared {
    path: Segments,
    file: PathBuf,
    /// Where the files of its children are.
    dir: PathBuf,
    /// Its items, if they are in its parent's file.
    inline: Option<Vec<Item>>,
}

pub(super) fn modules(root: &Path, dir: &Path) -> Result<BTreeMap<Segments, Module>> {
    let mut modules = BTreeMap::new();
    let mut pending =
        vec![Declared { path: Vec::new(), file: root.into(), dir: dir.into(), inline: None }];
    while let Some(declared) = pending.pop() {
        let module = Module { file: declared.file.clone(), ..Module::default() };
        let mut scan = Scan { declared: &declared, module, children: &mut pending, in_test: false };
        match &declared.inline {
            Some(items) => items.iter().for_each(|item| scan.visit_item(item)),
            None => scan.visit_file(&parse(&declared.file)?),
        }
        modules.insert(declared.path.clone(), scan.module);
    }
    Ok(modules)
}

fn parse(file: &Path) -> Result<syn::File> {
    let name = file.display();
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
    syn::parse_file(&text)
        .map_err(|error| anyhow!("cannot parse {name}:{}: {error}", error.span().start().line))
}

struct Scan<'a> {
    declared: &'a Declared,
    module: Module,
    children: &'a mut Vec<Declared>,
    /// syn visits a node's attributes first. So `#[cfg(test)]` sets this, and the node's end resets it.
    in_test: bool,
}

/// Visits each kind of node as usual, and ends the effect of a `#[cfg(test)]` on it.
macro_rules! scoped {
    ($($method:ident: $node:ident),* $(,)?) => {$(
        fn $method(&mut self, node: &syn::$node) {
            if !self.in_test {
                visit::$method(self, node);
                self.in_test = false;
            }
        }
    )*};
}

impl Visit<'_> for Scan<'_> {
    scoped! {
        visit_arm: Arm,
        visit_expr: Expr,
        visit_field: Field,
        visit_field_value: FieldValue,
        visit_fn_arg: FnArg,
        visit_impl_item: ImplItem,
        visit_stmt: Stmt,
        visit_trait_item: TraitItem,
        visit_variant: Variant,
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        self.in_test |= attribute.path().is_ident("cfg")
            && attribute.parse_args().is_ok_and(|condition| requires_test(&condition));
        visit::visit_attribute(self, attribute);
    }

    fn visit_item(&mut self, item: &Item) {
        if self.in_test {
            return;
        }
        visit::visit_item(self, item);
        if !mem::take(&mut self.in_test) {
            self.module.items.extend(defined_name(item).map(Ident::to_string));
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        item.attrs.iter().for_each(|attribute| self.visit_attribute(attribute));
        if !self.in_test {
            self.children.push(self.declared.child(item));
        }
    }

    fn visit_use_tree(&mut self, tree: &UseTree) {
        if !self.in_test {
            self.import(Vec::new(), tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let idents = Vec::from_iter(path.segments.iter().map(|segment| segment.ident.clone()));
        self.mention(&idents);
        visit::visit_path(self, path);
    }

    /// The arguments of a macro or an attribute have no fixed grammar, so any `a::b` is a path.
    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens.clone() {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if mem::take(&mut colons) != 2 {
                self.mention(&mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(word) if word == "async" || word == "await" => {
                    self.note_async(word.span());
                }
                TokenTree::Ident(segment) => path.push(segment),
                TokenTree::Group(group) => self.visit_token_stream(&group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        self.mention(&path);
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        signature.asyncness.iter().for_each(|keyword| self.note_async(keyword.span));
        visit::visit_signature(self, signature);
    }

    fn visit_expr_closure(&mut self, closure: &syn::ExprClosure) {
        visit::visit_expr_closure(self, closure);
        closure.asyncness.iter().for_each(|keyword| self.note_async(keyword.span));
    }

    fn visit_expr_async(&mut self, block: &syn::ExprAsync) {
        visit::visit_expr_async(self, block);
        self.note_async(block.async_token.span);
    }
}

impl Scan<'_> {
    fn import(&mut self, mut path: Segments, tree: &UseTree) {
        let (ident, rename) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(path.clone(), tree));
            }
            UseTree::Glob(glob) => {
                self.module.globs.push(path.clone());
                path.push("*".into());
                let line = glob.star_token.span.start().line;
                return self.module.mentions.push(Mention { line, path });
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if ident != "self" {
            path.push(ident.to_string());
        }
        if let Some(name) = rename.or_else(|| path.last().cloned()) {
            self.module.imports.insert(name, path.clone());
        }
        self.module.mentions.push(Mention { line: ident.span().start().line, path });
    }

    fn mention(&mut self, path: &[Ident]) {
        if let Some(first) = path.first().filter(|_| !self.in_test) {
            let path = path.iter().map(Ident::to_string).collect();
            self.module.mentions.push(Mention { line: first.span().start().line, path });
        }
    }

    fn note_async(&mut self, keyword: Span) {
        if !self.in_test {
            self.module.async_lines.insert(keyword.start().line);
        }
    }
}

impl Declared {
    fn child(&self, item: &ItemMod) -> Self {
        let name = item.ident.to_string();
        let file_name = name.trim_start_matches("r#");
        let mut dir = self.dir.join(file_name);
        let inline = item.content.as_ref().map(|(_, items)| items.clone());
        let file = if inline.is_some() {
            self.file.clone()
        } else if let Some(given) = item.attrs.iter().find_map(path_attribute) {
            let file = self.file.with_file_name(given);
            dir = file.with_file_name("");
            file
        } else if dir.join("mod.rs").exists() {
            dir.join("mod.rs")
        } else {
            dir.with_extension("rs")
        };
        Self { path: [&self.path[..], &[name]].concat(), file, dir, inline }
    }
}

/// The file in `#[path = "..."]`.
fn path_attribute(attribute: &Attribute) -> Option<String> {
    let pair =
        attribute.meta.require_name_value().ok().filter(|pair| pair.path.is_ident("path"))?;
    match &pair.value {
        Expr::Lit(syn::ExprLit { lit: Lit::Str(file), .. }) => Some(file.value()),
        _ => None,
    }
}

/// Whether the condition of a `cfg` can hold only in tests.
fn requires_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|parts| parts.iter().any(requires_test)),
        _ => condition.path().is_ident("test"),
    }
}

fn defined_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}
