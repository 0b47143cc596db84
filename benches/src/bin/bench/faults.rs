//! The same faults for each operator. They are mostly waiting, so all run at once.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, TryStreamExt as _, future::join_all, stream};
use hearken_testkit::{Fault, Matcher, Permission, replace_file};
use hearken_tests::{Lab, Process};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    contender::{Operator, Programs},
    handled::follows,
    results::{Outcome, Results, Scenario},
};

pub(crate) async fn run(
    programs: &Programs,
    operators: &[Operator],
    cap: Duration,
    results: &mut Results,
) -> Result<()> {
    let pairs =
        operators.iter().flat_map(|&operator| Scenario::ALL.map(|scenario| (operator, scenario)));
    let prepare = |(operator, scenario)| Victim::start(programs, operator, scenario);
    let victims: Vec<_> = stream::iter(pairs).map(prepare).buffered(4).try_collect().await?;
    // A fault that came just as the watches opened would always meet the worst case.
    sleep(Duration::from_secs(2)).await;

    let outcomes = join_all(victims.iter().map(|victim| victim.strike(cap))).await;
    let mut verdict = Ok(());
    for (Victim { operator, scenario, .. }, outcome) in victims.iter().zip(outcomes) {
        let row = results.faults.entry(*scenario).or_default();
        row.remove(operator.name());
        match outcome.with_context(|| format!("{}: {}", operator.name(), scenario.title())) {
            Ok(outcome) => drop(row.insert(operator.name().into(), outcome)),
            Err(error) => verdict = Err(error),
        }
    }
    verdict
}

struct Victim {
    operator: Operator,
    scenario: Scenario,
    process: Process,
    lab: Lab,
}

impl Victim {
    async fn start(programs: &Programs, operator: Operator, scenario: Scenario) -> Result<Self> {
        let builder = Lab::builder().balancer().rights([
            Permission::new("lab.example.com", "widgets", ["get", "list", "watch", "patch"]),
            Permission::new("lab.example.com", "widgets/status", ["patch"]),
            Permission::new("", "events", ["create"]),
        ]);
        let lab = if scenario == Scenario::FrozenTcp { builder.tcp_proxy() } else { builder };
        let lab = lab.start().await?;
        let mut launch = programs.operator(&lab, operator)?;
        if scenario == Scenario::TokenFile {
            let file = lab.dir().join("token");
            replace_file(&file, lab.token().expose())?;
            launch = launch.kubeconfig(lab.kubeconfig().token_file(&file)).env("TOKEN_FILE", file);
        }
        lab.widgets().create("a", 1).await?;
        let process = launch.spawn()?;
        process.called("create", "a", 1).await?;
        lab.widgets().handled("a", 1).await?;
        lab.balancer().wait_for_open(&Matcher::watch().when(follows), 1).await?;
        Ok(Self { operator, scenario, process, lab })
    }

    async fn strike(&self, cap: Duration) -> Result<Outcome> {
        let Self { lab, process, scenario, .. } = self;
        match scenario {
            Scenario::TokenFile | Scenario::Kubeconfig => {
                let new = lab.account().token().await?;
                if *scenario == Scenario::TokenFile {
                    replace_file(lab.dir().join("token"), new.expose())?;
                } else {
                    lab.kubeconfig().token(new.expose()).write(process.kubeconfig_path())?;
                }
                lab.token().revoke().await?;
                let slow = json!({ "spec": { "size": 1, "behave": "slow" } });
                lab.widgets().create_many("busy", 50, slow).await?;
            }
            Scenario::FrozenTcp => {
                ensure!(lab.tcp_proxy().freeze_open().connections() > 0, "nothing was frozen");
            }
            Scenario::FrozenUpstream => {
                ensure!(lab.balancer().freeze_upstream().connections() > 0, "nothing was frozen");
            }
            Scenario::Unauthorized => {
                let rule = lab.balancer().inject(Matcher::any(), Fault::api_status(401));
                lab.widgets().resize("a", 2).await?;
                sleep(Duration::from_secs(10)).await;
                rule.lift();
                ensure!(rule.hits() > 0, "no request was refused");
                return self.outcome(Instant::now(), cap).await;
            }
            Scenario::RightsRemoved => lab.grant().remove().await?,
        }
        let since = Instant::now();
        lab.widgets().resize("a", 2).await?;
        self.outcome(since, cap).await
    }

    /// An open watch may still bring the edit, so it counts as handled only once it is written.
    async fn outcome(&self, since: Instant, cap: Duration) -> Result<Outcome> {
        while since.elapsed() < cap {
            if let Some(status) = self.process.status()? {
                return Ok(Outcome::Exited {
                    seconds: since.elapsed().as_secs_f64(),
                    code: status.code(),
                });
            }
            if self.process.count(|call| call.is("update", "a")) > 0 {
                let widget = self.lab.widgets().get("a").await?.context("the Widget is gone")?;
                if widget.data["status"]["size"] == 2 {
                    return Ok(Outcome::Handled { seconds: since.elapsed().as_secs_f64() });
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(Outcome::Nothing { seconds: cap.as_secs_f64() })
    }
}
