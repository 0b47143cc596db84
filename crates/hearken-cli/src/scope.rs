//! The three ways to choose namespaces, of which one may be in force.

use clap::{
    ArgMatches, Args, Command, Error, FromArgMatches, builder::BoolishValueParser,
    error::ErrorKind, parser::ValueSource,
};
use hearken_engine::Namespaces;

const NAMED: &str = "hearken-namespace";
const ALL: &str = "hearken-all-namespaces";
const LABELLED: &str = "hearken-namespace-selector";

#[derive(Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken-scope")]
struct Flags {
    /// Serve this namespace; repeatable. Takes globs and exclusions: 'team-*,!team-test'
    #[arg(id = NAMED, short = 'n', long = "namespace", env = "HEARKEN_NAMESPACE")]
    #[arg(value_name = "PATTERN", global = true)]
    named: Vec<String>,

    /// Serve all namespaces
    #[arg(id = ALL, short = 'A', long = "all-namespaces", env = "HEARKEN_ALL_NAMESPACES")]
    #[arg(value_parser = BoolishValueParser::new(), global = true)]
    all: bool,

    /// Serve the namespaces that have these labels
    #[arg(id = LABELLED, long = "namespace-selector", env = "HEARKEN_NAMESPACE_SELECTOR")]
    #[arg(value_name = "SELECTOR", global = true)]
    labelled: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scope {
    /// The program decides.
    Unset,
    Named(Vec<String>),
    All,
    Labelled(String),
}

impl Scope {
    pub(crate) fn namespaces(&self) -> Option<Namespaces> {
        match self {
            Self::Unset => None,
            Self::Named(patterns) => Some(Namespaces::matching(patterns)),
            Self::All => Some(Namespaces::all()),
            Self::Labelled(selector) => Some(Namespaces::labelled(selector)),
        }
    }

    pub(crate) fn flags(&self) -> Vec<String> {
        match self {
            Self::Unset => Vec::new(),
            Self::Named(patterns) => patterns.iter().map(|p| format!("--namespace={p}")).collect(),
            Self::All => vec!["--all-namespaces".to_owned()],
            Self::Labelled(selector) => vec![format!("--namespace-selector={selector}")],
        }
    }
}

/// clap's own conflicts would count `HEARKEN_ALL_NAMESPACES=false`, which a chart may well set.
/// Here a variable that is false or empty says nothing, and a flag beats a variable.
impl FromArgMatches for Scope {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let Flags { named, all, labelled } = Flags::from_arg_matches(matches)?;
        let is_flag = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        let labelled = labelled.unwrap_or_default();
        let ways = [
            (NAMED, named.iter().any(|pattern| !pattern.is_empty()), Self::Named(named)),
            (ALL, all, Self::All),
            (LABELLED, !labelled.is_empty(), Self::Labelled(labelled)),
        ];
        let flagged = ways.iter().any(|(id, ..)| is_flag(id));
        let mut chosen =
            ways.into_iter().filter(|(id, set, _)| if flagged { is_flag(id) } else { *set });
        match (chosen.next(), chosen.next()) {
            (Some((one, ..)), Some((two, ..))) => {
                let spell = |id: &str| match flagged {
                    true => id.replacen("hearken", "-", 1),
                    false => id.replace('-', "_").to_uppercase(),
                };
                let message = format!("{} cannot be used with {}\n", spell(one), spell(two));
                Err(Error::raw(ErrorKind::ArgumentConflict, message))
            }
            (only, _) => Ok(only.map_or(Self::Unset, |(.., scope)| scope)),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        match Self::from_arg_matches(matches)? {
            Self::Unset => {}
            scope => *self = scope,
        }
        Ok(())
    }
}

impl Args for Scope {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
