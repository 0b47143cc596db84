//! Lists that are too large for one page, though their objects are few.

use std::iter;

use anyhow::{Result, ensure};
use hearken_testkit::ControlPlane;
use serde_json::{Value, json};

use super::{Sheet, load::memory};
use crate::{Lab, eventually};

/// A first page takes longer than the server allows. Its 60 s are scaled down to 5.
pub(super) async fn page_outlasts_the_server(sheet: Sheet) -> Result<()> {
    const OBJECTS: usize = 250;
    const BYTES: usize = 60 << 10;
    let settings = ControlPlane::builder().apiserver_flag("--request-timeout=5s");
    let lab = Lab::builder().private(settings).tcp_proxy().start().await?;
    // 15 MiB, which is within the watch's own limit.
    lab.widgets().create_many("w", OBJECTS, ballast(BYTES)).await?;
    let sent = lab.tcp_proxy().throttle(1_500_000);
    let operator = lab.operator().args(["--style", "observe"]).spawn()?;
    let last = operator.nth_call("every Widget is seen", OBJECTS, |_| true).await?;
    sheet.time("every Widget is seen", operator.started_at(), last.at, 30.0);
    let repeated = sent.bytes().saturating_sub(OBJECTS * BYTES);
    ensure!(repeated > 1 << 20, "the first page was not cut off: {repeated} bytes came twice");
    operator.ready().await.map(drop)
}

/// An observer starts on objects of 900 KiB, and sees each of them edited.
pub(super) async fn large_objects(sheet: Sheet, objects: usize) -> Result<()> {
    const BYTES: usize = 900 << 10;
    let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
    let widgets = lab.widgets();
    let names = Vec::from_iter((0..objects).map(|index| format!("w-{index}")));
    for name in &names {
        widgets.create_from(name, ballast(BYTES)).await?;
    }
    let operator = lab.operator().args(["--style", "observe"]).spawn()?;
    let size = (objects * BYTES) as f64 / f64::from(1 << 20);
    let note_peak = |what: &str| {
        if let Some(peak) = memory(&operator, "VmHWM") {
            sheet.figure(&format!("peak memory {what}, over {size:.0} MiB"), peak / size, 2.0, "x");
        }
    };
    operator.nth_call("every Widget is seen", objects, |_| true).await?;
    note_peak("after the list");

    for name in &names {
        widgets.resize(name, 2).await?;
    }
    let is_seen = |name: &String| operator.history(name) == ["create 1", "update 2"];
    eventually("every edit is seen", || async { Ok(names.iter().all(is_seen).then_some(())) })
        .await?;
    note_peak("after an edit of each");
    Ok(())
}

/// A Widget of about this many bytes, which no compression makes much smaller.
pub(super) fn ballast(bytes: usize) -> Value {
    let text = String::from_iter(iter::repeat_with(fastrand::alphanumeric).take(bytes));
    json!({ "spec": { "size": 1, "payload": { "ballast": text } } })
}
