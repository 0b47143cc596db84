//! Ownership and skipping, on objects as the server writes them.

use hearken_watch::RawObject;
use serde_json::json;

use super::*;
use crate::model::{Failure, Policy};

fn owner(uid: &str) -> Owner {
    let metadata = json!({ "namespace": "shop", "name": "a", "uid": uid });
    let object = json!({ "apiVersion": "x.io/v1", "kind": "Widget", "metadata": metadata });
    Owner::new("op.io", "make", &Object::new(object))
}

fn set(policy: Policy) -> Set {
    let (api_version, kind, plural) = ("v1".into(), "Secret".into(), "secrets".into());
    Set { name: "keys".into(), of: Type { api_version, kind, plural, namespaced: true }, policy }
}

fn body(owner: &Owner, policy: Policy, content: Value) -> Body {
    owner.body(&set(policy), &Name::new(Some("shop"), "c"), content)
}

fn raw(mut json: Value, managed: Value) -> RawObject {
    let identity = json!({ "name": "c", "namespace": "shop", "managedFields": managed });
    json_patch::merge(
        &mut json,
        &json!({ "apiVersion": "v1", "kind": "Secret", "metadata": identity }),
    );
    RawObject::from_resource(&json).unwrap()
}

fn entry(manager: &str, fields: Value) -> Value {
    let operation = if manager == "op.io" { "Apply" } else { "Update" };
    json!({ "manager": manager, "operation": operation, "fieldsV1": fields })
}

#[test]
fn a_child_is_ours_by_its_reference_its_marks_or_its_past() {
    let (keep, plain) = (Policy { keep: true, ..Policy::default() }, Policy::default());
    let made = |uid, policy| body(&owner(uid), policy, json!({})).json().clone();
    let mut copied = made("1", keep);
    copied["metadata"]["annotations"]["op.io/hearken-child"] = json!(r#"{"child":"Secret/x/y"}"#);
    let (ours, theirs) = (json!([entry("op.io", json!({}))]), json!([entry("helm", json!({}))]));
    for (what, json, managed, last_owner, is_ours) in [
        ("our own", made("1", plain), &ours, None, true),
        ("an earlier owner's, for the garbage collector", made("0", plain), &ours, None, false),
        ("kept or restored", made("0", keep), &theirs, None, true),
        ("with copied marks", copied, &theirs, None, false),
        ("replaced while we watched", json!({}), &theirs, Some("1"), true),
        ("another's, replaced", json!({}), &ours, Some("2"), false),
        ("replaced during downtime", json!({}), &ours, None, true),
        ("a stranger's", json!({}), &theirs, None, false),
    ] {
        let version = Version::parse(raw(json, managed.clone())).unwrap();
        let existing = Existing { version, owner: last_owner.map(Into::into), applied: None };
        assert_eq!(owner("1").may_write(&set(plain), &existing), is_ours, "{what}");
    }
}

#[test]
fn a_hash_depends_on_the_content_alone() {
    let hash = |content| body(&owner("1"), Policy::default(), content).hash().to_owned();
    let read = json!({ "metadata": { "resourceVersion": "7" }, "data": { "a": "eA==" } });
    assert_eq!(hash(json!({ "stringData": { "a": "x" } })), hash(read));
    assert_ne!(hash(json!({ "stringData": { "a": "x" } })), hash(json!({})));
}

#[test]
fn a_field_that_somebody_has_taken_or_removed_is_missed() {
    let body = json!({ "spec": {
        "free": { "size": 1 }, "ref": { "path": "p" }, "none": [], "dir": {},
        "ports": [{ "port": 53 }, { "port": 53, "protocol": "UDP" }],
    }});
    let port = |protocol: &str| format!(r#"k:{{"port":53,"protocol":"{protocol}"}}"#);
    let fields = json!({ "f:spec": {
        "f:free": { ".": {}, "f:size": {} }, "f:ref": {}, "f:dir": {},
        "f:ports": {
            port("TCP"): { ".": {}, "f:port": {} },
            port("UDP"): { ".": {}, "f:port": {}, "f:protocol": {} },
        },
    }});
    let is_intact = |lost: Value, taken: Value, live: Value| {
        let (mut ours, mut object) = (fields.clone(), body.clone());
        json_patch::merge(&mut ours, &json!({ "f:spec": lost }));
        json_patch::merge(&mut object, &json!({ "spec": live }));
        let managed = json!([entry("op.io", ours), entry("kubectl", json!({ "f:spec": taken }))]);
        Managers::of(&raw(json!({}), managed), "op.io").own_all(&body, &object)
    };
    let (nothing, emptied) = (|| json!({}), || json!({ "f:free": { ".": null, "f:size": null } }));
    assert!(is_intact(nothing(), json!({ "f:more": {} }), json!({ "ref": { "version": "v1" } })));
    assert!(!is_intact(json!({ "f:dir": null }), nothing(), nothing()));
    assert!(!is_intact(json!({ "f:ports": { port("TCP"): null } }), nothing(), nothing()));
    assert!(!is_intact(emptied(), json!({ "f:free": { "f:size": {} } }), nothing()));
    assert!(!is_intact(emptied(), nothing(), json!({ "free": { "size": null } })));
}

#[test]
fn a_take_over_leaves_others_what_we_do_not_apply() {
    let data = |keys: Value| json!({ "f:data": keys });
    let mut scale = entry("autoscaler", data(json!({ "f:a": {} })));
    scale["subresource"] = "scale".into();
    let ours = entry("op.io", data(json!({ "f:a": {} })));
    let old = entry("old", data(json!({ ".": {}, "f:a": {}, "f:c": {} })));
    let object =
        raw(json!({}), json!([ours, old, entry("twin", data(json!({ "f:a": {} }))), scale]));
    let Sharing::Ended(managed) = Managers::of(&object, "op.io").sharing() else { panic!() };
    assert_eq!(managed, json!([ours, entry("old", data(json!({ "f:c": {} }))), scale]));
}

#[test]
fn only_a_forbidden_field_that_we_did_not_send_is_removed() {
    let refusal = Failure::invalid(r#""d" is invalid: spec.strategy.rollingUpdate: Forbidden: no"#);
    let live = json!({ "spec": { "strategy": { "type": "RollingUpdate", "rollingUpdate": {} } } });
    let body = json!({ "spec": { "replicas": 1, "strategy": { "type": "Recreate" } } });
    let patch = json!({ "spec": { "strategy": { "type": "Recreate", "rollingUpdate": null } } });
    assert_eq!(forbidden_defaults(&refusal, &body, &live), Some(patch));
    assert_eq!(forbidden_defaults(&refusal, &live, &live), None);
}
