//! `scenario-operator <scenario>`: operators for the drills that need other handlers than the
//! reference operator's. They print their calls as it does, and keep the default settings.

mod commanded;
mod embedded;
mod releases;
mod scenarios;

use std::process::ExitCode;

use clap::Parser;
use kube::{Resource, ResourceExt as _};
use scenarios::Scenario;
use serde_json::{Value, json};

const NAME: &str = "lab.example.com";

#[derive(Parser)]
#[command(after_help = "The scenario `embedded` takes only -n, --liveness and --standalone.")]
struct Program {
    scenario: Scenario,
    #[command(flatten)]
    args: hearken::Args,
}

fn main() -> anyhow::Result<ExitCode> {
    if std::env::args_os().nth(1).is_some_and(|scenario| scenario == "embedded") {
        return embedded::main();
    }
    let Program { scenario, args } = Program::parse();
    Ok(tokio::runtime::Runtime::new()?.block_on(scenario.operator().main_with(args)))
}

fn announce<K: Resource<DynamicType = ()>>(handler: &str, object: &K) -> Value {
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    json!({ "handler": handler, "kind": kind, "namespace": namespace, "name": name })
}

fn say(line: Value) {
    println!("{line}");
}
