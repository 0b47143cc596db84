//! Follows a path through modules, imports and re-exports, to where its item is defined.

use super::{Crate, Mention, Segments};

/// What a path depends on.
#[derive(Default)]
pub(in crate::tidy) struct Target {
    /// The modules of this crate that re-export the item, and last the one that defines it. The
    /// root counts only if it defines the item, since it re-exports the whole public API.
    pub(in crate::tidy) modules: Vec<Segments>,
    /// The item's full path, if it is not of this crate.
    pub(in crate::tidy) external: Option<Segments>,
}

/// Where a path has led so far.
enum Place {
    Module(Segments),
    Item { module: Segments },
    External(Segments),
}

impl Crate {
    /// Resolves a path that `module` mentions.
    pub(in crate::tidy) fn resolve(&self, module: &Segments, mention: &Mention) -> Target {
        let mut walk = Walk { source: self, open: Vec::new(), passed: Vec::new() };
        let place = walk.path(module, &mention.path);
        let mut modules = walk.passed;
        modules.retain(|module| !module.is_empty());
        match place {
            // A lone word that is not an item is a variable, whatever else has its name.
            Place::Module(_) if mention.path.len() == 1 => Target::default(),
            Place::External(path) => Target { modules, external: Some(path) },
            Place::Module(module) | Place::Item { module } => {
                modules.push(module);
                Target { modules, external: None }
            }
        }
    }
}

struct Walk<'a> {
    source: &'a Crate,
    /// The look-ups under way. Imports can refer to themselves, as `use anyhow::anyhow` seems to.
    open: Vec<(Segments, String)>,
    /// The modules whose imports were followed.
    passed: Vec<Segments>,
}

impl Walk<'_> {
    fn path(&mut self, from: &Segments, path: &[String]) -> Place {
        let mut place = Place::Module(from.clone());
        for (index, segment) in path.iter().enumerate() {
            let module = match place {
                Place::Module(module) => module,
                Place::Item { .. } => break,
                Place::External(start) => {
                    return Place::External([&start, &path[index..]].concat());
                }
            };
            place = match self.name(&module, segment, index + 1 == path.len()) {
                Some(place) => place,
                None if index == 0 => return Place::External(path.to_vec()),
                // A macro may define it.
                None => Place::Item { module },
            };
        }
        place
    }

    fn name(&mut self, module: &Segments, name: &str, is_last: bool) -> Option<Place> {
        match name {
            "crate" => return Some(Place::Module(Vec::new())),
            "self" => return Some(Place::Module(module.clone())),
            "super" => return Some(Place::Module(module.split_last()?.1.to_vec())),
            _ => {}
        }
        let scope = self.source.modules.get(module)?;
        let child = [&module[..], &[name.to_owned()]].concat();
        // A module and a function may share a name, and only the module can have more after it.
        let names_a_function = is_last && scope.imports.contains_key(name);
        if self.source.modules.contains_key(&child) && !names_a_function {
            return Some(Place::Module(child));
        }
        if scope.items.contains(name) && (is_last || name.starts_with(char::is_uppercase)) {
            return Some(Place::Item { module: module.clone() });
        }
        let look_up = (module.clone(), name.to_owned());
        if self.open.contains(&look_up) {
            return None;
        }
        self.open.push(look_up);
        let place = match scope.imports.get(name) {
            Some(path) => Some(self.path(module, path)),
            None => scope.globs.iter().find_map(|glob| self.through(module, glob, name, is_last)),
        };
        self.open.pop();
        self.passed.extend(place.is_some().then(|| module.clone()));
        place
    }

    /// Looks `name` up among what `glob` brings into `module`.
    fn through(
        &mut self,
        module: &Segments,
        glob: &[String],
        name: &str,
        is_last: bool,
    ) -> Option<Place> {
        let passed = self.passed.len();
        let place = match self.path(module, glob) {
            Place::Module(source) => self.name(&source, name, is_last),
            Place::Item { .. } | Place::External(_) => None,
        };
        if place.is_none() {
            self.passed.truncate(passed);
        }
        place
    }
}
