//! Runs kubectl and the vault in the same directory and environment.

use std::{ffi::OsString, process::Stdio};

use hearken_vault::{Source, Vault};
use tokio::process::Command;

use super::{Case, Verdict};
use crate::support::*;

pub(crate) type Env = Vec<(&'static str, OsString)>;

pub(super) const BASE: &str = "\
apiVersion: v1
kind: Config
current-context: main
contexts:
- name: main
  context: {cluster: main, user: main}
clusters:
- name: main
  cluster:
    server: $SERVER
    certificate-authority: ca.crt
users:
- name: main
  user:
    token: $TOKEN
";

pub(crate) struct Bench {
    pub scene: Scene,
    pub token: String,
    variables: Vec<(&'static str, String)>,
}

impl Bench {
    pub(crate) async fn new() -> Self {
        Self::on(Scene::new().await).await
    }

    pub(super) async fn on(scene: Scene) -> Self {
        scene.write("ca.crt", scene.ca_pem());
        let token = scene.account.token().await.unwrap().expose().to_owned();
        let variables = vec![("$SERVER", scene.url()), ("$TOKEN", token.clone())];
        Self { scene, token, variables }
    }

    pub(super) fn set(&mut self, variable: &'static str, value: impl ToString) {
        self.variables.push((variable, value.to_string()));
    }

    fn expand(&self, text: &str) -> String {
        self.variables.iter().fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    /// [`BASE`] with one part replaced.
    pub(crate) fn text(&self, from: &str, to: &str) -> String {
        self.expand(&replaced(BASE, from, to))
    }

    pub(crate) fn env(&self, contents: impl AsRef<[u8]>) -> Env {
        vec![("KUBECONFIG", self.scene.write("config", contents).into())]
    }

    pub(crate) async fn vault(&self, env: &Env) -> Result<Vault, hearken_vault::Error> {
        isolated().environment(env.clone()).source(Source::infer()).connect().await
    }

    pub(crate) fn command(&self, env: &Env) -> Command {
        let mut command = Command::new(self.scene.kubectl().unwrap());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        // Its fallback server, which would otherwise be localhost:8080.
        command.env("KUBERNETES_MASTER", self.scene.url());
        command.env("HOME", self.scene.path("")).envs(env.clone());
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Who the server takes kubectl for.
    pub(crate) async fn kubectl(&self, env: &Env) -> Result<String, String> {
        let mut command = self.command(env);
        command.args(["auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"]);
        let output = soon(command.output()).await.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    async fn ours(&self, env: &Env) -> Result<String, String> {
        let vault = self.vault(env).await.map_err(|error| {
            let file = env[0].1.to_str().unwrap();
            assert!(error.to_string().contains(file), "the file is not named: {error}");
            error.to_string()
        })?;
        whoami(&vault).await.map_err(|error| error.to_string())
    }

    pub(crate) async fn both_log_in(&self, case: &str, env: &Env) {
        let expected = Ok(self.scene.account.username());
        assert_eq!(self.kubectl(env).await, expected, "kubectl: {case}");
        assert_eq!(self.ours(env).await, expected, "{case}");
    }

    /// Runs all the cases, and then fails with each one that went wrong.
    pub(super) async fn compare(&self, cases: Vec<Case>) {
        let mut wrong = Vec::new();
        for Case { edits, env: variables, verdict } in cases {
            let text = edits.iter().fold(BASE.into(), |text: String, (a, b)| replaced(&text, a, b));
            let mut env = self.env(self.expand(&text));
            env.extend(variables.iter().map(|(name, value)| (*name, self.expand(value).into())));
            // The vault goes first, since kubectl may write to the file.
            let (ours, theirs) = (self.ours(&env).await, self.kubectl(&env).await);
            let right = match (verdict, &ours, &theirs) {
                (Verdict::Both, Ok(ours), Ok(theirs)) => ours == theirs,
                (Verdict::OnlyVault { .. }, Ok(_), Err(_)) => true,
                (Verdict::Neither(error), Err(ours), Err(_))
                | (Verdict::OnlyKubectl { error, .. }, Err(ours), Ok(_)) => {
                    ours.contains(error)
                        && !ours.contains(&self.token[..20])
                        && !ours.contains('\n')
                }
                _ => false,
            };
            if !right {
                wrong.push(format!("{edits:?}\n  vault: {ours:?}\n  kubectl: {theirs:?}"));
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

fn replaced(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "{from}");
    text.replacen(from, to, 1)
}
