use hearken_supervisor::{Ended, Supervisor};
use tokio::time::Instant;

use crate::*;

#[tokio::test(start_paused = true)]
async fn children_are_added_and_removed_before_the_run() {
    let (log, tree) = (Log::default(), Supervisor::new("app"));
    let handle = tree.handle();
    handle.add(log.child("a")).unwrap();
    let b = handle.add(log.child("b")).unwrap();
    assert_eq!(handle.remove(b).await, Ended::NotRunning);
    tree.run(sleep(SEC)).await.unwrap();
    assert_eq!(log.text(), "+a -a");
    assert!(handle.add(log.child("c")).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_removal_tells_how_the_child_ended() {
    let (log, tree) = (Log::default(), Supervisor::new("app"));
    let handle = tree.handle();
    let sulky = Child::new("sulky", |stop: Stop| async move {
        stop.await;
        Err("no")
    });
    let script = async {
        for (child, runs, ended, takes) in [
            (log.child("a"), SEC, Ended::Stopped, SEC),
            (stubborn("b").grace(3 * SEC), SEC, Ended::Aborted, 3 * SEC),
            (sulky, SEC, Ended::Failed("no".into()), Duration::ZERO),
            (failing("backing off", 1), SEC + 10 * MS, Ended::NotRunning, Duration::ZERO),
            (Supervisor::new("t").child(log.child("c")).into(), SEC, Ended::Stopped, SEC),
        ] {
            let id = handle.add(child).unwrap();
            sleep(runs).await;
            let began = Instant::now();
            assert_eq!((handle.remove(id).await, began.elapsed()), (ended, takes));
            assert_eq!(handle.remove(id).await, Ended::NotRunning);
            assert_eq!(handle.health(), []);
        }
    };
    assert!(tree.run(script).await.unwrap().is_clean());
}

#[tokio::test(start_paused = true)]
async fn an_abort_or_a_shutdown_overtakes_a_slow_removal() {
    let (tree, began) = (Supervisor::new("app"), Instant::now());
    let handle = tree.handle();
    let [a, b] = ["a", "b"].map(|name| handle.add(stubborn(name).grace(999 * SEC)).unwrap());
    let mut removal = None;
    let script = async {
        sleep(SEC).await;
        let first = handle.remove(a);
        removal = Some(handle.remove(b));
        sleep(SEC).await;
        assert_eq!((handle.abort(a).await, first.await), (Ended::Aborted, Ended::Aborted));
    };
    assert_eq!(tree.run(script).await.unwrap().aborted, ["app/b"]);
    assert_eq!(removal.unwrap().await, Ended::Aborted);
    assert!(began.elapsed() <= 27 * SEC);
}

#[tokio::test(start_paused = true)]
async fn thousands_end_without_a_trace_or_stop_together() {
    let (log, jobs) = (Log::default(), Supervisor::new("jobs").stop_concurrently());
    let (handle, captured, began) = (jobs.handle(), Arc::new(()), Instant::now());
    let script = async {
        for _ in 0..3000 {
            let captured = captured.clone();
            let job = move |_| {
                let _ = &captured;
                async { Exit::Ok(()) }
            };
            handle.add(Child::new("short", job)).unwrap();
            handle.add(log.child("long")).unwrap();
        }
        sleep(SEC).await;
        assert_eq!((handle.child_count(), Arc::strong_count(&captured)), (3000, 1));
    };
    assert!(Supervisor::new("app").child(jobs).run(script).await.unwrap().is_clean());
    assert_eq!(log.text().matches("-long").count(), 3000);
    assert_eq!(began.elapsed(), 2 * SEC);
}

#[tokio::test(start_paused = true)]
async fn added_children_survive_a_restart_of_their_tree() {
    let log = Log::default();
    let inner = failing("f", 1).restart(hearken_supervisor::Restart::Never);
    let inner = Supervisor::new("inner").child(inner);
    inner.handle().add(log.child("a")).unwrap();
    Supervisor::new("app").child(inner).run(sleep(10 * SEC)).await.unwrap();
    assert_eq!(log.text(), "+a -a +a -a");
}
