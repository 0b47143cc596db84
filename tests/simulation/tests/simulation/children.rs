//! Fixed scripts about children, stages and tracked reads.

use hearken_simulation::{
    Action,
    Child::{self, *},
    Conduct, Fault, Handler, Kind,
    Step::{self, *},
    Style,
    Touch::{self, *},
};

use crate::scenarios::{a, play};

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
