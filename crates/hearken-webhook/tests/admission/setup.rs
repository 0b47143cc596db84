//! What needs no cluster.

use std::time::Duration;

use hearken_webhook::{Address, Error, Review, Scope, SelfSigned, Validate, Webhooks};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Expression;
use serde_json::json;

use crate::support::{ANY_PORT, map};

fn allow(id: &str) -> Validate<ConfigMap> {
    Validate::new(id, |_| async { Ok(()) })
}

#[tokio::test]
async fn every_mistake_is_listed_before_the_port_is_taken() {
    assert_eq!(Webhooks::new("a.example.com").on(allow("a")).mistakes(), [""; 0]);
    let webhooks = Webhooks::new("plain")
        .listen(ANY_PORT)
        .scope(Scope::matching(["team-*,!a') || true"]))
        .address(Address::url("https://user:hunter2@127.0.0.1"))
        .certificates(SelfSigned::new("tls").lifetime(Duration::from_secs(60)))
        .on(allow("a"))
        .on(allow("a").operations([]).timeout(Duration::from_secs(31)))
        .on(allow("../b").subresources(["a/b"]).labels(Expression::Exists("a b".into())));
    let Err(Error::Setup { mistakes, .. }) = webhooks.bind().await else { panic!("it was bound") };
    let expected = [
        "not a domain",
        "bad namespace",
        "URL must be",
        "must hold the overlap",
        "used twice",
        "no operations",
        "from 1 to 30",
        "bad id",
        "bad subresource",
        "bad label selector",
    ];
    assert_eq!(mistakes.len(), expected.len(), "{mistakes:#?}");
    for (mistake, expected) in mistakes.iter().zip(expected) {
        assert!(mistake.contains(expected) && !mistake.contains("hunter2"), "{mistake}");
    }
}

#[test]
fn an_update_can_repair_an_object_that_does_not_fit() {
    let review = Review::<ConfigMap>::update(json!({ "data": { "a": 12345 } }), map("a")).unwrap();
    assert_eq!(review.name(), "a");
    let denial = review.old_object().unwrap_err();
    assert_eq!(denial.message(), "cannot decode the old object at data.a: expected a string");
}
