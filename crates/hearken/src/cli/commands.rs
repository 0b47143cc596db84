//! The commands: each asks the engine, and prints the answer on standard output.

use clap::builder::BoolishValueParser;
use hearken_engine::{Engine, SetupError, Inspector};
use hearken_registry::check_namespace;
use kube_client::Client;

use super::{
    Args,
    check::Check,
    forward,
    install::Installation,
    manifests::Workload,
    output::{Result, print, yaml},
    plan::Format,
    release::release,
};
use crate::{Operator, Right};

/// No registry can have an image of this name, so nothing is pulled by mistake.
const NO_IMAGE: &str = "IMAGE-NOT-SET";

#[derive(Clone, Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Print the CRDs, the RBAC and a Deployment that runs with the flags given here
    Manifests(Manifests),
    /// Ask the cluster for each right and CRD that is needed, and print what is missing
    Check(Check),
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
    /// Remove the stopped operator's finalizers, state and webhook configurations
    Release {
        /// Only say what would be removed
        #[arg(id = "hearken-dry-run", long = "dry-run", env = "HEARKEN_DRY_RUN")]
        #[arg(value_parser = BoolishValueParser::new())]
        dry_run: bool,
    },
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-manifests")]
pub(super) struct Manifests {
    /// The container image, whose entry point is this program
    #[arg(id = "hearken-image", long = "image", env = "HEARKEN_IMAGE", value_name = "IMAGE")]
    image: Option<String>,
    /// How many replicas to run
    #[arg(id = "hearken-replicas", long = "replicas", env = "HEARKEN_REPLICAS")]
    #[arg(value_name = "N", default_value_t = 1)]
    replicas: u16,
    #[command(flatten)]
    home: Home,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-home")]
pub(super) struct Home {
    /// The namespace that the operator itself runs in [default: the first -n]
    #[arg(id = "hearken-install-namespace", long = "install-namespace")]
    #[arg(env = "HEARKEN_INSTALL_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = |name: &str| check_namespace(name).map(|()| name.to_owned()))]
    pub(super) install_namespace: Option<String>,
}

impl Command {
    pub(super) async fn run(&self, args: &Args, mut operator: Operator) -> Result {
        let engine = operator.take_engine();
        let mut mistakes = operator.mistakes(&engine);
        mistakes.extend(operator.declared.rights.iter().filter_map(Right::mistake));
        SetupError::check(mistakes)?;
        match self {
            Self::Manifests(manifests) => manifests.run(args, operator, &engine).await,
            Self::Check(check) => check.run(operator, &engine).await,
            Self::Explain { object } => {
                let (client, _vault) = operator.connect().await?;
                print(engine.inspect(Some(&client)).await?.explain(&client, object).await?)
            }
            Self::Plan { output } => {
                let (client, _vault) = operator.connect().await?;
                let plans = inspect_whole(&engine, Some(&client)).await?.plan(&client).await?;
                output.lines(&plans).iter().try_for_each(|line| print(format_args!("{line}\n")))
            }
            Self::Release { dry_run } => release(operator, &engine, *dry_run).await,
        }
    }
}

impl Manifests {
    async fn run(&self, args: &Args, mut operator: Operator, engine: &Engine) -> Result {
        if self.replicas > 1 && operator.standalone && operator.needs_one_worker(engine) {
            return Err("a standalone operator can have only one replica".into());
        }
        let mut client = None;
        if let Some(kind) = engine.named_kinds().first() {
            let why = format!("{kind} is given by name, which takes a cluster to resolve");
            client = Some(operator.connect().await.map_err(|error| format!("{why}: {error}"))?);
        }
        let inspector = inspect_whole(engine, client.as_ref().map(|(client, _)| client)).await?;

        let line = std::env::args_os().skip(1).map(std::ffi::OsString::into_string);
        let line = line.collect::<std::result::Result<_, _>>();
        let line = line.map_err(|word| format!("the argument {word:?} is not UTF-8"))?;
        let args = [args.for_pod(), forward::own_arguments(line)?].concat();
        let image = self.image.clone().unwrap_or_else(|| {
            tracing::warn!("the Deployment has no image: give --image");
            NO_IMAGE.to_owned()
        });

        let home = self.home.install_namespace.clone().or_else(|| operator.first_namespace());
        let home = home.unwrap_or_else(|| "default".to_owned());
        let installation = Installation { operator: &operator, engine, home };
        let workload = Workload { image, replicas: self.replicas, args };
        let objects = installation.manifests(&installation.rights(&inspector), workload);
        objects.iter().try_for_each(|object| print(format_args!("---\n{}", yaml(object)?)))
    }
}

/// An answer that leaves a required kind out would mislead.
async fn inspect_whole<'a>(engine: &'a Engine, client: Option<&Client>) -> Result<Inspector<'a>> {
    let inspector = engine.inspect(client).await?;
    inspector.absent().for_each(|reason| tracing::warn!(reason, "an optional kind is left out"));
    match Vec::from_iter(inspector.problems()).join("; ") {
        problems if problems.is_empty() => Ok(inspector),
        problems => Err(problems.into()),
    }
}
