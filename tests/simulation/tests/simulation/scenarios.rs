//! Fixed scripts, each for one way in which work has been lost. The oracle judges them as it does
//! the random ones. Each also counts its calls, to show that the script does what its name says.

use hearken_simulation::{
    Action::*,
    Conduct::*,
    Filter, Handler, Need, Operator, Scenario,
    Step::{self, *},
    Style, Trouble,
};

use crate::traced;

const CREATE: Handler = Handler::new(Style::Create);
const UPDATE: Handler = Handler::new(Style::Update);
const DELETE: Handler = Handler::new(Style::Delete);
const LEAVE: Handler = Handler::new(Style::Leave);
const RECONCILE: Handler = Handler::new(Style::Reconcile);
const TIMER: Handler = Handler::new(Style::Timer);

const fn labelled(handler: Handler) -> Handler {
    Handler { filter: Filter::Label, ..handler }
}

const fn needs(need: Need, trouble: Trouble, handler: Handler) -> Handler {
    let reads_secret = matches!(need, Need::Secret | Need::NoSecret);
    Handler { conduct: Needs(need, trouble), reads_secret, ..handler }
}

/// What a user does to the one Widget of these scripts.
pub(crate) const fn a(action: hearken_simulation::Action) -> Step {
    User("a", action)
}

pub(crate) struct Played(String);

#[track_caller]
pub(crate) fn play_as(operator: Operator, steps: &[Step]) -> Played {
    let steps = [&[Start(0)], steps].concat();
    let (violations, trace) = traced(&Scenario { seed: 0, operator, steps });
    assert!(violations.is_empty(), "{trace}");
    Played(trace)
}

#[track_caller]
pub(crate) fn play(handlers: &[Handler], steps: &[Step]) -> Played {
    play_as(Operator::new(handlers), steps)
}

impl Played {
    /// Asserts how many lines of the trace have this text.
    #[track_caller]
    pub(crate) fn shows(self, times: usize, text: &str) -> Self {
        assert_eq!(self.0.matches(text).count(), times, "{text:?} in\n{}", self.0);
        self
    }
}

#[test]
fn an_object_that_left_is_cleaned_up_at_its_deletion() {
    play(&[labelled(DELETE)], &[a(Create(2)), Settle, a(Label(false)), Settle, a(Delete)])
        .shows(1, "FinalizerKept")
        .shows(1, "calls Delete");
}

#[test]
fn an_object_that_left_and_was_deleted_during_downtime_is_cleaned_up() {
    for [first, second] in [[Label(false), Delete], [Delete, Label(false)]] {
        play(&[labelled(DELETE)], &[a(Create(2)), Settle, Crash(0), a(first), a(second)])
            .shows(1, "calls Delete");
    }
}

#[test]
fn an_object_that_left_a_field_selector_during_downtime_is_found_by_its_marks() {
    let selected = |handler| Handler { filter: Filter::Selector, ..handler };
    let steps = [a(Create(2)), Settle, Crash(0), a(Resize(1)), Start(0), Settle, a(Delete)];
    play(&[selected(DELETE)], &steps).shows(1, "FinalizerKept").shows(1, "calls Delete");
    play(&[selected(DELETE), selected(LEAVE)], &steps)
        .shows(1, "calls Leave")
        .shows(0, "calls Delete");
}

#[test]
fn a_filter_that_turns_false_in_teardown_does_not_end_the_cleanup() {
    let handler =
        Handler { filter: Filter::NotSizeOne, ..needs(Need::Approval, Trouble::Polls, DELETE) };
    play(
        &[handler],
        &[a(Create(2)), Settle, a(Delete), Settle, a(Resize(1)), Settle, a(Approve(true))],
    )
    .shows(1, "h0 on a: Succeeded");
}

#[test]
fn a_leave_handler_lets_the_object_go() {
    play(
        &[labelled(DELETE), labelled(LEAVE)],
        &[a(Create(2)), Settle, a(Label(false)), Settle, a(Delete)],
    )
    .shows(1, "calls Leave")
    .shows(0, "calls Delete");
}

