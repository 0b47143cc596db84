//! The crash exploration: it catches each planted bug, and passes each right operator.

mod crashes;
mod missed;
mod processes;
mod reports;
mod stale;
mod workloads;

use std::{future::pending, time::Duration};

use hearken::Operator;
use hearken_testkit::{ControlPlane, Exploration, Launcher, Run};
use hearken_tests::{
    Result,
    explore::{Subject, create, patch},
    widget_crd,
};
use serde_json::json;

/// A bug leaves its state wrong for good, so a test of it need not wait as long as the default.
const BRIEFLY: Duration = Duration::from_secs(8);

async fn plane() -> Result<&'static ControlPlane> {
    let plane = ControlPlane::shared().await?;
    plane.install_crd(&widget_crd()).await?;
    Ok(plane)
}

/// Runs a Hearken operator as a task.
fn hearken(describe: impl Fn(Operator, &Run) -> Operator + Send + Sync + 'static) -> Launcher {
    Launcher::task(move |run| {
        let operator = describe(Operator::new("lab.example.com"), &run);
        operator.client(run.client()).run(pending::<()>())
    })
}

/// Creates a Widget of the first size, and resizes it to each of the others.
async fn sizes(run: Run, sizes: &[i64]) -> Result<()> {
    let spec = |size| json!({ "spec": { "size": size } });
    let widget = create(&run, "lab.example.com/v1", "Widget", "a", spec(sizes[0])).await?;
    for size in &sizes[1..] {
        patch(&run, &widget, spec(*size)).await?;
    }
    Ok(())
}

/// Explores an operator with its bug and without. Only the plans of `family` may catch the first,
/// and its failure must hold each of `signs`. Gives that failure.
async fn catches<'a>(
    explore: impl Fn(bool) -> Exploration<'a>,
    family: &str,
    signs: &[&str],
) -> Result<String> {
    let (buggy, right) = (explore(true).only(family).patience(BRIEFLY), explore(false));
    let (buggy, right) = tokio::join!(buggy.into_future(), right.into_future());
    let (right, failure) = (right?, buggy.expect_err("the bug escaped").to_string());
    println!("{failure}\n\n{right}");
    assert!(right.passed().iter().any(|id| id.starts_with(family)), "{right}");
    assert_holds(&failure, signs);
    assert_holds(&failure, &[&format!("HEARKEN_PLAN={family}-")]);
    Ok(failure)
}

fn assert_holds(text: &str, signs: &[&str]) {
    for sign in signs {
        assert!(text.contains(sign), "{sign:?} is not in:\n{text}");
    }
}

async fn passes(subject: Subject, families: &[&str]) -> Result<String> {
    let report = subject.explore().await?;
    println!("{report}");
    for family in families {
        assert!(report.passed().iter().any(|id| id.starts_with(family)), "no {family}: {report}");
    }
    assert!(report.missed().len() < report.passed().len(), "{report}");
    Ok(report.to_string())
}

const ALL: &[&str] = &["crash", "stale", "missed"];

#[tokio::test]
async fn the_children_style_passes_with_only_its_password_masked() -> Result<()> {
    let report = passes(Subject::ChildrenStyle, ALL).await?;
    assert_holds(&report, &["\n  secrets/a: data.password"]);
    assert!(!report.contains("one at a time") && !report.contains("configmaps/a:"), "{report}");
    Ok(())
}

#[tokio::test]
async fn the_config_sidecar_passes() -> Result<()> {
    passes(Subject::ConfigSidecar, &["stale", "missed"]).await.map(drop)
}

#[tokio::test]
async fn the_image_watcher_passes() -> Result<()> {
    passes(Subject::ImageWatcher, ALL).await.map(drop)
}

#[tokio::test]
async fn the_secret_copier_passes_one_plan_at_a_time() -> Result<()> {
    assert_holds(&passes(Subject::SecretCopier, ALL).await?, &["one at a time"]);
    Ok(())
}

#[tokio::test]
async fn the_tenant_operator_passes() -> Result<()> {
    passes(Subject::TenantOperator, ALL).await.map(drop)
}
