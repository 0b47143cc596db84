//! Gives each annotated Deployment a Secret with a random token, and a new one when an image
//! changes.

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use hearken::{Context, Field, Operator, Result, Right};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, Secret},
};
use kube::{
    Api, ResourceExt as _,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
};

/// A Deployment opts in by setting this annotation to `true`.
const ENABLED: &str = "images.example.com/token";
/// On a Secret, the images that it was made for.
const MADE_FOR: &str = "images.example.com/made-for";

#[tokio::main]
async fn main() -> ExitCode {
    Operator::new("images.example.com")
        .needs(Right::to::<Secret>(["get", "create", "delete"]))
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
    let secrets = Api::namespaced(cx.client(), &deployment.namespace().unwrap_or_default());
    if let Some(old) = secrets.get_metadata_opt(&name).await? {
        if !cx.is_child(&old) {
            return Err(format!("Secret {name} belongs to somebody else").into());
        }
        // Comparing with the Secret, and not with `cx.old()`, makes a repeated call harmless.
        if old.annotations().get(MADE_FOR) == Some(&images) {
            return Ok(());
        }
        let same_secret = Preconditions { uid: old.uid(), resource_version: None };
        secrets.delete(&name, &DeleteParams::default().preconditions(same_secret)).await?;
    }

    let mut secret = Secret {
        metadata: ObjectMeta {
            name: Some(name.clone()),
            annotations: Some(BTreeMap::from([(MADE_FOR.into(), images.clone())])),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        string_data: Some(BTreeMap::from([("token".into(), token()?)])),
        ..Secret::default()
    };
    cx.adopt(&mut secret);
    secrets.create(&PostParams::default(), &secret).await?;
    cx.info("TokenIssued", format!("made Secret {name} for {images}"));
    Ok(())
}

fn token() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
