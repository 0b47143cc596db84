//! The digest that rolls a workload when its inputs change.

use serde_json::{Value, json};

use crate::model::{Error, Result, digest};

/// Where the built-in workloads keep their Pod template. Most custom ones follow the first.
const TEMPLATES: [&str; 2] = ["/spec/template", "/spec/jobTemplate/spec/template"];

pub(super) fn digest_of(inputs: Vec<Value>) -> String {
    let mut inputs = inputs.into();
    keep_content(&mut inputs);
    digest(&mut inputs)
}

/// Leaves of each Kubernetes object in `value` only its content.
fn keep_content(value: &mut Value) {
    match value {
        Value::Object(fields) if fields.contains_key("kind") && fields.contains_key("metadata") => {
            let metadata = fields.remove("metadata").unwrap_or_default();
            fields.remove("status");
            // More people may read the workload than the Secret. Without its uid, they cannot try
            // passwords against the digest.
            if fields["kind"] == "Secret" {
                fields.insert("uid".to_owned(), metadata["uid"].clone());
            }
        }
        Value::Object(fields) => fields.values_mut().for_each(keep_content),
        Value::Array(items) => items.iter_mut().for_each(keep_content),
        _ => {}
    }
}

pub(super) fn stamp(workload: &mut Value, operator: &str, digest: &str) -> Result<()> {
    let path = TEMPLATES.into_iter().find(|path| workload.pointer(path).is_some());
    let template = path.and_then(|path| workload.pointer_mut(path));
    let template = template.ok_or_else(|| Error::permanent("`roll_on` needs a Pod template"))?;
    let annotations = json!({ format!("{operator}/hearken-inputs"): digest });
    json_patch::merge(template, &json!({ "metadata": { "annotations": annotations } }));
    Ok(())
}
