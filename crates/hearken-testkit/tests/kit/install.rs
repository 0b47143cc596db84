use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt as _,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use hearken_testkit::Installer;
use sha2::{Digest as _, Sha512};
use tempfile::TempDir;

const PROGRAMS: [&str; 3] = [
    "controller-tools/envtest/etcd",
    "controller-tools/envtest/kube-apiserver",
    "controller-tools/envtest/kubectl",
];

/// An empty cache, and a loopback server with an index and one archive.
struct Mirror {
    home: TempDir,
    address: String,
    downloads: Arc<AtomicUsize>,
}

impl Mirror {
    fn new(paths: &[&str], honest: bool) -> Self {
        let archive = archive(paths);
        let hash = Sha512::digest(if honest { &archive[..] } else { b"another archive" });
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mut index = String::from("releases:\n  v1.34.1:\n");
        for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
            index += &format!("    envtest-v1.34.1-{platform}.tar.gz:\n      hash: {hash}\n");
            index += &format!("      selfLink: http://{address}/archive\n");
        }
        let downloads = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&downloads);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some(request) = head.first() else { return };
                let is_archive = request.contains("/archive");
                count.fetch_add(is_archive.into(), SeqCst);
                let body = if is_archive { &archive[..] } else { index.as_bytes() };
                write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len())
                    .unwrap();
                stream.write_all(body).unwrap();
            }
        });
        Self { home: tempfile::tempdir().unwrap(), address, downloads }
    }

    fn installer(&self) -> Installer {
        Installer::default()
            .cache_dir(self.home.path().join("cache"))
            .search_path(self.home.path())
            .envtest_index(format!("http://{}/index", self.address))
    }

    /// Puts a `micromamba` on the search path that runs `script`, with the prefix in `$prefix`.
    fn conda(&self, script: &str) {
        // A child writes it: a file that we had open while another test forked could not be run.
        let tool = self.home.path().join("micromamba");
        let script = format!("#!/bin/sh\nprefix=$7\n{script}\n");
        let write = std::process::Command::new("/bin/sh")
            .args([
                "-c",
                r#"printf %s "$1" >"$0" && chmod +x "$0""#,
                tool.to_str().unwrap(),
                &script,
            ])
            .status();
        assert!(write.unwrap().success());
    }

    /// The message of a failed installation, which must have left only its lock.
    fn failure(&self, installer: Installer) -> String {
        let error = installer.install().unwrap_err().to_string();
        let mut left = fs::read_dir(self.home.path().join("cache")).unwrap().flatten();
        assert!(left.all(|entry| entry.path().extension().unwrap() == "lock"));
        error
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // An empty request ends the server.
        let _ = TcpStream::connect(&self.address);
    }
}

fn archive(paths: &[&str]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for path in paths {
        let mut header = tar::Header::new_old();
        // `set_path` would refuse the paths that these tests are about.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(path.len() as u64);
        header.set_cksum();
        tar.append(&header, path.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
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
                assert_eq!(fs::read_to_string(binaries.etcd()).unwrap(), PROGRAMS[0]);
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
    let error = mirror.failure(mirror.installer().etcd_version("3.5.0"));
    assert!(error.contains("no choice of etcd version"), "{error}");
}

#[test]
fn assets_come_before_conda_and_conda_before_the_archive() {
    let mirror = Mirror::new(&PROGRAMS, true);
    mirror
        .conda(r#"mkdir -p "$prefix/bin"; cd "$prefix/bin"; echo "$@" | tee etcd >kube-apiserver"#);
    let binaries = mirror.installer().kubernetes_version("v1.29.4").install().unwrap();
    let call = fs::read_to_string(binaries.etcd()).unwrap();
    assert!(call.contains("--channel conda-forge") && call.contains("server==1.29.4"), "{call}");
    assert_eq!(mirror.downloads.load(SeqCst), 0);

    let assets = mirror.installer().assets(binaries.etcd().parent().unwrap());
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
    assert_eq!(fs::read_to_string(binaries.apiserver()).unwrap(), PROGRAMS[1]);
}
