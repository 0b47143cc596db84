//! `scenario-operator <scenario>`: operators for the drills that need other handlers than the
//! reference operator's. They print their calls as it does, and keep the default settings.

mod commanded;
mod embedded;
mod scenarios;
mod traced;
mod volumes;

use std::process::ExitCode;

use clap::Parser;
use kube::{Resource, ResourceExt as _};
use scenarios::Scenario;
use serde_json::{Value, json};

const NAME: &str = "lab.example.com";

#[derive(Parser)]
#[command(after_help = "The scenarios `embedded` and `volumes` have flags of their own.")]
struct Program {
    scenario: Scenario,
    #[command(flatten)]
    args: hearken::Args,
}

fn main() -> anyhow::Result<ExitCode> {
    match std::env::args_os().nth(1).as_ref().and_then(|scenario| scenario.to_str()) {
        Some("embedded") => return embedded::main(),
        Some("volumes") => return volumes::main().map(|()| ExitCode::SUCCESS),
        _ => {}
    }
    let Program { scenario, args } = Program::parse();
    let (runtime, operator) = (tokio::runtime::Runtime::new()?, scenario.operator());
    if std::env::var_os("OWN_PARTS").is_some() {
        return runtime.block_on(traced::main_with_own_parts(operator, args));
    }
    Ok(runtime.block_on(operator.main_with(args)))
}

fn announce<K: Resource<DynamicType = ()>>(handler: &str, object: &K) -> Value {
    let (kind, namespace, name) = (K::kind(&()), object.namespace(), object.name_any());
    json!({ "handler": handler, "kind": kind, "namespace": namespace, "name": name })
}

fn say(line: Value) {
    println!("{line}");
}