#[test]
fn a_delete_handler_that_gives_up_keeps_the_object_until_it_is_revived() {
    let steps = [
        a(Create(3)),
        Settle,
        a(Delete),
        Settle,
        Stop(0),
        Start(0),
        a(Retry),
        Settle,
        a(Resize(2)),
    ];
    play(&[needs(Need::GoodSize, Trouble::GivesUp, DELETE)], &steps).shows(3, "calls Delete");
}

#[test]
fn a_cleanup_does_not_inherit_its_reconcilers_attempts() {
    let handler = Handler {
        cleanup: Some(FailsAtFirst(3)),
        ..needs(Need::GoodSize, Trouble::Exhausts, RECONCILE)
    };
    play(&[handler], &[a(Create(2)), Settle, a(Delete)]).shows(4, "calls Cleanup");
}

#[test]
fn a_controller_is_called_for_a_terminating_object() {
    play(&[Handler::new(Style::Controller)], &[a(Create(2)), Settle, a(Delete)])
        .shows(1, "removes a");
}

#[test]
fn a_referent_that_appears_during_a_call_that_gives_up_causes_one_more() {
    let handler = Handler { takes: 400, ..needs(Need::Secret, Trouble::GivesUp, RECONCILE) };
    play(&[handler], &[Settle, a(Create(2)), Sleep(200), WriteSecret(0)])
        .shows(2, "calls Reconcile");
}

#[test]
fn a_waiting_cleanup_is_woken_by_its_referent() {
    let cleanup = Some(Needs(Need::NoSecret, Trouble::Sleeps));
    let handler = Handler { cleanup, reads_secret: true, ..RECONCILE };
    play(&[handler], &[WriteSecret(0), a(Create(2)), Settle, a(Delete), Settle, DeleteSecret(0)])
        .shows(2, "calls Cleanup");
}

#[test]
fn a_timers_write_wakes_a_reconciler() {
    play(&[RECONCILE, Handler { writes_spec: true, ..TIMER }], &[a(Create(2))])
        .shows(2, "calls Reconcile");
}

#[test]
fn a_change_of_status_wakes_a_waiting_reconciler() {
    play(
        &[needs(Need::Approval, Trouble::Sleeps, RECONCILE)],
        &[a(Create(2)), Settle, a(Approve(true))],
    )
    .shows(2, "calls Reconcile");
}

#[test]
fn a_reconciler_whose_step_predates_an_edit_goes_round_again() {
    let handler = Handler { has_step: true, ..needs(Need::GoodSize, Trouble::Sleeps, RECONCILE) };
    play(&[handler], &[a(Create(3)), Settle, a(Resize(2))]).shows(3, "calls Reconcile");
}

#[test]
fn an_update_handler_is_called_each_time_its_field_takes_the_wanted_value() {
    let handler = Handler { filter: Filter::SizeTwo, ..Handler::new(Style::UpdateSize) };
    let steps =
        [a(Create(1)), Settle, a(Resize(2)), Settle, a(Resize(3)), Settle, Crash(0), a(Resize(2))];
    play(&[handler], &steps).shows(1, "old.size=1").shows(1, "old.size=3");
}

#[test]
fn an_undo_during_downtime_is_an_update() {
    let steps = [a(Create(1)), Settle, a(Save), a(Resize(2)), Settle, Crash(0), a(Undo)];
    play(&[UPDATE], &steps).shows(2, "calls Update");
}

#[test]
fn a_saved_copy_is_created_anew() {
    play(&[CREATE], &[a(Create(2)), Settle, a(Save), a(Delete), Settle, Crash(0), a(ApplySaved)])
        .shows(2, "calls Create")
        .shows(1, " copy");
}

#[test]
fn a_restored_backup_is_resumed() {
    let steps = [a(Create(2)), Settle, a(Save), a(Delete), Settle, a(Restore)];
    play(&[CREATE, Handler::new(Style::Resume)], &steps)
        .shows(1, "calls Create")
        .shows(1, "calls Resume");
}

