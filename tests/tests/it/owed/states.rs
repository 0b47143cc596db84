//! A gauge counts the objects in each state, for as long as they are in it.

use std::{sync::Arc, time::Duration};

use hearken::{Context, Create, Error};
use hearken_tests::{Result, Widget, throughout};
use serde_json::{Value, json};

use crate::support::*;

async fn behave(widget: Arc<Widget>, _: Context) -> hearken::Result<()> {
    match widget.spec.behave.as_deref() {
        Some("failing") => Err(Error::retry_after(NEVER, "no luck")),
        Some("gave_up") => Err(Error::permanent("no luck")),
        Some("waiting") => Err(Error::waiting(NEVER, "for rain")),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn each_object_is_counted_in_one_state_even_after_a_restart() -> Result<()> {
    let counts =
        [("ok", 8), ("failing", 5), ("gave_up", 2), ("paused", 3), ("waiting", 4), ("parked", 1)];
    let empty = ["slowed", "left", "write_failing", "unwatched", "blocked"].map(|state| (state, 0));
    let lab = hearken_tests::Lab::start().await?;
    for (state, count) in counts {
        let mut widget = match state {
            "paused" => annotations(json!({ PAUSE: "true" })),
            "parked" => annotations(json!({ STATE: "nonsense" })),
            _ => json!({}),
        };
        widget["spec"] = json!({ "size": 1, "behave": state });
        lab.widgets().create_many(&state.replace('_', "-"), count as usize, widget).await?;
    }

    for restarted in [false, true] {
        let operator = operator(&lab).await?.0.on(Create::new("behave", behave));
        let (operator, reports) = with_reports(&lab, operator)?;
        run(operator, async {
            for (state, count) in counts.into_iter().chain(empty) {
                reports.counted(state, count).await?;
            }
            reports.explained("waiting-0", &["waits:", "for rain"]).await?;
            reports.stays_ready().await?;
            if restarted {
                lab.widgets().patch("gave-up-0", json!({ "spec": { "behave": null } })).await?;
                lab.widgets().delete("gave-up-1").await?;
                reports.counted("gave_up", 0).await?;
                reports.counted("ok", 9).await?;
            }
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_object_counts_as_failing_while_its_retry_runs() -> Result<()> {
    async fn flaky(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        if cx.failures() == 0 {
            // So that the retry is due as soon as the failure is stored.
            return Err(Error::retry_after(Duration::from_millis(1), "no luck"));
        }
        note(&cx, "retrying");
        gate(&cx).opened().await;
        Ok(())
    }
    let ((lab, operator, journal), gate) = (set_up().await?, Gate::default());
    let operator = operator.state(gate.clone()).on(Create::new("flaky", flaky));
    let (operator, reports) = with_reports(&lab, operator)?;
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        journal.next(&["retrying"]).await?;
        throughout(SOON * 5, || async {
            assert_eq!(reports.count("failing").await?, Some(1.0));
            Ok(())
        })
        .await?;
        gate.open();
        reports.counted("failing", 0).await
    })
    .await
}

#[test]
fn the_alerts_on_objects_rest_on_the_gauge() -> Result<()> {
    let file: Value = serde_saphyr::from_str(include_str!(
        "../../../../crates/hearken-cli/src/monitoring/alerts.yaml"
    ))?;
    let rules = file["groups"].as_array().unwrap().iter();
    let rules = Vec::from_iter(rules.flat_map(|group| group["rules"].as_array().unwrap()));
    for (alert, state) in
        [("HearkenHandlerGaveUp", "gave_up"), ("HearkenObjectsFailing", "failing")]
    {
        let rule = rules.iter().find(|rule| rule["alert"] == alert).expect(alert);
        let expression = rule["expr"].as_str().unwrap();
        assert!(expression.contains("hearken_object_states"), "{expression}");
        assert!(expression.contains(state), "{expression}");
    }
    Ok(())
}
