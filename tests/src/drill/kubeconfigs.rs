//! Kubeconfigs as they are found in the wild, read by kubectl and by the operator.

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context as _, Result, ensure};
use futures::{StreamExt as _, stream::FuturesUnordered};
use hearken_testkit::replace_file;
use serde_json::{Value, json};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    process::Command,
};

use super::Sheet;
use crate::Lab;

/// The files in `KUBECONFIG`, and further variables.
struct Case {
    name: &'static str,
    files: Vec<String>,
    env: Vec<(&'static str, String)>,
}

pub(super) async fn odd_kubeconfigs(sheet: Sheet) -> Result<()> {
    let lab = Lab::start().await?;
    lab.widgets().create("a", 1).await?;
    let ipv6 = TcpListener::bind("[::1]:0").await.context("cannot listen on ::1")?;
    let proxy = lab.plane().tcp_proxy().await?;
    let through_proxy = proxy.refuse();

    let compare_all = async {
        let mut slowest = Duration::ZERO;
        for case in cases(&lab, ipv6.local_addr()?, proxy.address())? {
            let took = compare(&lab, &case).await.with_context(|| format!("with {}", case.name))?;
            slowest = slowest.max(took);
        }
        sheet.figure("the slowest start", slowest.as_secs_f64(), 1.0, "s");
        ensure!(through_proxy.connections() == 0, "NO_PROXY was ignored");
        Ok(())
    };
    tokio::select! {
        outcome = compare_all => outcome,
        outcome = forward(&ipv6, lab.plane().address()) => outcome,
    }
}

fn cases(lab: &Lab, ipv6: SocketAddr, proxy: SocketAddr) -> Result<Vec<Case>> {
    let (plain, yaml) = (lab.kubeconfig().to_json(), lab.kubeconfig().to_yaml()?);
    let with = |changes: Value| {
        let mut document = plain.clone();
        for (key, value) in changes.as_object().into_iter().flatten() {
            document[key] = value.clone();
        }
        document.to_string()
    };
    let case = |name, files: &[String]| Case { name, files: files.into(), env: Vec::new() };

    let nulls = json!({ "clusters": null, "users": null, "contexts": null, "extensions": null });
    let broken = json!({
        "contexts": [plain["contexts"][0], { "name": "old", "context": { "cluster": "gone" } }],
        "users": [plain["users"][0], { "name": "old", "user": { "client-key": "/no/such/key" } }],
    });
    let overruled = lab.kubeconfig().token("overruled by the first file").to_yaml()?;
    let token_file = lab.dir().join("token");
    let token_line = format!("{}\n", lab.token().expose());
    replace_file(&token_file, &token_line)?;
    let no_proxy =
        vec![("HTTPS_PROXY", format!("http://{proxy}")), ("NO_PROXY", "a.test,127.0.0.0/8".into())];
    Ok(vec![
        case("null lists", &[with(nulls), with(json!({ "preferences": null }))]),
        case("an unused broken context", &[with(broken)]),
        case("several files", &[with(json!({ "clusters": [] })), overruled]),
        case("::1", &[lab.kubeconfig().server(format!("https://{ipv6}")).to_yaml()?]),
        Case { name: "NO_PROXY", files: vec![yaml.clone()], env: no_proxy },
        case("CRLF", &[yaml.replace('\n', "\r\n")]),
        case("a BOM", &[format!("\u{feff}{yaml}")]),
        case("a newline in a token file", &[lab.kubeconfig().token_file(token_file).to_yaml()?]),
    ])
}

/// Expects both to read the Widget, and returns how long the operator took.
async fn compare(lab: &Lab, case: &Case) -> Result<Duration> {
    let dir = lab.plane().scratch_dir()?;
    let write = |(index, text)| {
        let path = dir.join(format!("config-{index}"));
        replace_file(&path, text).map(|()| path)
    };
    let paths: Vec<PathBuf> = case.files.iter().enumerate().map(write).collect::<Result<_, _>>()?;
    let paths = env::join_paths(paths)?;

    let mut kubectl = Command::new(lab.plane().kubectl()?);
    kubectl.env_clear().env("HOME", &dir).env("KUBECONFIG", &paths).envs(case.env.clone());
    kubectl.args(["get", "widgets", "-o", "name", "--request-timeout=60s"]).kill_on_drop(true);
    let output = kubectl.output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.stdout.ends_with(b"/a\n"), "kubectl does not find the Widget: {complaint}");

    // Without -n, the namespace too must come from the files.
    let launch = lab.operator().without_namespace().args(["--style", "observe"]);
    let launch = case.env.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
    let operator = launch.env("KUBECONFIG", &paths).spawn()?;
    Ok(operator.called("create", "a", 1).await?.at - operator.started_at())
}

async fn forward(listener: &TcpListener, upstream: SocketAddr) -> Result<()> {
    let mut relays = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let (mut near, mut far) = (accepted?.0, TcpStream::connect(upstream).await?);
                relays.push(async move { copy_bidirectional(&mut near, &mut far).await });
            }
            Some(_) = relays.next() => {}
        }
    }
}
