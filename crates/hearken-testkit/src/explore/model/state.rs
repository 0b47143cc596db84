//! The cluster after some step, in terms that do not depend on the run.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    fields::{Fields, is_within},
    journal::{Change, Effect, Journal, Step},
    key::{HOME, Key, Kind},
    object::Object,
};

/// Tells the names that every run gives from those that are generated.
#[derive(Debug, Default)]
pub(crate) struct Names {
    stable: BTreeSet<Key>,
    /// The kinds of which some object's name differed between runs.
    varying: BTreeSet<Kind>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Count {
    Created,
    Deleted,
    /// A field outside the metadata and the status went from one value to another.
    Rewritten(String),
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub(crate) objects: BTreeMap<Key, Fields>,
    pub(crate) counts: BTreeMap<(Key, Count), usize>,
}

impl Names {
    pub(crate) fn learn<'a>(journals: impl Iterator<Item = &'a Journal>) -> Self {
        let keys = |journal: &Journal| -> BTreeSet<Key> {
            let changes = journal.writes.iter().flat_map(|write| &write.changes);
            changes.map(|change| change.object.key.portable(&journal.home)).collect()
        };
        let runs: Vec<_> = journals.map(keys).collect();
        let all = runs.iter().flatten().cloned();
        let (stable, generated): (BTreeSet<_>, _) =
            all.partition(|key| runs.iter().all(|run| run.contains(key)));
        Self { stable, varying: generated.into_iter().map(|key| key.kind).collect() }
    }

    pub(crate) fn is_generated(&self, portable: &Key) -> bool {
        self.varying.contains(&portable.kind) && !self.stable.contains(portable)
    }

    /// The object's portable key, with `*` for the generated part of its name.
    pub(crate) fn pattern(&self, object: &Object, home: &str) -> Key {
        let key = object.key.portable(home);
        match self.is_generated(&key) {
            true => key.named(format!("{}*", object.generate_name().replace(home, HOME))),
            false => key,
        }
    }
}

impl State {
    pub(crate) fn after(step: Step, journal: &Journal, names: &Names) -> Self {
        let (mut state, mut living) = (Self::default(), Vec::<&Object>::new());
        let writes = journal.writes.iter().take_while(|write| write.step <= step);
        for change in writes.flat_map(|write| &write.changes) {
            let object = &*change.object;
            match (living.iter().position(|other| other.key == object.key), change.effect) {
                (Some(index), Effect::Deleted) => drop(living.remove(index)),
                (Some(index), _) => living[index] = object,
                (None, Effect::Deleted) => {}
                (None, _) => living.push(object),
            }
            for count in counts(change) {
                *state.counts.entry((names.pattern(object, &journal.home), count)).or_default() +=
                    1;
            }
        }

        // A field that refers to another object is compared by which one that is.
        let (mut labels, mut aliases) = (Vec::<Key>::new(), Vec::new());
        for object in &living {
            let label = numbered(names.pattern(object, &journal.home), &labels);
            aliases.push((object.uid(), format!("<the uid of {label}>")));
            if label.name.contains('*') {
                aliases.push((&object.key.name, label.name.clone()));
            }
            labels.push(label);
        }
        aliases.push((&journal.home, HOME.into()));
        let portable = |text: &String| {
            let present = aliases.iter().filter(|(real, _)| text.contains(real));
            present.fold(text.clone(), |text, (real, alias)| text.replace(real, alias))
        };
        for (label, object) in labels.into_iter().zip(living) {
            let fields =
                object.fields.iter().map(|(path, value)| (portable(path), portable(value)));
            state.objects.insert(label, fields.collect());
        }
        state
    }
}

/// Objects of one pattern are told apart by their age: `run-*`, `run-* (2)` and so on.
fn numbered(pattern: Key, taken: &[Key]) -> Key {
    let mut label = pattern.clone();
    for number in 2.. {
        if !taken.contains(&label) {
            break;
        }
        label.name = format!("{} ({number})", pattern.name);
    }
    label
}

fn counts(change: &Change) -> Vec<Count> {
    match (change.effect, &change.before) {
        _ if change.is_stray => Vec::new(),
        (Effect::Deleted, _) => vec![Count::Deleted],
        (_, None) => vec![Count::Created],
        (_, Some(before)) => {
            let rewritten = change.object.fields.iter().filter(|(path, value)| {
                before.fields.get(*path).is_some_and(|old| old != *value)
                    && !is_within(path, "metadata")
                    && !is_within(path, "status")
            });
            rewritten.map(|(path, _)| Count::Rewritten(path.clone())).collect()
        }
    }
}
