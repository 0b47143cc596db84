//! Taking objects over from real kopf, and handing them back.

use std::{collections::BTreeSet, time::Duration};

use hearken_tests::{
    Call, Lab, Launch, Process, Result, Widgets, eventually,
    kopf::{LATEST, OLD, Venv},
};
use serde_json::{Value, json};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kopf/widgets.py");
const DIFF_BASE: &str = "last-handled-configuration";
const PAINTED: &str = "a_handler_with_a_name_that_is_much_too_long_for_an_annotation/spec.colour";

/// Those that are left unfinished, each with the handler that fails.
const STUCK: [(&str, &str); 7] = [
    ("creating-0", "second"),
    ("creating-1", "second"),
    ("stepping-0", "stepped/two"),
    ("updating-0", "second"),
    ("updating-1", "second"),
    ("deleting-0", "released"),
    ("deleting-1", "released"),
];
/// With those, a hundred.
const SETTLED: usize = 93;

/// A kopf operator and its port, with the same storage settings.
struct Pair {
    lab: Lab,
    widgets: Widgets,
    kopf: Launch,
    port: Launch,
}

/// Text and numbers that Python, Go and Rust each spell in their own way.
fn spec(size: i64) -> Value {
    json!({
        "size": size,
        "colour": "grün",
        "text": "é😀 日本語 </\u{7f}\u{2028}\"\\",
        "floats": [0.1, 1e-7, 2.5e-300, 1e21, 0.300_000_000_000_000_04],
        "empty": {},
    })
}

/// Each call but the resumes, as `name handler`, sorted.
fn changes(process: &Process) -> Vec<String> {
    listed(process.calls())
}

fn listed(calls: Vec<Call>) -> Vec<String> {
    let calls = calls.into_iter().filter(|call| call.handler != "resumed");
    let mut calls = Vec::from_iter(calls.map(|call| format!("{} {}", call.name, call.handler)));
    calls.sort();
    calls
}

/// The stuck handlers and these others, as [`changes`] gives them.
fn stuck_and(others: &[&str]) -> Vec<String> {
    let stuck = STUCK.iter().map(|(name, handler)| format!("{name} {handler}"));
    let mut calls = Vec::from_iter(stuck.chain(others.iter().map(|call| call.to_string())));
    calls.sort();
    calls
}

fn first(process: &Process, name: &str, handler: &str) -> Value {
    process.calls().into_iter().find(|call| call.is(handler, name)).unwrap().line
}

impl Pair {
    async fn new(venv: Venv, storage: &str) -> Result<Self> {
        let lab = Lab::start().await?;
        let kopf = venv.operator(&lab, SCRIPT).await?.env("STORAGE", storage);
        let port = lab.program("ported-operator").standalone().env("STORAGE", storage);
        Ok(Self { widgets: lab.widgets(), lab, kopf, port })
    }

