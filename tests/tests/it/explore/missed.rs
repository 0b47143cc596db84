//! Bugs that need a state which the operator never sees.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use futures::StreamExt as _;
use hearken::{Context, Field};
use hearken_testkit::{Launcher, Run};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource as _, ResourceExt as _,
    api::{Patch, PatchParams},
    runtime::watcher::{Event, watcher},
};
use serde_json::{from_value, json};

use super::{catches, hearken, plane, sizes};

async fn apply(maps: &Api<ConfigMap>, name: &str, owner: &Widget) -> kube::Result<()> {
    let metadata = json!({ "name": name, "ownerReferences": [owner.controller_owner_ref(&())] });
    let map: ConfigMap = from_value(json!({ "metadata": metadata })).unwrap();
    maps.patch(name, &PatchParams::apply("lab"), &Patch::Apply(map)).await.map(drop)
}

#[tokio::test]
async fn a_scale_down_that_counts_on_seeing_each_size_is_caught() -> Result<()> {
    async fn scale(widget: Arc<Widget>, cx: Context, bug: bool) -> hearken::Result<()> {
        let (maps, size) = (Api::default_namespaced(cx.client()), widget.spec.size);
        for member in 0..size {
            apply(&maps, &format!("member-{member}"), &widget).await?;
        }
        let surplus = maps.list(&Default::default()).await?.into_iter().skip(size as usize);
        for member in surplus.take(if bug { 1 } else { usize::MAX }) {
            maps.delete(&member.name_any(), &Default::default()).await?;
        }
        Ok(())
    }
    let handler =
        |bug| Field::<Widget>::new("scale", "spec.size", move |it, cx| scale(it, cx, bug));
    let plane = plane().await?;
    let explore = |bug| {
        plane.explore(hearken(move |it, _| it.on(handler(bug))), |run| sizes(run, &[3, 2, 1]))
    };
    let signs = [
        "step 2 (update widgets/a) to step 3 (update widgets/a)",
        "After step 3:\n    configmaps/member-2 should not exist",
    ];
    catches(explore, "missed", &signs).await.map(drop)
}

/// Remembers which Widgets it has set up: by their names, or by their uids.
async fn remembering(run: Run, bug: bool) {
    let maps = Api::default_namespaced(run.client());
    let identity = |widget: &Widget| if bug { widget.name_any() } else { widget.uid().unwrap() };
    let mut events = pin!(watcher(Api::<Widget>::all(run.client()), Default::default()));
    let mut done = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(widget) | Event::InitApply(widget))
                if done.insert(identity(&widget)) =>
            {
                apply(&maps, &widget.uid().unwrap(), &widget).await.unwrap();
            }
            Ok(Event::Delete(widget)) => drop(done.remove(&identity(&widget))),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_namesake_that_is_taken_for_its_predecessor_is_caught() -> Result<()> {
    let plane = plane().await?;
    let explore = |bug| {
        plane.explore(Launcher::task(move |run| remembering(run, bug)), |run| sizes(run, &[1]))
    };
    let signs = [
        "The operator heard nothing of step 2 (delete widgets/a) to step 3 (create widgets/a), and \
         then had to list again.",
        "configmaps/* is missing",
    ];
    catches(explore, "missed", &signs).await.map(drop)
}
