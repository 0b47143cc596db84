//! The command `status`.
//!
//! It needs `list` on the operator's kinds, and on Leases to tell of those. The API server may be
//! unable to list a kind whose versions the operator converts while no replica runs. If a list
//! fails, the rest is printed all the same, and the exit code is 1.
//!
//! With `--output json`, remarks go to standard error. `namespace`, `handler`, `since` and
//! `next_try` are `null` where they do not apply, and `terminating` is true for any object that is
//! being deleted. Both formats escape control characters.

use std::{cmp::Reverse, process::ExitCode, time::Duration};

use clap::builder::BoolishValueParser;
use hearken_engine::ObjectStatus;
use hearken_lease::{Holding, Installations};
use jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};

use crate::{
    Description, leases,
    output::{Format, Result, print, print_json, print_table},
    pause,
};

/// 1 is a failure of the command itself, and 2 is a bad flag.
const TROUBLE: u8 = 3;
/// A condition's message may have 32 KiB. JSON has all of it.
const REASON_CHARS: usize = 256;

#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
#[group(id = "hearken-status")]
pub(crate) struct Status {
    /// How to print them
    #[arg(id = "hearken-output", long = "output", env = "HEARKEN_OUTPUT")]
    #[arg(value_name = "FORMAT", default_value = "text")]
    output: Format,

    /// Exit with 3 if an object is in trouble, or the operator is paused
    #[arg(id = "hearken-exit-code", long = "exit-code", env = "HEARKEN_EXIT_CODE")]
    #[arg(value_parser = BoolishValueParser::new())]
    exit_code: bool,
}

impl Status {
    pub(crate) async fn run(&self, operator: &Description, client: &Client) -> Result<ExitCode> {
        let inspector = operator.inspect_whole(Some(client)).await?;
        let (mut troubled, mut rows, mut printed) = (0, Vec::new(), Ok(()));
        let each = |mut object: ObjectStatus| {
            troubled += 1;
            match self.output {
                Format::Json if printed.is_ok() => printed = print_json(&json(&object)),
                Format::Json => {}
                Format::Text => {
                    object.reason = abridged(&object.reason);
                    rows.push(object);
                }
            }
        };
        // The Leases and the pause may be what explains a list that fails, so its error comes last.
        let listed = inspector.status(client, each).await;
        printed?;
        if self.output == Format::Text {
            print_objects(rows)?;
            if let Ok(objects) = &listed {
                print(format_args!("{troubled} of {objects} object(s) in trouble\n"))?;
            }
        }
        if let unseen @ [_, ..] = &inspector.unseen_by_status()[..] {
            self.output
                .remark(&format!("Only Events show the failures of {}", unseen.join(", ")))?;
        }
        let replicas = match operator.needs_one_worker {
            true => self.replicas(operator, client).await,
            false => Ok(false),
        };
        listed?;
        let is_paused = replicas?;
        let is_amiss = self.exit_code && (troubled > 0 || is_paused);
        Ok(if is_amiss { TROUBLE.into() } else { ExitCode::SUCCESS })
    }

    /// Tells of the Leases, and says whether the operator is paused.
    async fn replicas(&self, operator: &Description, client: &Client) -> Result<bool> {
        let found = leases::meant(operator, client).await?;
        if self.output == Format::Text {
            print("\n")?;
            print_leases(&found, operator.standalone)?;
        }
        pause::announce(&found, self.output)?;
        Ok(!found.pauses().is_empty())
    }
}

fn json(object: &ObjectStatus) -> Value {
    json!({
        "kind": object.kind,
        "resource": object.resource,
        "namespace": object.namespace,
        "name": object.name,
        "state": object.state.as_str(),
        "terminating": object.terminating,
        "handler": object.handler,
        "reason": object.reason,
        "since": object.since,
        "next_try": object.next_try,
    })
}

fn abridged(reason: &str) -> String {
    match reason.char_indices().nth(REASON_CHARS) {
        Some((end, _)) => format!("{}...", &reason[..end]),
        None => reason.to_owned(),
    }
}

fn print_objects(mut objects: Vec<ObjectStatus>) -> Result {
    if objects.is_empty() {
        return Ok(());
    }
    objects.sort_by_key(|object| Reverse(object.state));
    let (now, or_dash) = (Timestamp::now(), |cell: Option<String>| cell.unwrap_or("-".into()));
    let between = |from: Timestamp, to: Timestamp| Duration::try_from(to.duration_since(from));
    let rows = objects.into_iter().map(|object| {
        let next_try = object.next_try.map(|at| match between(now, at) {
            Ok(wait) => format!("in {}", span(wait)),
            Err(_) => "due".to_owned(),
        });
        let mut state = object.state.as_str().replace('_', " ");
        if object.terminating && state != "terminating" {
            state.push_str(", terminating");
        }
        [
            or_dash(object.namespace),
            format!("{}/{}", object.resource, object.name),
            state,
            or_dash(object.handler),
            or_dash(object.since.map(|since| span(between(since, now).unwrap_or_default()))),
            or_dash(next_try),
            object.reason,
        ]
    });
    let head = ["NAMESPACE", "OBJECT", "STATE", "HANDLER", "AGE", "NEXT TRY", "REASON"];
    print_table(head, rows.collect())
}

fn print_leases(found: &Installations, standalone: bool) -> Result {
    let row = |Holding { namespace, lease, holder, renewed, lapsed, .. }| {
        let renewed = renewed.map_or("-".to_owned(), |age| format!("{} ago", span(age)));
        [namespace, lease, holder, if lapsed { format!("{renewed}, lapsed") } else { renewed }]
    };
    match Vec::from_iter(found.holdings().into_iter().map(row)) {
        _ if found.is_forbidden() => print("This client may not read the operator's Leases\n"),
        rows if !rows.is_empty() => print_table(["NAMESPACE", "LEASE", "HOLDER", "RENEWED"], rows),
        _ if standalone => print("A standalone operator holds no Lease\n"),
        _ => print(format_args!("No replica holds a Lease in {found}\n")),
    }
}

/// In the largest unit of which it has two, as short as kubectl's ages.
fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    let mut units = [(86_400, "d"), (3600, "h"), (60, "m")].into_iter();
    let (length, unit) = units.find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
