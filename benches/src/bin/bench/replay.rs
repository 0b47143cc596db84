//! A recorded watch, served from memory, so that the API server is not the limit.

use std::{collections::HashMap, fmt::Write as _};

use anyhow::{Context as _, Result, ensure};
use futures::{AsyncBufReadExt as _, StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::{Fault, Matcher, Request};
use hearken_tests::Lab;
use kube::api::{ListParams, Patch, PatchParams, WatchParams};
use serde_json::json;

use crate::{
    contender::Programs,
    figure::{Case, Figure, Workload},
    handled::follows,
    population,
    run::Run,
    usage::{self, Threads},
};

/// The readers of the stream.
pub(crate) const READERS: [&str; 3] = ["hearken", "hearken-decoding", "kube-rs"];

/// How many objects are recorded. Copies under other names make up the rest.
const RECORDED: usize = 250;
/// Each is created, and then gets a finalizer and a status.
const CHANGES: usize = 3;
/// Above any version of the real server, which answers the first list.
const FIRST_VERSION: u64 = 1_000_000;

pub(crate) async fn measure(
    run: &mut Run,
    programs: &Programs,
    size: u32,
    rounds: usize,
) -> Result<()> {
    let (lab, objects) = (Lab::start().await?, size as usize);
    let (body, checksum) = multiply(&record(&lab).await?, objects)?;
    let empty = Lab::builder().balancer().start().await?;
    empty.balancer().inject(Matcher::watch().when(follows).when(is_behind), Fault::replay(body));
    for reader in READERS.into_iter().cycle().take(rounds * READERS.len()) {
        let read = async {
            let launch = programs.binary(&empty, "stream-reader")?;
            let process = launch.arg(reader).arg((CHANGES * objects).to_string()).spawn()?;
            let held = process.nth_call("the stream is read", 1, |_| true).await?;
            ensure!(held.size == Some(checksum.try_into()?), "{reader} holds the wrong objects");
            let cpu = Threads::read(&process)?.since(&Threads::default());
            Ok(vec![
                (Figure::ReplayCpu, 1e6 * cpu.as_secs_f64() / objects as f64),
                (Figure::ReplayRss, usage::peak(&process)?),
            ])
        };
        run.sample(Case::Replayed(size), reader, Workload::Replay, read).await?;
    }
    Ok(())
}

/// A reader may send its request twice, and each must get the stream.
fn is_behind(request: &Request) -> bool {
    let version = request.query("resourceVersion").and_then(|version| version.parse::<u64>().ok());
    version.is_some_and(|version| version < FIRST_VERSION)
}

async fn record(lab: &Lab) -> Result<Vec<String>> {
    let widgets = lab.widgets();
    let head = widgets.api().list(&ListParams::default()).await?.metadata.resource_version;
    let handle = async |name: String| {
        let finalizer = json!({ "metadata": { "finalizers": ["lab.example.com/finalizer"] } });
        widgets.patch(&name, finalizer).await?;
        let status = Patch::Merge(json!({ "status": { "size": 1 } }));
        widgets.api().patch_status(&name, &PatchParams::default(), &status).await?;
        anyhow::Ok(())
    };
    let names = (0..RECORDED).map(population::name);
    population::create(lab, Case::Objects(RECORDED as u32), 0..RECORDED).await?;
    stream::iter(names).map(&handle).buffer_unordered(16).try_collect::<()>().await?;

    // Read afterwards, since the server closes a live watch that falls behind.
    let params = WatchParams::default().disable_bookmarks().timeout(30);
    let watch = population::requests(lab.namespace())
        .watch(&params, &head.context("a list has no version")?)?;
    let lines = lab.client().request_stream(watch).await?.lines();
    let lines: Vec<_> = lines.take(CHANGES * RECORDED).try_collect().await?;
    ensure!(lines.len() == CHANGES * RECORDED, "the recording ends with {:?}", lines.last());
    Ok(lines)
}

/// Repeats the recording until it covers `objects`, each with its own name and uid, and with rising
/// versions. Also returns the sum of the objects' last versions.
fn multiply(lines: &[String], objects: usize) -> Result<(String, u64)> {
    let cut_lines =
        lines.iter().map(|line| cut(line).with_context(|| format!("cannot copy {line}")));
    let cut_lines = cut_lines.collect::<Result<Vec<_>>>()?;
    let (mut body, mut version, mut last) = (String::new(), FIRST_VERSION, HashMap::new());
    for first in (0..objects).step_by(RECORDED) {
        for (index, [a, b, c, d]) in &cut_lines {
            let index = first + index;
            if index < objects {
                version += 1;
                last.insert(index, version);
                let name = population::name(index);
                write!(body, r#"{a}"name":"{name}"{b}"resourceVersion":"{version}""#)?;
                writeln!(body, r#"{c}"uid":"00000000-0000-4000-8000-{index:012}"{d}"#)?;
            }
        }
    }
    Ok((body, last.values().sum()))
}

/// The object's number, and what surrounds its name, version and uid. The server sorts the keys.
fn cut(line: &str) -> Option<(usize, [&str; 4])> {
    let (a, rest) = line.split_once(r#""name":"w-"#)?;
    let (index, rest) = rest.split_once('"')?;
    let (b, rest) = rest.split_once(r#""resourceVersion":""#)?;
    let (c, rest) = rest.split_once('"')?.1.split_once(r#""uid":""#)?;
    Some((index.parse().ok()?, [a, b, c, rest.split_once('"')?.1]))
}
