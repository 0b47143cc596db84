//! Where the answer to a read comes from: the cache, the object's own writes, or the server.

use hearken::{Context, Reconcile};
use hearken_testkit::{Fault, Matcher};
use hearken_tests::{Lab, Result, Widget, until};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt as _,
    api::{Patch, PatchParams},
    core::Expression,
};
use serde_json::json;

use super::*;
use crate::support::*;

/// Reads the Secret that `spec.read` names, and notes its password.
fn reading_a_secret() -> Reconcile<Widget> {
    let get = |cx: Context| async move {
        let secret = cx.get::<Secret>(&asked::<String>(&cx, "read")).await?;
        let password = secret.map(|secret| secret.data.unwrap()["password"].0.clone());
        note(&cx, String::from_utf8(password.unwrap_or("nothing".into()))?);
        Ok(())
    };
    reconciler(get).reads::<Secret>()
}

#[tokio::test]
async fn a_secret_is_kept_only_while_somebody_depends_on_it() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    put_secret(&lab, lab.namespace(), "listed", "one").await?;
    run(operator.on(reading_a_secret()), async {
        put_secret(&lab, lab.namespace(), "watched", "two").await?;
        for (name, password) in [("listed", "one"), ("watched", "two"), ("listed", "one")] {
            succeeds(&lab, json!({ "read": name })).await?;
            assert_eq!(requests(&lab, "secrets"), [format!("GET {name}")]);
            again(&lab, &["ok"]).await?;
            assert_eq!(requests(&lab, "secrets"), NOTHING);
            journal.saw(password, 2).await?;
            journal.take(0).await;
        }
        put_secret(&lab, lab.namespace(), "listed", "three").await?;
        journal.next(&["three"]).await?;
        assert_eq!(requests(&lab, "secrets"), NOTHING);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn other_objects_are_read_with_no_request() -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    let handler = reconciler(|cx: Context| async move {
        let (present, absent) = (cx.get::<ConfigMap>("x").await?, cx.get::<ConfigMap>("y").await?);
        let listed = cx.list::<ConfigMap>(Expression::DoesNotExist("unread".into())).await?;
        note(&cx, format!("{} {} {}", present.is_some(), absent.is_some(), listed.len()));
        Ok(())
    });
    all::<ConfigMap>(&lab).create(map("x", json!({}))).await?;
    run(operator.on(handler.reads::<ConfigMap>()), async {
        lab.balancer().wait_for_open(&Matcher::watch().resource("configmaps"), 1).await?;
        lab.balancer().take_requests();
        succeeds(&lab, json!({})).await?;
        journal.next(&["true false 1"]).await?;
        // A watch checks for a rollback with a list of metadata.
        assert_eq!(lab.balancer().count(&hearken_tests::full_lists().resource("configmaps")), 0);
        Ok(())
    })
    .await
}

in_styles!(a_change_that_overtakes_the_reply_to_a_read_is_not_lost: changed, deleted);
async fn a_change_that_overtakes_the_reply_to_a_read_is_not_lost(style: &str) -> Result<()> {
    let (lab, operator, journal) = set_up_recorded().await?;
    put_secret(&lab, lab.namespace(), "login", "old").await?;
    run(operator.on(reading_a_secret()), async {
        let read =
            Matcher::list().resource("secrets").query("fieldSelector", "metadata.name=login");
        let late = lab.balancer().inject(read.clone().times(1), Fault::delay_body(NEVER));
        put_owner(&lab, json!({ "read": "login" })).await?;
        let is_answered = || {
            let open = lab.balancer().open_requests();
            open.iter().any(|request| read.matches(request) && request.status().is_some())
        };
        until("the server has answered the read", is_answered).await?;
        match style {
            "changed" => put_secret(&lab, lab.namespace(), "login", "new").await?,
            _ => all::<Secret>(&lab).delete("login").await?,
        }
        tokio::time::sleep(SOON * 4).await;
        late.lift();
        let latest = if style == "changed" { "new" } else { "nothing" };
        journal.saw(latest, 1).await?;
        journal.take(0).await;
        again(&lab, &["ok"]).await?;
        journal.next(&[latest]).await
    })
    .await
}

fn stall_the_watch(lab: &Lab) {
    let watch = Matcher::watch().resource("configmaps").including_open();
    lab.balancer().inject(watch, Fault::delay_body(NEVER));
}

in_styles!(a_read_sees_the_objects_own_writes_before_the_watch_does: as_a_child, with_the_client);
async fn a_read_sees_the_objects_own_writes_before_the_watch_does(
    style: &'static str,
) -> Result<()> {
    async fn look(cx: &Context) -> hearken::Result<String> {
        let value = |map: &ConfigMap| map.labels()["value"].clone();
        let got = cx.get::<ConfigMap>("x").await?;
        let listed = cx.list::<ConfigMap>(Expression::Exists("value".into())).await?;
        let [got, listed] =
            [got.as_slice(), &listed].map(|maps| Vec::from_iter(maps.iter().map(value)));
        Ok(format!("[{}][{}]", got.concat(), listed.concat()))
    }
    let write = move |cx: Context| async move {
        let before = look(&cx).await?;
        let maps = Api::<ConfigMap>::default_namespaced(cx.client());
        let map = asked::<Option<String>>(&cx, "value").map(|value| {
            typed::<ConfigMap>(merged(map("x", json!({})), labels(json!({ "value": value }))))
        });
        match (style, map) {
            ("as_a_child", Some(map)) => drop(cx.children("all").apply(map).await?),
            ("as_a_child", None) => drop(cx.children("all").delete().await?),
            (_, Some(map)) => {
                maps.patch("x", &PatchParams::apply("handler"), &Patch::Apply(map)).await?;
            }
            (_, None) => drop(maps.delete("x", &Default::default()).await?),
        }
        let after = look(&cx).await?;
        note(&cx, format!("{before} then {after}"));
        Ok(())
    };
    let (lab, operator, journal) = set_up_recorded().await?;
    run(operator.on(reconciler(write).owns::<ConfigMap>().reads::<ConfigMap>()), async {
        stall_the_watch(&lab);
        for (spec, seen) in [
            (json!({ "value": "1" }), "[][] then [1][1]"),
            (json!({ "value": "2" }), "[1][1] then [2][2]"),
            (json!({}), "[2][2] then [][]"),
        ] {
            put_owner(&lab, spec).await?;
            journal.saw(seen, 1).await?;
        }
        Ok(())
    })
    .await
}
