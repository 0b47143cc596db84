//! Which objects name a given other object in their own fields.

use std::collections::{BTreeSet, HashMap};

use hearken_registry::Object;
use hearken_watch::RawObject;
use parking_lot::Mutex;

use super::{Sink, Target};
use crate::{Result, name::Name};

type References = dyn Fn(&Object) -> Result<Vec<Name>> + Send + Sync;

/// Fed by the objects that refer, and asked when something that they refer to changes. It takes
/// in each version before its reconciler runs, so no later change to a referent goes unnoticed.
pub(crate) struct Referrers {
    references: Box<References>,
    links: Mutex<Links>,
}

#[derive(Default)]
struct Links {
    referents: HashMap<Name, Vec<Name>>,
    /// Referent, referrer.
    pairs: BTreeSet<(Name, Name)>,
}

impl Referrers {
    pub(crate) fn new(
        references: impl Fn(&Object) -> Result<Vec<Name>> + Send + Sync + 'static,
    ) -> Self {
        Self { references: Box::new(references), links: Mutex::default() }
    }

    pub(super) fn of(&self, referent: &Name) -> Vec<Target> {
        let links = self.links.lock();
        let from = links.pairs.range((referent.clone(), Name::new(None, ""))..);
        let pairs = from.take_while(|(other, _)| other == referent);
        pairs.map(|(_, referrer)| Target::Named(referrer.clone())).collect()
    }

    pub(super) fn referents(&self) -> Vec<Name> {
        self.links.lock().pairs.iter().map(|(referent, _)| referent.clone()).collect()
    }

    fn relink(&self, referrer: &Name, new: Vec<Name>) {
        let mut links = self.links.lock();
        for old in links.referents.remove(referrer).unwrap_or_default() {
            links.pairs.remove(&(old, referrer.clone()));
        }
        links.pairs.extend(new.iter().map(|referent| (referent.clone(), referrer.clone())));
        if !new.is_empty() {
            links.referents.insert(referrer.clone(), new);
        }
    }
}

impl Sink for Referrers {
    fn apply(&self, name: &Name, _: &RawObject, object: &Object) -> Result<Vec<Target>> {
        self.relink(name, (self.references)(object)?);
        Ok(Vec::new())
    }

    fn remove(&self, name: &Name) -> Vec<Target> {
        self.relink(name, Vec::new());
        Vec::new()
    }

    fn names(&self) -> Vec<Name> {
        self.links.lock().referents.keys().cloned().collect()
    }

    fn is_read(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_referent_wakes_those_that_name_it_now() {
        let name = |name| Name::new(Some("shop"), name);
        let referrers = Referrers::new(|_| Ok(Vec::new()));
        referrers.relink(&name("a"), vec![name("x"), name("y")]);
        referrers.relink(&name("b"), vec![name("x")]);
        assert_eq!(referrers.of(&name("x")), [name("a"), name("b")].map(Target::Named));

        referrers.relink(&name("a"), vec![name("y")]);
        referrers.remove(&name("b"));
        assert_eq!(referrers.of(&name("x")), []);
        assert_eq!(referrers.of(&name("y")), [Target::Named(name("a"))]);
    }
}
