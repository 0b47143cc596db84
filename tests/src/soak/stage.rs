//! Carries the schedule out, on every site at once.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::{join_all, select_all, try_join_all};
use hearken_testkit::{Balancer, Fault, Matcher, Rule};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::{
    schedule::{Kind, Strike},
    site::Site,
};
use crate::{Lab, PATIENCE, until};

/// How long a fault stays in force for want of traffic, before it counts as a miss.
const AMBUSH: Duration = Duration::from_secs(15);

/// How far a restore goes back at least. A cursor that the restored server overtakes before the
/// operator is back looks sound, and only the audit, minutes later, would find what it missed.
const REVISIONS_LOST: i64 = 100;

pub(super) struct Stage<'a> {
    pub(super) lab: &'a Lab,
    pub(super) sites: &'a [Site],
}

impl Stage<'_> {
    /// Strikes while the writers work, and returns the faults that hit traffic.
    pub(super) async fn play(&self, round: &[Strike]) -> Result<Vec<Kind>> {
        let strikes = async {
            let mut hits = Vec::new();
            for strike in round {
                hits.extend(self.strike(*strike).await?.then_some(strike.kind));
            }
            Ok(hits)
        };
        match round {
            [Strike { kind: Kind::Restore, .. }] => strikes.await,
            _ => self.while_writing(strikes).await,
        }
    }

    /// Waits until nothing is wrong. No fault strikes meanwhile, so none can mend another's harm.
    pub(super) async fn settle(&self) -> Result<()> {
        self.balancers().for_each(Balancer::heal);
        let deadline = Instant::now() + PATIENCE;
        for site in self.sites {
            loop {
                let mut findings = site.findings().await?;
                if findings.is_empty() {
                    break;
                }
                if Instant::now() < deadline {
                    findings.retain(|finding| finding.breach.is_final());
                }
                if !findings.is_empty() {
                    let (style, count) = (site.style.as_str(), findings.len());
                    let first = findings.iter().take(3).map(|finding| format!("\n{finding}"));
                    bail!(
                        "promises broken in the {style} style: {count}{}",
                        String::from_iter(first)
                    );
                }
                sleep(Duration::from_millis(700)).await;
            }
        }
        Ok(())
    }

    pub(super) async fn ready(&self) -> Result<()> {
        for replica in self.sites.iter().flat_map(|site| &site.replicas) {
            replica.process().ready().await?;
        }
        Ok(())
    }

    async fn while_writing<T>(&self, work: impl Future<Output = T>) -> T {
        let writers = select_all(self.sites.iter().map(|site| Box::pin(site.writer.work())));
        tokio::select! {
            outcome = work => outcome,
            (never, ..) = writers => match never {},
        }
    }

    /// Says whether the fault hit traffic.
    async fn strike(&self, Strike { kind, hold, dice }: Strike) -> Result<bool> {
        let refuse = |fault| async move {
            let rules = self.inject(&Matcher::any(), &fault);
            sleep(hold).await;
            Ok(lift_once_hit(&rules).await)
        };
        let hit = match kind {
            Kind::Unauthorized => return refuse(Fault::api_status(401)).await,
            Kind::Throttle => {
                return refuse(Fault::too_many_requests(1 + u64::from(dice % 2))).await;
            }
            Kind::ServerError => {
                return refuse(Fault::status([500, 502, 503, 504][usize::from(dice % 4)])).await;
            }
            Kind::LostReply => {
                let rules = self.inject(&Matcher::write(), &Fault::reset_reply());
                sleep(hold).await;
                return Ok(lift_once_hit(&rules).await);
            }
            Kind::Expiry => return Ok(self.expire(hold).await),
            Kind::Restore => return self.restore(hold).await,
            Kind::Partition => return Ok(self.partition(hold, dice).await),
            Kind::Freeze | Kind::Cut => {
                let busy = self.has_traffic().await;
                let strike =
                    if kind == Kind::Cut { Balancer::cut } else { Balancer::freeze_upstream };
                self.balancers().map(|it| strike(it).connections()).sum::<usize>() > 0 && busy
            }
            Kind::Rotation => self.rotate().await?,
            Kind::Restart => {
                let busy = self.has_traffic().await;
                self.lab.plane().restart_apiserver().await?;
                busy
            }
            Kind::Kill => self.kill(dice).await?,
            Kind::RollingRestart => {
                let busy = self.has_traffic().await;
                // Two observers would be heard as one that says everything twice.
                let sites = self.sites.iter().filter(|site| site.evidence.borrow().leases);
                let rolled = try_join_all(sites.map(|site| async move {
                    for replica in &site.replicas {
                        site.replace(replica).await?;
                    }
                    anyhow::Ok(())
                }));
                !rolled.await?.is_empty() && busy
            }
        };
        sleep(hold).await;
        Ok(hit)
    }

    async fn expire(&self, hold: Duration) -> bool {
        // A watch that is down already has no gap to be put into.
        for balancer in self.balancers() {
            let _ = timeout(AMBUSH, balancer.wait_for_open(&widget_watches(), 1)).await;
        }
        let watches = widget_watches().including_open();
        let gap = self.inject(&watches, &Fault::delay_body(PATIENCE));
        join_all(self.sites.iter().map(|site| site.writer.delete_oldest())).await;
        sleep(hold).await;
        // This drops all that the delay has held back.
        let hit = lift_once_hit(&self.inject(&watches, &Fault::watch_error(410))).await;
        gap.iter().for_each(Rule::lift);
        hit
    }

    async fn rotate(&self) -> Result<bool> {
        let mut rules = Vec::new();
        let old = Vec::from_iter(self.sites.iter().map(Site::token));
        // The server itself would go on accepting a revoked token for ten seconds.
        for (site, token) in self.sites.iter().zip(&old) {
            let reject = || (Matcher::any().token(token.expose()), Fault::api_status(401));
            rules.extend(site.replicas.iter().map(|it| it.balancer.inject(reject().0, reject().1)));
        }
        let hit = ambush(|| rules.iter().any(|rule| rule.hits() > 0)).await;
        for (site, token) in self.sites.iter().zip(old) {
            site.issue_token().await?;
            token.delete_secret().await?;
        }
        Ok(hit)
    }

    /// Half of the kills come after a write was refused, so that a call is sure to be unrecorded.
    async fn kill(&self, dice: u8) -> Result<bool> {
        let busy = self.has_traffic().await;
        let mut rules = Vec::new();
        if dice >= 6 {
            let statuses = Matcher::write().resource("widgets").path_contains("/status");
            rules = self.inject(&statuses, &Fault::status(503));
            let refused = until("a write is refused", || rules.iter().any(|rule| rule.hits() > 0));
            let _ = timeout(Duration::from_secs(3), refused).await;
        }
        try_join_all(self.sites.iter().map(|site| site.kill(site.replica(dice)))).await?;
        rules.iter().for_each(Rule::lift);
        Ok(busy)
    }

    async fn partition(&self, hold: Duration, dice: u8) -> bool {
        let cut_off = |site: &Site| {
            let balancer = &site.replica(dice).balancer;
            let rule = balancer.inject(Matcher::any(), Fault::withhold_request());
            balancer.freeze_upstream();
            rule
        };
        let rules = Vec::from_iter(self.sites.iter().map(cut_off));
        sleep(hold).await;
        lift_once_hit(&rules).await
    }

    async fn restore(&self, hold: Duration) -> Result<bool> {
        self.ready().await?;
        let (plane, elsewhere) = (self.lab.plane(), self.lab.widgets());
        self.while_writing(sleep(Duration::from_secs(1))).await;
        let snapshot = plane.snapshot().await?;
        // The restore takes it away again.
        let filler = format!("filler-{}", Timestamp::now().as_millisecond());
        elsewhere.create(&filler, 0).await?;
        for size in 1..REVISIONS_LOST {
            elsewhere.resize(&filler, size).await?;
        }
        // An event moves each cursor past those revisions.
        join_all(self.sites.iter().map(|site| site.writer.delete_oldest())).await;
        self.while_writing(sleep(hold)).await;

        let busy = self.has_traffic().await;
        let shut_out = self.inject(&Matcher::any(), &Fault::status(502));
        plane.stop_apiserver().await?;
        let at = Timestamp::now();
        plane.restore(&snapshot).await?;
        try_join_all(self.sites.iter().map(|site| site.note_restore(at))).await?;
        shut_out.iter().for_each(Rule::lift);
        self.ready().await?;
        Ok(busy)
    }

    fn balancers(&self) -> impl Iterator<Item = &Balancer> {
        self.sites.iter().flat_map(|site| &site.replicas).map(|replica| &replica.balancer)
    }

    fn inject(&self, matcher: &Matcher, fault: &Fault) -> Vec<Rule> {
        self.balancers().map(|balancer| balancer.inject(matcher.clone(), fault.clone())).collect()
    }

    /// Whether a request is under way, for a fault that strikes in an instant.
    async fn has_traffic(&self) -> bool {
        ambush(|| self.balancers().any(|balancer| !balancer.open_requests().is_empty())).await
    }
}

fn widget_watches() -> Matcher {
    Matcher::watch().resource("widgets")
}

async fn ambush(condition: impl FnMut() -> bool) -> bool {
    matches!(timeout(AMBUSH, until("there is traffic", condition)).await, Ok(Ok(())))
}

async fn lift_once_hit(rules: &[Rule]) -> bool {
    let hit = ambush(|| rules.iter().any(|rule| rule.hits() > 0)).await;
    rules.iter().for_each(Rule::lift);
    hit
}
