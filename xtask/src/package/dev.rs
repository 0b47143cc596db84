//! Uses a project's `cargo dev` as the tutorial does.

use std::{
    env,
    io::{self, BufRead as _, BufReader},
    path::Path,
    process::{Child, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};

use crate::cargo::{output, program};

/// Runs after the `export` lines that `cargo dev` prints. Without those it reaches no cluster.
const SESSION: &str = r#"
test -f "$KUBECONFIG"
kubectl apply -f greeting.yaml
kubectl wait --timeout=2m --for=condition=Ready greeting/hi
kubectl get greetings | grep 'Hello, world! *True'
"#;

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn check(dev: &Path, project: &Path) -> Result<()> {
    // The control plane's files go here, so that we see whether any are left.
    let scratch = tempfile::tempdir().context("cannot create a temporary directory")?;
    let mut command = program(dev);
    command.current_dir(project).env("TMPDIR", scratch.path()).stdout(Stdio::piped());
    let mut running = command.spawn().context("cannot start `cargo dev`")?;
    let outcome = use_and_kill(&mut running, project);
    let _ = running.kill();
    running.wait()?;
    outcome.context("`cargo dev` failed")?;

    let pause = Duration::from_millis(100);
    let mut waited = Duration::ZERO;
    while scratch.path().read_dir()?.next().is_some() {
        ensure!(waited < PATIENCE, "`cargo dev` left files behind");
        thread::sleep(pause);
        waited += pause;
    }
    Ok(())
}

fn use_and_kill(running: &mut Child, project: &Path) -> Result<()> {
    let mut stdout = BufReader::new(running.stdout.take().context("it has no output")?);
    let mut script = String::new();
    loop {
        let mut line = String::new();
        ensure!(stdout.read_line(&mut line)? > 0, "it ended before it was ready");
        if line.trim_start().starts_with("export ") {
            script += &line;
        } else if line.contains("Ctrl-C") {
            break;
        }
    }
    let mut shell = program("sh");
    shell.current_dir(project).env_clear().env("HOME", project);
    shell.envs(env::var_os("PATH").map(|path| ("PATH", path)));
    eprint!("{}", output(shell.args(["-euc", &(script + SESSION)]))?);

    // It handles no signal, so this ends it as Ctrl-C does. A background job would ignore SIGINT.
    running.kill()?;
    // The operator shares this pipe, which therefore closes only when both have ended.
    let (closed, is_closed) = mpsc::channel();
    thread::spawn(move || closed.send(io::copy(&mut stdout, &mut io::sink())));
    is_closed.recv_timeout(PATIENCE).context("the operator outlived it")??;
    Ok(())
}
