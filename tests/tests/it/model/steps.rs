//! Steps.

use std::sync::Arc;

use hearken::{Context, Create, Error, Update};
use hearken_tests::{Result, Widget};
use serde_json::json;

use crate::support::*;

/// Makes the last step hang.
struct Stuck;

async fn build(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    let work = async |line: String| {
        note(&cx, &line);
        Ok(line)
    };
    let disk = cx.step("disk", work("disk".to_owned())).await?;
    for part in 0..widget.spec.size {
        cx.step(format!("part-{part}"), work(format!("part {part}"))).await?;
    }
    cx.step("boot", async {
        note(&cx, format!("boot from {disk}"));
        if cx.state::<Stuck>().is_ok() {
            std::future::pending::<()>().await;
        }
        Ok(())
    })
    .await?;
    cx.status(json!({ "size": widget.spec.size }));
    Ok(())
}

#[tokio::test]
async fn finished_steps_do_not_run_again_after_a_kill() -> Result<()> {
    let (lab, first, journal) = set_up().await?;
    lab.widgets().create("a", 2).await?;
    let reached = journal.next(&["disk", "part 0", "part 1", "boot from disk"]);
    run_and_kill(first.state(Stuck).on(Create::new("build", build)), reached).await?;

    let (second, journal) = operator(&lab).await?;
    run(second.on(Create::new("build", build)).on(Update::new("rebuild", build)), async {
        lab.widgets().handled("a", 2).await?;
        journal.next(&["boot from disk"]).await?;
        for size in [1, 0] {
            lab.widgets().resize("a", size).await?;
            lab.widgets().handled("a", size).await?;
        }
        journal.next(&["disk", "part 0", "boot from disk", "disk", "boot from disk"]).await
    })
    .await
}

#[tokio::test]
async fn waiting_uses_no_attempt_and_posts_no_warning() -> Result<()> {
    async fn patient(_: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        cx.step("order", async {
            note(&cx, "order");
            Ok(())
        })
        .await?;
        note(&cx, format!("look {}", cx.failures()));
        if cx.state::<Journal>()?.lines().len() < 4 {
            return Err(Error::waiting(SOON, "for the delivery"));
        }
        cx.info("Delivered", "at last");
        Ok(())
    }
    let (lab, operator, journal) = set_up().await?;
    lab.widgets().create("a", 1).await?;
    run(operator.on(Create::new("patient", patient).attempts(1)), async {
        assert_eq!(events(&lab, 1).await?, ["Normal Delivered at last"]);
        journal.next(&["order", "look 0", "look 0", "look 0"]).await
    })
    .await
}
