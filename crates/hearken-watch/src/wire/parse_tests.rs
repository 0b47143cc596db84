use k8s_openapi::api::core::v1::Secret;
use kube_core::ApiResource;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::*;
use crate::DecodeError;

fn compactor() -> Compactor {
    Compactor::new(&ApiResource::erase::<Secret>(&()))
}

fn added(object: &str) -> RawObject {
    match frame(format!(r#"{{"object":{object},"type":"ADDED"}}"#).as_bytes(), &mut compactor()) {
        Frame::Applied(object) => object,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_list_item_gains_its_types_and_loses_its_managed_fields() {
    let item = json!({
        "metadata": {"managedFields": [{}], "name": "a", "namespace": "n", "uid": "u", "resourceVersion": "3"},
        "spec": {"kind": "x", "metadata": {"managedFields": 1}},
    });
    let list = json!({"items": [{"metadata": {}}, item], "metadata": {"resourceVersion": "7", "continue": "t"}});
    let page = page(&serde_json::to_vec_pretty(&list).unwrap(), &mut compactor()).unwrap();
    assert_eq!((&*page.version, &*page.token), ("7", "t"));
    let [object] = &page.objects[..] else { panic!("{page:?}") };
    assert_eq!(
        (object.namespace(), object.name(), object.uid(), object.resource_version()),
        (Some("n"), "a", "u", "3")
    );
    let expected = json!({
        "apiVersion": "v1", "kind": "Secret", "spec": item["spec"],
        "metadata": {"name": "a", "namespace": "n", "uid": "u", "resourceVersion": "3"},
    });
    assert_eq!(object.decode::<Value>().unwrap(), expected);
    assert_eq!(object.managed_fields(), "");
    assert_eq!(RawObject::from_resource(&expected).unwrap().decode::<Value>().unwrap(), expected);
}

#[test]
fn an_escaped_name_is_unescaped() {
    let object = added(r#"{"metadata":{"name":"a\u003cb"}}"#);
    assert_eq!((object.namespace(), object.name()), (None, "a<b"));
}

#[test]
fn a_slash_in_a_namespace_cannot_give_an_object_the_key_of_another() {
    let object = br#"{"metadata":{"namespace":"a/b","name":"c"}}"#;
    assert_eq!(compactor().object(object).unwrap_err().path(), "metadata.namespace");
}

#[test]
fn only_a_real_list_counts_as_empty() {
    assert!(page(br#"{"items":null}"#, &mut compactor()).unwrap().objects.is_empty());
    for body in ["", "{}", "[]", "<html>", r#"{"kind":"Status"}"#, r#"{"items":[{"#] {
        let failure = page(body.as_bytes(), &mut compactor()).unwrap_err();
        assert_eq!(failure.kind, TroubleKind::Malformed, "{body}");
    }
}

#[test]
fn an_error_event_keeps_its_code_and_delay() {
    let status = r#"{"kind":"Status","metadata":{},"code":429,"details":{"retryAfterSeconds":7}}"#;
    for line in [format!(r#"{{"type":"ERROR","object":{status}}}"#), status.to_owned()] {
        let expected = Frame::Failed(Failure::from_code(429, "").retry_after(7));
        assert_eq!(frame(line.as_bytes(), &mut compactor()), expected);
    }
}

#[test]
fn nothing_in_one_object_fails_its_line_or_its_page() {
    let oddities: [&[u8]; 6] = [
        br#"{"$serde_json::private::RawValue":"x"}"#,
        br#"{"\u0024serde_json::private::Number":[]}"#,
        br#"{"\ud800":"\udc00"}"#,
        br#"{"a":"\u0000","a":1e999}"#,
        b"\"\xff\"",
        b"null",
    ];
    for odd in oddities {
        let object =
            [br#"{"metadata":{"name":"odd","x":"#, odd, br#"},"spec":"#, odd, b"}"].concat();
        let line = [br#"{"type":"ADDED","object":"#, &*object, b"}"].concat();
        let Frame::Applied(applied) = frame(&line, &mut compactor()) else { panic!("{odd:?}") };
        assert!(applied.json().contains(&format!(r#""spec":{}"#, String::from_utf8_lossy(odd))));

        let nameless = [odd, br#",{"metadata":"#, odd, b"}"].concat();
        let list = [br#"{"items":["#, &*nameless, b",", &object, b"]}"].concat();
        assert_eq!(page(&list, &mut compactor()).unwrap().objects, [applied]);
    }
}

#[test]
fn deep_nesting_fails_only_the_decoding() {
    let nest = "[".repeat(500_000) + &"]".repeat(500_000);
    let object = added(&format!(r#"{{"spec":{nest},"metadata":{{"name":"deep","x":{nest}}}}}"#));
    assert_eq!(object.name(), "deep");
    let error = object.decode::<Value>().unwrap_err();
    assert!(error.path().starts_with("spec[0]") && error.reason().contains("recursion"), "{error}");
}

#[test]
fn a_decode_error_names_the_field_and_never_the_value() {
    #[derive(Debug, Deserialize)]
    enum Colour {
        Red,
    }
    fn error<T: serde::de::DeserializeOwned + std::fmt::Debug>(value: &Value) -> DecodeError {
        #[derive(Debug, Deserialize)]
        struct Typed<T> {
            #[serde(rename = "spec")]
            _spec: Vec<T>,
        }
        let object = added(&json!({"metadata": {"name": "a"}, "spec": [value]}).to_string());
        assert!(!format!("{object:?}").contains("1234"));
        object.decode::<Typed<T>>().unwrap_err()
    }
    for value in [json!("1234?"), json!("x, expected 1234"), json!(1234), json!(1234.5)] {
        let errors =
            [error::<u8>, error::<Colour>, error::<k8s_openapi::ByteString>, error::<char>];
        for error in errors.map(|decode| decode(&value)) {
            assert_eq!(error.path(), "spec[0]");
            assert!(!format!("{error} {error:?}").contains("1234"), "{error}");
        }
    }
    let expected = r#"cannot decode "a" at spec[0]: unexpected string, expected u8"#;
    assert_eq!(error::<u8>(&json!("x")).to_string(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_line_is_refused_or_gives_valid_json(damage in vec((0..100_usize, any::<u8>()), 0..3)) {
        let mut line = br#"{"type":"ADDED","object":{"kind":"K","apiVersion":"v","metadata":{"name":"a\u00e9","uid":"u"},"x":[1]}}"#.to_vec();
        for (at, byte) in &damage {
            line[*at] = *byte;
        }
        match frame(&line, &mut compactor()) {
            Frame::Applied(object) => {
                prop_assert!(object.decode::<IgnoredAny>().is_ok());
                prop_assert_eq!(RawObject::from_json(object.json().as_bytes()).unwrap(), object);
            }
            _ => prop_assert!(!damage.is_empty()),
        }
    }
}
