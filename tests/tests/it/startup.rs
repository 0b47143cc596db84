//! A start that cannot work ends at once, with one message that says why.

use hearken_tests::{Lab, Launch, Result};

/// Expects a non-zero exit, no handler call, and a single error. Returns all of stderr.
async fn refusal(launch: Launch) -> Result<String> {
    let operator = launch.spawn()?;
    let status = operator.exited().await?;
    assert!(status.code().is_some_and(|code| code != 0), "it ended with {status}");
    assert!(operator.calls().is_empty());
    let log = operator.log();
    let is_report = |line: &&String| ["error:", "ERROR", "WARN"].iter().any(|w| line.contains(w));
    assert_eq!(log.iter().filter(is_report).count(), 1, "not one message: {log:#?}");
    assert!(!log.concat().contains("panicked"));
    Ok(log.join("\n"))
}

#[tokio::test]
async fn a_missing_kubeconfig_is_named() -> Result<()> {
    let lab = Lab::start().await?;
    let path = lab.dir().join("absent.yaml");
    let message = refusal(lab.operator().env("KUBECONFIG", &path)).await?;
    assert!(message.contains(path.to_str().unwrap()), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_malformed_kubeconfig_is_named_and_not_quoted() -> Result<()> {
    let lab = Lab::start().await?;
    let path = lab.dir().join("malformed.yaml");
    std::fs::write(&path, "users:\n- name: me\n  user: {token: s3cr3t\nclusters: [")?;
    let message = refusal(lab.operator().env("KUBECONFIG", &path)).await?;
    assert!(message.contains(path.to_str().unwrap()), "{message}");
    assert!(!message.contains("s3cr3t"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_wrong_flag_is_named() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    for (args, named) in [
        (&["--no-such-flag"][..], "--no-such-flag"),
        (&["--shards", "many"], "--shards"),
        (&["--all-namespaces"], "--all-namespaces"),
        (&["-n", "Not/A/Namespace"], "Not/A/Namespace"),
    ] {
        let message = refusal(lab.operator().args(args)).await?;
        assert!(message.contains(named), "{args:?} gave {message}");
    }
    assert_eq!(lab.balancer().accepted(), 0);
    Ok(())
}

#[tokio::test]
async fn a_wrong_set_up_lists_every_mistake_before_any_request() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let message = refusal(lab.scenario("wrong-set-up")).await?;
    for mistake in ["twice", "spec..size", "not an id"] {
        assert!(message.contains(mistake), "{mistake:?} is missing from {message}");
    }
    assert_eq!(lab.balancer().accepted(), 0);
    Ok(())
}

#[tokio::test]
async fn explanations_without_a_port_are_a_mistake() -> Result<()> {
    let lab = Lab::start().await?;
    let message = refusal(lab.operator().without_probes().arg("--explain")).await?;
    assert!(message.contains("--liveness"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_flag_beats_a_variable_and_a_variable_that_is_off_says_nothing() -> Result<()> {
    let lab = Lab::start().await?;
    let manifests = lab.operator().without_namespace().arg("manifests");
    let named = manifests.env("HEARKEN_NAMESPACE", "shop");
    let off = named.clone().env("HEARKEN_ALL_NAMESPACES", "false");
    let printed = off.env("HEARKEN_NAMESPACE_SELECTOR", "").stdout().await?;
    assert!(printed.contains("--namespace=shop"), "{printed}");

    let printed = named.clone().arg("-A").stdout().await?;
    assert!(printed.contains("--all-namespaces") && !printed.contains("shop"), "{printed}");

    let both = named.env("HEARKEN_ALL_NAMESPACES", "true").output().await?;
    let error = String::from_utf8(both.stderr)?;
    assert!(error.contains("HEARKEN_NAMESPACE cannot be used with HEARKEN_ALL_NAM"), "{error}");
    assert!(!both.status.success());
    Ok(())
}

#[tokio::test]
async fn the_start_names_the_default_namespace_that_it_serves() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().without_namespace().standalone().start().await?;
    let line = operator.logged(&["started", "serving"]).await?;
    assert!(line.contains(lab.namespace()), "{line}");
    operator.stop().await
}

#[test]
fn a_log_that_nobody_reads_ends_nothing() -> Result<()> {
    let (reader, closed) = std::io::pipe()?;
    drop(reader);
    // With no image it logs a warning.
    let mut manifests = std::process::Command::new(env!("CARGO_BIN_EXE_widget-operator"));
    let output = manifests.arg("manifests").env_clear().stderr(closed).output()?;
    assert!(output.status.success(), "it ended with {}", output.status);
    assert!(String::from_utf8(output.stdout)?.contains("kind: Deployment"));
    Ok(())
}
