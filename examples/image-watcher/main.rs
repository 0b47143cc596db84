//! Gives each annotated Deployment a Secret with a random token, and a new one when an image
//! changes.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hearken::{Context, Field, Operator, Result, Right};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Secret},
};
use kube::{Api, ResourceExt as _, api::ObjectMeta};

/// A Deployment opts in by setting this annotation to `true`.
const ENABLED: &str = "images.example.com/token";
/// On a Secret, the images that it was made for.
const MADE_FOR: &str = "images.example.com/made-for";

#[tokio::main]
async fn main() -> ExitCode {
    Operator::new("images.example.com")
        .needs(Right::to::<Secret>(["get", "list", "create", "patch", "delete"]))
        .on(Field::new("renew", "spec.template.spec.containers", renew).annotation(ENABLED, "true"))
        .main()
        .await
}

async fn renew(deployment: Arc<Deployment>, cx: Context) -> Result<()> {
    let containers: Vec<Container> = cx.current()?.unwrap_or_default();
    let mut images = Vec::from_iter(containers.into_iter().filter_map(|container| container.image));
    images.sort();
    let images = images.join(",");

    let name = format!("{}-token", deployment.name_any());
    let secrets =
        Api::<Secret>::namespaced(cx.client(), &deployment.namespace().unwrap_or_default());
    // Comparing with the Secret, and not with `cx.old()`, makes a repeated call harmless.
    let old = secrets.get_metadata_opt(&name).await?;
    if old.is_some_and(|old| cx.is_child(&old) && old.annotations().get(MADE_FOR) == Some(&images))
    {
        return Ok(());
    }

    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            annotations: Some(BTreeMap::from([(MADE_FOR.into(), images.clone())])),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        string_data: Some(BTreeMap::from([("token".into(), token()?)])),
        ..Secret::default()
    };
    cx.children("token").replace_if_immutable().apply(secret).await?;
    cx.info("TokenIssued", format!("made Secret {name} for {images}"));
    Ok(())
}

fn token() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
