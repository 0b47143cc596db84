//! `plan`, `explain` and `release`, and tasks for the leader alone.

use hearken::{Operator, OperatorContext, vault::Source};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, PATIENCE, Process, Result, Widget, eventually, until};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt as _};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

const STATE: &str = "lab.example.com/hearken-state";

fn annotated(key: &str, value: &str) -> Value {
    json!({ "metadata": { "annotations": { key: value } }, "spec": { "size": 1 } })
}

fn behaving(behave: &str) -> Value {
    json!({ "spec": { "size": 1, "behave": behave } })
}

async fn stored(lab: &Lab, name: &str, word: &str) -> Result<()> {
    let has_word = || async {
        let widget = lab.widgets().get(name).await?.unwrap();
        Ok(widget.annotations().get(STATE).is_some_and(|state| state.contains(word)).then_some(()))
    };
    eventually(format!("the state of {name} has {word:?}"), has_word).await
}

async fn labelled_secret(lab: &Lab) -> Result<Api<Secret>> {
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "stringData": { "password": "hunter2" },
        "metadata": { "name": "s", "labels": { "findme": "yes" } },
    });
    lab.plane().apply(lab.namespace(), &secret).await?;
    Ok(Api::namespaced(lab.client(), lab.namespace()))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = Vec::from_iter(text.split_whitespace()).join(" ");
    for part in parts {
        assert!(squeezed.contains(part), "no {part:?} in:\n{text}");
    }
}

#[tokio::test]
async fn plan_lists_exactly_the_calls_that_a_start_then_makes() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (launch, widgets) = (lab.operator().standalone().arg("--secrets"), lab.widgets());
    let first = launch.start().await?;
    for name in ["same", "edited", "deleted", "labelled"] {
        widgets.create(name, 1).await?;
        widgets.handled(name, 1).await?;
    }
    first.stop().await?;
    widgets.resize("edited", 2).await?;
    widgets.delete("deleted").await?;
    widgets.patch("labelled", json!({ "metadata": { "labels": { "second": "" } } })).await?;
    widgets.create("new", 1).await?;
    widgets.create_from("paused", annotated("lab.example.com/hearken-pause", "true")).await?;
    widgets.create_from("corrupt", annotated(STATE, "nonsense")).await?;
    widgets.create_from("unfit", json!({ "spec": { "size": "big" } })).await?;
    labelled_secret(&lab).await?;

    lab.balancer().take_requests();
    let text = launch.clone().arg("plan").stdout().await?;
    assert_has(&text, &["/edited: update \"updated\"", "9 call(s) on 6 object(s), 2 parked"]);
    let lines = launch.clone().args(["plan", "--output", "json"]).stdout().await?;
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);
    let lines: Vec<Value> = lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let with = |key: &str| Vec::from_iter(lines.iter().filter(|line| line[key].is_string()));
    let names = |key: &str| Vec::from_iter(with(key).into_iter().map(|line| &line["name"]));
    assert_eq!(names("parked"), ["corrupt", "unfit"]);
    assert_eq!(names("paused"), ["paused"]);
    let calls = with("handler");
    assert!(calls.iter().all(|line| line["namespace"] == lab.namespace()));

    let second = launch.start().await?;
    second.nth_call("all planned calls are made", calls.len(), |_| true).await?;
    lab.writes_settled().await?;
    let mut planned = Vec::from_iter(calls.iter().map(|line| {
        let word = if line["handler"] == "second" { "handler" } else { "cause" };
        ["kind", "name", word].map(|key| line[key].as_str().unwrap().to_owned())
    }));
    let mut made = Vec::from_iter(second.calls().into_iter().map(|c| [c.kind, c.name, c.handler]));
    // Objects are handled side by side, so only the order for each one counts.
    planned.sort_by_key(|call| call[1].clone());
    made.sort_by_key(|call| call[1].clone());
    assert_eq!(planned, made);
    Ok(())
}

