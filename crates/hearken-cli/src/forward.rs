//! The arguments that the Deployment passes on from the command line of `manifests` or `chart`.

use std::ffi::OsString;

use clap::{Arg, Args as _};

use crate::Args;

/// Our flags that mean the same in a Pod, and then the program's own. `operand` is the value
/// that `command` takes without a flag, if it takes one.
pub(crate) fn pod_arguments(
    args: &Args,
    command: &str,
    operand: Option<&str>,
) -> Result<Vec<String>, String> {
    let line: Result<_, _> = std::env::args_os().skip(1).map(OsString::into_string).collect();
    let line = line.map_err(|word| format!("the argument {word:?} is not UTF-8"))?;
    Ok([args.for_pod(), own_arguments(line, command, operand)?].concat())
}

/// `line` without the command and without our flags, which are passed on as they were parsed.
fn own_arguments(
    line: Vec<String>,
    command: &str,
    operand: Option<&str>,
) -> Result<Vec<String>, String> {
    let mut ours = Args::augment_args(clap::Command::new("operator"));
    ours.build();
    // After the command, its flags are ours too.
    let mut in_force = &ours;
    let (mut kept, mut commands, mut operands) = (Vec::new(), 0, 0);
    let mut words = line.into_iter();
    while let Some(word) = words.next() {
        if commands > 0 && operand == Some(&word) {
            operands += 1;
            continue;
        }
        if commands > 0 && word == "--" {
            continue;
        }
        if word == command {
            commands += 1;
            in_force = ours.find_subcommand(command).unwrap_or(in_force);
            continue;
        }
        let (rest, value_follows) = strip(in_force, word);
        kept.extend(rest);
        if value_follows {
            words.next();
        }
    }
    if let Some(operand) = operand.filter(|_| operands > 1) {
        return Err(format!("cannot tell which {operand:?} is a flag's value: write --flag=VALUE"));
    }
    match commands {
        // The arguments were parsed from something other than the command line.
        0 => Ok(Vec::new()),
        1 => Ok(kept),
        _ => Err(format!("cannot tell the command from a value: write --flag={command}")),
    }
}

/// What is left of one word without our flags, and whether the next word is a value of ours.
fn strip(ours: &clap::Command, word: String) -> (Option<String>, bool) {
    let takes_value = |is: &dyn Fn(&Arg) -> bool| {
        ours.get_arguments().find(|arg| is(arg)).map(|arg| arg.get_action().takes_values())
    };
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').map_or((long, None), |(n, v)| (n, Some(v)));
        return match takes_value(&|arg| arg.get_long() == Some(name)) {
            Some(takes) => (None, takes && value.is_none()),
            None => (Some(word), false),
        };
    }
    let Some(shorts) = word.strip_prefix('-').filter(|shorts| !shorts.is_empty()) else {
        return (Some(word), false);
    };
    for (at, short) in shorts.char_indices() {
        match takes_value(&|arg| arg.get_short() == Some(short)) {
            Some(true) => return (None, at + short.len_utf8() == shorts.len()),
            Some(false) => {}
            None => return (Some(format!("-{}", &shorts[at..])), false),
        }
    }
    (None, false)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(line: &str) -> Result<String, String> {
        without(line, "manifests", None)
    }

    fn without(line: &str, command: &str, operand: Option<&str>) -> Result<String, String> {
        let line = line.split(' ').map(str::to_owned).collect();
        own_arguments(line, command, operand).map(|kept| kept.join(" "))
    }

    #[test]
    fn the_charts_directory_is_not_passed_on() {
        let own = |line, dir| without(line, "chart", Some(dir));
        assert_eq!(own("-x out chart -y 1 --image out out -z", "out").unwrap(), "-x out -y 1 -z");
        assert_eq!(own("chart chart --dir=manifests", "chart").unwrap(), "--dir=manifests");
        assert_eq!(own("chart -- -v", "-v").unwrap(), "");
        assert!(own("chart --dir out out", "out").is_err());
        assert!(own("--dir chart chart chart", "chart").is_err());
    }

    #[test]
    fn only_the_programs_own_arguments_are_left() {
        let line = "-vn a --image mine -nb manifests --image ours -qx 1 --context=c --shards 2 -y";
        assert_eq!(own(line).unwrap(), "--image mine -x 1 -y");
    }

    #[test]
    fn a_value_that_reads_like_the_command_is_never_taken_for_it() {
        assert_eq!(own("-n manifests --dir=manifests manifests").unwrap(), "--dir=manifests");
        assert!(own("--dir manifests manifests").is_err());
    }
}
