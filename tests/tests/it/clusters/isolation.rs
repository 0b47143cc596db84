//! A cluster's trouble stays with its objects, and a former owner does not write to it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hearken_engine::{Create, Engine, Ownership, Registry};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::until;
use hearken_vault::{Source, Vault};
use tokio::sync::SetOnce;

use super::*;
use crate::support::{NEVER, run, set_up, with_reports};

#[tokio::test]
async fn a_cluster_that_hangs_more_calls_than_there_are_places_delays_no_other() -> Result<()> {
    const HUNG: usize = 30;
    let (lab, operator, _) = set_up().await?;
    let (slow, quick) = (other_cluster().await?, other_cluster().await?);
    // Left to the ordinary rule, the first two calls would keep both workers for good.
    let operator =
        operator.settings(|it| (it.workers, it.slow_workers, it.slow_after) = (2, 20, NEVER));
    let (operator, reports) = with_reports(&lab, operator.on(introducer()))?;
    put_kubeconfig(&lab, "slow", &slow.kubeconfig()).await?;
    put_kubeconfig(&lab, "quick", &quick.kubeconfig()).await?;
    let hang = slow.balancer().inject(Matcher::write(), Fault::delay_request(NEVER));

    run(operator, async {
        lab.widgets().create_many("slow", HUNG, on("slow")).await?;
        // A quarter of the slow pool is this cluster's, and the other objects say why they wait.
        eventually("the others wait", || async {
            let all = lab.widgets().api().list(&Default::default()).await?;
            let busy = all.iter().filter(|widget| says(widget, "Waiting", "slow is busy"));
            Ok((busy.count() == HUNG - 5).then_some(()))
        })
        .await?;
        lab.widgets().create_from("quick", on("quick")).await?;
        is_known_as(&lab, "quick", &quick.account().username()).await?;
        until("five calls hang", || hang.hits() == 5).await?;
        reports.stays_ready().await?;

        hang.lift();
        for index in 0..HUNG {
            is_known_as(&lab, &format!("slow-{index}"), &slow.account().username()).await?;
        }
        Ok(())
    })
    .await
}

struct Lease(AtomicBool);

impl Ownership for Lease {
    fn shard_of(&self, _: Option<&str>, _: &str) -> u32 {
        0
    }

    fn holds(&self, _: u32) -> bool {
        self.0.load(Relaxed)
    }
}

#[tokio::test]
async fn a_replica_that_has_lost_its_lease_reads_the_other_cluster_but_does_not_write() -> Result<()>
{
    let (lab, there) = (Lab::start().await?, other_cluster().await?);
    let (lease, held) = (Arc::new(Lease(true.into())), Arc::new(SetOnce::<Client>::new()));
    let slot = Arc::clone(&held);
    let keep = move |widget: Arc<Widget>, cx: Context| {
        let slot = Arc::clone(&slot);
        async move {
            let _first = slot.set(cx.cluster(secret_of(&widget)).await?).is_ok();
            Ok(())
        }
    };
    let registry = Registry::new().on(Create::new("keep", keep).uses_clusters());
    let engine = Engine::new("lab.example.com", registry).ownership(lease.clone());
    let engine = engine.connector(|_, kubeconfig| async {
        let vault = Vault::builder().source(Source::untrusted(kubeconfig)).connect().await?;
        Ok::<_, hearken_vault::Error>((vault.client(), move || vault.retire_connections()))
    });
    let (tasks, handle) = engine.start(lab.kubeconfig().client().await?)?;
    handle.acquired(0);
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
    lab.widgets().create_from("a", on("prod")).await?;

    let scenario = async {
        let client = tokio::time::timeout(hearken_tests::PATIENCE, held.wait()).await?.clone();
        assert_eq!(whoami(client.clone()).await?, there.account().username());
        // As after a pause of the process: the Lease has run out, and no task knows yet.
        lease.0.store(false, Relaxed);
        let refusal = whoami(client.clone()).await.unwrap_err().to_string();
        assert!(refusal.contains("no longer owns"), "{refusal}");
        assert_eq!(there.balancer().count(&Matcher::write()), 1);
        anyhow::Ok(client.apiserver_version().await.map(drop)?)
    };
    let mut outcome = None;
    tasks.run(async { outcome = Some(scenario.await) }).await?;
    outcome.expect("the engine ended before it was asked to")
}
