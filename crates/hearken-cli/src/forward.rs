//! The arguments that the Deployment passes on from the command line of `manifests`.

use std::ffi::OsString;

use clap::{Arg, Args as _};

use crate::Args;

const COMMAND: &str = "manifests";

/// Our flags that mean the same in a Pod, and then the program's own.
pub(crate) fn pod_arguments(args: &Args) -> Result<Vec<String>, String> {
    let line: Result<_, _> = std::env::args_os().skip(1).map(OsString::into_string).collect();
    let line = line.map_err(|word| format!("the argument {word:?} is not UTF-8"))?;
    Ok([args.for_pod(), own_arguments(line)?].concat())
}

/// `line` without the command and without our flags, which are passed on as they were parsed.
fn own_arguments(line: Vec<String>) -> Result<Vec<String>, String> {
    let mut ours = Args::augment_args(clap::Command::new("operator"));
    ours.build();
    // After the command, its flags are ours too.
    let mut in_force = &ours;
    let (mut kept, mut commands) = (Vec::new(), 0);
    let mut words = line.into_iter();
    while let Some(word) = words.next() {
        if word == COMMAND {
            commands += 1;
            in_force = ours.find_subcommand(COMMAND).unwrap_or(in_force);
            continue;
        }
        let (rest, value_follows) = strip(in_force, word);
        kept.extend(rest);
        if value_follows {
            words.next();
        }
    }
    match commands {
        // The arguments were parsed from something other than the command line.
        0 => Ok(Vec::new()),
        1 => Ok(kept),
        _ => Err(format!("cannot tell the command from a value: write --flag={COMMAND}")),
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
        own_arguments(line.split(' ').map(str::to_owned).collect()).map(|kept| kept.join(" "))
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
