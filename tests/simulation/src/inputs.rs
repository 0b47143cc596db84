//! The ConfigMaps that reconcilers read. A Widget that refers to Secret `n` gets input `n`, and
//! lists the inputs of group `n`.

use hearken_engine::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube_client::core::{Expression, Selector};
use serde_json::Value;

use crate::{
    journal::{Edit, Inputs},
    server::{Key, Kind, Server},
    widget::{NAMESPACE, version_of},
};

/// The label that lists select by.
pub(crate) const GROUP: &str = "group";

pub(crate) fn key(input: u8) -> Key {
    Key::new(Kind::ConfigMap, NAMESPACE, &format!("input{input}"))
}

/// What the engine tells a call.
pub(crate) async fn read(cx: &Context, n: u8) -> Result<Inputs> {
    let selector = Selector::from(Expression::Equal(GROUP.to_owned(), n.to_string()));
    let got = cx.get::<ConfigMap>(&key(n).name).await?;
    let listed = cx.list::<ConfigMap>(selector).await?;
    Ok(Inputs { got: got.as_ref().map(version), listed: listed.iter().map(version).collect() })
}

/// What the server would.
pub(crate) fn present(server: &Server, n: u8) -> Inputs {
    let all = server.all(Kind::ConfigMap).map(|(_, input)| input);
    let listed = all.filter(|input| is_in_group(input, n)).map(version_of).collect();
    Inputs { got: server.get(&key(n)).map(version_of), listed }
}

pub(crate) fn are_changed_by(edit: &Edit, n: u8) -> bool {
    let mut versions = edit.before().into_iter().chain(edit.after());
    edit.change.key == key(n) || versions.any(|input| is_in_group(input, n))
}

pub(crate) fn version(map: &ConfigMap) -> u64 {
    map.metadata.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn is_in_group(input: &Value, n: u8) -> bool {
    input["metadata"]["labels"][GROUP].as_str().is_some_and(|group| group.parse() == Ok(n))
}
