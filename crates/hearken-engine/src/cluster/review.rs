//! Asks the cluster what we may do.

use kube_core::ApiResource;
use serde::Deserialize;
use serde_json::json;

use super::{api::send, connection::Transport};
use crate::model::Failure;

#[derive(Deserialize)]
struct Review {
    status: Verdict,
}

#[derive(Deserialize)]
struct Verdict {
    allowed: bool,
}

/// Whether we may list and watch a resource in all namespaces. Any account may ask.
pub(crate) async fn may_watch_everywhere(
    client: &dyn Transport,
    ApiResource { group, plural, .. }: &ApiResource,
) -> Result<bool, Failure> {
    for verb in ["watch", "list"] {
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": { "resourceAttributes": { "group": group, "resource": plural, "verb": verb } },
        });
        let request = http::Request::post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .header("content-type", "application/json")
            .body(review.to_string().into_bytes());
        let answer = send(client, request.map_err(Failure::other)?).await?;
        if !hearken_json::from_slice::<Review>(&answer).map_err(Failure::other)?.status.allowed {
            return Ok(false);
        }
    }
    Ok(true)
}
