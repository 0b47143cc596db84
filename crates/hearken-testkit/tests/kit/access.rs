use std::{process::Command, time::Duration};

use hearken_testkit::{Permission, replace_file};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use crate::support::{Scene, code};

fn list_maps() -> [Permission; 1] {
    [Permission::new("", "configmaps", ["list"])]
}

#[tokio::test]
async fn rights_change_by_the_time_the_call_returns() {
    let (scene, other) = (Scene::new().await, Scene::new().await);
    let account = scene.plane.service_account(&scene.namespace, "operator").await.unwrap();
    let token = account.token().await.unwrap();
    let client = scene.plane.kubeconfig().token(token.expose()).client().await.unwrap();
    let (here, there) = (scene.maps_of(client.clone()), other.maps_of(client));
    let codes = async || {
        let all = Default::default();
        (code(here.list(&all).await), code(there.list(&all).await))
    };

    assert_eq!(codes().await, (403, 403));
    let local = account.grant(&scene.namespace, list_maps()).await.unwrap();
    assert_eq!(codes().await, (200, 403));
    let global = account.grant_cluster(list_maps()).await.unwrap();
    local.remove().await.unwrap();
    assert_eq!(codes().await, (200, 200));
    global.remove().await.unwrap();
    assert_eq!(codes().await, (403, 403));
    local.restore().await.unwrap();
    assert_eq!(codes().await, (200, 403));
}

#[tokio::test]
async fn revoking_a_token_spares_the_others() {
    let scene = Scene::new().await;
    let account = scene.plane.service_account(&scene.namespace, "operator").await.unwrap();
    let (old, new) = (account.token().await.unwrap(), account.token().await.unwrap());
    let try_token = async |token| {
        let client = scene.plane.kubeconfig().token(token).client().await.unwrap();
        code(client.list_core_api_versions().await)
    };

    assert_eq!(try_token(old.expose()).await, 200);
    old.revoke().await.unwrap();
    assert_eq!(try_token(old.expose()).await, 401);
    assert_eq!(try_token(new.expose()).await, 200);
    let printed = format!("{new:?} {account:?} {:?} {:?}", scene.plane, scene.plane.kubeconfig());
    assert!(!printed.contains(new.expose()) && !printed.contains(scene.plane.admin_token()));
}

#[tokio::test]
async fn a_certificate_is_refused_after_its_lifetime() {
    let scene = Scene::new().await;
    let certificate = scene.plane.client_certificate("brief", Duration::from_secs(1)).unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    let client = scene.plane.kubeconfig().client_certificate(&certificate).client().await.unwrap();
    assert_eq!(code(client.list_core_api_versions().await), 401);
    assert!(scene.plane.client_certificate("endless", Duration::MAX).is_err());
}

#[tokio::test]
async fn kubectl_accepts_every_kind_of_kubeconfig() {
    let scene = Scene::new().await;
    let plane = scene.plane;
    scene.create("seen").await;
    let account = plane.service_account(&scene.namespace, "operator").await.unwrap();
    account.grant(&scene.namespace, list_maps()).await.unwrap();
    let token = account.token().await.unwrap();
    let certificate =
        plane.client_certificate(&account.username(), Duration::from_secs(3600)).unwrap();
    let credential = serde_json::json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "kind": "ExecCredential",
        "status": { "token": token.expose() },
    });
    let dir = plane.scratch_dir().unwrap();
    let file = |name: &str, contents: &str| {
        replace_file(dir.join(name), contents).unwrap();
        dir.join(name)
    };
    let (crt, key) =
        (file("crt", certificate.certificate_pem()), file("key", certificate.key_pem()));
    let credential = file("credential", &credential.to_string());

    let base = || plane.kubeconfig().namespace(&scene.namespace);
    for kubeconfig in [
        base().token(token.expose()).ca_file(file("ca", &plane.ca_pem())),
        base().token_file(file("token: #1", token.expose())),
        base().exec("cat", [credential.to_str().unwrap()]),
        base().client_certificate(&certificate),
        base().client_certificate_files(crt, key),
    ] {
        kubeconfig.write(dir.join("config")).unwrap();
        let output = Command::new(plane.kubectl().unwrap())
            .args([
                "--kubeconfig=config",
                "--cache-dir=cache",
                "get",
                "configmaps",
                "--output=name",
            ])
            .current_dir(&dir)
            .output()
            .unwrap();
        assert_eq!(
            output.stdout,
            b"configmap/seen\n",
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[tokio::test]
async fn a_manifest_can_use_the_crd_that_it_defines() {
    let scene = Scene::new().await;
    let manifest = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: gadgets.kit.example.com }
spec:
  group: kit.example.com
  scope: Namespaced
  names: { kind: Gadget, plural: gadgets }
  versions:
    - name: v1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
---
---
{ \"apiVersion\": \"kit.example.com/v1\", \"kind\": \"Gadget\", \"metadata\": { \"name\": \"g\" }, \"size\": 3 }
";
    assert_eq!(scene.plane.apply_manifest(&scene.namespace, manifest).await.unwrap().len(), 2);
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kit.example.com", "v1", "Gadget"));
    let gadgets =
        Api::<DynamicObject>::namespaced_with(scene.plane.client(), &scene.namespace, &kind);
    assert_eq!(gadgets.get("g").await.unwrap().data["size"], 3);

    let nameless = scene.plane.apply_manifest("default", "{ apiVersion: v1, kind: Secret }").await;
    assert!(nameless.unwrap_err().to_string().contains("/metadata/name"));
}
