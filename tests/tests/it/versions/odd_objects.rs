//! Objects that a conversion or a migration could spoil, or choke on. These need no server.

#[path = "../../../../crates/hearken-engine/src/inspect/migrate/field_set.rs"]
#[allow(dead_code, reason = "the engine uses the rest")]
mod field_set;

use hearken::Versions;
use hearken_webhook::Conversions;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::field_set::Budget;

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "lab.example.com", version = "v1", kind = "Dial", root = "DialV1")]
struct DialV1Spec {
    ratio: f32,
}

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "lab.example.com", version = "v2", kind = "Dial", root = "DialV2")]
struct DialV2Spec {
    share: f32,
}

#[test]
fn a_conversion_keeps_the_digits_of_an_f32() {
    let up = |old: DialV1| anyhow::Ok(DialV2::new("a", DialV2Spec { share: old.spec.ratio }));
    let down = |new: DialV2| anyhow::Ok(DialV1::new("a", DialV1Spec { ratio: new.spec.share }));
    let conversions = Conversions::from(Versions::new().version_with(up, down));
    let old = json!({ "apiVersion": "lab.example.com/v1", "kind": "Dial",
                      "metadata": { "name": "a" }, "spec": { "ratio": 0.1 } });
    let new = conversions.convert(&old, "v2").unwrap();
    assert_eq!(new["spec"], json!({ "share": 0.1 }));
    assert_eq!(conversions.convert(&new, "v1").unwrap(), old);
}

#[test]
fn a_long_key_over_many_fields_is_refused_and_a_short_one_is_not() {
    let tree = |key_bytes: usize| {
        let fields = Value::from_iter((0..20_000).map(|at| (format!("f:{at}"), json!({}))));
        json!({ "f:spec": { format!("f:{}", "k".repeat(key_bytes)): fields } })
    };
    let (short, long) = (tree(250), tree(200_000));
    assert_eq!(field_set::parts(&short, &Value::Null).unwrap().len(), 20_002);
    assert_eq!(field_set::print(&field_set::parse(&short, &mut Budget::default()).unwrap()), short);

    assert!(field_set::parts(&long, &Value::Null).is_err());
    assert!(field_set::parse(&long, &mut Budget::default()).is_err());
    // Many managers' entries count together.
    let mut shared = Budget::default();
    assert!((0..10).any(|_| field_set::parse(&short, &mut shared).is_err()));
}
