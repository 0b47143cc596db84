//! Handlers that are careless with a Secret, on one worker.

use std::{future::pending, process::ExitCode, sync::Arc, time::Duration};

use hearken::{Args, Context, Create, Daemon, Error, Live, Operator, Result, Timer, otel::Traces};
use hearken_tests::Widget;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client, api::ListParams};
use serde_json::json;
use tokio::task::JoinSet;
use tracing::{Instrument as _, instrument};
use tracing_subscriber::{filter::LevelFilter, prelude::*};

use crate::{announce, say};

const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn handlers(operator: Operator) -> Operator {
    operator
        .settings(|settings| (settings.workers, settings.slow_after) = (1, HOUR))
        .on(Create::new("log-in", log_in))
        .on(Create::new("inspect", inspect))
        .on(Timer::new("tick", tick).interval(HOUR).label("recurring", "yes"))
        .on(Daemon::new("poll", poll).label("recurring", "yes"))
}

/// Runs it with a subscriber and a client that Hearken has not made.
pub(crate) async fn main_with_own_parts(
    operator: Operator,
    args: Args,
) -> anyhow::Result<ExitCode> {
    let traces = Traces::from_env();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    tracing_subscriber::registry()
        .with(lines.with_filter(LevelFilter::INFO))
        .with(traces.layer())
        .init();
    Ok(operator.client(Client::try_default().await?).main_with(args).await)
}

/// A Widget of size 0 needs no login. Any other fails once.
async fn log_in(widget: Arc<Widget>, cx: Context) -> Result<()> {
    say(announce("create", &*widget));
    if widget.spec.behave.as_deref() == Some("hang") {
        return pending().await;
    }
    if widget.spec.size > 0 && cx.failures() == 0 {
        let secret = Api::<Secret>::default_namespaced(cx.client()).get("login").await?;
        let password = secret.data.and_then(|mut data| data.remove("password"));
        let password = String::from_utf8(password.ok_or("there is no password")?.0)?;
        tracing::warn!(password, "logging in");
        let mut elsewhere = JoinSet::new();
        elsewhere.spawn(connect(cx.client(), "me", password.clone()).in_current_span());
        elsewhere.join_all().await;
        let complaint = format!("cannot log in with {password}");
        return Err(Error::retry_after(Duration::from_millis(50), complaint));
    }
    cx.status(json!({ "size": widget.spec.size }));
    Ok(())
}

#[instrument(skip(client), fields(
    otel.name = format!("connect with {password}"),
    url = format!("db://{}@host", password.replace('!', "%21")),
))]
async fn connect(client: Client, user: &str, password: String) {
    let maps = Api::<ConfigMap>::default_namespaced(client);
    let _absent = maps.get(&password).await;
    let _refused = maps.list(&ListParams::default().labels(&format!("pin={password}"))).await;
}

#[instrument(skip_all, fields(data = ?secret.data))]
async fn inspect(secret: Arc<Secret>, _: Context) -> Result<()> {
    say(announce("create", &*secret));
    Ok(())
}

async fn tick(widget: Arc<Widget>, _: Context) -> Result<()> {
    say(announce("timer", &*widget));
    Ok(())
}

async fn poll(_: Live<Widget>, cx: Context) -> Result<()> {
    Api::<ConfigMap>::default_namespaced(cx.client()).get_opt("polled").await?;
    say(json!({ "handler": "daemon", "name": cx.raw()["metadata"]["name"] }));
    cx.stopped().await;
    Ok(())
}
