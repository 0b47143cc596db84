use std::{
    env, fs,
    io::{BufRead as _, BufReader},
    net::TcpStream,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use hearken_testkit::ControlPlane;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;

use crate::support::{code, eventually, map};

/// The processes that work in `dir`. Only Linux can tell.
fn processes_in(dir: &Path) -> usize {
    let works_there = |process: &fs::DirEntry| {
        let cwd = fs::read_link(process.path().join("cwd")).unwrap_or_default();
        cwd.to_string_lossy().contains(&*dir.file_name().unwrap().to_string_lossy())
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter(works_there).count()
}

#[tokio::test]
async fn a_killed_test_leaves_nothing_behind() {
    const VICTIM: &str = "HEARKEN_TESTKIT_VICTIM";
    if env::var_os(VICTIM).is_some() {
        let plane = ControlPlane::shared().await.unwrap();
        println!("\nrunning at {} {}", plane.address(), plane.dir().display());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }
    let mut victim = Command::new(env::current_exe().unwrap())
        .args(["--exact", "lifecycle::a_killed_test_leaves_nothing_behind", "--nocapture"])
        .env(VICTIM, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    let line =
        lines.find_map(|line| Some(line.ok()?.strip_prefix("running at ")?.to_owned())).unwrap();
    let (address, dir) = line.split_once(' ').unwrap();
    let dir = PathBuf::from(dir);
    assert!(dir.exists() && TcpStream::connect(address).is_ok());
    assert!(processes_in(&dir) >= 2 || !cfg!(target_os = "linux"));

    victim.kill().unwrap();
    victim.wait().unwrap();
    eventually(|| !dir.exists() && processes_in(&dir) == 0).await;
}

#[tokio::test]
async fn data_survives_a_restart_and_goes_back_with_a_restore() {
    let plane = ControlPlane::builder().watch_cache(false).start().await.unwrap();
    let balancer = plane.balancer().await.unwrap();
    let client = plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let maps: Api<ConfigMap> = Api::namespaced(client, "default");
    maps.create(&Default::default(), &map("before")).await.unwrap();
    let snapshot = plane.snapshot().await.unwrap();
    maps.create(&Default::default(), &map("after")).await.unwrap();

    plane.stop_apiserver().await.unwrap();
    assert_eq!(code(maps.get("after").await), 502);
    plane.start_apiserver().await.unwrap();
    assert_eq!(code(maps.get("after").await), 200);

    plane.restore(&snapshot).await.unwrap();
    assert_eq!((code(maps.get("before").await), code(maps.get("after").await)), (200, 404));

    let dir = plane.dir().to_owned();
    drop(plane);
    assert!(!dir.exists());
    eventually(|| processes_in(&dir) == 0).await;
}

#[tokio::test]
async fn the_controller_manager_collects_garbage_over_ipv6_or_is_named_as_missing() {
    let plane = ControlPlane::builder().controller_manager(true).ipv6(true).start().await;
    // Upstream builds none for macOS, and leaves it out of every envtest archive.
    if ControlPlane::shared().await.unwrap().binaries().controller_manager().is_none() {
        let error = plane.unwrap_err().to_string();
        return assert!(error.contains("there is no kube-controller-manager"), "{error}");
    }
    let plane = plane.unwrap();
    let balancer = plane.balancer().await.unwrap();
    assert!(plane.url().starts_with("https://[::1]:") && balancer.address().is_ipv6());
    let client = plane.kubeconfig().server(balancer.url()).client().await.unwrap();
    let maps: Api<ConfigMap> = Api::namespaced(client, "default");
    let owner = maps.create(&Default::default(), &map("owner")).await.unwrap();
    let mut child = map("child");
    child.metadata.owner_references =
        kube::Resource::owner_ref(&owner, &()).map(|owner| vec![owner]);
    let uid = maps.create(&Default::default(), &child).await.unwrap().metadata.uid.unwrap();

    maps.delete("owner", &Default::default()).await.unwrap();
    let deleted = kube::runtime::conditions::is_deleted(&uid);
    let gone = crate::support::soon(kube::runtime::wait::await_condition(maps, "child", deleted));
    assert_eq!(gone.await.unwrap(), None);
}

#[tokio::test]
async fn a_failed_start_shows_the_servers_log() {
    let error = ControlPlane::builder().apiserver_flag("--no-such-flag").start().await.unwrap_err();
    let error = error.to_string();
    assert!(error.contains("kube-apiserver ended"), "{error}");
    assert!(error.contains("unknown flag: --no-such-flag"), "{error}");
}

#[test]
fn the_shared_control_plane_outlives_runtimes_and_cannot_be_stopped() {
    let visit = || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let plane = ControlPlane::shared().await.unwrap();
                assert!(plane.stop_apiserver().await.is_err());
                plane.client().apiserver_version().await.unwrap();
                plane.address()
            },
        )
    };
    assert_eq!(visit(), visit());
}
