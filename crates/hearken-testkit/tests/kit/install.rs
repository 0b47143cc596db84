use std::{
    fs, os::unix::fs::PermissionsExt as _, process::Command, sync::atomic::Ordering::SeqCst, thread,
};

use hearken_testkit::{Binaries, ControlPlane};

use crate::mirror::{Mirror, PROGRAMS};

/// A conda whose programs hold the arguments that it was given.
const CONDA: &str =
    r#"mkdir -p "$prefix/bin"; cd "$prefix/bin"; echo "$@" | tee etcd >kube-apiserver"#;

fn etcd_version(binaries: &Binaries) -> Vec<u32> {
    let report = Command::new(binaries.etcd()).arg("--version").output().unwrap().stdout;
    let report = String::from_utf8(report).unwrap();
    let version = report.split_whitespace().nth(2).unwrap();
    version.split('.').map(|number| number.parse().unwrap()).collect()
}

#[tokio::test]
async fn the_control_plane_runs_a_current_etcd() {
    let version = etcd_version(ControlPlane::shared().await.unwrap().binaries());
    assert!(version >= vec![3, 5, 13], "{version:?}");
}

#[test]
fn an_old_etcd_is_refused_unless_it_is_chosen() {
    let mirror = Mirror::with_etcd("3.5.9");
    let error = mirror.installer().install().unwrap_err().to_string();
    assert!(error.contains("is version 3.5.9") && error.contains("Set HEARKEN_ETCD"), "{error}");
    let old = mirror.home.path().join("cache/envtest-1.34.1/bin/etcd");
    assert_eq!(etcd_version(&mirror.installer().etcd(old).install().unwrap()), [3, 5, 9]);
}

#[test]
fn kubernetes_from_conda_gets_its_etcd_from_the_archive() {
    let mirror = Mirror::with_etcd("3.6.4");
    mirror.conda(CONDA);
    let binaries = mirror.installer().install().unwrap();
    assert!(binaries.apiserver().ends_with("conda-1.34.3/bin/kube-apiserver"));
    assert_eq!(etcd_version(&binaries), [3, 6, 4]);
}

#[test]
fn concurrent_installers_download_the_archive_once() {
    let mirror = Mirror::new(&PROGRAMS, true);
    let unfinished = mirror.home.path().join("cache/envtest-1.34.1/bin");
    fs::create_dir_all(&unfinished).unwrap();
    for program in ["etcd", "kube-apiserver"] {
        fs::write(unfinished.join(program), "half").unwrap();
    }
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let binaries = mirror.installer().install().unwrap();
                assert_eq!(etcd_version(&binaries), [3, 5, 13]);
                assert_ne!(
                    fs::metadata(binaries.apiserver()).unwrap().permissions().mode() & 0o100,
                    0
                );
                assert!(binaries.kubectl().is_some() && binaries.controller_manager().is_none());
            });
        }
    });
    assert_eq!(mirror.downloads.load(SeqCst), 1);
}

#[test]
fn a_wrong_checksum_installs_nothing_and_says_what_to_do() {
    let mirror = Mirror::new(&PROGRAMS, false);
    let error = mirror.failure(mirror.installer());
    assert!(error.contains("has the checksum") && error.contains("Install micromamba"), "{error}");
}

#[test]
fn an_archive_cannot_write_outside_its_directory() {
    let mirror = Mirror::new(&[PROGRAMS[0], PROGRAMS[1], "../../../kubectl"], true);
    assert!(mirror.failure(mirror.installer()).contains("leads out of the archive"));
    assert!(!mirror.home.path().join("kubectl").exists());
}

#[test]
fn a_version_that_cannot_be_had_is_named() {
    let mirror = Mirror::new(&PROGRAMS, true);
    let error = mirror.failure(mirror.installer().kubernetes_version("1.2.3"));
    assert!(error.contains("no envtest-v1.2.3-") && error.contains("lists v1.34.1"), "{error}");
    let error = mirror.failure(mirror.installer().kubernetes_version("../1.2"));
    assert!(error.contains("is not a version"), "{error}");
    let error = mirror.installer().etcd_version("3.5.0").install().unwrap_err().to_string();
    assert!(error.contains("cannot install etcd 3.5.0") && error.contains("no micro"), "{error}");
}

#[test]
fn assets_come_before_conda_and_conda_before_the_archive() {
    let mirror = Mirror::new(&PROGRAMS, true);
    mirror.conda(CONDA);
    let installer = mirror.installer().kubernetes_version("v1.29.4").etcd_version("3.4.16");
    let binaries = installer.install().unwrap();
    let call = fs::read_to_string(binaries.apiserver()).unwrap();
    assert!(call.contains("--channel conda-forge") && call.contains("server==1.29.4"), "{call}");
    assert!(fs::read_to_string(binaries.etcd()).unwrap().contains("etcd==3.4.16"));
    assert_eq!(mirror.downloads.load(SeqCst), 0);

    let assets = mirror.installer().assets(binaries.apiserver().parent().unwrap());
    assert_eq!(assets.clone().install().unwrap().apiserver(), binaries.apiserver());
    assert_eq!(assets.etcd(binaries.apiserver()).install().unwrap().etcd(), binaries.apiserver());
    let error = mirror.installer().assets(mirror.home.path()).install().unwrap_err().to_string();
    assert!(error.contains("has no kube-apiserver; correct KUBEBUILDER_ASSETS"), "{error}");
}

#[test]
fn the_archive_stands_in_when_conda_fails() {
    let mirror = Mirror::new(&PROGRAMS, true);
    mirror.conda("exit 1");
    let binaries = mirror.installer().install().unwrap();
    assert!(binaries.apiserver().ends_with("envtest-1.34.1/bin/kube-apiserver"));
}
