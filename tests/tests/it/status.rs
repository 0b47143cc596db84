//! `status`, and what `plan` and `explain` share with it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context as _;
use hearken::{
    Action, Condition, Context, Create, Delete, Error, Namespaces, Reconcile, Registry, Settings,
};
use hearken_engine::Engine;
use hearken_tests::{Lab, Launch, Result, Widget, eventually};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt as _;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

fn behaving(behave: &str) -> Value {
    json!({ "spec": { "size": 1, "behave": behave } })
}

/// The lines of `status --output json`, by name.
async fn lines(launch: &Launch) -> Result<BTreeMap<String, Value>> {
    let (mut all, text) =
        (BTreeMap::new(), launch.clone().args(["status", "--output", "json"]).stdout().await?);
    for line in text.lines() {
        let line: Value = serde_json::from_str(line)?;
        let name = line["name"].as_str().context("a line has no name")?.to_owned();
        assert_eq!(all.insert(name, line), None, "an object has two lines");
    }
    Ok(all)
}

/// Waits until `look` gives exactly these lines, in any order.
async fn settles_on(
    expected: &[impl ToString],
    look: impl AsyncFn() -> Result<Vec<String>>,
) -> Result<()> {
    let (mut expected, last) =
        (Vec::from_iter(expected.iter().map(ToString::to_string)), Mutex::default());
    expected.sort();
    let settled = eventually(format!("the status is {expected:#?}"), || async {
        tokio::time::sleep(SOON * 6).await;
        let mut found = look().await?;
        found.sort();
        let is_right = found == expected;
        *last.lock() = found;
        Ok(is_right.then_some(()))
    });
    settled.await.with_context(|| format!("it last was {:#?}", last.lock()))
}

