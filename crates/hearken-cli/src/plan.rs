//! How a plan is printed.

use hearken_engine::ObjectPlan;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One object on a line for each call, and for each object that is parked
    Json,
}

impl Format {
    pub(crate) fn lines(self, plans: &[ObjectPlan]) -> Vec<String> {
        match self {
            Self::Json => plans.iter().flat_map(json).map(|line| line.to_string()).collect(),
            Self::Text => plans.iter().flat_map(text).chain([summary(plans)]).collect(),
        }
    }
}

fn json(plan: &ObjectPlan) -> impl Iterator<Item = Value> {
    let calls = plan.calls.iter().map(
        |call| json!({ "handler": call.handler, "cause": call.cause.as_str(), "at": call.at }),
    );
    calls.chain(plan.parked.iter().map(|why| json!({ "parked": why }))).map(|mut line| {
        (line["kind"], line["resource"]) = (json!(plan.kind), json!(plan.resource));
        (line["namespace"], line["name"]) = (json!(plan.namespace), json!(plan.name));
        line
    })
}

fn text(plan: &ObjectPlan) -> impl Iterator<Item = String> {
    let namespace = plan.namespace.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
    let subject = format!("{} {namespace}{}", plan.resource, plan.name.escape_debug());
    let calls = plan.calls.iter().map(|call| {
        let at = call.at.map(|at| format!(" at {at:.0}")).unwrap_or_default();
        format!("{} {:?}{at}", call.cause, call.handler)
    });
    let parked = plan.parked.iter().map(|why| format!("parked: {why:?}"));
    calls.chain(parked).map(move |what| format!("{subject}: {what}"))
}

fn summary(plans: &[ObjectPlan]) -> String {
    let calls: usize = plans.iter().map(|plan| plan.calls.len()).sum();
    let called = plans.iter().filter(|plan| !plan.calls.is_empty()).count();
    let parked = plans.iter().filter(|plan| plan.parked.is_some()).count();
    format!("{calls} call(s) on {called} object(s), {parked} parked")
}
