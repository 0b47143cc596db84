//! The command `chart`, which writes the objects of `manifests` as a Helm chart.

mod directory;
mod template;
mod values;

use std::path::PathBuf;

use clap::ValueEnum as _;
use kube_client::Client;
use serde_json::{Value, json};

use self::{
    directory::Files,
    template::Templates,
    values::{Values, add_labels},
};
use crate::{
    Description,
    install::Installation,
    objects::{Part, Workload, replica_limit},
    output::{Result, print, yaml},
};

const HAS_REPLICAS: &str = "gt (int .Values.replicas) 1";
const NOTES: &str = "\
Before `helm uninstall`, upgrade with `--reuse-values --set replicas=0` and run the operator's `release`.
Otherwise its finalizers and webhooks stay, and block changes to objects. The CRDs are never deleted.
";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-chart")]
pub(crate) struct Chart {
    /// The chart's directory, which is created if need be
    #[arg(id = "hearken-dir", value_name = "DIR")]
    pub(crate) dir: PathBuf,
    #[command(flatten)]
    workload: Workload,
}

impl Chart {
    pub(crate) async fn run(
        &self,
        operator: &Description,
        args: &[String],
        connect: impl Future<Output = Result<Client>>,
    ) -> Result {
        let templates = Templates::new();
        let installation = Installation { operator, home: templates.namespace() };
        let parts =
            installation.objects(Part::value_variants(), &self.workload, args, connect).await?;
        let (values, image) = (Values::default(), self.workload.image.as_deref());
        let files =
            Builder { installation: &installation, image, templates, values }.files(parts)?;
        let metadata = yaml(&json!({
            "apiVersion": "v2",
            "name": installation.name(),
            "description": format!("The operator {}", operator.name),
            "version": "0.1.0",
            // Without the `-0`, a vendor's suffix would count as a prerelease, and be refused.
            "kubeVersion": ">=1.29.0-0",
        }))?;
        directory::update(&self.dir, &files)?;
        directory::write_once(&self.dir.join("Chart.yaml"), &metadata)?;
        print(format_args!("wrote the chart to {}\n", self.dir.display()))
    }
}

struct Builder<'a> {
    installation: &'a Installation<'a>,
    image: Option<&'a str>,
    templates: Templates,
    values: Values,
}

impl Builder<'_> {
    fn files(mut self, mut parts: Vec<(Part, Vec<Value>)>) -> Result<Files> {
        // Its values are the ones that people look for, so they come first.
        parts.sort_by_key(|(part, _)| *part != Part::Deployment);
        let mut files = Files::new();
        for (part, mut objects) in parts.into_iter().filter(|(_, objects)| !objects.is_empty()) {
            let mut text = self.refusal(part, &objects).unwrap_or_default();
            let condition = self.adapt(part, &mut objects);
            for object in objects {
                text += &self.templates.render(object)?;
            }
            if let Some(condition) = condition {
                text = format!("{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n");
            }
            let name = part.to_possible_value().ok_or("a part has no name")?;
            files.insert(format!("templates/{}.yaml", name.get_name()), text);
        }
        self.values.declare(
            "monitoring",
            json!({ "podMonitor": false, "alerts": false, "dashboard": false, "labels": {} }),
            "The PodMonitor and the alerts need the Prometheus Operator's CRDs. The dashboard is a\n\
             ConfigMap for Grafana's sidecar. All three get the labels, which Prometheus may select by.",
        );
        files.insert("values.yaml".into(), self.values.defaults()?);
        files.insert("values.schema.json".into(), self.values.schema());
        files.insert("templates/NOTES.txt".into(), NOTES.into());
        Ok(files)
    }

    /// An action that fails a release which could not work.
    fn refusal(&self, part: Part, objects: &[Value]) -> Option<String> {
        let namespace = &objects.first()?["metadata"]["namespace"];
        let (condition, why) = match part {
            Part::Deployment => {
                (HAS_REPLICAS.into(), replica_limit(self.installation.operator)?.into())
            }
            // A Service leads only to Pods in its own namespace.
            Part::Service if *namespace != self.installation.home => (
                format!("ne .Release.Namespace {namespace}"),
                format!(
                    "the program keeps its webhooks in the namespace {namespace}; install it there"
                ),
            ),
            _ => return None,
        };
        Some(format!("{{{{- if {condition} }}}}{{{{ fail {} }}}}{{{{ end }}}}\n", json!(why)))
    }

    /// Has a part's objects read their values. Gives the condition under which they are installed.
    fn adapt(&mut self, part: Part, objects: &mut [Value]) -> Option<String> {
        let mut monitoring = |switch: &str| {
            for object in &mut *objects {
                add_labels(object, ".Values.monitoring.labels", &mut self.templates);
            }
            Some(format!(".Values.monitoring.{switch}"))
        };
        match part {
            Part::Crds => {
                objects.iter_mut().for_each(|crd| self.adapt_crd(crd));
                let comment = "Whether this release installs and upgrades the CRDs. Only one in a cluster can.";
                Some(self.values.declare("crds", true.into(), comment))
            }
            Part::Rbac => {
                self.adapt_rbac(objects);
                None
            }
            Part::Deployment => {
                for deployment in objects {
                    self.values.open_deployment(deployment, self.image, &mut self.templates);
                }
                None
            }
            Part::DisruptionBudget => Some(HAS_REPLICAS.into()),
            // The replicas add only the `caBundle`, which these leave out, so an upgrade keeps it.
            Part::Service | Part::Webhooks => None,
            Part::PodMonitor => monitoring("podMonitor"),
            Part::Alerts => monitoring("alerts"),
            Part::Dashboard => monitoring("dashboard"),
        }
    }

    /// CRDs are templates, since Helm never upgrades those in a chart's `crds` folder.
    fn adapt_crd(&mut self, crd: &mut Value) {
        // Deleting a CRD deletes all its objects.
        crd["metadata"]["annotations"]["helm.sh/resource-policy"] = "keep".into();

        // A server-side apply cannot remove an earlier release's conversion webhook: the replicas
        // own its `caBundle`, which is invalid alone. With one version it is never called, so it stays.
        let has_one_version = crd["spec"]["versions"].as_array().is_some_and(|all| all.len() == 1);
        if has_one_version && crd["spec"].get("conversion").is_none() {
            let (api_version, kind, name) =
                (&crd["apiVersion"], &crd["kind"], &crd["metadata"]["name"]);
            let live = format!(r#"lookup {api_version} {kind} "" {name}"#);
            let conversion = format!(r#"{live} | dig "spec" "conversion" dict"#);
            crd["spec"]["conversion"] = self.templates.optional(&conversion);
        }
    }

    fn adapt_rbac(&mut self, objects: &mut [Value]) {
        let home = &self.installation.home;
        let is_away =
            |it: &Value| it["metadata"]["namespace"].as_str().is_some_and(|it| it != home);
        let has_roles_away = objects.iter().any(is_away);
        for object in objects.iter_mut().filter(|it| it["metadata"]["namespace"] == *home) {
            if object["kind"] == "ServiceAccount" {
                let comment = "For an identity at a cloud provider, for example.";
                let annotations =
                    self.values.declare("serviceAccountAnnotations", json!({}), comment);
                object["metadata"]["annotations"] = self.templates.optional(&annotations);
            } else if has_roles_away {
                // The release may go into one of those namespaces, and its Role must not clash there.
                let name = format!("{}:own", self.installation.role_name());
                if let Some(role) = object.get_mut("roleRef") {
                    role["name"] = name.as_str().into();
                }
                object["metadata"]["name"] = name.into();
            }
        }
    }
}
