//! What a CRD's structural schema does to an object.

use serde_json::{Value, json};

use crate::object::is_head;

const OPEN: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";

fn field_schema<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    schema["properties"].get(key).or(schema.get("additionalProperties")).filter(|it| it.is_object())
}

pub(super) fn names(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Calls `visit` on the value and then on all that the schema describes below it.
fn walk(value: &mut Value, schema: &Value, visit: &impl Fn(&mut Value, &Value)) {
    visit(value, schema);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| walk(it, &schema["items"], visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                field_schema(schema, key).into_iter().for_each(|it| walk(field, it, visit));
            }
        }
        _ => {}
    }
}

/// Drops the fields that the schema does not describe, and the nulls that it does not allow.
pub(super) fn prune(object: &mut Value, root: &Value) {
    // A schema may restrict the name, and says nothing of the other metadata by that.
    let metadata = object.get_mut("metadata").map(Value::take);
    walk(object, root, &|value, schema| {
        let Value::Object(fields) = value else { return };
        let is_resource = std::ptr::eq(schema, root) || schema[EMBEDDED] == true;
        let is_open = schema[OPEN] == true || !schema["properties"].is_object();
        fields.retain(|key, field| match field_schema(schema, key) {
            Some(own) => !field.is_null() || own["nullable"] == true,
            None => is_open || (is_resource && is_head(key) && key != "status"),
        });
    });
    metadata.into_iter().for_each(|metadata| object["metadata"] = metadata);
}

pub(super) fn add_defaults(object: &mut Value, schema: &Value) {
    walk(object, schema, &|value, schema| {
        let Value::Object(fields) = value else { return };
        for (key, own) in schema["properties"].as_object().into_iter().flatten() {
            if !own["default"].is_null() {
                fields.entry(key).or_insert_with(|| own["default"].clone());
            }
        }
    });
}

/// Gives each required field that is absent the first of two placeholders, or the `second`.
pub(super) fn add_required(object: &mut Value, schema: &Value, second: bool) {
    walk(object, schema, &|value, schema| {
        let Value::Object(fields) = value else { return };
        for key in names(&schema["required"]) {
            fields.entry(key).or_insert_with(|| placeholder(&schema["properties"][key], second));
        }
    });
}

fn placeholder(schema: &Value, second: bool) -> Value {
    if let Some(choices) = schema["enum"].as_array() {
        return if second { choices.last() } else { choices.first() }.cloned().unwrap_or_default();
    }
    let number = 1 + i64::from(second);
    match (schema["type"].as_str(), schema["format"].as_str()) {
        (Some("object"), _) => {
            let chosen = names(&schema["oneOf"][0]["required"]);
            let field = |key| (key, placeholder(&schema["properties"][key], second));
            Value::from_iter(chosen.map(field))
        }
        (Some("array"), _) => {
            Value::from_iter(second.then(|| placeholder(&schema["items"], second)))
        }
        (Some("boolean"), _) => json!(second),
        (Some("integer" | "number"), _) => {
            json!(number.saturating_add(schema["minimum"].as_f64().map_or(0, |it| it as i64)))
        }
        (_, Some("date-time")) => json!(format!("2000-01-0{number}T00:00:00Z")),
        (_, Some("byte")) => json!(number.to_string().repeat(4)),
        _ => json!(number.to_string()),
    }
}
