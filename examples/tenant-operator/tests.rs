//! The reconciler's logic, with no cluster.

use hearken::{Result, TestContext};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Secret},
};
use serde_json::{from_value, json};

use super::{Tenant, TenantSpec, reconciler};

fn shop() -> Result<TestContext> {
    let spec = TenantSpec { image: "shop:1".into(), settings: "settings".into() };
    TestContext::new(&Tenant::new("shop", spec))?.reconciler(reconciler())
}

async fn running_shop() -> Result<TestContext> {
    let mut test = shop()?;
    test.set_ready::<StatefulSet>("shop-database")?;
    test.set_ready::<Job>("shop-migration")?;
    test.set_ready::<Deployment>("shop")?;
    test.reconcile().await?;
    Ok(test)
}

#[track_caller]
fn assert_waits<T>(result: Result<T>, child: &str) {
    let error = result.err().expect("the call does not succeed");
    assert!(error.is_waiting() && error.to_string().contains(child), "{error}");
}

#[tokio::test]
async fn each_stage_waits_for_the_one_before() -> Result<()> {
    let mut test = shop()?;
    assert_waits(test.reconcile().await, "StatefulSet");
    assert!(test.children::<Job>()?.is_empty());
    let password = test.children::<Secret>()?;

    test.set_ready::<StatefulSet>("shop-database")?;
    assert_waits(test.reconcile().await, "Job");
    assert!(test.children::<Deployment>()?.is_empty());

    test.set_ready::<Job>("shop-migration")?;
    assert_waits(test.reconcile().await, "Deployment");
    test.set_ready::<Deployment>("shop")?;
    test.reconcile().await?;
    assert_eq!(test.object()?["status"]["conditions"][0]["status"], "True");
    assert_eq!(test.children::<Secret>()?, password);
    Ok(())
}

#[tokio::test]
async fn a_failed_migration_leaves_the_old_application_running() -> Result<()> {
    let mut test = running_shop().await?;
    let app = test.children::<Deployment>()?;
    test.edit(json!({ "spec": { "image": "shop:2" } }))?;
    assert_waits(test.reconcile().await, "Job");
    assert_eq!(test.pruned::<Job>()?.len(), 1);

    let failed = json!({ "conditions": [{ "type": "Failed", "status": "True" }] });
    test.set_status::<Job>("shop-migration", failed)?;
    assert!(test.reconcile().await.is_err_and(|error| error.is_permanent()));
    assert_eq!(test.children::<Deployment>()?, app);
    Ok(())
}

#[tokio::test]
async fn new_settings_roll_the_application() -> Result<()> {
    let mut test = running_shop().await?;
    let settings = json!({ "metadata": { "name": "settings" }, "data": { "COLOUR": "red" } });
    test.put(&from_value::<ConfigMap>(settings)?)?;
    assert_waits(test.reconcile().await, "Deployment");
    Ok(())
}

#[tokio::test]
async fn the_database_goes_last() -> Result<()> {
    let mut test = running_shop().await?;
    for child in ["Deployment", "Job", "StatefulSet"] {
        assert_eq!(test.children::<StatefulSet>()?.len(), 1);
        assert_waits(test.clean_up().await, child);
    }
    test.clean_up().await
}
