//! What undisturbed runs agree on, and how another run differs from that.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    fields::{Fields, is_within},
    journal::{Journal, Record, Step},
    key::{Key, Kind},
    state::{Count, Names, State},
};

#[derive(Debug)]
pub(crate) struct Reference {
    pub(crate) runs: [Record; 2],
    pub(crate) names: Names,
    /// The fields that the user has masked, on any object.
    ignored: Vec<String>,
    /// The fields whose values differed between the runs, after any step.
    varying: BTreeSet<(Key, String)>,
    steps: Vec<Expected>,
}

#[derive(Debug, Default)]
struct Expected {
    /// A field without a value must be there, and may hold anything.
    objects: BTreeMap<Key, BTreeMap<String, Option<String>>>,
    /// Fewer is right too, as when an edit is overtaken by the next.
    at_most: BTreeMap<(Key, Count), usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Differences {
    /// What has happened too often, which no wait can undo.
    pub(crate) lasting: Vec<String>,
    /// What is wrong now, and may yet come right.
    pub(crate) present: Vec<String>,
}

impl Reference {
    /// Fails with the differences, if the runs disagree on more than values.
    pub(crate) fn learn(runs: [Record; 2], ignored: &[String]) -> Result<Self, Vec<String>> {
        let names = Names::learn(runs.iter().map(|run| &run.journal));
        let (ignored, varying, steps) = (ignored.to_vec(), BTreeSet::new(), Vec::new());
        let mut reference = Self { runs, names, ignored, varying, steps };
        let [last, other] = reference.runs.each_ref().map(|run| run.journal.step);
        if last != other {
            return Err(vec![format!("the workload wrote {last} times, and then {other} times")]);
        }
        for step in 0..=last {
            let [first, second] =
                reference.runs.each_ref().map(|run| reference.state(step, &run.journal));
            let expected = reference.expect(first, &second);
            let differences = expected.compare(&second);
            if !differences.is_empty() {
                return Err(Vec::from_iter(
                    differences.iter().map(|it| format!("step {step}: {it}")),
                ));
            }
            reference.steps.push(expected);
        }
        Ok(reference)
    }

    fn expect(&mut self, first: State, second: &State) -> Expected {
        let mut expected = Expected { at_most: first.counts, ..Expected::default() };
        for (what, count) in &second.counts {
            let most = expected.at_most.entry(what.clone()).or_default();
            *most = (*most).max(*count);
        }
        for (key, fields) in first.objects {
            let other = second.objects.get(&key);
            let fields = fields.into_iter().map(|(path, value)| {
                let agree = other.and_then(|other| other.get(&path)) == Some(&value);
                if !agree {
                    self.varying.insert((key.clone(), path.clone()));
                }
                (path, agree.then_some(value))
            });
            expected.objects.insert(key.clone(), fields.collect());
        }
        expected
    }

    fn state(&self, step: Step, journal: &Journal) -> State {
        let mut state = State::after(step, journal, &self.names);
        for fields in state.objects.values_mut() {
            fields.retain(|path, _| !self.is_ignored(path));
        }
        state
    }

    fn is_ignored(&self, path: &str) -> bool {
        self.ignored.iter().any(|prefix| is_within(path, prefix))
    }

    /// How the run differs, now, from the reference at the end of the same step.
    pub(crate) fn compare(&self, journal: &Journal) -> Differences {
        let Some(expected) = self.steps.get(journal.step) else { return Differences::default() };
        let state = self.state(journal.step, journal);
        let excess = state.counts.iter().filter_map(|(what @ (key, count), seen)| {
            let most = expected.at_most.get(what).copied().unwrap_or_default();
            let happened = match count {
                Count::Created => format!("{key} was created"),
                Count::Deleted => format!("{key} was deleted"),
                // A masked value cannot be compared, but it must not be generated more often.
                Count::Rewritten(path) if self.varying.contains(&(key.clone(), path.clone())) => {
                    format!("{key}: {} got a new value", path.escape_debug())
                }
                Count::Rewritten(_) => return None,
            };
            (*seen > most).then(|| format!("{happened} {}, not {}", times(*seen), times(most)))
        });
        Differences { lasting: excess.collect(), present: expected.compare(&state) }
    }

    /// The fewest changes that the operator made in `step`.
    pub(crate) fn reactions(&self, step: Step) -> usize {
        self.runs.iter().map(|run| run.journal.reactions(step).count()).min().unwrap_or_default()
    }

    /// The kinds that the operator watches as soon as it has started.
    pub(crate) fn watched_at_start(&self) -> BTreeSet<Kind> {
        &self.runs[0].watched_at_start & &self.runs[1].watched_at_start
    }

    /// The object that the workload writes in `step`, and whether it exists by then.
    pub(crate) fn subject(&self, step: Step) -> Option<(Key, bool)> {
        let journal = &self.runs[0].journal;
        let key = journal.cause(step)?.key().portable(&journal.home);
        let exists = self.steps.get(step.checked_sub(1)?)?.objects.contains_key(&key);
        Some((key, exists))
    }

    /// What was learned to differ between runs, and what the user has masked.
    pub(crate) fn masked(&self) -> Vec<String> {
        let keys = self.steps.iter().flat_map(|step| step.objects.keys());
        let generated: BTreeSet<_> = keys.filter(|key| key.name.ends_with('*')).collect();
        let names = generated.into_iter().map(|key| format!("{key}: its name"));
        let fields =
            self.varying.iter().map(|(key, path)| format!("{key}: {}", path.escape_debug()));
        names.chain(fields).chain(self.ignored.iter().map(|path| format!("any: {path}"))).collect()
    }
}

impl Expected {
    fn compare(&self, state: &State) -> Vec<String> {
        let extra = state.objects.keys().filter(|key| !self.objects.contains_key(key));
        let mut differences = Vec::from_iter(extra.map(|key| format!("{key} should not exist")));
        for (key, expected) in &self.objects {
            match state.objects.get(key) {
                None => differences.push(format!("{key} is missing")),
                Some(fields) => differences.extend(compare_fields(key, expected, fields)),
            }
        }
        differences
    }
}

fn compare_fields(
    key: &Key,
    expected: &BTreeMap<String, Option<String>>,
    fields: &Fields,
) -> Vec<String> {
    let shown = |value: &str| match key.kind.is("", "secrets") {
        true => "(hidden)".to_owned(),
        false if value.len() > 120 => format!("{}...", &value[..value.floor_char_boundary(120)]),
        false => value.to_owned(),
    };
    let paths: BTreeSet<_> = expected.keys().chain(fields.keys()).collect();
    let differences = paths.into_iter().filter_map(|path| {
        let difference = match (fields.get(path), expected.get(path)) {
            (Some(value), Some(Some(right))) if value != right => {
                format!("is {}, not {}", shown(value), shown(right))
            }
            (Some(value), None) => format!("is {}, and should be absent", shown(value)),
            (None, _) => "is missing".to_owned(),
            (Some(_), Some(_)) => return None,
        };
        Some(format!("{key}: {} {difference}", path.escape_debug()))
    });
    differences.collect()
}

fn times(count: usize) -> String {
    match count {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => format!("{count} times"),
    }
}
