//! `chart` in a directory that has files already.

use std::fs;

use hearken_tests::{Lab, Result};

use super::write;

#[tokio::test]
async fn writing_again_replaces_only_what_the_command_wrote() -> Result<()> {
    let lab = Lab::start().await?;
    let path = |name: &str| lab.dir().join("chart").join(name);
    let (plain, converting) = (lab.operator(), lab.operator().arg("--two-versions"));
    write(&lab, &converting).await?;
    let record = fs::read_to_string(path(".hearken-checksums"))?;
    write(&lab, &converting).await?;
    assert_eq!(fs::read_to_string(path(".hearken-checksums"))?, record, "the same chart");

    let theirs = ["Chart.yaml", "production.yaml", "templates/network-policy.yaml"];
    theirs.iter().try_for_each(|name| fs::write(path(name), "# mine"))?;
    assert!(path("templates/service.yaml").exists());
    write(&lab, &plain).await?;
    assert!(!path("templates/service.yaml").exists());

    // One was the chart's and is edited. The other has a name that the chart now wants.
    let crds = fs::read_to_string(path("templates/crds.yaml"))?;
    let in_the_way = ["values.yaml", "templates/service.yaml"];
    in_the_way.iter().try_for_each(|name| fs::write(path(name), "# mine"))?;
    let said = write(&lab, &converting).await.unwrap_err().to_string();
    assert!(in_the_way.iter().all(|name| said.contains(name)), "{said}");
    assert_eq!(fs::read_to_string(path("templates/crds.yaml"))?, crds);
    for name in theirs.iter().chain(&in_the_way) {
        assert_eq!(fs::read_to_string(path(name))?, "# mine", "{name}");
    }

    in_the_way.iter().try_for_each(|name| fs::remove_file(path(name)))?;
    write(&lab, &converting).await?;
    assert_eq!(fs::read_to_string(path(".hearken-checksums"))?, record);

    fs::write(path(".hearken-checksums"), record.replace("  values.yaml", "  ../values.yaml"))?;
    let said = write(&lab, &converting).await.unwrap_err().to_string();
    assert!(said.contains("is not a list of the chart's files"), "{said}");
    Ok(())
}
