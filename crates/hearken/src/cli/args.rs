//! The standard flags.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use hearken_probe::Endpoint;
use hearken_vault::Source;

use super::{commands::Command, logging::Logging};
use crate::{Namespaces, Operator};

/// The flags and commands of every operator. Flatten them into your own clap parser, and pass them
/// to [`Operator::main_with`]. Make your own flags `global`, so that they may follow a command.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken")]
pub struct Args {
    /// Serve this namespace; repeatable. Takes globs and exclusions: 'team-*,!team-test'
    #[arg(short, long, env = "HEARKEN_NAMESPACE", value_name = "PATTERN", global = true)]
    namespace: Vec<String>,

    /// Serve all namespaces
    #[arg(short = 'A', long, env = "HEARKEN_ALL_NAMESPACES", global = true)]
    #[arg(value_parser = BoolishValueParser::new(), conflicts_with = "namespace")]
    all_namespaces: bool,

    /// Serve the namespaces that have these labels
    #[arg(long, env = "HEARKEN_NAMESPACE_SELECTOR", value_name = "SELECTOR", global = true)]
    #[arg(conflicts_with_all = ["namespace", "all_namespaces"])]
    namespace_selector: Option<String>,

    /// Use no Leases; run only one replica
    #[arg(long, env = "HEARKEN_STANDALONE", value_parser = BoolishValueParser::new(), global = true)]
    standalone: bool,

    /// Split the objects into N shards, which the replicas share
    #[arg(long, env = "HEARKEN_SHARDS", value_name = "N", global = true)]
    shards: Option<u32>,

    /// Keep the Leases in this namespace
    #[arg(long, env = "HEARKEN_LEASE_NAMESPACE", value_name = "NAME", global = true)]
    lease_namespace: Option<String>,

    /// Serve liveness at this URL, and /livez, /readyz and /metrics on its port
    #[arg(long, env = "HEARKEN_LIVENESS", value_name = "URL", global = true)]
    liveness: Option<Endpoint>,

    /// Serve /explain/KIND/NAMESPACE/NAME on that port, to anybody who can reach it
    #[arg(long, env = "HEARKEN_EXPLAIN", value_parser = BoolishValueParser::new(), global = true)]
    explain: bool,

    /// Use this kubeconfig, in place of KUBECONFIG or the pod's account
    #[arg(long, env = "HEARKEN_KUBECONFIG", value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,

    /// Use this context of the kubeconfig
    #[arg(long, env = "HEARKEN_CONTEXT", value_name = "NAME", global = true)]
    context: Option<String>,

    #[command(flatten)]
    pub(super) logging: Logging,

    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

impl Args {
    /// Flags override what the program has set.
    pub(super) fn configure(&self, mut operator: Operator) -> Operator {
        if self.all_namespaces {
            operator.namespaces = Namespaces::all();
        } else if let Some(selector) = &self.namespace_selector {
            operator.namespaces = Namespaces::labelled(selector);
        } else if !self.namespace.is_empty() {
            operator.namespaces = Namespaces::matching(&self.namespace);
        }
        let replicas = &mut operator.replicas;
        if self.standalone || self.shards.is_some() {
            (replicas.standalone, replicas.shards) = (self.standalone, self.shards);
        }
        replicas.namespace = self.lease_namespace.clone().or(replicas.namespace.take());
        operator.probes.endpoint = self.liveness.clone().or(operator.probes.endpoint.take());
        operator.probes.explain |= self.explain;
        if self.kubeconfig.is_some() || self.context.is_some() {
            let source = self.kubeconfig.as_ref().map_or_else(Source::infer, Source::kubeconfig);
            // The program's own sources are no fallback: they may lead to another cluster.
            (operator.client, operator.sources) =
                (None, vec![self.context.iter().fold(source, Source::context)]);
        }
        operator
    }

    /// The flags that mean the same in a Pod, whether they came as flags or as variables.
    pub(super) fn for_pod(&self) -> Vec<String> {
        let values = [
            ("namespace-selector", self.namespace_selector.clone()),
            ("shards", self.shards.map(|shards| shards.to_string())),
            ("lease-namespace", self.lease_namespace.clone()),
        ];
        let namespaces = self.namespace.iter().map(|pattern| ("namespace", Some(pattern.clone())));
        let values = namespaces
            .chain(values)
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)));
        let switches = [
            ("--all-namespaces", self.all_namespaces),
            ("--standalone", self.standalone),
            ("--explain", self.explain),
        ];
        let switches = switches.into_iter().chain(self.logging.switches());
        values.chain(switches.filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned())).collect()
    }
}