#[tokio::test]
async fn explain_reads_filters_finalizers_and_parking_from_the_object() -> Result<()> {
    let lab = Lab::start().await?;
    let (launch, widgets) = (lab.operator().standalone().arg("--secrets"), lab.widgets());
    let operator = launch.start().await?;
    assert_eq!(operator.probes().get("/explain/widget/a").await?.status, 404);
    labelled_secret(&lab).await?;
    operator.called("create", "s", None).await?;
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    operator.stop().await?;
    let explain = async |object: &str| launch.clone().args(["explain", object]).stdout().await;

    widgets.resize("a", 2).await?;
    assert_has(
        &explain("Widget/a").await?,
        &[
            "scope: served paused: no deleting: no parked: no",
            r#"finalizer: lab.example.com/hearken, held for delete "deleted""#,
            r#"create "created" filter: matches state: done"#,
            r#"update "updated" filter: matches state: due now"#,
            r#"create "second" filter: does not match: label "second" must be present"#,
        ],
    );
    let elsewhere = launch.clone().without_namespace().args(["-n", "default", "explain"]);
    let elsewhere = elsewhere.arg(format!("widgets.lab.example.com/{}/a", lab.namespace()));
    assert_has(&elsewhere.stdout().await?, &["scope: not served"]);

    widgets.patch("a", annotated("lab.example.com/hearken-pause", "true")).await?;
    assert_has(
        &explain("widgets/a").await?,
        &["paused: yes", "not run while the object is paused"],
    );
    widgets.create_from("corrupt", annotated(STATE, "nonsense")).await?;
    assert_has(&explain("widget/corrupt").await?, &["parked: the state in", "is corrupt"]);
    widgets.create_from("unfit", json!({ "spec": { "size": "big" } })).await?;
    assert_has(&explain("widget/unfit").await?, &["parked: cannot decode spec.size"]);

    let page = explain("secret/s").await?;
    assert_has(&page, &[r#"create "created" filter: matches state: done"#]);
    assert!(!page.contains("hunter2") && !page.contains("aHVudGVyMg"), "{page}");
    for (object, why) in
        [("widget/b", "there is no Widget"), ("pod/a", "only for widgets"), ("a", "is not KIND")]
    {
        assert_has(&explain(object).await.unwrap_err().to_string(), &[why]);
    }
    Ok(())
}

async fn explains(operator: &Process, name: &str, parts: &[&str]) -> Result<()> {
    let last = Mutex::new(String::new());
    let said = eventually(format!("{name} is explained with {parts:?}"), || async {
        let page = operator.probes().get(&format!("/explain/widget/{name}")).await?.body;
        let squeezed = Vec::from_iter(page.split_whitespace()).join(" ");
        *last.lock() = page;
        Ok(parts.iter().all(|part| squeezed.contains(part)).then_some(()))
    });
    said.await.map_err(|error| error.context(last.lock().clone()))
}

#[tokio::test]
async fn the_live_explanation_adds_what_only_the_process_knows() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("assorted").env("HEARKEN_EXPLAIN", "true");
    let (launch, widgets) = (lab.install(&launch).await?.launch(), lab.widgets());
    let operator = launch.start().await?;
    widgets.create("negative", -1).await?;
    for behave in ["retry", "refuse", "hang"] {
        widgets.create_from(behave, behaving(behave)).await?;
    }
    let live = [
        "owner: this process",
        r#"reconcile "children" filter: matches state: 1 failed attempt; next retry at 2"#,
        "message: the size is negative",
        r#"timer "hourly" filter: matches state: next runs at 2"#,
        r#"daemon "guard" filter: matches state: wanted task: running"#,
    ];
    explains(&operator, "negative", &live).await?;
    explains(&operator, "hang", &["work: running for", "provision"]).await?;
    explains(&operator, "default/a", &["scope: not served"]).await?;
    stored(&lab, "retry", "quota").await?;
    stored(&lab, "refuse", "plan").await?;
    operator.kill().await?;

    let run = async |args: &[&str]| launch.clone().args(args).stdout().await;
    let retry = ["1 failed attempt; next retry at 2", "message: the quota is used up"];
    assert_has(&run(&["explain", "widget/retry"]).await?, &retry);
    let refuse = ["gave up after 1", r"message: no such\nplan", "known only to the running"];
    assert_has(&run(&["explain", "widget/refuse"]).await?, &refuse);
    let plan = run(&["plan"]).await?;
    assert_has(&plan, &[r#"/retry: create "provision" at 2"#, r#"/refuse: timer "hourly""#]);
    assert!(!plan.contains("/refuse: create"), "{plan}");
    Ok(())
}

#[tokio::test]
async fn release_removes_all_that_is_ours_and_nothing_else() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let (launch, widgets) = (lab.operator().standalone().arg("--secrets"), lab.widgets());
    let operator = launch.start().await?;
    let secrets = labelled_secret(&lab).await?;
    operator.called("create", "s", None).await?;
    for name in ["a", "deleted"] {
        widgets.create_from(name, annotated("theirs", "kept")).await?;
        widgets.handled(name, 1).await?;
    }
    operator.stop().await?;
    widgets.delete("deleted").await?;
    widgets.create_from("corrupt", annotated(STATE, "nonsense")).await?;
    widgets.create("untouched", 1).await?;
    lab.kubectl(&["label", "secret", "s", "-n", lab.namespace(), "findme-"]).await?;

    lab.balancer().take_requests();
    let release = launch.args(["release", "--force"]);
    let trial = release.clone().env("HEARKEN_DRY_RUN", "yes").stdout().await?;
    assert_has(&trial, &["would release secrets", "would release 4 object(s)"]);
    assert_eq!(lab.balancer().count(&Matcher::write()), 0);

    // Somebody adds a finalizer between the list and the write.
    let to_a = Matcher::write().when(|request| request.path().ends_with("/widgets/a"));
    let held = lab.balancer().inject(to_a, Fault::delay_request(PATIENCE));
    let intrude = async {
        held.wait_for_hits(1).await?;
        let add = r#"[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/theirs"}]"#;
        let add = kube::api::Patch::<()>::Json(serde_json::from_str(add)?);
        widgets.api().patch("a", &Default::default(), &add).await?;
        held.lift();
        anyhow::Ok(())
    };
    let (said, ()) = tokio::try_join!(release.stdout(), intrude)?;
    assert_has(&said, &["released 4 object(s)"]);

    let a = widgets.get("a").await?.unwrap();
    assert_eq!(a.finalizers(), ["example.com/theirs"]);
    assert_eq!(
        (json!(a.annotations()), &a.data["status"]["size"]),
        (json!({ "theirs": "kept" }), &json!(1))
    );
    assert!(widgets.get("deleted").await?.is_none());
    assert!(widgets.get("corrupt").await?.unwrap().annotations().is_empty());
    let secret = secrets.get("s").await?;
    assert!(secret.finalizers().is_empty() && secret.annotations().is_empty());
    assert!(release.stdout().await?.ends_with("\nreleased 0 object(s)\n"));
    Ok(())
}

#[tokio::test]
async fn a_leader_task_runs_only_on_the_leader_and_loses_its_writes_with_the_lease() -> Result<()> {
    static LEADERS: Mutex<Vec<(&str, kube::Client)>> = Mutex::new(Vec::new());
    let leaders = || Vec::from_iter(LEADERS.lock().iter().map(|(name, _)| *name));
    let lab = Lab::start().await?;
    let config = lab.kubeconfig().config().await?;
    let replica = |name: &'static str| {
        Operator::new("lab.example.com")
            .login(Source::config(config.clone()))
            .lease_namespace(lab.namespace())
            // No handler writes, so only the task calls for an election.
            .on(hearken::Cache::<Widget>::new())
            .leader_task("lead", move |cx: OperatorContext| async move {
                LEADERS.lock().push((name, cx.client()));
                std::future::pending().await
            })
    };
    let write = async |leader: usize| {
        let maps = Api::<ConfigMap>::default_namespaced(LEADERS.lock()[leader].1.clone());
        let map = json!({ "metadata": { "generateName": "by-" } });
        anyhow::Ok(maps.create(&Default::default(), &serde_json::from_value(map)?).await?)
    };

    let ((stop_first, first_stops), (sync, synced)) = (oneshot::channel(), oneshot::channel());
    let sync = Mutex::new(Some(sync));
    let second = replica("second").on_synced("synced", move |_| {
        sync.lock().take().map(|sync| sync.send(()));
        async { Ok(()) }
    });
    let story = async {
        synced.await?;
        write(0).await?;
        assert_eq!(leaders(), ["first"]);
        stop_first.send(()).unwrap();
        until("the second leads", || leaders() == ["first", "second"]).await?;
        write(1).await?;
        assert!(format!("{:#}", write(0).await.unwrap_err()).contains("no longer owns"));
        anyhow::Ok(())
    };
    let standby = async {
        until("the first leads", || leaders() == ["first"]).await?;
        let mut outcome = None;
        assert!(second.run(async { outcome = Some(story.await) }).await?.is_clean());
        outcome.expect("the operator ended before it was asked to")
    };
    let (first, standby) = tokio::join!(replica("first").run(first_stops), standby);
    assert!(first?.is_clean());
    standby
}

#[tokio::test]
async fn release_removes_state_in_kopfs_format_too() -> Result<()> {
    let lab = Lab::start().await?;
    let (launch, widgets) = (lab.operator().standalone().arg("--kopf"), lab.widgets());
    let operator = launch.start().await?;
    widgets.create("a", 1).await?;
    widgets.handled("a", 1).await?;
    operator.stop().await?;
    let marks = async || {
        let widget = widgets.get("a").await?.unwrap();
        anyhow::Ok((widget.finalizers().len(), widget.annotations().len()))
    };
    assert_eq!(marks().await?, (1, 1));
    launch.arg("release").stdout().await?;
    assert_eq!(marks().await?, (0, 0));
    Ok(())
}
