//! What handling costs the API server.

use hearken_testkit::Matcher;
use hearken_tests::{Lab, Result};

/// The writes since the last call, once they have stopped.
async fn writes(lab: &Lab) -> Result<Vec<String>> {
    lab.writes_settled().await?;
    let requests = lab.balancer().take_requests().into_iter();
    let writes = requests.filter(|request| Matcher::write().matches(request));
    Ok(writes.map(|write| format!("{} {}", write.method(), write.path())).collect())
}

#[tokio::test]
async fn a_widgets_life_takes_few_writes() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (launch, widgets) = (lab.operator().standalone(), lab.widgets());
    let operator = launch.start().await?;

    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    let create = writes(&lab).await?;
    assert!((1..=3).contains(&create.len()), "a create took {create:#?}");

    widgets.resize("a", 2).await?;
    widgets.handled("a", 2).await?;
    let update = writes(&lab).await?;
    assert!((1..=2).contains(&update.len()), "an update took {update:#?}");
    operator.stop().await?;
    assert_eq!(operator.history("a"), ["create 1", "update 2"]);

    let operator = launch.start().await?;
    operator.called("resume", "a", 2).await?;
    assert_eq!(writes(&lab).await?, [""; 0], "a restart wrote");

    widgets.delete("a").await?;
    widgets.gone("a").await?;
    let delete = writes(&lab).await?;
    assert_eq!(delete.len(), 1, "a delete took {delete:#?}");
    assert_eq!(operator.history("a"), ["resume 2", "delete 2"]);
    Ok(())
}
