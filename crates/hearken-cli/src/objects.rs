//! The objects that install an operator: the one description behind both `manifests` and `chart`.

use clap::ValueEnum;
use hearken_engine::Rights;
use hearken_probe::Endpoint;
use kube_client::Client;
use serde_json::{Value, json};

use crate::{
    Description,
    install::{Installation, PROBE_PORT_NAME},
    monitoring,
    output::Result,
};

/// No registry can have an image of this name, so nothing is pulled by mistake.
const NO_IMAGE: &str = "IMAGE-NOT-SET";
const PROBE_PORT: u16 = 8080;
/// The kubelet must not kill a process that is still within its own deadline.
const GRACE_MARGIN_SECONDS: u64 = 5;

/// The parts of an installation, each after what it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Part {
    Crds,
    /// The ServiceAccount, the roles and their bindings
    Rbac,
    Deployment,
    /// The PodDisruptionBudget, if there is more than one replica
    DisruptionBudget,
    /// The webhooks' Service
    Service,
    /// The webhook configurations, if the replicas do not manage them
    Webhooks,
    /// A PodMonitor, with which the Prometheus Operator scrapes the replicas
    PodMonitor,
    /// A PrometheusRule with the alerts
    Alerts,
    /// A ConfigMap with a Grafana dashboard
    Dashboard,
}

/// What only the command line can say about the Deployment.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-workload")]
pub(crate) struct Workload {
    /// The container image, whose entry point is this program
    #[arg(id = "hearken-image", long = "image", env = "HEARKEN_IMAGE", value_name = "IMAGE")]
    pub(crate) image: Option<String>,
    /// How many replicas to run
    #[arg(id = "hearken-replicas", long = "replicas", env = "HEARKEN_REPLICAS")]
    #[arg(value_name = "N", default_value_t = 1)]
    pub(crate) replicas: u16,
    /// Run as this user and group, in place of the image's. OpenShift refuses that
    #[arg(id = "hearken-run-as-user", long = "run-as-user", env = "HEARKEN_RUN_AS_USER")]
    #[arg(value_name = "UID", value_parser = clap::value_parser!(i32).range(1..))]
    run_as_user: Option<i32>,
}

/// Why the operator can have only one replica, if that is so.
pub(crate) fn replica_limit(operator: &Description) -> Option<&'static str> {
    (operator.standalone && operator.needs_one_worker)
        .then_some("a standalone operator can have only one replica")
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

