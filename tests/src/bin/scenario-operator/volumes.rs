//! A stock kube-rs `Controller` for the crash exploration to catch. It gives each Widget a volume.

use std::{sync::Arc, time::Duration};

use clap::Parser;
use futures::StreamExt as _;
use hearken_tests::Widget;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, Client, Resource as _, ResourceExt as _,
    api::{DeleteParams, Preconditions},
    runtime::{
        Controller,
        controller::Action,
        finalizer::{self, Event, finalizer},
        watcher,
    },
};
use serde_json::{from_value, json};

#[derive(Parser)]
struct Flags {
    /// Delete the volume of that name, whoever owns it
    #[arg(long)]
    bug: bool,
    /// Read the first list as a stream
    #[arg(long)]
    streamed: bool,
}

pub(crate) fn main() -> anyhow::Result<()> {
    let Flags { bug, streamed } = Flags::parse_from(std::env::args_os().skip(1));
    let config = watcher::Config::default();
    let config = if streamed { config.streaming_lists() } else { config };
    tokio::runtime::Runtime::new()?.block_on(async {
        let client = Client::try_default().await?;
        let retry = |_, _: &_, _| Action::requeue(Duration::from_millis(200));
        let controller = Controller::new(Api::<Widget>::all(client.clone()), config);
        controller.run(reconcile, retry, Arc::new((client, bug))).for_each(async |_| ()).await;
        Ok(())
    })
}

async fn reconcile(
    widget: Arc<Widget>,
    context: Arc<(Client, bool)>,
) -> Result<Action, finalizer::Error<kube::Error>> {
    let ((client, bug), namespace) = (&*context, widget.namespace().unwrap_or_default());
    let widgets = Api::<Widget>::namespaced(client.clone(), &namespace);
    let volumes = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
    finalizer(&widgets, "lab.example.com/volume", widget, |event| async {
        match event {
            Event::Apply(widget) => provide(&widget, &volumes).await?,
            Event::Cleanup(widget) => remove(&widget, &volumes, *bug).await?,
        }
        Ok(Action::await_change())
    })
    .await
}

async fn provide(widget: &Widget, volumes: &Api<PersistentVolumeClaim>) -> kube::Result<()> {
    if volumes.get_opt(&widget.name_any()).await?.is_none() {
        let volume = from_value(json!({
            "metadata": { "name": widget.name_any(), "ownerReferences": [widget.controller_owner_ref(&())] },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
        }));
        volumes.create(&Default::default(), &volume.map_err(kube::Error::SerdeError)?).await?;
    }
    Ok(())
}

async fn remove(
    widget: &Widget,
    volumes: &Api<PersistentVolumeClaim>,
    bug: bool,
) -> kube::Result<()> {
    let Some(volume) = volumes.get_opt(&widget.name_any()).await? else { return Ok(()) };
    let is_ours = volume.owner_references().iter().any(|it| Some(&it.uid) == widget.uid().as_ref());
    if is_ours || bug {
        let this = Preconditions { uid: volume.uid(), resource_version: None };
        volumes.delete(&volume.name_any(), &DeleteParams::default().preconditions(this)).await?;
    }
    Ok(())
}
