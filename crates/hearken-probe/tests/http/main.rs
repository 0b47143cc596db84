//! The server over loopback.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "either one fails the test, or is its subject"
)]

use std::{
    future::{pending, ready},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{Arc, Mutex, RwLock},
    time::Duration,
};

use hearken_probe::{Check, Probes};
use prometheus_client::{encoding::text, metrics::counter::Counter, registry::Registry};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};

const PATIENCE: Duration = Duration::from_secs(30);

struct Served {
    addr: SocketAddr,
    _task: JoinSet<()>,
}

async fn serve(probes: Probes) -> Served {
    let server = probes.bind(&"http://127.0.0.1:0/healthz".parse().unwrap()).await.unwrap();
    let (addr, mut task) = (server.local_addr(), JoinSet::new());
    task.spawn(async move { server.run(pending::<()>()).await });
    Served { addr, _task: task }
}

/// Everything until the server closes the connection, or resets it over unread input.
async fn read(stream: &mut TcpStream) -> String {
    let mut answer = Vec::new();
    let _ = timeout(PATIENCE, stream.read_to_end(&mut answer)).await.unwrap();
    String::from_utf8(answer).unwrap()
}

async fn send(addr: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(addr).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    read(&mut stream).await
}

/// The status code, a space and the body.
async fn get(addr: SocketAddr, target: &str) -> String {
    let answer = send(addr, &format!("GET {target} HTTP/1.1\r\nHost: test\r\n\r\n")).await;
    format!("{} {}", &answer[9..12], answer.split_once("\r\n\r\n").unwrap().1)
}

#[tokio::test]
async fn every_way_to_say_any_address_takes_ipv4_and_ipv6() {
    for host in ["", "0.0.0.0", "[::]"] {
        let server =
            Probes::new().bind(&format!("http://{host}:0").parse().unwrap()).await.unwrap();
        let port = server.local_addr().port();
        let ask = async {
            for ip in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
                assert!(get((ip, port).into(), "/livez").await.starts_with("200"), "{host} {ip}");
            }
        };
        server.run(ask).await;
    }
}

#[tokio::test]
async fn checks_are_selected_and_excluded_by_name_or_group() {
    let checks = Arc::new(Mutex::new(vec![
        Check::ok("watch/pods/shop"),
        Check::failed("watch/widgets.lab.example.com/shop", "forbidden"),
        Check::ok("watchdog"),
    ]));
    let source = checks.clone();
    let server = serve(Probes::new().readiness(move || source.lock().unwrap().clone())).await;
    let (pods, widgets) = ("[+]watch/pods/shop", "watch/widgets.lab.example.com/shop");
    let failure = format!("[-]{widgets} failed: forbidden\n");
    for (target, expected) in [
        ("/livez", "200 ok".into()),
        ("/healthz?verbose", "200 livez check passed\n".into()),
        ("/readyz", format!("500 {pods} ok\n{failure}[+]watchdog ok\nreadyz check failed\n")),
        ("/readyz/watch/", format!("500 {pods} ok\n{failure}readyz check failed\n")),
        (&format!("/readyz/{widgets}"), format!("500 {failure}readyz check failed\n")),
        ("/readyz/watch%2Fpods", "200 ok".into()),
        ("/readyz/wat", "404 readyz has no check \"wat\"\n".into()),
        (&format!("/readyz?exclude={widgets}"), "200 ok".into()),
        (
            "/readyz?exclude=watch&verbose&exclude=x%0A",
            format!(
                "200 {pods} excluded: ok\n[+]{widgets} excluded: ok\n[+]watchdog ok\n\
                 warn: nothing to exclude matches \"x\"\nreadyz check passed\n"
            ),
        ),
        ("/metrics", "404 this path is turned off\n".into()),
        ("/explain/a", "404 this path is turned off\n".into()),
        ("/", "404 no such path; try /livez or /readyz\n".into()),
    ] {
        assert_eq!(get(server.addr, target).await, expected, "{target}");
    }
    checks.lock().unwrap().remove(1);
    assert_eq!(get(server.addr, "/readyz").await, "200 ok");
}

#[tokio::test]
async fn control_characters_stay_on_one_line() {
    let checks = || vec![Check::failed("a\nb", "no\r\n[+]forged ok\x1b[2J\u{2028}")];
    let server = serve(Probes::new().liveness(checks)).await;
    let line = r"[-]a\nb failed: no\r\n[+]forged ok\u001b[2J\u2028";
    assert_eq!(get(server.addr, "/healthz").await, format!("500 {line}\nlivez check failed\n"));
}

