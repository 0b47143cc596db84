//! The collector of traces is dead.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::net::TcpSocket;

use super::Sheet;
use crate::{Lab, Signal};

pub(super) async fn dead_collector(sheet: Sheet) -> Result<()> {
    tokio::try_join!(
        with_collector(&sheet, "refuses connections", false, "cannot export traces"),
        with_collector(&sheet, "never answers", true, "dropped a Span due to queue full"),
    )
    .map(drop)
}

async fn with_collector(sheet: &Sheet, does: &str, listens: bool, warning: &str) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind("127.0.0.1:0".parse()?)?;
    let endpoint = format!("http://{}", socket.local_addr()?);
    // Either way the port stays ours.
    let _held = if listens { Ok(socket.listen(16)?) } else { Err(socket) };

    let lab = Lab::start().await?;
    let launch = (lab.operator().standalone())
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "8");
    let operator = launch.start().await?;
    sheet.step(format!("The collector {does}, while 20 Widgets fill the queue of spans."));
    lab.widgets().create_many("early", 20, json!({ "spec": { "size": 1 } })).await?;
    lab.widgets().all_handled().await?;
    operator.logged(&[warning]).await?;

    lab.widgets().create("late", 1).await?;
    let created = Instant::now();
    let call = operator.called("create", "late", None).await?;
    sheet.time(&format!("when it {does}, a change is handled"), created, call.at, 1.0);
    operator.ready().await?;

    let signalled = operator.signal(Signal::TERM)?;
    let status = operator.exited().await?;
    sheet.time(&format!("when it {does}, the operator exits"), signalled, Instant::now(), 1.5);
    ensure!(status.success(), "it ended with {status}");
    let warnings = operator.warnings();
    let repeats = warnings.iter().filter(|line| line.contains(warning)).count();
    ensure!(repeats == 1, "it should warn once, but says {warnings:#?}");
    // That deadline would end a process that did wait for the collector.
    ensure!(!warnings.concat().contains("deadline"), "it did not stop by itself: {warnings:#?}");
    Ok(())
}
