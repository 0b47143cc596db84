//! An edit that makes an object match is an update too.

use std::sync::Arc;

use hearken::{Context, Create, RawEvent, Update};
use hearken_tests::{Lab, Result, Widget};
use serde_json::json;

use crate::support::*;

async fn resized(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    note(&cx, format!("{:?} -> {}", cx.old::<i64>()?, widget.spec.size));
    Ok(())
}

fn on_size() -> Update<Widget> {
    Update::new("resized", resized).field("spec.size")
}

/// Waits until the operator has stored that the Widget `a` has this size.
async fn noticed(lab: &Lab, size: i64) -> Result<()> {
    stored(lab, "a", &json!([{ "value": size }]).to_string()).await.map(drop)
}

#[tokio::test]
async fn a_lone_handler_is_called_each_time_its_field_takes_the_wanted_value() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    run(operator.on(on_size().having("spec.size", 2)), async {
        lab.widgets().create("a", 1).await?;
        noticed(&lab, 1).await?;
        for size in [2, 3, 2] {
            lab.widgets().resize("a", size).await?;
            noticed(&lab, size).await?;
        }
        journal.next(&["Known(1) -> 2", "Known(3) -> 2"]).await
    })
    .await
}

#[tokio::test]
async fn the_field_may_take_the_wanted_value_during_downtime() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    run(first.on(on_size().having("spec.size", 2)), noticed(&lab, 1)).await?;
    lab.widgets().resize("a", 2).await?;
    let second = successor(&lab, &journal).await?.on(on_size().having("spec.size", 2));
    run(second, journal.next(&["Known(1) -> 2"])).await
}

in_styles!(an_edit_that_turns_a_filter_true_is_one_call: alone, beside_a_create);
async fn an_edit_that_turns_a_filter_true_is_one_call(style: &str) -> Result<()> {
    let ((lab, operator, journal), met) = (set_up().await?, Journal::default());
    let (is_large, noted) = (|widget: &Widget| widget.spec.size > 1, met.clone());
    let meet = RawEvent::<Widget>::new("meet", move |_, _| {
        noted.note("met");
        async { Ok(()) }
    });
    let operator = operator.on(meet).on(on_size().when(is_large));
    let (operator, call) = match style {
        "alone" => (operator, "Known(1) -> 2"),
        _ => (operator.on(Create::new("create", log).when(is_large)), "create a"),
    };
    run(operator, async {
        lab.widgets().create("a", 1).await?;
        met.saw("met", 1).await?;
        journal.quiet().await?;
        lab.widgets().resize("a", 2).await?;
        journal.next(&[call]).await?;
        journal.quiet().await
    })
    .await
}
