//! A tenant writes the kubeconfig, and runs the server that it names.

use futures::TryStreamExt as _;
use hearken_testkit::{Fault, Matcher};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{WatchEvent, WatchParams};

use super::*;
use crate::support::{NEVER, run, set_up, with_reports};

const PRIVATE: &str = "not-for-the-tenant";

#[tokio::test]
async fn a_kubeconfig_runs_no_plugin_reads_no_file_and_reaches_only_an_api_server() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let there = other_cluster().await?;
    let (operator, seen) = with_reports(&lab, operator.on(introducer()))?;
    let (trace, token) = (lab.dir().join("ran"), lab.dir().join("token"));
    std::fs::write(&token, lab.token().expose())?;

    run(operator, async {
        lab.widgets().create_from("a", on("prod")).await?;
        for (kubeconfig, refusal) in [
            (
                there.kubeconfig().exec("touch", [trace.to_str().unwrap()]),
                "user.exec: is not allowed",
            ),
            (there.kubeconfig().token_file(&token), "user.tokenFile: is not allowed"),
            (there.kubeconfig().user(json!({})), "needs a token or a client certificate"),
        ] {
            put_kubeconfig(&lab, "prod", &kubeconfig).await?;
            let widget = reports(&lab, "a", "Waiting", refusal).await?;
            assert!(!widget.contains(lab.dir().to_str().unwrap()), "{widget}");
        }
        counts(seen.probes, "invalid", 1).await?;
        assert_eq!((trace.exists(), there.balancer().accepted()), (false, 0));

        let other_service = there.balancer().inject(Matcher::any(), Fault::replay(PRIVATE));
        put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
        let widget = reports(&lab, "a", "Waiting", "it is no Kubernetes API server").await?;
        assert!(!widget.contains(PRIVATE), "{widget}");
        assert!(there.balancer().requests().iter().all(|request| request.path() == "/version"));
        seen.stays_ready().await?;
        other_service.lift();
        is_known_as(&lab, "a", &there.account().username()).await
    })
    .await
}

#[tokio::test]
async fn a_response_can_neither_fill_the_memory_nor_be_quoted_at_length() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let there = other_cluster().await?;
    let read = |widget: Arc<Widget>, cx: Context| async move {
        let maps = Api::<ConfigMap>::default_namespaced(cx.cluster("prod").await?);
        match widget.metadata.name.as_deref().unwrap_or_default() {
            "line" => {
                drop(maps.watch(&Default::default(), "0").await?.try_collect::<Vec<_>>().await?)
            }
            "watched" => {
                let secrets = Api::<Secret>::default_namespaced(cx.cluster("prod").await?);
                let only = WatchParams::default().fields("metadata.name=db");
                let mut events = Box::pin(secrets.watch(&only, "0").await?);
                if let Some(WatchEvent::Added(secret)) = events.try_next().await? {
                    let password = secret.data.unwrap().remove("password").unwrap();
                    return Err(format!("bad password {}", String::from_utf8(password.0)?).into());
                }
            }
            "secret" | "crowd" => {
                let secrets = Api::<Secret>::default_namespaced(cx.cluster("prod").await?);
                let password = secrets.get("db").await?.data.unwrap().remove("password").unwrap();
                return Err(format!("bad password {}", String::from_utf8(password.0)?).into());
            }
            name => drop(maps.get(name).await?),
        }
        Ok(Action::await_change())
    };
    let reconciler = Reconcile::new("read", read).uses_clusters().derive_conditions();
    let (operator, seen) = with_reports(&lab, operator.on(reconciler.backoff(NEVER, NEVER)))?;
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
    let (long, dense) = (vec![b' '; 33 << 20], format!("[{}{{}}]", "{},".repeat(70_000)));
    let misfit = json!({ "metadata": PRIVATE.repeat(1000) }).to_string();

    run(operator, async {
        for (name, fault, error) in [
            ("long", Fault::replay(long), "sends more at once than we hold"),
            ("dense", Fault::replay(dense.clone()), "sends more at once than we hold"),
            ("line", Fault::replay(dense), "sends more at once than we hold"),
            ("page", Fault::reply(404, &[], PRIVATE), "the server answered 404 Not Found"),
            ("crash", Fault::reply(500, &[], PRIVATE), "the server answered 500"),
            ("misfit", Fault::replay(misfit), "too long to show"),
            ("forbidden", Fault::api_status(403), "Forbidden"),
        ] {
            let rule = there.balancer().inject(Matcher::any().resource("configmaps"), fault);
            lab.widgets().create(name, 1).await?;
            let widget = reports(&lab, name, "Failing", error).await?;
            assert!(!widget.contains(PRIVATE), "{widget}");
            rule.lift();
        }
        put(&there, "db", json!({ "password": PRIVATE })).await?;
        for name in ["watched", "secret"] {
            lab.widgets().create(name, 1).await?;
            reports(&lab, name, "Failing", "bad password [redacted]").await?;
        }
        let values = Value::from_iter((0..=10_000).map(|key| (format!("k{key}"), "YWJjZA==")));
        let crowd = Fault::replay(json!({ "data": values }).to_string());
        let rule = there.balancer().inject(Matcher::any().resource("secrets"), crowd);
        lab.widgets().create("crowd", 1).await?;
        reports(&lab, "crowd", "Failing", "more Secret data at once than we can hide").await?;
        rule.lift();
        // None of that is an outage, nor the operator's own trouble.
        counts(seen.probes, "connected", 1).await?;
        let metrics = seen.probes.metrics().await?;
        assert_eq!(metrics.sum("hearken_requests_total", &["code=\"403\""]), None);
        seen.stays_ready().await
    })
    .await
}
