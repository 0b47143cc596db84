//! The drills on load at a small size, for their outcomes alone, and the order of the queue.

use std::{sync::Arc, time::Duration};

use hearken::{Action, Context, Index, Lookup, Reconcile};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{
    Lab, Result, Widget,
    drill::{Drill, Sheet},
    until,
};
use kube::ResourceExt as _;
use serde_json::json;
use tokio::time::sleep;

use crate::rig::{Diary, during, embedded, in_styles};

in_styles!(a_backlog_and_endless_edits_both_get_handled: handlers, reconcile, observe);
async fn a_backlog_and_endless_edits_both_get_handled(style: &'static str) -> Result<()> {
    Drill::backlog(style, 150).run(Sheet::default()).await.map(drop)
}

in_styles!(relists_and_passing_names_leave_nothing_behind: handlers, reconcile, observe);
async fn relists_and_passing_names_leave_nothing_behind(style: &'static str) -> Result<()> {
    Drill::churn(style, 60).run(Sheet::default()).await.map(drop)
}

#[tokio::test]
async fn objects_that_overflow_a_page_are_each_seen_once() -> Result<()> {
    Drill::large_objects(20).run(Sheet::default()).await.map(drop)
}

#[tokio::test]
async fn an_edit_during_a_reconcile_goes_ahead_of_the_backlog() -> Result<()> {
    const BACKLOG: usize = 30;
    let (lab, diary, sizes) = (Lab::start().await?, Diary::default(), Lookup::new());
    lab.widgets().create_many("later", BACKLOG, json!({ "spec": { "size": 0 } })).await?;
    // The newest is called first, while the whole backlog still waits.
    lab.widgets().create("a", 1).await?;
    let (noted, seen) = (diary.clone(), sizes.clone());
    let reconcile = move |widget: Arc<Widget>, _: Context| {
        let (diary, sizes) = (noted.clone(), seen.clone());
        async move {
            diary.note(format!("size {}", widget.spec.size));
            if widget.spec.size == 1 {
                until("the edit has arrived", || sizes.get("a") == [2]).await?;
                sleep(Duration::from_millis(100)).await;
            }
            Ok(Action::await_change())
        }
    };
    let operator = (embedded(&lab).await?.on(Reconcile::new("reconcile", reconcile)))
        .on(Index::filling("sizes", &sizes, |w: &Widget| [(w.name_any(), w.spec.size)]))
        .settings(|settings| (settings.workers, settings.slow_workers) = (1, 0));
    during(operator, async {
        diary.saw("size 1", 1).await?;
        lab.widgets().resize("a", 2).await?;
        diary.saw("size 2", 1).await?;
        diary.saw("size 0", BACKLOG).await
    })
    .await?;
    let lines = diary.lines();
    let between = lines.iter().skip_while(|l| *l != "size 1").take_while(|l| *l != "size 2");
    // The backlog gets one turn in four.
    assert!(between.skip(1).count() <= 1, "{lines:?}");
    Ok(())
}

#[tokio::test]
async fn only_changes_run_far_ahead_of_the_first_list() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    // One more than a page.
    lab.widgets().create_many("w", 501, json!({ "spec": { "size": 1 } })).await?;
    let later_pages = Matcher::list().when(|request| request.query("continue").is_some());
    let rule = lab.balancer().inject(later_pages, Fault::delay_request(Duration::from_secs(600)));
    let operator = lab.operator().standalone().args(["--style", "reconcile"]).spawn()?;

    // With a turn and two writes each, 85 objects use up the allowance. 32 more may be under way.
    operator.nth_call("the first page is begun", 85, |_| true).await?;
    sleep(Duration::from_secs(3)).await;
    let calls = operator.count(|_| true);
    assert!(calls <= 117, "there were {calls} calls");

    // A list is sorted by name, so no page has had this one.
    lab.widgets().create("z", 1).await?;
    lab.widgets().handled("z", 1).await?;
    lab.widgets().resize("z", 2).await?;
    lab.widgets().handled("z", 2).await?;
    rule.lift();
    operator.nth_call("all are handled", 503, |_| true).await?;
    assert_eq!(operator.history("z"), ["create 1", "update 2"]);
    Ok(())
}
