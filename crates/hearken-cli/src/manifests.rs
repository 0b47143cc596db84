//! The command `manifests`, which prints the objects that install an operator.

use clap::ValueEnum as _;
use kube_client::Client;

use crate::{
    Description,
    install::{Home, Installation},
    objects::{Part, Workload},
    output::{Result, print, yaml},
};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "hearken-manifests")]
pub(crate) struct Manifests {
    #[command(flatten)]
    workload: Workload,
    /// Print only these; repeatable [default: all but pod-monitor, alerts and dashboard]
    #[arg(id = "hearken-only", long = "only", env = "HEARKEN_ONLY")]
    #[arg(value_name = "PART", value_delimiter = ',')]
    only: Vec<Part>,
    #[command(flatten)]
    home: Home,
}

impl Manifests {
    pub(crate) async fn run(
        &self,
        operator: &Description,
        args: &[String],
        connect: impl Future<Output = Result<Client>>,
    ) -> Result {
        let home = self.home.install_namespace.as_ref().or(operator.install_namespace.as_ref());
        let home = home.map_or("default", String::as_str).to_owned();
        let parts =
            Vec::from_iter(Part::value_variants().iter().copied().filter(|it| self.wants(*it)));
        if parts.contains(&Part::Deployment) && self.workload.image.is_none() {
            tracing::warn!("the Deployment has no image: give --image");
        }
        let installation = Installation { operator, home };
        let parts = installation.objects(&parts, &self.workload, args, connect).await?;
        let mut objects = parts.iter().flat_map(|(_, objects)| objects);
        objects.try_for_each(|object| print(format_args!("---\n{}", yaml(object)?)))
    }

    fn wants(&self, part: Part) -> bool {
        let is_named = self.only.contains(&part);
        match part {
            // A cluster may have nothing that reads these, and lack their CRDs.
            Part::PodMonitor | Part::Alerts | Part::Dashboard => is_named,
            Part::DisruptionBudget if self.workload.replicas < 2 => false,
            _ => is_named || self.only.is_empty(),
        }
    }
}
