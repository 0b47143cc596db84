//! The metrics are those that the manual lists and that the alert rules and the dashboard use,
//! and they move.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    sync::Arc,
    time::Duration,
};

use anyhow::Context as _;
use hearken::{
    Context, Create, Error, Operator,
    vault::{BoxError, Credentials, Source},
    webhook::{Address, Denial, Files, Review, Validate, Webhooks},
};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Probes, Result, Widget, eventually};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::{Notify, Semaphore};

use crate::support::monitoring::queries;

const MANUAL: &str = include_str!("../../../docs/health.md");
const RULES: &str = include_str!("../../../crates/hearken-cli/src/monitoring/alerts.yaml");

/// For each metric, its type and the names of its labels.
type Catalogue = BTreeMap<String, (String, BTreeSet<String>)>;

/// How the test reaches into the operator.
struct Levers {
    token: Mutex<String>,
    crash: Notify,
    gate: Semaphore,
}

#[tokio::test]
async fn the_documented_metrics_are_served_and_follow_events() -> Result<()> {
    let lab = Lab::builder().balancer().start().await?;
    let token = lab.token().expose().to_owned().into();
    let levers = Arc::new(Levers { token, crash: Notify::new(), gate: Semaphore::new(0) });
    let probes = Probes::reserve()?;
    let endpoint = format!("http://{}", probes.address()).parse()?;
    let operator = operator(&lab, &levers).await?.probes(endpoint);

    let (mut scraper, mut outcome) = (Scraper { probes, seen: Catalogue::new() }, None);
    operator.run(async { outcome = Some(provoke(&lab, &levers, &mut scraper).await) }).await?;
    outcome.context("the operator ended before it was asked to")??;

    let (served, documented) = (scraper.seen, documented());
    for name in served.keys().chain(documented.keys()) {
        assert_eq!(served.get(name), documented.get(name), "{name}, as served and as documented");
    }
    for name in words(MANUAL).filter(|word| word.starts_with("hearken_")) {
        assert!(served.contains_key(name), "{name} is named, but not served");
    }
    expect_queries_to_be_answered(&lab, &served).await
}

async fn expect_queries_to_be_answered(lab: &Lab, served: &Catalogue) -> Result<()> {
    let printed = lab.operator().args(["manifests", "--only=alerts,dashboard"]).stdout().await?;
    for query in queries(&serde_saphyr::from_multiple(&printed)?)? {
        let expression = &query.expression;
        // Prometheus adds these labels for a PodMonitor, and makes the metric `up` itself.
        let mut labels = vec!["job", "namespace", "instance", "pod"];
        for metric in query.metrics().into_iter().filter(|metric| *metric != "up") {
            let histogram = metric.strip_suffix("_bucket");
            let found = served.get(histogram.unwrap_or(metric));
            let (kind, own) = found.with_context(|| format!("{metric} is not served"))?;
            assert_eq!(kind == "histogram", histogram.is_some(), "{metric} is a {kind}");
            labels.extend(own.iter().map(String::as_str).chain(histogram.map(|_| "le")));
        }
        for label in query.labels() {
            assert!(labels.contains(&label), "no metric has the label {label} in {expression}");
        }
    }
    Ok(())
}

#[test]
fn the_manual_explains_each_alert() {
    let alerts = |text| {
        let is_alert = |word: &&str| word.starts_with("Hearken") && *word != "Hearken";
        BTreeSet::from_iter(words(text).filter(is_alert))
    };
    assert!(alerts(RULES).contains("HearkenNotReady"));
    assert_eq!(alerts(RULES), alerts(MANUAL));
}

