use std::{collections::BTreeSet, time::Instant};

use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

use super::{
    collector::chores,
    fields::flatten,
    journal::{Author, Journal, Record},
    key::{Key, Kind, Target},
    planner::plans,
    reference::Reference,
};

/// A run that is written by hand. Whatever differs between real runs comes from `luck`.
struct Script {
    journal: Journal,
    luck: Rng,
}

impl Script {
    fn new(luck: u64) -> Self {
        let mut script = Self { journal: Journal::default(), luck: Rng::with_seed(luck) };
        script.journal = Journal::new(&format!("run-{}", script.random()));
        script
    }

    fn random(&mut self) -> String {
        std::iter::repeat_with(|| self.luck.lowercase()).take(12).collect()
    }

    fn key(&self, plural: &str, name: &str) -> Key {
        let namespace = Some(self.journal.home.clone());
        Key { kind: Kind::new("", plural), namespace, name: name.into() }
    }

    fn get(&self, plural: &str, name: &str) -> Value {
        self.journal.objects[&self.key(plural, name)].json.clone()
    }

    /// Stores an object, or deletes it for `null`. The workload's write begins a step.
    fn write(&mut self, author: Author, plural: &str, name: &str, mut json: Value) {
        let key = self.key(plural, name);
        self.journal.step += usize::from(author == Author::Workload);
        let method = if json.is_null() { Method::DELETE } else { Method::PATCH };
        if !json.is_null() {
            let uid = self.journal.objects.get(&key).map(|old| old.uid().to_owned());
            json["apiVersion"] = json!("v1");
            json["metadata"]["uid"] = json!(uid.unwrap_or_else(|| self.random()));
            json["metadata"]["resourceVersion"] = json!(self.luck.u64(..).to_string());
        }
        let now = vec![(key.clone(), Some(json).filter(|json| !json.is_null()))];
        self.journal.record((author, method, Target::new(key, "v1")), (200, Instant::now()), now);
    }

    fn child_of(&self, owners: &[&str]) -> Value {
        let owner = |name| {
            let uid = &self.get("widgets", name)["metadata"]["uid"];
            json!({ "kind": "Widget", "name": name, "uid": uid, "blockOwnerDeletion": true })
        };
        json!({ "metadata": { "ownerReferences": Vec::from_iter(owners.iter().copied().map(owner)) } })
    }

    /// An operator at work. `story` decides what it does, and is the same for all runs.
    fn play(mut self, story: u64) -> Self {
        let mut story = Rng::with_seed(story);
        self.write(Author::Workload, "widgets", "a", json!({ "spec": { "size": 0 } }));
        let mut secret = self.child_of(&["a"]);
        secret["data"] = json!({ "password": self.random(), "user": "postgres" });
        self.write(Author::Operator, "secrets", "a", secret);
        for size in 1..story.usize(2..6) {
            let mut widget = self.get("widgets", "a");
            widget["spec"]["size"] = json!(size);
            self.write(Author::Workload, "widgets", "a", widget.clone());
            let mut job = self.child_of(&["a"]);
            let prefix = if story.bool() { "job-" } else { "" };
            job["metadata"]["generateName"] = json!(prefix);
            job["spec"] = json!({ "host": format!("a.{}.svc", self.journal.home), "size": size });
            let name = format!("{prefix}{}", self.random());
            self.write(Author::Operator, "jobs", &name, job);
            let time = format!("2026-01-01T00:00:{:02}Z", self.luck.u8(..60));
            widget["status"] = json!({ "job": name, "at": time });
            self.write(Author::Operator, "widgets", "a", widget);
        }
        self
    }

    fn record(self) -> Record {
        let watched = BTreeSet::from([Kind::new("", "widgets"), Kind::new("", "jobs")]);
        Record { round: self.journal.step, journal: self.journal, watched, ..Record::default() }
    }
}

fn reference(story: u64, luck: u64) -> Reference {
    let runs = [luck, luck + 1].map(|luck| Script::new(luck).play(story).record());
    Reference::learn(runs, &["status.ignored".to_owned()]).unwrap()
}

fn differences(reference: &Reference, run: &Script) -> String {
    let differences = reference.compare(&run.journal);
    [differences.lasting, differences.present].concat().join("\n")
}

#[test]
fn runs_that_differ_only_by_luck_agree_and_suggest_the_same_plans() {
    for seed in 0..100 {
        let (first, second) = (reference(seed, 3 * seed), reference(seed, 1000 + 3 * seed));
        assert_eq!(differences(&first, &Script::new(3 * seed + 2).play(seed)), "", "seed {seed}");
        let values =
            Vec::from_iter(first.masked().into_iter().filter(|it| !it.ends_with("its name")));
        assert_eq!(values, ["secrets/a: data.password", "any: status.ignored"], "seed {seed}");

        let [ids, others] =
            [first, second].map(|it| Vec::from_iter(plans(&it).into_iter().map(|it| it.id)));
        assert_eq!(ids, others, "seed {seed}");
        assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "seed {seed}");
    }
}

