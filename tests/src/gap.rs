//! A time in which an operator hears nothing, and after which it must list again.

use anyhow::Result;
use hearken_testkit::{Fault, Matcher, Rule};

use crate::{Lab, PATIENCE};

/// Expired watches whose relists are held back, so that only a list can tell what happens now.
#[must_use = "the operator stays deaf until the gap is closed"]
pub struct Gap(Vec<Rule>);

impl Gap {
    /// Opens a gap in the one watch of each of these plurals. The lab needs a balancer.
    pub async fn open(lab: &Lab, resources: &[&str]) -> Result<Self> {
        Self::holding(lab, resources, Matcher::list()).await
    }

    /// [`open`](Self::open), holding back only these lists. Those of the watch must be among them.
    pub async fn holding(lab: &Lab, resources: &[&str], lists: Matcher) -> Result<Self> {
        let (balancer, mut holds) = (lab.balancer(), Vec::new());
        for &resource in resources {
            let watch = Matcher::watch().resource(resource);
            balancer.wait_for_open(&watch, 1).await?;
            let lists = lists.clone().resource(resource);
            let hold = balancer.inject(lists, Fault::delay_request(PATIENCE));
            let expiry = balancer.inject(watch.including_open(), Fault::watch_error(410));
            expiry.wait_for_hits(1).await?;
            hold.wait_for_hits(1).await?;
            expiry.lift();
            holds.push(hold);
        }
        Ok(Self(holds))
    }

    /// Lets the lists through.
    pub fn close(self) {
        self.0.iter().for_each(Rule::lift);
    }
}
