//! The kube-rs peer: `widget-operator --style reconcile` as a stock `Controller`.

use std::{sync::Arc, time::Duration};

use clap::Parser;
use futures::StreamExt as _;
use hearken_tests::Widget;
use kube::{
    Api, Client, ResourceExt as _,
    api::{Patch, PatchParams},
    runtime::{
        Controller,
        controller::{self, Action},
        finalizer::{self, Event, finalizer},
        watcher,
    },
};
use serde::Serialize;
use serde_json::json;

type Error = finalizer::Error<kube::Error>;

/// Copies each Widget's spec.size to its status.size.
#[derive(Parser)]
struct Cli {
    /// The namespace to serve
    #[arg(short, long)]
    namespace: String,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .init();
    let api = Api::<Widget>::namespaced(Client::try_default().await?, &cli.namespace);
    Controller::new(api.clone(), watcher::Config::default())
        .with_config(controller::Config::default().concurrency(32))
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(api))
        .for_each(|outcome| async move {
            if let Err(error) = outcome {
                tracing::warn!(%error, "cannot reconcile");
            }
        })
        .await;
    Ok(())
}

async fn reconcile(widget: Arc<Widget>, api: Arc<Api<Widget>>) -> Result<Action, Error> {
    finalizer(&api, "lab.example.com/finalizer", widget, |event| async {
        match event {
            Event::Apply(widget) => match widget.status.as_ref().and_then(|status| status.size) {
                None => copy_size("create", &widget, &api).await?,
                Some(size) if size != widget.spec.size => {
                    copy_size("update", &widget, &api).await?
                }
                Some(_) => {}
            },
            Event::Cleanup(widget) => announce("delete", &widget),
        }
        Ok(Action::await_change())
    })
    .await
}

async fn copy_size(handler: &str, widget: &Widget, api: &Api<Widget>) -> kube::Result<()> {
    announce(handler, widget);
    if widget.spec.behave.as_deref() == Some("slow") {
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let patch = Patch::Merge(json!({ "status": { "size": widget.spec.size } }));
    api.patch_status(&widget.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

fn announce(handler: &str, widget: &Widget) {
    #[derive(Serialize)]
    struct Line<'a> {
        handler: &'a str,
        kind: &'a str,
        namespace: Option<&'a str>,
        name: Option<&'a str>,
        size: i64,
    }
    let (namespace, name) = (widget.metadata.namespace.as_deref(), widget.metadata.name.as_deref());
    let line = Line { handler, kind: "Widget", namespace, name, size: widget.spec.size };
    match serde_json::to_string(&line) {
        Ok(line) => println!("{line}"),
        Err(error) => tracing::error!(%error, "cannot print a call"),
    }
}
