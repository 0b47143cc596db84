//! Operators of other frameworks, as processes.

use std::{fs, process::Command};

use anyhow::ensure;
use hearken_testkit::{Launcher, Run};
use hearken_tests::{Result, Widget, explore::program, kopf};
use kube::Api;

use super::{assert_holds, catches, plane, sizes};

#[tokio::test]
async fn a_kube_rs_operator_that_deletes_the_volume_of_a_namesake_is_caught() -> Result<()> {
    let plane = plane().await?;
    let explore = |flags: &[&str]| {
        let operator = program("scenario-operator", &[&["volumes"], flags].concat()).unwrap();
        plane.explore(operator, |run| sizes(run, &[1]))
    };
    let signs = [
        "After step 3 (create widgets/a), the operator restarted, and first saw widgets as they were \
         at the start of step 2 (delete widgets/a).",
        // It heals, so only the counts can tell.
        "After step 3:\n    persistentvolumeclaims/a was created 3 times, not twice\n    \
         persistentvolumeclaims/a was deleted twice, not once\n\n",
    ];
    let listed = catches(|bug| explore(if bug { &["--bug"] } else { &[] }), "stale", &signs);
    let streamed = explore(&["--bug", "--streamed"]).only("stale").into_future();
    let (listed, streamed) = tokio::join!(listed, streamed);
    assert_holds(&streamed.unwrap_err().to_string(), &signs);
    listed.map(drop)
}

#[tokio::test]
async fn a_kopf_operator_that_leaks_a_bucket_is_caught() -> Result<()> {
    let python = tokio::task::spawn_blocking(|| kopf::LATEST.python()).await??;
    let operator = |bug: bool| {
        let python = python.clone();
        Launcher::process(move |run| {
            let mut command = Command::new(&python);
            command.args(["-B", "-m", "kopf", "run", "--standalone", "--all-namespaces"]);
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/kopf/buckets.py"));
            command.env("BUCKETS", run.dir()).envs(bug.then_some(("BUG", "1")));
            command
        })
    };
    async fn no_leak(run: Run) -> Result<()> {
        let widgets = Api::<Widget>::default_namespaced(run.client());
        let widgets = widgets.list(&Default::default()).await?.items.len();
        let buckets = fs::read_dir(run.dir())?.count();
        ensure!(buckets == widgets, "{buckets} buckets for {widgets} Widgets");
        Ok(())
    }
    let plane = plane().await?;
    let explore = |bug| {
        plane.explore(operator(bug), |run| sizes(run, &[1])).check("no leak", no_leak).only("crash")
    };
    catches(explore, "crash", &["2 buckets for 1 Widgets"]).await.map(drop)
}
