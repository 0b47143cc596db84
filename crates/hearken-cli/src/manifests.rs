//! The command `manifests`: the objects that install an operator.

use clap::ValueEnum;
use hearken_engine::Rights;
use hearken_probe::Endpoint;
use kube_client::Client;
use serde_json::{Value, json};

use crate::{
    Description,
    install::{Home, Installation},
    output::{Result, print, yaml},
};

/// No registry can have an image of this name, so nothing is pulled by mistake.
const NO_IMAGE: &str = "IMAGE-NOT-SET";
const PROBE_PORT: u16 = 8080;
/// The kubelet must not kill a process that is still within its own deadline.
const GRACE_MARGIN_SECONDS: u64 = 5;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-manifests")]
pub(crate) struct Manifests {
    /// The container image, whose entry point is this program
    #[arg(id = "hearken-image", long = "image", env = "HEARKEN_IMAGE", value_name = "IMAGE")]
    image: Option<String>,
    /// How many replicas to run
    #[arg(id = "hearken-replicas", long = "replicas", env = "HEARKEN_REPLICAS")]
    #[arg(value_name = "N", default_value_t = 1)]
    replicas: u16,
    /// Run as this user and group, in place of the image's. OpenShift refuses that
    #[arg(id = "hearken-run-as-user", long = "run-as-user", env = "HEARKEN_RUN_AS_USER")]
    #[arg(value_name = "UID", value_parser = clap::value_parser!(i32).range(1..))]
    run_as_user: Option<i32>,
    /// Print only these; repeatable
    #[arg(id = "hearken-only", long = "only", env = "HEARKEN_ONLY")]
    #[arg(value_name = "SORT", value_delimiter = ',')]
    only: Vec<Sort>,
    #[command(flatten)]
    home: Home,
}

/// What `manifests` prints, each after what it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Sort {
    Crds,
    /// The ServiceAccount, the roles and their bindings
    Rbac,
    Deployment,
    /// The webhooks' Service
    Service,
    /// The webhook configurations, if the replicas do not manage them
    Webhooks,
}

impl Manifests {
    pub(crate) async fn run(
        &self,
        operator: &Description,
        args: Vec<String>,
        connect: impl Future<Output = Result<Client>>,
    ) -> Result {
        if self.replicas > 1 && operator.standalone && operator.needs_one_worker {
            return Err("a standalone operator can have only one replica".into());
        }
        let home = self.home.install_namespace.as_ref().or(operator.install_namespace.as_ref());
        let home = home.map_or("default", String::as_str).to_owned();
        let installation = Installation { operator, home };
        let wants = |sort| self.only.is_empty() || self.only.contains(&sort);

        let mut objects = Vec::new();
        if wants(Sort::Crds) {
            objects.extend(operator.plain_crds().map(|crd| json!(crd)));
            #[cfg(feature = "webhook")]
            objects.extend(installation.webhooks().into_iter().flat_map(|webhooks| webhooks.crds));
            objects.iter_mut().for_each(|crd| operator.engine.declare_state(crd));
        }
        if wants(Sort::Rbac) {
            objects.extend(installation.rbac(&rights(&installation, connect).await?));
        }
        if wants(Sort::Deployment) {
            let image = self.image.clone().unwrap_or_else(|| {
                tracing::warn!("the Deployment has no image: give --image");
                NO_IMAGE.to_owned()
            });
            let workload =
                Workload { image, replicas: self.replicas, user: self.run_as_user, args };
            objects.push(installation.deployment(workload));
        }
        #[cfg(feature = "webhook")]
        if let Some(webhooks) = installation.webhooks() {
            objects.extend(webhooks.service.filter(|_| wants(Sort::Service)));
            if wants(Sort::Webhooks) && !webhooks.managed {
                objects.extend(webhooks.configurations);
            }
        }
        objects.iter().try_for_each(|object| print(format_args!("---\n{}", yaml(object)?)))
    }
}

async fn rights(
    installation: &Installation<'_>,
    connect: impl Future<Output = Result<Client>>,
) -> Result<Rights> {
    let (operator, mut client) = (installation.operator, None);
    if let Some(kind) = operator.engine.named_kinds().first() {
        let why = format!("{kind} is given by name, which takes a cluster to resolve");
        client = Some(connect.await.map_err(|error| format!("{why}: {error}"))?);
    }
    let rights = installation.rights(&operator.inspect_whole(client.as_ref()).await?);
    for escalation in rights.escalations() {
        tracing::warn!(%escalation, "a right is left out, since only you can say how far it goes");
    }
    Ok(rights)
}

