//! The operators under test, and how each is started.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hearken_tests::{Lab, Launch, kopf};

use crate::figure::Case;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Operator {
    /// widget-operator --style reconcile
    Reconcile,
    /// widget-operator --style handlers --state status
    HandlersStatus,
    /// widget-operator --style handlers
    Handlers,
    /// widget-operator --style children
    Children,
    /// A kube-runtime Controller
    KubeRs,
    /// The same, with no managedFields in its store, and a generation predicate
    KubeRsTuned,
    /// A kopf operator
    Kopf,
}

impl Operator {
    /// Hearken's styles that make no children.
    pub(crate) const STYLES: [Self; 3] = [Self::Reconcile, Self::HandlersStatus, Self::Handlers];
    pub(crate) const WITHOUT_CHILDREN: [Self; 6] = [
        Self::Reconcile,
        Self::HandlersStatus,
        Self::Handlers,
        Self::KubeRs,
        Self::KubeRsTuned,
        Self::Kopf,
    ];
    pub(crate) const WITH_CHILDREN: [Self; 3] = [Self::Children, Self::KubeRs, Self::KubeRsTuned];
    /// One for each framework, since its variants watch and log in alike.
    pub(crate) const IN_FAULTS: [Self; 3] = [Self::Handlers, Self::KubeRs, Self::Kopf];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Reconcile => "reconcile",
            Self::HandlersStatus => "handlers-status",
            Self::Handlers => "handlers",
            Self::Children => "children",
            Self::KubeRs => "kube-rs",
            Self::KubeRsTuned => "kube-rs-tuned",
            Self::Kopf => "kopf",
        }
    }

    /// Whether it has a resume handler.
    pub(crate) fn resumes(self) -> bool {
        matches!(self, Self::HandlersStatus | Self::Handlers | Self::Kopf)
    }
}

pub(crate) struct Programs {
    dir: PathBuf,
    pub(crate) python: Option<PathBuf>,
}

impl Programs {
    /// Copies the binaries, so that a build during the run changes nothing.
    pub(crate) async fn gather(built: &Path, dir: &Path, operators: &[Operator]) -> Result<Self> {
        for name in ["widget-operator", "kube-operator", "stream-reader"] {
            let from = built.join(name);
            fs::copy(&from, dir.join(name))
                .with_context(|| format!("cannot copy {}", from.display()))?;
        }
        fs::write(dir.join("widgets.py"), include_str!("../../../kopf/widgets.py"))?;
        let wanted = operators.contains(&Operator::Kopf);
        let install = move || wanted.then(|| kopf::LATEST.python()).transpose();
        let python = tokio::task::spawn_blocking(install).await??;
        Ok(Self { dir: dir.into(), python })
    }

    pub(crate) fn operator(&self, lab: &Lab, operator: Operator) -> Result<Launch> {
        let ours = |style| {
            anyhow::Ok(self.binary(lab, "widget-operator")?.args(["--style", style]).standalone())
        };
        Ok(match operator {
            Operator::Reconcile | Operator::Handlers | Operator::Children => ours(operator.name())?,
            Operator::HandlersStatus => ours("handlers")?.args(["--state", "status"]),
            Operator::KubeRs => self.binary(lab, "kube-operator")?,
            Operator::KubeRsTuned => self.binary(lab, "kube-operator")?.arg("--tuned"),
            Operator::Kopf => launch(lab, self.python.as_ref().context("kopf is not installed")?)?
                .args(["-m", "kopf", "run", "--quiet"])
                .arg(self.dir.join("widgets.py"))
                .standalone(),
        })
    }

    /// The operator, with the flags that `case` calls for.
    pub(crate) fn operator_for(&self, case: Case, lab: &Lab, operator: Operator) -> Result<Launch> {
        let launch = self.operator(lab, operator)?;
        Ok(match case {
            Case::Owners(..) if operator != Operator::Children => launch.arg("--children"),
            Case::Namespaces(_) => launch.without_namespace().arg("-A"),
            Case::Glob(_) => launch.without_namespace().args(["-n", "bench-*"]),
            _ => launch,
        })
    }

    pub(crate) fn binary(&self, lab: &Lab, name: &str) -> Result<Launch> {
        launch(lab, &self.dir.join(name))
    }
}

fn launch(lab: &Lab, program: &Path) -> Result<Launch> {
    let program = program.to_str().with_context(|| format!("{program:?} is not UTF-8"))?;
    Ok(lab.program(program).without_probes())
}