#[test]
fn each_sort_of_harm_is_told_and_no_secret_is_shown() {
    type Harm = fn(&mut Script);
    fn edit(run: &mut Script, plural: &str, part: &str, field: &str, value: Value) {
        let mut object = run.get(plural, "a");
        object[part][field] = value;
        run.write(Author::Operator, plural, "a", object);
    }
    let harms: [(Harm, &str); 8] = [
        (|run| edit(run, "widgets", "status", "ignored", json!({ "a": [1] })), ""),
        (
            |run| edit(run, "widgets", "status", "at", json!(null)),
            "widgets/a: status.at is missing",
        ),
        (
            |run| edit(run, "widgets", "status", "note", json!("\u{1b}[2J")),
            r#"widgets/a: status.note is "\u001b[2J", and should be absent"#,
        ),
        (
            |run| edit(run, "secrets", "data", "user", json!("root")),
            "secrets/a: data.user is (hidden), not (hidden)",
        ),
        (
            |run| edit(run, "secrets", "data", "password", json!("new")),
            "secrets/a: data.password got a new value once, not 0 times",
        ),
        (
            |run| run.write(Author::Operator, "pods", "a", json!({})),
            "pods/a was created once, not 0 times\npods/a should not exist",
        ),
        (
            |run| run.write(Author::Operator, "secrets", "a", Value::Null),
            "secrets/a was deleted once, not 0 times\nsecrets/a is missing",
        ),
        (
            |run| {
                let secret = run.get("secrets", "a");
                run.write(Author::Operator, "secrets", "a", Value::Null);
                run.write(Author::Operator, "secrets", "a", secret);
            },
            "secrets/a was created twice, not once\nsecrets/a was deleted once, not 0 times",
        ),
    ];
    for seed in 0..20 {
        let reference = reference(seed, 3 * seed);
        for (harm, told) in harms {
            let mut run = Script::new(3 * seed + 2).play(seed);
            harm(&mut run);
            assert_eq!(differences(&reference, &run), told, "seed {seed}");
        }
    }
}

#[test]
fn a_child_of_an_owner_that_is_gone_is_not_held_against_the_operator() {
    let run = |luck, recreates: bool| {
        let mut run = Script::new(luck);
        run.write(Author::Workload, "widgets", "a", json!({}));
        let child = run.child_of(&["a"]);
        run.write(Author::Workload, "widgets", "a", Value::Null);
        if recreates {
            run.write(Author::Operator, "pods", "a", child);
            run.write(Author::Cluster, "pods", "a", Value::Null);
        }
        run
    };
    let reference = Reference::learn([0, 1].map(|luck| run(luck, false).record()), &[]).unwrap();
    assert_eq!(differences(&reference, &run(2, true)), "");
}

#[test]
fn runs_that_end_with_other_fields_are_no_reference() {
    let mut odd = Script::new(1).play(0);
    let mut secret = odd.get("secrets", "a");
    secret["data"]["late"] = json!("x");
    odd.write(Author::Operator, "secrets", "a", secret);
    let step = odd.journal.step;
    let refusal = Reference::learn([Script::new(0).play(0).record(), odd.record()], &[]);
    let told = format!("step {step}: secrets/a: data.late is (hidden), and should be absent");
    assert_eq!(refusal.unwrap_err(), [told]);
}

#[test]
fn the_order_of_conditions_and_finalizers_is_no_difference_but_that_of_arguments_is() {
    let fields = |[a, b]: [&str; 2], args: [&str; 2]| {
        flatten(&json!({
            "metadata": { "finalizers": [a, b], "annotations": { "state": json!({ a: 1 }).to_string() } },
            "spec": { "args": args },
            "status": { "conditions": [{ "type": a, "observedGeneration": a }, { "type": b }] },
        }))
    };
    assert_eq!(fields(["x", "y"], ["1", "2"]), fields(["y", "x"], ["1", "2"]));
    assert_ne!(fields(["x", "y"], ["1", "2"]), fields(["x", "y"], ["2", "1"]));
}

#[test]
fn the_collector_follows_each_policy_and_spares_a_child_with_another_owner() {
    let after_deleting_a = |finalizer: Option<&str>| {
        let mut run = Script::new(0);
        for owner in ["a", "b"] {
            run.write(Author::Workload, "widgets", owner, json!({}));
        }
        run.write(Author::Operator, "pods", "only", run.child_of(&["a"]));
        run.write(Author::Operator, "pods", "shared", run.child_of(&["a", "b"]));
        let terminating =
            |it| json!({ "metadata": { "deletionTimestamp": "now", "finalizers": [it] } });
        run.write(Author::Workload, "widgets", "a", finalizer.map(terminating).unwrap_or_default());

        let mut story = Vec::new();
        while let Some(chore) = chores(&run.journal).into_iter().next() {
            let Key { kind, name, .. } = chore.target.key;
            let mut object = run.get(&kind.plural, &name);
            let owners = &chore.body["metadata"]["ownerReferences"];
            object["metadata"]["ownerReferences"] = owners.clone();
            let left = owners.as_array().map(|owners| format!("{} owners", owners.len()));
            story.push(format!("{name}: {}", left.as_deref().unwrap_or("gone")));
            run.write(
                Author::Cluster,
                &kind.plural,
                &name,
                left.map(|_| object).unwrap_or_default(),
            );
        }
        story.join(", ")
    };
    assert_eq!(after_deleting_a(None), "only: gone, shared: 1 owners");
    assert_eq!(
        after_deleting_a(Some("foregroundDeletion")),
        "only: gone, shared: 1 owners, a: gone"
    );
    assert_eq!(after_deleting_a(Some("orphan")), "only: 0 owners, shared: 1 owners, a: gone");
    assert_eq!(after_deleting_a(Some("example.com/cleanup")), "");
}
