//! Reads a watch of Widgets into a store, over a stock kube client, and prints what it then holds.

use std::{
    collections::HashMap,
    future::{pending, ready},
};

use anyhow::{Context as _, Result};
use clap::{Parser, ValueEnum};
use futures::{StreamExt as _, TryStreamExt as _};
use hearken_tests::Widget;
use hearken_watch::{Event, RawObject, Watch};
use kube::{
    Api, Client,
    runtime::{WatchStreamExt as _, reflector, watcher},
};
use serde_json::json;
use tokio::task::JoinSet;

#[derive(Parser)]
struct Cli {
    reader: Reader,
    /// How many changes to read
    changes: usize,
    /// The namespace to watch
    #[arg(short, long)]
    namespace: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Reader {
    /// hearken-watch, holding compact JSON
    Hearken,
    /// The same, and it also decodes each change
    HearkenDecoding,
    /// kube-runtime's watcher and reflector, holding typed objects
    KubeRs,
}

#[tokio::main]
async fn main() -> Result<()> {
    let cli = Cli::parse();
    let client = Client::try_default().await?;
    // As a task, like the engine's watches. On the main thread, a reader that keeps up with the
    // stream would sleep after each event, and be woken by the connection's thread.
    let mut reading = JoinSet::new();
    reading.spawn(async move {
        match cli.reader {
            Reader::KubeRs => stock(client, &cli).await,
            Reader::Hearken | Reader::HearkenDecoding => ours(client, &cli).await,
        }
    });
    reading.join_all().await.into_iter().collect()
}

async fn ours(client: Client, cli: &Cli) -> Result<()> {
    let (events, _monitor) = Watch::of::<Widget>(client).namespace(&cli.namespace).start();
    let applied = events.filter_map(|event| match event {
        Event::Applied { object, .. } => ready(Some(object)),
        _ => ready(None),
    });
    let mut applied = applied.take(cli.changes);
    let mut store: HashMap<(Option<String>, String), RawObject> = HashMap::new();
    while let Some(object) = applied.next().await {
        if cli.reader == Reader::HearkenDecoding {
            std::hint::black_box(object.decode::<Widget>()?);
        }
        store.insert((object.namespace().map(Into::into), object.name().into()), object);
    }
    report(store.values().map(|object| Some(object.resource_version())))?;
    pending().await
}

async fn stock(client: Client, cli: &Cli) -> Result<()> {
    let api = Api::<Widget>::namespaced(client, &cli.namespace);
    let (store, writer) = reflector::store();
    let applied = reflector(writer, watcher(api, watcher::Config::default())).applied_objects();
    applied.take(cli.changes).try_for_each(|_| ready(Ok(()))).await?;
    report(store.state().iter().map(|widget| widget.metadata.resource_version.as_deref()))?;
    pending().await
}

/// The sum of the versions shows that the store holds the last state of every object. The process
/// then stays, so that its costs can be read.
fn report<'a>(versions: impl Iterator<Item = Option<&'a str>>) -> Result<()> {
    let versions = versions.map(|version| version?.parse::<u64>().ok());
    let sum = versions.sum::<Option<u64>>().context("a version is not a number")?;
    println!("{}", json!({ "handler": "read", "size": sum }));
    Ok(())
}
