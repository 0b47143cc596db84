//! The standard flags.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use hearken_probe::Endpoint;
use hearken_vault::{Source, VaultBuilder};

use super::{commands::Command, logging::Logging, scope::Scope};
use crate::Operator;

/// The flags and commands of every operator. Flatten them into your own clap parser, and pass them
/// to [`Operator::main_with`]. Make your own flags `global`, so that they may follow a command.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken")]
pub struct Args {
    #[command(flatten)]
    scope: Scope,

    /// Use no Leases; run only one replica
    #[arg(id = "hearken-standalone", long = "standalone")]
    #[arg(env = "HEARKEN_STANDALONE", value_parser = BoolishValueParser::new(), global = true)]
    standalone: bool,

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
    pub(super) logging: Logging,

    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

impl Args {
    /// Flags override what the program has set.
    pub(super) fn configure(&self, mut operator: Operator) -> Operator {
        operator.namespaces = self.scope.namespaces().unwrap_or(operator.namespaces);
        let replicas = &mut operator.replicas;
        if self.standalone || self.shards.is_some() {
            (operator.standalone, replicas.shards) = (self.standalone, self.shards);
        }
        replicas.namespace = self.lease_namespace.clone().or(replicas.namespace.take());
        operator.probes.endpoint = self.liveness.clone().or(operator.probes.endpoint.take());
        operator.probes.explain |= self.explain;
        if self.kubeconfig.is_some() || self.context.is_some() {
            let source = self.kubeconfig.as_ref().map_or_else(Source::infer, Source::kubeconfig);
            // The program's own sources are no fallback: they may lead to another cluster.
            let source = self.context.iter().fold(source, Source::context);
            operator = operator.vault(VaultBuilder::without_sources).login(source);
        }
        operator
    }

    /// The flags that mean the same in a Pod, whether they came as flags or as variables.
    pub(super) fn for_pod(&self) -> Vec<String> {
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

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Program {
        /// A field may have the name of one of ours.
        #[arg(long = "tenant-context")]
        context: Option<String>,
        #[command(flatten)]
        args: Args,
    }

    #[test]
    fn a_kubeconfig_flag_leaves_none_of_the_programs_sources() {
        let line = ["operator", "--kubeconfig=staging", "--tenant-context=a"];
        let program = Program::parse_from(line);
        assert_eq!((program.context.as_deref(), &program.args.context), (Some("a"), &None));

        let operator = Operator::new("a.example.com")
            .login(Source::in_cluster())
            .vault(|vault| vault.source(Source::in_cluster()));
        let vault = format!("{:?}", program.args.configure(operator).vault);
        assert!(vault.contains("kubeconfig") && !vault.contains("cluster"), "{vault}");
    }
}
