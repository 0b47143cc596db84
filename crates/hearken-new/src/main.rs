//! Creates the project of an operator that uses Hearken.

mod args;
mod name;
mod project;
mod source;

use std::{
    env,
    io::{self, Write as _},
    process::ExitCode,
};

use crate::{args::Request, name::Name, source::Source};

/// An error is a sentence for the user.
type Result<T> = std::result::Result<T, String>;

fn main() -> ExitCode {
    // Nothing is left to do if nobody reads what we print.
    match run() {
        Ok(text) => {
            let _ = writeln!(io::stdout(), "{text}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<String> {
    let (dir, source) = match Request::parse(env::args_os().skip(1))? {
        Request::Help => return Ok(args::USAGE.into()),
        Request::Version => return Ok(concat!("hearken-new ", env!("CARGO_PKG_VERSION")).into()),
        Request::Create { dir, source } => (dir, source),
    };
    let name = Name::of(&dir)?;
    let source = source.map_or_else(Source::of_this_program, Ok)?;
    project::create(&dir, &name, &source)?;

    let mut text = format!(
        "Created {}, with Hearken from {source}. In that folder:\n\n    \
         cargo dev     # runs the operator on a throwaway control plane\n    \
         cargo test    # tests it on a real API server",
        dir.display()
    );
    if source.is_local() {
        text += "\n\nThe image and CI cannot reach Hearken there. Before you use them, name a \
                 release or a public git URL in Cargo.toml.";
    }
    Ok(text)
}
