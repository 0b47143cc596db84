//! The command `release`.

use kube_client::Client;

use crate::{
    Description,
    output::{Result, print},
};

pub(crate) async fn release(operator: &Description, client: &Client, dry_run: bool) -> Result {
    let inspector = operator.engine.inspect(Some(client)).await?;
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
        match webhooks.uninstall(client, dry_run).await {
            Ok(deleted) => deleted.into_iter().for_each(|name| report(delete, Ok(name))),
            Err(error) => report(delete, Err(error.to_string())),
        }
    }
    inspector.problems().for_each(|problem| report(release, Err(problem.to_owned())));
    inspector.release(client, dry_run, |one| report(release, one.map_err(|e| e.to_string()))).await;
    print(format_args!("{release} {released} object(s)\n"))?;
    match failures {
        0 => Ok(()),
        _ => Err(format!("{failures} failure(s): mend them, and release again").into()),
    }
}
