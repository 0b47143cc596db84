use std::time::Duration;

use futures::StreamExt;
use hearken_testkit::{Balancer, ControlPlane, Matcher};
use hearken_watch::{Event, Events, Monitor, Status, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{sleep, timeout},
};

/// Generous, for a loaded machine.
pub(crate) const LIMIT: Duration = Duration::from_secs(90);

/// A namespace of ConfigMaps, and a client that reaches it through a balancer.
pub(crate) struct Scene<'a> {
    pub(crate) plane: &'a ControlPlane,
    pub(crate) balancer: Balancer,
    pub(crate) client: Client,
    pub(crate) namespace: String,
}

impl<'a> Scene<'a> {
    pub(crate) async fn with(names: &[&str]) -> Self {
        Self::on(ControlPlane::shared().await.unwrap(), names).await
    }

    pub(crate) async fn on(plane: &'a ControlPlane, names: &[&str]) -> Self {
        let balancer = plane.balancer().await.unwrap();
        let client = plane.kubeconfig().server(balancer.url()).client().await.unwrap();
        let scene =
            Self { plane, balancer, client, namespace: plane.namespace("watch").await.unwrap() };
        for name in names {
            scene.put(name, "1").await;
        }
        scene
    }

    pub(crate) fn watch(&self) -> Watch {
        Watch::of::<ConfigMap>(self.client.clone()).namespace(&self.namespace)
    }

    /// Starts the watch, and waits until it has listed and is open.
    pub(crate) async fn follow(&self, watch: Watch) -> Tail {
        let mut tail = Tail::new(watch.start());
        tail.until("Synced").await;
        self.balancer.wait_for_open(&Matcher::watch(), 1).await.unwrap();
        tail
    }

    /// Writes an object whose label and data hold `value`, and returns its metadata.
    pub(crate) async fn put(&self, name: &str, value: &str) -> Value {
        let object = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": name, "labels": {"value": value}}, "data": {"value": value},
        });
        self.plane.apply(&self.namespace, &object).await.unwrap()["metadata"].take()
    }

    pub(crate) async fn delete(&self, name: &str) {
        let api = Api::<ConfigMap>::namespaced(self.plane.client(), &self.namespace);
        api.delete(name, &Default::default()).await.unwrap();
    }
}

/// Polls a stream in the background, and tells its events as words.
pub(crate) struct Tail {
    pub(crate) monitor: Monitor,
    pub(crate) events: mpsc::UnboundedReceiver<Event>,
    _task: JoinSet<()>,
}

impl Tail {
    pub(crate) fn new((mut stream, monitor): (Events, Monitor)) -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Some(event) = stream.next().await {
                sender.send(event).ok();
            }
        });
        Self { monitor, events, _task: task }
    }

    pub(crate) async fn next(&mut self) -> Event {
        let event = timeout(LIMIT, self.events.recv()).await;
        event.unwrap_or_else(|_| panic!("no event: {:?}", self.monitor.status())).unwrap()
    }

    /// The events up to and including `last`.
    pub(crate) async fn until(&mut self, last: &str) -> String {
        let mut words = Vec::new();
        while words.last().is_none_or(|word| word != last) {
            words.push(match self.next().await {
                Event::Applied { object, .. } => format!("+{}", object.name()),
                Event::Deleted { object, .. } => format!("-{}", object.name()),
                Event::Vanished { name, .. } => format!("?{name}"),
                other => format!("{other:?}"),
            });
        }
        words.join(" ")
    }

    pub(crate) async fn status_when(&self, condition: impl Fn(&Status) -> bool) -> Status {
        eventually(|| Some(self.monitor.status()).filter(&condition)).await
    }
}

pub(crate) async fn eventually<T>(check: impl Fn() -> Option<T>) -> T {
    let poll = async {
        loop {
            if let Some(value) = check() {
                return value;
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(LIMIT, poll).await.expect("the condition never held")
}
