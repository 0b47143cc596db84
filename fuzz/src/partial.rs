//! The partial JSON reader, and hearken-json under it.

use std::collections::BTreeMap;

use hearken_registry::{Object, fuzzing::essence};
use serde_json::{Value, json};

use crate::plain;

/// Reading on demand accepts what a plain parse accepts, and gives the same.
pub fn partial(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let whole = plain::parse(&text);
    assert_eq!(hearken_json::parse(&text).ok(), whole);
    let is_object = plain::is_json(&text) && text.trim_ascii_start().starts_with('{');
    assert_eq!(hearken_json::members(&text).is_ok(), is_object);

    let (lazy, whole) = (Object::lazy(&text), whole.filter(Value::is_object));
    assert_eq!(lazy.is_some(), whole.is_some());
    let (Some(lazy), Some(whole)) = (lazy, whole) else { return };
    for key in ["apiVersion", "kind", "metadata", "status"] {
        assert_eq!(lazy.head().get(key), whole.get(key));
    }
    assert_eq!(essence(&lazy), essence(&Object::new(whole.clone())));
    assert_eq!(*lazy.json(), whole);

    // A type that holds a `Value` may refuse a reserved key, but never misread it.
    match lazy.decode::<BTreeMap<String, Value>>() {
        Ok(decoded) => assert_eq!(json!(*decoded), whole),
        Err(error) => assert!(error.to_string().contains("serde_json reserves"), "{error}"),
    }
    assert_eq!(json!(*lazy.decode::<serde_value::Value>().unwrap()), whole);
}
