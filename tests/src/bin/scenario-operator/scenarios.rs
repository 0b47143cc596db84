//! The handlers of each scenario.

use std::{
    env,
    future::pending,
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use hearken::{
    Context, Create, Daemon, Field, Live, Match, Operator, Result, Update,
    vault::{BoxError, Credentials, Source},
};
use hearken_tests::Widget;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Container, Secret},
};
use kube::{Api, Config, Resource, ResourceExt as _};
use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::{NAME, announce, commanded, releases, say, traced};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Scenario {
    /// Widgets that `hang` keep using the client. LOGIN_TOKEN_FILE adds a login function
    Busy,
    /// Secrets and ConfigMaps with the label `findme`
    Labelled,
    /// The containers of annotated Deployments
    Containers,
    /// A daemon that never looks at its stop signal
    StubbornDaemon,
    /// A handler that blocks its thread for good
    BlockedThread,
    /// Each creation logs 32 KiB and then panics, unless the Widget has size 0
    Noisy,
    /// Handlers that quote a Secret. OWN_PARTS brings a subscriber and a client
    Traced,
    /// Three mistakes in the set-up
    WrongSetUp,
    /// Handlers of many sorts, children, a store and a declared right
    Assorted,
    /// Declares the CRD that the variable CRD holds, as JSON
    Defined,
    /// A kind that is given by its short name
    Named,
    /// A reconciler that refers to a Secret in the namespace that `spec.behave` names
    Referring,
    /// A validating webhook. WEBHOOKS names it, and serves it on loopback
    Policy,
    /// A webhook on Pods that nobody serves, whose configuration is in the manifests
    PodPolicy,
    /// A reconciler that owns RoleBindings. DECLARED is `bind` or `delegated`
    Binding,
    /// Widgets as v2, with v1 no longer served. WEBHOOK_PORT is for the conversions
    V1Unserved,
    /// Widgets as v2, in a build that has never heard of v1
    V2Only,
}

impl Scenario {
    pub(crate) fn operator(self) -> Operator {
        let operator = Operator::new(NAME);
        match self {
            Self::Busy => {
                let file = env::var_os("LOGIN_TOKEN_FILE").map(PathBuf::from);
                let source = file.map(|file| Source::login(move || log_in(file.clone())));
                (source.into_iter().fold(operator, Operator::login))
                    .on(Create::new("created", copy_size))
                    .on(Update::new("updated", copy_size))
            }
            Self::Assorted => commanded::assorted(operator),
            Self::Defined => commanded::defined(operator),
            Self::Named => commanded::named(operator),
            Self::Referring => commanded::referring(operator),
            Self::Policy => commanded::policy(operator),
            Self::PodPolicy => commanded::pod_policy(operator),
            Self::Binding => commanded::binding(operator),
            Self::V1Unserved => releases::v1_unserved(operator),
            Self::V2Only => releases::v2_only(operator),
            Self::Labelled => operator
                .on(Create::<Secret>::new("found", found).label("findme", Match::PRESENT))
                .on(Create::<ConfigMap>::new("found", found).label("findme", Match::PRESENT)),
            Self::Containers => {
                let handler = Field::new("images", "spec.template.spec.containers", containers);
                operator.on(handler.annotation("lab.example.com/watched", "yes"))
            }
            Self::StubbornDaemon => operator.on(Daemon::new("stubborn", stubborn)),
            Self::BlockedThread => operator.on(Create::new("blocking", blocking)),
            Self::Noisy => operator.on(Create::new("noisy", noisy)),
            Self::Traced => traced::handlers(operator),
            Self::WrongSetUp => operator
                .on(Create::new("twice", copy_size))
                .on(Create::new("twice", copy_size))
                .on(Update::new("resized", copy_size).field("spec..size"))
                .on(Update::new("not an id", copy_size)),
        }
    }
}

async fn log_in(token_file: PathBuf) -> Result<Credentials, BoxError> {
    say(json!({ "handler": "login" }));
    let config = Config::from_kubeconfig(&Default::default()).await?;
    Ok(Credentials::new(config).token(tokio::fs::read_to_string(token_file).await?))
}

async fn copy_size(widget: Arc<Widget>, cx: Context) -> Result<()> {
    let mut line = announce(cx.cause().as_str(), &*widget);
    line["size"] = json!(widget.spec.size);
    say(line);
    if widget.spec.behave.as_deref() == Some("hang") {
        keep_reading(&widget, &cx).await;
    }
    cx.status(json!({ "size": widget.spec.size }));
    Ok(())
}

/// All handlers tick together, so that a revoked token is refused to all of them at once.
async fn keep_reading(widget: &Widget, cx: &Context) {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    let widgets = Api::<Widget>::namespaced(cx.client(), &widget.namespace().unwrap_or_default());
    let mut ticks = interval_at(*EPOCH, Duration::from_secs(1));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while cx.stop_reason().is_none() {
        ticks.tick().await;
        if let Err(error) = widgets.get(&widget.name_any()).await {
            say(json!({ "handler": "failed", "error": error.to_string() }));
        }
    }
}

async fn found<K: Resource<DynamicType = ()>>(object: Arc<K>, _: Context) -> Result<()> {
    say(announce("create", &*object));
    Ok(())
}

async fn containers(deployment: Arc<Deployment>, cx: Context) -> Result<()> {
    let containers: Vec<Container> = cx.current()?.unwrap_or_default();
    let mut line = announce("update", &*deployment);
    line["image"] = json!(containers.first().map(|container| &container.image));
    say(line);
    Ok(())
}

async fn stubborn(_: Live<Widget>, cx: Context) -> Result<()> {
    say(json!({ "handler": "daemon", "name": cx.raw()["metadata"]["name"] }));
    pending().await
}

async fn blocking(widget: Arc<Widget>, _: Context) -> Result<()> {
    say(announce("create", &*widget));
    loop {
        std::thread::park();
    }
}

async fn noisy(widget: Arc<Widget>, _: Context) -> Result<()> {
    say(announce("create", &*widget));
    tracing::info!(noise = "-".repeat(32 << 10));
    assert_eq!(widget.spec.size, 0, "this Widget asks for a panic");
    Ok(())
}
