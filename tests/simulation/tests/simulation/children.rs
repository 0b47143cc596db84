//! Fixed scripts about children, stages and tracked reads.

use hearken_simulation::{
    Action,
    Child::{self, *},
    Conduct, Fault, Handler, Kind, Operator, Scenario,
    Step::{self, *},
    Style,
    Touch::{self, *},
};

use crate::{
    scenarios::{a, play},
    traced,
};

const RECONCILE: Handler = Handler::new(Style::Reconcile);
const PARENT: Handler = Handler { has_children: true, ..RECONCILE };
const STAGED: Handler = Handler { has_stages: true, ..PARENT };
const READER: Handler = Handler { reads_inputs: true, ..RECONCILE };

const READY: Step = touch(First(0), Ready(true));

const fn touch(child: Child, touch: Touch) -> Step {
    Step::Touch("a", child, touch)
}

const fn create(size: i64) -> Step {
    a(Action::Create(size))
}

const fn resize(size: i64) -> Step {
    a(Action::Resize(size))
}

/// For a race that depends on the latencies, or on which requests a fault strikes.
fn on_many_seeds(handler: Handler, steps: impl Fn(u64) -> Vec<Step>) {
    for seed in 0..60 {
        let steps = [vec![Start(0)], steps(seed)].concat();
        let (violations, trace) =
            traced(&Scenario { seed, operator: Operator::new([handler]), steps });
        assert!(violations.is_empty(), "{trace}");
    }
}

#[test]
fn a_child_that_came_and_went_unseen_is_repaired() {
    let blind = Step::Fault(Fault::Delay(Kind::ConfigMap), 3000);
    let steps = [Settle, blind, create(1), Sleep(500), touch(First(0), Delete), Compact];
    play(&[PARENT], &steps).shows(2, "writes ConfigMap");
}

#[test]
fn only_drift_is_applied_after_a_restart() {
    let down = [Crash(0), touch(First(0), Annotate), touch(First(1), Drift)];
    play(&[PARENT], &[&[create(2), Settle], &down[..]].concat())
        .shows(2, "calls Reconcile")
        .shows(0, "p1 writes ConfigMap shop/a-first0")
        .shows(1, "p1 writes ConfigMap shop/a-first1");
}

#[test]
fn a_call_that_waits_prunes_nothing() {
    play(&[STAGED], &[create(2), Settle, READY, Settle, resize(1)])
        .shows(2, "p0 writes ConfigMap shop/a-second")
        .shows(0, "p0 deletes");
    play(&[STAGED], &[create(2), Settle, READY, Settle, resize(1), Settle, READY])
        .shows(2, "p0 deletes");
}

#[test]
fn a_password_is_generated_once_across_lost_replies_and_crashes() {
    let lost = Step::Fault(Fault::LostReplies, 3000);
    play(&[STAGED], &[lost, create(2), Settle, Crash(0), Start(0), READY])
        .shows(1, "writes Secret");
}

#[test]
fn a_namesake_that_the_watch_has_yet_to_show_is_neither_written_nor_pruned() {
    let blind = Step::Fault(Fault::Delay(Kind::ConfigMap), 3000);
    for child in [First(0), First(1)] {
        play(&[PARENT], &[create(2), Settle, blind, touch(child, Supplant), resize(1)])
            .shows(0, "p0 deletes");
    }
}

#[test]
fn an_unowned_namesake_is_adopted_on_request() {
    let steps = [create(1), Settle, touch(First(0), Supplant), Settle, READY];
    play(&[Handler { adopts: true, ..STAGED }], &steps)
        .shows(1, "p0 writes ConfigMap shop/a-second0");
}

#[test]
fn a_cleanup_waits_for_one_stage_to_go_before_it_deletes_the_next() {
    let handler = Handler { cleanup: Some(Conduct::Succeeds), ..STAGED };
    let held = [create(1), Settle, READY, Settle, touch(Second(0), Hold(true)), a(Action::Delete)];
    play(&[handler], &held).shows(0, "p0 deletes");
    play(&[handler], &[&held[..], &[Settle, touch(Second(0), Hold(false))]].concat())
        .shows(1, "p0 deletes ConfigMap shop/a-first0");
}

#[test]
fn a_reader_is_woken_only_when_an_answer_changes() {
    let unread = [WriteInput(1, Some(1)), WriteInput(2, None), DeleteInput(1)];
    let read = [WriteInput(0, None), WriteInput(2, Some(0)), WriteInput(2, None), DeleteInput(0)];
    let changes = unread.into_iter().chain(read).flat_map(|change| [Settle, change]);
    play(&[READER], &Vec::from_iter([create(2)].into_iter().chain(changes)))
        .shows(1 + read.len(), "calls Reconcile");
}

#[test]
fn the_record_of_one_reconcilers_children_does_not_wake_another() {
    play(&[RECONCILE, STAGED], &[create(1)]).shows(1, "calls Reconcile h0");
}

#[test]
fn a_child_is_applied_again_after_an_apply_whose_reply_was_lost() {
    let lost = Step::Fault(Fault::LostReplies, 100);
    let blind = Step::Fault(Fault::Delay(Kind::ConfigMap), 500);
    let steps = [create(1), Settle, lost, blind, resize(3), Sleep(100), resize(1)];
    on_many_seeds(PARENT, |_| steps.into());
}

#[test]
fn a_reply_that_comes_after_the_deletion_does_not_bring_the_object_back() {
    let handler = Handler { reads_secret: true, tracks_secret: true, ..RECONCILE };
    let slow = Step::Fault(Fault::Latency, 5000);
    on_many_seeds(handler, |seed| {
        vec![WriteSecret(0), Settle, slow, create(1), Sleep(seed * 30), DeleteSecret(0)]
    });
}

#[test]
fn a_list_that_is_ahead_of_an_earlier_get_wakes_the_reader() {
    // Once nobody reads input 2, the cache drops it, so the next list goes to the server.
    let dropped = [create(1), Settle, WriteInput(2, Some(0)), Settle, a(Action::Refer(1)), Settle];
    let blind = Step::Fault(Fault::Delay(Kind::ConfigMap), 500);
    let steps = [blind, WriteInput(0, Some(0)), a(Action::Refer(0))];
    play(&[READER], &[&dropped[..], &steps].concat()).shows(5, "calls Reconcile");
}

#[test]
fn one_reconcilers_list_does_not_wake_another() {
    // The one that waits keeps its old selector.
    let waiting = Handler { reads_inputs: true, ..STAGED };
    let steps = [create(1), Settle, a(Action::Refer(1)), Settle, WriteInput(2, Some(0))];
    play(&[READER, waiting], &steps).shows(2, "calls Reconcile h0");
}

#[test]
fn a_read_that_finds_a_skipped_child_gone_wakes_its_owner() {
    // After the controller's write of its finalizer, reads go to the server.
    let handlers = [Handler { reads_inputs: true, ..PARENT }, Handler::new(Style::Controller)];
    let blind = Step::Fault(Fault::Delay(Kind::ConfigMap), 500);
    play(&handlers, &[create(1), Settle, blind, touch(First(0), Delete), a(Action::Approve(true))])
        .shows(2, "writes ConfigMap");
}