#[tokio::test]
async fn handlers_that_fail_hang_or_panic_are_named() {
    type Done = Result<(), &'static str>;
    let probes = Probes::new()
        .timeout(Duration::from_millis(500))
        .liveness_check("count", || ready(Ok::<_, &str>(serde_json::json!({ "n": 3 }))))
        .liveness_check("bad/error", || ready(Done::Err("disk full")))
        .liveness_check("bad/hang", pending::<Done>)
        .liveness_check("bad/panic", || -> std::future::Ready<Done> { panic!("oops") })
        .readiness_check("fine", || ready(Done::Ok(())))
        .readiness(|| panic!("lost {}", 1));
    let server = serve(probes).await;
    assert_eq!(
        get(server.addr, "/livez").await,
        "500 [+]count ok\n[-]bad/error failed: disk full\n[-]bad/hang failed: timed out after 500ms\n\
         [-]bad/panic failed: panicked: oops\nlivez check failed\n"
    );
    let count = get(server.addr, "/livez/count?verbose").await;
    assert_eq!(count, "200 [+]count ok: {\"n\":3}\nlivez check passed\n");
    assert_eq!(get(server.addr, "/livez?exclude=bad").await, "200 ok");
    let lost = get(server.addr, "/readyz/fine?exclude=readyz").await;
    assert_eq!(lost, "500 [-]readyz failed: panicked: lost 1\nreadyz check failed\n");
}

#[tokio::test]
async fn metrics_and_explanations_are_served() {
    let registry = Arc::new(RwLock::new(Registry::default()));
    let explain = |rest: String| ready((rest != "other").then(|| format!("about {rest}")));
    let scraped = Arc::clone(&registry);
    let render = move || {
        let mut body = String::new();
        text::encode(&mut body, &scraped.read().unwrap()).map(|()| body)
    };
    let server = serve(Probes::new().metrics(render).explain(explain)).await;
    let calls = Counter::<u64>::default();
    registry.write().unwrap().register("calls", "Calls", calls.clone());
    calls.inc_by(4);
    let answer = send(server.addr, "GET /metrics HTTP/1.0\r\n\r\n").await;
    assert!(answer.contains("content-type: application/openmetrics-text"), "{answer}");
    assert!(answer.ends_with("calls_total 4\n# EOF\n"), "{answer}");
    assert_eq!(get(server.addr, "/explain/roles/a%3Ab").await, "200 about roles/a:b");
    assert_eq!(get(server.addr, "/explain/other").await, "404 nothing is known about \"other\"\n");
}

#[tokio::test]
async fn bad_requests_are_refused_and_bodies_are_not_awaited() {
    let server = serve(Probes::new()).await;
    for (request, status) in [
        (format!("GET /livez HTTP/1.1\r\nX: {}\r\n\r\n", "a".repeat(17_000)), "431"),
        ("not http\r\n\r\n".into(), "400"),
        ("POST /livez HTTP/1.1\r\n\r\n".into(), "405"),
        ("GET /livez HTTP/1.1\r\nContent-Length: 999999999999\r\n\r\n".into(), "200"),
    ] {
        assert_eq!(&send(server.addr, &request).await[9..12], status);
    }
}

#[tokio::test]
async fn slow_clients_cannot_keep_a_probe_out() {
    let server = serve(Probes::new()).await;
    let mut slow = Vec::new();
    for _ in 0..300 {
        let mut stream = TcpStream::connect(server.addr).await.unwrap();
        stream.write_all(b"GET /livez HTTP/1.1\r\n").await.unwrap();
        slow.push(stream);
    }
    assert_eq!(get(server.addr, "/livez").await, "200 ok");
    // The oldest made room, while the newest is still being waited for.
    for (index, answered) in [(0, false), (299, true)] {
        let _ = slow[index].write_all(b"\r\n").await;
        assert_eq!(read(&mut slow[index]).await.ends_with("ok"), answered);
    }
    // One that never finishes its head is closed.
    assert!(!read(&mut slow[298]).await.contains("200"));
}

#[tokio::test]
async fn a_port_in_use_fails_at_bind_and_serving_can_restart() {
    let server = Probes::new().bind(&"http://127.0.0.1:0".parse().unwrap()).await.unwrap();
    let addr = server.local_addr();
    let error = Probes::new().bind(&addr.into()).await.unwrap_err();
    assert_eq!(error.to_string(), format!("cannot serve probes on http://{addr}"));
    for _ in 0..2 {
        server.run(async { assert_eq!(get(addr, "/readyz").await, "200 ok") }).await;
    }
}
