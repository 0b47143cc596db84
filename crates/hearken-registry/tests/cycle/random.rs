//! Random edits, failures and crashes, after which every handler must end on the final version.

use std::collections::HashMap;

use hearken_registry::{Call, Cause::*, Old, Outcome};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::world::{STATE, World, following, handler};

#[derive(Clone, Debug)]
enum Step {
    /// Few sizes, so that edits are often undone.
    Resize(i64),
    Status,
    Wait(u64),
    Crash,
    /// Somebody removes the state under a running operator.
    StripState,
    Rest,
    /// The operator restarts with its state in the status, or in the annotation.
    Switch(bool),
    /// Performs one write, or makes one call, during which the object may be edited.
    Work {
        fails: bool,
        edit: Option<i64>,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let work = (prop::bool::weighted(0.3), prop::option::weighted(0.2, 0..3i64));
    prop_oneof![
        2 => (0..3i64).prop_map(Step::Resize),
        1 => Just(Step::Status),
        1 => (0..5u64).prop_map(Step::Wait),
        1 => Just(Step::Crash),
        1 => Just(Step::StripState),
        1 => Just(Step::Rest),
        1 => any::<bool>().prop_map(Step::Switch),
        12 => work.prop_map(|(fails, edit)| Step::Work { fails, edit }),
    ]
}

/// What each handler has done, as far as that was stored or is still in memory.
#[derive(Default)]
struct Ledger {
    /// The size that each handler last finished on.
    finished: HashMap<String, i64>,
    stored: HashMap<String, i64>,
}

impl Ledger {
    /// An update must start where that handler, or else the first create, left off.
    fn check(&self, call: &Call) {
        let size = |old: Value| old.pointer("/spec/size").unwrap_or(&old).as_i64().unwrap();
        let old = call.old::<Value>().unwrap();
        let last = self.finished.get(call.id()).copied();
        match call.cause {
            Create => assert_eq!(last, None, "{} ran twice", call.id()),
            Field => assert_eq!(old.known().map(size), last),
            Update => {
                assert_ne!(old, Old::Unknown);
                assert_eq!(old.known().map(size), last.or(self.finished.get("born").copied()));
            }
            _ => {}
        }
    }

    fn note(&mut self, call: &Call) {
        let size = call.object.json()["spec"]["size"].as_i64().unwrap();
        self.finished.insert(call.id().to_owned(), size);
        if call.cause == Create {
            self.finished.entry("born".to_owned()).or_insert(size);
        }
    }
}

/// Says whether there was anything to do.
fn work(world: &mut World, ledger: &mut Ledger, fails: bool, edit: Option<i64>) -> bool {
    let decision = world.decide();
    if let Some(patch) = decision.write {
        world.write(patch);
        if !world.tracker.has_unsaved_results() {
            ledger.stored = ledger.finished.clone();
        }
    } else if let Some(call) = decision.calls.first() {
        assert!(world.is_held(), "a call ran before the finalizer was there");
        ledger.check(call);
        edit.map(|size| world.resize(size));
        world.finish(call, &if fails { Outcome::failed("boom") } else { Outcome::done() });
        if !fails {
            ledger.note(call);
        }
    } else {
        return false;
    }
    true
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn every_handler_ends_on_the_final_version(steps in prop::collection::vec(step(), 0..80), prunes in prop::bool::weighted(0.2)) {
        let mut world = World::new([
            handler(Create, "c1"), handler(Create, "c2"), handler(Update, "u1"), handler(Update, "u2"),
            following(Field, "f", "spec.size"), handler(Reconcile, "r"), handler(Delete, "d"),
        ]);
        world.prunes = prunes;
        let mut ledger = Ledger::default();
        for step in steps {
            match step {
                Step::Resize(size) => _ = world.resize(size),
                Step::Status => _ = world.patch(json!({ "status": { "at": world.writes } })),
                Step::Wait(seconds) => _ = world.wait(seconds),
                Step::Crash | Step::Switch(_) => {
                    if let Step::Switch(on) = step {
                        world.keep_in_status(on);
                    }
                    ledger.finished = if world.restart().places() == "none" { HashMap::new() } else { ledger.stored.clone() };
                }
                Step::StripState => {
                    world.decide();
                    world.annotate(STATE, ()).patch(json!({ "status": { STATE: null } }));
                }
                Step::Rest => {
                    let version = world.current();
                    world.tracker.unload(&world.set, &version);
                    world.tracker.reload(&world.set, &version);
                }
                Step::Work { fails, edit } => _ = work(&mut world, &mut ledger, fails, edit),
            }
        }

        world.wait(300);
        prop_assert!((0..30).any(|_| !work(&mut world, &mut ledger, false, None)), "it never settles");
        let last = world.object["spec"]["size"].as_i64();
        for id in ["u1", "u2", "f", "r"] {
            let ended_on = ledger.finished.get(id).or(ledger.finished.get("born"));
            prop_assert_eq!(ended_on.copied(), last, "{}", id);
        }
        prop_assert!(ledger.finished.contains_key("c1") && ledger.finished.contains_key("c2"));
        prop_assert_eq!(world.restart().run(), format!("r {}", last.unwrap()));
        prop_assert_eq!(world.delete().run(), format!("d {}", last.unwrap()));
        prop_assert!(!world.is_held());
    }
}