#[test]
fn each_new_leader_lists_every_object_to_raw_event_handlers() {
    let operator =
        Operator { shards: Some(1), ..Operator::new([CREATE, Handler::new(Style::RawEvent)]) };
    play_as(operator, &[a(Create(2)), Settle, Start(1), Settle, Crash(0)]).shows(2, "Listed");
}

#[test]
fn a_referent_in_a_namespace_that_is_not_served_wakes_its_reconciler() {
    let steps = [a(Create(2)), a(Refer(1)), Settle, WriteSecret(1)];
    play(&[needs(Need::Secret, Trouble::Sleeps, RECONCILE)], &steps).shows(1, "h0 on a: Succeeded");
}

#[test]
fn a_reconciler_that_spins_is_slowed() {
    let steps = [a(Create(3)), Settle, a(Resize(2))];
    play(&[needs(Need::GoodSize, Trouble::Spins, RECONCILE)], &steps).shows(1, "posts \"Slowed\"");
}

#[test]
fn failing_given_up_and_paused_objects_are_counted() {
    let handlers = [
        needs(Need::GoodSize, Trouble::GivesUp, labelled(CREATE)),
        Handler { filter: Filter::SizeTwo, ..needs(Need::Approval, Trouble::Fails, CREATE) },
    ];
    let steps = [a(Create(3)), User("b", Create(2)), User("c", Create(1)), User("c", Pause(true))];
    play(&handlers, &steps).shows(1, "HandlerGaveUp").shows(1, "HandlerFailed");
}

#[test]
fn a_status_that_is_too_large_fails_only_its_call() {
    let steps = [a(Create(3)), Sleep(500), a(Resize(2))];
    play(&[needs(Need::GoodSize, Trouble::Overflows, RECONCILE)], &steps).shows(1, "HandlerFailed");
}

#[test]
fn a_typed_status_leaves_what_others_wrote() {
    let handlers = [CREATE, TIMER].map(|handler| Handler { writes_status: true, ..handler });
    play(&handlers, &[a(Create(2)), a(Approve(true))])
        .shows(1, "status.h0=[2] status.h1=[2] labelled approved");
}

#[test]
fn a_typed_status_replaces_what_its_handler_wrote_before_a_restart() {
    let steps = [a(Create(2)), Settle, Crash(0), a(Resize(4))];
    play(&[Handler { writes_status: true, ..RECONCILE }], &steps).shows(1, "status.h0=[4]");
}

#[test]
fn an_object_that_returns_is_created_with_a_new_key() {
    let steps = [a(Create(2)), Settle, a(Label(false)), Settle, a(Label(true))];
    play(&[labelled(CREATE)], &steps).shows(2, "calls Create");
}

#[test]
fn a_reconciler_keeps_its_key_across_a_restart() {
    play(&[RECONCILE], &[a(Create(2)), Settle, Crash(0)]).shows(2, "calls Reconcile");
}

#[test]
fn a_secret_that_a_call_read_is_in_no_event_and_no_record() {
    let handler =
        Handler { conduct: FailsAtFirst(1), reads_secret: true, has_step: true, ..CREATE };
    play(&[handler], &[WriteSecret(0), a(Create(2))]).shows(1, "HandlerFailed");
}

#[test]
fn a_daemon_is_not_restarted_during_a_call_once_it_no_longer_applies() {
    let daemon = Handler { conduct: FailsAtFirst(1), ..labelled(Handler::new(Style::Daemon)) };
    for change in [Pause(true), Label(false)] {
        play(&[Handler { takes: 1000, ..CREATE }, daemon], &[a(Create(2)), Sleep(100), a(change)])
            .shows(1, "calls Daemon");
    }
}

#[test]
fn a_timers_finalizer_makes_no_cleanup_owed() {
    let cleaner = Handler { filter: Filter::SizeTwo, cleanup: Some(Succeeds), ..RECONCILE };
    let steps = [a(Create(4)), Settle, a(Label(false)), Settle, a(Delete)];
    play(&[cleaner, Handler { holds: true, ..labelled(TIMER) }], &steps).shows(0, "calls Cleanup");
}

