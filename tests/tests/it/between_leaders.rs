//! What happens to objects while nobody leads, under the eyes of a standby.

use hearken_tests::{Lab, Process, Result, Signal};
use kube::{ResourceExt as _, api::DynamicObject};
use serde_json::json;

use crate::{
    rig::{STATE, in_styles, recorded},
    support::held,
};

/// As `kubectl replace` does with the file that the Widget was made from.
async fn replace(lab: &Lab, name: &str, size: i64) -> Result<()> {
    let version = lab.widgets().get(name).await?.unwrap().resource_version();
    let file: DynamicObject = serde_json::from_value(json!({
        "apiVersion": "lab.example.com/v1", "kind": "Widget",
        "metadata": { "name": name, "resourceVersion": version }, "spec": { "size": size },
    }))?;
    let replaced = lab.widgets().api().replace(name, &Default::default(), &file).await?;
    assert!(replaced.finalizers().is_empty() && replaced.annotations().is_empty());
    Ok(())
}

/// A leader that has handled these Widgets, and a standby that has seen that.
async fn pair(lab: &Lab, style: &str, names: &[&str]) -> Result<(Process, Process)> {
    let leader = lab.operator().args(["--style", style]).start().await?;
    for name in names {
        lab.widgets().create(name, 1).await?;
        lab.widgets().handled(name, 1).await?;
        if style == "handlers" {
            recorded(lab, name, 1).await?;
        }
    }
    Ok((leader, lab.operator().args(["--style", style, "--debug"]).start().await?))
}

fn changes(operator: &Process, name: &str) -> Vec<String> {
    let mut calls = operator.history(name);
    calls.retain(|call| !call.starts_with("resume"));
    calls
}

in_styles!(the_heir_goes_on_from_the_marks_that_a_replace_took: handlers, reconcile);
async fn the_heir_goes_on_from_the_marks_that_a_replace_took(style: &str) -> Result<()> {
    let lab = Lab::start().await?;
    let (leader, heir) = pair(&lab, style, &["same", "edited", "deleted", "reborn"]).await?;
    leader.signal(Signal::KILL)?;
    for (name, size) in [("same", 1), ("edited", 2), ("deleted", 1), ("reborn", 1)] {
        replace(&lab, name, size).await?;
    }
    for name in ["deleted", "reborn"] {
        lab.widgets().delete(name).await?;
    }
    lab.widgets().create("reborn", 3).await?;

    heir.called("delete", "deleted", 1).await?;
    for (name, size) in [("same", 1), ("edited", 2), ("reborn", 3)] {
        held(&lab, name).await?;
        lab.widgets().handled(name, size).await?;
    }
    let same = lab.widgets().get("same").await?.unwrap();
    assert_eq!(same.annotations().contains_key(STATE), style == "handlers");
    assert_eq!(changes(&heir, "same"), [""; 0]);
    assert_eq!(changes(&heir, "edited"), ["update 2"]);
    assert_eq!(changes(&heir, "deleted"), ["delete 1"]);
    assert_eq!(
        changes(&heir, "reborn"),
        ["delete 1", "create 3"],
        "{:#?} {:#?} {:?}",
        heir.log(),
        heir.calls(),
        leader.calls()
    );
    Ok(())
}

#[tokio::test]
async fn the_heir_repeats_nothing_that_the_leader_had_seen_to() -> Result<()> {
    let lab = Lab::start().await?;
    let (leader, heir) = pair(&lab, "handlers", &["replaced", "deleted"]).await?;
    replace(&lab, "replaced", 2).await?;
    lab.widgets().handled("replaced", 2).await?;
    held(&lab, "replaced").await?;
    for name in ["replaced", "deleted"] {
        lab.widgets().delete(name).await?;
        lab.widgets().gone(name).await?;
    }
    leader.stop().await?;
    lab.widgets().create("later", 1).await?;
    lab.widgets().handled("later", 1).await?;
    assert_eq!(heir.calls().len(), 1, "{:?}", heir.calls());
    Ok(())
}
