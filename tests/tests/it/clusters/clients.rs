//! Who shares a client, what it follows, and when it goes.

use std::{sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use futures::TryStreamExt as _;
use hearken::{Context, Create, Daemon, Live, Namespaces};
use hearken_testkit::{Fault, Matcher, Permission};
use hearken_tests::{Lab, Result, Widget, eventually, throughout, until};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::SetOnce;

use super::*;
use crate::support::{SOON, event, note, run, set_up, stored, with_probes, with_reports};

#[tokio::test]
async fn a_reconciler_follows_its_own_namespaces_secret_and_shares_its_connection() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let (there, neighbour) = (other_cluster().await?, Lab::start().await?);
    lab.account().grant(neighbour.namespace(), [Permission::all()]).await?;
    let served = Namespaces::matching([lab.namespace(), neighbour.namespace()]);
    let (operator, probes) = with_probes(operator.namespaces(served).on(introducer()))?;
    let (user, balancer) = (there.account().username(), there.balancer());

    run(operator, async {
        lab.widgets().create_many("a", 5, on("prod")).await?;
        neighbour.widgets().create_from("b", on("prod")).await?;
        reports(&lab, "a-0", "Waiting", "prod gives no usable kubeconfig: it does not exist").await?;
        event(&lab, "a-0", &["ClusterUnavailable", "does not exist"]).await?;
        put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
        for index in 0..5 {
            is_known_as(&lab, &format!("a-{index}"), &user).await?;
        }
        assert_eq!(balancer.accepted(), 1);

        // A neighbour gets nothing of that, by any name. The same kubeconfig is another client.
        let foreign = format!("{}/prod", lab.namespace());
        neighbour.widgets().create_from("c", on(&foreign)).await?;
        reports(&neighbour, "c", "Failing", "no Secret has a name such as").await?;
        reports(&neighbour, "b", "Waiting", "does not exist").await?;
        put_kubeconfig(&neighbour, "prod", &there.kubeconfig()).await?;
        is_known_as(&neighbour, "b", &user).await?;
        assert_eq!(balancer.accepted(), 2);
        counts(probes, "connected", 2).await?;

        // It is rotated, and into the form that Argo CD has.
        let successor = there.plane().service_account(there.namespace(), "successor").await?;
        let config = json!({
            "bearerToken": successor.token().await?.expose(),
            "tlsClientConfig": { "insecure": false, "caData": BASE64_STANDARD.encode(there.plane().ca_pem()) },
        });
        put(&lab, "prod", json!({ "server": balancer.url(), "config": config.to_string() })).await?;
        is_known_as(&lab, "a-4", &successor.username()).await?;
        is_known_as(&neighbour, "b", &user).await?;

        delete(&lab, "prod").await?;
        delete(&neighbour, "prod").await?;
        reports(&lab, "a-4", "Waiting", "does not exist").await?;
        until("the connections are closed", || balancer.open_connections() == 0).await
    })
    .await
}

#[tokio::test]
async fn a_cluster_is_closed_when_unused_but_not_while_an_object_waits_for_it() -> Result<()> {
    let (lab, there) = (other_cluster().await?, other_cluster().await?);
    let (operator, _) = crate::support::operator(&lab).await?;
    let operator = operator.settings(|it| it.cluster_idle = SOON).on(introducer());
    let (operator, probes) = with_probes(operator)?;
    let secret_watches = || {
        let open = lab.balancer().open_requests().into_iter();
        open.filter(|it| {
            it.is_watch() && it.resource() == Some("secrets") && it.query("fieldSelector").is_some()
        })
        .count()
    };
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;

    run(operator, async {
        let outage = there.balancer().inject(Matcher::any(), Fault::status(503));
        lab.widgets().create_from("a", on("prod")).await?;
        reports(&lab, "a", "Waiting", "is unreachable: it answers 503").await?;
        throughout(SOON * 20, || counts(probes, "unreachable", 1)).await?;
        until("the Secret is watched", || secret_watches() == 1).await?;
        outage.lift();
        is_known_as(&lab, "a", &there.account().username()).await?;
        counts(probes, "connected", 0).await?;
        until("all is closed", || there.balancer().open_connections() + secret_watches() == 0)
            .await?;

        there.balancer().inject(Matcher::any(), Fault::status(503));
        lab.widgets().create_from("b", on("prod")).await?;
        counts(probes, "unreachable", 1).await?;
        lab.widgets().delete("b").await?;
        counts(probes, "unreachable", 0).await
    })
    .await
}

