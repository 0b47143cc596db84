//! Stories of one object, a second to a line, each of which keeps the rules or breaks one.

use jiff::Timestamp;
use serde_json::json;

use self::Line::*;
use super::{
    Style::{self, Handlers, Observe, Reconcile},
    check::{Breach, Breach::*, check},
    evidence::{Break, Evidence, How, Restore, Stored},
};

#[derive(Clone, Copy)]
enum Line {
    /// The cluster holds this size, and this record. A record of 0 is none.
    Holds(i64, i64),
    Deleting,
    Gone,
    /// A process makes a whole call.
    Calls(u32, &'static str, i64),
    Begins(u32, &'static str, i64),
    Killed(u32),
    LosesLease(u32),
    /// etcd goes back to this size and record.
    Restored(i64, i64),
}

fn judge(style: Style, leases: bool, story: &[&[Line]]) -> Vec<Breach> {
    let mut evidence = Evidence { style, leases, newest: 1, ..Evidence::default() };
    let mut now: Option<Stored> = None;
    for (second, line) in (0..).zip(story.concat()) {
        let at = Timestamp::from_second(second).unwrap();
        let base = Stored { seen: at, uid: "u".into(), ..now.clone().unwrap_or_default() };
        match line {
            Holds(size, record) | Restored(size, record) => {
                let recorded = Some(record).filter(|record| *record > 0);
                let version = second.to_string();
                now = Some(Stored { size, status: recorded, recorded, version, ..base });
                evidence.history.extend(now.clone());
                if let Restored(..) = line {
                    evidence.restores.push(Restore { at, objects: Vec::from_iter(now.clone()) });
                }
            }
            Deleting => {
                now = Some(Stored { deleting: true, ..base });
                evidence.history.extend(now.clone());
            }
            Gone => {
                evidence.history.push(Stored { cleaned: true, ..base });
                now = None;
            }
            Calls(pid, handler, size) | Begins(pid, handler, size) => {
                let mut text = json!({
                    "event": "start", "time": at, "handler": handler, "name": "a", "uid": "u",
                    "size": size, "version": base.version, "pid": pid,
                });
                evidence.trace(&text.to_string()).unwrap();
                if let Calls(..) = line {
                    (text["event"], text["ok"]) = (json!("end"), json!(true));
                    evidence.trace(&text.to_string()).unwrap();
                }
            }
            Killed(pid) => {
                evidence.breaks.push(Break { pid, at, how: How::Killed });
                evidence.newest = pid + 1;
            }
            LosesLease(pid) => evidence.breaks.push(Break { pid, at, how: How::LostLease }),
        }
    }
    check(&evidence, now.as_slice()).iter().map(|finding| finding.breach).collect()
}

const CREATED: &[Line] = &[Holds(1, 0), Calls(1, "create", 1), Holds(1, 1)];
const UPDATED: &[Line] = &[Holds(2, 1), Calls(1, "update", 2), Holds(2, 2)];
const DELETED: &[Line] = &[Deleting, Calls(1, "delete", 2), Gone];

fn alone(story: &[&[Line]]) -> Vec<Breach> {
    judge(Handlers, false, story)
}

#[test]
fn an_ordinary_life_passes() {
    for style in [Handlers, Reconcile, Observe] {
        assert_eq!(judge(style, false, &[CREATED, UPDATED]), []);
        assert_eq!(judge(style, false, &[CREATED, UPDATED, DELETED]), []);
        assert_eq!(judge(style, false, &[&[Holds(1, 0), Gone]]), []);
    }
}

#[test]
fn a_missed_final_version_is_found() {
    for style in [Handlers, Reconcile, Observe] {
        assert_eq!(judge(style, false, &[CREATED, &[Holds(2, 1)]]), [MissedVersion]);
        assert_eq!(judge(style, false, &[CREATED, &[Holds(2, 2)]]), [MissedVersion]);
    }
    assert_eq!(alone(&[CREATED, &UPDATED[..2]]), [MissedVersion]);
    assert_eq!(alone(&[CREATED, &UPDATED[..2], &[Restored(1, 1)]]), [MissedVersion]);
}

#[test]
fn a_missed_deletion_is_found() {
    for style in [Handlers, Reconcile, Observe] {
        assert_eq!(judge(style, false, &[CREATED, &[Gone]]), [MissedDeletion]);
    }
    assert_eq!(alone(&[CREATED, &[Killed(1), Gone]]), [MissedDeletion]);
    assert_eq!(alone(&[CREATED, DELETED, &[Restored(1, 1), Deleting, Gone]]), [MissedDeletion]);
}

#[test]
fn a_stuck_finalizer_and_a_false_deletion_are_found() {
    assert_eq!(alone(&[CREATED, &DELETED[..2]]), [StuckFinalizer]);
    assert_eq!(alone(&[CREATED, &[Calls(1, "delete", 1)]]), [FalseDeletion]);
}

#[test]
fn a_repeat_with_no_excuse_is_found() {
    for style in [Handlers, Reconcile, Observe] {
        assert_eq!(judge(style, false, &[&CREATED[..2], &CREATED[1..]]), [Repeat]);
        assert_eq!(judge(style, false, &[CREATED, &[Calls(1, "update", 1)]]), [Repeat]);
        assert_eq!(judge(style, false, &[CREATED, &DELETED[..2], &DELETED[1..]]), [Repeat]);
    }
}

#[test]
fn a_kill_excuses_only_what_that_process_had_not_recorded() {
    let again: &[Line] = &[Killed(1), Calls(2, "create", 1), Holds(1, 1)];
    assert_eq!(alone(&[&CREATED[..2], again]), []);
    assert_eq!(alone(&[CREATED, again]), [Repeat]);
    assert_eq!(judge(Handlers, true, &[CREATED, again]), [Repeat]);
    assert_eq!(alone(&[&CREATED[..2], &[Killed(7)], &CREATED[1..]]), [Repeat]);
}

#[test]
fn a_lost_lease_excuses_only_what_was_not_recorded() {
    assert_eq!(judge(Handlers, true, &[&CREATED[..2], &[LosesLease(1)], &CREATED[1..]]), []);
    assert_eq!(judge(Handlers, true, &[CREATED, &[LosesLease(1)], &CREATED[1..]]), [Repeat]);
}

#[test]
fn a_restore_excuses_only_what_it_undid() {
    assert_eq!(alone(&[CREATED, UPDATED, &[Restored(2, 1)], &UPDATED[1..]]), []);
    assert_eq!(alone(&[CREATED, UPDATED, &[Restored(1, 1), Calls(1, "update", 1)]]), []);
    let back: &[Line] = &[Calls(1, "update", 1)];
    assert_eq!(alone(&[CREATED, UPDATED, &[Restored(1, 0)], &CREATED[1..], back]), []);
    assert_eq!(alone(&[CREATED, UPDATED, &[Restored(1, 1)], back, back]), [Repeat]);
    assert_eq!(alone(&[CREATED, UPDATED, &[Restored(2, 2)], &UPDATED[1..]]), [Repeat]);
}

#[test]
fn an_observer_forgets_at_a_kill_and_must_then_see_everything_again() {
    let observe = |end: &[Line]| judge(Observe, false, &[CREATED, &[Killed(1)], end]);
    assert_eq!(observe(&[Gone]), []);
    assert_eq!(observe(&[Calls(2, "create", 1)]), []);
    assert_eq!(observe(&[]), [MissedVersion]);
}

#[test]
fn two_replicas_on_one_object_are_found() {
    let first: &[Line] = &[Holds(1, 0), Begins(1, "create", 1)];
    let second: &[Line] = &[Calls(2, "create", 1), Holds(1, 1)];
    assert_eq!(judge(Handlers, true, &[first, second]), [Overlap]);
    assert_eq!(judge(Handlers, true, &[first, &[LosesLease(1)], second]), [Overlap]);
    assert_eq!(judge(Handlers, true, &[first, &[Killed(1)], second]), []);
}
