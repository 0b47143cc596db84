use std::sync::mpsc;

use hearken_supervisor::{Fatal, Supervisor};
use tokio::time::{Instant, timeout};

use crate::*;

#[tokio::test(start_paused = true)]
async fn children_stop_in_reverse_order_through_the_tree() {
    let log = Log::default();
    let inner = Supervisor::new("inner").child(log.child("b")).child(log.child("c"));
    let tree = Supervisor::new("app").child(log.child("a")).child(inner).child(log.child("d"));
    assert!(tree.run(sleep(SEC)).await.unwrap().is_clean());
    assert_eq!(log.text(), "+a +d +b +c -d -c -b -a");
}

#[tokio::test(start_paused = true)]
async fn stubborn_children_leave_time_for_the_rest_and_are_named() {
    let (log, began) = (Log::default(), Instant::now());
    let inner = Supervisor::new("inner").child(stubborn("x")).child(log.child("b"));
    let tree = Supervisor::new("app").child(stubborn("first")).child(log.child("a"));
    let report = tree.child(inner.child(stubborn("y"))).run(sleep(SEC)).await.unwrap();
    assert_eq!(report.to_string(), r#"aborted "app/inner/y", "app/inner/x", "app/first""#);
    assert_eq!(log.text(), "+a +b -b -a");
    assert!((25 * SEC..=26 * SEC).contains(&began.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_deep_failure_has_the_same_single_deadline() {
    let (log, began) = (Log::default(), Instant::now());
    let mut tree = Supervisor::new("deepest")
        .child(stubborn("s"))
        .child(Child::new("f", |_| async { Err(Fatal::new("no")) }));
    for name in ["middle", "app"] {
        tree = Supervisor::new(name).child(stubborn("s")).child(log.child(name)).child(tree);
    }
    // The stop signal arrives halfway, and must not extend the deadline.
    let error = tree.run(sleep(20 * SEC)).await.unwrap_err();
    assert_eq!(error.report().aborted, ["app/middle/deepest/s", "app/middle/s", "app/s"]);
    assert_eq!(log.text(), "+app +middle -middle -app");
    assert!(began.elapsed() <= 25 * SEC);
}

#[tokio::test(start_paused = true)]
async fn a_child_can_work_until_its_deadline_and_its_failure_is_reported() {
    let child = Child::new("c", |stop: Stop| async move {
        assert!(!stop.is_requested() && stop.deadline().is_none());
        stop.wait().await;
        tokio::time::sleep_until(stop.deadline().unwrap() - 10 * MS).await;
        Err("flush failed")
    });
    let began = Instant::now();
    let report = Supervisor::new("app").child(child.grace(3 * SEC)).run(sleep(SEC)).await.unwrap();
    assert_eq!(report.to_string(), r#"failed "app/c" ("flush failed")"#);
    assert_eq!(began.elapsed(), 3990 * MS);
}

#[tokio::test(start_paused = true)]
async fn an_endless_timeout_does_not_overflow() {
    let log = Log::default();
    let tree = Supervisor::new("app").shutdown_timeout(Duration::MAX);
    tree.child(log.child("a").grace(Duration::MAX)).run(sleep(SEC)).await.unwrap();
    assert_eq!(log.text(), "+a -a");
}

#[tokio::test(start_paused = true)]
async fn dropping_run_aborts_everything() {
    let inner = Supervisor::new("inner").child(stubborn("b"));
    let handle = inner.handle();
    let tree = Supervisor::new("app").child(stubborn("a")).child(inner);
    timeout(SEC, tree.run(pending::<()>())).await.unwrap_err();
    sleep(MS).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    assert!(handle.add(stubborn("late")).is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_blocked_thread_is_abandoned() {
    let (release, released) = mpsc::channel::<()>();
    let (blocking, blocked) = tokio::sync::oneshot::channel();
    let blocker = Child::once("blocker", move |_| async move {
        // Woken by a timer, it blocks the very worker that was driving the timers.
        sleep(100 * MS).await;
        blocking.send(()).unwrap();
        let _ = released.recv_timeout(60 * SEC);
        Exit::Ok(())
    });
    let tree = Supervisor::new("app").shutdown_timeout(SEC).child(blocker);
    let report = tree.run(blocked).await.unwrap();
    assert_eq!(report.abandoned, ["app/blocker"]);
    release.send(()).unwrap();
}
