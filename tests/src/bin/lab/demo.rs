//! `cargo xtask demo`: the reference operator at work, and then the five founding failures.

use std::time::Duration;

use anyhow::Result;
use futures::future::{FutureExt as _, LocalBoxFuture, Shared, TryFutureExt as _, try_join_all};
use hearken_tests::{
    Call, Lab,
    drill::{Drill, Entry, Sheet},
    with_logs,
};
use tokio::time::timeout;

/// Each failure, with the drills that stage it.
const FAILURES: [(&str, &[&str]); 5] = [
    ("The token is rotated under busy handlers", &["token-rotation-plugin"]),
    ("One watch stalls while its connection lives", &["stalled-response"]),
    ("The network goes silent", &["frozen-connections", "frozen-upstream"]),
    ("The server refuses the operator", &["brief-unauthorized", "rights-removed"]),
    ("The credentials run out for good", &["credentials-run-out"]),
];

/// These wait out the operator's minute of patience, so they begin early and are told later.
const LONG: [&str; 2] = ["rights-removed", "credentials-run-out"];

const WIDTH: usize = 96;

pub(crate) async fn run() -> Result<()> {
    println!("Starting etcd and kube-apiserver on loopback.");
    with_logs(everyday_work()).await?;

    println!(
        "\nNow five failures that have left real operators running but deaf. Each strikes its"
    );
    println!("own operator process, on default settings. The two that take a minute start now.");
    let long = LONG.map(|name| (name, Performance::of(name)));
    let early = try_join_all(long.iter().map(|(_, performance)| performance.outcome.clone()));
    let told = tokio::try_join!(early, tell_failures(&long));
    told.map_err(anyhow::Error::msg)?;
    println!(
        "\nEach time the handler ran or the operator said why not. `cargo xtask drill` has more."
    );
    Ok(())
}

async fn everyday_work() -> Result<()> {
    let lab = Lab::start().await?;
    let (operator, widgets) = (lab.operator().start().await?, lab.widgets());
    println!("\nwidget-operator is running. It prints a line for each handler call.\n");
    let show = |what: &str, call: Call| println!("  {what:22} {}", call.line);

    widgets.create("gear", 1).await?;
    show("A Widget is created.", operator.called("create", "gear", 1).await?);
    widgets.handled("gear", 1).await?;
    widgets.resize("gear", 2).await?;
    show("It is resized.", operator.called("update", "gear", 2).await?);
    widgets.handled("gear", 2).await?;
    widgets.delete("gear").await?;
    show("It is deleted.", operator.called("delete", "gear", None).await?);
    widgets.gone("gear").await?;
    operator.stop().await
}

async fn tell_failures(long: &[(&str, Performance)]) -> Result<(), String> {
    for (number, (title, drills)) in (1..).zip(FAILURES) {
        println!("\n{number}. {title}");
        for name in drills {
            println!();
            match long.iter().find(|(early, _)| early == name) {
                Some((_, performance)) => performance.tell().await?,
                None => Performance::of(name).tell().await?,
            }
        }
    }
    Ok(())
}

/// A run of a drill, which proceeds while any clone of `outcome` is polled.
struct Performance {
    sheet: Sheet,
    outcome: Shared<LocalBoxFuture<'static, Result<(), String>>>,
}

impl Performance {
    fn of(name: &'static str) -> Self {
        let sheet = Sheet::default();
        let record = sheet.clone();
        let run = async move { Drill::named(name)?.run(record).await.map(drop) };
        let run = run.map_err(move |error| format!("{name} went wrong: {error:#}"));
        Self { sheet, outcome: run.boxed_local().shared() }
    }

    /// Prints the story so far, and the rest as it happens.
    async fn tell(&self) -> Result<(), String> {
        let mut told = 0;
        loop {
            let outcome = timeout(Duration::from_millis(100), self.outcome.clone()).await;
            for entry in &self.sheet.entries()[told..] {
                told += 1;
                match entry {
                    Entry::Step(text) => println!("{}", wrap(text)),
                    Entry::Figure(miss) if miss.is_miss() => println!("     -> {miss}, missed"),
                    Entry::Figure(figure) => println!("     -> {figure}"),
                }
            }
            if let Ok(outcome) = outcome {
                return outcome;
            }
        }
    }
}

fn wrap(text: &str) -> String {
    let (mut wrapped, mut column) = (String::from("  "), 2);
    for word in text.split_whitespace() {
        if column > 2 && column + word.len() >= WIDTH {
            wrapped.push_str("\n  ");
            column = 2;
        }
        wrapped.extend([" ", word]);
        column += word.len() + 1;
    }
    wrapped
}
