use std::{
    ops::Deref,
    path::{Path, PathBuf},
    time::Duration,
};

use hearken_testkit::{ControlPlane, Kubeconfig, Permission, ServiceAccount};
use hearken_vault::{ErrorKind, Source, Vault, VaultBuilder};
use http_body_util::BodyExt;
use k8s_openapi::api::{authentication::v1::SelfSubjectReview, core::v1::ConfigMap};
use kube::{Api, api::ObjectMeta, client::Body};
use serde_json::{Value, json};

/// Only a broken vault gets near it, however busy the machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A namespace, an account with every right in it, and a directory.
pub(crate) struct Scene {
    plane: &'static ControlPlane,
    pub namespace: String,
    pub account: ServiceAccount,
    dir: PathBuf,
}

impl Deref for Scene {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane
    }
}

impl Scene {
    pub(crate) async fn new() -> Self {
        Self::on(ControlPlane::shared().await.unwrap()).await
    }

    pub(crate) async fn on(plane: &'static ControlPlane) -> Self {
        let namespace = plane.namespace("vault").await.unwrap();
        let account = plane.service_account(&namespace, "operator").await.unwrap();
        account.grant(&namespace, [Permission::all()]).await.unwrap();
        Self { dir: plane.scratch_dir().unwrap(), plane, namespace, account }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        hearken_testkit::replace_file(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub(crate) fn builder(&self, kubeconfig: Kubeconfig) -> VaultBuilder {
        kubeconfig.namespace(&self.namespace).write(self.path("kubeconfig")).unwrap();
        isolated().source(Source::kubeconfig(self.path("kubeconfig")))
    }

    pub(crate) async fn vault(&self, kubeconfig: Kubeconfig) -> Vault {
        self.builder(kubeconfig).connect().await.unwrap()
    }

    /// A kubeconfig whose plugin notes each run in `runs`, and then runs `script` in our directory.
    pub(crate) fn plugin(&self, script: &str) -> Kubeconfig {
        let script = format!("cd \"$0\"; echo >> runs; {script}");
        self.kubeconfig().exec("sh", ["-c", &script, self.dir.to_str().unwrap()])
    }

    pub(crate) fn plugin_runs(&self) -> usize {
        std::fs::read(self.path("runs")).unwrap().len()
    }

    pub(crate) fn maps(&self, vault: &Vault) -> Api<ConfigMap> {
        Api::namespaced(vault.client(), &self.namespace)
    }

    /// Opens a watch that the server will not end during the test.
    pub(crate) async fn watch(&self, vault: &Vault) -> Body {
        let response = vault.client().send(self.watch_request()).await.unwrap();
        assert_eq!(response.status(), 200);
        response.into_body()
    }

    pub(crate) fn watch_request(&self) -> http::Request<Body> {
        let path = format!("/api/v1/namespaces/{}/configmaps", self.namespace);
        let uri = format!("{path}?watch=true&resourceVersion=0&timeoutSeconds=900");
        http::Request::get(uri).body(Body::empty()).unwrap()
    }
}

/// A builder that cannot see the ambient kubeconfig or proxies.
pub(crate) fn isolated() -> VaultBuilder {
    Vault::builder().environment::<&str, &str>([])
}

/// Where a plugin gets no terminal and little time.
pub(crate) const IN_A_POD: [(&str, &str); 1] = [("KUBERNETES_SERVICE_HOST", "127.0.0.1")];

pub(crate) fn exec_credential(status: Value) -> String {
    let version = "client.authentication.k8s.io/v1";
    json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }).to_string()
}

pub(crate) fn map(name: &str) -> ConfigMap {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    ConfigMap { metadata, ..ConfigMap::default() }
}

/// Who the server takes the vault for.
pub(crate) async fn user_info(vault: &Vault) -> kube::Result<Value> {
    let reviews = Api::<SelfSubjectReview>::all(vault.client());
    let review = soon(reviews.create(&Default::default(), &Default::default())).await?;
    Ok(json!(review.status.unwrap().user_info))
}

pub(crate) async fn whoami(vault: &Vault) -> kube::Result<String> {
    Ok(user_info(vault).await?["username"].as_str().unwrap().to_owned())
}

pub(crate) fn code<T>(result: kube::Result<T>) -> u16 {
    match result.map(drop) {
        Err(kube::Error::Api(status)) => status.code,
        other => panic!("expected the server's refusal, got {other:?}"),
    }
}

pub(crate) fn kind<T>(result: kube::Result<T>) -> ErrorKind {
    let error = result.map(drop).unwrap_err();
    let first: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(first), |&cause| cause.source());
    let ours = causes.find_map(|cause| cause.downcast_ref::<hearken_vault::Error>());
    ours.unwrap_or_else(|| panic!("not the vault's error: {error:?}")).kind()
}

pub(crate) fn logins(vault: &Vault) -> u64 {
    vault.status().sources.iter().map(|source| source.logins).sum()
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap()
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, wait).await.is_ok(), "never happened: {what}");
}

pub(crate) async fn ends_cleanly(watch: Body) {
    soon(watch.collect()).await.unwrap();
}

/// Whether the process whose id is in the file runs. A zombie does not.
pub(crate) fn is_running(pid_file: &Path) -> bool {
    let pid = std::fs::read_to_string(pid_file).unwrap();
    if Path::new("/proc/self/stat").exists() {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
        return stat.is_ok_and(|stat| !stat.contains(") Z "));
    }
    let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    rustix::process::test_kill_process(pid).is_ok()
}
