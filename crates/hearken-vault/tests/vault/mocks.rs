//! Small servers on loopback: proxies, and an HTTP server that stands in for an issuer or a gateway.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::SinkExt;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::{DEFAULT_VERSIONS, SupportedProtocolVersion, pki_types::pem::PemObject};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

pub(crate) struct Mock {
    pub address: SocketAddr,
    seen: Log,
    _task: JoinSet<()>,
}

type Answer = Response<Full<Bytes>>;
type Log = Arc<Mutex<Vec<String>>>;

impl Mock {
    async fn start<F>(serve: impl Fn(TcpStream, Log) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, seen) = (listener.local_addr().unwrap(), Log::default());
        let (log, mut task) = (seen.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serve(stream, log.clone()));
            }
        });
        Self { address, seen, _task: task }
    }

    /// What clients have asked for since the last call.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.seen.lock())
    }

    /// Sends every tunnel to `upstream`, whatever it asks for.
    pub(crate) async fn connect_proxy(upstream: SocketAddr) -> Self {
        Self::start(move |client, log| tunnel(client, log, upstream)).await
    }

    /// The same behind TLS. The identity is a certificate and its key, in PEM.
    pub(crate) async fn https_proxy(identity: &str, upstream: SocketAddr) -> Self {
        let tls = acceptor(identity, DEFAULT_VERSIONS, &[b"http/1.1"]);
        Self::start(move |client, log| {
            let handshake = tls.accept(client);
            async move { tunnel(handshake.await?, log, upstream).await }
        })
        .await
    }

    /// An HTTP/2 server that refuses its first request, and answers the others with `{}`. For the
    /// path `/quit` it says goodbye, and hangs up with that request unanswered.
    pub(crate) async fn fickle_http2() -> Self {
        let tls = acceptor(&self_signed(), DEFAULT_VERSIONS, &[b"h2"]);
        Self::start(move |client, log| {
            let handshake = tls.accept(client);
            async move {
                let mut connection = h2::server::handshake(handshake.await?).await.unwrap();
                while let Some(Ok((request, mut respond))) = connection.accept().await {
                    log.lock().push(request.uri().path().to_owned());
                    if log.lock().len() == 1 {
                        respond.send_reset(h2::Reason::REFUSED_STREAM);
                    } else if request.uri().path() == "/quit" {
                        connection.graceful_shutdown();
                        let _ = timeout(Duration::from_millis(500), connection.accept()).await;
                        drop(connection);
                        break;
                    } else {
                        let mut body = respond.send_response(Response::new(()), false).unwrap();
                        body.send_data(Bytes::from("{}"), true).unwrap();
                    }
                }
                Ok(())
            }
        })
        .await
    }

    /// The same for SOCKS5, with a password and a host name.
    pub(crate) async fn socks_proxy(upstream: SocketAddr) -> Self {
        Self::start(move |mut client, log| async move {
            field(&mut client, 1).await?;
            client.write_all(&[5, 2]).await?;
            let (user, password) = (field(&mut client, 1).await?, field(&mut client, 0).await?);
            client.write_all(&[1, 0]).await?;
            let (host, port) = (field(&mut client, 4).await?, client.read_u16().await?);
            log.lock().push(format!("{user}:{password} {host}:{port}"));
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
            relay(client, upstream).await
        })
        .await
    }

    /// The far end of an exec, behind TLS: it prints `hello` and hangs up. Like the API server,
    /// it prefers HTTP/2, on which the upgrade would fail.
    pub(crate) async fn exec_endpoint() -> Self {
        let tls = acceptor(&self_signed(), DEFAULT_VERSIONS, &[b"h2", b"http/1.1"]);
        Self::start(move |client, log| {
            let handshake = tls.accept(client);
            let agree = move |request: &Request<()>, mut response: Response<()>| {
                log.lock().push(request.headers()["authorization"].to_str().unwrap().to_owned());
                let protocol = "v4.channel.k8s.io".parse().unwrap();
                response.headers_mut().insert("sec-websocket-protocol", protocol);
                Ok(response)
            };
            async move {
                let socket = tokio_tungstenite::accept_hdr_async(handshake.await?, agree).await;
                let mut socket = socket.map_err(io::Error::other)?;
                socket.send(b"\x01hello".to_vec().into()).await.map_err(io::Error::other)?;
                socket.close(None).await.map_err(io::Error::other)
            }
        })
        .await
    }

    /// Plain HTTP/1.1.
    pub(crate) async fn http(
        answer: impl Fn(Request<Bytes>) -> Answer + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::start(move |client, _| serve(client, answer.clone())).await
    }

    /// The same behind TLS 1.2, which the API server would never choose.
    pub(crate) async fn tls12(identity: &str, answer: fn(Request<Bytes>) -> Answer) -> Self {
        let tls = acceptor(identity, &[&rustls::version::TLS12], &[b"http/1.1"]);
        Self::start(move |client, _| {
            let handshake = tls.accept(client);
            async move { serve(handshake.await?, answer).await }
        })
        .await
    }
}

/// Answers a `SelfSubjectReview` with the request's `Authorization` header for a name.
pub(crate) fn echo_user(request: Request<Bytes>) -> Answer {
    let name = request.headers().get("authorization").map_or("nobody", |it| it.to_str().unwrap());
    let review = serde_json::json!({
        "apiVersion": "authentication.k8s.io/v1",
        "kind": "SelfSubjectReview",
        "metadata": {},
        "status": { "userInfo": { "username": name } },
    });
    let response = Response::builder().header("content-type", "application/json");
    response.body(review.to_string().into()).unwrap()
}

async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Bytes>) -> Answer + Clone,
) -> io::Result<()> {
    let service = hyper::service::service_fn(move |request: Request<hyper::body::Incoming>| {
        let answer = answer.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap().to_bytes();
            Ok::<_, Infallible>(answer(Request::from_parts(head, body)))
        }
    });
    let http = hyper::server::conn::http1::Builder::new();
    http.serve_connection(TokioIo::new(client), service).await.map_err(io::Error::other)
}

/// Skips some bytes, and reads a string that has its length before it.
async fn field(client: &mut TcpStream, skip: usize) -> io::Result<String> {
    client.read_exact(&mut vec![0; skip]).await?;
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A certificate for `localhost` and its key, in PEM.
pub(crate) fn self_signed() -> String {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    issued.cert.pem() + &issued.signing_key.serialize_pem()
}

fn acceptor(
    identity: &str,
    versions: &[&'static SupportedProtocolVersion],
    protocols: &[&[u8]],
) -> TlsAcceptor {
    let certificate = PemObject::from_pem_slice(identity.as_bytes()).unwrap();
    let key = PemObject::from_pem_slice(identity.as_bytes()).unwrap();
    #[expect(deprecated, reason = "ring is the workspace's only provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_protocol_versions(versions).unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![certificate], key).unwrap();
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Arc::new(config).into()
}

async fn tunnel(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    log: Log,
    upstream: SocketAddr,
) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    log.lock().push(head);
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    client.flush().await?;
    relay(client, upstream).await
}

async fn relay(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    upstream: SocketAddr,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
