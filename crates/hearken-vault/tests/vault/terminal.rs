//! Plugins that prompt. Only another process can be given a terminal, so the test runs itself again.

use std::{env, process::Stdio};

use hearken_vault::Source;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use crate::support::*;

const NAME: &str = "terminal::a_plugin_gets_the_terminal_as_its_mode_says";
const INNER: &str = "HEARKEN_TEST_INNER_KUBECONFIG";
const AT_A_TERMINAL: [&str; 3] = ["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"];

#[tokio::test]
async fn a_plugin_gets_the_terminal_as_its_mode_says() {
    if let Some(path) = env::var_os(INNER) {
        let vault = isolated().source(Source::kubeconfig(path)).connect().await;
        return match vault {
            Ok(vault) => println!("I am {}", whoami(&vault).await.unwrap()),
            Err(error) => println!("{error}"),
        };
    }
    let scene = Scene::new().await;
    let token = scene.account.token().await.unwrap();
    scene.write("credential", exec_credential(json!({ "token": token.expose() })));
    let me = format!("I am {}", scene.account.username());
    let told = "echo \"$KUBERNETES_EXEC_INFO\" | grep -q '\"interactive\":true'";
    let asks = format!("{told} && read -r code");
    let opens = format!("! {told} && ! test -t 0 && read -r code </dev/tty");
    for (mode, prompt, launcher, expected) in [
        ("IfAvailable", &asks, &AT_A_TERMINAL[..], &*me),
        ("Always", &asks, &AT_A_TERMINAL, &me),
        ("Never", &opens, &AT_A_TERMINAL, &me),
        ("Always", &asks, &["env"], "standard input is no terminal"),
    ] {
        let script = format!("{prompt} && test $code = 1234 && cat credential");
        let mut kubeconfig = scene.plugin(&script).to_json();
        kubeconfig["users"][0]["user"]["exec"]["interactiveMode"] = json!(mode);
        let mut command = Command::new(launcher[0]);
        command.args(&launcher[1..]).arg(env::current_exe().unwrap());
        command.args([NAME, "--exact", "--nocapture"]).kill_on_drop(true);
        command.env(INNER, scene.write("kubeconfig", kubeconfig.to_string()));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"1234\n").await.unwrap();
        let mut printed = String::new();
        soon(child.stdout.as_mut().unwrap().read_to_string(&mut printed)).await.unwrap();
        assert!(printed.contains(expected), "{mode}: {printed}");
    }
}
