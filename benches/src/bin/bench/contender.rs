//! The operators under test, and how each is started.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use hearken_tests::{Lab, Launch, kopf};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Operator {
    /// widget-operator --style reconcile
    Reconcile,
    /// A kube-runtime Controller
    KubeRs,
    /// widget-operator --style handlers
    Handlers,
    /// A kopf operator
    Kopf,
}

impl Operator {
    pub(crate) fn name(self) -> &'static str {
        ["reconcile", "kube-rs", "handlers", "kopf"][self as usize]
    }

    /// Whether it has a resume handler.
    pub(crate) fn resumes(self) -> bool {
        matches!(self, Self::Handlers | Self::Kopf)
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
        Ok(match operator {
            Operator::Reconcile | Operator::Handlers => {
                self.binary(lab, "widget-operator")?.args(["--style", operator.name()]).standalone()
            }
            Operator::KubeRs => self.binary(lab, "kube-operator")?,
            Operator::Kopf => launch(lab, self.python.as_ref().context("kopf is not installed")?)?
                .args(["-m", "kopf", "run", "--quiet"])
                .arg(self.dir.join("widgets.py"))
                .standalone(),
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