/// What only the command line can say about the Deployment.
struct Workload {
    image: String,
    replicas: u16,
    user: Option<i32>,
    args: Vec<String>,
}

impl Installation<'_> {
    fn rbac(&self, rights: &Rights) -> Vec<Value> {
        let mut all = vec![self.object("v1", "ServiceAccount", &self.name(), Some(&self.home))];
        for (namespace, rules) in rights.rules() {
            let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
            let (group, name) = ("rbac.authorization.k8s.io", self.role_name());
            let object =
                |kind: &str| self.object(&format!("{group}/v1"), kind, &name, namespace.as_deref());
            let (mut role, mut binding) = (object(kind), object(&format!("{kind}Binding")));
            role["rules"] = json!(rules);
            binding["roleRef"] = json!({ "apiGroup": group, "kind": kind, "name": name });
            binding["subjects"] =
                json!([{ "kind": "ServiceAccount", "name": self.name(), "namespace": self.home }]);
            all.extend([role, binding]);
        }
        all
    }

    fn object(&self, api_version: &str, kind: &str, name: &str, namespace: Option<&str>) -> Value {
        let mut metadata = json!({ "name": name, "labels": self.labels() });
        if let Some(namespace) = namespace {
            metadata["namespace"] = namespace.into();
        }
        json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata })
    }

    fn deployment(&self, workload: Workload) -> Value {
        let grace = self.operator.shutdown_timeout.as_secs().saturating_add(GRACE_MARGIN_SECONDS);
        // With no Lease, nothing else keeps the old Pod and the new from working at once.
        let strategy = if self.operator.standalone { "Recreate" } else { "RollingUpdate" };
        // OpenShift picks a user for each namespace, and refuses a Pod that asks for another.
        let mut security =
            json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
        if let Some(user) = workload.user {
            security["runAsUser"] = user.into();
            security["runAsGroup"] = user.into();
        }
        let mut deployment = self.object("apps/v1", "Deployment", &self.name(), Some(&self.home));
        deployment["spec"] = json!({
            "replicas": workload.replicas,
            "strategy": { "type": strategy },
            "selector": { "matchLabels": self.labels() },
            "template": {
                "metadata": { "labels": self.labels() },
                "spec": {
                    "serviceAccountName": self.name(),
                    "terminationGracePeriodSeconds": grace,
                    "enableServiceLinks": false,
                    "securityContext": security,
                    "containers": [self.container(workload)],
                },
            },
        });
        deployment
    }

    fn container(&self, Workload { image, mut args, .. }: Workload) -> Value {
        let endpoint = self.operator.probes.as_ref();
        let port = endpoint.map(Endpoint::port).filter(|port| *port != 0).unwrap_or(PROBE_PORT);
        let path = endpoint.and_then(Endpoint::path).unwrap_or_default();
        // The kubelet comes from outside the Pod, over IPv4 or IPv6. This takes both.
        args.insert(0, format!("--liveness=http://[::]:{port}{path}"));

        #[cfg(feature = "webhook")]
        let webhook_port = self.webhooks().map(|webhooks| webhooks.port);
        #[cfg(not(feature = "webhook"))]
        let webhook_port = None;
        let ports = [("probes", Some(port)), ("webhook", webhook_port)].into_iter();
        // A port that the system picks cannot be declared.
        let ports = ports.filter(|(_, port)| *port != Some(0));
        let ports =
            ports.filter_map(|(name, port)| Some(json!({ "name": name, "containerPort": port? })));
        // An unready Pod leaves its Service. A stalled watch must not take admission down, and a
        // watch cannot begin until the Service leads to a Pod that converts.
        let ready = if webhook_port.is_some() { "/readyz/webhook" } else { "/readyz" };
        let probe = |path: &str| json!({ "httpGet": { "path": path, "port": "probes" }, "timeoutSeconds": 5 });
        json!({
            "name": "operator",
            "image": image,
            // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
            "args": Vec::from_iter(args.iter().map(|arg| arg.replace('$', "$$"))),
            "ports": Vec::from_iter(ports),
            "livenessProbe": probe("/livez"),
            "readinessProbe": probe(ready),
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": { "drop": ["ALL"] },
            },
        })
    }
}
