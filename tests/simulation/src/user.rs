//! What users do. They reach the server without faults or latency.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{
    Action, Kind, Touch, inputs,
    journal::Author,
    server::{Key, Request, Verb},
    widget::{LABEL, NAMESPACE, PASSWORD, PAUSE, RESTORED, RETRY, STATE, secret_key},
    world::World,
};

const MANAGER: &str = "kubectl";
const OTHERS_FINALIZER: &str = "example.com/backup";

#[derive(Default)]
pub(crate) struct User {
    saved: BTreeMap<&'static str, Value>,
}

impl User {
    pub(crate) fn act(&mut self, world: &mut World, name: &'static str, action: Action) {
        if action == Action::Wake {
            world.wake(name);
        } else if let Some(request) = self.request(world, name, action) {
            send(world, &request);
        }
    }

    fn request(&mut self, world: &World, name: &'static str, action: Action) -> Option<Request> {
        let key = Key::new(Kind::Widget, NAMESPACE, name);
        let live = world.server.get(&key);
        let metadata =
            |field: &str, value: Value| Verb::Merge(json!({ "metadata": { field: value } }));
        let new = |size, labels| {
            let metadata = json!({ "name": name, "labels": labels });
            Verb::Create(json!({ "metadata": metadata, "spec": { "size": size, "secret": 0 } }))
        };
        let verb = match action {
            Action::Create(size) => new(size, json!({ LABEL.0: LABEL.1 })),
            Action::CreateUnlabelled(size) => new(size, json!({})),
            Action::Resize(size) => Verb::Merge(json!({ "spec": { "size": size } })),
            Action::Refer(secret) => Verb::Merge(json!({ "spec": { "secret": secret } })),
            Action::Label(on) => metadata("labels", json!({ LABEL.0: on.then_some(LABEL.1) })),
            Action::Approve(on) => Verb::Merge(json!({ "status": { "approved": on } })),
            Action::Pause(on) => metadata("annotations", json!({ PAUSE: on.then_some("true") })),
            Action::Retry => {
                metadata("annotations", json!({ RETRY: world.server.version().to_string() }))
            }
            Action::Hold(on) => {
                let present = live?["metadata"]["finalizers"].as_array().into_iter().flatten();
                let others = present.filter(|name| *name != OTHERS_FINALIZER).cloned();
                metadata("finalizers", others.chain(on.then(|| OTHERS_FINALIZER.into())).collect())
            }
            Action::Delete => Verb::Delete { preconditions: Value::Null },
            Action::Wake => return None,
            Action::Save => {
                self.saved.insert(name, live?.clone());
                return None;
            }
            Action::ApplySaved | Action::Restore => {
                let mut saved = self.saved.get(name)?.clone();
                let mark = (action == Action::Restore).then_some("true");
                json_patch::merge(
                    &mut saved,
                    &json!({ "metadata": { "annotations": { RESTORED: mark } } }),
                );
                Verb::Create(saved)
            }
            Action::Undo => {
                let saved = self.saved.get(name)?;
                let state = saved["metadata"]["annotations"].get(STATE)?;
                // The uid makes the server refuse it for a successor.
                let metadata =
                    json!({ "uid": saved["metadata"]["uid"], "annotations": { STATE: state } });
                Verb::Merge(json!({ "metadata": metadata, "spec": saved["spec"] }))
            }
        };
        let to_status = matches!(action, Action::Approve(_));
        Some(Request { to_status, ..Request::new(key, verb, MANAGER) })
    }
}

pub(crate) fn write_secret(world: &mut World, secret: u8) {
    let key = secret_key(secret);
    let password = ByteString(format!("{}-{}", PASSWORD[0], world.server.version()).into_bytes());
    let body = json!({ "metadata": { "name": key.name }, "data": { "password": password } });
    send(world, &Request::new(key, Verb::Apply { body, force: true }, MANAGER));
}

pub(crate) fn delete_secret(world: &mut World, secret: u8) {
    delete(world, secret_key(secret));
}

pub(crate) fn write_input(world: &mut World, input: u8, group: Option<u8>) {
    let key = inputs::key(input);
    let labels = BTreeMap::from_iter(group.map(|group| (inputs::GROUP, group.to_string())));
    let data = json!({ "value": world.server.version().to_string() });
    let body = json!({ "metadata": { "name": key.name, "labels": labels }, "data": data });
    let verb = if world.server.get(&key).is_some() { Verb::Replace } else { Verb::Create };
    send(world, &Request::new(key, verb(body), MANAGER));
}

pub(crate) fn delete_input(world: &mut World, input: u8) {
    delete(world, inputs::key(input));
}

/// Each value is valid base64, so that a Secret can take it too.
pub(crate) fn touch(world: &mut World, key: Key, touch: Touch) {
    let live = world.server.get(&key).cloned().unwrap_or_default();
    let (name, size) = (&key.name, &live["data"]["size"]);
    let data = |field: &str, value: Value| Verb::Merge(json!({ "data": { field: value } }));
    let verb = match touch {
        Touch::Drift => data("size", "lost".into()),
        Touch::Unset => data("size", Value::Null),
        Touch::Share if size.is_null() => return,
        Touch::Share => {
            let body = json!({ "metadata": { "name": name }, "data": { "size": size } });
            Verb::Apply { body, force: false }
        }
        Touch::Annotate => {
            let annotations = json!({ "note": world.server.version().to_string() });
            Verb::Merge(json!({ "metadata": { "annotations": annotations } }))
        }
        Touch::Ready(on) => data("ready", if on { size.clone() } else { Value::Null }),
        Touch::Replace => {
            let metadata = json!({ "name": name, "finalizers": live["metadata"]["finalizers"] });
            Verb::Replace(json!({ "metadata": metadata, "data": live["data"] }))
        }
        Touch::Hold(on) => {
            Verb::Merge(json!({ "metadata": { "finalizers": on.then_some([OTHERS_FINALIZER]) } }))
        }
        Touch::Delete => return delete(world, key),
        Touch::Supplant | Touch::SupplantControlled => {
            delete(world, key.clone());
            let owner = json!({ "apiVersion": "v1", "kind": "Pod", "name": "other", "uid": "other", "controller": true });
            let owners = (touch == Touch::SupplantControlled).then_some([owner]);
            let metadata = json!({ "name": name, "ownerReferences": owners });
            let size = size.as_str().unwrap_or("mine");
            Verb::Create(json!({ "metadata": metadata, "data": { "size": size } }))
        }
    };
    send(world, &Request::new(key, verb, MANAGER));
}

fn delete(world: &mut World, key: Key) {
    send(world, &Request::new(key, Verb::Delete { preconditions: Value::Null }, MANAGER));
}

fn send(world: &mut World, request: &Request) {
    if let Err(refusal) = world.handle(request, Author::User) {
        world.trace(format_args!("the user gets {}", refusal.code));
    }
}
