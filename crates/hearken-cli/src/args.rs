//! The standard flags and commands, as they are parsed.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use hearken_engine::Namespaces;
use hearken_probe::Endpoint;
use hearken_vault::Source;

use crate::{
    chart::Chart, check::Check, logging::Logging, manifests::Manifests, output::Format,
    pause::Pause, release::Release, scope::Scope, status::Status,
};

/// The flags and commands of every operator. Flatten them into your own clap parser, and pass them
/// to `Operator::main_with` or `Program::new`. Make your own flags `global`, so that they may follow
/// a command.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken")]
pub struct Args {
    #[command(flatten)]
    scope: Scope,

    /// Hold no Leases; run only one replica
    #[arg(id = "hearken-standalone", long = "standalone")]
    #[arg(env = "HEARKEN_STANDALONE", value_parser = BoolishValueParser::new(), global = true)]
    standalone: bool,

    /// Have the deployed replicas stand by while this process runs, as on a laptop
    #[arg(id = "hearken-take-over", long = "take-over")]
    #[arg(env = "HEARKEN_TAKE_OVER", value_parser = BoolishValueParser::new(), global = true)]
    take_over: bool,

    /// Split the objects into N shards, which the replicas share
    #[arg(id = "hearken-shards", long = "shards")]
    #[arg(env = "HEARKEN_SHARDS", value_name = "N", global = true)]
    shards: Option<u32>,

    /// Keep the Leases in this namespace
    #[arg(id = "hearken-lease-namespace", long = "lease-namespace")]
    #[arg(env = "HEARKEN_LEASE_NAMESPACE", value_name = "NAME", global = true)]
    lease_namespace: Option<String>,

    /// Serve liveness at this URL, and /livez, /readyz and /metrics on its port
    #[arg(id = "hearken-liveness", long = "liveness")]
    #[arg(env = "HEARKEN_LIVENESS", value_name = "URL", global = true)]
    liveness: Option<Endpoint>,

    /// Serve /explain/KIND/NAMESPACE/NAME on that port, to anybody who can reach it
    #[arg(id = "hearken-explain", long = "explain")]
    #[arg(env = "HEARKEN_EXPLAIN", value_parser = BoolishValueParser::new(), global = true)]
    explain: bool,

    /// Use this kubeconfig, in place of KUBECONFIG or the pod's account
    #[arg(id = "hearken-kubeconfig", long = "kubeconfig")]
    #[arg(env = "HEARKEN_KUBECONFIG", value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,

    /// Use this context of the kubeconfig
    #[arg(id = "hearken-context", long = "context")]
    #[arg(env = "HEARKEN_CONTEXT", value_name = "NAME", global = true)]
    context: Option<String>,

    #[command(flatten)]
    pub(crate) logging: Logging,

    #[command(subcommand)]
    pub(crate) command: Option<Subcommand>,
}

