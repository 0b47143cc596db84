//! Deploys shell scripts that pose as operators.

use std::{future::pending, io, process::Command};

use hearken_testkit::ControlPlane;

const RBAC: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: operator}
rules: [{apiGroups: [''], resources: [configmaps], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: operator}
subjects: [{kind: ServiceAccount, name: operator}]
";

/// Deploys a script that runs `manifests` or `run`, and returns the error that it comes to.
async fn failure(manifests: &str, run: &str) -> String {
    let plane = ControlPlane::shared().await.unwrap();
    let namespace = plane.namespace("deploy").await.unwrap();
    let script = format!("if [ \"$1\" = manifests ]; then {manifests}; else {run}; fi");
    let command = || {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &script, "operator"]).env("HOME", plane.dir());
        command.env("RBAC", RBAC).env("KUBECTL", plane.kubectl().unwrap());
        command
    };
    let error = match plane.deploy(&namespace, command).await {
        Ok(mut operator) => operator.wait_for(pending::<io::Result<()>>()).await.unwrap_err(),
        Err(error) => error,
    };
    error.to_string()
}

#[tokio::test]
async fn the_operator_has_the_rights_that_it_prints_and_no_others() {
    let run = r#"until "$KUBECTL" get configmaps; do sleep 1; done; "$KUBECTL" get secrets"#;
    let error = failure(r#"echo "$RBAC""#, run).await;
    assert!(error.starts_with("the operator ended (exit status: 1)"), "{error}");
    assert!(error.contains(r#":operator" cannot list resource "secrets""#), "{error}");
    assert!(error.contains(r#"in the namespace "deploy-"#), "{error}");
}

#[tokio::test]
async fn a_failure_to_print_the_manifests_is_quoted() {
    let error = failure("echo no such kind >&2; exit 3", "true").await;
    assert_eq!(error, "cannot run `/bin/sh manifests`: exit status: 3\nno such kind");
}

#[tokio::test]
async fn without_an_account_the_operator_is_not_run_as_an_administrator() {
    let error = failure("true", "true").await;
    assert_eq!(error, "the operator's manifests must have exactly one ServiceAccount");
}