#[tokio::test]
async fn a_client_that_a_daemon_holds_follows_the_secret_until_the_operator_stops() -> Result<()> {
    let (lab, operator, _) = set_up().await?;
    let there = other_cluster().await?;
    let hold = |mut widget: Live<Widget>, cx: Context| async move {
        let client = cx.cluster(secret_of(&widget.get())).key("admin").await?;
        let _first = cx.state::<Arc<SetOnce<Client>>>()?.set(client).is_ok();
        cx.stopped().await;
        Ok(())
    };
    let held = Arc::new(SetOnce::<Client>::new());
    let operator = operator.state(Arc::clone(&held)).settings(|it| it.cluster_idle = SOON);
    let store = async |kubeconfig: Kubeconfig| {
        put(&lab, "prod", json!({ "value": "not this", "admin": kubeconfig.to_yaml()? })).await
    };
    let answers = async |text: &str| {
        eventually(format!("the answer has {text:?}"), || async {
            let answer =
                whoami(held.wait().await.clone()).await.unwrap_or_else(|it| it.to_string());
            Ok(answer.contains(text).then_some(()))
        })
        .await
    };
    store(there.kubeconfig()).await?;

    run(operator.on(Daemon::new("hold", hold).uses_clusters()), async {
        lab.widgets().create_from("a", on("prod")).await?;
        answers(&there.account().username()).await?;
        let maps = Api::<ConfigMap>::default_namespaced(held.wait().await.clone());
        let watch = maps.watch(&Default::default(), "0").await?;
        tokio::time::sleep(SOON * 10).await;

        let successor = there.plane().service_account(there.namespace(), "successor").await?;
        store(there.kubeconfig().token(successor.token().await?.expose())).await?;
        answers(&successor.username()).await?;
        // It ends without an error, so that a watcher resumes it with the new token.
        tokio::time::timeout(hearken_tests::PATIENCE, watch.try_collect::<Vec<_>>()).await??;

        delete(&lab, "prod").await?;
        answers("does not exist").await?;
        until("the connections are closed", || there.balancer().open_connections() == 0).await?;
        store(there.kubeconfig()).await?;
        answers(&there.account().username()).await
    })
    .await?;
    answers("has been closed").await?;
    until("the connections are closed", || there.balancer().open_connections() == 0).await
}

#[tokio::test]
async fn a_request_that_outruns_the_news_of_a_rotation_is_sent_again() -> Result<()> {
    let (lab, there) = (other_cluster().await?, other_cluster().await?);
    let (operator, journal) = crate::support::operator(&lab).await?;
    let ask = |widget: Arc<Widget>, cx: Context| async move {
        let client = cx.cluster(secret_of(&widget)).await?;
        note(&cx, "connected");
        crate::support::gate(&cx).opened().await;
        note(&cx, whoami(client).await.unwrap_or_else(|error| error.to_string()));
        Ok(())
    };
    let gate = crate::support::Gate::default();
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;
    let deaf = lab.balancer().inject(Matcher::watch().resource("secrets"), Fault::swallow_events());

    run(operator.state(gate.clone()).on(Create::new("ask", ask).uses_clusters()), async {
        lab.widgets().create_from("a", on("prod")).await?;
        journal.next(&["connected"]).await?;
        deaf.wait_for_hits(1).await?;
        let successor = there.plane().service_account(there.namespace(), "successor").await?;
        let rotated = there.kubeconfig().token(successor.token().await?.expose());
        put_kubeconfig(&lab, "prod", &rotated).await?;
        let old = Matcher::any().token(there.token().expose());
        there.balancer().inject(old, Fault::api_status(401));
        gate.open();
        journal.next(&[&successor.username()]).await
    })
    .await
}

#[tokio::test]
async fn an_outage_in_the_middle_of_a_call_uses_up_no_attempt() -> Result<()> {
    let (lab, operator, journal) = set_up().await?;
    let there = other_cluster().await?;
    let ask = |widget: Arc<Widget>, cx: Context| async move {
        let client = cx.cluster(secret_of(&widget)).await?;
        note(&cx, "connected");
        crate::support::gate(&cx).opened().await;
        note(&cx, whoami(client).await?);
        Ok(())
    };
    let gate = crate::support::Gate::default();
    let operator = operator.on(Create::new("ask", ask).uses_clusters().attempts(1));
    let operator = operator.state(gate.clone()).settings(|it| it.access_deadline = Duration::ZERO);
    let (operator, reports) = with_reports(&lab, operator)?;
    put_kubeconfig(&lab, "prod", &there.kubeconfig()).await?;

    run(operator, async {
        lab.widgets().create_from("a", on("prod")).await?;
        journal.next(&["connected"]).await?;
        let rejection = there.balancer().inject(Matcher::any(), Fault::api_status(401));
        gate.open();
        stored(&lab, "a", "rejects the credentials").await?;
        reports.logged(&["a cluster is unavailable", "prod rejects the credentials"]).await?;
        counts(reports.probes, "unauthorized", 1).await?;
        reports.stays_ready().await?;
        let metrics = reports.probes.metrics().await?;
        assert_eq!(metrics.sum("hearken_requests_total", &["code=\"401\""]), None);

        rejection.lift();
        journal.next(&["connected", &there.account().username()]).await?;
        reports.never_logged(there.token().expose())
    })
    .await
}
