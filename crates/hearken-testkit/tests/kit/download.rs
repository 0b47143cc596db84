//! Roots and proxies come from the environment, so each installation here has its own process.

use std::{
    env,
    io::{self, Write as _},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::{atomic::Ordering::SeqCst, mpsc},
    thread,
};

use hearken_testkit::Installer;

use crate::mirror::{Mirror, request_line};

const IS_CHILD: &str = "HEARKEN_TEST_INSTALLS";

/// Runs the calling test again, with nothing in its environment but the mirror and `variables`.
/// There, `is_child` installs.
fn install(mirror: &Mirror, variables: &[(&str, String)]) -> Result<(), String> {
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", thread::current().name().unwrap()])
        .env_clear()
        .env(IS_CHILD, "1")
        .env("HEARKEN_CACHE_DIR", mirror.home.path().join("cache"))
        .env("HEARKEN_ENVTEST_INDEX", &mirror.index)
        .envs(variables.iter().cloned())
        .output()
        .unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

fn is_child() -> bool {
    env::var_os(IS_CHILD).map(|_| Installer::from_env().install().unwrap()).is_some()
}

fn trusting(mirror: &Mirror, file: &str) -> (&'static str, String) {
    ("SSL_CERT_FILE", mirror.home.path().join(file).display().to_string())
}

#[test]
fn an_https_mirror_is_used_only_if_its_root_is_trusted() {
    if is_child() {
        return;
    }
    let mirror = Mirror::https("localhost");
    let error = install(&mirror, &[]).unwrap_err();
    assert!(error.contains("UnknownIssuer"), "{error}");
    let error = install(&mirror, &[trusting(&mirror, "missing.pem")]).unwrap_err();
    assert!(error.contains("missing.pem") && error.contains("correct SSL_CERT_FILE"), "{error}");
    assert_eq!(mirror.downloads.load(SeqCst), 0);

    install(&mirror, &[trusting(&mirror, "root.pem")]).unwrap();
    assert_eq!(mirror.downloads.load(SeqCst), 1);
}

#[test]
fn downloads_go_through_the_proxy() {
    if is_child() {
        return;
    }
    let mirror = Mirror::https("mirror.localhost");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = ("HTTPS_PROXY", format!("http://{}", listener.local_addr().unwrap()));
    let (upstream, (asked, requests)) = (mirror.address.clone(), mpsc::channel());
    // One tunnel for the index, and one for the archive.
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(2) {
            asked.send(request_line(&client).unwrap()).unwrap();
            tunnel(&client, &TcpStream::connect(&upstream).unwrap());
        }
    });

    install(&mirror, &[proxy, trusting(&mirror, "root.pem")]).unwrap();
    let tunnels = requests.try_iter().filter(|line| line.starts_with("CONNECT mirror.localhost:"));
    assert_eq!((tunnels.count(), mirror.downloads.load(SeqCst)), (2, 1));
}

fn tunnel(mut client: &TcpStream, server: &TcpStream) {
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    thread::scope(|scope| {
        for (mut from, mut to) in [(client, server), (server, client)] {
            scope.spawn(move || {
                let _ = io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        }
    });
}
