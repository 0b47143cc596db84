//! The kube-rs peers: two styles of `widget-operator`, each as a stock or a tuned `Controller`.

mod children;
mod reconcile;

use std::{error::Error, sync::Arc, time::Duration};

use clap::Parser;
use futures::StreamExt as _;
use hearken_tests::Widget;
use kube::{
    Api, Client,
    runtime::{
        Controller, Predicate as _, WatchStreamExt as _,
        controller::{self, Action},
        predicates, reflector, watcher,
    },
};
use serde::Serialize;

/// Copies each Widget's spec.size to its status.size.
#[derive(Parser)]
struct Cli {
    /// The namespace to serve
    #[arg(short, long)]
    namespace: String,
    /// Make each Widget's children, and add no finalizer
    #[arg(long)]
    children: bool,
    /// Store no managedFields, and do not reconcile when only a Widget's status has changed
    #[arg(long)]
    tuned: bool,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(tracing::Level::WARN)
        .init();
    let client = Client::try_default().await?;
    let widgets = Api::<Widget>::namespaced(client.clone(), &cli.namespace);
    let controller = if cli.tuned {
        tuned(widgets.clone())
    } else {
        Controller::new(widgets.clone(), watcher::Config::default())
    };
    if cli.children {
        let apis = children::Apis::new(&client, &cli.namespace);
        run(children::watch(controller, &apis), children::reconcile, apis).await;
    } else {
        run(controller, reconcile::reconcile, widgets).await;
    }
    Ok(())
}

fn tuned(widgets: Api<Widget>) -> Controller<Widget> {
    // The `finalizer` helper counts on a second call once it has added the finalizer, which leaves
    // the generation as it is. The start of a deletion does raise the generation.
    let changed = predicates::generation.combine(predicates::finalizers);
    let (store, writer) = reflector::store();
    let changes = watcher(widgets, watcher::Config::default())
        .modify(|widget| widget.metadata.managed_fields = None)
        .reflect(writer)
        .applied_objects()
        .predicate_filter(changed, Default::default());
    Controller::for_stream(changes, store)
}

async fn run<C, E, F>(
    controller: Controller<Widget>,
    reconcile: impl FnMut(Arc<Widget>, Arc<C>) -> F,
    context: C,
) where
    E: Error + Send + 'static,
    F: Future<Output = Result<Action, E>> + Send + 'static,
{
    controller
        .with_config(controller::Config::default().concurrency(32))
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(context))
        .for_each(|outcome| async move {
            if let Err(error) = outcome {
                tracing::warn!(%error, "cannot reconcile");
            }
        })
        .await;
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
