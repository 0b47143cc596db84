use std::time::Duration;

use futures::{StreamExt as _, stream::BoxStream};
use hearken_testkit::ControlPlane;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{WatchEvent, WatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

const LIMIT: Duration = Duration::from_secs(120);

pub(crate) type Watch = BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>;

/// A namespace of the shared control plane.
pub(crate) struct Scene {
    pub(crate) plane: &'static ControlPlane,
    pub(crate) namespace: String,
}

impl Scene {
    pub(crate) async fn new() -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        Self { plane, namespace: plane.namespace("kit").await.unwrap() }
    }

    /// An administrator's view through `url`, on connections of its own.
    pub(crate) async fn maps(&self, url: String) -> Api<ConfigMap> {
        self.maps_of(self.plane.kubeconfig().server(url).client().await.unwrap())
    }

    pub(crate) fn maps_of(&self, client: Client) -> Api<ConfigMap> {
        Api::namespaced(client, &self.namespace)
    }

    pub(crate) async fn create(&self, name: &str) {
        self.plane.apply(&self.namespace, &map(name)).await.unwrap();
    }
}

pub(crate) fn map(name: &str) -> ConfigMap {
    serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap()
}

pub(crate) async fn watch(maps: &Api<ConfigMap>, seconds: u32) -> Watch {
    let params = WatchParams::default().timeout(seconds).disable_bookmarks();
    soon(maps.watch(&params, "0")).await.unwrap().boxed()
}

/// The watch's next item, in a word.
pub(crate) async fn next(watch: &mut Watch) -> String {
    match soon(watch.next()).await {
        Some(Ok(WatchEvent::Added(map))) => format!("+{}", map.metadata.name.unwrap()),
        Some(Ok(WatchEvent::Error(status))) => format!("error {}", status.code),
        Some(Ok(other)) => format!("{other:?}"),
        Some(Err(_)) => "broken".into(),
        None => "end".into(),
    }
}

/// The status of a refusal, or 200.
pub(crate) fn code<T>(result: kube::Result<T>) -> u16 {
    match result {
        Err(kube::Error::Api(status)) => status.code,
        other => other.map(|_| 200).unwrap(),
    }
}

pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(LIMIT, future).await.unwrap()
}

pub(crate) async fn eventually(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// A slow machine can only make this true, so callers also check that their fault hit.
pub(crate) async fn hangs(future: impl Future) -> bool {
    timeout(Duration::from_millis(500), future).await.is_err()
}
