use std::io;

use hearken_supervisor::{Budget, Fatal, Restart, State, Strategy, Supervisor};

use crate::*;

#[tokio::test(start_paused = true)]
async fn one_for_one_restarts_only_the_failed_child() {
    let log = Log::default();
    let tree = Supervisor::new("app").child(log.child("a")).child(failing("b", 2));
    let handle = tree.handle();
    let script = async {
        sleep(SEC + 10 * MS).await;
        assert_eq!(handle.health()[1].state, State::Restarting);
        sleep(10 * SEC).await;
        let b = handle.health().remove(1);
        assert_eq!((&*b.path, b.state, b.restarts), ("app/b", State::Running, 2));
        assert_eq!(b.last_error.as_deref(), Some("boom"));
    };
    assert!(tree.run(script).await.unwrap().is_clean());
    assert_eq!(log.text(), "+a -a");
}

#[tokio::test(start_paused = true)]
async fn one_for_all_stops_in_reverse_and_starts_in_order() {
    let log = Log::default();
    let tree = Supervisor::new("app")
        .strategy(Strategy::OneForAll)
        .child(log.child("a"))
        .child(failing("b", 1))
        .child(log.child("c"))
        .child(log.child("kept").restart(Restart::Never));
    tree.run(sleep(10 * SEC)).await.unwrap();
    assert_eq!(log.text(), "+a +c +kept -c -a +a +c -kept -c -a");
}

#[tokio::test(start_paused = true)]
async fn a_stop_during_a_group_restart_starts_nothing() {
    let log = Log::default();
    let tree = Supervisor::new("app").strategy(Strategy::OneForAll);
    let tree = tree.child(log.child("a")).child(log.child("b")).child(failing("c", 1));
    assert!(tree.run(sleep(1500 * MS)).await.unwrap().is_clean());
    assert_eq!(log.text(), "+a +b -b -a");
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_restarts_the_subtree_and_then_ends_the_root() {
    let log = Log::default();
    let once = Budget::new(1, 60 * SEC);
    let inner = Supervisor::new("inner").budget(once).child(log.child("a")).child(failing("b", 9));
    let tree = Supervisor::new("app").budget(once).child(log.child("z")).child(inner);
    let error = tree.run(pending::<()>()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"task "app/inner/b" failed after 3 restarts"#);
    assert_eq!(error.into_cause().to_string(), "boom");
    assert_eq!(log.text(), "+z +a -a +a -a -z");
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_a_failure_even_before_the_future_exists() {
    fn start(_: Stop) -> std::future::Ready<Exit> {
        panic!("bad {}", 7)
    }
    let tree = Supervisor::new("app").child(Child::new("p", start));
    let error = tree.run(pending::<()>()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"task "app/p" failed after 5 restarts"#);
    assert_eq!(error.into_cause().to_string(), "panicked: bad 7");
}

#[tokio::test(start_paused = true)]
async fn a_fatal_error_reaches_the_caller_with_no_restart() {
    let log = Log::default();
    let denied = || Fatal::new(io::Error::from(io::ErrorKind::PermissionDenied));
    let fatal = Child::new("f", move |_| async move { Err(denied()) });
    let inner = Supervisor::new("inner").child(log.child("a")).child(fatal);
    let error = Supervisor::new("app").child(inner).run(pending::<()>()).await.unwrap_err();
    assert_eq!(error.path(), "app/inner/f");
    let error = error.downcast::<std::fmt::Error>().unwrap_err();
    assert_eq!(error.downcast::<io::Error>().unwrap().kind(), io::ErrorKind::PermissionDenied);
    assert_eq!(log.text(), "+a -a");
}

#[tokio::test(start_paused = true)]
async fn a_tree_with_an_interrupted_once_child_is_not_restarted() {
    let once = Child::once("once", |stop: Stop| async move {
        stop.await;
        Exit::Ok(())
    });
    let inner = Supervisor::new("inner").child(once).child(failing("b", 1).restart(Restart::Never));
    let error = Supervisor::new("app").child(inner).run(sleep(60 * SEC)).await.unwrap_err();
    assert_eq!(error.to_string(), r#"task "app/inner/b" failed"#);
}

#[tokio::test(start_paused = true)]
async fn a_tree_restarts_without_its_finished_once_child() {
    let once = Child::once("once", |_| async { Exit::Ok(()) });
    let inner = Supervisor::new("inner").child(once).child(failing("b", 1).restart(Restart::Never));
    let tree = Supervisor::new("app").child(inner);
    let handle = tree.handle();
    let script = async {
        sleep(60 * SEC).await;
        let seen: Vec<_> = handle.health().iter().map(|c| (c.state, c.restarts)).collect();
        assert_eq!(seen, [(State::Running, 1), (State::Finished, 0), (State::Running, 1)]);
    };
    tree.run(script).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_always_restarts_after_success() {
    let quick = |name| Child::new(name, |_| async { Exit::Ok(()) });
    let tree = Supervisor::new("app").child(quick("a")).child(quick("b").restart(Restart::Always));
    let error = tree.run(pending::<()>()).await.unwrap_err();
    assert_eq!(error.to_string(), r#"task "app/b" failed after 5 restarts"#);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_never_escalates_fails_alone() {
    let fatal = Child::new("f", |_| async { Err(Fatal::new("no")) });
    let tree = Supervisor::new("app").budget(Budget::new(0, SEC));
    let tree = tree.child(failing("a", 100).never_escalate()).child(fatal.never_escalate());
    let handle = tree.handle();
    let script = async {
        sleep(2000 * SEC).await;
        let seen: Vec<_> = handle.health().iter().map(|c| (c.state, c.restarts)).collect();
        assert_eq!(seen, [(State::Running, 100), (State::Failed, 0)]);
    };
    tree.run(script).await.unwrap();
}
