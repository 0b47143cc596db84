//! What a conversion keeps, and what it says when it fails.

use hearken_registry::{Conversions, Versions};
use serde_json::{Value, json};

use super::{COLOUR, V1, V2, forgetful, versions};

fn widget(version: &str, spec: Value) -> Value {
    json!({ "apiVersion": format!("example.com/{version}"), "kind": "Widget", "spec": spec,
            "metadata": { "namespace": "shop", "name": "a", "uid": "1", "managedFields": [],
                          "labels": { "a": "b" }, "annotations": { "op.io/hearken-state": "{}" } } })
}

fn failing(up: fn(V1) -> Result<V2, String>) -> Versions<V2> {
    Versions::new().version_with(up, |new: V2| Ok::<V1, String>(new.into()))
}

#[test]
fn what_the_types_do_not_know_is_carried_over_and_no_null_is_added() {
    let (mut old, mut new) = (
        widget("v1", json!({ "size": 1, "unknown": { "a": null } })),
        widget("v2", json!({ "replicas": 1, "unknown": { "a": null } })),
    );
    for object in [&mut old, &mut new] {
        object["status"] = json!({ "provision": "a handler's result", "kopf": { "progress": {} } });
    }
    let conversions = Conversions::from(versions());
    assert_eq!(conversions.convert(&old, "v2").unwrap(), new);
    assert_eq!(conversions.convert(&new, "v1").unwrap(), old);
}

#[test]
fn only_a_conversion_that_passes_the_metadata_on_can_remove_any_of_it() {
    let new = widget("v2", json!({ "replicas": 1, "colour": "red" }));
    let afresh = Conversions::from(forgetful()).convert(&new, "v1").unwrap();
    assert_eq!(afresh["metadata"], new["metadata"]);

    let conversions = Conversions::from(versions());
    let old = conversions.convert(&new, "v1").unwrap();
    assert_eq!(old["metadata"]["annotations"][COLOUR], "red");
    assert_eq!(conversions.convert(&old, "v2").unwrap(), new);
}

#[test]
fn a_required_field_that_is_absent_stays_absent() {
    let converted =
        Conversions::from(versions()).convert(&widget("v1", json!({ "note": "n" })), "v2");
    assert_eq!(converted.unwrap(), widget("v2", json!({ "note": "n" })));

    // Here the note would be lost with the size, which only the copy that an apply makes can afford.
    let merging = Conversions::from(failing(|mut old| {
        old.spec.note = old.spec.note.map(|note| format!("{note} {}", old.spec.size));
        Ok(old.into())
    }));
    let mut object = widget("v1", json!({ "note": "n" }));
    assert!(
        merging.convert(&object, "v2").unwrap_err().to_string().contains("missing field `size`")
    );
    object["metadata"].as_object_mut().unwrap().remove("managedFields");
    assert_eq!(merging.convert(&object, "v2").unwrap()["spec"], json!({}));
}

#[test]
fn a_failure_names_the_object_and_none_of_its_values() {
    let good = json!({ "size": 1, "note": "hunter2" });
    for (versions, spec, cause) in [
        (
            versions(),
            json!({ "size": "hunter2" }),
            "cannot decode spec.size: invalid type, expected i64",
        ),
        (failing(|old| Err(format!("bad\n{:?}", old.spec.note))), good.clone(), "bad Some(\"…\")"),
        (failing(|_| panic!("on purpose")), good, "the conversion panicked"),
    ] {
        let error = Conversions::from(versions).convert(&widget("v1", spec), "v2").unwrap_err();
        assert_eq!(
            error.to_string(),
            format!("cannot convert Widget shop/a from v1 to v2: {cause}")
        );
    }
}

#[test]
fn the_round_trip_test_names_the_field_that_is_lost() {
    versions().check_round_trips().unwrap();
    let says = |versions: Versions<V2>, text: &str| {
        let error = versions.check_round_trips().unwrap_err();
        assert!(error.to_string().starts_with(text), "{error}");
        assert_eq!(versions.check_round_trips(), Err(error));
    };
    says(forgetful(), "spec.colour is lost on the way from v2 to v1 and back");
    let narrowing = failing(|mut old| {
        old.spec.size = (old.spec.size as i32).into();
        Ok(old.into())
    });
    says(narrowing, "spec.size changes on the way from v1 to v2 and back");
    says(failing(|_| Err("no".into())), "a conversion fails on the way from v1 to v2 and back: no");

    let coloured = widget("v2", json!({ "replicas": 1, "colour": "red" }));
    assert!(versions().check_round_trip(&coloured).is_ok());
    assert!(forgetful().check_round_trip(&coloured).is_err());
}

#[test]
fn mistakes_in_the_versions_are_listed() {
    let wrong = Versions::<V2>::new().stored::<V1>().version::<V1>().version::<V1>();
    let wrong = wrong.stored::<V1>().unserved::<V1>();
    let mistakes = [
        "v1 is used before `version` has added it",
        "v1 is given twice",
        "v1 is stored, so it must be served",
    ];
    let mistakes = mistakes.map(|it| format!("the versions of widgets.example.com: {it}"));
    assert_eq!(Conversions::from(wrong).mistakes(), mistakes);
}
