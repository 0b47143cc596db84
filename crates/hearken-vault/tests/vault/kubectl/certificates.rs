//! Keys and certificates, from `tests/pki`. The API server presents whichever one is asked for by
//! name, so the other end is Go's own TLS.

use hearken_testkit::ControlPlane;

use super::{Bench, Case, cluster, difference::*, user};
use crate::{mocks::Mock, support::*};

const PKI: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pki");

pub(super) fn cases() -> Vec<Case> {
    [clients(), servers(), trusted_themselves(), others()].into_iter().flatten().collect()
}

fn pair(certificate: &str, key: &str) -> Case {
    user(&format!(
        "client-certificate: $PKI/clients/{certificate}.pem\nclient-key: $PKI/clients/{key}.pem"
    ))
}

fn client(name: &str) -> Case {
    pair(name, name)
}

fn server(name: &str, trusted: &str) -> Case {
    let name = format!("tls-server-name: {name}.hearken.test");
    cluster(&format!("certificate-authority: $PKI/{trusted}.pem\n{name}"))
}

/// The server's own file is the bundle, its key and all.
fn itself(name: &str) -> Case {
    server(name, &format!("servers/{name}"))
}

fn clients() -> Vec<Case> {
    let keys = ["p256", "p384", "p521", "ed25519", "rsa-4096", "v1", "chained"];
    let forms =
        ["pkcs1", "p521-sec1", "compressed", "private-half", "with-parameters", "mislabelled"];
    let others = [
        client("p256").and("client-key", "token: $TOKEN\n    client-key"),
        client("expired").refused("Unauthorized"),
        client("encrypted").refused("holds no complete, unencrypted PEM private key"),
        client("p224").refused("the key must be Ed25519, ECDSA on P-256"),
        pair("p256", "chained").refused("client-key: the key does not belong"),
        pair("v1", "rsa-4096").refused("client-key: the key does not belong"),
        pair("p256", "p521").refused("client-key: the key does not belong"),
        user("client-certificate: ca.crt").refused("user.client-key: must be set"),
        user("client-certificate: ca.crt\nclient-key-data: $TOKEN").refused("is not base64"),
        client("rsa-1024").only_kubectl(RSA_SIZE, "RSA of 2048, 3072 or 4096 bits"),
        client("rsa-8192").only_kubectl(RSA_SIZE, "RSA of 2048, 3072 or 4096 bits"),
    ];
    keys.into_iter().chain(forms).map(client).chain(others).collect()
}

fn servers() -> Vec<Case> {
    let unfit_root = "the server's root certificate has expired, is not yet valid, or is no CA";
    vec![
        server("plain", "roots/ca"),
        server("ed25519", "roots/ca"),
        server("p256-sha512", "roots/ca"),
        server("p384-sha512", "roots/ca-p384"),
        server("p521", "roots/ca-p521"),
        server("p521-sha256", "roots/ca-p521"),
        server("p521-sha384", "roots/ca-p521"),
        server("rsa-pss", "roots/ca-rsa"),
        server("chained", "roots/ca"),
        server("chained", "roots/intermediate"),
        server("under-v1", "roots/ca-v1"),
        server("plain", "roots/ca-p521").refused("UnknownIssuer"),
        server("forged", "roots/ca-p521").refused("BadSignature"),
        server("sha1", "roots/ca-rsa").refused("UnsupportedSignatureAlgorithm"),
        server("v1", "roots/ca").refused("UnsupportedCertVersion"),
        server("expired", "roots/ca").refused("invalid peer certificate"),
        server("for-clients", "roots/ca").refused("server authentication"),
        server("plain", "roots/ca").and("hearken.test", "wrong.test").refused("not valid for name"),
        server("under-for-others", "roots/ca-for-others").refused("NameConstraintViolation"),
        server("under-expired", "roots/ca-expired").refused(unfit_root),
        server("under-false", "roots/ca-false").refused(unfit_root),
        server("rsa-1024", "roots/ca").only_kubectl(RSA_SIZE, "invalid peer certificate"),
        server("flagged-as-ca", "roots/ca").only_kubectl(ODD_SERVER, "CaUsedAsEndEntity"),
        server("for-anything", "roots/ca").only_kubectl(ODD_SERVER, "server authentication"),
        server("under-without-signing", "roots/ca-without-signing").only_vault(CA_LIMITS),
        server("too-deep", "roots/ca-without-depth").only_vault(CA_LIMITS),
    ]
}

fn trusted_themselves() -> Vec<Case> {
    vec![
        itself("own-ca"),
        itself("self-signed"),
        itself("plain"),
        itself("flagged-as-ca"),
        itself("own-ca").and("hearken.test", "wrong.test").refused("not valid for name"),
        itself("own-ca-expired").refused("invalid peer certificate"),
        itself("expired").refused("invalid peer certificate"),
        itself("for-clients").refused("server authentication"),
        server("own-ca", "servers/own-ca-for-clients").refused("CaUsedAsEndEntity"),
        itself("own-ca-for-clients").only_vault(CA_LIMITS),
    ]
}

fn others() -> Vec<Case> {
    let insecure = |name| {
        cluster(&format!("insecure-skip-tls-verify: true\ntls-server-name: {name}.hearken.test"))
    };
    let plain = || server("plain", "roots/ca");
    let proxied = |case: Case| case.and("$SERVER", "$SERVER\n    proxy-url: $PROXY");
    vec![
        insecure("v1"),
        insecure("p521"),
        insecure("rsa-1024"),
        plain().and("$SERVER", "$TLS12"),
        plain().and("$SERVER", "$TLS12").and("user: main}", "user: nobody}").only_vault(NO_USER),
        // The proxy's certificate is the plain one, so it too must fit `tls-server-name`.
        proxied(plain()),
        proxied(server("p521", "roots/ca-p521")).refused("UnknownIssuer"),
    ]
}

#[tokio::test]
async fn keys_and_certificates_get_the_same_verdict() {
    let mut plane =
        ControlPlane::builder().apiserver_flag(format!("--client-ca-file={PKI}/roots/ca.pem"));
    for file in std::fs::read_dir(format!("{PKI}/servers")).unwrap() {
        let path = file.unwrap().path();
        let (file, name) = (path.display(), path.file_stem().unwrap().display());
        let names = format!("{name}.hearken.test,{name}.wrong.test");
        plane = plane.apiserver_flag(format!("--tls-sni-cert-key={file},{file}:{names}"));
    }
    let mut bench = Bench::on(Scene::on(plane.shared().await.unwrap()).await).await;
    let identity = std::fs::read_to_string(format!("{PKI}/servers/plain.pem")).unwrap();
    let tls12 = Mock::tls12(&identity, crate::mocks::echo_user).await;
    let proxy = Mock::https_proxy(&identity, bench.scene.address()).await;
    bench.set("$PKI", PKI);
    bench.set("$TLS12", format!("https://{}", tls12.address));
    bench.set("$PROXY", format!("https://{}", proxy.address));
    bench.compare(cases()).await;
}
