//! Fixed scripts in which the work moves between replicas that are alive.

use hearken_simulation::{
    Action::*,
    Conduct, Fault, Handler, Operator,
    Step::{self, *},
    Style,
};

use crate::scenarios::{Played, play_as};

const UPDATE: Handler = Handler { takes: 400, ..Handler::new(Style::Update) };

/// Two replicas, of which the first came first and has seen Widget `a`.
fn play(shards: u32, handler: Handler, steps: &[Step]) -> Played {
    let operator = Operator { shards: Some(shards), ..Operator::new([handler]) };
    let start = [Sleep(500), Start(1), User("a", Create(1)), Settle];
    play_as(operator, &[&start[..], steps].concat())
}

fn resize(size: i64) -> Step {
    User("a", Resize(size))
}

#[test]
fn a_laptop_gets_the_work_after_the_running_call_and_gives_it_back() {
    for (shards, end) in [(1, Stop(2)), (1, Crash(2)), (2, Stop(2)), (2, Crash(2))] {
        let steps = [resize(2), Sleep(100), TakeOver(2), Settle, resize(4), Settle, end, resize(5)];
        play(shards, UPDATE, &steps).shows(1, "p2 calls Update").shows(3, "calls Update");
    }
}

#[test]
fn a_deaf_replicas_edit_is_handled_by_the_other_within_thirty_seconds() {
    for shards in [1, 2] {
        // One of them has the Widget. The second edit would hide the first from a late handler.
        for deaf in [0, 1] {
            let fault = FaultAt(deaf, Fault::Deaf, 60_000);
            play(shards, UPDATE, &[fault, Sleep(100), resize(2), Sleep(30_000), resize(4)])
                .shows(2, "calls Update");
        }
    }
}

#[test]
fn the_lease_stays_where_it_is_when_all_are_deaf() {
    play(1, UPDATE, &[Fault(Fault::Deaf, 90_000), Sleep(100), resize(2)]).shows(1, "owns shard");
}

#[test]
fn a_leader_with_a_hung_call_cancels_it_and_releases_before_it_exits() {
    let hung = Handler { conduct: Conduct::HangsAtFirst, timeout: 60_000, ..UPDATE };
    play(1, hung, &[resize(2), Sleep(1000), Stop(0)])
        .shows(1, "p0 h0 on a: Cancelled")
        .shows(1, "p0 exits")
        .shows(1, "p1 calls Update");
}

#[test]
fn a_second_laptop_gets_the_work_when_the_first_is_killed() {
    let steps = [TakeOver(2), Settle, TakeOver(3), Settle, resize(2), Settle, Crash(2), resize(4)];
    play(2, UPDATE, &steps).shows(1, "p2 calls Update").shows(1, "p3 calls Update");
}
