//! Random objects that fit a schema.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::{schema::names, version::Version};

/// Constraints that a random value may break.
const UNMET: [&str; 3] = ["pattern", "x-kubernetes-validations", "multipleOf"];
const LETTERS: [char; 12] = ['a', 'b', 'c', 'X', 'Y', '0', '7', '-', '.', '/', ' ', 'é'];

pub(super) struct Sample {
    pub(super) object: Value,
    /// The API server is sure to accept it.
    pub(super) is_valid: bool,
}

struct Sampler {
    rng: Rng,
    is_valid: bool,
}

impl Sample {
    pub(super) fn new(version: &Version, kind: &str, seed: u64) -> Self {
        let mut sampler = Sampler { rng: Rng::with_seed(seed), is_valid: true };
        let mut object = sampler.object(&version.schema);
        (object["apiVersion"], object["kind"]) = (json!(version.api_version), json!(kind));
        object["metadata"] = json!({ "name": "sample" });
        Self { object, is_valid: sampler.is_valid }
    }
}

impl Sampler {
    fn value(&mut self, schema: &Value) -> Value {
        self.is_valid &= UNMET.iter().all(|key| schema.get(key).is_none());
        if let Some(choices) = schema["enum"].as_array() {
            return self.rng.choice(choices).cloned().unwrap_or_default();
        }
        match schema["type"].as_str() {
            Some("object") => self.object(schema),
            Some("array") => {
                let count = self.count(schema, "Items", 3);
                (0..count).map(|_| self.value(&schema["items"])).collect()
            }
            Some("boolean") => json!(self.rng.bool()),
            Some("integer") => json!(self.integer(schema)),
            Some("number") => {
                json!((self.integer(schema) as f64).midpoint(self.integer(schema) as f64))
            }
            Some(_) => self.string(schema),
            None => json!(self.rng.u8(..)),
        }
    }

    fn object(&mut self, schema: &Value) -> Value {
        let variants = schema["oneOf"].as_array().map_or(&[][..], Vec::as_slice);
        let chosen = self.rng.choice(variants).unwrap_or(&Value::Null);
        let requires = |schema: &Value, key: &str| names(&schema["required"]).any(|it| it == key);
        let mut fields = Map::new();
        for (key, own) in schema["properties"].as_object().into_iter().flatten() {
            let is_optional = !variants.iter().any(|variant| requires(variant, key));
            if requires(schema, key)
                || requires(chosen, key)
                || (is_optional && self.rng.u8(..4) > 0)
            {
                fields.insert(key.clone(), self.value(own));
            }
        }
        if let Some(own) = schema.get("additionalProperties").filter(|own| own.is_object()) {
            for at in 0..self.count(schema, "Properties", 2) {
                fields.insert(format!("key{at}"), self.value(own));
            }
        }
        fields.into()
    }

    /// A size between the schema's bounds, and at most `spread` above the lower one.
    fn count(&mut self, schema: &Value, of: &str, spread: u64) -> u64 {
        let least = schema[format!("min{of}")].as_u64().unwrap_or(0);
        let most = schema[format!("max{of}")].as_u64().unwrap_or(u64::MAX);
        self.rng.u64(least..=most.clamp(least, least.saturating_add(spread)))
    }

    /// Mostly small, and now and then a bound, where a narrower type overflows.
    fn integer(&mut self, schema: &Value) -> i64 {
        let (least, most) = match schema["format"].as_str() {
            Some("int32") => (i32::MIN.into(), i32::MAX.into()),
            Some("uint32") => (0, u32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        };
        let bound = |key: &str, exclusive: &str, inward: i64| {
            let step = if schema[exclusive] == true { inward } else { 0 };
            schema[key].as_f64().map(|bound| (bound as i64).saturating_add(step))
        };
        let least = bound("minimum", "exclusiveMinimum", 1).unwrap_or(least);
        let most = bound("maximum", "exclusiveMaximum", -1).unwrap_or(most).max(least);
        match self.rng.u8(..10) {
            0 => least,
            1 => most,
            2 => self.rng.i64(least..=most),
            _ => self.rng.i64(-3..100).clamp(least, most),
        }
    }

    fn string(&mut self, schema: &Value) -> Value {
        let length = self.count(schema, "Length", 8);
        let text = String::from_iter((0..length).filter_map(|_| self.rng.choice(LETTERS)));
        json!(match schema["format"].as_str() {
            Some("date-time") => format!("20{}-01-02T03:04:05Z", self.rng.u8(10..100)),
            Some("byte") => BASE64_STANDARD.encode(text),
            other => {
                self.is_valid &= other.is_none();
                text
            }
        })
    }
}
