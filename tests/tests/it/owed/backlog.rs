//! Among many objects, what has changed goes first, and none holds up the rest.

use std::sync::{Arc, OnceLock, mpsc};

use hearken::{Action, Context, Create, Delete, Operator, Reconcile, Registry, Update};
use hearken_tests::{Gap, Lab, Result, Widget, Widgets};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt as _;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

const UNCHANGED: usize = 24;
/// They are the last by name. There are two, so that one waits while the other has the worker.
const CHANGED: [&str; 2] = ["y", "z"];

/// Notes the Widget's name, and keeps its worker until the gate is open.
async fn occupy(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, widget.name_any());
    gate(&cx).opened().await;
    tokio::time::sleep(SOON / 2).await;
    Ok(())
}

fn reconciler() -> Reconcile<Widget> {
    Reconcile::new("occupy", |widget, cx| async {
        occupy(widget, cx).await.map(|()| Action::await_change())
    })
}

fn with_one_worker(operator: Operator, gate: &Gate) -> Operator {
    operator.state(gate.clone()).on(reconciler()).settings(|settings| {
        (settings.workers, settings.slow_workers, settings.queue_alarm) = (1, 0, SOON * 4);
    })
}

async fn populate(widgets: &Widgets) -> Result<()> {
    for name in CHANGED {
        widgets.create(name, 1).await?;
    }
    widgets.create_many("unchanged", UNCHANGED, json!({ "spec": { "size": 1 } })).await
}

/// Opens the gate, and expects the changed Widgets well ahead of most others.
async fn expect_changed_first(journal: &Journal, gate: &Gate) -> Result<()> {
    gate.open();
    let first = journal.take(UNCHANGED / 3).await[..UNCHANGED / 3].to_vec();
    assert!(CHANGED.iter().all(|name| first.iter().any(|call| call == name)), "{first:?}");
    Ok(())
}

#[tokio::test]
async fn a_first_list_is_worked_newest_first_and_raises_no_alarm() -> Result<()> {
    let ((lab, operator, journal), gate) = (set_up().await?, Gate::default());
    populate(&lab.widgets()).await?;
    for name in CHANGED {
        lab.widgets().resize(name, 2).await?;
    }
    let (operator, reports) = with_reports(&lab, with_one_worker(operator, &gate))?;
    run(operator, async {
        reports.stays_ready().await?;
        expect_changed_first(&journal, &gate).await
    })
    .await
}

in_styles!(a_change_in_downtime_goes_first_and_is_alarmed: generation, condition, baseline, deletion);
async fn a_change_in_downtime_goes_first_and_is_alarmed(evidence: &str) -> Result<()> {
    let ((lab, first, journal), gate) = (set_up().await?, Gate::default());
    let widgets = lab.widgets();
    let handlers = || match evidence {
        "baseline" => Registry::new().on(Update::new("update", occupy)),
        "deletion" => Registry::new().on(Delete::new("delete", occupy)),
        _ => Registry::new(),
    };
    let observed = match evidence {
        "generation" => json!({ "observedGeneration": 1 }),
        "condition" => json!({ "conditions": [{ "type": "Ready", "observedGeneration": 1 }] }),
        _ => json!({ "size": 1 }),
    };
    let unchanged = || (0..UNCHANGED).map(|index| format!("unchanged-{index}"));
    populate(&widgets).await?;
    if matches!(evidence, "baseline" | "deletion") {
        run(first.on(handlers()), async {
            for name in unchanged().chain(CHANGED.map(String::from)) {
                stored(&lab, &name, "format").await?;
            }
            Ok(())
        })
        .await?;
    }

    for name in CHANGED {
        set_status(&lab, name, observed.clone()).await?;
        match evidence {
            "deletion" => widgets.delete(name).await?,
            _ => drop(widgets.resize(name, 2).await?),
        }
    }
    // This makes the changed ones the oldest by version.
    for name in unchanged() {
        set_status(&lab, &name, observed.clone()).await?;
    }
    let second = with_one_worker(successor(&lab, &journal).await?.on(handlers()), &gate);
    let (second, probes) = with_probes(second)?;
    run(second, async {
        let alarmed = answers(probes, "/readyz", 500, "[-]queue").await;
        expect_changed_first(&journal, &gate).await?;
        alarmed
    })
    .await
}