/// One that has every part: a vault, Leases, a webhook, a task and a handler.
async fn operator(lab: &Lab, levers: &Arc<Levers>) -> Result<Operator> {
    let (config, ours) = (lab.kubeconfig().config().await?, Arc::clone(levers));
    let login = Source::login(move || {
        let credentials = Credentials::new(config.clone()).token(ours.token.lock().clone());
        async { Ok::<_, BoxError>(credentials) }
    });
    // Nobody calls the webhook, so any certificate will do.
    let pair = lab.plane().client_certificate("webhook", Duration::from_secs(3600))?;
    let (certificate, key) = (lab.dir().join("tls.crt"), lab.dir().join("tls.key"));
    fs::write(&certificate, pair.certificate_pem())?;
    fs::write(&key, pair.key_pem())?;
    let webhooks = Webhooks::new("lab.example.com")
        .on(Validate::new("allow", |_: Review<Widget>| async { Ok::<_, Denial>(()) }))
        .namespace(lab.namespace())
        .listen(([127, 0, 0, 1], 0))
        .address(Address::url("https://127.0.0.1:0"))
        .certificates(Files::new(certificate, key))
        .manage_configurations(false)
        .stop_delay(Duration::ZERO);
    Ok(Operator::new("lab.example.com")
        .login(login)
        .webhooks(webhooks)
        .settings(|settings| (settings.workers, settings.slow_workers) = (1, 0))
        .state(Arc::clone(levers))
        .on(Create::new("created", created))
        .task("fragile", |cx| async move {
            let levers = cx.state::<Arc<Levers>>()?;
            tokio::select! {
                () = cx.stopped() => Ok(()),
                () = levers.crash.notified() => Err("sprocket jammed".into()),
            }
        }))
}

async fn created(widget: Arc<Widget>, cx: Context) -> hearken::Result<()> {
    let later = Duration::from_secs(3600);
    match widget.spec.behave.as_deref() {
        Some("retry") => Err(Error::retry_after(later, "sprocket is busy")),
        Some("gave_up") => Err(Error::permanent("sprocket is broken")),
        Some("waiting") => Err(Error::waiting(later, "sprocket is on order")),
        Some("hang") => {
            drop(cx.state::<Arc<Levers>>()?.gate.acquire().await?);
            Ok(())
        }
        _ => Ok(()),
    }
}

/// The name of every object, and the text of every error, has the word "sprocket" in it.
async fn provoke(lab: &Lab, levers: &Levers, scraper: &mut Scraper) -> Result<()> {
    eventually("it listens", || async { Ok(scraper.probes.get("/livez").await.ok()) }).await?;
    scraper.reaches("ready", "", 1).await?;
    scraper.reaches("shards_held", "", 1).await?;
    let widgets = lab.widgets();
    let behaving = |behave| json!({ "spec": { "size": 1, "behave": behave } });

    for (n, outcome) in ["success", "retry", "gave_up", "waiting"].into_iter().enumerate() {
        widgets.create_from(&format!("sprocket-{n}"), behaving(outcome)).await?;
        scraper.reaches("handler_calls_total", &format!("outcome=\"{outcome}\""), 1).await?;
    }
    scraper.reaches("handler_duration_seconds_count", "", 4).await?;
    scraper.reaches("watch_events_total", "", 4).await?;

    widgets.create_many("sprocket-hung", 3, behaving("hang")).await?;
    for (gauge, value) in [("calls_running", 1), ("queue_depth", 2), ("queue_age_seconds", 1)] {
        scraper.reaches(gauge, "", value).await?;
    }
    levers.gate.add_permits(1);
    scraper.reaches("handler_calls_total", "outcome=\"success\"", 4).await?;
    scraper.until("queue_depth", "", |depth| depth == 0.0).await?;

    let corrupt = json!({ "annotations": { "lab.example.com/hearken-state": "sprocket" } });
    widgets
        .create_from("sprocket-bad", json!({ "metadata": corrupt, "spec": { "size": 1 } }))
        .await?;
    scraper.reaches("objects_parked", "", 1).await?;
    scraper.reaches("object_troubles_total", "reason=\"BadState\"", 1).await?;

    levers.crash.notify_one();
    scraper.reaches("task_restarts_total", "fragile", 1).await?;

    for (counter, fault) in
        [("watch_relists_total", Fault::watch_error(410)), ("watch_stalls_total", Fault::stall())]
    {
        let before = scraper.until(counter, "", |_| true).await?;
        lab.balancer()
            .inject(Matcher::watch().resource("widgets").including_open().times(1), fault);
        scraper.until(counter, "", |count| count > before).await?;
    }
    scraper.reaches("connection_retirements_total", "", 1).await?;

    let logins = scraper.until("logins_total", "", |_| true).await?;
    *levers.token.lock() = lab.account().token().await?.expose().to_owned();
    lab.balancer().inject(Matcher::any().token(lab.token().expose()), Fault::api_status(401));
    scraper.until("logins_total", "", |count| count > logins).await?;

    lab.balancer().inject(Matcher::watch().resource("widgets"), Fault::api_status(503));
    scraper.reaches("watch_trouble", "cause=\"server\"", 1).await?;
    scraper.reaches("requests_total", "code=\"503\"", 1).await?;
    scraper.reaches("checks_failing", "check=\"watch\"", 1).await?;
    scraper.until("ready", "", |ready| ready == 0.0).await.map(drop)
}

