//! Plugins that take their time, or that keep a cache.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rustix::process::test_kill_process;
use serde_json::json;
use tokio::time::sleep_until;

use super::{Sheet, plugin::Plugin};
use crate::{Lab, until};

/// A person needs 40 s in a browser. In a Pod nobody is there, so the same wait is a hang.
pub(super) async fn login_in_a_browser(sheet: Sheet) -> Result<()> {
    let slow = async || {
        let lab = Lab::start().await?;
        let plugin = Plugin::new(&lab);
        plugin.answer(json!({ "token": lab.token().expose() }))?;
        plugin.delay(Duration::from_secs(40))?;
        anyhow::Ok((lab, plugin))
    };
    let on_a_laptop = async {
        let (lab, plugin) = slow().await?;
        lab.widgets().create("a", 1).await?;
        let operator = lab.operator().standalone().kubeconfig(plugin.kubeconfig(&lab)).spawn()?;
        operator.logged(&["waiting for the credential plugin"]).await?;
        let call = operator.called("create", "a", 1).await?;
        sheet.time("after a login of 40 s, work starts", operator.started_at(), call.at, 42.0);
        ensure!(plugin.runs().len() == 1, "the person had to log in again");
        anyhow::Ok(())
    };
    let in_a_pod = async {
        let (lab, plugin) = slow().await?;
        let operator = plugin.in_a_pod(&lab).spawn()?;
        until("the plugin runs", || !plugin.runs().is_empty()).await?;
        plugin.delay(Duration::ZERO)?;
        until("the plugin is killed", || test_kill_process(plugin.runs()[0]).is_err()).await?;
        sheet.time("in a Pod, the plugin is killed", operator.started_at(), Instant::now(), 32.0);
        operator.ready().await?;
        ensure!(plugin.runs().len() == 2, "the first run was not cut short");
        Ok(())
    };
    tokio::try_join!(on_a_laptop, in_a_pod).map(drop)
}

/// Like GKE's, it hands out the same token until 10 s are left. The new one takes it 6 s.
pub(super) async fn plugin_with_a_cache(sheet: Sheet) -> Result<()> {
    const LIFETIME: Duration = Duration::from_secs(30);
    let lab = Lab::start().await?;
    let plugin = Plugin::new(&lab);
    let (old, new) = (lab.token().expose(), lab.account().token().await?);
    let issue = |token: &str, lifetime: Duration| {
        let expiry = Timestamp::now().checked_add(lifetime)?;
        plugin.answer(json!({ "token": token, "expirationTimestamp": expiry }))
    };
    issue(old, LIFETIME)?;
    let issued = Instant::now();
    let operator = plugin.in_a_pod(&lab).start().await?;

    sleep_until((issued + LIFETIME - Duration::from_secs(10)).into()).await;
    let useless = plugin.runs().len() - 1;
    plugin.delay(Duration::from_secs(6))?;
    issue(new.expose(), LIFETIME * 100)?;
    operator.logged(&["logged in", "generation=2"]).await?;
    sheet.time("a 30 s token is renewed", issued, Instant::now(), LIFETIME.as_secs_f64());
    sheet.figure("runs that brought nothing", useless as f64, 1.0, "runs");
    ensure!(plugin.runs().len() == useless + 2, "the run that fetched the token was cut short");
    ensure!(operator.warnings().is_empty(), "a routine renewal caused a warning");
    Ok(())
}
