//! What a run on virtual time needs, so that it repeats exactly.

use hearken_lease::ElectorBuilder;
use jiff::{SignedDuration, Timestamp};

use crate::replica::*;

#[tokio::test]
async fn a_seed_decides_the_identity_only_on_virtual_time() {
    let site = Site::new().await;
    let identity = |builder: ElectorBuilder| {
        fastrand::seed(7);
        builder.build().unwrap().ownership().status().identity
    };
    let real = || site.lasting(site.plane.client());
    let simulated = || real().start_time(Timestamp::UNIX_EPOCH);
    assert_ne!(identity(real()), identity(real()));
    assert_eq!(identity(simulated()), identity(simulated()));
}

#[tokio::test]
async fn a_lease_shows_the_time_that_was_set() {
    let site = Site::new().await;
    let start: Timestamp = "2001-01-01T00:00:00Z".parse().unwrap();
    let leader = site.start("leader", site.lasting(site.plane.client()).start_time(start));
    until(|| leader.held() == 1).await;
    let lease = site.api().get(&site.lease_names().await[0]).await.unwrap();
    let age = lease.spec.unwrap().renew_time.unwrap().0.duration_since(start);
    assert!(age.is_positive() && age < SignedDuration::from_hours(1), "{age}");
}
