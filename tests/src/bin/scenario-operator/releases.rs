//! The releases that come after `widget-operator --two-versions`.

use std::sync::Arc;

use hearken::{Context, Create, Delete, Operator, Result, Update};
use hearken_tests::{Widget, loopback_webhooks, v2, widget_versions};
use serde_json::json;

use crate::{announce, say};

pub(crate) fn v1_unserved(operator: Operator) -> Operator {
    let port = std::env::var("WEBHOOK_PORT").ok().and_then(|port| port.parse().ok());
    let operator = handling_v2(operator).versions(widget_versions().unserved::<Widget>());
    port.map(loopback_webhooks).into_iter().fold(operator, Operator::webhooks)
}

pub(crate) fn v2_only(operator: Operator) -> Operator {
    handling_v2(operator).crd::<v2::Widget>()
}

fn handling_v2(operator: Operator) -> Operator {
    operator
        .on(Create::new("created", copy_size))
        .on(Update::new("updated", copy_size))
        .on(Delete::<v2::Widget>::new("deleted", |_, _| async { Ok(()) }))
}

async fn copy_size(widget: Arc<v2::Widget>, cx: Context) -> Result<()> {
    let mut line = announce(cx.cause().as_str(), &*widget);
    line["size"] = json!(widget.spec.replicas);
    say(line);
    cx.status(json!({ "size": widget.spec.replicas }));
    Ok(())
}
