//! `widget-operator --style reconcile`, with kube's `finalizer` helper.

use std::{sync::Arc, time::Duration};

use hearken_tests::Widget;
use kube::{
    Api, ResourceExt as _,
    api::{Patch, PatchParams},
    runtime::{
        controller::Action,
        finalizer::{self, Event, finalizer},
    },
};
use serde_json::json;

use crate::announce;

type Error = finalizer::Error<kube::Error>;

pub(crate) async fn reconcile(widget: Arc<Widget>, api: Arc<Api<Widget>>) -> Result<Action, Error> {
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