#[test]
fn an_object_is_still_reported_while_its_retry_waits_for_a_turn() {
    let resume = Handler {
        takes: 400,
        ..needs(Need::Approval, Trouble::Polls, Handler::new(Style::Resume))
    };
    // Each rest reads the gauge at another point between two retries.
    let steps = [&[a(Create(2)), Settle, Crash(0)][..], &[Settle; 6]].concat();
    play(&[resume], &steps).shows(8, "at rest");
}

#[test]
fn a_deletion_while_one_of_two_leave_handlers_fails_waits_for_the_cleanup() {
    let failing = needs(Need::Approval, Trouble::Fails, labelled(LEAVE));
    let steps = [a(Create(2)), Settle, a(Label(false)), Settle, a(Delete)];
    play(&[labelled(DELETE), labelled(LEAVE), failing], &steps).shows(1, "calls Delete");
}

#[test]
fn the_finalizer_in_a_deletions_event_makes_no_cleanup_owed() {
    let handlers = [Handler { filter: Filter::SizeTwo, ..DELETE }, CREATE];
    let original = [a(Create(2)), Settle, a(Resize(4)), a(Save), a(Delete), Settle];
    play(&handlers, &[&original[..], &[a(ApplySaved), a(Delete)]].concat())
        .shows(1, "calls Delete");
}

#[test]
fn a_copy_is_owed_its_cleanup_from_its_first_call() {
    let handlers =
        [Handler { filter: Filter::SizeTwo, ..DELETE }, Handler { takes: 400, ..CREATE }];
    let original = [a(Create(2)), Settle, a(Save), a(Delete), Settle];
    let copy = [a(ApplySaved), Sleep(100), Crash(0), a(Resize(4)), Settle, a(Delete)];
    play(&handlers, &[&original[..], &copy].concat()).shows(2, "calls Delete");
}

#[test]
fn a_record_that_only_a_cleanup_needed_hides_no_creation() {
    let two = |handler| Handler { filter: Filter::SizeTwo, ..handler };
    let cleaner = Handler { cleanup: Some(Succeeds), ..RECONCILE };
    // One of these crashes comes right after the first write.
    for ms in 1..12 {
        let steps = [Settle, a(Create(4)), Sleep(ms), Crash(0), Sleep(50), a(Resize(2))];
        play(&[two(cleaner), cleaner, two(CREATE)], &steps).shows(1, "calls Create");
    }
}

#[test]
fn a_record_that_is_put_back_on_an_object_that_had_left_is_not_believed() {
    let create = Handler { filter: Filter::SizeTwo, ..CREATE };
    let steps = [a(Create(2)), Settle, a(Save), a(Resize(4)), Settle, a(Undo)];
    play(&[create], &steps).shows(2, "calls Create");
}

#[test]
fn a_reconciler_that_spins_leaves_calls_for_the_others() {
    let spinner = needs(Need::GoodSize, Trouble::Spins, RECONCILE);
    let steps = [a(Create(3)), Settle, a(Wake)];
    play(&[spinner, Handler { has_channel: true, ..RECONCILE }], &steps)
        .shows(2, "calls Reconcile h1");
}

#[test]
fn an_observers_delete_handler_gets_the_last_edit() {
    let delete = needs(Need::GoodSize, Trouble::Fails, labelled(DELETE));
    let operator = Operator { observes: true, ..Operator::new([delete]) };
    for successor in [Sleep(1), a(Create(3))] {
        play_as(operator.clone(), &[a(Create(3)), Settle, a(Resize(2)), a(Delete), successor])
            .shows(1, "calls Delete");
    }
}

#[test]
fn a_backup_from_a_deletion_is_cleaned_up_again_though_it_was_never_seen_alive() {
    let saved = [a(Create(2)), Settle, a(Delete), Settle, a(Save), a(Approve(true)), Settle];
    let again = [Crash(0), a(Restore), a(Delete), a(Approve(true))];
    play(&[DELETE, needs(Need::Approval, Trouble::Polls, DELETE)], &[&saved[..], &again].concat())
        .shows(2, "calls Delete h0");
}
