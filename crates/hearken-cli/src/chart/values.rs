//! A chart's values: where each goes in the objects, and the files that declare them.

use std::mem;

use serde_json::{Value, json};

use super::template::Templates;
use crate::output::{Result, yaml};

/// The name of a value that is copied to the field of the same name, what it holds while it is
/// unset, and its comment.
type Field = (&'static str, fn() -> Value, &'static str);

const LIST: fn() -> Value = || json!([]);
const MAP: fn() -> Value = || json!({});
const TEXT: fn() -> Value = || json!("");

const CONTAINER: [Field; 4] = [
    ("resources", MAP, "Memory grows with the objects that the operator watches."),
    ("env", LIST, "Variables, such as RUST_LOG. To change what is served, write the chart again."),
    ("envFrom", LIST, "Variables from Secrets and ConfigMaps."),
    ("volumeMounts", LIST, "The root file system is read-only."),
];
const POD: [Field; 8] = [
    ("volumes", LIST, "These and the following are the Pod's fields of the same names."),
    ("imagePullSecrets", LIST, ""),
    ("nodeSelector", MAP, ""),
    ("tolerations", LIST, ""),
    ("affinity", MAP, ""),
    ("topologySpreadConstraints", LIST, ""),
    ("priorityClassName", TEXT, ""),
    ("securityContext", MAP, ""),
];

/// A tag of `@sha256:…` is a digest alone.
const IMAGE: &str = concat!(
    r#"printf "%s:%s" (required "set image.repository" .Values.image.repository) "#,
    r#"(required "set image.tag" (.Values.image.tag | default .Chart.AppVersion)) "#,
    r#"| replace ":@" "@""#,
);

/// The values so far, each with its default and its comment.
#[derive(Default)]
pub(super) struct Values(Vec<(&'static str, Value, &'static str)>);

impl Values {
    /// Gives the pipeline that reads it.
    pub(super) fn declare(
        &mut self,
        name: &'static str,
        default: Value,
        comment: &'static str,
    ) -> String {
        self.0.push((name, default, comment));
        format!(".Values.{name}")
    }

    /// Has the Deployment read values. What it holds in their places becomes their defaults.
    pub(super) fn open_deployment(
        &mut self,
        deployment: &mut Value,
        image: Option<&str>,
        templates: &mut Templates,
    ) {
        let (repository, tag) = image.map(split_image).unwrap_or_default();
        let image = json!({ "repository": repository, "tag": tag, "pullPolicy": "" });
        self.declare(
            "image",
            image,
            "The tag may end in a digest. If it is empty, the chart's appVersion is used.",
        );
        let spec = &mut deployment["spec"];
        let comment = "More than one get a disruption budget.";
        spec["replicas"] =
            templates.value(&self.declare("replicas", spec["replicas"].take(), comment));

        let pod = &mut spec["template"];
        let container = &mut pod["spec"]["containers"][0];
        container["image"] = templates.value(IMAGE);
        container["imagePullPolicy"] = templates.optional(".Values.image.pullPolicy");
        self.open_fields(container, &CONTAINER, templates);
        self.open_fields(&mut pod["spec"], &POD, templates);
        add_labels(pod, &self.declare("podLabels", MAP(), ""), templates);
        pod["metadata"]["annotations"] =
            templates.optional(&self.declare("podAnnotations", MAP(), ""));
    }

    fn open_fields(&mut self, parent: &mut Value, fields: &[Field], templates: &mut Templates) {
        for &(name, empty, comment) in fields {
            let default =
                Some(parent[name].take()).filter(|it| !it.is_null()).unwrap_or_else(empty);
            parent[name] = templates.optional(&self.declare(name, default, comment));
        }
    }

    /// `values.yaml`.
    pub(super) fn defaults(&self) -> Result<String> {
        let mut text = String::from(
            "# The operator's command `chart` writes this file. Keep your own values in another one.\n",
        );
        for (name, default, comment) in &self.0 {
            if !comment.is_empty() {
                text += &format!("\n# {}\n", comment.replace('\n', "\n# "));
            }
            text += &yaml(&json!({ *name: default }))?;
        }
        Ok(text)
    }

    /// `values.schema.json`. With it Helm refuses `tag: 1.10`, which YAML reads as the number 1.1.
    pub(super) fn schema(&self) -> String {
        let all = self.0.iter().map(|(name, default, _)| (*name, default.clone())).collect();
        format!("{:#}\n", schema_of(&all))
    }
}

/// Adds the labels in `pipeline` to an object's own, which win.
pub(super) fn add_labels(object: &mut Value, pipeline: &str, templates: &mut Templates) {
    let labels = &mut object["metadata"]["labels"];
    let own = mem::take(labels);
    let own =
        own.as_object().into_iter().flatten().map(|(key, it)| format!(" {} {it}", json!(key)));
    let own = String::from_iter(own);
    *labels = templates.value(&format!("merge (dict{own}) ({pipeline} | default dict)"));
}

fn schema_of(default: &Value) -> Value {
    match default {
        Value::Null => json!({}),
        Value::Bool(_) => json!({ "type": "boolean" }),
        Value::Number(_) => json!({ "type": "integer", "minimum": 0 }),
        Value::String(_) => json!({ "type": "string" }),
        Value::Array(_) => json!({ "type": "array" }),
        Value::Object(fields) => {
            // A quantity may be a string or a number.
            let typed = fields.iter().filter(|(name, _)| *name != "resources");
            let properties: Value = typed.map(|(name, it)| (name, schema_of(it))).collect();
            json!({ "type": "object", "properties": properties })
        }
    }
}

/// The repository, and the tag with any digest. A registry's port has a colon too.
fn split_image(image: &str) -> (&str, &str) {
    let name_at = image.rfind('/').unwrap_or_default();
    match image[name_at..].find([':', '@']).map(|at| image.split_at(name_at + at)) {
        Some((repository, tag)) => (repository, tag.strip_prefix(':').unwrap_or(tag)),
        None => (image, "latest"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_split_after_its_name() {
        for (image, expected) in [
            ("widgets:1.0", ("widgets", "1.0")),
            ("host:5000/shop/widgets", ("host:5000/shop/widgets", "latest")),
            ("host:5000/widgets:1@sha256:0a", ("host:5000/widgets", "1@sha256:0a")),
            ("widgets@sha256:0a", ("widgets", "@sha256:0a")),
        ] {
            assert_eq!(split_image(image), expected);
        }
    }
}
