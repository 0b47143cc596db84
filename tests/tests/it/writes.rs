//! What handling costs the API server.

use std::time::Duration;

use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result};

/// What was written to since the last call, once the writes have stopped. A Widget goes by its name.
pub(crate) async fn writes(lab: &Lab) -> Result<Vec<String>> {
    lab.writes_settled().await?;
    let requests = lab.balancer().take_requests().into_iter();
    let writes = requests.filter(|request| Matcher::write().matches(request));
    Ok(writes.filter_map(|it| it.path().rsplit("/widgets/").next().map(str::to_owned)).collect())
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

#[tokio::test]
async fn a_write_waits_until_the_watch_has_shown_the_last_one_but_not_for_ever() -> Result<()> {
    const LAG: Duration = Duration::from_millis(150);
    let lab = Lab::builder().balancer().start().await?;
    let (balancer, widgets) = (lab.balancer(), lab.widgets());
    let watches = || Matcher::watch().resource("widgets").including_open();
    let lagging = balancer.inject(watches(), Fault::delay_body(LAG));
    let operator = lab.operator().standalone().start().await?;
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    lab.writes_settled().await?;
    let writes = balancer.requests().into_iter().filter(|request| request.is_write());
    let sent = Vec::from_iter(writes.map(|write| write.at()));
    assert_eq!(sent.len(), 3);
    assert!(sent.windows(2).all(|pair| pair[1] - pair[0] >= LAG), "{sent:?}");
    lagging.lift();

    // The watch falls silent between the creation and the first write.
    let first = balancer.inject(Matcher::write().times(1), Fault::delay_request(10 * LAG));
    widgets.create("b", 1).await?;
    first.wait_for_hits(1).await?;
    balancer.inject(watches(), Fault::swallow_events());
    widgets.handled("b", 1).await?;
    assert_eq!(operator.history("b"), ["create 1"]);
    Ok(())
}
