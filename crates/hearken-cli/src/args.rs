//! The standard flags and commands, as they are parsed.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use hearken_engine::Namespaces;
use hearken_probe::Endpoint;
use hearken_vault::Source;

use crate::{
    check::Check, logging::Logging, manifests::Manifests, output::Format, pause::Pause,
    release::Release, scope::Scope, status::Status,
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
    Manifests(Manifests),
    /// Ask the cluster for each right and CRD that is needed, and print what is missing
    Check(Check),
    /// Rewrite every object in its CRD's stored version, so that the others can be dropped
    Migrate,
    /// Say why an object is or is not being handled
    Explain {
        /// The object, in the namespace of -n unless it is written KIND/NAMESPACE/NAME
        #[arg(id = "hearken-object", value_name = "KIND/NAME")]
        object: String,
    },
    /// List the calls that a start would make, without running a handler or writing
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