impl Installation<'_> {
    /// The objects of `parts`, for Pods that run with `args`.
    pub(crate) async fn objects(
        &self,
        parts: &[Part],
        workload: &Workload,
        args: &[String],
        connect: impl Future<Output = Result<Client>>,
    ) -> Result<Vec<(Part, Vec<Value>)>> {
        if let Some(limit) = replica_limit(self.operator).filter(|_| workload.replicas > 1) {
            return Err(limit.into());
        }
        let rights = match parts.contains(&Part::Rbac) {
            true => Some(Box::pin(rights(self, connect)).await?),
            false => None,
        };
        let objects = |part| -> Result<Vec<Value>> {
            Ok(match part {
                Part::Crds => self.crds(),
                Part::Rbac => rights.iter().flat_map(|rights| self.rbac(rights)).collect(),
                Part::Deployment => vec![self.deployment(workload, args)],
                Part::DisruptionBudget => vec![self.disruption_budget()],
                #[cfg(feature = "webhook")]
                Part::Service => self.webhooks().into_iter().filter_map(|it| it.service).collect(),
                #[cfg(feature = "webhook")]
                Part::Webhooks => {
                    let unmanaged = self.webhooks().filter(|it| !it.managed);
                    unmanaged.map(|it| it.configurations).unwrap_or_default()
                }
                #[cfg(not(feature = "webhook"))]
                Part::Service | Part::Webhooks => Vec::new(),
                Part::PodMonitor => vec![monitoring::pod_monitor(self)],
                Part::Alerts => vec![monitoring::alerts(self)?],
                Part::Dashboard => vec![monitoring::dashboard(self)],
            })
        };
        parts.iter().map(|&part| Ok((part, objects(part)?))).collect()
    }

    fn crds(&self) -> Vec<Value> {
        let mut crds = Vec::from_iter(self.operator.plain_crds().map(|crd| json!(crd)));
        #[cfg(feature = "webhook")]
        crds.extend(self.webhooks().into_iter().flat_map(|webhooks| webhooks.crds));
        crds.iter_mut().for_each(|crd| self.operator.engine.declare_state(crd));
        crds
    }

    fn rbac(&self, rights: &Rights) -> Vec<Value> {
        let mut all = vec![self.namesake("v1", "ServiceAccount")];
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

    fn deployment(&self, workload: &Workload, args: &[String]) -> Value {
        let grace = self.operator.shutdown_timeout.as_secs().saturating_add(GRACE_MARGIN_SECONDS);
        // With no Lease, nothing else keeps the old Pod and the new from working at once.
        let strategy = if self.operator.standalone { "Recreate" } else { "RollingUpdate" };
        // OpenShift picks a user for each namespace, and refuses a Pod that asks for another.
        let mut security =
            json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
        if let Some(user) = workload.run_as_user {
            security["runAsUser"] = user.into();
            security["runAsGroup"] = user.into();
        }
        let mut deployment = self.namesake("apps/v1", "Deployment");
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
                    "containers": [self.container(workload, args)],
                },
            },
        });
        deployment
    }

    /// `minAvailable` would block every drain once the Deployment is scaled down to one replica.
    fn disruption_budget(&self) -> Value {
        let mut budget = self.namesake("policy/v1", "PodDisruptionBudget");
        budget["spec"] = json!({
            "maxUnavailable": 1,
            // A stalled watch makes every replica unready, and that must not hold up a drain.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
            "selector": { "matchLabels": self.labels() },
        });
        budget
    }

    fn container(&self, workload: &Workload, args: &[String]) -> Value {
        let endpoint = self.operator.probes.as_ref();
        let port = endpoint.map(Endpoint::port).filter(|port| *port != 0).unwrap_or(PROBE_PORT);
        let path = endpoint.and_then(Endpoint::path).unwrap_or_default();
        // The kubelet comes from outside the Pod, over IPv4 or IPv6. This takes both.
        let liveness = format!("--liveness=http://[::]:{port}{path}");
        let args = [&liveness].into_iter().chain(args);

        #[cfg(feature = "webhook")]
        let webhook_port = self.webhooks().map(|webhooks| webhooks.port);
        #[cfg(not(feature = "webhook"))]
        let webhook_port = None;
        let ports = [(PROBE_PORT_NAME, Some(port)), ("webhook", webhook_port)].into_iter();
        // A port that the system picks cannot be declared.
        let ports = ports.filter(|(_, port)| *port != Some(0));
        let ports =
            ports.filter_map(|(name, port)| Some(json!({ "name": name, "containerPort": port? })));
        // An unready Pod leaves its Service. A stalled watch must not take admission down, and a
        // watch cannot begin until the Service leads to a Pod that converts.
        let ready = if webhook_port.is_some() { "/readyz/webhook" } else { "/readyz" };
        let probe = |path: &str| json!({ "httpGet": { "path": path, "port": PROBE_PORT_NAME }, "timeoutSeconds": 5 });
        json!({
            "name": "operator",
            "image": workload.image.as_deref().unwrap_or(NO_IMAGE),
            // The kubelet expands `$(NAME)`, and reads `$$` as `$`.
            "args": Vec::from_iter(args.map(|arg| arg.replace('$', "$$"))),
            "ports": Vec::from_iter(ports),
            // About twice what the benchmarks' operators peak at. There is no limit, since
            // memory grows with the objects, and a throttled replica is late to renew its Lease.
            "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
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