    async fn objects(&self) -> Result<Vec<Value>> {
        let list = self.widgets.api().list(&Default::default()).await?;
        Ok(list.iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    async fn until_all(&self, what: &str, holds: impl Fn(&str, &str) -> bool) -> Result<()> {
        eventually(what, || async {
            tokio::time::sleep(Duration::from_millis(400)).await;
            let holds = |object: &Value| {
                let mut object = object.clone();
                object["metadata"]["managedFields"].take();
                holds(object["metadata"]["name"].as_str().unwrap(), &object.to_string())
            };
            Ok(self.objects().await?.iter().all(holds).then_some(()))
        })
        .await
    }

    /// Waits until every object has a diff-base and no progress, and none is being deleted.
    async fn settled(&self) -> Result<()> {
        self.until_all("every cycle has ended", |_, json| is_settled(json)).await
    }

    /// Has the operator, which runs with `STUCK`, handle new objects and leave some unfinished.
    /// They are named `settled-0` and so on, and as in [`STUCK`].
    async fn populate(&self, operator: &Process, settled: usize) -> Result<()> {
        let labelled = |labels| json!({ "metadata": { "labels": labels }, "spec": spec(1) });
        let (widgets, stuck) = (&self.widgets, json!({ "second": "", "stuck": "" }));
        widgets.create_many("updating", 2, labelled(json!({ "second": "" }))).await?;
        widgets.create_many("deleting", 2, labelled(json!({ "stuck": "" }))).await?;
        operator.called("created", "updating-0", None).await?;
        self.settled().await?;
        // Under load, an old kopf may leave records of a finished cycle behind. They stay, for
        // the port to cope with.
        widgets.create_many("settled", settled, json!({ "spec": spec(1) })).await?;
        self.until_all("every object is created", |_, json| json.contains(DIFF_BASE)).await?;

        let status = kube::api::Patch::Merge(json!({ "status": { "phase": "Up" } }));
        widgets.api().patch_status("settled-1", &Default::default(), &status).await?;
        operator.called("phased", "settled-1", None).await?;
        widgets.create_many("creating", 2, labelled(stuck.clone())).await?;
        widgets.create_many("stepping", 1, labelled(json!({ "steps": "", "stuck": "" }))).await?;
        for index in 0..2 {
            let edit = json!({ "metadata": { "labels": stuck }, "spec": { "colour": "blå" } });
            widgets.patch(&format!("updating-{index}"), edit).await?;
            widgets.delete(&format!("deleting-{index}")).await?;
        }
        // By the third attempt, the second and all that came before it are on record.
        for (name, handler) in STUCK {
            let retried = |call: &Call| call.is(handler, name) && call.line["retry"] == 2;
            operator.nth_call(format!("{handler} is retried for {name}"), 1, retried).await?;
        }
        let recorded = |name: &str, json: &str| name != "settled-1" || json.contains(r#"\"Up\""#);
        self.until_all("the phase is in the diff-base", recorded).await
    }

    /// kopf handles the objects and stops, and one of them is edited.
    async fn left_by_kopf(&self, settled: usize) -> Result<()> {
        let kopf = self.kopf.clone().env("STUCK", "").spawn()?;
        self.populate(&kopf, settled).await?;
        kopf.stop().await?;
        assert_eq!(self.objects().await?.len(), settled + STUCK.len());
        self.widgets.resize("settled-0", 2).await.map(drop)
    }

    /// Plans, runs the port until nothing is left, and checks its calls against both.
    async fn take_over(&self, port: &Launch, settled: usize) -> Result<Process> {
        let before = self.objects().await?;
        let plan = port.clone().args(["plan", "--output", "json"]).spawn()?;
        assert!(plan.exited().await?.success());
        assert_eq!(self.objects().await?, before, "the plan wrote");

        let port = port.start().await?;
        let resumed = |call: &Call| call.handler == "resumed" && call.name.starts_with("settled");
        port.nth_call("every object is resumed", settled, resumed).await?;
        for (name, handler) in STUCK {
            port.called(handler, name, None).await?;
        }
        self.widgets.handled("settled-0", 2).await?;
        self.widgets.gone("deleting-0").await?;
        self.widgets.gone("deleting-1").await?;
        let idle = |json: &str| !json.contains("purpose") && !json.contains(r#"progress\""#);
        self.until_all("every retry has ended", |_, json| idle(json)).await?;
        port.stop().await?;

        assert_eq!(changes(&port), stuck_and(&["settled-0 updated"]));
        let update = first(&port, "settled-0", "updated");
        assert_eq!((&update["old"], &update["new"]), (&spec(1), &spec(2)));
        for (name, handler) in STUCK {
            let retry = first(&port, name, handler)["retry"].as_u64().unwrap();
            assert!(retry >= 2, "{handler} started afresh for {name}");
        }
        let list = |process: &Process, id: &str| {
            let word =
                |call: &Call| format!("{} {} {}", call.name, call.line["cause"], call.line[id]);
            let mut calls = Vec::from_iter(process.calls().iter().map(word));
            calls.sort();
            calls
        };
        assert_eq!(list(&plan, "handler"), list(&port, "id"), "the plan was wrong");
        Ok(port)
    }

    /// Starts kopf, and checks that it only resumes, and then still sees an edit.
    async fn hand_back(&self) -> Result<()> {
        let count = self.objects().await?.len();
        let kopf = self.kopf.spawn()?;
        kopf.nth_call("kopf resumes every object", count, |call| call.handler == "resumed").await?;
        self.settled().await?;
        self.widgets.resize("settled-0", 3).await?;
        self.widgets.handled("settled-0", 3).await?;
        kopf.stop().await?;
        assert_eq!(changes(&kopf), ["settled-0 updated"]);
        assert_eq!(first(&kopf, "settled-0", "updated")["old"], spec(2));
        Ok(())
    }
}

fn is_settled(json: &str) -> bool {
    json.contains(DIFF_BASE) && !json.contains("purpose") && !json.contains("deletionTimestamp")
}

#[tokio::test]
async fn a_hundred_objects_are_taken_over_and_handed_back() -> Result<()> {
    let pair = Pair::new(LATEST, "default").await?;
    pair.left_by_kopf(SETTLED).await?;
    pair.take_over(&pair.port, SETTLED).await?;
    pair.hand_back().await
}

#[tokio::test]
async fn so_they_are_with_a_custom_prefix_finalizer_and_ignored_field() -> Result<()> {
    let pair = Pair::new(LATEST, "prefix").await?;
    pair.left_by_kopf(SETTLED).await?;
    pair.widgets.patch("settled-2", json!({ "spec": { "ignored": 1 } })).await?;
    pair.take_over(&pair.port, SETTLED).await?;
    let metadata = pair.widgets.get("settled-0").await?.unwrap().metadata;
    assert_eq!(metadata.finalizers.unwrap(), ["example.com/widgets"]);
    pair.hand_back().await
}

#[tokio::test]
async fn so_they_are_with_state_in_the_status() -> Result<()> {
    let pair = Pair::new(LATEST, "status").await?;
    pair.left_by_kopf(3).await?;
    pair.take_over(&pair.port, 3).await?;
    pair.hand_back().await
}

#[tokio::test]
async fn a_hundred_objects_are_taken_over_from_an_old_kopf() -> Result<()> {
    let pair = Pair::new(OLD, "default").await?;
    pair.left_by_kopf(SETTLED).await?;
    pair.take_over(&pair.port, SETTLED).await.map(drop)
}

#[tokio::test]
async fn adoption_leaves_nothing_of_kopfs() -> Result<()> {
    // This release keeps progress in both annotations and the status.
    let pair = Pair::new(OLD, "default").await?;
    pair.left_by_kopf(3).await?;
    let port = pair.port.clone().env("ADOPT", "");
    pair.take_over(&port, 3).await?;
    for object in pair.objects().await? {
        let keys = Vec::from_iter(object["metadata"]["annotations"].as_object().unwrap().keys());
        assert_eq!(keys, ["lab.example.com/hearken-state"]);
        assert_eq!(object["metadata"]["finalizers"], json!(["lab.example.com/hearken"]));
        assert_eq!(object["status"].get("kopf"), None);
    }

    let port = port.start().await?;
    port.nth_call("every object is resumed", 8, |call| call.handler == "resumed").await?;
    port.stop().await?;
    assert_eq!(changes(&port), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn kopf_finishes_what_hearken_left_unfinished() -> Result<()> {
    let pair = Pair::new(LATEST, "default").await?;
    let port = pair.port.clone().env("STUCK", "").start().await?;
    pair.populate(&port, 3).await?;
    port.stop().await?;
    assert_eq!(pair.widgets.get("updating-0").await?.unwrap().data["status"][PAINTED], "blå");

    let kopf = pair.kopf.spawn()?;
    let resumed = |call: &Call| call.handler == "resumed" && call.name.starts_with("settled");
    kopf.nth_call("kopf resumes the settled objects", 3, resumed).await?;
    pair.settled().await?;
    kopf.stop().await?;
    // kopf purges its records one request before it drops its finalizer, and may start the
    // deletion again in between. Only what it does up to there depends on what we left.
    let (mut calls, mut released) = (kopf.calls(), BTreeSet::new());
    calls.retain(|call| match &*call.handler {
        "released" => released.insert(call.name.clone()),
        _ => !released.contains(&call.name),
    });
    assert_eq!(listed(calls), stuck_and(&[]));
    assert!(first(&kopf, "updating-0", "second")["retry"].as_u64().unwrap() >= 2);
    Ok(())
}

#[tokio::test]
async fn corrupt_state_parks_only_its_object() -> Result<()> {
    let pair = Pair::new(LATEST, "default").await?;
    let (key, widgets) = ("kopf.zalando.org/last-handled-configuration", &pair.widgets);
    let with =
        |text: &str| json!({ "metadata": { "annotations": { key: text } }, "spec": { "size": 2 } });
    let broken = widgets.create_from("broken", with(r#"{"spec":"#)).await?;
    widgets.create_from("sound", with(r#"{"spec":{"size":1}}"#)).await?;

    let operator = pair.lab.operator().standalone().arg("--kopf").start().await?;
    operator.logged(&["broken", key, "corrupt", "repair it"]).await?;
    widgets.handled("sound", 2).await?;
    assert_eq!(widgets.get("broken").await?.unwrap().metadata, broken.metadata);
    assert_eq!(operator.history("broken"), [""; 0]);

    widgets.patch("broken", with(r#"{"spec":{"size":1}}"#)).await?;
    widgets.handled("broken", 2).await?;
    let handlers = BTreeSet::from_iter(operator.calls().into_iter().map(|call| call.handler));
    assert_eq!(Vec::from_iter(handlers), ["resume", "update"]);
    Ok(())
}

#[tokio::test]
async fn compatible_mode_refuses_secrets_unless_asked() -> Result<()> {
    let lab = Lab::start().await?;
    let operator = lab.operator().standalone().args(["--kopf", "--secrets"]).spawn()?;
    operator.logged(&["secrets", "exposing_secrets"]).await?;
    assert!(!operator.exited().await?.success());
    Ok(())
}