#[derive(Clone, Debug, clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Print the CRDs, the RBAC and a Deployment that runs with the flags given here
    ///
    /// The Deployment gets your program's own flags too, and HEARKEN_* variables as flags, but not
    /// --kubeconfig or --context. Its probes and metrics are on the port of --liveness, or else on
    /// 8080. Its grace period is the shutdown timeout plus 5 s. A standalone operator's Pod is
    /// stopped before the next one starts.
    ///
    /// No cluster is needed, unless a handler's kind is given by name or category. Such a kind must
    /// be installed first. If it is optional and absent, it gets a warning and no rights.
    Manifests(Manifests),
    /// Write a Helm chart that installs what `manifests` prints, into the release's namespace
    ///
    /// Run it again after each change to the operator. It replaces only the files that it wrote
    /// itself, and changes nothing if you have edited one of them. Chart.yaml is written once, and
    /// is then yours. The flags --image, --replicas and --run-as-user set defaults in values.yaml.
    Chart(Chart),
    /// Ask the cluster for each right and CRD that is needed, and print what is missing
    ///
    /// It also names each field that a handler selects by and the cluster does not support, and
    /// asks for the rights that existing references to other namespaces need. For a CRD with
    /// several versions, it says whether an old one can be dropped, and fails if an object cannot
    /// be converted. It cannot see what your own code requests, beyond the rights that you declare.
    Check(Check),
    /// Rewrite every object in its CRD's stored version, so that the others can be dropped
    Migrate,
    /// Say why an object is or is not being handled
    ///
    /// Write the kind as for kubectl: Deployment, deployments, deploy or deployments.apps. The text
    /// is for people and may change. It never holds a Secret's data.
    Explain {
        /// The object, in the namespace of -n unless it is written KIND/NAMESPACE/NAME
        #[arg(id = "hearken-object", value_name = "KIND/NAME")]
        object: String,
    },
    /// List the calls that a start would make, without running a handler or writing
    ///
    /// Each object's calls are in order, on the assumption that each succeeds. Timers, daemons,
    /// reconcilers and raw event handlers are listed once. The handlers' own edits are not foreseen,
    /// and stores are empty, so a filter that reads one may answer differently.
    ///
    /// A JSON line has the keys kind, resource, namespace and name. A call adds handler, cause and
    /// at. An object that is held back adds the reason, under parked, gave_up or paused.
    Plan {
        /// How to print them
        #[arg(id = "hearken-output", long = "output", env = "HEARKEN_OUTPUT")]
        #[arg(value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// List the objects that are in trouble, and who holds the Leases
    Status(Status),
    /// Have every replica start no more calls, until `resume`
    Pause(Pause),
    /// End a pause, so that the operator catches up
    Resume,
    /// Remove the stopped operator's finalizers, state and webhook configurations
    ///
    /// It releases every object of the handlers' kinds in the served namespaces, whatever the
    /// filters say. But if all handlers of a kind select one name, namespace or node, it keeps to
    /// that. It also removes a pause, and a CRD's conversion webhook. A failure does not stop the
    /// rest, and it is safe to repeat.
    ///
    /// Without --force, it changes nothing while a replica renews a Lease, or if it cannot read the
    /// Leases. With --standalone, it needs no right to read them.
    ///
    /// Other finalizers, status, children, Leases and the webhooks' Secret stay. So does kopf's
    /// state on an object that has no finalizer of ours and matches no handler, since it may be
    /// another operator's.
    Release(Release),
}

/// What the flags and variables set, in place of what the program has set. `None` and `false`
/// leave the program's choice as it is.
#[derive(Debug)]
#[non_exhaustive]
pub struct Overrides {
    /// The namespaces to serve.
    pub namespaces: Option<Namespaces>,
    /// Whether to use no Leases. It replaces the program's shards too.
    pub standalone: bool,
    /// Whether to have the other replicas stand by.
    pub take_over: bool,
    /// The number of shards. It replaces the program's choice to run standalone too.
    pub shards: Option<u32>,
    /// Where the Leases are.
    pub lease_namespace: Option<String>,
    /// Where to serve the probes.
    pub probes: Option<Endpoint>,
    /// Whether to serve explanations there too.
    pub explain: bool,
    /// The only source of credentials. The program's own may lead to another cluster.
    pub login: Option<Source>,
}

impl Args {
    pub(crate) fn overrides(&self) -> Overrides {
        let login = (self.kubeconfig.is_some() || self.context.is_some()).then(|| {
            let source = self.kubeconfig.as_ref().map_or_else(Source::infer, Source::kubeconfig);
            self.context.iter().fold(source, Source::context)
        });
        Overrides {
            namespaces: self.scope.namespaces(),
            standalone: self.standalone,
            take_over: self.take_over,
            shards: self.shards,
            lease_namespace: self.lease_namespace.clone(),
            probes: self.liveness.clone(),
            explain: self.explain,
            login,
        }
    }

    /// The flags that mean the same in a Pod, whether they came as flags or as variables.
    pub(crate) fn for_pod(&self) -> Vec<String> {
        let values = [
            ("shards", self.shards.map(|shards| shards.to_string())),
            ("lease-namespace", self.lease_namespace.clone()),
        ];
        let values =
            values.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let switches = [("--standalone", self.standalone), ("--explain", self.explain)];
        let switches = switches.into_iter().chain(self.logging.switches());
        let switches = switches.filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned());
        self.scope.flags().into_iter().chain(values).chain(switches).collect()
    }
}