#[tokio::test]
async fn of_200_objects_it_names_exactly_the_broken_ones_running_and_stopped() -> Result<()> {
    let lab = Lab::start().await?;
    let (launch, widgets) = (lab.operator(), lab.widgets());
    let with =
        |metadata: Value, behave| json!({ "metadata": metadata, "spec": behaving(behave)["spec"] });
    widgets
        .create_from("stuck-0", with(json!({ "finalizers": ["example.com/theirs"] }), ""))
        .await?;
    widgets.delete("stuck-0").await?;
    widgets.create_many("fine", 186, behaving("")).await?;
    widgets.create_from("busy", behaving("hang")).await?;
    let mut expected = vec!["stuck-0 terminating -".to_owned()];
    for (prefix, count, document, trouble) in [
        ("panics", 3, behaving("panic"), "failing created"),
        ("retries", 3, with(json!({ "labels": { "second": "" } }), "retry"), "failing second"),
        ("paused", 2, with(json!({ "annotations": { PAUSE: "true" } }), ""), "paused -"),
        ("corrupt", 2, with(json!({ "annotations": { STATE: "nonsense" } }), ""), "parked -"),
        ("unfit", 2, json!({ "spec": { "size": "big" } }), "parked -"),
    ] {
        widgets.create_many(prefix, count, document).await?;
        expected.extend((0..count).map(|index| format!("{prefix}-{index} {trouble}")));
    }
    let look = async || {
        let brief = |line: &Value| {
            ["name", "state", "handler"].map(|key| line[key].as_str().unwrap_or("-")).join(" ")
        };
        Ok(Vec::from_iter(lines(&launch).await?.values().map(brief)))
    };

    let operator = launch.start().await?;
    operator.nth_call("all is tried", 186, |call| call.name.starts_with("fine")).await?;
    settles_on(&expected, look).await?;
    let table = launch.clone().arg("status").stdout().await?;
    let holder = ["get", "leases", "-n", lab.namespace(), "-o=jsonpath={..holderIdentity}"];
    for part in
        ["13 of 200 object(s) in trouble", "example.com/theirs", &lab.kubectl(&holder).await?]
    {
        assert!(table.contains(part), "no {part:?} in:\n{table}");
    }

    // Work that nobody has tried yet is no trouble.
    operator.kill().await?;
    widgets.resize("fine-0", 2).await?;
    widgets.create("new", 1).await?;
    expected.sort();
    assert_eq!(look().await?, expected);
    let line = &lines(&launch).await?["retries-0"];
    assert_eq!(line["reason"], "this Widget asks for a retry");
    assert_eq!((&line["kind"], &line["namespace"]), (&json!("Widget"), &json!(lab.namespace())));
    let [since, next_try] = ["since", "next_try"]
        .map(|key| line[key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert!(since < next_try, "{line}");
    Ok(())
}

#[tokio::test]
async fn the_table_and_the_plan_show_what_gave_up_and_keep_text_as_text() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("assorted").kubeconfig(lab.plane().kubeconfig());
    let status = launch.clone().arg("status");
    assert!(status.clone().arg("--exit-code").stdout().await?.starts_with("0 of 0 object(s)"));
    let operator = launch.start().await?;
    for behave in ["retry", "garble"] {
        lab.widgets().create_from(behave, behaving(behave)).await?;
        stored(&lab, behave, "message").await?;
    }
    operator.kill().await?;
    lab.widgets().create("paused", 1).await?;
    lab.widgets().patch("paused", annotations(json!({ PAUSE: "true" }))).await?;

    let escaped = r"\u001b[2J\u009b\u202e\nok";
    let table = status.stdout().await?;
    let rows = Vec::from_iter(table.lines().map(|row| Vec::from_iter(row.split_whitespace())));
    assert_eq!(rows[0].join(" "), "NAMESPACE OBJECT STATE HANDLER AGE NEXT TRY REASON", "{table}");
    assert_eq!(rows[1][1..4], ["widgets.lab.example.com/paused", "paused", "-"], "{table}");
    assert_eq!([&rows[2][2..5], &rows[2][6..]].concat(), ["gave", "up", "provision", "-", escaped]);
    assert!(rows[2][5].ends_with('s') && rows[3][5..7].join(" ").starts_with("in 5"), "{table}");
    assert!(table.contains(r#"failures of reconcile "children" on widgets"#), "{table}");

    let json = status.clone().arg("--output=json").stdout().await?;
    assert!(json.contains(escaped), "{json}");
    assert_eq!(lines(&launch).await?["garble"]["reason"], "\u{1b}[2J\u{9b}\u{202e}\nok");
    let plan = launch.clone().arg("plan").stdout().await?;
    let gave_up = format!(r#"/garble: gave up: create handler "provision": {escaped}"#);
    for part in [&gave_up, "/paused: paused: it has the annotation", "1 gave up, 1 paused"] {
        assert!(plan.contains(part), "no {part:?} in:\n{plan}");
    }

    let (kubeconfig, (reader, closed)) = (lab.plane().kubeconfig_path(), std::io::pipe()?);
    drop(reader);
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_scenario-operator"));
    command.args([
        "assorted",
        "status",
        "--exit-code",
        "-q",
        "-n",
        lab.namespace(),
        "--kubeconfig",
    ]);
    command.arg(kubeconfig).env_clear().stdout(closed).stderr(std::process::Stdio::piped());
    let output = command.spawn()?.wait_with_output().await?;
    assert_eq!((output.status.code(), &*String::from_utf8(output.stderr)?), (Some(3), ""));
    Ok(())
}

fn troubled() -> Registry {
    async fn reconcile(widget: Arc<Widget>, cx: Context) -> hearken::Result<Action> {
        match widget.spec.behave.as_deref() {
            Some("fails") => Err(Error::retry_after(NEVER, "it failed")),
            Some("waits") => Err(Error::waiting(NEVER, "it waits")),
            Some("quits") => Err(Error::permanent("it quit")),
            Some("says") => {
                cx.condition(Condition::new("Ready", false, "NoBucket"));
                Ok(Action::await_change())
            }
            _ => Ok(Action::await_change()),
        }
    }
    async fn delete(widget: Arc<Widget>, _: Context) -> hearken::Result<()> {
        Err(Error::waiting(NEVER, format!("{} is in use", widget.name_any())))
    }
    async fn leak(secret: Arc<Secret>, _: Context) -> hearken::Result<()> {
        let password = &secret.data.as_ref().unwrap()["password"].0;
        Err(Error::permanent(format!("bad password {}", String::from_utf8_lossy(password))))
    }
    Registry::new()
        .on(Reconcile::new("derived", reconcile).derive_conditions().label("by", "derived"))
        .on(Reconcile::new("plain", reconcile).label("by", "plain"))
        .on(Delete::new("delete", delete).label("by", "delete"))
        .on(Create::new("leak", leak).when(|secret: &Secret| secret.name_any() == "login"))
}

#[tokio::test]
async fn reconcilers_show_by_their_own_conditions_and_deletions_once_they_are_overdue() -> Result<()>
{
    let (lab, operator, _) = set_up().await?;
    let (widgets, client) = (lab.widgets(), lab.client());
    let status = async |overdue: Duration| {
        let mut settings = Settings::default();
        settings.queue_alarm = overdue;
        let engine = Engine::new("lab.example.com", troubled()).settings(settings);
        let (engine, mut found) =
            (engine.namespaces(Namespaces::matching([lab.namespace()])), Vec::new());
        let inspector = engine.inspect(Some(&client)).await?;
        inspector.status(&client, |it| found.push(it)).await?;
        assert!(
            found.iter().all(|it| it.since.is_some() && !it.reason.contains("hunter2")),
            "{found:?}"
        );
        anyhow::Ok(Vec::from_iter(found.into_iter().map(|it| {
            let reason = String::from_iter(it.reason.chars().take(12));
            format!(
                "{} {} {}: {reason}",
                it.name,
                it.state.as_str(),
                it.handler.unwrap_or_default()
            )
        })))
    };
    let mut expected = vec![
        "derived-fails failing derived: it failed",
        "derived-waits waiting derived: it waits",
        "derived-quits gave_up derived: it quit",
        "plain-says waiting plain: NoBucket",
        "delete-a waiting delete: delete-a is ",
        "login gave_up leak: bad password",
    ];
    run(operator.on(troubled()), async {
        let derived = ["derived-fine", "derived-fails", "derived-waits", "derived-quits"];
        for name in
            derived.into_iter().chain(["plain-says", "plain-foreign", "delete-a", "delete-b"])
        {
            let (by, behave) = name.split_once('-').unwrap();
            let mut widget = behaving(behave);
            widget["metadata"]["labels"]["by"] = by.into();
            widgets.create_from(name, widget).await?;
        }
        let unready = json!({ "conditions": [{ "type": "Ready", "status": "False" }] });
        set_status(&lab, "plain-foreign", unready).await?;
        put_secret(&lab, lab.namespace(), "login", "hunter2").await?;
        tokio::try_join!(held(&lab, "delete-a"), held(&lab, "delete-b"))?;
        widgets.delete("delete-a").await?;
        settles_on(&expected, async || status(NEVER).await).await
    })
    .await?;

    // An edit that has yet to be tried outdates the conditions.
    widgets.patch("derived-fails", behaving("fine")).await?;
    expected.remove(0);
    widgets.delete("delete-b").await?;
    settles_on(&expected, async || status(NEVER).await).await?;
    expected.push("delete-b terminating delete: our finalize");
    settles_on(&expected, async || status(SOON).await).await
}

#[tokio::test]
async fn explain_takes_the_names_that_kubectl_takes() -> Result<()> {
    let lab = Lab::start().await?;
    let launch = lab.scenario("labelled");
    put_config_map(&lab, "a", labels(json!({ "findme": "yes" }))).await?;
    let subject = format!("configmaps {}/a\n", lab.namespace());
    for object in ["cm/a", "CM/a", "configmaps.v1./a"] {
        let page = launch.clone().args(["explain", object]).stdout().await?;
        assert!(page.starts_with(&subject), "{page}");
    }
    let unhandled = launch.clone().args(["explain", "po/a"]).stdout().await.unwrap_err();
    assert!(unhandled.to_string().contains(r#"no handler is for "po""#), "{unhandled}");
    let operator = launch.arg("--explain").start().await?;
    answers(operator.probes(), "/explain/cm/a", 200, &subject).await
}
