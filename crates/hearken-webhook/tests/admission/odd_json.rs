use hearken_webhook::{Denial, Mutate, Mutation, Review, Validate};
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{
    Resource as _,
    api::PostParams,
    core::{Expression, PartialObjectMeta, Request},
};
use serde_json::{Value, json};

use crate::support::{Scene, eventually};

/// serde_json reserves it if any crate in the build turns on `raw_value`, as the workspace does.
const KEY: &str = "$serde_json::private::RawValue";

#[tokio::test]
async fn a_review_shows_a_reserved_key_as_it_was_sent_or_is_denied() {
    async fn copy(
        review: Review<PartialObjectMeta<ControllerRevision>>,
    ) -> Result<Mutation, Denial> {
        let value = &review.raw_object()["data"]["odd"];
        Ok(Mutation::json_patch(json!([{ "op": "add", "path": "/data/copy", "value": value }])))
    }
    async fn quote(review: Review<ControllerRevision>) -> Result<(), Denial> {
        Err(Denial::new(format!("I saw {}", json!(review.object().data)["odd"])))
    }
    let scene = Scene::new().await;
    let quote = Validate::new("quote", quote).labels(Expression::Exists("typed".into()));
    let webhooks = (scene.webhooks())
        .on(Mutate::new("copy", copy).namespace_labels(scene.here()))
        .on(quote.namespace_labels(scene.here()));
    let _replica = scene.start(webhooks).await;

    let create = async |labels: Value, odd: &Value| {
        let revision = json!({
            "metadata": { "name": "a", "labels": labels }, "revision": 1, "data": { "odd": odd },
        });
        let dry = PostParams { dry_run: true, ..PostParams::default() };
        let request = Request::new(ControllerRevision::url_path(&(), Some(&scene.namespace)));
        let request = request.create(&dry, revision.to_string().into()).unwrap();
        match scene.client.request_text(request).await {
            Ok(stored) => Ok(hearken_json::parse(&stored).unwrap()["data"]["copy"].take()),
            Err(kube::Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{error}"),
        }
    };
    let (typed, plain) = (json!({ "typed": "" }), json!(1));
    eventually(async || create(json!({}), &plain).await == Ok(json!(1))).await;
    eventually(async || create(typed.clone(), &plain).await.is_err()).await;

    // serde_json would refuse the first, and a policy would see the number 1 for the second.
    for odd in [json!({ KEY: "x" }), json!({ KEY: "1" })] {
        assert_eq!(create(json!({}), &odd).await.as_ref(), Ok(&odd));
        let denial = create(typed.clone(), &odd).await.unwrap_err();
        let is_refused = denial.contains("at data.") && denial.contains("serde_json reserves");
        assert!(is_refused || denial.ends_with(&format!("I saw {odd}")), "{denial}");
    }
}
