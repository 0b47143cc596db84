//! Installs an operator's manifests, and runs its program in place of the Pod.

use std::{path::Path, process::Command, time::Duration};

use crate::{
    ControlPlane,
    error::{Context as _, Error, Result},
    program::{Process, confined},
};

/// How long a test waits for the operator to do one thing.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// The operator gets a certificate, since a token would end after a day of [`develop`](crate::develop()).
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// An operator that runs as its service account, from [`ControlPlane::deploy`].
///
/// Dropping it kills the operator. What was installed stays.
#[derive(Debug)]
#[must_use = "dropping it kills the operator"]
pub struct Deployed {
    process: Process,
}

impl ControlPlane {
    /// Installs an operator in `namespace`, and starts it with only the rights that it asks for.
    ///
    /// The kit runs the command with `manifests --install-namespace <namespace>`, which every
    /// Hearken operator understands, and applies what that prints. It then runs the plain command,
    /// as the ServiceAccount in those manifests, with `namespace` as the default. No Pod runs, so
    /// the API server cannot reach a webhook through its Service.
    ///
    /// ```no_run
    /// use std::{error::Error, process::Command};
    ///
    /// use hearken_testkit::ControlPlane;
    /// use k8s_openapi::api::core::v1::ConfigMap;
    /// use kube::{Api, runtime::wait::await_condition};
    ///
    /// async fn writes_its_defaults() -> Result<(), Box<dyn Error>> {
    ///     let plane = ControlPlane::shared().await?;
    ///     let namespace = plane.namespace("shop").await?;
    ///     let mut operator = plane.deploy(&namespace, || Command::new("./operator")).await?;
    ///
    ///     let maps = Api::<ConfigMap>::namespaced(plane.client(), &namespace);
    ///     let exists = |map: Option<&ConfigMap>| map.is_some();
    ///     operator.wait_for(await_condition(maps, "defaults", exists)).await?;
    ///     Ok(())
    /// }
    /// ```
    pub async fn deploy(&self, namespace: &str, command: impl Fn() -> Command) -> Result<Deployed> {
        let log = self.scratch_dir()?.join("operator.log");
        Ok(Deployed { process: start(self, namespace, command, Some(&log)).await? })
    }
}

impl Deployed {
    /// Waits for something that the operator is to bring about.
    ///
    /// It fails with the end of the operator's log if the operator ends, or after a minute.
    pub async fn wait_for<T, E: std::error::Error>(
        &mut self,
        outcome: impl Future<Output = Result<T, E>>,
    ) -> Result<T> {
        let problem = tokio::select! {
            biased;
            status = self.process.ended() => format!("the operator ended ({})", status?),
            outcome = outcome => return outcome.cannot("finish a wait"),
            () = tokio::time::sleep(LONGEST_WAIT) => {
                format!("gave up after {LONGEST_WAIT:?} of waiting for the operator")
            }
        };
        let log = self.process.log_tail();
        Err(Error::new(format!("{problem}\n--- the end of its log ---\n{log}")))
    }
}

pub(crate) async fn start(
    plane: &ControlPlane,
    namespace: &str,
    command: impl Fn() -> Command,
    log: Option<&Path>,
) -> Result<Process> {
    let manifests = manifests(plane, namespace, command()).await?;
    let objects = plane.apply_manifest(namespace, &manifests).await?;
    let mut accounts = objects.iter().filter(|object| object["kind"] == "ServiceAccount");
    let (Some(account), None) = (accounts.next(), accounts.next()) else {
        return Err(Error::new("the operator's manifests must have exactly one ServiceAccount"));
    };
    let field = |name| account["metadata"][name].as_str().unwrap_or_default();
    let user = format!("system:serviceaccount:{}:{}", field("namespace"), field("name"));

    let certificate = plane.client_certificate(&user, CERTIFICATE_LIFETIME)?;
    let kubeconfig = plane.scratch_dir()?.join("kubeconfig");
    plane.kubeconfig().namespace(namespace).client_certificate(&certificate).write(&kubeconfig)?;
    Process::start(command(), &kubeconfig, log)
}

async fn manifests(plane: &ControlPlane, namespace: &str, command: Command) -> Result<String> {
    let action = format!("run `{} manifests`", command.get_program().display());
    let mut command = confined(command, &plane.kubeconfig_path());
    command.args(["manifests", "--install-namespace", namespace]).kill_on_drop(true);
    // A program that ignores its arguments would run for ever.
    let output = tokio::time::timeout(LONGEST_WAIT, command.output()).await;
    let output = output.cannot(&action)?.cannot(&action)?;
    if !output.status.success() {
        let (status, said) = (output.status, String::from_utf8_lossy(&output.stderr));
        return Err(Error::new(format!("cannot {action}: {status}\n{}", said.trim_end())));
    }
    String::from_utf8(output.stdout).cannot(action)
}
