//! The commands, flags, variables and routes that users' manifests and scripts name.
//!
//! Each line of the files in `interface/` is a promise. Edit or remove one only with an upgrade step in
//! the changelog.

use std::collections::BTreeSet;

use clap::{Arg, ArgAction, Args as _, Command};
use hearken_tests::{Lab, Result};

fn promises(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// One fact a line, so that whatever is added to a flag only adds lines.
fn describe(path: &str, command: &Command, facts: &mut BTreeSet<String>) {
    facts.insert(path.into());
    for arg in command.get_arguments().filter(|arg| !arg.is_global_set() || !path.contains(' ')) {
        let name = match arg.get_long() {
            Some(long) => format!("--{long}"),
            None => format!("argument {}", arg.get_index().unwrap()),
        };
        facts
            .extend(describe_arg(command, arg).iter().map(|fact| format!("{path} {name}: {fact}")));
    }
    for subcommand in command.get_subcommands() {
        describe(&format!("{path} {}", subcommand.get_name()), subcommand, facts);
    }
}

fn describe_arg(command: &Command, arg: &Arg) -> Vec<String> {
    let values = arg.get_num_args().unwrap();
    let shape = match (values.takes_values(), values.min_values()) {
        (false, _) => "switch",
        (true, 0) => "may take a value",
        (true, _) => "takes a value",
    };
    let traits = [
        (true, shape),
        (arg.is_required_set(), "required"),
        (arg.is_global_set(), "with any command"),
        (matches!(arg.get_action(), ArgAction::Append), "repeatable"),
    ];
    let mut facts =
        Vec::from_iter(traits.iter().filter(|(has, _)| *has).map(|(_, is)| is.to_string()));
    facts.extend(arg.get_short().map(|short| format!("short -{short}")));
    facts.extend(arg.get_env().map(|name| format!("variable {}", name.display())));
    let rivals = command.get_arg_conflicts_with(arg).into_iter().filter_map(Arg::get_long);
    facts.extend(rivals.map(|long| format!("not with --{long}")));
    if values.takes_values() {
        facts.extend(
            arg.get_possible_values().iter().map(|value| format!("value {}", value.get_name())),
        );
        facts.extend(
            arg.get_default_values().iter().map(|value| format!("default {}", value.display())),
        );
    }
    facts
}

#[test]
fn the_commands_flags_and_variables_are_those_that_were_promised() {
    let program = Command::new("operator").disable_help_flag(true).disable_help_subcommand(true);
    let mut program = hearken::Args::augment_args(program);
    program.build();
    let mut facts = BTreeSet::new();
    describe("operator", &program, &mut facts);

    let promised =
        BTreeSet::from_iter(promises(include_str!("interface/flags.txt")).map(String::from));
    let broken = Vec::from_iter(promised.difference(&facts).cloned());
    assert!(broken.is_empty(), "these no longer hold:\n{}", broken.join("\n"));
    let new = Vec::from_iter(facts.difference(&promised).cloned());
    assert!(new.is_empty(), "add these to interface/flags.txt:\n{}", new.join("\n"));
}

#[tokio::test]
async fn the_probe_routes_answer_as_promised() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().arg("--explain").start().await?;
    lab.widgets().create("a", 1).await?;
    lab.widgets().handled("a", 1).await?;

    for promise in promises(include_str!("interface/routes.txt")) {
        let promise = promise.replace("NAMESPACE", lab.namespace());
        let (path, rest) = promise.split_once(' ').unwrap();
        let (status, text) = rest.trim_start().split_once(' ').unwrap();
        let answer = operator.probes().get(path).await?;
        let is_kept = answer.status.to_string() == status && answer.body.contains(text);
        assert!(is_kept, "{promise}\nbut it answers {}:\n{}", answer.status, answer.body);
    }
    Ok(())
}
