//! Keeps a control plane and an operator running, for a person with kubectl.

use std::{convert::Infallible, io::Write as _, path::Path, process::Command};

use crate::{
    ControlPlane, Installer, StandIn, deploy,
    error::{Context as _, Error, Result},
};

const NAMESPACE: &str = "default";

/// Starts a control plane, [deploys](ControlPlane::deploy) an operator in the namespace `default`,
/// and prints how to reach it with kubectl. The operator logs to the terminal.
///
/// A [`StandIn`] makes workloads ready. Garbage is collected if the binaries include the controller
/// manager. It returns only if something fails, as when the operator ends. Ctrl-C, like any other
/// end of this process, stops the operator and the servers and removes their files.
///
/// ```no_run
/// use std::{convert::Infallible, process::Command};
///
/// #[tokio::main]
/// async fn main() -> hearken_testkit::Result<Infallible> {
///     hearken_testkit::develop(|| Command::new("./operator")).await
/// }
/// ```
pub async fn develop(command: impl Fn() -> Command) -> Result<Infallible> {
    let binaries = tokio::task::spawn_blocking(|| Installer::from_env().install());
    let binaries = binaries.await.cannot("install the control plane")??;
    let collects_garbage = binaries.controller_manager().is_some();
    let plane = ControlPlane::builder().controller_manager(collects_garbage).start().await?;
    let mut operator = deploy::start(&plane, NAMESPACE, command, None).await?;

    let mut text = format!(
        "\nThe operator runs on a control plane at {}. To reach it from another terminal:\n\n    \
         export KUBECONFIG={}\n",
        plane.url(),
        quoted(&plane.kubeconfig_path()),
    );
    if let Some(dir) = binaries.kubectl().and_then(Path::parent) {
        text += &format!("    export PATH=\"$PATH\":{}   # if you have no kubectl\n", quoted(dir));
    }
    if !collects_garbage {
        text += "\nThese binaries have no garbage collector, so children outlive their owners.";
    }
    text += "\nNo Pod really runs there. Ctrl-C stops and removes everything.\n";
    writeln!(std::io::stdout(), "{text}").cannot("print the kubeconfig's path")?;

    let stand_in = StandIn::ready();
    tokio::select! {
        status = operator.ended() => Err(Error::new(format!("the operator ended ({})", status?))),
        failure = stand_in.run(&plane, NAMESPACE) => failure,
    }
}

/// One word for a shell.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    match path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._".contains(&byte)) {
        true => path.into_owned(),
        false => format!("'{}'", path.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_any_path() {
        for path in ["/tmp/plain-1.2", "/tmp/it's $HOME; `a` \\ \"b\""] {
            let script = format!("printf %s {}", quoted(path.as_ref()));
            let output = Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8_lossy(&output.stdout), path);
        }
    }
}
