//! What the commands print.

use std::{
    fmt::Display,
    io::{ErrorKind, Write as _},
};

use hearken_supervisor::BoxError;
use serde::Serialize;
use serde_json::Value;

pub(crate) type Result<T = ()> = std::result::Result<T, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One JSON object on each line
    Json,
}

impl Format {
    /// Says something that is about no one object. JSON lines are all about objects, so beside them
    /// it goes to the log.
    pub(crate) fn remark(self, text: &str) -> Result {
        match self {
            Self::Text => print(format_args!("{text}\n"))?,
            Self::Json => tracing::warn!("{text}"),
        }
        Ok(())
    }
}

pub(crate) fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

/// `print!` would panic on a closed pipe. A reader such as `head` has what it wanted by then, and the
/// command goes on, so that its work is whole and its exit code true.
pub(crate) fn print(text: impl Display) -> Result {
    match write!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}").into())
        }
        _ => Ok(()),
    }
}

/// Prints a JSON line. JSON itself escapes only some of the characters that can steer a terminal.
pub(crate) fn print_json(value: &Value) -> Result {
    print(format_args!("{}\n", plain(&value.to_string())))
}

/// Text from the cluster, with JSON's escape for whatever could begin a line, steer a terminal or
/// turn the direction of what follows.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' => plain.push_str("\\n"),
            c if c.is_control()
                || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') =>
            {
                plain.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            c => plain.push(c),
        }
    }
    plain
}

/// Prints [`plain`] cells in columns.
pub(crate) fn print_table<const N: usize>(head: [&str; N], rows: Vec<[String; N]>) -> Result {
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell)));
    let rows = Vec::from_iter([head.map(String::from)].into_iter().chain(rows));
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        // The last is not padded, since it can be long.
        widths.max().filter(|_| column + 1 < N).unwrap_or_default()
    });
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            cell.to_owned() + &" ".repeat(width.saturating_sub(cell.chars().count()))
        });
        print(format_args!("{}\n", Vec::from_iter(cells).join("  ")))
    })
}
