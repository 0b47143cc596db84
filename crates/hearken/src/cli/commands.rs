//! The commands: each asks the engine, and prints the answer on standard output.

use std::{fmt::Display, io::Write as _};

use clap::builder::BoolishValueParser;
use hearken_engine::{Engine, SetupError, Survey};
use hearken_registry::check_namespace;
use hearken_supervisor::BoxError;
use kube_client::Client;
use serde::Serialize;

use super::{Args, forward, install::Installation, manifests::Workload, plan::Format};
use crate::{Operator, Right};

type Result<T = ()> = std::result::Result<T, BoxError>;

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
#[group(id = "hearken-check")]
pub(super) struct Check {
    /// Ask on behalf of a service account: the one in the manifests, unless it is named
    #[arg(id = "hearken-service-account", long = "service-account")]
    #[arg(env = "HEARKEN_SERVICE_ACCOUNT", value_name = "NAME")]
    service_account: Option<Option<String>>,
    #[command(flatten)]
    home: Home,
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-home")]
struct Home {
    /// The namespace that the operator itself runs in [default: the first -n]
    #[arg(id = "hearken-install-namespace", long = "install-namespace")]
    #[arg(env = "HEARKEN_INSTALL_NAMESPACE", value_name = "NAME")]
    #[arg(value_parser = |name: &str| check_namespace(name).map(|()| name.to_owned()))]
    install_namespace: Option<String>,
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
                print(engine.survey(Some(&client)).await?.explain(&client, object).await?)
            }
            Self::Plan { output } => {
                let (client, _vault) = operator.connect().await?;
                let plans = whole_survey(&engine, Some(&client)).await?.plan(&client).await?;
                output.lines(&plans).iter().try_for_each(|line| print(format_args!("{line}\n")))
            }
            Self::Release { dry_run } => release(operator, &engine, *dry_run).await,
        }
    }
}

impl Manifests {
    async fn run(&self, args: &Args, mut operator: Operator, engine: &Engine) -> Result {
        if self.replicas > 1 && operator.standalone && (engine.writes() || operator.hooks.lead) {
            return Err("a standalone operator can have only one replica".into());
        }
        let mut client = None;
        if let Some(kind) = engine.named_kinds().first() {
            let why = format!("{kind} is given by name, which takes a cluster to resolve");
            client = Some(operator.connect().await.map_err(|error| format!("{why}: {error}"))?);
        }
        let survey = whole_survey(engine, client.as_ref().map(|(client, _)| client)).await?;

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
        let objects = installation.manifests(&installation.rights(&survey), workload);
        objects.iter().try_for_each(|object| print(format_args!("---\n{}", yaml(object)?)))
    }
}

impl Check {
    /// What it prints is a YAML list of rules, with all else in comments.
    async fn run(&self, mut operator: Operator, engine: &Engine) -> Result {
        let (client, _vault) = operator.connect().await?;
        let survey = engine.survey(Some(&client)).await?;
        let home = self.home.install_namespace.clone().or_else(|| operator.own_namespace());
        let home = home.unwrap_or_else(|| client.default_namespace().to_owned());
        let installation = Installation { operator: &operator, engine, home };
        let account = self.service_account.clone();
        let account = account.map(|name| name.unwrap_or_else(|| installation.name()));
        let account = account.as_deref().map(|name| (&*installation.home, name));

        let kinds = survey.missing_kinds(&client, &operator.declared.crds).await?;
        let denied = installation.rights(&survey).denied(&client, account).await?.rules();
        for missing in &kinds {
            print(format_args!("# Missing: {}\n", missing.escape_debug()))?;
        }
        for (namespace, rules) in &denied {
            let role = match namespace {
                Some(namespace) => format!("a Role in namespace {namespace:?}"),
                None => "a ClusterRole".to_owned(),
            };
            print(format_args!("# Missing from {role}:\n{}", yaml(rules)?))?;
        }
        let whom = account.map_or("these credentials".to_owned(), |(namespace, name)| {
            format!("the service account {name:?} in namespace {namespace:?}")
        });
        match (kinds.len(), denied.values().map(Vec::len).sum::<usize>()) {
            (0, 0) => {
                print(format_args!("# Every kind is served, and every right given to {whom}.\n"))
            }
            (kinds, rules) => {
                Err(format!("missing for {whom}: {kinds} kind(s), {rules} rule(s)").into())
            }
        }
    }
}

async fn release(mut operator: Operator, engine: &Engine, dry_run: bool) -> Result {
    let (client, _vault) = operator.connect().await?;
    let survey = engine.survey(Some(&client)).await?;
    let (mut released, mut failures) = (0, 0);
    let (delete, release) =
        if dry_run { ("would delete", "would release") } else { ("deleted", "released") };
    // A closed pipe is no reason to stop halfway. The summary reports it.
    let mut report = |verb: &str, outcome: std::result::Result<String, String>| match outcome {
        Ok(what) => {
            released += usize::from(verb != delete);
            let _closed = print(format_args!("{verb} {what}\n"));
        }
        Err(error) => {
            failures += 1;
            tracing::error!(error, "not removed");
        }
    };
    // First, since a webhook that nobody serves would refuse the writes.
    #[cfg(feature = "webhook")]
    if let Some(webhooks) = &operator.webhooks {
        match webhooks.uninstall(&client, dry_run).await {
            Ok(deleted) => deleted.into_iter().for_each(|name| report(delete, Ok(name))),
            Err(error) => report(delete, Err(error.to_string())),
        }
    }
    survey.problems().for_each(|problem| report(release, Err(problem.to_owned())));
    survey.release(&client, dry_run, |one| report(release, one.map_err(|e| e.to_string()))).await;
    print(format_args!("{release} {released} object(s)\n"))?;
    match failures {
        0 => Ok(()),
        _ => Err(format!("{failures} failure(s): mend them, and release again").into()),
    }
}

/// An answer that leaves a required kind out would mislead.
async fn whole_survey<'a>(engine: &'a Engine, client: Option<&Client>) -> Result<Survey<'a>> {
    let survey = engine.survey(client).await?;
    survey.absent().for_each(|reason| tracing::warn!(reason, "an optional kind is left out"));
    match Vec::from_iter(survey.problems()).join("; ") {
        problems if problems.is_empty() => Ok(survey),
        problems => Err(problems.into()),
    }
}

fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// `print!` would panic on a closed pipe.
fn print(text: impl Display) -> Result {
    write!(std::io::stdout(), "{text}").map_err(|error| format!("cannot print: {error}").into())
}
