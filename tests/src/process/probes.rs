//! Asks an operator's probe server, as the kubelet and Prometheus do.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    time::Instant,
};

use anyhow::{Context as _, Result, ensure};
use tokio::{
    io::{AsyncReadExt as _, AsyncWriteExt as _},
    net::TcpStream,
};

use crate::PATIENCE;

/// The probe server of one operator.
#[derive(Clone, Copy, Debug)]
pub struct Probes {
    address: SocketAddr,
}

/// An answer of the probe server.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The body.
    pub body: String,
    /// When it arrived.
    pub at: Instant,
}

impl Answer {
    /// Whether the status is 200.
    pub fn passed(&self) -> bool {
        self.status == 200
    }

    /// The lines that name a failed check.
    pub fn failures(&self) -> impl Iterator<Item = &str> {
        self.body.lines().filter(|line| line.starts_with("[-]"))
    }
}

impl Probes {
    /// The server at `address`.
    pub fn new(address: SocketAddr) -> Self {
        Self { address }
    }

    /// A server that is yet to start, on a port in TIME_WAIT: for a minute the kernel hands that
    /// port to nobody, yet a server can bind it.
    pub fn reserve() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let _client = std::net::TcpStream::connect(address)?;
        drop(listener.accept()?);
        Ok(Self { address })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Gets `path`, which may have a query.
    pub async fn get(&self, path: &str) -> Result<Answer> {
        let exchange = async {
            let mut stream = TcpStream::connect(self.address).await?;
            let request = format!("GET {path} HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n");
            stream.write_all(request.as_bytes()).await?;
            let mut text = String::new();
            stream.read_to_string(&mut text).await?;
            let (head, body) = text.split_once("\r\n\r\n").context("the answer has no head")?;
            let status = head.split(' ').nth(1).context("the answer has no status")?.parse()?;
            anyhow::Ok(Answer { status, body: body.into(), at: Instant::now() })
        };
        let answer = tokio::time::timeout(PATIENCE, exchange).await.map_err(anyhow::Error::from);
        answer.flatten().with_context(|| format!("cannot get {path}"))
    }

    /// Fails unless `path` passes now.
    pub async fn expect(&self, path: &str) -> Result<()> {
        let answer = self.get(path).await?;
        ensure!(answer.passed(), "{path} answers {}:\n{}", answer.status, answer.body);
        Ok(())
    }

    /// Scrapes `/metrics`.
    pub async fn metrics(&self) -> Result<Metrics> {
        let answer = self.get("/metrics").await?;
        ensure!(answer.passed(), "/metrics answers {}: {}", answer.status, answer.body);
        Ok(Metrics { text: answer.body })
    }
}

/// One scrape.
#[derive(Clone, Debug)]
pub struct Metrics {
    /// The exposition, as served.
    pub text: String,
}

impl Metrics {
    /// Each sample: its name with its labels, and its value.
    pub fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        let lines = self.text.lines().filter(|line| !line.starts_with('#'));
        lines.filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            Some((series, value.parse().ok()?))
        })
    }

    /// The sum of the samples of `name` whose labels contain each of `labels`, such as
    /// `outcome="ok"`. `None` if there is no such sample.
    pub fn sum(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let chosen = self.samples().filter(|(series, _)| {
            let (own_name, own_labels) = series.split_once('{').unwrap_or((series, ""));
            own_name == name && labels.iter().all(|label| own_labels.contains(label))
        });
        chosen.map(|(_, value)| value).reduce(|sum, value| sum + value)
    }
}
