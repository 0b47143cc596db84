//! A token is replaced and the old one revoked, under handlers that keep using the client.

use std::time::Instant;

use anyhow::{Result, ensure};
use hearken_testkit::{Matcher, Request, Token, replace_file};
use serde_json::json;

use super::{Sheet, plugin::Plugin};
use crate::{Lab, Process, until};

const BUSY: usize = 50;

pub(super) async fn token_rotation_file(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let file = lab.dir().join("token");
    let store = |token: &Token| Ok(replace_file(&file, token.expose())?);
    store(lab.token())?;
    let operator = lab.scenario("busy").kubeconfig(lab.kubeconfig().token_file(&file)).spawn()?;
    rotate(&sheet, &lab, &operator, store).await
}

pub(super) async fn token_rotation_kubeconfig(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let operator = lab.scenario("busy").spawn()?;
    let file = operator.kubeconfig_path();
    let store = |token: &Token| Ok(lab.kubeconfig().token(token.expose()).write(file)?);
    rotate(&sheet, &lab, &operator, store).await
}

pub(super) async fn token_rotation_plugin(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let plugin = Plugin::new(&lab);
    let store = |token: &Token| plugin.answer(json!({ "token": token.expose() }));
    store(lab.token())?;
    let operator = lab.scenario("busy").kubeconfig(plugin.kubeconfig(&lab)).spawn()?;
    rotate(&sheet, &lab, &operator, store).await?;
    let runs = plugin.runs().len();
    ensure!(runs == 2, "the plugin ran {runs} times for two tokens");
    Ok(())
}

pub(super) async fn token_rotation_function(sheet: Sheet) -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let file = lab.dir().join("token");
    let store = |token: &Token| Ok(replace_file(&file, token.expose())?);
    store(lab.token())?;
    let launch = lab.scenario("busy").kubeconfig(lab.kubeconfig().user(json!({})));
    let operator = launch.env("LOGIN_TOKEN_FILE", &file).spawn()?;
    rotate(&sheet, &lab, &operator, store).await?;
    let logins = operator.count(|call| call.handler == "login");
    ensure!(logins == 2, "the login function ran {logins} times for two tokens");
    Ok(())
}

async fn rotate(
    sheet: &Sheet,
    lab: &Lab,
    operator: &Process,
    store: impl Fn(&Token) -> Result<()>,
) -> Result<()> {
    let (widgets, balancer) = (lab.widgets(), lab.balancer());
    widgets.create("a", 1).await?;
    operator.called("create", "a", 1).await?;
    widgets.create_many("busy", BUSY, json!({ "spec": { "size": 1, "behave": "hang" } })).await?;
    operator.nth_call("all handlers are busy", BUSY + 1, |call| call.handler == "create").await?;
    sheet.step(format!("{BUSY} handlers are running, and each calls the API once a second."));

    let logins_before = logins(operator).await?;
    let new = lab.account().token().await?;
    store(&new)?;
    lab.token().revoke().await?;
    let revoked = Instant::now();
    sheet.step("The token is replaced, and the server now rejects the old one.");
    widgets.resize("a", 2).await?;
    let call = operator.called("update", "a", 2).await?;
    sheet.time("the next change is handled", revoked, call.at, 1.0);
    widgets.handled("a", 2).await?;

    let has_moved = |request: &Request| request.token_fingerprint() == Some(&new.fingerprint());
    until("the open watches bear the new token", || {
        let mut watches = balancer.open_requests();
        watches.retain(Request::is_watch);
        !watches.is_empty() && watches.iter().all(has_moved)
    })
    .await?;
    let reads = Matcher::any().token(new.expose()).path_contains("/busy-");
    until("the busy handlers use the new token", || balancer.count(&reads) >= BUSY).await?;
    let failed = operator.count(|call| call.handler == "failed");
    ensure!(failed == 0, "{failed} requests of busy handlers failed");
    let logins = logins(operator).await? - logins_before;
    ensure!(logins == 1.0, "one new token took {logins} logins");
    sheet.step("There was one login. The watch moved over, and no handler saw an error.");
    Ok(())
}

async fn logins(operator: &Process) -> Result<f64> {
    Ok(operator.probes().metrics().await?.sum("hearken_logins_total", &[]).unwrap_or_default())
}
