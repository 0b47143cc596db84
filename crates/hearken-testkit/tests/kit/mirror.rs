use std::{
    fs,
    io::{self, BufRead as _, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use hearken_testkit::Installer;
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use sha2::{Digest as _, Sha512};
use tempfile::TempDir;

pub(crate) const PROGRAMS: [&str; 3] = [
    "controller-tools/envtest/etcd",
    "controller-tools/envtest/kube-apiserver",
    "controller-tools/envtest/kubectl",
];

/// An empty cache, and a loopback server with an index and one archive.
pub(crate) struct Mirror {
    pub(crate) home: TempDir,
    pub(crate) address: String,
    pub(crate) index: String,
    pub(crate) downloads: Arc<AtomicUsize>,
}

impl Mirror {
    pub(crate) fn new(paths: &[&str], honest: bool) -> Self {
        Self::start(archive(paths, "3.5.13"), honest, None)
    }

    pub(crate) fn with_etcd(version: &str) -> Self {
        Self::start(archive(&PROGRAMS, version), true, None)
    }

    /// Its certificate is for `host`, and is written to `root.pem` in its home.
    pub(crate) fn https(host: &str) -> Self {
        Self::start(archive(&PROGRAMS, "3.5.13"), true, Some(host))
    }

    fn start(archive: Vec<u8>, honest: bool, https_host: Option<&str>) -> Self {
        let home = tempfile::tempdir().unwrap();
        let tls = https_host.map(|host| tls(host, &home));
        let hash = Sha512::digest(if honest { &archive[..] } else { b"another archive" });
        let hash: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = match https_host {
            Some(host) => format!("https://{host}:{}", listener.local_addr().unwrap().port()),
            None => format!("http://{address}"),
        };
        let mut index = String::from("releases:\n  v1.34.1:\n");
        for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
            index += &format!("    envtest-v1.34.1-{platform}.tar.gz:\n      hash: {hash}\n");
            index += &format!("      selfLink: {url}/archive\n");
        }
        let downloads = Arc::new(AtomicUsize::new(0));
        let files = Files { index, archive, downloads: Arc::clone(&downloads) };
        thread::spawn(move || {
            let has_request = |stream: &TcpStream| stream.peek(&mut [0]).is_ok_and(|n| n > 0);
            for stream in listener.incoming().flatten().take_while(has_request) {
                // A client that distrusts us hangs up.
                let _ = match tls.clone().map(|tls| ServerConnection::new(tls).unwrap()) {
                    Some(tls) => files.serve(StreamOwned::new(tls, stream)),
                    None => files.serve(stream),
                };
            }
        });
        Self { home, address, index: format!("{url}/index"), downloads }
    }

    pub(crate) fn installer(&self) -> Installer {
        Installer::default()
            .cache_dir(self.home.path().join("cache"))
            .search_path(self.home.path())
            .envtest_index(&self.index)
    }

    /// Puts a `micromamba` on the search path that runs `script`, with the prefix in `$prefix`.
    pub(crate) fn conda(&self, script: &str) {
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
    pub(crate) fn failure(&self, installer: Installer) -> String {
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

struct Files {
    index: String,
    archive: Vec<u8>,
    downloads: Arc<AtomicUsize>,
}

impl Files {
    fn serve(&self, mut stream: impl Read + Write) -> io::Result<()> {
        let is_archive = request_line(&mut stream)?.contains("/archive");
        self.downloads.fetch_add(is_archive.into(), SeqCst);
        let body = if is_archive { &self.archive[..] } else { self.index.as_bytes() };
        write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len())?;
        stream.write_all(body)?;
        stream.flush()
    }
}

/// Reads a request's head, and returns its first line.
pub(crate) fn request_line(stream: impl Read) -> io::Result<String> {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    head.into_iter().next().ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn tls(host: &str, home: &TempDir) -> Arc<ServerConfig> {
    let signed = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    fs::write(home.path().join("root.pem"), signed.cert.pem()).unwrap();
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    #[expect(deprecated, reason = "a process-wide provider would hide a client that has none")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_no_client_auth();
    Arc::new(tls.with_single_cert(vec![signed.cert.der().clone()], key).unwrap())
}

/// Each program in it answers as etcd does to `--version`.
fn archive(paths: &[&str], etcd: &str) -> Vec<u8> {
    let program = format!("#!/bin/sh\necho 'etcd Version: {etcd}'\n");
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    for path in paths {
        let mut header = tar::Header::new_old();
        // `set_path` would refuse the paths that these tests are about.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(program.len() as u64);
        header.set_cksum();
        tar.append(&header, program.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}
