//! How a plan is printed.

use hearken_engine::ObjectPlan;
use serde_json::{Value, json};

use crate::output::{self, Format, Result, print_json};

pub(crate) fn print(plans: &[ObjectPlan], format: Format) -> Result {
    match format {
        Format::Json => plans.iter().flat_map(json).try_for_each(|line| print_json(&line)),
        Format::Text => (plans.iter().flat_map(text).chain([summary(plans)]))
            .try_for_each(|line| output::print(format_args!("{line}\n"))),
    }
}

/// What keeps calls from being made, each under its key.
fn obstacles(plan: &ObjectPlan) -> impl Iterator<Item = (&'static str, &String)> {
    let all = [("parked", &plan.parked), ("gave_up", &plan.gave_up), ("paused", &plan.paused)];
    all.into_iter().filter_map(|(key, why)| Some((key, why.as_ref()?)))
}

fn json(plan: &ObjectPlan) -> impl Iterator<Item = Value> {
    let calls = plan.calls.iter().map(
        |call| json!({ "handler": call.handler, "cause": call.cause.as_str(), "at": call.at }),
    );
    calls.chain(obstacles(plan).map(|(key, why)| json!({ key: why }))).map(|mut line| {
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
    let obstacles = obstacles(plan)
        .map(|(key, why)| format!("{}: {}", key.replace('_', " "), output::plain(why)));
    calls.chain(obstacles).map(move |what| format!("{subject}: {what}"))
}

fn summary(plans: &[ObjectPlan]) -> String {
    let calls: usize = plans.iter().map(|plan| plan.calls.len()).sum();
    let called = plans.iter().filter(|plan| !plan.calls.is_empty()).count();
    let [parked, gave_up, paused] = ["parked", "gave_up", "paused"]
        .map(|counted| plans.iter().flat_map(obstacles).filter(|(key, _)| *key == counted).count());
    format!(
        "{calls} call(s) on {called} object(s), {parked} parked, {gave_up} gave up, {paused} paused"
    )
}
