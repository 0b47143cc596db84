//! A bug that needs a cache which lags. `processes` has the one that needs an older state.

use std::{sync::Arc, time::Duration};

use futures::StreamExt as _;
use hearken_testkit::{Launcher, Run};
use hearken_tests::{Result, Widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource as _, ResourceExt as _,
    runtime::{Controller, WatchStreamExt as _, controller::Action, reflector, watcher},
};
use serde_json::{from_value, json};

use super::{catches, plane, sizes};

/// Gives each Widget one worker. It watches all namespaces, so the kit must keep runs apart.
async fn operator(run: Run, bug: bool) {
    let (cache, writer) = reflector::store::<ConfigMap>();
    let workers = watcher(Api::all(run.client()), Default::default()).reflect(writer);
    let api = Api::<ConfigMap>::default_namespaced(run.client());
    let reconcile = move |widget: Arc<Widget>, _| {
        let (api, cache) = (api.clone(), cache.clone());
        async move {
            cache.wait_until_ready().await.unwrap();
            let known = match bug {
                true => cache.state().iter().map(|it| (**it).clone()).collect(),
                false => api.list(&Default::default()).await?.items,
            };
            let owner = widget.controller_owner_ref(&()).unwrap();
            if !known.iter().any(|worker| worker.owner_references().contains(&owner)) {
                let metadata = json!({ "generateName": "worker-", "ownerReferences": [owner] });
                let worker = from_value(json!({ "metadata": metadata })).unwrap();
                api.create(&Default::default(), &worker).await?;
            }
            Ok::<_, kube::Error>(Action::await_change())
        }
    };
    let retry = |_, _: &_, _| Action::requeue(Duration::from_millis(200));
    let controller = Controller::<Widget>::new(Api::all(run.client()), Default::default());
    let calls = controller.run(reconcile, retry, Arc::new(())).for_each(async |_| ());
    tokio::join!(calls, workers.for_each(async |_| ()));
}

#[tokio::test]
async fn a_child_that_is_created_again_since_the_cache_lacks_it_is_caught() -> Result<()> {
    let plane = plane().await?;
    let explore = |bug| {
        plane.explore(Launcher::task(move |run| operator(run, bug)), |run| sizes(run, &[1, 2]))
    };
    let signs = [
        "During step 1 (create widgets/a) to step 2 (update widgets/a), the watch of configmaps was \
         held back.",
        "configmaps/worker-* was created twice, not once",
    ];
    catches(explore, "stale", &signs).await.map(drop)
}
