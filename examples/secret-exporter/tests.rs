//! The reconciler, with both clusters in memory.

use hearken::{Result, TestCluster, TestContext};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::ObjectMeta};

use super::{Export, ExportSpec, reconciler};

fn secret(name: &str, password: &str) -> Secret {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let data = [("password".to_owned(), ByteString(password.into()))];
    Secret { metadata, data: Some(data.into()), ..Secret::default() }
}

fn set_up(prod: &TestCluster) -> Result<(TestContext, Api<Secret>)> {
    let mut export = Export::new("db", ExportSpec { secret: "db".into(), cluster: "prod".into() });
    export.metadata.uid = Some("1".to_owned());
    let test = TestContext::new(&export)?.reconciler(reconciler())?.cluster("prod", prod.client());
    test.put(&secret("prod", "stands for the kubeconfig"))?;
    test.put(&secret("db", "one"))?;
    Ok((test, Api::default_namespaced(prod.client())))
}

#[tokio::test]
async fn the_copy_follows_its_source_through_an_outage_and_goes_with_the_export() -> Result<()> {
    let prod = TestCluster::new();
    let (mut test, there) = set_up(&prod)?;
    test.reconcile().await?;
    assert_eq!(there.get("db").await?.data, secret("db", "one").data);

    test.put(&secret("db", "two"))?;
    prod.set_reachable(false);
    assert!(test.reconcile().await.is_err_and(|error| error.is_waiting()));
    prod.set_reachable(true);
    test.reconcile().await?;
    assert_eq!(there.get("db").await?.data, secret("db", "two").data);

    test.clean_up().await?;
    assert!(there.list(&Default::default()).await?.items.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_secret_that_is_no_copy_is_left_alone() -> Result<()> {
    let (mut test, there) = set_up(&TestCluster::new())?;
    let theirs = there.create(&Default::default(), &secret("db", "theirs")).await?;
    assert!(test.reconcile().await.is_err_and(|error| error.to_string().contains("of its own")));
    test.clean_up().await?;
    assert_eq!(there.get("db").await?, theirs);
    Ok(())
}
