//! The kit against real servers.
#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

#[tokio::test]
async fn smoke() {
    use hearken_testkit::*;
    let plane = ControlPlane::shared().await.unwrap();
    let ns = plane.namespace("a").await.unwrap();
    let sa = plane.service_account(&ns, "op").await.unwrap();
    sa.grant(&ns, [Permission::all()]).await.unwrap();
    let t = sa.token().await.unwrap();
    let b = plane.balancer().await.unwrap();
    let p = TcpProxy::start(b.address()).await.unwrap();
    let c = plane.kubeconfig().server(p.url()).token(t.expose()).client().await.unwrap();
    println!("{:?} {:?}", c.apiserver_version().await.unwrap(), b.requests());
}
