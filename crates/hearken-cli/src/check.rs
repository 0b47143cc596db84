//! The command `check`.

use hearken_engine::{Inspector, OldVersion};
use kube_client::Client;

use crate::{
    Description,
    install::{Home, Installation},
    output::{Result, print, yaml},
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-check")]
pub(crate) struct Check {
    /// Ask on behalf of a service account: the one in the manifests, unless it is named
    ///
    /// Your own credentials then need `create` on subjectaccessreviews.
    #[arg(id = "hearken-service-account", long = "service-account")]
    #[arg(env = "HEARKEN_SERVICE_ACCOUNT", value_name = "NAME")]
    service_account: Option<Option<String>>,
    #[command(flatten)]
    home: Home,
}

impl Check {
    /// What it prints is a YAML list of rules, with all else in comments.
    pub(crate) async fn run(&self, operator: &Description, client: &Client) -> Result {
        let inspector = operator.engine.inspect(Some(client)).await?;
        let home = self.home.install_namespace.clone().or_else(|| operator.own_namespace.clone());
        let home = home.unwrap_or_else(|| client.default_namespace().to_owned());
        let installation = Installation { operator, home };
        let account = self.service_account.clone();
        let account = account.map(|name| name.unwrap_or_else(|| installation.name()));
        let account = account.as_deref().map(|name| (&*installation.home, name));

        // A version that converts to the stored one may be dropped before the program forgets it.
        let converted = operator.conversions().iter().map(|kind| {
            let mut crd = kind.crd().clone();
            crd.spec.versions.retain(|version| version.storage);
            crd
        });
        let crds = Vec::from_iter(operator.plain_crds().cloned().chain(converted));
        let kinds = inspector.missing_kinds(client, &crds).await?;
        let mut rights = installation.rights(&inspector);
        inspector.rights_for_references(client).await.iter().for_each(|right| rights.add(right));
        let denied = rights.denied(client, account).await?.rules();
        let escalations = rights.denied_escalations(client, account).await?;
        let (mut remarks, mut unconvertible) =
            (old_versions(operator, &inspector, client).await, 0);
        for kind in operator.conversions() {
            match inspector.unconvertible(client, kind).await {
                Ok(all) => {
                    unconvertible += all.len();
                    remarks.extend(all.iter().map(|why| format!("Correct this object: {why}")));
                }
                Err(error) => {
                    remarks.push(format!("Cannot tell whether all objects convert: {error}"))
                }
            }
        }
        for line in remarks {
            print(format_args!("# {}\n", line.replace(char::is_control, " ")))?;
        }
        for missing in &kinds {
            print(format_args!("# Missing: {}\n", missing.escape_debug()))?;
        }
        // Not as rules: pasted as they are, they would make the operator an administrator.
        for escalation in &escalations {
            print(format_args!("# Missing: {escalation}\n"))?;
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
        match (kinds.len(), denied.values().map(Vec::len).sum::<usize>() + escalations.len()) {
            (0, 0) if unconvertible > 0 => {
                Err(format!("{unconvertible} object(s) cannot be converted").into())
            }
            (0, 0) => {
                print(format_args!("# Every kind is served, and every right given to {whom}.\n"))
            }
            (kinds, rules) => {
                Err(format!("missing for {whom}: {kinds} kind(s), {rules} rule(s)").into())
            }
        }
    }
}

/// A sentence for each old version. None is a fault, so they leave the exit code alone.
async fn old_versions(
    operator: &Description,
    inspector: &Inspector<'_>,
    client: &Client,
) -> Vec<String> {
    let mut lines = Vec::new();
    for crd in operator.all_crds() {
        let name = crd.metadata.name.as_deref().unwrap_or_default();
        match inspector.old_versions(client, crd, operator.conversions_of(crd)).await {
            Ok(all) => lines.extend(all.iter().map(|version| verdict(name, version))),
            Err(error) => lines.push(format!("Cannot tell which versions can be dropped: {error}")),
        }
    }
    lines
}

fn verdict(crd: &str, version: &OldVersion) -> String {
    let (subject, obstacles) = (format!("{} of {crd}", version.name), version.obstacles.join("; "));
    match version {
        OldVersion { is_defined: false, .. } => {
            format!("{subject} is gone, but {obstacles}. Run `migrate`.")
        }
        _ if !obstacles.is_empty() => {
            format!("{subject} cannot be dropped yet: {obstacles}. Run `migrate`.")
        }
        OldVersion { is_served: true, .. } => {
            format!("{subject} can be dropped, unless a client writes through it first.")
        }
        _ => format!("{subject} can be dropped."),
    }
}
