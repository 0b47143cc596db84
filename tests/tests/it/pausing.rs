//! `pause` and `resume`. The drill `paused_pair_fails_over` has the failover.

use std::sync::Arc;

use hearken::{Context, Create, Daemon, Delete, Live, OperatorContext, Timer, Update};
use hearken_testkit::{ControlPlane, Fault, Matcher, Permission};
use hearken_tests::{Lab, Launch, Result, Widget, eventually};
use kube::ResourceExt as _;
use serde_json::json;

use crate::support::*;

/// Runs a command that must fail, and gives its error.
async fn refusal(launch: Launch) -> Result<String> {
    let output = launch.output().await?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    Ok(String::from_utf8(output.stderr)?)
}

#[tokio::test]
async fn a_pause_lets_calls_end_stops_all_else_and_raises_no_alarm() -> Result<()> {
    async fn create(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
        log(Arc::clone(&widget), cx.clone()).await?;
        if widget.name_any() == "slow" {
            gate(&cx).opened().await;
        }
        cx.status(json!({ "size": widget.spec.size }));
        Ok(())
    }
    async fn daemon(mut widget: Live<Widget>, cx: Context) -> hearken::Result<()> {
        note(&cx, format!("daemon {}", widget.get().name_any()));
        if widget.get().name_any() == "a" {
            note(&cx, format!("daemon a {:?}", cx.stopped().await));
        }
        Ok(())
    }
    let lab = Lab::builder().balancer().start().await?;
    let (operator, journal) = operator(&lab).await?;
    let (gate, ticks, terms) = (Gate::default(), Journal::default(), Journal::default());
    let (ticking, leading) = (ticks.clone(), terms.clone());
    let tick = move |_: Arc<Widget>, _: Context| {
        ticking.note("tick");
        async { Ok(()) }
    };
    let operator = operator
        .state(gate.clone())
        .settings(|settings| settings.queue_alarm = SOON * 20)
        .on(Create::new("create", create))
        .on(Update::<Widget>::new("update", log))
        .on(Delete::<Widget>::new("delete", log))
        .on(Daemon::new("daemon", daemon).label("ours", "yes"))
        .on(Timer::new("tick", tick).interval(SOON).label("ours", "yes"))
        .leader_task("lead", move |_: OperatorContext| {
            leading.note("leads");
            std::future::pending::<hearken::Result<()>>()
        });
    let (operator, reports) = with_reports(&lab, operator)?;
    let (widgets, command) = (lab.widgets(), lab.operator().standalone());

    run(operator, async {
        for name in ["a", "done"] {
            widgets.create_from(name, ours()).await?;
            widgets.handled(name, 1).await?;
        }
        widgets.create("slow", 1).await?;
        journal
            .next_set(&["create a", "daemon a", "create done", "daemon done", "create slow"])
            .await?;

        // The call that had begun ends in the pause, and its first write fails.
        let pause = command.clone().arg("pause");
        let (said, ()) = tokio::try_join!(pause.stdout(), async {
            journal.next(&["daemon a Paused"]).await?;
            let write = Matcher::write().path_contains("/slow").times(1);
            lab.balancer().inject(write, Fault::api_status(503));
            gate.open();
            Ok(())
        })?;
        assert!(said.contains("is paused"), "{said}");
        // `pause` has waited for the second write.
        let slow = widgets.get("slow").await?.unwrap();
        assert!(slow.annotations()[STATE].contains(r#""done":true"#), "{slow:?}");
        ticks.take(0).await;

        widgets.create("new", 1).await?;
        widgets.resize("a", 2).await?;
        widgets.delete("slow").await?;
        widgets.create("brief", 1).await?;
        widgets.delete("brief").await?;
        reports.explained("new", &["the operator is paused since"]).await?;
        reports.counted("paused", 4).await?;
        for _ in 0..3 {
            reports.stays_ready().await?;
        }
        let metrics = reports.probes.metrics().await?;
        assert_eq!(metrics.sum("hearken_queue_age_seconds", &[]), Some(0.0));
        assert_eq!(metrics.sum("hearken_paused", &[]), Some(1.0));
        assert_eq!([journal.lines(), ticks.lines()].concat(), [""; 0]);
        assert!(widgets.get("new").await?.unwrap().finalizers().is_empty());
        assert_eq!(terms.lines().len(), 1);

        // A list that fails does not hide the pause from `status`.
        let down = json!({ "kind": "Status", "code": 500, "message": "conversion webhook failed" });
        let down = Fault::reply(500, &[("content-type", "application/json")], down.to_string());
        let rule = lab.balancer().inject(Matcher::any().resource("widgets"), down);
        let status = command.clone().arg("status").output().await?;
        rule.lift();
        assert_eq!(status.status.code(), Some(1), "{status:?}");
        assert!(String::from_utf8(status.stdout)?.contains("is paused since"));
        assert!(String::from_utf8(status.stderr)?.contains("until a running replica converts"));

        command.clone().arg("resume").stdout().await?;
        journal.next_set(&["create new", "update a", "daemon a", "delete slow"]).await?;
        tokio::try_join!(ticks.saw("tick", 1), terms.saw("leads", 2), widgets.gone("slow"))?;
        reports.logged(&["the operator is resumed"]).await?;

        widgets.patch("new", annotations(json!({ PAUSE: "true" }))).await?;
        reports.logged(&["new", "paused by its annotation"]).await?;
        reports.counted("paused", 1).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_laptop_finds_a_sharded_installation_whose_new_replicas_start_paused() -> Result<()> {
    // An administrator's `pause` would reach the operators of other tests.
    let lab = Lab::builder().private(ControlPlane::builder()).start().await?;
    let (home, other) =
        (lab.plane().namespace("home").await?, lab.plane().namespace("other").await?);
    lab.account().grant(&home, [Permission::all()]).await?;
    let deployed =
        lab.operator().args(["--style=reconcile", "--shards=4", "--lease-namespace", &home]);
    let (laptop, widgets) = (lab.operator().kubeconfig(lab.plane().kubeconfig()), lab.widgets());
    let first = deployed.start().await?;
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;

    let astray = laptop.clone().without_namespace().args(["-n", &other, "pause"]);
    assert!(refusal(astray).await?.contains("found no installation for these namespaces"));
    let observer = laptop.clone().args(["--style=observe", "pause"]);
    assert!(refusal(observer).await?.contains("only observes"));

    let said = laptop.clone().args(["pause", "--reason", "\u{1b}[2J\nagain"]).stdout().await?;
    assert!(said.contains(&home) && said.contains("is paused"), "{said}");
    first.stop().await?;
    widgets.create_many("w", 8, json!({ "spec": { "size": 1 } })).await?;
    let second = deployed.start().await?;
    let holds_all = || async {
        let held = second.probes().metrics().await?.sum("hearken_shards_held", &[]);
        Ok((held == Some(4.0)).then_some(()))
    };
    eventually("it holds every shard", holds_all).await?;

    for args in [&["status"][..], &["plan"], &["explain", "widget/a"]] {
        let said = laptop.clone().args(args).stdout().await?;
        assert!(said.contains(&format!("{home} is paused since")), "{said}");
        assert!(said.contains(r"[2J\nagain") && !said.contains('\u{1b}'), "{said}");
    }
    let json = laptop.clone().args(["status", "--output=json", "--exit-code"]).output().await?;
    assert_eq!((json.status.code(), &json.stdout[..]), (Some(3), &b""[..]));
    assert!(String::from_utf8(json.stderr)?.contains("is paused since"));
    assert!(second.calls().is_empty(), "{:?}", second.calls());

    assert!(laptop.clone().arg("resume").stdout().await?.contains("resumed in"));
    widgets.all_handled().await?;
    assert!(laptop.clone().arg("resume").stdout().await?.contains("nothing to resume"));
    second.stop().await?;
    assert_eq!(second.calls().len(), 8);

    let said = laptop.clone().without_namespace().args(["-A", "pause"]).stdout().await?;
    assert!(said.contains(&home) && said.contains("no replica is renewing"), "{said}");
    assert!(laptop.clone().arg("release").stdout().await?.contains("removed the pause"));
    assert!(!laptop.args(["status", "--exit-code"]).stdout().await?.contains("paused"));
    Ok(())
}

#[tokio::test]
async fn a_standalone_operator_obeys_under_its_manifests_and_works_on_under_older_ones()
-> Result<()> {
    let lab = Lab::start().await?;
    let (command, widgets) = (lab.operator().standalone(), lab.widgets());
    let installed = lab.install(&command).await?;
    let first = installed.launch().start().await?;
    command.clone().arg("pause").stdout().await?;
    first.kill().await?;
    widgets.create("a", 1).await?;
    let second = installed.launch().start().await?;
    second.stays_ready(SOON * 10).await?;
    assert!(second.calls().is_empty(), "{:?}", second.calls());
    command.clone().arg("resume").stdout().await?;
    widgets.handled("a", 1).await?;
    second.stop().await?;

    let role = installed.objects("Role")[0];
    let rules = role["rules"].as_array().unwrap().iter();
    installed.set_rules(role, rules.filter(|rule| rule["resources"][0] != "leases")).await?;
    let check = installed.launch().arg("check");
    let is_missed = || async { Ok((!check.output().await?.status.success()).then_some(())) };
    eventually("the right is gone", is_missed).await?;
    let third = installed.launch().start().await?;
    let said = refusal(command.arg("pause")).await?;
    assert!(said.contains("no replica has confirmed it"), "{said}");
    widgets.resize("a", 2).await?;
    widgets.handled("a", 2).await?;
    third.probes().expect("/readyz").await?;
    assert_eq!(third.warnings(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_standalone_operator_that_cannot_tell_whether_it_is_paused_waits_and_says_so()
-> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    lab.widgets().create("a", 1).await?;
    let outage = lab.balancer().inject(Matcher::any().resource("leases"), Fault::api_status(500));
    let operator = lab.operator().standalone().spawn()?;
    operator.unready(&["pause", "cannot read"]).await?;
    answers(operator.probes(), "/readyz/watch", 200, "").await?;
    outage.wait_for_hits(outage.hits() + 1).await?;
    assert!(operator.calls().is_empty(), "{:?}", operator.calls());
    outage.lift();
    lab.widgets().handled("a", 1).await?;
    operator.ready().await.map(drop)
}
