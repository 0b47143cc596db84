//! The operator as a whole program.

use std::process::ExitCode;

use hearken_cli::{Args, Description, Overrides, Program, Signals};
use hearken_engine::Right;
use hearken_vault::VaultBuilder;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;

use crate::Operator;

impl Operator {
    /// Declares the CRD of `K`, which `manifests` then prints and `check` looks for.
    pub fn crd<K: CustomResourceExt>(self) -> Self {
        self.crd_definition(K::crd())
    }

    /// [`crd`](Self::crd), for a definition that is written by hand.
    pub fn crd_definition(mut self, crd: CustomResourceDefinition) -> Self {
        self.declared.crds.push(crd);
        self
    }

    /// Declares a right that your own code uses, which `manifests` then grants and `check` asks
    /// about. What Hearken itself does for the handlers needs no declaring.
    pub fn needs(mut self, right: Right) -> Self {
        self.declared.rights.push(right);
        self
    }

    /// Runs as the whole program: reads the flags, sets up logging unless a subscriber is set,
    /// and shuts down on SIGTERM or SIGINT. Given a command, such as `manifests` or `check`, it
    /// carries that out instead.
    ///
    /// Once a shutdown has begun, the process ends at its deadline even if a thread is blocked,
    /// and at once on a second signal. To go on afterwards, use [`run`](Self::run).
    pub async fn main(self) -> ExitCode {
        self.run_as(Program::from_command_line()).await
    }

    /// [`main`](Self::main), with [`Args`] that were flattened into your own parser.
    pub async fn main_with(self, args: Args) -> ExitCode {
        self.run_as(Program::new(args)).await
    }

    async fn run_as(self, program: Program) -> ExitCode {
        let mut operator = self.overridden(program.overrides());
        if let Some(command) = program.command() {
            let credentials = std::mem::take(&mut operator.credentials);
            let connect = async { credentials.connect().await.map(|(client, _vault)| client) };
            return command.run(&operator.into_description(), connect).await;
        }
        let shutdown_timeout = operator.shutdown_timeout;
        let run = async |signals: Signals| {
            let deadline = signals.clone();
            operator.run_then(signals.first(), move || deadline.start_deadline()).await
        };
        program.run(shutdown_timeout, run).await
    }

    fn overridden(mut self, flags: Overrides) -> Self {
        self.namespaces = flags.namespaces.unwrap_or(self.namespaces);
        if flags.standalone || flags.shards.is_some() {
            (self.standalone, self.replicas.shards) = (flags.standalone, flags.shards);
        }
        self.replicas.take_over = flags.take_over || (self.replicas.take_over && !flags.standalone);
        self.replicas.namespace = flags.lease_namespace.or(self.replicas.namespace);
        self.probes.endpoint = flags.probes.or(self.probes.endpoint);
        self.probes.explain |= flags.explain;
        let Some(source) = flags.login else { return self };
        self.credentials.client = None;
        self.vault(VaultBuilder::without_sources).login(source)
    }

    fn into_description(mut self) -> Description {
        let engine = self.take_engine();
        let mut description = Description::new(&self.name, engine);
        description.mistakes = self.mistakes(&description.engine);
        description.needs_one_worker = self.needs_one_worker(&description.engine);
        description.install_namespace = self.first_namespace();
        description.own_namespace = self.own_namespace();
        #[cfg(feature = "webhook")]
        {
            description.webhooks = self.take_webhooks();
        }
        description.crds = self.declared.crds;
        description.rights = self.declared.rights;
        description.standalone = self.standalone;
        description.shards = self.replicas.shards.unwrap_or(1);
        description.lease_namespace = self.replicas.namespace;
        description.lease_timings = self.replicas.timings;
        description.probes = self.probes.endpoint;
        description.shutdown_timeout = self.shutdown_timeout;
        description
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use hearken_vault::Source;
    use kube_client::{Client, Config};

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        /// A field may have the name of one of ours.
        #[arg(long = "tenant-context")]
        context: Option<String>,
        #[command(flatten)]
        args: Args,
    }

    #[tokio::test]
    async fn a_kubeconfig_flag_leaves_none_of_the_programs_credentials() {
        let line = CommandLine::parse_from(["x", "--kubeconfig=staging", "--tenant-context=shop"]);
        assert_eq!(line.context.as_deref(), Some("shop"));

        let unused = Config::new("http://127.0.0.1:0".parse().unwrap());
        let operator = Operator::new("a.example.com")
            .client(Client::try_from(unused).unwrap())
            .login(Source::in_cluster())
            .vault(|vault| vault.source(Source::in_cluster()));
        let credentials = operator.overridden(Program::new(line.args).overrides()).credentials;
        let vault = format!("{:?}", credentials.vault);
        assert!(vault.contains("kubeconfig") && !vault.contains("cluster"), "{vault}");
        assert!(credentials.client.is_none());
    }
}
