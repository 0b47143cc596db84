//! Many namespaces share one cluster-wide watch of each kind, where the rights allow.

use hearken::{Cache, Create, Delete, Namespaces, Operator, Store, Update};
use hearken_testkit::{Fault, Grant, Matcher, Permission};
use hearken_tests::{Lab, Result, Widget, Widgets, until};
use kube::ResourceExt as _;
use serde_json::json;

use crate::support::*;

/// A lab whose namespace can be served beside some others, which are.
struct Site {
    lab: Lab,
    others: Vec<String>,
}

impl Site {
    async fn new(others: usize) -> Result<Self> {
        let lab = Lab::builder().balancer().start().await?;
        lab.account().grant_cluster([Permission::new("", "namespaces", ["list", "watch"])]).await?;
        let mut site = Self { lab, others: Vec::new() };
        for _ in 0..others {
            let namespace = site.lab.plane().namespace("served").await?;
            site.lab.account().grant(&namespace, [Permission::all()]).await?;
            site.serve(&namespace, true).await?;
            site.others.push(namespace);
        }
        Ok(site)
    }

    async fn grant_everywhere(&self, verbs: &[&str]) -> Result<Grant> {
        let reading = Permission::new("lab.example.com", "widgets", verbs.iter().copied());
        Ok(self.lab.account().grant_cluster([reading]).await?)
    }

    async fn serve(&self, namespace: &str, served: bool) -> Result<()> {
        let labels = if served { json!({ "team": self.lab.namespace() }) } else { json!({}) };
        put_namespace(&self.lab, namespace, labels).await
    }

    async fn operator(&self) -> Result<(Operator, Journal)> {
        let (operator, journal) = operator(&self.lab).await?;
        let scope = Namespaces::labelled(format!("team={}", self.lab.namespace()));
        let operator = operator.namespaces(scope).on(Create::<Widget>::new("create", log));
        Ok((operator.on(Update::<Widget>::new("update", log)), journal))
    }

    fn other(&self) -> Widgets {
        Widgets::new(self.lab.client(), &self.others[0])
    }

    /// Waits until whole Widgets have this many watches of the cluster, and of one namespace.
    async fn watches(&self, expected: (usize, usize)) -> Result<()> {
        let watch = Matcher::watch().resource("widgets");
        until(format!("the open watches are {expected:?}"), || {
            let mut open = self.lab.balancer().open_requests();
            open.retain(|it| {
                watch.matches(it) && !it.header("accept").is_some_and(|a| a.contains("Partial"))
            });
            let shared = open.iter().filter(|it| it.namespace().is_none()).count();
            (shared, open.len() - shared) == expected
        })
        .await
    }
}

in_styles!(objects_appear_and_leave_with_their_namespace: joining_many, making_them_many);
async fn objects_appear_and_leave_with_their_namespace(style: &str) -> Result<()> {
    let site = Site::new(if style == "joining_many" { 4 } else { 3 }).await?;
    let (lab, widgets) = (&site.lab, site.lab.widgets());
    site.grant_everywhere(&["list", "watch"]).await?;
    let (operator, journal) = site.operator().await?;
    let store = Store::<Widget>::new();
    let stored = || Vec::from_iter(store.list().iter().map(|widget| widget.name_any()));
    let operator = operator.on(Cache::filling(&store)).on(Delete::<Widget>::new("clean", log));
    let (operator, reports) = with_reports(lab, operator)?;
    widgets.create("outsider", 1).await?;
    run(operator, async {
        widgets.resize("outsider", 2).await?;
        site.other().create("member", 1).await?;
        journal.next(&["create member"]).await?;
        assert_eq!(stored(), ["member"]);
        reports.never_logged("outsider")?;

        site.serve(lab.namespace(), true).await?;
        journal.next(&["create outsider"]).await?;
        site.watches((1, 0)).await?;
        widgets.resize("outsider", 3).await?;
        journal.next(&["update outsider"]).await?;
        assert_eq!(stored().len(), 2);
        reports.never_logged("WARN")?;

        site.serve(lab.namespace(), false).await?;
        event(lab, "outsider", &["FinalizerKept"]).await?;
        assert_eq!(stored(), ["member"]);
        widgets.create("latecomer", 1).await?;
        widgets.delete("outsider").await?;
        journal.next(&["clean outsider"]).await?;
        widgets.gone("outsider").await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn a_namespace_keeps_its_own_watch_while_the_shared_one_is_behind() -> Result<()> {
    let site = Site::new(4).await?;
    let (lab, widgets) = (&site.lab, site.lab.widgets());
    site.grant_everywhere(&["list", "watch"]).await?;
    let (operator, journal) = site.operator().await?;
    run(operator, async {
        let shared = Matcher::watch().resource("widgets").when(|it| it.namespace().is_none());
        let rule = lab.balancer().inject(shared.including_open(), Fault::delay_body(NEVER));
        rule.wait_for_hits(1).await?;
        widgets.create("a", 1).await?;
        site.serve(lab.namespace(), true).await?;
        journal.next(&["create a"]).await?;
        // Time enough for a hand-over, after which this edit would not be seen.
        tokio::time::sleep(SOON * 30).await;
        widgets.resize("a", 2).await?;
        journal.next(&["update a"]).await?;

        rule.lift();
        site.watches((1, 0)).await?;
        widgets.resize("a", 3).await?;
        journal.next(&["update a"]).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn what_left_its_filter_during_downtime_is_found_only_where_it_is_served() -> Result<()> {
    let site = Site::new(4).await?;
    site.grant_everywhere(&["list", "watch"]).await?;
    let held = json!({ "metadata": { "finalizers": [FINALIZER] }, "spec": { "size": 1 } });
    for (widgets, name) in [(site.lab.widgets(), "outsider"), (site.other(), "member")] {
        widgets.create_from(name, held.clone()).await?;
        widgets.delete(name).await?;
    }
    let (operator, journal) = operator(&site.lab).await?;
    let operator = operator.namespaces(Namespaces::matching(&site.others));
    run(operator.on(Delete::<Widget>::new("clean", log).label("ours", "yes")), async {
        site.other().gone("member").await?;
        journal.next(&["clean member"]).await?;
        site.watches((1, 0)).await?;
        journal.quiet().await
    })
    .await
}

#[tokio::test]
async fn without_the_right_each_has_its_own_watch_and_nothing_is_amiss() -> Result<()> {
    let site = Site::new(4).await?;
    site.grant_everywhere(&["list"]).await?;
    let (operator, journal) = site.operator().await?;
    let (operator, reports) = with_reports(&site.lab, operator)?;
    run(operator, async {
        site.other().create("a", 1).await?;
        journal.next(&["create a"]).await?;
        site.watches((0, 4)).await?;
        reports.stays_ready().await?;
        reports.never_logged("WARN")
    })
    .await
}

#[tokio::test]
async fn when_the_right_is_taken_away_the_work_goes_on() -> Result<()> {
    let site = Site::new(4).await?;
    let grant = site.grant_everywhere(&["list", "watch"]).await?;
    let (operator, journal) = site.operator().await?;
    let (operator, reports) = with_reports(&site.lab, operator)?;
    run(operator, async {
        site.other().create("a", 1).await?;
        site.other()
            .wait_until("a", "has a record", |it| it.annotations().contains_key(STATE))
            .await?;
        site.watches((1, 0)).await?;
        grant.remove().await?;
        site.watches((0, 4)).await?;
        site.other().resize("a", 2).await?;
        journal.next(&["create a", "update a"]).await?;
        reports.stays_ready().await
    })
    .await
}
