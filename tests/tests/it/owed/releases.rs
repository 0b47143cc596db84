//! The options that let an object go with its cleanup undone.

use std::sync::Arc;

use hearken::{Context, Delete, Error, Leave, Reconcile};
use hearken_tests::{Result, Widget};

use crate::support::*;

in_styles!(release_on_leave_lets_go_without_a_call: delete, cleanup);
async fn release_on_leave_lets_go_without_a_call(style: &str) -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    let with_handler = |operator: hearken::Operator| match style {
        "delete" => {
            operator.on(Delete::<Widget>::new("clean", log).label("ours", "yes").release_on_leave())
        }
        _ => operator.on(Reconcile::<Widget>::new("clean", idle)
            .cleanup(log)
            .label("ours", "yes")
            .release_on_leave()),
    };
    let widgets = lab.widgets();
    run(with_handler(first), async {
        for name in ["left", "left-in-downtime", "deleted"] {
            widgets.create_from(name, ours()).await?;
            held(&lab, name).await?;
        }
        widgets.patch("left", not_ours()).await?;
        released(&lab, "left").await
    })
    .await?;

    widgets.patch("left-in-downtime", not_ours()).await?;
    run(with_handler(successor(&lab, &journal).await?), async {
        released(&lab, "left-in-downtime").await?;
        for name in ["left", "left-in-downtime", "deleted"] {
            widgets.delete(name).await?;
            widgets.gone(name).await?;
        }
        Ok(())
    })
    .await?;
    assert_eq!(journal.lines(), ["clean deleted"]);
    Ok(())
}

#[tokio::test]
async fn release_on_leave_excuses_only_its_own_handler() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let delete = |id| Delete::<Widget>::new(id, log).label("ours", "yes");
    run(operator.on(delete("excused").release_on_leave()).on(delete("owed")), async {
        lab.widgets().create_from("a", ours()).await?;
        held(&lab, "a").await?;
        lab.widgets().patch("a", not_ours()).await?;
        event(&lab, "a", &["FinalizerKept"]).await?;
        lab.widgets().delete("a").await?;
        lab.widgets().gone("a").await?;
        journal.next(&["owed a"]).await
    })
    .await
}

in_styles!(release_on_give_up_lets_go_and_says_so: delete, cleanup, leave);
async fn release_on_give_up_lets_go_and_says_so(style: &str) -> Result<()> {
    async fn fail(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        log(widget, cx).await?;
        Err(Error::permanent("the bucket is locked"))
    }
    let (lab, operator, journal) = set_up().await?;
    let operator = match style {
        "delete" => operator.on(Delete::new("clean", fail).release_on_give_up()),
        "cleanup" => operator.on(Reconcile::new("clean", idle).cleanup(fail).release_on_give_up()),
        _ => operator
            .on(Leave::new("clean", fail).label("ours", "yes").release_on_give_up())
            .on(Delete::<Widget>::new("delete", log).label("ours", "yes")),
    };
    run(operator, async {
        lab.widgets().create_from("a", ours()).await?;
        held(&lab, "a").await?;
        match style {
            "leave" => drop(lab.widgets().patch("a", not_ours()).await?),
            _ => lab.widgets().delete("a").await?,
        }
        released(&lab, "a").await?;
        event(&lab, "a", &["HandlerGaveUp", "the bucket is locked"]).await?;
        journal.next(&["clean a"]).await
    })
    .await
}
