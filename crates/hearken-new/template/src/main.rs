use std::process::ExitCode;

use hearken::Operator;

use my_operator::{Greeting, reconciler};

#[tokio::main]
async fn main() -> ExitCode {
    Operator::new("my-operator.example.com")
        .crd::<Greeting>()
        .on(reconciler())
        .main() // flags, logs, probes, leader election, and commands such as `manifests`
        .await
}
