//! `cargo xtask drill`.

use std::os::unix::process::CommandExt as _;

use anyhow::{Context as _, Result};

use crate::cargo::{lab, optimised};

pub(crate) fn run(args: &[&str]) -> Result<()> {
    let mut lab = lab()?;
    if args.contains(&"--release") {
        let operator = optimised()?.into_iter().find(|built| built.target == "widget-operator");
        let operator = operator.context("the workspace has no binary named widget-operator")?;
        lab.env("HEARKEN_WIDGET_OPERATOR", operator.path);
    }
    Err(lab.arg("drill").args(args.iter().filter(|arg| **arg != "--release")).exec().into())
}
