//! Credentials and roots that change under a running operator.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use hearken_testkit::replace_file;
use jiff::Timestamp;
use rustix::process::test_kill_process;
use serde_json::json;
use tokio::time::sleep;

use super::{Sheet, plugin::Plugin};
use crate::{Lab, Process, until};

const LIFETIME: Duration = Duration::from_secs(16);

pub(super) async fn short_lived_certificates(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let plugin = Plugin::new(&lab);
    let issue = |lifetime| {
        let certificate = lab.plane().client_certificate(&lab.account().username(), lifetime)?;
        plugin.answer(json!({
            "clientCertificateData": certificate.certificate_pem(),
            "clientKeyData": certificate.key_pem(),
        }))?;
        anyhow::Ok(certificate.expires_at())
    };
    let expiry = issue(LIFETIME)?;
    let operator = lab.operator().standalone().kubeconfig(plugin.kubeconfig(&lab)).start().await?;
    issue(LIFETIME * 10)?;

    until("the certificate is renewed", || plugin.runs().len() >= 2).await?;
    let left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    ensure!(!left.is_zero(), "the certificate expired before it was renewed");
    let used = LIFETIME.saturating_sub(left).as_secs_f64();
    sheet.figure("a 16 s certificate is renewed", used, LIFETIME.as_secs_f64(), "s");
    operator.stays_ready(left + Duration::from_secs(1)).await?;
    handles_a_change(&sheet, &lab, &operator, "past its expiry, a change is handled").await?;
    ensure!(operator.warnings().is_empty(), "a routine renewal caused a warning");
    Ok(())
}

pub(super) async fn hung_plugin(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    let plugin = Plugin::new(&lab);
    let issue = |lifetime: Duration| {
        let expiry = Timestamp::now().checked_add(lifetime)?;
        plugin.answer(json!({ "token": lab.token().expose(), "expirationTimestamp": expiry }))
    };
    issue(LIFETIME)?;
    let issued = Instant::now();
    let operator = plugin.in_a_pod(&lab).start().await?;
    plugin.hang_once()?;
    issue(LIFETIME * 10)?;

    until("the plugin runs again", || plugin.runs().len() >= 2).await?;
    let (hung, since) = (plugin.runs()[1], Instant::now());
    handles_a_change(&sheet, &lab, &operator, "while it hangs, a change is handled").await?;
    until("the hung plugin is killed", || test_kill_process(hung).is_err()).await?;
    sheet.time("the plugin is killed", since, Instant::now(), None);
    until("the plugin runs a third time", || plugin.runs().len() >= 3).await?;
    sheet.time("a 16 s token is renewed", issued, Instant::now(), LIFETIME.as_secs_f64());
    operator.ready().await.map(drop)
}

pub(super) async fn emptied_ca_file(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().tcp_proxy().start().await?;
    let (file, proxy) = (lab.dir().join("ca.pem"), lab.tcp_proxy());
    replace_file(&file, lab.plane().ca_pem())?;
    let kubeconfig = lab.kubeconfig().ca_file(&file);
    let operator = lab.operator().standalone().kubeconfig(kubeconfig).start().await?;
    lab.widgets().create("warm", 1).await?;
    lab.widgets().handled("warm", 1).await?;

    replace_file(&file, "")?;
    operator.logged(&["ca.pem"]).await?;
    let handshakes = proxy.accepted();
    ensure!(proxy.cut().connections() > 0, "there was no connection to cut");
    handles_a_change(&sheet, &lab, &operator, "on the last good roots, a change is handled")
        .await?;
    ensure!(proxy.accepted() > handshakes, "no new connection put the roots to use");

    replace_file(&file, lab.plane().ca_pem().repeat(2))?;
    sleep(Duration::from_secs(1)).await;
    proxy.cut();
    lab.widgets().resize("a", 2).await?;
    lab.widgets().handled("a", 2).await?;
    operator.ready().await.map(drop)
}

async fn handles_a_change(sheet: &Sheet, lab: &Lab, operator: &Process, what: &str) -> Result<()> {
    lab.widgets().create("a", 1).await?;
    let created = Instant::now();
    sheet.time(what, created, operator.called("create", "a", 1).await?.at, 1.0);
    lab.widgets().handled("a", 1).await.map(drop)
}