#[tokio::test]
async fn an_edit_that_a_standby_saw_goes_first_and_is_alarmed() -> Result<()> {
    let (lab, gate) = (Lab::start().await?, Gate::default());
    let (first, second) = (Journal::default(), Journal::default());
    populate(&lab.widgets()).await?;
    let leader = replica(&lab, &first).await?.on(Reconcile::<Widget>::new("occupy", idle));
    let (leader, leaders_probes) = with_probes(leader)?;
    let (standby, probes) = with_probes(with_one_worker(replica(&lab, &second).await?, &gate))?;
    let edit = async {
        for name in CHANGED {
            lab.widgets().resize(name, 2).await?;
        }
        second.quiet().await
    };
    let leads = answers(leaders_probes, "/metrics", 200, "hearken_shards_held 1");
    fail_over([leader, standby], leads, edit, async {
        let alarmed = answers(probes, "/readyz", 500, "[-]queue").await;
        expect_changed_first(&second, &gate).await?;
        alarmed
    })
    .await
}

#[tokio::test]
async fn a_list_of_many_watched_objects_costs_each_object_few_calls() -> Result<()> {
    const WIDGETS: usize = 10;
    let (lab, gate) = (Lab::builder().balancer().start().await?, Gate::default());
    let (operator, journal) = operator(&lab).await?;
    gate.open();
    run(operator.state(gate).on(reconciler().watches_all::<ConfigMap>()), async {
        lab.widgets().create_many("w", WIDGETS, json!({ "spec": { "size": 1 } })).await?;
        assert_eq!(journal.take(WIDGETS).await.len(), WIDGETS);
        let gap = Gap::open(&lab, &["configmaps"]).await?;
        for index in 0..60 {
            put_config_map(&lab, &format!("m-{index}"), json!({})).await?;
        }
        gap.close();
        for index in 0..WIDGETS {
            journal.saw(&format!("w-{index}"), 1).await?;
        }
        tokio::time::sleep(SOON * 20).await;
        let calls = journal.lines().len();
        assert!(calls <= WIDGETS * 5, "there were {calls} calls");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_memo_that_blocks_when_it_is_dropped_stalls_no_other_object() -> Result<()> {
    /// The test lets go by dropping the sender.
    struct Brake(Mutex<mpsc::Receiver<()>>, Journal);
    #[derive(Default)]
    struct Memo(OnceLock<Arc<Brake>>);
    impl Drop for Memo {
        fn drop(&mut self) {
            if let Some(Brake(released, journal)) = self.0.get().map(Arc::as_ref) {
                journal.note("dropping");
                // With a limit, so that an operator that is stalled can still fail the test.
                let wait = || released.lock().recv_timeout(hearken_tests::PATIENCE);
                let _either_way = tokio::task::block_in_place(wait);
                journal.note("dropped");
            }
        }
    }
    async fn remember(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if widget.name_any() == "slow" {
            cx.memo::<Memo>().0.get_or_init(|| cx.state().unwrap());
        }
        log(widget, cx).await
    }
    let ((lab, operator, journal), (release, released)) = (set_up().await?, mpsc::channel());
    let operator = operator.state(Brake(Mutex::new(released), journal.clone()));
    run(operator.on(Create::new("create", remember)), async {
        let _release = release;
        lab.widgets().create("slow", 1).await?;
        journal.next(&["create slow"]).await?;
        stored(&lab, "slow", "done").await?;
        journal.quiet().await?;
        lab.widgets().delete("slow").await?;
        journal.next(&["dropping"]).await?;
        lab.widgets().create("other", 1).await?;
        journal.next(&["create other"]).await
    })
    .await
}
