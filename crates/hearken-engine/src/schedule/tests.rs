//! The scheduler alone, with a worker that only takes the news.

use std::time::Duration;

use hearken_watch::RawObject;
use serde_json::json;

use super::*;
use crate::{
    model::{EventType, Name, Next, Notice, Reason, Wait},
    object::Input,
};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

fn key(name: &str) -> Key {
    Key { kind: KindId(0), name: Name::new(None, name) }
}

fn deliver(scheduler: &mut Scheduler<()>, name: &str, version: u64, class: Class) {
    let metadata = json!({ "name": name, "uid": name, "resourceVersion": version.to_string(), "generation": version });
    let raw =
        RawObject::from_resource(&json!({ "apiVersion": "v1", "kind": "X", "metadata": metadata }));
    let notice = Notice::Version { raw: raw.unwrap(), listed: class == Class::Backlog };
    scheduler.deliver((key(name), 0), notice, class, Default::default(), NOW);
}

/// Gives each turn's name, class and news.
fn work_off(scheduler: &mut Scheduler<()>, now: Timestamp) -> Vec<(String, Class, Vec<Input>)> {
    let next = || {
        let turn = scheduler.take(|_, _, _| true, |_| true, now).ok()?;
        let told = (turn.key.name.to_string(), turn.class, scheduler.news(&turn.key, &turn.life));
        scheduler.put(turn, Verdict::Wait(Wait::default()), now);
        Some(told)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn waking_every_object_unpacks_none_and_queues_each_once() {
    let mut scheduler = Scheduler::new("op.io");
    scheduler.begin_term(0, NOW);
    let names = Vec::from_iter((1..=1000).map(|number| number.to_string()));
    names.iter().for_each(|name| deliver(&mut scheduler, name, 1, Class::Backlog));
    work_off(&mut scheduler, NOW);

    let (before, by) = (scheduler.table.unpackings, "a namespace".into());
    for name in names.iter().cycle().take(5000) {
        scheduler.wake(&key(name), 0, &by, Class::Backlog, NOW);
    }
    assert_eq!((scheduler.table.unpackings, scheduler.table.unpacked()), (before, 0));
    let turns = work_off(&mut scheduler, NOW);
    assert!(
        turns.len() == 1000
            && turns.iter().all(|(.., news)| matches!(news[..], [Input::Woken { .. }]))
    );
}

#[test]
fn a_new_term_lists_every_object_and_begins_with_the_recent_edits() {
    for (delay, first) in [(30, Class::Fresh), (90, Class::Backlog)] {
        let mut scheduler = Scheduler::new("op.io");
        for (name, version, class) in
            [("a", 1, Class::Backlog), ("z", 2, Class::Backlog), ("m", 3, Class::Fresh)]
        {
            deliver(&mut scheduler, name, version, class);
        }
        assert!(work_off(&mut scheduler, NOW).is_empty());

        let now = NOW + Duration::from_secs(delay);
        scheduler.begin_term(0, now);
        let turns = work_off(&mut scheduler, now);
        let order = Vec::from_iter(turns.iter().map(|(name, class, _)| (name.as_str(), *class)));
        assert_eq!(order, [("m", first), ("z", Class::Backlog), ("a", Class::Backlog)]);
        assert!(
            turns
                .iter()
                .all(|(.., news)| matches!(news[..], [_, Input::Event(EventType::Listed, _)]))
        );
    }
}

#[test]
fn what_the_caller_keeps_is_handed_back_and_never_dropped_here() {
    let mut scheduler = Scheduler::new("op.io");
    scheduler.begin_term(0, NOW);
    deliver(&mut scheduler, "a", 1, Class::Fresh);
    let mut turn = scheduler.take(|_, _, _| true, |_| false, NOW).ok().unwrap();
    turn.extras = Some(Box::new(()));
    scheduler.put(turn, Verdict::Wait(Wait::default()), NOW);
    scheduler.end_term(0, NOW);
    assert!(matches!(scheduler.take_effects().ended[..], [(_, Some(_))]));
}

#[test]
fn a_failing_handler_shows_again_once_the_write_that_hid_it_has_landed() {
    let mut scheduler = Scheduler::new("op.io");
    scheduler.begin_term(0, NOW);
    deliver(&mut scheduler, "a", 1, Class::Fresh);
    let turn = scheduler.take(|_, _, _| true, |_| false, NOW).ok().unwrap();
    let trouble = Some(Reason::WriteFailing.because("denied"));
    scheduler.put(turn, Verdict::Wait(Wait { trouble, ..Wait::default() }), NOW);

    scheduler.written(&key("a"), Some(Reason::Failing.because("no luck")), NOW);
    let (trouble, _) = scheduler.standing(&key("a"), NOW).trouble.unwrap();
    assert_eq!(trouble.reason, Reason::Failing);
}

#[test]
fn nothing_is_due_while_a_worker_has_the_only_object() {
    let (mut scheduler, later) = (Scheduler::new("op.io"), NOW + Duration::from_secs(5));
    scheduler.begin_term(0, NOW);
    deliver(&mut scheduler, "a", 1, Class::Fresh);
    assert_eq!(scheduler.next_due(), Some(Timestamp::MIN));

    let turn = scheduler.take(|_, _, _| true, |_| false, NOW).ok().unwrap();
    scheduler.code_begins(&key("a"), &turn.life);
    scheduler.written(&key("a"), None, NOW);
    scheduler.news(&key("a"), &turn.life);
    assert_eq!(scheduler.next_due(), None);

    scheduler.put(turn, Verdict::Wait(Wait { next: Next::At(later), trouble: None }), NOW);
    assert_eq!(scheduler.next_due(), Some(later));
}

#[test]
fn a_pause_holds_each_change_once_and_none_is_late_for_it() {
    let (limit, hour) = (Duration::from_secs(10), Duration::from_secs(3600));
    let mut scheduler = Scheduler::new("op.io");
    scheduler.begin_term(0, NOW);
    scheduler.pause(NOW);
    for (name, version) in [("a", 1), ("b", 2), ("a", 3)] {
        deliver(&mut scheduler, name, version, Class::Fresh);
        scheduler.readmit(|_, _, _| true);
        assert!(work_off(&mut scheduler, NOW).is_empty());
    }
    let load = scheduler.load(limit, NOW + hour);
    assert_eq!(load.queues[Class::Fresh as usize], (2, Duration::ZERO));
    assert_eq!(load.states[&KindId(0)][Reason::Paused.state()], 2);

    scheduler.resume(NOW + hour);
    scheduler.readmit(|_, _, _| true);
    let later = NOW + hour + limit;
    assert_eq!(scheduler.load(limit, later).queues[Class::Fresh as usize], (2, limit));
    assert_eq!(work_off(&mut scheduler, later).len(), 2);
}

#[test]
fn an_unwritten_result_is_counted_and_readmitted_in_a_pause() {
    let mut scheduler = Scheduler::<()>::new("op.io");
    scheduler.begin_term(0, NOW);
    deliver(&mut scheduler, "a", 1, Class::Fresh);
    let mut turn = scheduler.take(|_, _, _| true, |_| false, NOW).ok().unwrap();
    scheduler.news(&key("a"), &turn.life);
    scheduler.pause(NOW);
    assert_eq!(scheduler.unwritten(), 0);

    turn.life.memory = Memory::with_unwritten_result();
    let wait = Wait { next: Next::Turn(Class::Fresh), trouble: None };
    scheduler.put(turn, Verdict::Wait(wait), NOW);
    assert!(scheduler.take(|_, _, _| false, |_| false, NOW).is_err());
    assert_eq!(scheduler.unwritten(), 1);
    scheduler.readmit(|_, _, _| true);
    assert!(scheduler.take(|_, _, _| true, |_| false, NOW).is_ok());
}
