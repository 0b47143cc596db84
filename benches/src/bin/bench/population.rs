//! Creates the objects that the operators work on.

use std::ops::Range;

use anyhow::{Context as _, Result};
use futures::{StreamExt as _, TryStreamExt as _, stream};
use hearken_testkit::Permission;
use hearken_tests::{Lab, Widget};
use kube::{Resource as _, api::PostParams, core::Request};
use serde_json::json;

use crate::figure::{Case, PER_NAMESPACE};

/// The content of the ConfigMap that every owner names in `spec.settings`.
pub(crate) const GREETING: &str = "hello";

pub(crate) fn name(index: usize) -> String {
    format!("w-{index:06}")
}

/// Requests for Widgets, for callers that have no use for a decoded answer.
pub(crate) fn requests(namespace: &str) -> Request {
    Request::new(Widget::url_path(&(), Some(namespace)))
}

/// Creates the Widgets of `case`, and all that they need.
pub(crate) async fn populate(lab: &Lab, case: Case) -> Result<()> {
    let params = PostParams::default();
    match case {
        Case::Namespaces(namespaces) | Case::Glob(namespaces) => {
            lab.account().grant_cluster([Permission::all()]).await?;
            let create = |index| {
                let body = json!({ "metadata": { "name": namespace(index) } }).to_string();
                Ok(Request::new("/api/v1/namespaces").create(&params, body.into())?)
            };
            send(lab, (0..namespaces as usize).map(create)).await?;
        }
        Case::Owners(..) => {
            let settings = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": { "name": "settings" },
                "data": { "greeting": GREETING },
            });
            lab.plane().apply(lab.namespace(), &settings).await?;
        }
        _ => {}
    }
    create(lab, case, 0..case.objects()).await
}

/// Creates Widgets of size 1.
pub(crate) async fn create(lab: &Lab, case: Case, indices: Range<usize>) -> Result<()> {
    let create = |index| {
        let namespace = match case {
            Case::Namespaces(_) | Case::Glob(_) => namespace(index / PER_NAMESPACE),
            _ => lab.namespace().into(),
        };
        Ok(requests(&namespace).create(&PostParams::default(), widget(case, index).into())?)
    };
    send(lab, indices.map(create)).await.context("cannot create the Widgets")
}

/// Sends the requests as an administrator, 32 at a time.
pub(crate) async fn send(
    lab: &Lab,
    requests: impl Iterator<Item = Result<http::Request<Vec<u8>>>>,
) -> Result<()> {
    let client = &lab.client();
    let send = |request: Result<_>| async move {
        client.request_text(request?).await?;
        anyhow::Ok(())
    };
    stream::iter(requests).map(send).buffer_unordered(32).try_collect().await
}

fn namespace(index: usize) -> String {
    format!("bench-{index:05}")
}

/// The payload is random letters and digits. Hearken compresses what it keeps, so a payload that
/// repeats, within an object or between them, would flatter it.
fn widget(case: Case, index: usize) -> String {
    const ALPHABET: &[u8; 62] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let (entries, length) = match case {
        Case::Large { kibibytes, .. } => (4, kibibytes as usize * 1024 / 4),
        _ => (20, 40),
    };
    let mut random = fastrand::Rng::with_seed(index as u64);
    let entry = |entry| {
        let mut value = vec![0; length];
        random.fill(&mut value);
        for byte in &mut value {
            *byte = ALPHABET[*byte as usize % 62];
        }
        format!(r#""key-{entry:02}":"{}""#, str::from_utf8(&value).unwrap_or_default())
    };
    let (name, payload) = (name(index), (0..entries).map(entry).collect::<Vec<_>>().join(","));
    let head = r#""apiVersion":"lab.example.com/v1","kind":"Widget""#;
    let settings = if matches!(case, Case::Owners(..)) { r#""settings":"settings","# } else { "" };
    let spec = format!(r#"{{{settings}"size":1,"payload":{{{payload}}}}}"#);
    format!(r#"{{{head},"metadata":{{"name":"{name}"}},"spec":{spec}}}"#)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn payloads_have_the_stated_size_and_never_repeat() {
        let large = Case::Large { objects: 2, kibibytes: 50 };
        for (case, bytes) in [(Case::Objects(2), 800), (large, 50 * 1024)] {
            let parse = |index| serde_json::from_str::<Widget>(&widget(case, index)).unwrap();
            let values =
                [0, 1].into_iter().flat_map(|i| parse(i).spec.payload.unwrap().into_values());
            let distinct: HashSet<_> = values.collect();
            assert_eq!(distinct.iter().map(String::len).sum::<usize>(), 2 * bytes);
        }
    }
}
