//! Namespaces that stop being served, and those that never were.

use hearken::{Create, Delete, Namespaces};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Result, Widget};
use serde_json::json;

use crate::support::*;

/// A lab whose account may also read namespaces.
async fn lab() -> Result<Lab> {
    let lab = Lab::start().await?;
    let namespaces = Permission::new("", "namespaces", ["get", "list", "watch"]);
    lab.account().grant_cluster([namespaces]).await?;
    Ok(lab)
}

fn labelled(lab: &Lab) -> Namespaces {
    Namespaces::labelled(format!("team={}", lab.namespace()))
}

async fn set_served(lab: &Lab, served: bool) -> Result<()> {
    let labels = if served { json!({ "team": lab.namespace() }) } else { json!({}) };
    put_namespace(lab, lab.namespace(), labels).await
}

#[tokio::test]
async fn an_object_in_a_namespace_that_has_left_is_still_cleaned_up() -> Result<()> {
    let lab = lab().await?;
    let (operator, journal) = operator(&lab).await?;
    set_served(&lab, true).await?;
    run(operator.namespaces(labelled(&lab)).on(Delete::<Widget>::new("clean", log)), async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        set_served(&lab, false).await?;
        journal.quiet().await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        assert_eq!(journal.lines(), ["clean a"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn so_it_is_after_a_restart() -> Result<()> {
    let (lab, journal) = (lab().await?, Journal::default());
    lab.account().grant_cluster([Permission::new("lab.example.com", "widgets", ["list"])]).await?;
    let operator = async || {
        let operator = successor(&lab, &journal).await?.namespaces(labelled(&lab));
        anyhow::Ok(operator.on(Delete::<Widget>::new("clean", log)))
    };
    set_served(&lab, true).await?;
    run(operator().await?, async {
        lab.widgets().create("a", 1).await?;
        held(&lab, "a").await?;
        set_served(&lab, false).await?;
        event(&lab, "a", &["FinalizerKept"]).await.map(drop)
    })
    .await?;
    lab.widgets().delete("a").await?;
    run(operator().await?, lab.widgets().gone("a")).await?;
    assert_eq!(journal.lines(), ["clean a"]);
    Ok(())
}

in_styles!(losing_the_rights_and_then_the_namespace_is_one_warning: at_once, after_the_alarm);
async fn losing_the_rights_and_then_the_namespace_is_one_warning(style: &str) -> Result<()> {
    let lab = lab().await?;
    let operator = operator(&lab).await?.0.on(Delete::<Widget>::new("clean", log));
    let (operator, reports) = with_reports(&lab, operator.namespaces(labelled(&lab)))?;
    set_served(&lab, true).await?;
    run(operator, async {
        for name in ["stranded-1", "stranded-2"] {
            lab.widgets().create(name, 1).await?;
            held(&lab, name).await?;
        }
        lab.grant().remove().await?;
        if style == "after_the_alarm" {
            lab.widgets().delete("stranded-1").await?;
            answers(reports.probes, "/readyz", 500, "forbidden").await?;
        }
        set_served(&lab, false).await?;

        let advice = format!("release -n {}", lab.namespace());
        reports.logged(&["WARN", &advice, "stranded-1", "stranded-2"]).await?;
        reports.stays_ready().await?;
        assert_eq!(reports.lines(&[&advice]).len(), 1);
        assert_eq!(reports.probes.metrics().await?.sum("hearken_objects", &[]), Some(0.0));
        Ok(())
    })
    .await
}

in_styles!(a_scope_that_holds_no_namespace_is_named_in_a_warning: name, glob, selector);
async fn a_scope_that_holds_no_namespace_is_named_in_a_warning(style: &str) -> Result<()> {
    let lab = lab().await?;
    lab.account().grant_cluster([Permission::new("lab.example.com", "*", ["*"])]).await?;
    let (typo, scope) = match style {
        "name" => ("shpo", Namespaces::matching([lab.namespace(), "shpo"])),
        "glob" => ("shpo-*", Namespaces::matching([lab.namespace(), "shpo-*"])),
        _ => ("team=shpo", Namespaces::labelled("team=shpo")),
    };
    let operator = operator(&lab).await?.0.on(Create::<Widget>::new("create", log));
    let (operator, reports) = with_reports(&lab, operator.namespaces(scope))?;
    run(operator, async { reports.logged(&["WARN", typo]).await }).await
}

#[tokio::test]
async fn the_log_names_the_served_namespaces_at_the_start_and_after_a_change() -> Result<()> {
    let lab = lab().await?;
    let other = lab.plane().namespace("other").await?;
    lab.account().grant(&other, [Permission::all()]).await?;
    let operator = operator(&lab).await?.0.on(Create::<Widget>::new("create", log));
    let (operator, reports) = with_reports(&lab, operator.namespaces(labelled(&lab)))?;
    set_served(&lab, true).await?;
    run(operator, async {
        reports.logged(&["INFO", "serving namespaces", lab.namespace()]).await?;
        put_namespace(&lab, &other, json!({ "team": lab.namespace() })).await?;
        reports.logged(&["INFO", "serving namespaces", lab.namespace(), &other]).await?;
        reports.never_logged("WARN")
    })
    .await
}
