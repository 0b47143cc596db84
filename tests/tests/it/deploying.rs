//! What the manifests and the webhooks do on clusters with other tenants, and other rules.

use hearken_tests::{Lab, Launch, Result, eventually};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod},
    rbac::v1::RoleBinding,
};
use kube::{Api, api::PostParams};
use serde_json::{Value, json};

const TRIAL: PostParams = PostParams { dry_run: true, field_manager: None };

async fn printed(launch: Launch, kind: &str) -> Result<Value> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&launch.stdout().await?)?;
    Ok(objects.into_iter().find(|object| object["kind"] == kind).expect(kind))
}

/// Why the API server refuses the Pod of a Deployment, if it does.
async fn refusal(lab: &Lab, namespace: &str, deployment: &Value) -> Result<Option<String>> {
    let mut pod: Pod = serde_json::from_value(deployment["spec"]["template"].clone())?;
    pod.metadata.generate_name = Some("a-".into());
    let created = Api::namespaced(lab.client(), namespace).create(&TRIAL, &pod).await;
    Ok(created.err().map(|error| error.to_string()))
}

#[tokio::test]
async fn a_running_operators_webhook_keeps_to_its_namespace() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("policy").env("WEBHOOKS", lab.namespace());
    let operator = lab.install(&launch).await?.launch().start().await?;

    let bad: ConfigMap = serde_json::from_value(json!({ "metadata": { "name": "bad" } }))?;
    let create =
        async |namespace| Api::namespaced(lab.client(), namespace).create(&TRIAL, &bad).await;
    let denial = eventually("it is denied", || async { Ok(create(lab.namespace()).await.err()) });
    assert!(denial.await?.to_string().contains("a bad name"));
    create("default").await?;
    operator.kill().await?;
    assert!(create(lab.namespace()).await.is_err());
    create("default").await?;
    Ok(())
}

#[tokio::test]
async fn a_printed_webhook_that_is_down_lets_in_its_own_pods_and_other_namespaces() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("pod-policy").env("WEBHOOKS", lab.namespace());
    let installed = lab.install(&launch).await?;
    let ours = installed.objects("Deployment")[0];
    // It has the operator's labels, which anybody can copy.
    let mut other = ours.clone();
    other["spec"]["template"]["spec"]["serviceAccountName"] = "other".into();

    let refused = eventually("it is in force", || refusal(&lab, lab.namespace(), &other)).await?;
    assert!(refused.contains("failed calling webhook"), "{refused}");
    assert_eq!(refusal(&lab, lab.namespace(), ours).await?, None);
    assert_eq!(refusal(&lab, "default", &other).await?, None);

    let name = "kubernetes.io/metadata.name";
    let expression =
        |key, operator, values| json!({ "key": key, "operator": operator, "values": values });
    let no_system = expression(name, "NotIn", vec!["kube-node-lease", "kube-system"]);
    for (flag, selector, conditions) in [
        ("--install-namespace=c", json!([expression(name, "In", vec!["c"])]), 1),
        ("--namespace=b,a", json!([expression(name, "In", vec!["a", "b"])]), 1),
        ("--namespace=team-*", json!([no_system]), 2),
        ("--namespace-selector=team=a", json!([no_system, expression("team", "In", vec!["a"])]), 1),
        ("-A", json!([no_system]), 1),
    ] {
        let launch = launch.clone().without_namespace().args(["manifests", flag]);
        let entry = &printed(launch, "ValidatingWebhookConfiguration").await?["webhooks"][0];
        assert_eq!(entry["namespaceSelector"]["matchExpressions"], selector, "{flag}");
        assert_eq!(entry["matchConditions"].as_array().unwrap().len(), conditions, "{flag}");
    }
    Ok(())
}

/// The rule of OpenShift's `restricted-v2` that Pod Security's `restricted` lacks: a Pod may ask
/// only for a user and an `fsGroup` in its namespace's range.
const OPENSHIFT: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: { name: LAB }
spec:
  matchConstraints:
    resourceRules: [{ apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }]
  validations:
    - message: unable to validate against any security context constraint
      expression: >-
        ([object.spec.?securityContext.?runAsUser, object.spec.?securityContext.?fsGroup]
          + object.spec.containers.map(it, it.?securityContext.?runAsUser))
          .all(id, !id.hasValue() || (id.value() >= 1000680000 && id.value() < 1000690000))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: { name: LAB }
spec:
  policyName: LAB
  validationActions: [Deny]
  matchResources:
    namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: LAB } }
"#;

#[tokio::test]
async fn the_pod_is_not_root_and_meets_openshifts_constraints() -> Result<()> {
    let lab = Lab::start().await?;
    let home = lab.namespace();
    lab.plane().apply_manifest(home, &OPENSHIFT.replace("LAB", home)).await?;
    let restricted = "pod-security.kubernetes.io/enforce=restricted";
    lab.kubectl(&["label", "namespace", home, restricted]).await?;

    let manifests = lab.operator().arg("manifests");
    let fixed = printed(manifests.clone().arg("--run-as-user=65532"), "Deployment").await?;
    let refused = eventually("it is in force", || refusal(&lab, home, &fixed)).await?;
    assert!(refused.contains("security context constraint"), "{refused}");

    let deployment = printed(manifests.clone(), "Deployment").await?;
    assert_eq!(refusal(&lab, home, &deployment).await?, None);
    assert_eq!(deployment["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"], true);
    assert!(!manifests.arg("--run-as-user=0").output().await?.status.success());
    Ok(())
}

#[tokio::test]
async fn check_fails_until_the_program_says_how_it_may_bind() -> Result<()> {
    for declared in ["bind", "delegated"] {
        let lab = Lab::start().await?;
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": { "name": "reader" },
            "rules": [{ "apiGroups": [""], "resources": ["pods"], "verbs": ["get"] }],
        });
        lab.plane().apply(lab.namespace(), &role).await?;
        let installed = lab.install(&lab.scenario("binding").env("DECLARED", declared)).await?;

        let silent = installed.launch().env("DECLARED", "nothing");
        let output = silent.clone().arg("check").output().await?;
        let said = String::from_utf8(output.stdout)?;
        assert!(!output.status.success() && said.contains("also takes `bind`"), "{said}");
        assert!(said.lines().all(|line| line.starts_with('#')), "no rule to paste: {said}");
        let output = silent.arg("manifests").output().await?;
        assert!(!String::from_utf8(output.stdout)?.contains("- bind\n"));
        assert!(String::from_utf8(output.stderr)?.contains("also takes `bind`"));
        // The lab's own account may bind any role.
        lab.scenario("binding").arg("check").stdout().await?;

        let _operator = installed.launch().start().await?;
        lab.widgets().create("a", 1).await?;
        let bindings = Api::<RoleBinding>::namespaced(lab.client(), lab.namespace());
        eventually("the role is bound", || async { Ok(bindings.get_opt("a").await?) }).await?;
    }
    Ok(())
}
