//! Short soaks. `cargo xtask soak` runs long ones, and takes the seed that a failure prints.

use hearken_tests::{
    Result,
    soak::{Kind, Soak, Style},
};

async fn loses_nothing(soak: Soak) -> Result<()> {
    let report = soak.run(|_| ()).await?;
    assert!(report.hits.keys().eq(&Kind::all(soak.has_leases())), "a fault missed: {report}");
    assert!(report.tallies.iter().all(|tally| tally.lists > 1), "there was no relist: {report}");
    Ok(())
}

#[tokio::test]
async fn every_style_survives_a_minute_of_faults() -> Result<()> {
    loses_nothing(Soak { seed: 1, minutes: 1, style: None, replicas: 1, shards: 1 }).await
}

#[tokio::test]
async fn three_replicas_on_twelve_shards_survive_each_fault() -> Result<()> {
    let style = Some(Style::Handlers);
    loses_nothing(Soak { seed: 2, minutes: 0, style, replicas: 3, shards: 12 }).await
}