/// Checks every scrape that it makes, and notes what was in it.
struct Scraper {
    probes: Probes,
    seen: Catalogue,
}

impl Scraper {
    async fn reaches(&mut self, name: &str, label: &str, least: u32) -> Result<()> {
        self.until(name, label, |value| value >= least.into()).await.map(drop)
    }

    async fn until(&mut self, name: &str, label: &str, fits: impl Fn(f64) -> bool) -> Result<f64> {
        let (name, seen) = (format!("hearken_{name}"), Mutex::new(&mut self.seen));
        let moved = eventually(format!("{name}{{{label}}} has moved"), || async {
            let metrics = self.probes.metrics().await?;
            assert!(!metrics.text.contains("sprocket"), "unbounded labels in {}", metrics.text);
            let found = parse(&metrics.text).with_context(|| metrics.text.clone())?;
            seen.lock().extend(found);
            Ok(metrics.sum(&name, &[label]).filter(|value| fits(*value)))
        });
        match moved.await {
            Ok(value) => Ok(value),
            Err(error) => Err(error.context(self.probes.get("/readyz?verbose").await?.body)),
        }
    }
}

/// Holds an exposition to the rules of OpenMetrics that a mistake of ours could break.
fn parse(text: &str) -> Result<Catalogue> {
    let (mut found, mut unique, mut family) = (Catalogue::new(), BTreeSet::new(), None);
    let lines = text.strip_suffix("# EOF\n").context("it has no end")?.lines();
    for line in lines.filter(|line| !line.starts_with("# HELP ")) {
        let (head, last) = line.rsplit_once(' ').context("a line has one word")?;
        anyhow::ensure!(unique.insert(head), "{head} is repeated");
        if let Some(name) = head.strip_prefix("# TYPE ") {
            family = Some((name, last));
            continue;
        }
        anyhow::ensure!(last.parse::<f64>()? >= 0.0, "{head} is {last}");
        let (name, kind) = family.context("a sample has no type")?;
        let (sample, labels) = head.split_once('{').unwrap_or((head, "}"));
        let name = match (kind, sample.strip_prefix(name)) {
            ("gauge", Some("")) | ("counter", Some("_total")) => sample,
            ("histogram", Some("_bucket" | "_sum" | "_count")) => name,
            _ => anyhow::bail!("{sample} is no sample of the {kind} {name}"),
        };
        let mut keys = BTreeSet::new();
        for label in labels.strip_suffix('}').context("labels have no end")?.split_terminator(',') {
            let pair = label.strip_suffix('"').and_then(|label| label.split_once("=\""));
            let (key, _) = pair.filter(|(_, value)| !value.contains('"')).context("a bad label")?;
            anyhow::ensure!(keys.insert(key.to_owned()), "{head} repeats {key}");
        }
        keys.remove("le");
        found.insert(name.to_owned(), (kind.to_owned(), keys));
    }
    Ok(found)
}

fn documented() -> Catalogue {
    let rows = MANUAL.lines().filter(|line| line.starts_with("| `hearken_"));
    let cells = rows.map(|row| Vec::from_iter(row.split('|').skip(1).map(words)));
    cells
        .map(|mut cells| {
            let labels = cells.remove(2).map(str::to_owned).collect();
            (cells.remove(0).collect(), (cells.remove(0).collect(), labels))
        })
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
